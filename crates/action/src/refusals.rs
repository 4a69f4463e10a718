//! What a run was refused: recorded up to a bound, counted beyond it, and summed up for the user.

use proxenos_proto::journal::Event;
use proxenos_proto::text::clip;
use proxenos_proto::{Error, Reason};
use serde::Serialize;

use crate::Attempt;

/// A program must not be able to fill the disk by being refused.
const MAX_RECORDS: u64 = 1000;
/// Of these, one refusal that repeats may take only so many, to leave room for the others.
const MAX_REPEATS: u64 = 100;
const MAX_MESSAGE_BYTES: usize = 400;

/// One kind of refusal, and how often it happened.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refused {
    /// What was tried.
    pub attempt: Attempt,
    /// Why it did not happen, the first time.
    pub cause: Error,
    /// How many times.
    pub count: u64,
    /// The stdio server that tried it, if it was not the agent.
    pub server: Option<String>,
}

#[derive(Default)]
pub(crate) struct Refusals {
    /// In the order of their first occurrence.
    pub kinds: Vec<Refused>,
    pub unrecorded: u64,
    recorded: u64,
}

#[derive(Serialize)]
pub(crate) struct RefusalRecord {
    #[serde(flatten)]
    attempt: Attempt,
    reason: Reason,
}

impl Refusals {
    /// Counts a refusal, and returns its record if one is due.
    pub fn count(&mut self, attempt: Attempt, cause: &Error) -> Option<RefusalRecord> {
        let attempt = attempt.clipped();
        let repeats = self.tally(&attempt, cause);
        // The approval queue has recorded how its question ended. One about a host stands for many connections.
        let is_answer = matches!(cause.reason, Reason::ApprovalDenied | Reason::ApprovalTimeout)
            && !matches!(attempt, Attempt::Network { .. });
        if is_answer || (attempt.is_lookup() && repeats > 1) {
            return None;
        }
        // If the journal is the cause, trying it again would only double the wait.
        let is_journal = matches!(cause.reason, Reason::StoreUnavailable | Reason::JournalDamaged);
        if is_journal || self.recorded == MAX_RECORDS || repeats > MAX_REPEATS {
            self.unrecorded += 1;
            return None;
        }
        self.recorded += 1;
        Some(RefusalRecord { attempt, reason: cause.reason })
    }

    /// Returns how often this kind has now been seen.
    fn tally(&mut self, attempt: &Attempt, cause: &Error) -> u64 {
        let is_same = |kind: &&mut Refused| kind.cause.reason == cause.reason && kind.attempt == *attempt;
        if let Some(kind) = self.kinds.iter_mut().find(is_same) {
            kind.count += 1;
            return kind.count;
        }
        if (self.kinds.len() as u64) < MAX_RECORDS {
            let cause = cause.reason.error(clip(&cause.message, MAX_MESSAGE_BYTES)).hint(cause.hint.clone());
            self.kinds.push(Refused { attempt: attempt.clone(), cause, count: 1, server: None });
        }
        1
    }
}

impl Event for RefusalRecord {
    fn name(&self) -> &'static str {
        match (&self.attempt, self.reason) {
            (_, Reason::UpstreamUnreachable | Reason::ProxyFailed) => "network_failed",
            (_, Reason::BudgetExhausted | Reason::BudgetBusy) => "spending_limit_reached",
            (Attempt::Network { .. }, _) => "network_blocked",
            (Attempt::Request { .. }, _) => "request_blocked",
            (Attempt::SshAgent { .. }, _) => "ssh_request_blocked",
            (Attempt::Peer(_), _) => "a2a_call_rejected",
            (Attempt::Model { .. }, _) => "model_call_blocked",
            (Attempt::Tool { tool: Some(_), .. }, _) => "mcp_tool_blocked",
            (Attempt::Tool { tool: None, .. }, _) => "mcp_request_blocked",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Protocol;

    fn refuse(refusals: &mut Refusals, port: u16) -> Option<RefusalRecord> {
        let attempt = Attempt::Network { host: "a.test".into(), port: Some(port), protocol: Protocol::Tcp };
        refusals.count(attempt, &Reason::PortNotAllowed.into())
    }

    #[test]
    fn every_refusal_is_either_recorded_or_counted() {
        let mut refusals = Refusals::default();
        let recorded = (1..=1500).filter_map(|port| refuse(&mut refusals, port)).count();
        assert_eq!((recorded, refusals.unrecorded, refusals.kinds.len()), (1000, 500, 1000));
    }

    #[test]
    fn a_retry_loop_does_not_crowd_out_what_follows() {
        let mut refusals = Refusals::default();
        let recorded = (0..5000).filter_map(|_| refuse(&mut refusals, 1)).count();
        assert_eq!((recorded, refusals.unrecorded, refusals.kinds[0].count), (100, 4900, 5000));
        assert!(refuse(&mut refusals, 2).is_some());
    }
}
