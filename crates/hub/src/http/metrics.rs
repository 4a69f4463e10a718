//! Counts requests, and writes Prometheus's text format. Every label is from a fixed set of ours.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display, Formatter};
use std::sync::Mutex;
use std::time::Duration;

use proxenos_proto::locked;

use crate::Totals;

/// In seconds. The last ones are for requests that wait for mail.
const BUCKETS: [f64; 12] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, f64::INFINITY];

/// By the name of the route.
#[derive(Default)]
pub struct Requests(Mutex<BTreeMap<&'static str, Tally>>);

#[derive(Default)]
struct Tally {
    outcomes: HashMap<&'static str, u64>,
    /// Each includes those before it.
    buckets: [u64; BUCKETS.len()],
    time: Duration,
}

/// All that one scrape shows.
pub struct Metrics<'a> {
    pub requests: &'a Requests,
    pub waiting_agents: usize,
    /// There are none while the database is away.
    pub totals: Option<Totals>,
}

impl Requests {
    pub fn count(&self, route: &'static str, outcome: &'static str, time: Duration) {
        let mut tallies = locked(&self.0);
        let tally = tallies.entry(route).or_default();
        *tally.outcomes.entry(outcome).or_default() += 1;
        let first = BUCKETS.partition_point(|&bound| bound < time.as_secs_f64());
        tally.buckets[first..].iter_mut().for_each(|count| *count += 1);
        tally.time += time;
    }
}

impl Display for Requests {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let tallies = locked(&self.0);
        let name = declare(f, "requests_total", "counter", "Requests that this replica has answered.")?;
        for (route, tally) in &*tallies {
            for (outcome, count) in &tally.outcomes {
                writeln!(f, r#"{name}{{route="{route}",outcome="{outcome}"}} {count}"#)?;
            }
        }
        let name = declare(f, "request_duration_seconds", "histogram", "From the headers to the answer.")?;
        for (route, Tally { buckets: buckets @ [.., count], time, .. }) in &*tallies {
            for (bound, count) in BUCKETS.iter().zip(buckets) {
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
                writeln!(f, r#"{name}_bucket{{route="{route}",le="{bound}"}} {count}"#)?;
            }
            writeln!(f, r#"{name}_sum{{route="{route}"}} {}"#, time.as_secs_f64())?;
            writeln!(f, r#"{name}_count{{route="{route}"}} {count}"#)?;
        }
        Ok(())
    }
}

impl Display for Metrics<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.requests.fmt(f)?;
        let mut gauge = |name, value: u64, help| {
            let name = declare(f, name, "gauge", help)?;
            writeln!(f, "{name} {value}")
        };
        gauge("waiting_agents", self.waiting_agents as u64, "Agents that wait for mail at this replica.")?;
        gauge("database_up", self.totals.is_some().into(), "Whether the database answers.")?;
        let Some(totals) = self.totals else { return Ok(()) };
        gauge("members", totals.members, "Members of the hub.")?;
        gauge("mail_envelopes", totals.envelopes, "Envelopes that the hub stores.")?;
        gauge("mail_bytes", totals.mail_bytes, "Their size.")?;
        gauge("file_bytes", totals.file_bytes, "The size of all files.")?;
        gauge("directory_bytes", totals.directory_bytes, "The size of the directory.")
    }
}

/// Returns the full name.
fn declare(f: &mut Formatter<'_>, name: &str, kind: &str, help: &str) -> Result<String, fmt::Error> {
    let name = format!("proxenos_hub_{name}");
    writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}").map(|()| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_in_every_bucket_from_its_own_on() {
        let requests = Requests::default();
        for milliseconds in [5, 6, 60_000] {
            requests.count("send", "ok", Duration::from_millis(milliseconds));
        }
        assert_eq!(locked(&requests.0)["send"].buckets, [0, 0, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3]);
    }
}
