//! A run's records, as the steps of its timeline.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use proxenos_pages::{Tone, count};
use proxenos_proto::journal::Record;
use proxenos_proto::money::Usd;
use proxenos_proto::{Reason, words};
use serde_json::Value;

words! {
    /// The kinds of step.
    pub enum Lane {
        /// Look-ups, connections and inspected requests.
        Connections = "connections",
        /// Model calls.
        Models = "models",
        /// Tool calls.
        Tools = "tools",
        /// Questions and their answers.
        Approvals = "approvals",
        /// The rest.
        Other = "other",
    }
}

pub struct Step {
    pub seq: u64,
    /// When it was recorded: for what has a length, at its end.
    pub time: Timestamp,
    pub lane: Lane,
    pub tone: Tone,
    pub label: String,
    /// What it was done to. Like the remark, this is outside text.
    pub subject: String,
    pub remark: String,
    pub cost: Option<Usd>,
    pub length: Option<Duration>,
}

impl Lane {
    pub const DRAWN: [Lane; 4] = [Lane::Connections, Lane::Models, Lane::Tools, Lane::Approvals];

    /// Quick enough for a search. `event` comes before all outside text, and is written without escapes.
    pub fn of_line(line: &str) -> Lane {
        let event = line.split_once(r#""event":""#).unwrap_or_default().1;
        match event.split(['_', '"']).next() {
            Some("network" | "name" | "request") => Lane::Connections,
            Some("model") => Lane::Models,
            Some("tool" | "mcp") => Lane::Tools,
            Some("gate") => Lane::Approvals,
            _ => Lane::Other,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Lane::Connections => "Connections",
            Lane::Models => "Models",
            Lane::Tools => "Tools",
            Lane::Approvals => "Approvals",
            Lane::Other => "Other",
        }
    }
}

/// A call's start and end become one step. Unless these are the `latest` records, a start may have its end elsewhere.
pub fn steps(lines: &[String], are_latest: bool) -> Vec<Step> {
    let read = |line| {
        let record = Record::parse(line).ok()?;
        Some((Lane::of_line(line), serde_json::from_str(record.details.get()).ok()?, record))
    };
    let records: Vec<(Lane, Value, Record)> = lines.iter().map(String::as_str).filter_map(read).collect();
    let by_seq: HashMap<_, _> = records.iter().map(|(_, details, record)| (record.seq, details)).collect();
    let ended: HashSet<_> = records.iter().filter_map(|(_, details, _)| details["call"].as_u64()).collect();
    let step = |(lane, details, record): &(Lane, Value, Record)| {
        // The end of a call that was cut off does not name it.
        let start = details["call"].as_u64().and_then(|call| by_seq.get(&call).copied());
        let (tone, label) = label(record.event, details, are_latest);
        let milliseconds = details["duration_ms"].as_u64().or(details["wait_ms"].as_u64());
        Step {
            seq: record.seq,
            time: record.time,
            lane: *lane,
            tone,
            label,
            subject: subject(start.unwrap_or(details)),
            remark: remark(details),
            cost: amount(&details["cost_usd"]).or(amount(&details["amount_usd"])),
            length: milliseconds.map(Duration::from_millis),
        }
    };
    records.iter().filter(|(_, _, record)| !ended.contains(&record.seq)).map(step).collect()
}

fn label(event: &str, details: &Value, is_latest: bool) -> (Tone, String) {
    let outcome = if details["http_status"].as_u64().is_some_and(|status| status >= 400) {
        Tone::Warn
    } else {
        Tone::Busy
    };
    let (tone, label) = match event {
        "run_started" => (Tone::Plain, "Started"),
        "run_finished" if details["exit_code"] == 0 => (Tone::Good, "Finished"),
        "run_failed" if details["reason"] == "stopped" => (Tone::Plain, "Stopped"),
        "run_finished" | "run_failed" => (Tone::Bad, "Failed"),
        "terminated_by_limit" => (Tone::Bad, "Ended by a limit"),
        "run_interrupted" => (Tone::Warn, "Interrupted"),
        "name_lookup" => (Tone::Plain, "Looked up"),
        "network_allowed" => (Tone::Good, "Connected to"),
        "request_allowed" => (Tone::Good, "Sent"),
        "network_failed" => (Tone::Warn, "Could not reach"),
        "model_call_start" | "tool_call_start" if is_latest => (Tone::Busy, "Calling"),
        "model_call_start" | "tool_call_start" => (Tone::Plain, "Began to call"),
        "model_call_end" => (outcome, "Model call"),
        "tool_call_end" => (outcome, "Tool call"),
        "spending_limit_reached" if details["severity"] == "warning" => (Tone::Warn, "Near the daily cap"),
        "spending_limit_reached" => (Tone::Bad, "Over budget"),
        "gate_triggered" => (Tone::Warn, "Asked about"),
        "gate_approved" => (Tone::Good, "Approved"),
        "gate_timeout" => (Tone::Warn, "Nobody answered about"),
        "gate_withdrawn" => (Tone::Plain, "No longer asks about"),
        "gate_denied" => (Tone::Bad, "Denied"),
        _ if event.ends_with("_blocked") => (Tone::Bad, "Blocked"),
        _ => {
            let mut words = event.replace('_', " ");
            words.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
            let is_refusal = event.starts_with("gate_") || event.ends_with("_rejected");
            return (if is_refusal { Tone::Bad } else { Tone::Plain }, words);
        }
    };
    (tone, label.into())
}

fn subject(details: &Value) -> String {
    let field = |name: &str| details[name].as_str();
    let pair =
        |first, second| Some([field(first)?].into_iter().chain(field(second)).collect::<Vec<_>>().join("/"));
    let target = field("host").map(|host| match (field("method"), details["port"].as_u64()) {
        (Some(method), _) => format!("{method} {host}{}", field("path").unwrap_or_default()),
        (None, Some(port)) => format!("{host}:{port}"),
        (None, None) => host.into(),
    });
    let named = || ["subject", "program", "peer", "task"].into_iter().find_map(field).map(Into::into);
    target
        .or_else(named)
        .or_else(|| pair("provider", "model"))
        .or_else(|| pair("server", "tool"))
        .unwrap_or_default()
}

fn remark(details: &Value) -> String {
    let reason =
        details["reason"].as_str().map(|code| Reason::from_code(code).map_or(code, |it| it.sentence()));
    let usage = details["usage"].as_object().into_iter().flatten();
    let usage = usage.filter_map(|(name, used)| {
        Some(format!("{} {}", count(used.as_u64()?), name.trim_end_matches("_tokens").replace('_', " ")))
    });
    let rest = [
        reason.map(Into::into),
        details["decided_by"].as_str().map(|by| format!("by {by}")),
        details["exit_code"].as_i64().map(|code| format!("exit code {code}")),
        details["http_status"]
            .as_u64()
            .filter(|status| *status >= 400)
            .map(|status| format!("HTTP {status}")),
        amount(&details["hold_usd"]).map(|held| format!("${held} held")),
        amount(&details["cost_usd"])
            .filter(|_| details["metered"] == false)
            .map(|_| "no usage came, so it costs its hold".into()),
        details["count"].as_u64().map(count),
    ];
    usage.chain(rest.into_iter().flatten()).collect::<Vec<_>>().join(" · ")
}

/// Nothing is said of zero.
fn amount(value: &Value) -> Option<Usd> {
    value.as_str()?.parse().ok().filter(|amount| *amount > Usd::ZERO)
}
