//! Sends a task's files again when the peer cannot get them where they were left, and keeps them until then.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::wire::{LIFETIME, Role};
use tokio::time::sleep;

use crate::driver::Live;
use crate::link::Link;
use crate::machine::Task;
use crate::tables::papers;
use crate::tables::tasks::{self, Head, Snapshot};
use crate::{Node, locked};

/// A short letter must not buy gigabytes of uploads without end.
const MAX_RESTOCKS: u32 = 8;
const SWEEP: Duration = Duration::from_secs(6 * 3600);

impl Node {
    /// Puts the files of our entries after `seen` at `link`. A peer that still lacks them will ask again.
    pub(crate) fn restock(self: &Arc<Self>, live: Arc<Live>, link: &Arc<Link>, seen: u32) {
        if !locked(&self.restocking).insert(live.head.number) {
            return;
        }
        let (node, link) = (self.clone(), link.clone());
        tokio::spawn(async move {
            let _ = node.put_again(&live, &link, seen).await;
            live.tell(|update| update.progress = None);
            locked(&node.restocking).remove(&live.head.number);
        });
    }

    /// Whether a result's files must stay, since the requester may yet ask for them by another way.
    pub(crate) fn may_be_asked_again(&self, head: &Head, task: &Task) -> bool {
        head.role == Role::Provider
            && task.exchange.acked < task.exchange.written
            && task.updated + LIFETIME > Timestamp::now()
            && self.has_detour(head.peer)
    }

    /// Frees the results that nobody has said they have, once it is too late to ask for them.
    pub(crate) async fn keep_releasing(self: Arc<Self>) {
        loop {
            for key in self.agent.files.untouched_for(LIFETIME.unsigned_abs()) {
                let found = self.agent.store.read(|sql| tasks::by_key_id(sql, &self.agent, key));
                if let Ok(Some(Snapshot { head, task })) = found
                    && head.role == Role::Provider
                    && task.is_at_rest()
                {
                    self.release_files(&head, &task).await;
                }
                tokio::task::yield_now().await;
            }
            sleep(SWEEP).await;
        }
    }

    async fn put_again(&self, live: &Live, link: &Link, seen: u32) -> Result<()> {
        let head = live.head.clone();
        if self.agent.store.read(|sql| papers::read(sql, &head))?.restocks >= MAX_RESTOCKS {
            return Ok(());
        }
        let blobs = self.blobs(&head, head.role, seen.saturating_add(1)..=live.task().exchange.sendable)?;
        for blob in &blobs {
            if link.client.stored(blob.file.blob()).await?.chunks.len() < blob.file.chunks() as usize {
                self.agent
                    .write(move |tx, _| papers::amend(tx, &head, |papers| papers.restocks += 1))
                    .await?;
                return self.upload_to(link, live, &blobs).await;
            }
        }
        Ok(())
    }
}
