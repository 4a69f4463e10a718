//! Asking the hubs what they make of this home, and changing nothing here or there.

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use proxenos_net::{HubClient, within};
use proxenos_proto::Result;
use proxenos_proto::hub::Witnessed;

use super::{PATIENCE, Twin};
use crate::{Agent, Hub};

/// What one hub says.
#[derive(Debug, Clone)]
pub struct Opinion {
    /// How far its clock is ahead of ours.
    pub ahead: SignedDuration,
    /// How many records our journal has.
    pub records: u64,
    /// The head that it holds of that journal under the current key, if the journal has it.
    pub witnessed: Option<Witnessed>,
    /// What it has seen of another home.
    pub twin: Option<Twin>,
}

impl Agent {
    /// Asks each of its hubs.
    pub async fn opinions(&self) -> Result<Vec<(Hub, Result<Opinion>)>> {
        let ask = async |hub: Hub| {
            let client = self.client(&hub);
            (hub, within(PATIENCE, client.url(), self.opinion_of(&client)).await)
        };
        Ok(join_all(self.present_hubs()?.into_iter().map(ask)).await)
    }

    async fn opinion_of(&self, hub: &HubClient) -> Result<Opinion> {
        // This comes first, so that the time of making a connection does not count as the clock's fault.
        let super::Comparison { own, witnessed, twin, .. } = self.compare(hub).await?;
        let (asked, time) = (Timestamp::now(), hub.time().await?);
        let ahead = (asked + asked.duration_until(Timestamp::now()) / 2).duration_until(time);
        Ok(Opinion { ahead, records: own.size, witnessed, twin })
    }
}
