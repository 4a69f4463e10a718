//! Moves a task's files to and from a hub, a few chunks at a time, going on from wherever they stopped.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use proxenos_net::off_thread;
use proxenos_proto::wire::{CHUNK, Effect, Role};
use proxenos_proto::{Reason, Result};

use crate::backoff::Backoff;
use crate::directory::{is_passing, most_telling};
use crate::driver::{Live, Progress, RETRY};
use crate::files::Blob;
use crate::link::Link;
use crate::machine::{Event, Handler, Provider, Side, Task};
use crate::route::KEPT_ROUTE;
use crate::tables::entries;
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::Head;
use crate::{Node, locked};

const CHUNKS_PER_TASK: usize = 4;
/// How often every hub may deny having a file, or alter it, before it counts as lost.
const ATTEMPTS: usize = 4;

/// Room in the strangers' share, which is given back unless the files arrive.
struct Reserved<'a> {
    node: &'a Node,
    head: &'a Head,
    bytes: u64,
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        locked(&self.node.meter).give_back(self.head.number, self.bytes);
    }
}

impl Node {
    /// Puts the files of our next entries on a hub that the peer uses.
    pub(crate) async fn upload(self: &Arc<Self>, live: &Live) -> Result<()> {
        let waiting = live.until_some(|task| task.exchange.to_upload()).await;
        let hub = tokio::select! {
            hub = Box::pin(self.upload_entries(live, waiting.clone())) => hub,
            _ = live.until(|task| task.exchange.to_upload().is_none()) => return Ok(()),
        };
        live.tell(|update| update.progress = None);
        match hub {
            Ok(link) => {
                let hub = Some(link.client.id());
                self.apply_with(
                    live,
                    Event::Uploaded(*waiting.end()),
                    Some(move |papers: &mut Papers| papers.hub = hub),
                )
                .await
            }
            Err(error)
                if live.head.role == Role::Requester
                    && *waiting.start() == 1
                    && !is_passing(error.reason) =>
            {
                self.apply(live, Event::Abort(error.reason)).await
            }
            Err(error) => Err(error),
        }
    }

    /// Gets the files of the peer's latest entries.
    pub(crate) async fn fetch(self: &Arc<Self>, live: &Live) -> Result<()> {
        // A denied peer's task waits as if for approval, but nobody will look at its files.
        let is_shunned =
            |task: &Task| live.head.approval.is_none() && task.provider().is_some_and(Provider::is_held);
        let waiting = live.until_some(|task| task.exchange.to_fetch().filter(|_| !is_shunned(task))).await;
        let (head, last) = (&live.head, *waiting.end());
        let blobs = self.blobs(head, head.role.other(), waiting)?;
        let files = blobs.iter().map(|blob| blob.file.size).sum();
        if head.is_stranger && !locked(&self.meter).reserve(Timestamp::now(), head.number, files) {
            return self.apply(live, Event::Abort(Reason::StorageFull)).await;
        }
        let mut reserved = Reserved { node: self, head, bytes: if head.is_stranger { files } else { 0 } };
        let fetched = tokio::select! {
            fetched = Box::pin(self.fetch_blobs(live, &blobs)) => fetched,
            _ = live.until(|task| task.exchange.to_fetch().is_none()) => return Ok(()),
        };
        live.tell(|update| update.progress = None);
        match fetched {
            Ok(()) => {
                self.apply(live, Event::Fetched(last)).await?;
                reserved.bytes = 0;
            }
            Err(error) if error.reason == Reason::FileUnavailable => {
                self.apply(live, Event::FilesLost(last)).await?
            }
            Err(error) => return Err(error),
        }
        self.delete_from_hubs(&blobs).await;
        Ok(())
    }

    /// Frees the space of a task that is over. What the peer sent to a person stays.
    pub(crate) async fn release_files(&self, head: &Head, task: &Task) {
        let is_persons = |provider: &Provider| {
            provider.handler == Handler::Operator && task.facts.effect != Some(Effect::Unavailable)
        };
        let are_kept = task.provider().is_none_or(is_persons);
        locked(&self.meter).release_files(head.number, are_kept);
        if !self.agent.files.has_any(head) {
            return;
        }
        let ours = self.blobs(head, head.role, 1..=task.exchange.written).unwrap_or_default();
        match &task.side {
            _ if !are_kept => self.agent.files.discard(head),
            // The provider may have refused them, and so never fetched them.
            Side::Requester(requester) if requester.is_answered || task.exchange.sendable == 0 => {
                self.delete_from_hubs(&ours).await;
            }
            _ => {}
        }
        let theirs = self.blobs(head, head.role.other(), 1..=task.exchange.read).unwrap_or_default();
        theirs.iter().filter(|blob| !blob.is_whole()).for_each(Blob::remove);
        ours.iter().filter(|blob| blob.file.chunks() > 1).for_each(Blob::remove);
    }

