//! What a run was refused: recorded up to a bound, counted beyond it, and summed up for the user.

use std::fmt;

use proxenos_proto::host::Target;
use proxenos_proto::journal::Event;
use proxenos_proto::{Error, Reason};
use serde::Serialize;

/// A program must not be able to fill the disk by being refused.
const MAX_RECORDS: u64 = 1000;
/// Of these, one refusal that repeats may take only so many, to leave room for the others.
const MAX_REPEATS: u64 = 20;

/// Where a program tried to go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Attempt {
    /// The name or address. From a DNS question it can be any text.
    pub host: String,
    /// The port, unless the attempt ended at the look-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// How it tried.
    pub protocol: Protocol,
}

/// How a program tried to reach a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// It looked the name up.
    Dns,
    /// It connected.
    Tcp,
    /// It sent a datagram.
    Udp,
}

/// One kind of refusal, and how often it happened.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refused {
    /// What was tried.
    pub attempt: Attempt,
    /// Why it did not happen.
    pub cause: Error,
    /// How many times.
    pub count: u64,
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

impl Attempt {
    /// A connection to `target`.
    pub fn tcp(target: &Target) -> Attempt {
        Attempt { host: target.host.to_string(), port: Some(target.port), protocol: Protocol::Tcp }
    }
}

impl Refusals {
    /// Counts a refusal, and returns its record if one is due.
    pub fn count(&mut self, attempt: Attempt, cause: &Error) -> Option<RefusalRecord> {
        let repeats = self.tally(&attempt, cause);
        // One look-up is several questions, so a name is worth one record.
        if attempt.protocol == Protocol::Dns && repeats > 1 {
            return None;
        }
        if self.recorded == MAX_RECORDS || repeats > MAX_REPEATS {
            self.unrecorded += 1;
            return None;
        }
        self.recorded += 1;
        Some(RefusalRecord { attempt, reason: cause.reason })
    }

    /// Counts a refusal whose cause is that the journal takes nothing.
    pub fn count_unrecorded(&mut self, attempt: Attempt, cause: &Error) {
        self.tally(&attempt, cause);
        self.unrecorded += 1;
    }

    /// Returns how often this kind has now been seen.
    fn tally(&mut self, attempt: &Attempt, cause: &Error) -> u64 {
        if let Some(kind) =
            self.kinds.iter_mut().find(|kind| kind.cause.reason == cause.reason && kind.attempt == *attempt)
        {
            kind.count += 1;
            return kind.count;
        }
        if (self.kinds.len() as u64) < MAX_RECORDS {
            self.kinds.push(Refused { attempt: attempt.clone(), cause: cause.clone(), count: 1 });
        }
        1
    }
}

impl Event for RefusalRecord {
    fn name(&self) -> &'static str {
        match self.reason {
            Reason::UpstreamUnreachable | Reason::ProxyFailed => "network_failed",
            _ => "network_blocked",
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        f.write_str(if self.protocol == Protocol::Udp { "/udp" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(port: u16) -> Attempt {
        Attempt { host: "a.test".into(), port: Some(port), protocol: Protocol::Tcp }
    }

    #[test]
    fn every_refusal_is_either_recorded_or_counted() {
        let mut refusals = Refusals::default();
        let recorded = (1..=1500)
            .filter_map(|port| refusals.count(attempt(port), &Reason::PortNotAllowed.into()))
            .count();
        assert_eq!((recorded, refusals.unrecorded, refusals.kinds.len()), (1000, 500, 1000));
    }

    #[test]
    fn a_retry_loop_does_not_crowd_out_what_follows() {
        let mut refusals = Refusals::default();
        let recorded =
            (0..5000).filter_map(|_| refusals.count(attempt(1), &Reason::PortNotAllowed.into())).count();
        assert_eq!((recorded, refusals.unrecorded, refusals.kinds[0].count), (20, 4980, 5000));
        assert!(refusals.count(attempt(2), &Reason::PortNotAllowed.into()).is_some());
    }
}
