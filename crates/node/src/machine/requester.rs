//! The requester's side. It alone repeats and asks, so a finished task needs no last acknowledgement.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::payment::{Note, Payment, Status};
use proxenos_proto::wire::{Body, Effect, Entry, Kind, LIFETIME, Letter, State};
use proxenos_proto::{Reason, Result};
use serde::{Deserialize, Serialize};

use super::{Event, Exchange, Facts, Purchase, ReceiptCheck, Step, Store};

/// The time to the first probe after something was said. It doubles with each one.
const FIRST_PROBE: SignedDuration = SignedDuration::from_secs(3);
const LONGEST_PROBE: SignedDuration = SignedDuration::from_hours(1);

/// What only the requester keeps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requester {
    /// How long the provider may stay silent once it has the task.
    patience: Option<SignedDuration>,
    /// When it last showed that it is alive.
    heard: Timestamp,
    /// When a hub took the first probe since then.
    unanswered: Option<Timestamp>,
    /// When we last wrote or probed, and how many probes there have been since either log grew.
    probed: (Timestamp, u32),
    /// Whether the provider has ended the task. If we did so first, that may still come.
    pub is_answered: bool,
    /// Whether we have asked it to stop. That is always our last entry.
    pub has_canceled: bool,
    /// Whether files of its answer could not be had.
    pub has_lost_files: bool,
    /// How many of our entries its receipt covers.
    pub covered: u32,
    /// Whether a hub is known to have the provider's key. Until then nothing leaves.
    is_routed: bool,
    /// Whether it came back from a copy. Its next number may have been used, so it only listens.
    is_restored: bool,
    /// Whether the provider has indeed had entries that we no longer know.
    has_lost_entries: bool,
    /// Its payment, once the provider has named a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) purchase: Option<Box<Purchase>>,
}

impl Requester {
    /// A requester that has said nothing yet.
    pub fn new(patience: Option<Duration>, is_routed: bool, now: Timestamp) -> Requester {
        Requester {
            patience: patience.map(|patience| patience.try_into().unwrap_or(LIFETIME).min(LIFETIME)),
            heard: now,
            unanswered: None,
            probed: (now, 0),
            is_answered: false,
            has_canceled: false,
            has_lost_files: false,
            covered: 0,
            is_routed,
            is_restored: false,
            has_lost_entries: false,
            purchase: None,
        }
    }

    pub(super) fn step(&mut self, step: &mut Step, event: Event) -> Result<()> {
        match event {
            Event::Said(body) => self.say(step, body)?,
            Event::Heard(letter) => self.hear(step, &letter),
            Event::Handed(letter) => {
                step.exchange.handed(&letter);
                if letter.ask {
                    self.unanswered.get_or_insert(step.now);
                }
            }
            Event::Uploaded(count) => {
                step.exchange.uploaded(count, step.now);
                (self.is_routed, self.probed) = (true, (step.now, 0));
            }
            Event::Fetched(count) => step.exchange.fetched(count),
            Event::FilesLost(count) => {
                step.exchange.fetched(count);
                self.has_lost_files = true;
                step.facts.reason.get_or_insert(Reason::FileUnavailable.into());
            }
            // We could not tell a true receipt from a false one.
            Event::ReceiptChecked(ReceiptCheck::Mismatch, _) if self.has_lost_entries => {}
            // It may have been sent or paid for since, or recalled with the promise that it never ran.
            Event::Restored if step.exchange.sendable == 0 || self.is_unpaid() => step.forget(),
            Event::Restored => {
                self.is_restored = true;
                step.exchange.rewind();
                step.exchange.ask(step.now);
            }
            Event::ReceiptChecked(check, covered) => (step.facts.receipt, self.covered) = (check, covered),
            Event::Abort(Reason::TaskExpired) if step.exchange.to_fetch().is_some() => {
                self.step(step, Event::FilesLost(u32::MAX))?;
                self.abort(step, Reason::TaskExpired);
            }
            Event::Abort(reason) => self.abort(step, reason),
            Event::Interrupted | Event::Reconnected => self.unanswered = None,
            Event::WayLost if step.facts.state.is_final() || step.exchange.sendable == 0 => {}
            Event::WayLost => {
                step.exchange.rewind();
                step.exchange.ask(step.now);
                (self.probed, self.unanswered) = ((step.now, 0), None);
            }
            Event::Tick if is_due(self.silence_ends(step.facts, step.exchange), step.now) => {
                // Whoever gives up may hire another, and must then not pay for work that was never begun.
                if matches!(self.purchase.as_deref(), Some(Purchase::Authorized { .. })) {
                    self.abort(step, Reason::NoResponse);
                }
                step.set(State::Failed, Some(Effect::Unverified), Some(Reason::NoResponse.into()));
            }
            Event::Tick if is_due(self.next_probe(step.facts, step.exchange), step.now) => {
                step.exchange.rewind();
                step.exchange.ask(step.now);
                self.probed = (step.now, self.probed.1.saturating_add(1));
            }
            Event::Rekeyed if !step.facts.state.is_final() && step.exchange.sendable > 0 => {
                step.exchange.rewind();
                step.exchange.ask(step.now);
            }
            Event::Asked(approval) => self.judge(step, Some(approval)),
            Event::Approved => self.judge(step, None),
            Event::Authorized(payment) => self.pay(step, *payment),
            Event::Escrow(word) => {
                if let Some(purchase) = &mut self.purchase {
                    purchase.learn(step, word);
                }
            }
            Event::Tick | Event::Rekeyed | Event::Undeliverable | Event::Started(_) | Event::Worked(_) => {}
        }
        if let Some(purchase) = self.purchase.as_mut().filter(|_| step.facts.state.is_final()) {
            purchase.lapse();
        }
        Ok(())
    }