    async fn upload_entries(
        self: &Arc<Self>,
        live: &Live,
        waiting: RangeInclusive<u32>,
    ) -> Result<Arc<Link>> {
        let head = &live.head;
        let known = self.agent.store.read(|sql| papers::read(sql, head))?.hub;
        let find = |hub| {
            self.links().into_iter().find(|link| Some(link.client.id()) == hub && link.error().is_none())
        };
        let link = match find(known) {
            Some(link) => link,
            None => find(Some(self.route(head.peer, KEPT_ROUTE).await?.hub)).ok_or(Reason::HubUnreachable)?,
        };
        let blobs = self.blobs(head, head.role, waiting)?;
        begin(live, true, &blobs);
        for blob in &blobs {
            let name = blob.file.blob();
            let mut stored = link.client.stored(name).await?.chunks;
            stored.sort_unstable();
            let (stored, link) = (&stored, &link);
            let put = |index| async move {
                if stored.binary_search(&index).is_err() {
                    let (_place, blob) = (self.chunks.acquire().await, blob.clone());
                    link.client
                        .put_chunk(name, index, off_thread(move || blob.chunk(index)).await?.into())
                        .await?;
                }
                advance(live, blob, index..index + 1);
                Ok(())
            };
            each_chunk(0..blob.file.chunks(), put).await?;
        }
        Ok(link)
    }

    async fn fetch_blobs(&self, live: &Live, blobs: &[Blob]) -> Result<()> {
        let preferred = self.agent.store.read(|sql| papers::read(sql, &live.head))?.hub;
        let (mut backoff, mut attempts) = (Backoff::up_to(RETRY), 1);
        loop {
            let mut faults = Vec::new();
            for link in self.links_from(preferred) {
                begin(live, false, blobs);
                match self.fetch_from(&link, live, blobs).await {
                    Ok(()) => return Ok(()),
                    Err(error) => faults.push(error),
                }
            }
            let error = most_telling(faults);
            if error.reason != Reason::FileUnavailable || attempts == ATTEMPTS {
                return Err(error);
            }
            attempts += 1;
            tokio::time::sleep(backoff.next()).await;
        }
    }

    async fn fetch_from(&self, link: &Link, live: &Live, blobs: &[Blob]) -> Result<()> {
        for blob in blobs {
            let (counted, synced) = (blob.clone(), blob.clone());
            let present = off_thread(move || Ok(counted.chunks_present())).await?;
            advance(live, blob, 0..present);
            let get = |index| async move {
                let (_place, stored) = (self.chunks.acquire().await, blob.clone());
                let chunk = link.client.chunk(blob.file.blob(), index).await?;
                off_thread(move || stored.put(index, &chunk)).await?;
                advance(live, blob, index..index + 1);
                Ok(())
            };
            each_chunk(present..blob.file.chunks(), get).await?;
            off_thread(move || synced.sync()).await?;
        }
        Ok(())
    }

    /// A hub that misses this drops the chunks when they expire.
    async fn delete_from_hubs(&self, blobs: &[Blob]) {
        for link in self.links() {
            for blob in blobs {
                if link.error().is_some() || link.client.delete_file(blob.file.blob()).await.is_err() {
                    break;
                }
            }
        }
    }

    fn blobs(&self, head: &Head, by: Role, range: RangeInclusive<u32>) -> Result<Vec<Blob>> {
        self.agent.store.read(|sql| {
            let mut blobs = Vec::new();
            for entry in entries::read(sql, head, by, range) {
                blobs.extend(entry?.body.files().map(|file| self.agent.files.blob(head, file)));
            }
            Ok(blobs)
        })
    }
}

async fn each_chunk<F: Future<Output = Result<()>>>(
    chunks: Range<u32>,
    transfer: impl Fn(u32) -> F,
) -> Result<()> {
    stream::iter(chunks).map(transfer).buffer_unordered(CHUNKS_PER_TASK).try_collect().await
}

fn begin(live: &Live, is_upload: bool, blobs: &[Blob]) {
    let total = blobs.iter().map(|blob| blob.file.size).sum();
    live.tell(|update| update.progress = (total > 0).then_some(Progress { is_upload, done: 0, total }));
}

fn advance(live: &Live, blob: &Blob, chunks: Range<u32>) {
    let [from, to] =
        [chunks.start, chunks.end].map(|index| blob.file.size.min(u64::from(index) * CHUNK as u64));
    live.tell(|update| update.progress.iter_mut().for_each(|progress| progress.done += to - from));
}
