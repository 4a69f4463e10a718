//! Checking recorded decisions against the approver's signed answers, which are recorded with them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Decision, Verdict};
use crate::journal::Record;
use crate::key::DidKey;
use crate::{Because, Error, Reason, Result};

const EVENTS: &str = "gate_";
const NO_EVIDENCE: &str = "the approval has no evidence";

/// What a record keeps of the question that an approver was asked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// The question's id.
    pub request_id: String,
    /// Who asked.
    pub agent_name: String,
    /// What it wanted to call.
    pub tool_name: String,
    /// The digest of that call.
    pub subject_digest: String,
    /// When it asked.
    pub timestamp: String,
}

/// Checks the approvals of one journal, record by record.
#[derive(Debug, Default)]
pub struct Audit {
    pinned: Option<DidKey>,
    /// The open questions that only a signature can approve.
    keyed: HashSet<String>,
    /// The questions that a signature has approved.
    approved: HashSet<String>,
    tally: Tally,
    fault: Option<Error>,
}

/// On what authority gated calls went ahead.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// An approver's signature, which was checked.
    pub signed: u64,
    /// The operator's word, under a policy that named no approver.
    pub unsigned: u64,
    /// Nobody's: `on_timeout` was `proceed`.
    pub timed_out: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    request_id: String,
    #[serde(alias = "subject")]
    tool: String,
    subject_digest: String,
    decided_by: String,
    on_timeout: String,
    decision_request: Option<Request>,
    decision_response: Option<Decision>,
    approver_pubkey: Option<DidKey>,
}

/// Says why an entry of a Constle log does not follow from its evidence. Other kinds of entry pass.
pub fn check_constle_record(event: &str, details: &str, pinned: Option<DidKey>) -> Result<(), String> {
    let Some(verdict) = Verdict::of_event(event) else { return Ok(()) };
    let details = Details::parse(details)?;
    match &details.decision_response {
        Some(response) => details.check(response, verdict, pinned),
        // Constle's terminal approves without a signature, and a refusal grants nothing.
        None => require(verdict != Verdict::Approved || details.decided_by == "terminal", NO_EVIDENCE),
    }
}

impl Audit {
    /// With `pinned`, each signed decision must have been judged by that key.
    pub fn new(pinned: Option<DidKey>) -> Audit {
        Audit { pinned, ..Audit::default() }
    }

    /// Takes the next line. A fault waits for [`Audit::finish`], so that damage to the journal is named first.
    pub fn feed(&mut self, line: &[u8]) {
        // A record's event cannot be spelled with escapes, so most lines need no second parse.
        let line = str::from_utf8(line).ok().filter(|line| self.fault.is_none() && line.contains(EVENTS));
        let record = line.and_then(|line| Record::parse(line).ok());
        if let Some(record) = record.filter(|record| record.event.starts_with(EVENTS)) {
            let checked = Details::parse(record.details.get()).and_then(|it| self.check(record.event, it));
            self.fault =
                checked.because(Reason::ApprovalUnproven, format_args!("record {}", record.seq)).err();
        }
    }

    /// The first fault, or else the gated calls that went ahead.
    pub fn finish(self) -> Result<Tally> {
        self.fault.map_or(Ok(self.tally), Err)
    }

    fn check(&mut self, event: &str, details: Details) -> Result<(), String> {
        if event == "gate_triggered" {
            self.keyed.extend(details.approver_pubkey.map(|_| details.request_id));
            return Ok(());
        }
        let is_keyed = self.keyed.remove(&details.request_id) || details.approver_pubkey.is_some();
        match (Verdict::of_event(event), &details.decision_response) {
            (Some(Verdict::Approved), Some(response)) => {
                details.check(response, Verdict::Approved, self.pinned)?;
                require(response.request_id == details.request_id, "the evidence is for another request")?;
                require(self.approved.insert(details.request_id), "one decision approved two calls")?;
                self.tally.signed += 1;
            }
            (Some(Verdict::Approved), None) => {
                require(!is_keyed && details.decided_by != "webhook", NO_EVIDENCE)?;
                self.tally.unsigned += 1;
            }
            // An overlong answer was refused. Failing on it would let a webhook spoil the journal for good.
            (Some(verdict), Some(response)) if !response.truncated => {
                details.check(response, verdict, self.pinned)?;
            }
            _ => {
                self.tally.timed_out += u64::from(event == "gate_timeout" && details.on_timeout == "proceed")
            }
        }
        Ok(())
    }
}