    pub(super) fn alarm(&self, facts: &Facts, exchange: &Exchange) -> Option<Timestamp> {
        self.next_probe(facts, exchange).into_iter().chain(self.silence_ends(facts, exchange)).min()
    }

    /// Whether a probe waits for its answer.
    pub(super) fn has_probed(&self) -> bool {
        self.unanswered.is_some()
    }

    fn say(&mut self, step: &mut Step, body: Body) -> Result<()> {
        step.check_open()?;
        match body.kind {
            Kind::Cancel if step.exchange.sendable == 0 || self.is_restored || self.is_unpaid() => {
                self.abort(step, Reason::TaskCanceled)
            }
            Kind::Cancel if self.has_canceled => {}
            Kind::Message if self.is_restored => {
                let error = Reason::TaskForgotten.error("the task was restored, and can only be waited for");
                return Err(error.hint("Send a new task, in the same conversation."));
            }
            Kind::Message if self.has_canceled => {
                return Err(Reason::TaskEnded.error("the task is being canceled"));
            }
            Kind::Message if self.is_unpaid() => return Err(Reason::PaymentRequired.into()),
            Kind::Cancel | Kind::Message => self.write(step, body),
            _ => return Err(Reason::Usage.error("only the provider can set a task's state")),
        }
        Ok(())
    }

    fn write(&mut self, step: &mut Step, body: Body) {
        self.has_canceled |= body.kind == Kind::Cancel;
        // A cancel then travels with the request that it might overtake.
        step.exchange.rewind();
        step.write(body);
        if !self.is_routed {
            step.exchange.hold_back();
        }
        if step.facts.state.is_interrupted() {
            step.set(State::Working, None, None);
        }
        (self.probed, self.heard, self.unanswered) = ((step.now, 0), step.now, None);
    }

    /// Whether the provider has said that it waits for a payment, which we have not made.
    fn is_unpaid(&self) -> bool {
        self.purchase.as_ref().is_some_and(|purchase| purchase.quote().is_some())
    }

    /// Has the price wait for `approval`, or with none be paid.
    fn judge(&mut self, step: &mut Step, approval: Option<String>) {
        let Some(purchase) = self.purchase.as_deref_mut() else { return };
        let Some(quote) = purchase.quote().cloned() else { return };
        match approval {
            Some(approval) => {
                *purchase = Purchase::Asked(quote, approval);
                step.set(State::InputRequired, None, Some(Reason::PaymentRequired.into()));
            }
            None => {
                *purchase = Purchase::Approved(quote);
                step.set(State::Submitted, None, None);
            }
        }
    }

    fn pay(&mut self, step: &mut Step, payment: Payment) {
        let note = Note { payload: Some(payment.clone().into()), ..Note::new(Status::Submitted) };
        self.purchase = Some(Purchase::Authorized { payment, is_overdue: false }.into());
        self.write(step, note.body());
    }

    /// Ends the task here. It has certainly not run if no hub was ever offered it, or its price is unpaid.
    fn abort(&mut self, step: &mut Step, reason: Reason) {
        if step.facts.state.is_final() {
            return;
        }
        let was_offered = step.exchange.sendable > 0;
        // Whoever stole our home may have sent what we never did.
        let may_have_run = (was_offered && !self.is_unpaid()) || reason == Reason::IdentityRecovered;
        let state = match reason {
            Reason::TaskCanceled | Reason::PeerDenied => State::Canceled,
            _ if may_have_run => State::Failed,
            _ => State::Rejected,
        };
        // A recovered provider cannot know what its thief did, or what it has itself forgotten.
        self.is_answered |= reason == Reason::PeerRecovered;
        if !was_offered || self.is_answered {
            step.exchange.stop_sending();
        } else if !self.has_canceled && !self.is_restored && reason != Reason::TaskExpired {
            self.write(step, Body::cancel());
        }
        let effect = if may_have_run { Effect::Unverified } else { Effect::Unavailable };
        step.set(state, Some(effect), Some(reason.into()));
    }

