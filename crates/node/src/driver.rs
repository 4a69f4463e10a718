//! Does for each task whatever its state calls for, until it is at rest.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use proxenos_approval::Decided;
use proxenos_proto::bytes::Id;
use proxenos_proto::wire::Role;
use proxenos_proto::{Error, Reason, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::backoff::Backoff;
use crate::failover::Turn;
use crate::machine::{Event, Provider, Standing, Task};
use crate::meter::Cost;
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::{self, Head, Snapshot};
use crate::{Node, commit, locked, peers};

/// The longest wait before something that failed is tried again.
pub const RETRY: Duration = Duration::from_secs(30);
/// Keeps a stream of small letters that ask from drawing a flood of large ones.
const REPEAT_PAUSE: Duration = Duration::from_millis(500);
/// How long a result is offered to a requester that has left, or collects no mail.
const ANSWER_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// A task stays in memory this long at rest, so that an older copy of it cannot be taken for news.
const LINGER: Duration = Duration::from_secs(1);
/// Whoever answered an approval may have died before it could tell us.
pub const RECHECK: Duration = Duration::from_secs(2);
/// Timers do not count a suspended machine's sleep, so the clock is read again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// A task in memory. It shows only states that are on disk.
pub struct Live {
    pub head: Arc<Head>,
    task: watch::Sender<Task>,
    update: watch::Sender<Update>,
}

/// What someone who waits for a task may want to be shown. None of it is stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// The files that are on their way.
    pub progress: Option<Progress>,
    /// Why the task cannot move on just now.
    pub obstacle: Option<Error>,
}

/// How far some files have come.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Whether they are ours, on their way to a hub.
    pub is_upload: bool,
    /// The bytes so far.
    pub done: u64,
    /// The bytes in all.
    pub total: u64,
}

impl Live {
    pub fn task(&self) -> Task {
        self.task.borrow().clone()
    }

    /// The task, once `condition` holds.
    pub async fn until(&self, mut condition: impl FnMut(&Task) -> bool) -> Task {
        self.until_some(|task| condition(task).then(|| task.clone())).await
    }

    pub async fn until_some<T>(&self, mut find: impl FnMut(&Task) -> Option<T>) -> T {
        let mut changes = self.task.subscribe();
        loop {
            if let Some(found) = find(&changes.borrow_and_update()) {
                return found;
            }
            // We hold the sender.
            let _ = changes.changed().await;
        }
    }

    pub fn obstacle(&self) -> Option<Error> {
        self.update.borrow().obstacle.clone()
    }

    pub fn tell(&self, change: impl FnOnce(&mut Update)) {
        self.update.send_if_modified(|update| {
            let before = update.clone();
            change(update);
            *update != before
        });
    }

    /// Returns once `time` has come, or with `None` as soon as the task changes.
    pub async fn sleep_until(&self, task: &Task, time: Timestamp) -> Option<()> {
        while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(time)) {
            if timeout(left.min(LONGEST_SLEEP), self.until(|now| now.version != task.version)).await.is_ok() {
                return None;
            }
        }
        Some(())
    }
}

impl Node {
    /// Returns once the task has ended or waits for us. Until then, `tell` hears what it is doing.
    pub async fn wait(
        self: &Arc<Self>,
        id: Id,
        role: Role,
        until_end: bool,
        tell: &watch::Sender<Update>,
    ) -> Result<()> {
        let live = self.attend(id, role)?;
        // Or whoever has just approved its price would be told that it waits for that.
        self.heed_approval(&live).await?;
        let mut updates = live.update.subscribe();
        let relay = async {
            loop {
                tell.send_replace(updates.borrow_and_update().clone());
                let _ = updates.changed().await;
            }
        };
        tokio::select! {
            biased;
            _ = live.until(|task| task.is_settled() && (!until_end || task.facts.state.is_final())) => Ok(()),
            never = relay => never,
        }
    }

