//! The state machine of one side of a task: `(task, event, now) → (task, effects)`. No I/O, no clock.
//!
//! Effects are only what must be stored with the new state, in one transaction. What the node should do
//! next, such as send a letter or start the work, is read from the state itself. So a node that starts
//! again has nothing to replay.

mod admission;
mod errand;
mod exchange;
#[cfg(test)]
mod fixtures;
mod provider;
mod purchase;
mod requester;
mod sale;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use proxenos_proto::payment::{Authorization, Outcome, Payment, Settlement};
use proxenos_proto::wire::{Body, Code, Effect, Entry, Kind, LIFETIME, Letter, Role, State};
use proxenos_proto::{Reason, Result, words};
use serde::{Deserialize, Serialize};

pub use self::admission::{Caller, FirstLetter, Load, Standing, Verdict, admit};
pub use self::errand::{Errand, Word};
pub use self::exchange::{Dispatch, Exchange};
pub use self::provider::{Handler, Phase, Provider};
use self::purchase::Purchase;
pub use self::requester::Requester;
pub use self::sale::Sale;

words! {
    /// How the provider's receipt compares with our own logs.
    pub enum ReceiptCheck {
        /// There is none.
        None = "none",
        /// The provider signed exactly what was said.
        Verified = "verified",
        /// It signed something else.
        Mismatch = "mismatch",
    }
}

words! {
    /// How far our latest entry has come.
    pub enum Delivery {
        /// No hub has taken it.
        Pending = "pending",
        /// A hub says that it has it.
        QueuedAtHub = "queued_at_hub",
        /// The peer has signed that it has it.
        Delivered = "delivered",
    }
}

/// One side of a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// What is known.
    pub facts: Facts,
    /// How far the two logs have come.
    pub exchange: Exchange,
    /// What only this side keeps.
    pub side: Side,
    /// When either log last grew.
    pub updated: Timestamp,
    /// Counts the steps, so that of two copies the later one is known.
    pub version: u64,
}

/// What is known of a task. Each change is recorded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// Where it is.
    pub state: State,
    /// What came of it, once it has ended.
    pub effect: Option<Effect>,
    /// Why.
    pub reason: Option<Code>,
    /// Whether that is proven.
    pub receipt: ReceiptCheck,
}

/// What only one side keeps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// We asked.
    Requester(Requester),
    /// We answer.
    Provider(Provider),
}

/// What can happen to a task.
#[derive(Debug, Clone)]
pub enum Event {
    /// The operator, or an agent of ours, adds an entry.
    Said(Body),
    /// A letter from the peer has been opened.
    Heard(Box<Letter>),
    /// A hub has taken this letter of ours.
    Handed(Dispatch),
    /// No hub will take a letter for the peer. If that is the requester, it can ask again.
    Undeliverable,
    /// A hub knows the peer, and has the files of our entries up to this one.
    Uploaded(u32),
    /// We have the files of the peer's entries up to this one.
    Fetched(u32),
    /// Those files cannot be had.
    FilesLost(u32),
    /// The receipt that [`Store::CheckReceipt`] asked about has been checked.
    ReceiptChecked(ReceiptCheck, u32),
    /// It has been approved: for the provider the task, and for the requester its price.
    Approved,
    /// A person has been asked about the price, in this approval.
    Asked(String),
    /// The budget holds the price, and we have signed for it.
    Authorized(Box<Payment>),
    /// A hub has been asked about the payment.
    Escrow(Word),
    /// The work is about to begin, with this many of the requester's entries.
    Started(u32),
    /// The work adds an entry. A status that is final, or that waits for the requester, ends its turn.
    Worked(Body),
    /// The work is gone without a word, as it is whenever the node starts.
    Interrupted,
    /// The open task has come back from a copy, and may have gone further since that was made.
    Restored,
    /// This side calls it off.
    Abort(Reason),
    /// We could not listen for a while, so the peer's silence means nothing yet.
    Reconnected,
    /// The way by which the peer would answer is lost, and there is another.
    WayLost,
    /// Our key has been replaced, so the peer may refuse the letters that still wait for it.
    Rekeyed,
    /// The time that [`Task::alarm`] named has come.
    Tick,
}

/// What must be stored with the new state.
#[derive(Debug, Clone)]
pub enum Store {
    /// The peer's next entry.
    Keep(Entry),
    /// Our next entry, with its number.
    Write(u32, Box<Body>),
    /// A record of these facts.
    Record(Facts),
    /// The provider's receipt, over this many of the requester's entries.
    IssueReceipt(u32),
    /// The verdict on the receipt in the letter that ended the task with this entry.
    CheckReceipt(Entry),
    /// The end of the payment on these terms, with the hub's word if there is one.
    Settle(Box<Authorization>, Option<Box<(Outcome, Settlement)>>),
}

/// One step in the making.
struct Step<'a> {
    facts: &'a mut Facts,
    exchange: &'a mut Exchange,
    now: Timestamp,
    effects: Vec<Store>,
}

impl Task {
    /// A task with nothing said yet. It takes at most `max_file_bytes` of the peer's files.
    pub fn new(side: Side, max_file_bytes: u64, now: Timestamp) -> Task {
        let facts =
            Facts { state: State::Submitted, effect: None, reason: None, receipt: ReceiptCheck::None };
        Task { facts, exchange: Exchange::new(max_file_bytes), side, updated: now, version: 0 }
    }

