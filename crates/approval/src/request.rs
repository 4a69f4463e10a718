//! A question as an approver gets it, on a machine that may have no run and no store.

use jiff::Timestamp;
use proxenos_proto::approval::{Decision, Json, subject_digest};
use proxenos_proto::key::SigningKey;
use proxenos_proto::{Because, Reason, Result, present};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Approval;

/// A call whose digest has been computed here, so that a signature covers what was shown.
#[derive(Debug)]
pub struct Request {
    id: String,
    name: String,
    arguments: Vec<String>,
    digest: String,
}

/// A webhook's decision request, or a line of `approvals --json`. `null` and absent arguments have different digests.
#[derive(Deserialize)]
struct Wire<'a> {
    #[serde(alias = "id")]
    request_id: String,
    subject_digest: String,
    #[serde(borrow)]
    tool_call: Option<Call<'a>>,
    subject: Option<String>,
    #[serde(borrow, default, deserialize_with = "present")]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Call<'a> {
    name: String,
    #[serde(borrow, default, deserialize_with = "present")]
    arguments: Option<&'a RawValue>,
}

impl Request {
    /// The most bytes in a request's JSON.
    pub const MAX_BYTES: usize = 64 << 20;

    /// Reads one request.
    pub fn parse(json: &[u8]) -> Result<Request> {
        let hint = "Give one line of `proxenos approvals --json`, or a webhook's decision request.";
        let read = serde_json::from_slice(json).because(Reason::RequestMalformed, "reading the request");
        let Wire { request_id, subject_digest, tool_call, subject, arguments } =
            read.map_err(|error| error.hint(hint))?;
        let call = tool_call.or(subject.map(|name| Call { name, arguments }));
        let call =
            call.ok_or_else(|| Reason::RequestMalformed.error("the request names no call").hint(hint))?;
        Request::new(request_id, call, &subject_digest)
    }

    /// The request for a question in this home.
    pub fn of(approval: &Approval) -> Result<Request> {
        let call = Call { name: approval.subject.clone(), arguments: Some(&approval.arguments) };
        Request::new(approval.id.clone(), call, &approval.subject_digest)
    }

    /// All that a signature would cover, as lines that are safe for a terminal.
    pub fn lines(&self) -> Vec<String> {
        let heading = format!("{}: {}", self.id, crate::approval::quoted(&self.name));
        [heading].into_iter().chain(self.arguments.iter().map(|line| format!("  {line}"))).collect()
    }

    /// Signs an approval or a denial.
    pub fn sign(&self, key: &SigningKey, approve: bool) -> Decision {
        Decision::sign(key, &self.id, &self.digest, approve, Timestamp::now())
    }

    fn new(id: String, Call { name, arguments }: Call, claimed: &str) -> Result<Request> {
        // A dot would blur the fields of the signed text.
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
            return Err(Reason::RequestMalformed.error(format!("`{id}` is not a request's id")));
        }
        if claimed.starts_with("salted-") {
            return Err(crate::answer::no_approver(&id));
        }
        let arguments = Json::arguments(arguments)?;
        let digest = subject_digest(&name, &arguments.canonical());
        if digest != claimed {
            let message = format!("the digest in {id} is not that of its call, so nothing was signed");
            return Err(Reason::RequestMalformed
                .error(message)
                .hint("Do not trust this copy of the request."));
        }
        Ok(Request { id, name, arguments: crate::approval::lines(&arguments), digest })
    }
}