    /// Takes up a stored task.
    pub(crate) fn attend(self: &Arc<Self>, id: Id, role: Role) -> Result<Arc<Live>> {
        let agent = &self.agent;
        let stored =
            agent.store.read(|sql| tasks::by_id(sql, agent, id, role))?.ok_or(Reason::TaskNotFound)?;
        Ok(self.take_up(stored))
    }

    /// The task in memory, if it is there, since what the store shows may not be on disk yet.
    pub(crate) fn take_up(self: &Arc<Self>, stored: Snapshot) -> Arc<Live> {
        let live = locked(&self.live).get(&stored.head.number).cloned();
        live.unwrap_or_else(|| self.show(stored))
    }

    /// Makes a stored state known, unless a later one is.
    pub(crate) fn show(self: &Arc<Self>, Snapshot { head, task }: Snapshot) -> Arc<Live> {
        let mut all = locked(&self.live);
        if let Some(live) = all.get(&head.number) {
            live.task.send_if_modified(|shown| {
                task.version > shown.version && std::mem::replace(shown, task) != *shown
            });
            return live.clone();
        }
        let live = Arc::new(Live { head, task: watch::Sender::new(task), update: watch::Sender::default() });
        all.insert(live.head.number, live.clone());
        tokio::spawn(self.clone().drive(live.clone()));
        live
    }

    /// Takes a step, and shows the task once that is on disk.
    pub(crate) async fn apply(self: &Arc<Self>, live: &Live, event: Event) -> Result<()> {
        self.apply_with(live, event, None::<fn(&mut Papers)>).await
    }

    /// The same, with a change to the task's papers.
    pub(crate) async fn apply_with(
        self: &Arc<Self>,
        live: &Live,
        event: Event,
        amend: Option<impl FnOnce(&mut Papers) + Send + 'static>,
    ) -> Result<()> {
        let head = live.head.clone();
        if let (Event::Worked(body), true) = (&event, head.is_stranger) {
            locked(&self.meter).count_stored(head.number, Cost::of_body(body));
        }
        let stepped = self.agent.write(move |tx, agent| {
            amend.map(|amend| papers::amend(tx, &head, amend)).transpose()?;
            commit::step(tx, agent, tasks::reload(tx.sql(), head)?, event)
        });
        stepped.await.map(|snapshot| drop(self.show(snapshot)))
    }

    /// Repeats `round`, which waits for something to do and does it. After an error it waits a while.
    pub(crate) async fn repeat<F: Future<Output = Result<()>>>(
        &self,
        live: &Live,
        round: impl Fn() -> F,
    ) -> Infallible {
        let (mut backoff, mut was_stuck) = (Backoff::up_to(RETRY), false);
        loop {
            match round().await {
                Ok(()) if std::mem::take(&mut was_stuck) => {
                    backoff.reset();
                    live.tell(|update| update.obstacle = None);
                }
                Ok(()) => {}
                Err(error) => {
                    was_stuck = true;
                    let could_help = matches!(error.reason, Reason::HubUnreachable | Reason::NoHub);
                    let working = || self.all_links().iter().filter(|link| link.is_listening()).count();
                    let before = working();
                    live.tell(|update| update.obstacle = Some(error));
                    tokio::select! {
                        () = sleep(backoff.next()) => {}
                        () = self.until_links(|| working() > before), if could_help => {}
                    }
                }
            }
        }
    }

    async fn drive(self: Arc<Self>, live: Arc<Live>) {
        let (node, live) = (&self, &*live);
        tokio::select! {
            biased;
            never = node.repeat(live, || node.work(live)) => match never {},
            never = node.repeat(live, || node.send_letter(live)) => match never {},
            never = node.repeat(live, || node.upload(live)) => match never {},
            never = node.repeat(live, || node.fetch(live)) => match never {},
            never = node.repeat(live, || node.run_errand(live)) => match never {},
            never = node.repeat(live, || node.keep_time(live)) => match never {},
            never = node.repeat(live, || node.obey_operator(live)) => match never {},
            () = node.retire(live) => {}
        }
    }

