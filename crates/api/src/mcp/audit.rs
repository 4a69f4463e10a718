//! `audit`.

use std::collections::VecDeque;

use proxenos_net::off_thread;
use proxenos_node::Session;
use proxenos_proto::{Because, Reason, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::result::{Room, distrust};

const USUAL_RECORDS: usize = 30;
const MAX_RECORDS: usize = 100;
const RESULT_BYTES: usize = 24 << 10;
const MAX_RECORD_BYTES: usize = 8 << 10;
/// The details that hold a name which a peer, a server or a confined program chose.
const CHOSEN_NAMES: [&str; 6] = ["skill", "subject", "host", "tool", "model", "rpc_id"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    after: Option<u64>,
    limit: Option<usize>,
}

pub async fn audit(session: Session, call: Audit) -> Result<Value> {
    off_thread(move || {
        let (lines, has_more) = scan(&session, &call)?;
        let mut records = lines.iter().map(|line| describe(line)).collect::<Result<Vec<_>>>()?;
        // What does not fit is left off at the end that is further from what was asked for.
        let (mut room, wants_newest) = (Room(RESULT_BYTES), call.after.is_none());
        if wants_newest {
            records.drain(..records.len() - records.iter().rev().take_while(|it| room.take(it)).count());
        } else {
            records.truncate(records.iter().take_while(|it| room.take(it)).count());
        }
        Ok(json!({ "truncated": has_more || records.len() < lines.len(), "records": records }))
    })
    .await
}

/// The first records after `after`, or else the last ones, and whether there are others.
fn scan(session: &Session, call: &Audit) -> Result<(VecDeque<String>, bool)> {
    let (agent, limit) = (session.agent(), call.limit.unwrap_or(USUAL_RECORDS).clamp(1, MAX_RECORDS));
    let (mut lines, mut has_more) = (VecDeque::new(), false);
    let scanned =
        agent.store.records(agent.identity.info(), call.after.unwrap_or(0), session.run(), |_, line| {
            has_more = lines.len() == limit;
            match call.after {
                // An error is the only way to end the scan.
                Some(_) if has_more => return Err(Reason::RequestTooLarge.into()),
                None if has_more => drop(lines.pop_front()),
                _ => {}
            }
            lines.push_back(line.into());
            Ok(())
        });
    match scanned {
        Err(error) if error.reason != Reason::RequestTooLarge => Err(error),
        _ => Ok((lines, has_more)),
    }
}

fn describe(line: &str) -> Result<Value> {
    let mut stored: Value = line.parse().because(Reason::RecordMalformed, "a record of the journal")?;
    let mut record = Value::from_iter(["seq", "time", "event", "run"].map(|key| (key, stored[key].clone())));
    match stored.get_mut("details").filter(|_| line.len() <= MAX_RECORD_BYTES) {
        Some(details) => record["details"] = distrust(details.take(), &CHOSEN_NAMES),
        None => record["truncated"] = true.into(),
    }
    Ok(record)
}
