//! Checking a logged gate decision against the approver's signed answer, which is logged with it.

use data_encoding::BASE64;
use proxenos_proto::key::DidKey;
use serde::Deserialize;

const APPROVED: &str = "gate_approved";
const DENIED: &str = "gate_denied";
const BAD_SIGNATURE: &str = "gate_signature_invalid";
const OTHER_REQUEST: &str = "gate_request_id_mismatch";
const OTHER_SUBJECT: &str = "gate_digest_mismatch";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    tool: String,
    subject_digest: String,
    decided_by: String,
    decision_request: Option<Request>,
    decision_response: Option<Response>,
    approver_pubkey: Option<DidKey>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    request_id: String,
    tool_name: String,
    subject_digest: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    request_id: String,
    decision: String,
    subject_digest: String,
    signature: String,
    truncated: bool,
}

/// Says why `event` does not follow from the evidence in `details`. Events of other kinds pass.
pub fn check(event: &str, details: &str, pinned: Option<DidKey>) -> Result<(), String> {
    if ![APPROVED, DENIED, BAD_SIGNATURE, OTHER_REQUEST, OTHER_SUBJECT].contains(&event) {
        return Ok(());
    }
    let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
    let details: Details =
        serde_json::from_str(details).map_err(|cause| format!("the evidence is malformed: {cause}"))?;
    let Some(response) = details.decision_response else {
        // A terminal's answer is never signed, and a refusal grants nothing.
        return require(
            event != APPROVED || details.decided_by == "terminal",
            "the approval has no evidence",
        );
    };
    let (request, approver) =
        details.decision_request.zip(details.approver_pubkey).ok_or("the evidence is incomplete")?;
    require(!response.truncated, "the approver's answer was recorded only in part")?;
    require(pinned.is_none_or(|pinned| pinned == approver), &format!("the approver is {approver}"))?;
    let same = |logged: &str, asked: &str| !logged.is_empty() && logged == asked;
    require(
        same(&details.tool, &request.tool_name) && same(&details.subject_digest, &request.subject_digest),
        "the evidence is for another call",
    )?;
    let proven = response.outcome(&request, approver);
    require(proven == event, &format!("it says `{event}`, but its evidence gives `{proven}`"))
}

impl Response {
    /// The event that Constle's gate logs for this answer. The order of the checks is the gate's.
    fn outcome(&self, request: &Request, approver: DidKey) -> &'static str {
        let signed = format!("{}.{}.{}", self.request_id, self.decision, self.subject_digest);
        let signature = BASE64.decode(self.signature.as_bytes()).unwrap_or_default();
        if !approver.verifies(signed.as_bytes(), &signature) {
            BAD_SIGNATURE
        } else if self.request_id != request.request_id {
            OTHER_REQUEST
        } else if self.subject_digest != request.subject_digest {
            OTHER_SUBJECT
        } else if self.decision == "approved" {
            APPROVED
        } else {
            DENIED
        }
    }
}