    async fn send_letter(self: &Arc<Self>, live: &Live) -> Result<()> {
        let (task, (due, dispatch)) =
            live.until_some(|task| task.exchange.letter().map(|letter| (task.clone(), letter))).await;
        if live.sleep_until(&task, due).await.is_none() {
            return Ok(());
        }
        self.check_original().await?;
        if live.head.role == Role::Provider && task.exchange.is_repeat(&dispatch) {
            sleep(REPEAT_PAUSE).await;
        }
        let is_old_answer = live.head.role == Role::Provider
            && task.facts.state.is_final()
            && task.updated.duration_until(Timestamp::now()) > ANSWER_PATIENCE;
        let turn = if dispatch.ask && task.is_unanswered() { Turn::Next } else { Turn::Same };
        // The look-up for a first letter may be what shows that the peer was recovered.
        let is_called_off = |task: &Task| {
            task.exchange.letter().is_none() && task.facts.reason == Some(Reason::PeerRecovered.into())
        };
        let posted = tokio::select! {
            biased;
            _ = live.until(is_called_off) => return Ok(()),
            posted = Box::pin(self.post(&live.head, &task, dispatch, turn)) => posted,
        };
        match posted {
            Ok(sent) => self.apply(live, Event::Handed(sent)).await,
            Err(error)
                if is_old_answer && matches!(error.reason, Reason::PeerUnknown | Reason::MailboxFull) =>
            {
                self.apply(live, Event::Undeliverable).await
            }
            Err(error) => Err(error),
        }
    }

    async fn keep_time(self: &Arc<Self>, live: &Live) -> Result<()> {
        let (task, alarm) = live.until_some(|task| task.alarm().map(|alarm| (task.clone(), alarm))).await;
        if live.sleep_until(&task, alarm).await.is_none() {
            return Ok(());
        }
        let peer = live.head.peer;
        if live.head.role == Role::Requester && !self.can_hear(peer) {
            // The answer may be waiting for us.
            let cause = self.ways_to(peer, None, Turn::Same).iter().find_map(|link| link.error());
            live.tell(|update| update.obstacle = cause.or(update.obstacle.take()));
            self.until_links(|| self.can_hear(peer)).await;
            live.tell(|update| update.obstacle = None);
            return self.apply(live, Event::Reconnected).await;
        }
        self.apply(live, Event::Tick).await
    }

    /// Acts on the operator's word: an approval, or the denial of the peer.
    async fn obey_operator(self: &Arc<Self>, live: &Live) -> Result<()> {
        let (mut refreshed, head) = (self.refreshed.subscribe(), &live.head);
        let task = live
            .until(|task| {
                !task.facts.state.is_final() && task.provider().is_none_or(|side| side.stop.is_none())
            })
            .await;
        let is_held = task.provider().is_some_and(Provider::is_held);
        let (standing, decided) = self.agent.store.read(|sql| {
            let decided =
                head.approval.as_ref().filter(|_| is_held).map(|id| proxenos_approval::decided(sql, id));
            Ok((peers::get(sql, &self.agent, head.peer)?.standing, decided.transpose()?.flatten()))
        })?;
        let event = match decided {
            // A denied peer's held task waits and expires, as if nobody had looked.
            _ if standing == Standing::Denied && (!is_held || head.approval.is_some()) => {
                Event::Abort(Reason::PeerDenied)
            }
            None if standing == Standing::Allowed && is_held && head.approval.is_none() => Event::Approved,
            Some(Decided::Approved) => Event::Approved,
            Some(Decided::Denied) => Event::Abort(Reason::OperatorRefused),
            Some(Decided::Expired) => Event::Abort(Reason::ApprovalTimeout),
            None => {
                let _ = timeout(if is_held { RECHECK } else { LONGEST_SLEEP }, refreshed.changed()).await;
                return Ok(());
            }
        };
        self.apply(live, event).await
    }

    async fn retire(self: &Arc<Self>, live: &Live) {
        loop {
            let task = live.until(Task::is_at_rest).await;
            Box::pin(self.release_files(&live.head, &task)).await;
            sleep(LINGER).await;
            let mut all = locked(&self.live);
            if live.task.borrow().version == task.version {
                all.remove(&live.head.number);
                return;
            }
        }
    }
}
