//! Sends a home's journals to an OpenTelemetry collector, as logs over OTLP/HTTP.
//!
//! The journal is the queue. A cursor in the store moves once the collector has taken a batch, so each record
//! arrives at least once and in order, whichever process sends it.

mod background;
mod client;
mod cursor;
mod exporter;
mod logs;
mod turn;
mod wire;

use jiff::Timestamp;
use proxenos_net::Dialer;
use proxenos_proto::journal::Record;
use proxenos_proto::name::Name;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::Store;
use proxenos_store::settings::Collector;
use serde::Serialize;

pub use crate::background::Export;
use crate::client::Destination;
use crate::cursor::Health;
use crate::exporter::{Ending, Exporter};
use crate::turn::Turn;

/// How the export stands.
#[derive(Debug, Clone, Serialize)]
pub struct Status {
    /// Where records go.
    pub collector: Option<Collector>,
    /// How many the collector has not taken yet.
    pub waiting: u64,
    /// When the earliest of those was written.
    pub oldest: Option<Timestamp>,
    /// Why the last attempt failed, unless the settings have changed since.
    pub error: Option<Error>,
    /// How many records the collector took and then dropped.
    pub rejected: u64,
    /// What it last said about that.
    pub rejection: Option<Error>,
}

/// Reads only the store.
pub fn status(store: &Store) -> Result<Status> {
    let (settings, health) = (store.settings(&Name::default())?, Health::of(store)?);
    let (mut waiting, mut times) = (0, Vec::new());
    for journal in store.journal_ends()? {
        let sent = cursor::of(store, &journal)?;
        waiting += journal.last.saturating_sub(sent);
        store.lines(&journal, sent, |_, line| {
            times.extend(Record::parse(line).map(|record| record.time));
            false
        })?;
    }
    let fault = Destination::of(&settings).and_then(|destination| health.fault_of(&destination));
    Ok(Status {
        collector: settings.otlp,
        waiting,
        oldest: times.into_iter().min(),
        error: fault.map(|fault| fault.error.clone()),
        rejected: health.rejected,
        rejection: health.rejection,
    })
}

/// Sends all that waits, even to a collector that is being left alone, and returns the number of records.
/// With `again`, that is all of every journal.
pub async fn send(store: &Store, dialer: Dialer, again: bool) -> Result<u64> {
    if store.settings(&Name::default())?.otlp.is_none() {
        return Err(Reason::Usage.error("no collector is set").hint("Run `proxenos config set otlp URL`."));
    }
    if again {
        place_cursors(store, |_| 0).await?;
    }
    Exporter::insistent(store.clone(), dialer).catch_up(&Ending::never()).await
}

/// Gives up the records that wait, and returns their number. They stay in the journal.
pub async fn skip(store: &Store) -> Result<u64> {
    place_cursors(store, |last| last).await
}

/// Forgets all trouble too. Returns how many records were passed over.
async fn place_cursors(store: &Store, place: impl Fn(u64) -> u64) -> Result<u64> {
    // A home with no identity stays blank, so that a backup may take its place.
    if store.identities()?.is_empty() {
        return Ok(0);
    }
    let turn = Turn::wait(store.home()).await?;
    let (mut moves, mut passed) = (Vec::new(), 0);
    for journal in store.journal_ends()? {
        let seq = place(journal.last);
        passed += seq.saturating_sub(cursor::of(store, &journal)?);
        moves.push((journal, seq));
    }
    cursor::save(store, &turn, moves, &Health::default()).await.map(|()| passed)
}
