//! The calls that one hub makes to another.

use std::sync::Arc;

use bytes::Bytes;
use hyper::Method;
use proxenos_proto::Result;

use super::{By, HubClient, Member};

impl HubClient {
    /// Posts to `/v1/peer/ERRAND` as `hub`, which is given each time since its key may have changed.
    pub async fn call_peer(&self, hub: Arc<Member>, errand: &str, body: Bytes) -> Result<Bytes> {
        let client = HubClient { member: hub, ..self.clone() };
        client.call(By::Member, Method::POST, &format!("/v1/peer/{errand}"), body).await
    }
}
