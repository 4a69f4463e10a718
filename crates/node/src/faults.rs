//! What to make of a hub that fails, or falls silent.

use std::time::Duration;

use proxenos_net::{HubClient, within};
use proxenos_proto::{Error, Reason, Result};

/// A hub that has fallen silent must not hold a command up for long.
const PATIENCE: Duration = Duration::from_secs(10);

/// What `call` gives, unless the hub takes longer over it than a command should wait.
pub async fn briefly<T>(client: &HubClient, call: impl Future<Output = Result<T>>) -> Result<T> {
    within(PATIENCE, client.url(), call).await
}

/// Of several hubs' errors, the one that says most: a hub that is down may yet know the peer.
pub fn most_telling(faults: Vec<Error>) -> Error {
    let rank = |error: &Error| match error.reason {
        Reason::PeerUnknown => 2,
        reason if is_passing(reason) => 0,
        _ => 1,
    };
    faults.into_iter().min_by_key(rank).unwrap_or_else(|| Reason::NoHub.into())
}

/// Whether trying again later may well work.
pub fn is_passing(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::HubUnreachable
            | Reason::HubFaulty
            | Reason::RateLimited
            | Reason::StorageFull
            | Reason::StoreUnavailable
    )
}