impl Details {
    fn parse(details: &str) -> Result<Details, String> {
        serde_json::from_str(details).map_err(|cause| format!("the evidence is malformed: {cause}"))
    }

    fn check(&self, response: &Decision, recorded: Verdict, pinned: Option<DidKey>) -> Result<(), String> {
        let (request, approver) =
            self.decision_request.as_ref().zip(self.approver_pubkey).ok_or("the evidence is incomplete")?;
        require(!response.truncated, "the approver's answer was recorded only in part")?;
        require(pinned.is_none_or(|pinned| pinned == approver), &format!("the approver is {approver}"))?;
        let same = |logged: &str, asked: &str| !logged.is_empty() && logged == asked;
        require(
            same(&self.tool, &request.tool_name) && same(&self.subject_digest, &request.subject_digest),
            "the evidence is for another call",
        )?;
        let proven = response.verdict(approver, &request.request_id, &request.subject_digest);
        let fault = format!("it says `{}`, but its evidence gives `{}`", recorded.event(), proven.event());
        require(proven == recorded, &fault)
    }
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.into()) }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;
    use crate::key::SigningKey;

    fn key(secret: u8) -> (SigningKey, DidKey) {
        let key = SigningKey::from_bytes(&[secret; 32]);
        (key.clone(), key.verifying_key().into())
    }

    fn signed_by(secret: u8) -> Value {
        json!({
            "request_id": "hg_1", "tool": "pay", "subject_digest": "sha256:1", "approver_pubkey": key(1).1,
            "decision_request": { "request_id": "hg_1", "tool_name": "pay", "subject_digest": "sha256:1" },
            "decision_response": Decision::sign(&key(secret).0, "hg_1", "sha256:1", true, Timestamp::UNIX_EPOCH),
        })
    }

    fn audit(pinned: u8, records: &[(&str, &Value)]) -> Result<Tally, String> {
        let mut audit = Audit::new(Some(key(pinned).1));
        for (event, details) in records {
            audit.check(event, Details::parse(&details.to_string())?)?;
        }
        Ok(audit.tally)
    }

    #[test]
    fn a_signature_approves_once_and_only_by_the_pinned_key() {
        let approval = ("gate_approved", &signed_by(1));
        assert_eq!(audit(1, &[approval]), Ok(Tally { signed: 1, ..Tally::default() }));
        assert_eq!(audit(1, &[approval, approval]).unwrap_err(), "one decision approved two calls");
        assert!(audit(2, &[approval]).unwrap_err().starts_with("the approver is"));
        assert!(audit(1, &[("gate_approved", &signed_by(2))]).unwrap_err().ends_with("signature_invalid`"));
    }

    #[test]
    fn a_question_that_named_an_approver_is_not_approved_without_one() {
        let asked = ("gate_triggered", &json!({ "request_id": "hg_1", "approver_pubkey": key(1).1 }));
        let approval = ("gate_approved", &json!({ "request_id": "hg_1", "decided_by": "terminal" }));
        assert_eq!(audit(1, &[asked, approval]).unwrap_err(), NO_EVIDENCE);
        assert_eq!(audit(1, &[approval]), Ok(Tally { unsigned: 1, ..Tally::default() }));
    }

    #[test]
    fn an_overlong_answer_can_back_only_a_refusal() {
        let mut details = signed_by(1);
        details["decision_response"] =
            json!(Decision { signature: "é".repeat(999), ..Decision::default() }.clipped());
        assert_eq!(audit(1, &[("gate_signature_invalid", &details)]), Ok(Tally::default()));
        assert!(audit(1, &[("gate_approved", &details)]).unwrap_err().ends_with("only in part"));
    }
}
