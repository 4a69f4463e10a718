//! What a policy says about models, tools, approvals and money.

use std::collections::BTreeMap;
use std::time::Duration;

use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;
use proxenos_proto::words;

use crate::Url;
use crate::credential::Credential;
use crate::sandbox::Sandbox;

pub(crate) const APPROVAL_TIMEOUT: Duration = Duration::from_secs(300);

/// A model API that the agent may call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Model {
    /// The API's dialect.
    pub provider: Provider,
    /// The base URL, as the provider's SDK takes it.
    pub url: Url,
    /// The host's variable that holds the key.
    pub secret_ref: String,
    /// The models that may be called. Empty means all.
    pub allow: Vec<Pattern>,
    /// Prices by model, which override the bundled ones.
    pub prices: BTreeMap<String, Prices>,
}

words! {
    /// The dialect of a model API.
    pub enum Provider {
        /// OpenAI's, which most local servers speak too.
        OpenAi = "openai",
        /// Anthropic's.
        Anthropic = "anthropic",
        /// Google's.
        Gemini = "gemini",
    }
}

/// What a million tokens cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Prices {
    /// Input tokens.
    pub input: Usd,
    /// Output tokens.
    pub output: Usd,
    /// Input read from the cache. The input price unless given.
    pub cache_read: Usd,
    /// Input written to the cache. The input price unless given.
    pub cache_write: Usd,
}

/// An MCP server that the agent may use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct McpServer {
    /// Lower-case letters, digits, `_` and `-`. Unique, even as part of a variable's name.
    pub id: String,
    /// How it is reached.
    pub transport: Transport,
    /// The tools that may be called. Empty means all.
    pub tools: Vec<Pattern>,
    /// What its calls cost.
    pub pricing: Option<Pricing>,
}

/// How an MCP server is reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Transport {
    /// Streamable HTTP, from the host.
    Http {
        /// The endpoint.
        url: Url,
        /// The host's variable that holds a bearer token.
        secret_ref: Option<String>,
    },
    /// A program in a sandbox of its own, which inherits nothing from the agent's.
    Stdio {
        /// That sandbox, with the server's command.
        sandbox: Box<Sandbox>,
        /// The variables that the server gets.
        credentials: Vec<Credential>,
    },
}

/// What a server's calls cost.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pricing {
    /// The most that one call can cost.
    pub max_per_call: Option<Usd>,
    /// At least one meter. A call costs their sum.
    pub meters: Vec<Meter>,
}

/// A number in a tool's response, and its price.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Meter {
    /// The keys and indexes that lead to it from the JSON-RPC response's root.
    pub usage_path: Vec<String>,
    /// The price of one unit.
    pub per_unit: Usd,
}

/// Which calls wait for a person.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HumanGates {
    /// A call that matches any of these waits.
    pub rules: Vec<GateRule>,
    /// If given, only a decision signed by this key approves.
    pub approver: Option<DidKey>,
    /// How long a call waits.
    pub timeout: Duration,
    /// What happens after that.
    pub on_timeout: OnTimeout,
    /// The host's variables that hold the URLs of webhooks to notify.
    pub webhook_refs: Vec<String>,
}

/// Tool calls that need approval.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateRule {
    /// The tool's name.
    pub tool: Pattern,
    /// The id of a declared server. Without it, any server.
    pub server: Option<String>,
    /// A CEL condition on the arguments, not yet compiled.
    pub when: Option<String>,
}

words! {
    /// What becomes of a call that nobody answered.
    pub enum OnTimeout {
        /// The call is refused.
        Deny = "deny",
        /// The run ends.
        Abort = "abort",
        /// The call goes ahead.
        Proceed = "proceed",
    }
}

/// Caps on what is spent. None of them is zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Spending {
    /// In one run.
    pub per_run: Option<Usd>,
    /// In one UTC day.
    pub per_day: Option<Usd>,
    /// In one UTC month.
    pub per_month: Option<Usd>,
    /// The percentage of the daily cap at which to warn, from 1 to 100.
    pub warn_at_pct_of_daily: Option<u8>,
}

/// The name of a tool or model, or a set of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pattern {
    /// That very name.
    Exact(String),
    /// Each `*` stands for any text.
    Glob(String),
}

impl Model {
    /// The provider's own API, with its usual variable for the key, and any model.
    pub fn usual(provider: Provider) -> Model {
        let (url, variable) = match provider {
            Provider::OpenAi => ("https://api.openai.com/v1", "OPENAI_API_KEY"),
            Provider::Anthropic => ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
            Provider::Gemini => ("https://generativelanguage.googleapis.com", "GEMINI_API_KEY"),
        };
        let url = url.parse().expect("the providers' URLs are valid");
        Model { provider, url, secret_ref: variable.into(), allow: Vec::new(), prices: BTreeMap::new() }
    }
}

impl Default for HumanGates {
    fn default() -> Self {
        HumanGates {
            rules: Vec::new(),
            approver: None,
            timeout: APPROVAL_TIMEOUT,
            on_timeout: OnTimeout::Deny,
            webhook_refs: Vec::new(),
        }
    }
}

impl Provider {
    /// The variable in which the provider's SDKs look for a base URL.
    pub const fn base_url_variable(self) -> &'static str {
        match self {
            Provider::OpenAi => "OPENAI_BASE_URL",
            Provider::Anthropic => "ANTHROPIC_BASE_URL",
            Provider::Gemini => "GOOGLE_GEMINI_BASE_URL",
        }
    }
}

impl Spending {
    /// Whether there is any cap.
    pub fn is_capped(&self) -> bool {
        self.per_run.or(self.per_day).or(self.per_month).is_some()
    }
}

impl Pattern {
    /// Whether `name` is in the set.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Pattern::Exact(exact) => exact == name,
            Pattern::Glob(glob) => {
                let mut parts = glob.split('*');
                let rest = parts.next().and_then(|first| name.strip_prefix(first));
                let Some(last) = parts.next_back() else { return rest == Some("") };
                rest.and_then(|rest| rest.strip_suffix(last))
                    .and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
                    .is_some()
            }
        }
    }
}
