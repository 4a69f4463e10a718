//! The export to a collector, as its last attempt left it. Nothing is sent.

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::text::counted;
use proxenos_proto::{Error, Reason};
use proxenos_store::Store;
use proxenos_telemetry::Status;

use crate::finding::{Check, Finding, flaw};

/// A run or a node sends a record well within this.
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(60);

pub fn examine(store: &Store) -> Vec<Finding> {
    let Status { collector, waiting, oldest, error, rejected, rejection } =
        match proxenos_telemetry::status(store) {
            Ok(status) => status,
            Err(error) => return vec![Check::Telemetry.fail(error)],
        };
    let Some(collector) = collector else { return vec![Check::Telemetry.ok("no collector is set")] };
    let unsent = format!("{} unsent", counted(waiting, "record"));
    let with = |what: &str, error: Error| Error { message: format!("{what}: {error}"), ..error };
    let progress = match (error, oldest.map(|oldest| oldest.duration_until(Timestamp::now()))) {
        (Some(error), _) if error.reason == Reason::CollectorRefused => {
            Check::Telemetry.fail(with(&unsent, error))
        }
        (Some(error), _) => Check::Telemetry.warn(with(&unsent, error)),
        (None, Some(wait)) if wait > USUAL_WAIT => Check::Telemetry.warn(flaw(
            format!("{unsent}: the collector {collector} is {} min behind", wait.as_mins()),
            "Run `proxenos telemetry send`. Otherwise records leave only while a run or a node goes on.",
        )),
        (None, Some(_)) => Check::Telemetry.ok(format!("{unsent}, for less than a minute")),
        (None, None) => Check::Telemetry.ok(format!("nothing waits for the collector {collector}")),
    };
    let lost = format!("{} lost", counted(rejected, "record"));
    [progress].into_iter().chain(rejection.map(|error| Check::Telemetry.warn(with(&lost, error)))).collect()
}
