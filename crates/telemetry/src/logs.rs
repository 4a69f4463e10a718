//! A journal's records as log records. The body is the very line, so its hashes can still be checked.

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use proxenos_proto::journal::Record;
use proxenos_store::JournalEnd;
use serde_json::{Map, Value};

use crate::wire::{
    AnyValue, ExportLogsServiceRequest, InstrumentationScope, KeyValue, LogRecord, Resource, ResourceLogs,
    Scalar, ScopeLogs,
};

const MAX_RECORDS: usize = 512;
/// Half of what nginx lets through by default.
const MAX_BYTES: usize = 512 << 10;
/// Stores bound their attributes more tightly than bodies, and the body has it all.
const MAX_ATTRIBUTE_BYTES: usize = 1024;
const INFO: (i32, &str) = (9, "INFO");
const WARN: (i32, &str) = (13, "WARN");
/// What is amiss, though its record gives no `reason`.
const WARNINGS: [&str; 5] =
    ["gate_denied", "gate_timeout", "history_forked", "refusals_counted", "spending_limit_reached"];

/// Records of one journal, for one request.
pub struct Batch<'a> {
    journal: &'a JournalEnd,
    records: Vec<LogRecord>,
    bytes: usize,
    last: Option<u64>,
}

impl Batch<'_> {
    pub fn of(journal: &JournalEnd) -> Batch<'_> {
        Batch { journal, records: Vec::new(), bytes: 0, last: None }
    }

    /// Returns false, and adds nothing, once it is full. It takes a first record of any size.
    pub fn add(&mut self, seq: u64, line: &str) -> bool {
        let record = log_record(self.journal, seq, line);
        let bytes = self.bytes + record.encoded_len();
        let fits = self.records.is_empty() || self.records.len() < MAX_RECORDS && bytes <= MAX_BYTES;
        if fits {
            self.records.push(record);
            (self.bytes, self.last) = (bytes, Some(seq));
        }
        fits
    }

    pub fn last(&self) -> Option<u64> {
        self.last
    }

    pub fn count(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn encode(self) -> Bytes {
        let attributes = vec![
            text("service.name", "proxenos"),
            text("service.version", env!("CARGO_PKG_VERSION")),
            text("service.instance.id", self.journal.id),
            text("proxenos.identity", &self.journal.name),
        ];
        let scope = Some(InstrumentationScope { name: "proxenos.journal".into() });
        let scope_logs = vec![ScopeLogs { scope, log_records: self.records }];
        let resource_logs = vec![ResourceLogs { resource: Some(Resource { attributes }), scope_logs }];
        ExportLogsServiceRequest { resource_logs }.encode_to_vec().into()
    }
}

fn log_record(journal: &JournalEnd, seq: u64, line: &str) -> LogRecord {
    let mut log = LogRecord {
        observed_time_unix_nano: nanoseconds(Timestamp::now()),
        body: Some(AnyValue { value: Some(Scalar::Text(line.into())) }),
        attributes: vec![
            text("log.record.uid", format_args!("{}/{}/{seq}", journal.id, journal.epoch)),
            attribute("proxenos.epoch", Scalar::Integer(journal.epoch.into())),
            attribute("proxenos.seq", Scalar::Integer(seq.cast_signed())),
        ],
        ..LogRecord::default()
    };
    // A damaged line goes as it is, and holds up none after it.
    let severity = Record::parse(line).map_or(WARN, |record| describe(&record, &mut log));
    LogRecord { severity_number: severity.0, severity_text: severity.1.into(), ..log }
}

/// Returns the severity.
fn describe(record: &Record, log: &mut LogRecord) -> (i32, &'static str) {
    let details: Map<String, Value> = serde_json::from_str(record.details.get()).unwrap_or_default();
    let is_amiss = details.get("reason").is_some_and(Value::is_string) || WARNINGS.contains(&record.event);
    (log.time_unix_nano, log.event_name) = (nanoseconds(record.time), format!("proxenos.{}", record.event));
    // Older collectors drop `event_name`.
    log.attributes.push(text("proxenos.event", record.event));
    log.attributes.extend(record.run.map(|run| text("proxenos.run", run)));
    log.attributes.extend(details.into_iter().filter_map(|(key, value)| {
        let scalar = match value {
            Value::String(text) if text.len() <= MAX_ATTRIBUTE_BYTES => Scalar::Text(text),
            Value::Bool(truth) => Scalar::Bool(truth),
            other => Scalar::Integer(other.as_i64()?),
        };
        Some(attribute(&format!("proxenos.details.{key}"), scalar))
    }));
    if is_amiss { WARN } else { INFO }
}

fn attribute(key: &str, value: Scalar) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }) }
}

fn text(key: &str, value: impl ToString) -> KeyValue {
    attribute(key, Scalar::Text(value.to_string()))
}

/// Zero stands for a time that is not known.
fn nanoseconds(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or(0)
}
