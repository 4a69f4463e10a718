//! A question that waits, and how it is shown to a person.

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::approval::Json;
use proxenos_proto::key::DidKey;
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::text::Escaped;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::hosts;

/// A question that waits for an answer.
#[derive(Debug, Clone, Serialize)]
pub struct Approval {
    /// `hg_` and 16 random hex digits.
    pub id: String,
    /// The run that waits. A standing question has none.
    pub run: Option<RunId>,
    /// Whose journal has its records.
    pub identity: Name,
    /// The kind of action, such as `tool` or `task`.
    pub kind: String,
    /// Where the action goes, or for a task or a host where the question comes from.
    pub server: String,
    /// What is called there.
    pub subject: String,
    /// The digest of the subject and its arguments. It is salted unless there is an approver.
    pub subject_digest: String,
    /// The key whose signature alone approves.
    pub approver_pubkey: Option<DidKey>,
    /// When it was asked.
    pub asked: Timestamp,
    /// When it can no longer be approved.
    pub expires: Timestamp,
    /// What happens then, as the Agentfile says it.
    pub on_timeout: String,
    /// The arguments, whole, in canonical form.
    pub arguments: Box<RawValue>,
}

/// A question in a list.
#[derive(Debug, Clone)]
pub struct Glance {
    /// The question.
    pub approval: Approval,
    /// If false, `null` stands in for arguments that were too long to read.
    pub is_whole: bool,
}

impl Approval {
    /// Whether it is about a host, whose approval has a [scope](hosts::Scope).
    pub fn is_about_host(&self) -> bool {
        self.kind == hosts::KIND
    }

    /// What is asked, on one line that is safe for a terminal.
    pub fn summary(&self) -> String {
        let Approval { kind, subject, server, .. } = self;
        let relation = match kind.as_str() {
            "task" | hosts::KIND => "from",
            "payment" => "to",
            _ => "on",
        };
        format!("{} {} {relation} {}", Escaped(kind), quoted(subject), Escaped(server))
    }
}

/// All of `arguments`, as lines that are safe for a terminal.
pub fn indented(arguments: &RawValue) -> Result<Vec<String>> {
    Ok(lines(&Json::arguments(Some(arguments))?))
}

pub(crate) fn lines(arguments: &Json) -> Vec<String> {
    arguments.indented().lines().map(|line| Escaped(line).to_string()).collect()
}

/// In quotes, so that a name cannot pass for the words around it.
pub(crate) fn quoted(name: &str) -> String {
    Escaped(&serde_json::Value::from(name).to_string()).to_string()
}
