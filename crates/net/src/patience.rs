//! Giving up on a hub sooner than its client would.

use std::time::Duration;

use proxenos_proto::url::Url;
use proxenos_proto::{Reason, Result};

/// What `call` gives, unless the hub at `url` takes longer than `limit` over it.
pub async fn within<T>(limit: Duration, url: &Url, call: impl Future<Output = Result<T>>) -> Result<T> {
    let silence = || format!("the hub {url}: no answer in {} seconds", limit.as_secs());
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(Reason::HubUnreachable.error(silence())))
}
