//! Moves a task's files to and from a hub, a few chunks at a time, going on from wherever they stopped.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use proxenos_net::off_thread;
use proxenos_proto::wire::{CHUNK, Effect, Role};
use proxenos_proto::{Error, Reason, Result};
use tokio::time::{Instant, sleep};

use crate::backoff::Backoff;
use crate::driver::{Live, Progress};
use crate::failover::Turn;
use crate::faults::{is_passing, most_telling};
use crate::files::Blob;
use crate::link::Link;
use crate::machine::{Dispatch, Event, Handler, Provider, Side, Task};
use crate::route::KEPT_ROUTE;
use crate::tables::entries;
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::Head;
use crate::{Node, locked};

const CHUNKS_PER_TASK: usize = 4;
/// How often every hub may deny having a file, or alter it, before it counts as lost.
const ATTEMPTS: usize = 4;
/// If there are several ways, how long after its last chunk it does. Its sender is asked for it meanwhile.
const LOST_AFTER: Duration = Duration::from_secs(120);
/// The same for a file that may be at a hub which is down. That one is tried again later.
const STUCK_AFTER: Duration = Duration::from_secs(20);
/// How long the sender has before it is asked by the next way. It doubles each time.
const FIRST_ANSWER: Duration = Duration::from_secs(3);
/// The longest wait between two looks for chunks that are on their way.
const LOOK: Duration = Duration::from_secs(2);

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
        let (head, seen, last) = (&live.head, waiting.start() - 1, *waiting.end());
        let blobs = self.blobs(head, head.role.other(), waiting)?;
        let files = blobs.iter().map(|blob| blob.file.size).sum();
        if head.is_stranger && !locked(&self.meter).reserve(Timestamp::now(), head.number, files) {
            return self.apply(live, Event::Abort(Reason::StorageFull)).await;
        }
        let mut reserved = Reserved { node: self, head, bytes: if head.is_stranger { files } else { 0 } };
        let fetched = tokio::select! {
            fetched = Box::pin(self.fetch_blobs(live, &blobs, seen)) => fetched,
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
        self.delete_from_hubs(head, &blobs).await;
        Ok(())
    }

    /// Frees the space of a task that is over. What the peer sent to a person stays.
    pub(crate) async fn release_files(self: &Arc<Self>, head: &Arc<Head>, task: &Task) {
        let is_persons = |provider: &Provider| {
            provider.handler == Handler::Operator && task.facts.effect != Some(Effect::Unavailable)
        };
        let are_kept = task.provider().is_none_or(is_persons);
        if !self.agent.files.has_any(head) {
            return locked(&self.meter).release_files(head.number, are_kept);
        }
        let ours = self.blobs(head, head.role, 1..=task.exchange.written);
        let theirs = self.blobs(head, head.role.other(), 1..=task.exchange.read);
        let (ours, theirs) = match (ours, theirs) {
            (Ok(ours), Ok(theirs)) => (ours, theirs),
            // A result that the requester has yet to get may be among them.
            (Err(error), _) | (_, Err(error)) => {
                return (self.log)(&format!("task {}: its files are kept: {error}", head.id));
            }
        };
        theirs.iter().filter(|blob| !are_kept || !blob.is_whole()).for_each(Blob::remove);
        if !ours.is_empty() && self.may_be_asked_again(head, task) {
            return;
        }
        locked(&self.meter).release_files(head.number, are_kept);
        ours.iter().filter(|blob| blob.file.chunks() > 1).for_each(Blob::remove);
        match &task.side {
            _ if !are_kept => self.agent.files.discard(head),
            // The provider may have refused them, and so never fetched them.
            Side::Requester(requester) if requester.is_answered || task.exchange.sendable == 0 => {
                self.delete_from_hubs(head, &ours).await;
                if !theirs.is_empty() {
                    // The provider may be keeping its own for us. If this is lost, it does so for longer.
                    let _ =
                        self.post(head, task, Dispatch::note(task.exchange.read, false), Turn::Same).await;
                }
            }
            _ => {}
        }
    }

    /// Puts at `link` the chunks that it does not have.
    pub(crate) async fn upload_to(&self, link: &Link, live: &Live, blobs: &[Blob]) -> Result<()> {
        begin(live, true, blobs);
        for blob in blobs {
            let name = blob.file.blob();
            let mut stored = link.client.stored(name).await?.chunks;
            stored.sort_unstable();
            let stored = &stored;
            let put = |index| async move {
                if stored.binary_search(&index).is_err() {
                    let (_place, blob) = (link.chunks.acquire().await, blob.clone());
                    link.client
                        .put_chunk(name, index, off_thread(move || blob.chunk(index)).await?.into())
                        .await?;
                }
                advance(live, blob, index..index + 1);
                Ok::<_, Error>(())
            };
            let puts = stream::iter(0..blob.file.chunks()).map(put);
            puts.buffer_unordered(CHUNKS_PER_TASK).try_collect::<()>().await?;
        }
        Ok(())
    }

    async fn upload_entries(
        self: &Arc<Self>,
        live: &Live,
        waiting: RangeInclusive<u32>,
    ) -> Result<Arc<Link>> {
        let head = &live.head;
        let known = self.agent.store.read(|sql| papers::read(sql, head))?.hub;
        let (blobs, mut faults) = (self.blobs(head, head.role, waiting)?, Vec::new());
        for link in self.ways_to(head.peer, known, Turn::Same) {
            let attempt = async {
                link.error().map_or(Ok(()), Err)?;
                if known != Some(link.client.id()) {
                    self.route_at(&link, head.peer, KEPT_ROUTE).await?;
                }
                self.upload_to(&link, live, &blobs).await
            };
            match attempt.await {
                Ok(()) => return Ok(link),
                Err(error) => faults.push(error),
            }
        }
        Err(most_telling(faults))
    }

    /// Gets the files of the peer's entries after `seen`, from wherever they are.
    async fn fetch_blobs(self: &Arc<Self>, live: &Live, blobs: &[Blob], seen: u32) -> Result<()> {
        let (head, counted) = (&live.head, blobs.to_vec());
        let mut present: Vec<_> =
            off_thread(move || Ok(counted.iter().map(Blob::chunks_present).collect())).await?;
        begin(live, false, blobs);
        blobs.iter().zip(&present).for_each(|(blob, &count)| advance(live, blob, 0..count));
        let (mut backoff, mut attempts) = (Backoff::up_to(LOOK), 0);
        let (mut moved, mut asked) = (Instant::now(), None);
        loop {
            let before = present.clone();
            let Err(error) = self.fetch_anywhere(live, blobs, &mut present).await else { return Ok(()) };
            attempts += 1;
            if present != before {
                moved = Instant::now();
                backoff.reset();
            }
            let is_denied = error.reason == Reason::FileUnavailable;
            let is_over = match self.has_detour(head.peer) {
                true => moved.elapsed() > if is_denied { LOST_AFTER } else { STUCK_AFTER },
                false => !is_denied || attempts >= ATTEMPTS,
            };
            if is_over {
                return Err(error);
            }
            let (turn, patience) =
                asked.map_or((Turn::Same, FIRST_ANSWER), |(_, last)| (Turn::Next, last * 2));
            if self.has_detour(head.peer)
                && asked.is_none_or(|(at, patience)| moved.max(at).elapsed() > patience)
            {
                let _ = self.post(head, &live.task(), Dispatch::note(seen, true), turn).await;
                asked = Some((Instant::now(), patience));
            }
            sleep(backoff.next()).await;
        }
    }

    /// `present` counts the chunks of each file that are here.
    async fn fetch_anywhere(&self, live: &Live, blobs: &[Blob], present: &mut [u32]) -> Result<()> {
        let (own, mut faults) = (self.agent.store.read(|sql| papers::read(sql, &live.head))?.hub, Vec::new());
        for link in self.ways_to(live.head.peer, own, Turn::Same) {
            match self.fetch_from(&link, live, blobs, present).await {
                Ok(()) => return Ok(()),
                Err(error) => faults.push(error),
            }
        }
        Err(most_telling(faults))
    }

    async fn fetch_from(&self, link: &Link, live: &Live, blobs: &[Blob], present: &mut [u32]) -> Result<()> {
        link.client.silence().map_or(Ok(()), Err)?;
        for (blob, present) in blobs.iter().zip(present) {
            let get = |index| async move {
                let (_place, stored) = (link.chunks.acquire().await, blob.clone());
                let chunk = link.client.chunk(blob.file.blob(), index).await?;
                off_thread(move || stored.put(index, &chunk)).await.map(|()| index)
            };
            let mut gets = stream::iter(*present..blob.file.chunks()).map(get).buffered(CHUNKS_PER_TASK);
            while let Some(index) = gets.try_next().await? {
                *present = index + 1;
                advance(live, blob, index..index + 1);
            }
            let synced = blob.clone();
            off_thread(move || synced.sync()).await?;
        }
        Ok(())
    }

    /// A hub that misses this drops the chunks when they expire.
    async fn delete_from_hubs(&self, head: &Head, blobs: &[Blob]) {
        let delete = async |link: Arc<Link>| {
            for blob in blobs {
                if link.error().is_some() || link.client.delete_file(blob.file.blob()).await.is_err() {
                    break;
                }
            }
        };
        join_all(self.ways_to(head.peer, None, Turn::Same).into_iter().map(delete)).await;
    }

    pub(crate) fn blobs(&self, head: &Head, by: Role, range: RangeInclusive<u32>) -> Result<Vec<Blob>> {
        self.agent.store.read(|sql| {
            let mut blobs = Vec::new();
            for entry in entries::read(sql, head, by, range) {
                blobs.extend(entry?.body.files().map(|file| self.agent.files.blob(head, file)));
            }
            Ok(blobs)
        })
    }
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
