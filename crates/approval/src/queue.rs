//! One run's questions: asking, and waiting for whichever answer comes first.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_policy::{HumanGates, OnTimeout};
use proxenos_proto::approval::Verdict;
use proxenos_proto::key::DidKey;
use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result};
use proxenos_store::{Durability, Identity, Store};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::hosts::{self, Scope};
use crate::question::Terms;
use crate::record::{Closing, TIMED_OUT};
use crate::{Answer, Approval, Question, Webhook, table, webhook};

const MAX_OPEN: usize = 64;
const MAX_OPEN_BYTES: usize = 32 << 20;
/// Keeps the deadline within what clocks can count.
const MAX_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 86_400);
/// Whoever answered may have died before it could ring.
const RECHECK: Duration = Duration::from_secs(1);

/// One run's way to ask a person.
pub struct Queue {
    store: Store,
    identity: Identity,
    run: RunId,
    approver: Option<DidKey>,
    timeout: Duration,
    on_timeout: OnTimeout,
    webhooks: Vec<Webhook>,
    places: Semaphore,
    bytes: Semaphore,
    open: watch::Sender<Vec<Arc<Open>>>,
}

/// A question that this process waits on.
pub struct Open {
    /// What is asked.
    pub approval: Approval,
    /// The first answer from the run's own terminal.
    typed: watch::Sender<Option<Closing>>,
    woken: Notify,
}

/// Withdraws its question when dropped, unless that is known to be closed.
struct Asking<'a> {
    queue: &'a Queue,
    open: Arc<Open>,
    is_closed: bool,
}

impl Queue {
    /// A queue with no questions. Making one costs no I/O.
    pub fn new(
        store: Store,
        identity: Identity,
        run: RunId,
        gates: &HumanGates,
        webhooks: Vec<Webhook>,
    ) -> Result<Queue> {
        webhooks.iter().try_for_each(Webhook::check)?;
        Ok(Queue {
            store,
            identity,
            run,
            approver: gates.approver,
            timeout: gates.timeout.min(MAX_TIMEOUT),
            on_timeout: gates.on_timeout,
            webhooks,
            places: Semaphore::new(MAX_OPEN),
            bytes: Semaphore::new(MAX_OPEN_BYTES),
            open: watch::Sender::default(),
        })
    }

    /// Asks, and returns when the outcome is on disk: `Ok` if the action may go ahead, this once.
    ///
    /// Dropping the future withdraws the question.
    pub async fn ask(&self, question: Question<'_>) -> Result<()> {
        self.ask_how_far(question).await.map(drop)
    }

    /// The same, and tells how far the approval reaches.
    pub async fn ask_how_far(&self, question: Question<'_>) -> Result<Scope> {
        let _room = self.make_room(question)?;
        let deadline = Instant::now() + self.timeout;
        let (approval, salt) = self.draft(question)?;
        let open = Arc::new(Open { approval, typed: watch::Sender::default(), woken: Notify::new() });
        let mut asking = Asking { queue: self, open: open.clone(), is_closed: false };

        let (identity, new) = (self.identity.clone(), open.clone());
        self.store
            .write(Durability::Synced, move |tx| table::open(tx, &identity, &new.approval, salt))
            .await?;
        self.open.send_modify(|all| all.push(open.clone()));

        let closing = self.first_answer(&open, deadline).await?;
        asking.unlist();
        let (identity, answered) = (self.identity.clone(), open.clone());
        // Synced even if another process closed it, since that one's sync may still be under way.
        let outcome = self.store.write(Durability::Synced, move |tx| {
            if let Some(closing) = closing {
                table::close(tx, &identity, &answered.approval, closing)?;
            }
            let id = &answered.approval.id;
            Ok((table::outcome(tx.sql(), id)?, table::scope(tx.sql(), id)?))
        });
        let (outcome, scope) = outcome.await?;
        asking.is_closed = true;
        self.conclude(&open.approval, outcome.as_deref().unwrap_or_default()).map(|()| scope)
    }

    /// Has each question look whether another process has answered it.
    pub fn wake(&self) {
        self.open.borrow().iter().for_each(|open| open.woken.notify_one());
    }

