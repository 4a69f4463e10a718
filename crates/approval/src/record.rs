//! The two records of each question. Their names and fields are Constle's, where it has them.

use jiff::Timestamp;
use proxenos_proto::approval::{Decision, Request, Verdict};
use proxenos_proto::journal::Event;
use proxenos_proto::key::DidKey;
use serde::Serialize;

use crate::Approval;
use crate::hosts::Scope;

pub const TIMED_OUT: &str = "gate_timeout";

/// How a question ends.
#[derive(Debug, Clone)]
pub enum Closing {
    /// Someone answered. A verdict from a signed decision comes with that decision.
    Decided {
        verdict: Verdict,
        by: &'static str,
        decision: Option<Decision>,
        /// Set if a host was approved.
        scope: Option<Scope>,
    },
    TimedOut,
    /// Nobody waits for the answer any more, for this reason.
    Withdrawn(&'static str),
}

#[derive(Serialize)]
pub struct Record<'a> {
    #[serde(skip)]
    event: &'static str,
    request_id: &'a str,
    kind: &'a str,
    server: &'a str,
    #[serde(flatten)]
    subject: Subject<'a>,
    subject_digest: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    approver_pubkey: Option<DidKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    #[serde(flatten)]
    stage: Stage<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Subject<'a> {
    Tool(&'a str),
    Subject(&'a str),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Stage<'a> {
    Asked { timeout_seconds: u64, on_timeout: &'a str },
    Answered { decided_by: &'a str, wait_ms: u64 },
    Signed { decided_by: &'a str, wait_ms: u64, decision_request: Request, decision_response: Box<Decision> },
    TimedOut { on_timeout: &'a str, wait_ms: u64 },
    Withdrawn { reason: &'a str, wait_ms: u64 },
}

impl<'a> Record<'a> {
    pub fn asked(approval: &'a Approval) -> Self {
        let stage =
            Stage::Asked { timeout_seconds: timeout_seconds(approval), on_timeout: &approval.on_timeout };
        Record::new("gate_triggered", approval, stage)
    }

    pub fn closed(approval: &'a Approval, closing: Closing, now: Timestamp) -> Self {
        let wait_ms = u64::try_from(now.duration_since(approval.asked).as_millis()).unwrap_or(0);
        let scope = if let Closing::Decided { scope, .. } = closing { scope } else { None };
        let (event, stage) = match closing {
            Closing::Decided { verdict, by: decided_by, decision: None, .. } => {
                (verdict.event(), Stage::Answered { decided_by, wait_ms })
            }
            Closing::Decided { verdict, by: decided_by, decision: Some(decision), .. } => {
                let decision_request = Request {
                    request_id: approval.id.clone(),
                    agent_name: approval.identity.to_string(),
                    tool_name: approval.subject.clone(),
                    subject_digest: approval.subject_digest.clone(),
                    timestamp: approval.asked.to_string(),
                };
                let decision_response = decision.clipped().into();
                (verdict.event(), Stage::Signed { decided_by, wait_ms, decision_request, decision_response })
            }
            Closing::TimedOut => (TIMED_OUT, Stage::TimedOut { on_timeout: &approval.on_timeout, wait_ms }),
            Closing::Withdrawn(reason) => ("gate_withdrawn", Stage::Withdrawn { reason, wait_ms }),
        };
        Record { scope, ..Record::new(event, approval, stage) }
    }

    fn new(event: &'static str, approval: &'a Approval, stage: Stage<'a>) -> Self {
        let Approval { id: request_id, kind, server, subject, subject_digest, .. } = approval;
        let subject = if kind == "tool" { Subject::Tool(subject) } else { Subject::Subject(subject) };
        let approver_pubkey = approval.approver_pubkey;
        Record {
            event,
            request_id,
            kind,
            server,
            subject,
            subject_digest,
            approver_pubkey,
            scope: None,
            stage,
        }
    }
}

impl Event for Record<'_> {
    fn name(&self) -> &'static str {
        self.event
    }
}

pub fn timeout_seconds(approval: &Approval) -> u64 {
    approval.expires.duration_since(approval.asked).unsigned_abs().as_secs()
}
