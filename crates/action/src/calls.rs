//! The actions of the model and tool gates.

use proxenos_approval::{Question, Rules};
use proxenos_policy::{Dialect, McpServer, Pattern, Policy, Provider};
use proxenos_proto::journal::Event;
use proxenos_proto::money::Usd;
use proxenos_proto::text::clip;
use proxenos_proto::{Reason, Result};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::attempt::MAX_NAME_BYTES;
use crate::budget::{Kind, Worst};
use crate::{Action, Attempt, Estimate, Price};

const MAX_ID_BYTES: usize = 64;

/// One request to a model API.
#[derive(Debug, Serialize)]
pub struct ModelCall {
    /// The API's dialect.
    pub provider: Provider,
    /// The model, unless the request is about none, as a list of models is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The kind of request.
    pub endpoint: &'static str,
    /// Its worst case, or why it has none. Without one it is refused under a cap.
    #[serde(skip)]
    pub estimate: Result<Estimate>,
}

/// One `tools/call`.
#[derive(Debug, Serialize)]
pub struct ToolCall {
    /// The server's id.
    pub server: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments, exactly as they will be sent. Only their size is recorded.
    #[serde(rename = "args_bytes", serialize_with = "size")]
    pub arguments: Option<Box<RawValue>>,
    /// The request's id, as JSON text.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "short")]
    pub rpc_id: Option<String>,
}

impl Action for ModelCall {
    fn attempt(&self) -> Attempt {
        Attempt::Model { provider: self.provider, model: self.model.clone() }
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        let api = policy.models.iter().find(|api| api.provider == self.provider);
        let is_allowed =
            api.is_some_and(|api| self.model.as_ref().is_none_or(|model| is_listed(model, &api.allow)));
        if is_allowed { Ok(()) } else { Err(Reason::ModelNotAllowed) }
    }

    fn price(&self, _: &Policy) -> Option<Price> {
        let subject = self.attempt().to_string();
        Some(Price {
            kind: Kind::Model,
            subject,
            worst: self.estimate.clone().map_or_else(Worst::Unknown, Worst::Bounded),
        })
    }
}

impl Action for ToolCall {
    fn attempt(&self) -> Attempt {
        Attempt::Tool { server: self.server.clone(), tool: Some(self.tool.clone()) }
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        let is_allowed = self.server_in(policy).is_some_and(|server| is_listed(&self.tool, &server.tools));
        if is_allowed { Ok(()) } else { Err(Reason::ToolNotAllowed) }
    }

    fn question(&self, rules: &Rules) -> Option<Question<'_>> {
        let (server, subject, arguments) = (&self.server, &self.tool, self.arguments.as_deref());
        rules.requires(server, subject, arguments).then_some(Question {
            kind: "tool",
            server,
            subject,
            arguments,
        })
    }

    fn price(&self, policy: &Policy) -> Option<Price> {
        let pricing = self.server_in(policy).and_then(|server| server.pricing.as_ref());
        let worst = match pricing.map_or(Some(Usd::ZERO), |pricing| pricing.max_per_call) {
            Some(most) => Worst::Bounded(Estimate::flat(most)),
            None if policy.dialect == Dialect::Constle => Worst::AllThatIsLeft,
            None => Worst::Unknown(
                Reason::CostUnbounded.error(format!("`{}` has no `max_per_call_usd`", self.server)),
            ),
        };
        Some(Price { kind: Kind::Tool, subject: self.attempt().to_string(), worst })
    }
}

impl ToolCall {
    fn server_in<'a>(&self, policy: &'a Policy) -> Option<&'a McpServer> {
        policy.mcp_servers.iter().find(|server| server.id == self.server)
    }
}

impl Event for ModelCall {
    fn name(&self) -> &'static str {
        "model_call_start"
    }
}

impl Event for ToolCall {
    fn name(&self) -> &'static str {
        "tool_call_start"
    }
}

/// An empty list allows every name.
fn is_listed(name: &str, list: &[Pattern]) -> bool {
    name.len() <= MAX_NAME_BYTES && (list.is_empty() || list.iter().any(|pattern| pattern.matches(name)))
}

fn size<S: Serializer>(arguments: &Option<Box<RawValue>>, serializer: S) -> Result<S::Ok, S::Error> {
    arguments.as_ref().map_or(0, |arguments| arguments.get().len()).serialize(serializer)
}

fn short<S: Serializer>(id: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    id.as_deref().map(|id| clip(id, MAX_ID_BYTES)).serialize(serializer)
}