    /// The questions that wait, the oldest first, as they come and go.
    pub fn watch(&self) -> watch::Receiver<Vec<Arc<Open>>> {
        self.open.subscribe()
    }

    fn make_room(&self, question: Question) -> Result<[SemaphorePermit<'_>; 2]> {
        let length = question.arguments.map_or(0, |arguments| arguments.get().len());
        match (self.places.try_acquire(), self.bytes.try_acquire_many(length.try_into().unwrap_or(u32::MAX)))
        {
            (Ok(place), Ok(bytes)) => Ok([place, bytes]),
            _ => Err(Reason::GateFull
                .error(format!("at most {MAX_OPEN} calls, of {} MiB in all, can wait", MAX_OPEN_BYTES >> 20))
                .hint("Wait until the earlier calls are answered.")),
        }
    }

    fn draft(&self, question: Question) -> Result<(Approval, Option<[u8; 16]>)> {
        let (Queue { run, approver, .. }, on_timeout) = (self, self.on_timeout(question.kind));
        let asked = Timestamp::now();
        let expires = asked.checked_add(self.timeout).unwrap_or(Timestamp::MAX);
        question.draft(Terms {
            identity: &self.identity,
            run: Some(*run),
            approver: *approver,
            asked,
            expires,
            on_timeout,
        })
    }

    /// The policy's choice is for tool calls: silence never allows a host.
    fn on_timeout(&self, kind: &str) -> OnTimeout {
        if kind == hosts::KIND { OnTimeout::Deny } else { self.on_timeout }
    }

    /// How to close the question, or `None` if another process has done so.
    async fn first_answer(&self, open: &Open, deadline: Instant) -> Result<Option<Closing>> {
        let mut typed = open.typed.subscribe();
        let typed = async { typed.wait_for(Option::is_some).await.ok().and_then(|closing| closing.clone()) };
        let webhooks = if open.approval.is_about_host() { &[][..] } else { &self.webhooks };
        tokio::select! {
            // A denial that is typed at the last moment must beat `proceed`.
            biased;
            Some(closing) = typed => Ok(Some(closing)),
            () = sleep_until(deadline) => Ok(Some(Closing::TimedOut)),
            closed = self.closed_elsewhere(open) => closed.map(|()| None),
            decision = webhook::consult(webhooks, &open.approval) => {
                Answer::Signed(decision).judge(&open.approval, "webhook").map(Some)
            }
        }
    }

    async fn closed_elsewhere(&self, open: &Open) -> Result<()> {
        while self.store.read(|sql| table::outcome(sql, &open.approval.id))?.is_none() {
            let _ = timeout(RECHECK, open.woken.notified()).await;
        }
        Ok(())
    }

    fn conclude(&self, approval: &Approval, event: &str) -> Result<()> {
        let refused =
            |reason: Reason, why| reason.error(format!("`{}` was not approved: {why}", approval.subject));
        match Verdict::of_event(event) {
            Some(Verdict::Approved) => Ok(()),
            Some(verdict) => Err(refused(Reason::ApprovalDenied, verdict.describe())),
            None if event != TIMED_OUT => Err(refused(Reason::ApprovalDenied, "the question was withdrawn")),
            None if self.on_timeout(&approval.kind) == OnTimeout::Proceed => Ok(()),
            None => Err(refused(Reason::ApprovalTimeout, "nobody answered in time")),
        }
    }
}

impl Open {
    /// Answers from the run's own terminal. Only the first answer counts.
    pub fn answer(&self, answer: Answer) -> Result<()> {
        let closing = answer.judge(&self.approval, "terminal")?;
        self.typed.send_modify(|typed| _ = typed.get_or_insert(closing));
        Ok(())
    }
}

impl Asking<'_> {
    fn unlist(&self) {
        self.queue.open.send_modify(|all| all.retain(|open| !Arc::ptr_eq(open, &self.open)));
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        self.unlist();
        let (identity, open) = (self.queue.identity.clone(), self.open.clone());
        // If this write fails, the run's end closes the question.
        drop(self.queue.store.write(Durability::Committed, move |tx| {
            table::close(tx, &identity, &open.approval, Closing::Withdrawn("call_ended"))
        }));
    }
}
