//! The provider's side. That work begins is stored before it does, so a crash never makes it run twice.

use jiff::Timestamp;
use proxenos_proto::wire::{Body, Effect, Kind, Letter, State};
use proxenos_proto::{Reason, Result};
use serde::{Deserialize, Serialize};

use super::{Event, Facts, Sale, Step, Store};

/// How often idempotent work is begun before it is taken to be what stops the node.
const MAX_ATTEMPTS: u32 = 3;

/// What only the provider keeps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    /// Who does the work.
    pub handler: Handler,
    /// Where that is.
    pub phase: Phase,
    /// Why the running work should stop.
    pub stop: Option<Reason>,
    /// How many of the requester's entries the work has been given.
    pub given: u32,
    /// The number of the requester's latest message. Other kinds of entry give the work nothing to do.
    last_message: u32,
    /// Whether the work may see the request alone, as that is all that an approval shows and covers.
    /// It holds until the work itself asks for more.
    is_request_only: bool,
    /// How many turns of work have begun. While it is 0, certainly nothing has happened.
    turns: u32,
    /// How many of them were interrupted.
    interruptions: u32,
    /// Its payment, if it has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sale: Option<Box<Sale>>,
}

/// Who does the work.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handler {
    /// A person, with `task reply`.
    Operator,
    /// A skill that must not be repeated.
    Skill,
    /// A skill that may be.
    IdempotentSkill,
}

/// Where the work is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It waits for approval, until this time.
    Held(Timestamp),
    /// It waits for a person's words, or is over.
    Idle,
    /// It waits for its files, or for a free place.
    Ready,
    /// It has begun.
    Running,
}

impl Provider {
    /// A provider that has heard nothing yet. With `held_until`, the task needs approval by then.
    pub fn new(handler: Handler, held_until: Option<Timestamp>) -> Provider {
        let phase = held_until.map_or(Phase::Idle, Phase::Held);
        Provider {
            handler,
            phase,
            stop: None,
            given: 0,
            last_message: 0,
            is_request_only: held_until.is_some(),
            turns: 0,
            interruptions: 0,
            sale: None,
        }
    }

    /// The same, with a price.
    #[must_use]
    pub fn selling(self, sale: Option<Sale>) -> Provider {
        Provider { sale: sale.map(Box::new), ..self }
    }

    /// Whether it waits for approval.
    pub fn is_held(&self) -> bool {
        matches!(self.phase, Phase::Held(_))
    }

    /// How many of the `read` entries the work may be given.
    pub(super) fn may_see(&self, read: u32) -> u32 {
        if self.is_request_only { 1 } else { read }
    }

    pub(super) fn awaits_operator(&self) -> bool {
        self.handler == Handler::Operator && self.phase == Phase::Idle && self.has_news()
    }

    pub(super) fn alarm(&self, facts: &Facts) -> Option<Timestamp> {
        let sale = self.sale.as_deref();
        match self.phase {
            _ if facts.state.is_final() => sale?.withheld_until(),
            Phase::Held(until) => Some(until),
            Phase::Idle | Phase::Ready => sale?.lapses(),
            Phase::Running => None,
        }
    }

    pub(super) fn step(&mut self, step: &mut Step, event: Event) -> Result<()> {
        let is_running = self.phase == Phase::Running;
        match event {
            Event::Said(body) => self.say(step, body)?,
            Event::Heard(letter) => self.hear(step, &letter),
            Event::Handed(letter) => step.exchange.handed(&letter),
            Event::Undeliverable if step.facts.state.is_final() && step.exchange.to_upload().is_none() => {
                step.exchange.stop_sending()
            }
            Event::Uploaded(count) => step.exchange.uploaded(count, step.now),
            Event::Fetched(count) => step.exchange.fetched(count),
            Event::FilesLost(_) => self.abort(step, Reason::FileUnavailable),
            Event::Approved if self.is_held() => {
                self.phase = Phase::Idle;
                self.report(step, Body::status(State::Submitted, None, None));
            }
            Event::Started(given) => self.start(step, given)?,
            Event::Worked(body) if is_running => self.report(step, body),
            Event::Interrupted if is_running => self.recover(step),
            Event::Restored => {
                (self.phase, self.stop) = (Phase::Idle, None);
                step.forget();
            }
            Event::Abort(reason) => self.abort(step, reason),
            Event::Escrow(word) => {
                if let Some(Err(reason)) = self.sale.as_mut().map(|sale| sale.learn(step, word)) {
                    self.abort(step, reason);
                }
            }
            Event::Tick if self.is_due(step) => {
                self.abort(
                    step,
                    if self.is_held() { Reason::ApprovalTimeout } else { Reason::PaymentExpired },
                );
            }
            _ => {}
        }
        if step.facts.state.is_final() && self.is_due(step) {
            self.sale.iter_mut().for_each(|sale| sale.disclose(step));
        }
        self.take_turn(step);
        Ok(())
    }

    fn is_due(&self, step: &Step) -> bool {
        self.alarm(step.facts).is_some_and(|time| time <= step.now)
    }

    /// Whether the requester has said something that the work has not been given.
    fn has_news(&self) -> bool {
        self.given < self.last_message
    }

    fn say(&mut self, step: &mut Step, body: Body) -> Result<()> {
        step.check_open()?;
        match body.kind {
            Kind::Cancel => self.abort(step, Reason::TaskCanceled),
            _ if self.is_held() => {
                let error = Reason::ApprovalPending.error("the task has not been approved");
                return Err(error.hint("See `proxenos approvals`."));
            }
            Kind::Status | Kind::Artifact if self.handler == Handler::Operator => {
                self.given = step.exchange.read;
                self.report(step, body);
            }
            _ => return Err(Reason::Usage.error("a skill answers this task")),
        }
        Ok(())
    }

