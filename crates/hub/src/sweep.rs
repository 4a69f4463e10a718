//! Deletes or releases what has expired. Every replica does it, and none gets in another's way.

use std::convert::Infallible;

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Error, Result};

use crate::db::{Database, Durability};
use crate::limits::SWEEP_PAUSE;
use crate::tables::federation::parcels;
use crate::tables::ledger::escrows;
use crate::tables::{files, mail};

pub async fn once(database: &Database, now: Timestamp) -> Result<()> {
    database.delete_in_steps(move |tx| mail::delete_some_expired(tx, now)).await?;
    database.delete_in_steps(move |tx| parcels::delete_some_expired(tx, now)).await?;
    database.delete_in_steps(move |tx| files::delete_some_expired(tx, now)).await?;
    release(database, None, now).await
}

/// Releases one payer's expired escrows, so that it need not wait for the next sweep.
pub async fn escrows_of(database: &Database, payer: AgentId) -> Result<()> {
    release(database, Some(payer), database.read(|tx| tx.now()).await?).await
}

pub async fn forever(database: &Database, report: fn(&Error)) -> Infallible {
    loop {
        let sweep = async { once(database, database.read(|tx| tx.now()).await?).await };
        if let Err(error) = sweep.await {
            report(&error);
        }
        tokio::time::sleep(SWEEP_PAUSE).await;
    }
}

async fn release(database: &Database, payer: Option<AgentId>, now: Timestamp) -> Result<()> {
    while !database.read(move |tx| escrows::overdue(tx, payer, now)).await?.is_empty() {
        database.write_bulk(Durability::Synced, move |tx| escrows::release_overdue(tx, payer, now)).await?;
    }
    Ok(())
}