    fn hear(&mut self, step: &mut Step, letter: &Letter) {
        let news = step.exchange.hear(letter, step.now);
        self.has_lost_entries |= self.is_restored && letter.seen > step.exchange.written;
        if news.is_fresh || !news.entries.is_empty() {
            (self.heard, self.unanswered) = (step.now, None);
        }
        for entry in news.entries {
            if self.is_answered {
                break;
            }
            if let Err(reason) = step.exchange.take(&entry) {
                return self.abort(step, reason);
            }
            step.effects.push(Store::Keep(entry.clone()));
            self.probed = (step.now, 0);
            match (entry.body.kind, entry.body.state) {
                (Kind::Status, Some(state)) => self.take_status(step, state, &entry),
                (Kind::Payment, _) => self.take_quote(step, &entry.body),
                _ => {}
            }
        }
        if self.is_answered {
            step.exchange.stop_sending();
        }
    }

    /// A price is named once, before any work, and is not paid for a task that we have asked to stop.
    fn take_quote(&mut self, step: &mut Step, body: &Body) {
        let may_pay = !self.has_canceled && !self.is_restored;
        if self.purchase.is_some() || step.facts.state != State::Submitted || !may_pay {
            return;
        }
        match Purchase::quoted(body) {
            Ok(purchase) => self.purchase = purchase.map(Box::new),
            Err(reason) => {
                self.write(step, Body::cancel());
                step.set(State::Rejected, Some(Effect::Unavailable), Some(reason.into()));
            }
        }
    }

    fn take_status(&mut self, step: &mut Step, state: State, entry: &Entry) {
        let Body { effect, reason, .. } = &entry.body;
        if !state.is_final() {
            // Whether the task waits for a payment is for our own policy to say.
            let asks_price = *reason == Some(Reason::PaymentRequired.into());
            if asks_price && self.is_restored && !self.has_lost_entries && !step.facts.state.is_final() {
                return step.forget();
            }
            let is_quote = asks_price && (self.purchase.is_some() || self.has_canceled || self.is_restored);
            let is_about_price = is_quote || self.is_unpaid();
            if !step.facts.state.is_final() && !is_about_price {
                step.set(state, None, reason.clone());
            }
            return;
        }
        self.is_answered = true;
        // Of a state and an effect that contradict each other, neither is believed.
        let (state, effect) = match (state, *effect) {
            (State::Rejected, None | Some(Effect::Unavailable)) => (state, Some(Effect::Unavailable)),
            (State::Rejected, _) => (State::Failed, Some(Effect::Unverified)),
            (State::Failed | State::Canceled, Some(Effect::Ok)) | (_, None) => {
                (state, Some(Effect::Unverified))
            }
            told => told,
        };
        if step.facts.state.is_final() {
            // A state that was shown as final stays. What has become known is added.
            step.facts.effect = effect;
        } else {
            step.set(state, effect, reason.clone());
        }
        step.effects.push(Store::CheckReceipt(entry.clone()));
    }

    fn next_probe(&self, facts: &Facts, exchange: &Exchange) -> Option<Timestamp> {
        let (since, count) = self.probed;
        let longest = self.running_patience(facts, exchange).map_or(LONGEST_PROBE, |patience| patience / 3);
        let interval = (FIRST_PROBE * (1 << count.min(16))).min(longest).min(LONGEST_PROBE);
        (!facts.state.is_final() && exchange.sendable > 0).then(|| since + interval)
    }

    /// Silence counts only once a probe has had time to be answered.
    fn silence_ends(&self, facts: &Facts, exchange: &Exchange) -> Option<Timestamp> {
        let patience = self.running_patience(facts, exchange)?;
        Some((self.heard + patience).max(self.unanswered? + patience / 3))
    }

    /// The clock runs while it is the provider's turn, and it has signed for all that we said.
    fn running_patience(&self, facts: &Facts, exchange: &Exchange) -> Option<SignedDuration> {
        let is_delivered =
            exchange.acked > 0 && exchange.acked + u32::from(self.has_canceled) >= exchange.written;
        self.patience.filter(|_| is_delivered && matches!(facts.state, State::Submitted | State::Working))
    }
}

fn is_due(time: Option<Timestamp>, now: Timestamp) -> bool {
    time.is_some_and(|time| time <= now)
}
