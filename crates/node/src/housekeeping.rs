//! What the node does now and then, unasked.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

use crate::{Node, locked};

pub const HOUSEKEEPING: Duration = Duration::from_secs(600);

impl Node {
    /// Erases what has expired, and records the refusals that were only counted.
    pub(crate) async fn keep_house(self: Arc<Self>) {
        let mut refreshes = self.refreshes();
        let mut rounds = interval(HOUSEKEEPING);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = rounds.tick() => self.count_refusals().await,
                _ = refreshes.changed() => {}
            }
            self.caught_up().await;
            // A command may have erased keys that we still remember.
            self.agent.vault.forget();
            if let Err(error) = self.agent.prune_with(false, self.drained()).await {
                (self.log)(&error.message);
            }
            // It may be one of those that were erased.
            locked(&self.day_key).take();
        }
    }
}