    /// The task after `event`. An error means that the event does not apply, and changes nothing.
    pub fn step(&self, event: Event, now: Timestamp) -> Result<(Task, Vec<Store>)> {
        let mut next = self.clone();
        let mut step =
            Step { facts: &mut next.facts, exchange: &mut next.exchange, now, effects: Vec::new() };
        let event = match event {
            Event::Tick if now >= self.deadline() => {
                step.exchange.stop_sending();
                Event::Abort(Reason::TaskExpired)
            }
            event => event,
        };
        match &mut next.side {
            Side::Requester(requester) => requester.step(&mut step, event)?,
            Side::Provider(provider) => provider.step(&mut step, event)?,
        }
        let mut effects = step.effects;
        if effects.iter().any(|effect| matches!(effect, Store::Keep(_) | Store::Write(..))) {
            next.updated = now;
        }
        if next.facts != self.facts {
            // Ahead of a receipt, which names this record, and of its check, which makes the next one.
            let place = effects
                .iter()
                .position(|effect| matches!(effect, Store::IssueReceipt(_) | Store::CheckReceipt(_)));
            effects.insert(place.unwrap_or(effects.len()), Store::Record(next.facts.clone()));
        }
        next.version += u64::from(next != *self);
        Ok((next, effects))
    }

    /// Our side.
    pub fn role(&self) -> Role {
        match self.side {
            Side::Requester(_) => Role::Requester,
            Side::Provider(_) => Role::Provider,
        }
    }

    /// The provider's side, if that is ours.
    pub fn provider(&self) -> Option<&Provider> {
        match &self.side {
            Side::Requester(_) => None,
            Side::Provider(provider) => Some(provider),
        }
    }

    /// The state to show. An answer is not shown until its files are here, and what it cost.
    pub fn state(&self) -> State {
        let is_incomplete = self.role() == Role::Requester && !self.is_whole();
        if is_incomplete && self.facts.reason.is_none() { State::Working } else { self.facts.state }
    }

    /// How far our latest entry has come.
    pub fn delivery(&self) -> Delivery {
        self.exchange.delivery()
    }

    /// Whether it has something to send that no hub or peer has taken.
    pub fn is_unsent(&self) -> bool {
        !self.is_at_rest() && self.delivery() == Delivery::Pending
    }

    /// Whether whoever waits for the task has something to look at: its end, or their turn.
    pub fn is_settled(&self) -> bool {
        let is_our_turn = match &self.side {
            Side::Requester(_) => self.facts.state.is_interrupted(),
            Side::Provider(provider) => provider.awaits_operator(),
        };
        (self.facts.state.is_final() || is_our_turn) && self.is_whole()
    }

    /// Whether we are the requester, and our last letter has had no answer.
    pub fn is_unanswered(&self) -> bool {
        matches!(&self.side, Side::Requester(side) if side.has_probed() || self.exchange.is_unacknowledged())
    }

    /// Whether nothing is left to do, unless a letter comes.
    pub fn is_at_rest(&self) -> bool {
        self.has_said_all() && self.errand().is_none()
    }

    /// Whether it is a provider's that a restore ended. Every other end of those has a receipt, or waits for one.
    pub fn is_forgotten(&self) -> bool {
        let has_receipt = self.facts.receipt != ReceiptCheck::None || self.exchange.is_withheld;
        self.provider().is_some() && self.facts.state.is_final() && !has_receipt
    }

    /// Whether the work should begin.
    pub fn is_ready(&self) -> bool {
        self.provider().is_some_and(|provider| provider.phase == Phase::Ready)
            && self.exchange.to_fetch().is_none()
    }

    /// How many of the requester's entries the work should begin with, if it is ready.
    pub fn input(&self) -> Option<u32> {
        self.provider().filter(|_| self.is_ready()).map(|provider| provider.may_see(self.exchange.read))
    }

    /// When a [`Event::Tick`] is due.
    pub fn alarm(&self) -> Option<Timestamp> {
        let sooner = match &self.side {
            _ if self.has_said_all() => return None,
            Side::Requester(requester) => requester.alarm(&self.facts, &self.exchange),
            // It is being stopped, and its end is the next event.
            Side::Provider(Provider { stop: Some(_), .. }) => return None,
            Side::Provider(provider) => provider.alarm(&self.facts),
        };
        sooner.into_iter().chain([self.deadline()]).min()
    }

    /// Whether all that was said is here, and the hub has been asked what an ended task has cost.
    pub fn is_whole(&self) -> bool {
        self.exchange.to_fetch().is_none() && !self.awaits_outcome()
    }

    fn has_said_all(&self) -> bool {
        self.facts.state.is_final() && self.exchange.is_idle()
    }

    fn deadline(&self) -> Timestamp {
        self.updated + LIFETIME
    }
}

impl Step<'_> {
    /// Adds `body` to our log, and owes the peer a letter with it.
    fn write(&mut self, body: Body) {
        // Quick work ends before the word that it has begun is sent, and saves a letter.
        let is_urgent =
            body.kind != Kind::Status || body.state != Some(State::Working) || body.message.is_some();
        let seq = self.exchange.write(&body, is_urgent, self.now);
        self.effects.push(Store::Write(seq, body.into()));
    }

    fn set(&mut self, state: State, effect: Option<Effect>, reason: Option<Code>) {
        *self.facts = Facts { state, effect, reason, receipt: self.facts.receipt };
    }

    /// Ends the task here without a word, as one of which nothing can be known.
    fn forget(&mut self) {
        self.exchange.stop_sending();
        self.set(State::Failed, Some(Effect::Unverified), Some(Reason::TaskForgotten.into()));
    }

    fn issue_receipt(&mut self, covered: u32) {
        self.facts.receipt = ReceiptCheck::Verified;
        self.effects.push(Store::IssueReceipt(covered));
    }

    fn check_open(&self) -> Result<()> {
        if self.facts.state.is_final() {
            return Err(Reason::TaskEnded.error(format!("the task is already {}", self.facts.state)));
        }
        Ok(())
    }
}