    fn hear(&mut self, step: &mut Step, letter: &Letter) {
        for entry in step.exchange.hear(letter, step.now).entries {
            if let Err(reason) = step.exchange.take(&entry) {
                return self.abort(step, reason);
            }
            step.exchange.acknowledge(step.now);
            step.effects.push(Store::Keep(entry.clone()));
            match entry.body.kind {
                _ if step.facts.state.is_final() => {}
                Kind::Cancel => self.abort(step, Reason::TaskCanceled),
                Kind::Message => self.last_message = entry.seq,
                Kind::Payment => {
                    if let Some(Err(reason)) = self.sale.as_mut().map(|sale| sale.hear(&entry.body, step.now))
                    {
                        self.abort(step, reason);
                    }
                }
                _ => {}
            }
            if self.is_held() && entry.seq == 1 {
                self.report(step, Body::status(State::Submitted, None, Some(Reason::ApprovalPending)));
            }
        }
    }

    /// Gives the turn to whoever does the work, if there is news for them.
    fn take_turn(&mut self, step: &mut Step) {
        if step.facts.state.is_final() {
            // Files that come with a late message are of no use to anyone.
            return step.exchange.fetched(u32::MAX);
        }
        if self.phase != Phase::Idle || !self.has_news() {
            return;
        }
        if let Some(sale) = self.sale.as_mut().filter(|sale| !sale.is_held()) {
            if sale.quote(step) {
                self.report(step, Body::status(State::InputRequired, None, Some(Reason::PaymentRequired)));
            }
            return;
        }
        if step.facts.state.is_interrupted() {
            self.report(step, Body::status(State::Working, None, None));
        }
        match self.handler {
            // A person may act on what they read, without a word.
            Handler::Operator => self.turns = 1,
            Handler::Skill | Handler::IdempotentSkill => self.phase = Phase::Ready,
        }
    }

    fn start(&mut self, step: &mut Step, given: u32) -> Result<()> {
        if self.phase != Phase::Ready || step.exchange.to_fetch().is_some() || self.is_due(step) {
            return Err(Reason::TaskEnded.error("the task is no longer ready"));
        }
        (self.phase, self.given, self.turns) = (Phase::Running, given, self.turns + 1);
        if step.facts.state != State::Working {
            self.report(step, Body::status(State::Working, None, None));
        }
        Ok(())
    }

    fn recover(&mut self, step: &mut Step) {
        self.interruptions += 1;
        let may_repeat = self.handler == Handler::IdempotentSkill && self.interruptions < MAX_ATTEMPTS;
        self.phase = Phase::Ready;
        if let Some(reason) = self.stop.take().or((!may_repeat).then_some(Reason::TaskInterrupted)) {
            self.abort(step, reason);
        }
    }

    /// Ends the task, or has its running work stopped first.
    fn abort(&mut self, step: &mut Step, reason: Reason) {
        if step.facts.state.is_final() {
            return;
        }
        if self.phase == Phase::Running {
            self.stop.get_or_insert(reason);
            return;
        }
        // A denied peer is told no more than any other whose task is called off.
        let reason = if reason == Reason::PeerDenied { Reason::TaskCanceled } else { reason };
        // Whoever stole our home may have done the work that we never began.
        let is_untouched = self.turns == 0 && reason != Reason::IdentityRecovered;
        let effect = if is_untouched { Effect::Unavailable } else { Effect::Unverified };
        let state = match reason {
            Reason::TaskCanceled => State::Canceled,
            _ if is_untouched => State::Rejected,
            _ => State::Failed,
        };
        // No run bounds what was seen: the node has judged it all, or a person could read it all.
        if self.turns == 0 || self.handler == Handler::Operator {
            self.given = step.exchange.read;
        }
        self.report(step, Body::status(state, Some(effect), Some(reason)));
    }

    /// Writes an entry, and takes on the state that it tells the requester.
    fn report(&mut self, step: &mut Step, mut body: Body) {
        let Some(state) = body.state.filter(|_| body.kind == Kind::Status) else { return step.write(body) };
        // A turn that could not begin does not undo those before it.
        let is_later_turn = self.handler != Handler::Operator && self.turns > 1;
        let (state, effect) = match (state, body.effect) {
            _ if !state.is_final() => (state, None),
            (State::Rejected, _) | (_, Some(Effect::Unavailable)) if is_later_turn => {
                (if state == State::Canceled { state } else { State::Failed }, Some(Effect::Unverified))
            }
            (State::Rejected, _) => (state, Some(Effect::Unavailable)),
            (State::Completed, None) => (state, Some(Effect::Ok)),
            (State::Failed, None) => (state, Some(Effect::Failed)),
            (_, effect) => (state, effect.or(Some(Effect::Unverified))),
        };
        (body.state, body.effect) = (Some(state), effect);
        step.set(state, effect, body.reason.clone());
        step.write(body);
        if state.is_final() {
            (self.phase, self.stop) = (Phase::Idle, None);
            // A cancel that follows all that the work was given has been heeded too.
            let covered = if self.has_news() { self.given } else { step.exchange.read };
            if !self.sale.as_mut().is_some_and(|sale| sale.withhold(step, covered)) {
                step.issue_receipt(covered);
            }
        } else if state.is_interrupted() && self.phase == Phase::Running {
            (self.phase, self.is_request_only) = (Phase::Idle, false);
            if let Some(reason) = self.stop.take() {
                self.abort(step, reason);
            }
        }
    }
}
