//! The sections on models, tools, approvals and money, as they are written.

use proxenos_proto::money::Usd;
use proxenos_proto::words;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::scalar::{Id, Integer};
use super::section::sections;
use super::shape::{At, Listed, Map, Reader, Shape};
use super::{Credential, Sandbox};
use crate::yaml::{Node, Value};
use crate::{Dialect, OnTimeout, Provider, Url, VariableName};

sections! {
    /// A model API.
    struct Model {
        /// The API's dialect.
        provider: At<Provider>,
        /// The base URL, as the provider's SDK takes it. Default: the provider's own.
        url: Option<Url>,
        /// The host's variable that holds the key. Default: the provider's usual one.
        secret_ref: Option<VariableName>,
        /// The models that may be called, with `*` for any text. Default: all.
        allow: Listed<At<String>>,
        /// Prices by model.
        prices: Map<String, Prices>,
    }

    /// USD per million tokens.
    struct Prices {
        /// Input tokens.
        input: Usd,
        /// Output tokens.
        output: Usd,
        /// Input read from the cache. Default: the input price.
        cache_read: Option<Usd>,
        /// Input written to the cache. Default: the input price.
        cache_write: Option<Usd>,
    }

    /// Tool servers.
    struct Mcp {
        /// The servers that the agent may use.
        servers: Vec<Server>,
    }

    /// An MCP server, with either a `url` or a `command`.
    struct Server {
        /// Its name.
        id: At<Id>,
        /// Its Streamable HTTP endpoint.
        url: Option<At<Url>>,
        /// With `url`: the host's variable that holds a bearer token.
        secret_ref in Proxenos: Option<At<VariableName>>,
        /// A stdio server's program and arguments.
        command in Proxenos: At<Vec<String>>,
        /// With `command`: the server's own sandbox.
        sandbox in Proxenos: Option<At<Sandbox>>,
        /// With `command`: the variables that the server gets.
        credentials in Proxenos: Vec<Credential>,
        /// The tools that may be called. Default: all.
        tools: Listed<At<String>>,
        /// What its calls cost.
        pricing: Option<At<Pricing>>,
    }

    /// What a server's calls cost.
    struct Pricing {
        /// The most that one call can cost.
        max_per_call_usd in Proxenos: Option<Usd>,
        /// At least one.
        meters: Vec<Meter>,
    }

    /// A number in a tool's response, and its price.
    struct Meter {
        /// The dotted path to it, from the root of the JSON-RPC response.
        usage_path: At<String>,
        /// The price of one unit.
        usd_per_unit: Usd,
    }

    /// Calls that wait for a person.
    struct HumanGates {
        /// Default: true, or false in a Constle file.
        enabled: Option<bool>,
        /// Tool names, or rules.
        require_approval_for: Vec<GateEntry>,
        /// The did:key whose signature alone approves.
        approver_pubkey: Option<At<String>>,
        /// How long a call waits. Default: 300.
        approval_timeout_seconds: Option<At<Integer>>,
        /// What happens after that. Default: deny, or abort in a Constle file.
        on_timeout: Option<At<OnTimeout>>,
        /// Whom to tell that a call waits.
        notify: Vec<Notify>,
    }

    /// Tool calls that need approval.
    struct GateRule {
        /// The tool's name, with `*` for any text.
        tool: At<String>,
        /// A server's id. Default: any server.
        server: Option<At<Id>>,
        /// A CEL condition on `args`.
        when: Option<String>,
    }

    /// Where to announce a waiting call.
    struct Notify {
        /// The host's variable that holds the URL.
        url_secret_ref: VariableName,
    } dropping {
        /// How to announce it.
        channel: Channel,
    }

    /// Caps in USD, each above zero.
    struct Spending {
        /// In one run.
        max_per_run_usd: Option<At<Usd>>,
        /// In one UTC day.
        max_per_day_usd: Option<At<Usd>>,
        /// In one UTC month.
        max_per_month_usd: Option<At<Usd>>,
        /// Warnings before a cap.
        alerts: Alerts,
    }

    /// Warnings before a cap.
    struct Alerts {
        /// The percentage of the daily cap at which to warn.
        warn_at_pct_of_daily: Option<At<Integer>>,
    }
}

words! {
    pub(crate) enum Channel {
        Webhook = "webhook",
    }
}

/// A rule, or a tool's name as short for one.
pub(crate) struct GateEntry(pub GateRule);

impl Shape for GateEntry {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        match (&node.value, reader.dialect) {
            (Value::Map(_), Dialect::Proxenos) => GateRule::read(node, reader).map(GateEntry),
            _ => Some(GateEntry(GateRule { tool: At::read(node, reader)?, server: None, when: None })),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, GateRule::schema(generator)] })
    }
}
