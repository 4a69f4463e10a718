//! Deletes what has expired. Every replica does it, and none gets in another's way.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_proto::{Error, Result};

use crate::db::Database;
use crate::tables::{files, mail};

const PAUSE: Duration = Duration::from_secs(60);

pub async fn once(database: &Database, now: Timestamp) -> Result<()> {
    database.delete_in_steps(move |tx| mail::delete_some_expired(tx, now)).await?;
    database.delete_in_steps(move |tx| files::delete_some_expired(tx, now)).await
}

pub async fn forever(database: &Database, report: fn(&Error)) -> Infallible {
    loop {
        if let Err(error) = once(database, Timestamp::now()).await {
            report(&error);
        }
        tokio::time::sleep(PAUSE).await;
    }
}
