//! The provider's side of a payment. No work begins before the price is in escrow, and the task's end is not
//! told before the hub has been asked to capture or release it.

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Escrow, Note, Payment, Quote, Status};
use proxenos_proto::wire::{Body, Effect, SKEW, State};
use proxenos_proto::{Reason, Result};
use serde::{Deserialize, Serialize};

use super::{Errand, Exchange, Facts, Step, Store, Word};

/// For how long a price can be paid.
const QUOTE_TIME: SignedDuration = SignedDuration::from_hours(24);
/// How much longer than the work's time limit an escrow lasts: for mail, for a free place, and for clocks.
const SLACK: SignedDuration = SignedDuration::from_mins(30);
/// How long word of a task that is not paid for waits for its escrow to be released.
const RELEASE_TIME: SignedDuration = SignedDuration::from_secs(5);

/// A task that has a price.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sale {
    task: Id,
    payer: AgentId,
    quote: Quote,
    stage: Stage,
    withheld: Option<Withheld>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Unquoted,
    /// The price can be paid until this time.
    Quoted(Timestamp),
    /// The hub may or may not hold it.
    Offered(Payment),
    Held(Payment),
    /// We have received this much.
    Closed(Usd),
}

/// A final entry that is stored, and waits for the hub's word.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Withheld {
    until: Timestamp,
    /// How many of the requester's entries its receipt will cover.
    covered: u32,
}

impl Sale {
    /// The sale of `task` to `payer`, for work that takes at most `quote.lifetime`.
    pub fn new(task: Id, payer: AgentId, quote: Quote) -> Sale {
        let quote = Quote { lifetime: quote.lifetime + SLACK, ..quote };
        Sale { task, payer, quote, stage: Stage::Unquoted, withheld: None }
    }

    pub(super) fn price(&self) -> Usd {
        self.quote.price
    }

    pub(super) fn paid(&self) -> Usd {
        if let Stage::Closed(paid) = self.stage { paid } else { Usd::ZERO }
    }

    pub(super) fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Held(_))
    }

    pub(super) fn errand(&self, facts: &Facts, exchange: &Exchange) -> Option<Errand> {
        // A result is not paid for until a hub has its files. Nobody can read those before they have the entry.
        let is_whole = exchange.sendable == exchange.written;
        Some(match &self.stage {
            Stage::Held(payment) if is_earned(facts) && is_whole => Errand::Capture(payment.clone()),
            Stage::Held(_) if is_earned(facts) && self.withheld.is_some() => return None,
            Stage::Offered(payment) | Stage::Held(payment) if facts.state.is_final() => {
                Errand::Release(payment.clone())
            }
            Stage::Offered(payment) => Errand::Verify(payment.clone()),
            _ => return None,
        })
    }

    /// From this time on no work may begin: it has not been paid for, or might outlast its escrow.
    pub(super) fn lapses(&self) -> Option<Timestamp> {
        match &self.stage {
            Stage::Quoted(until) => Some(*until),
            Stage::Offered(payment) | Stage::Held(payment) => {
                Some(payment.terms.expires - (self.quote.lifetime - SLACK) - SKEW)
            }
            Stage::Unquoted | Stage::Closed(_) => None,
        }
    }

    pub(super) fn withheld_until(&self) -> Option<Timestamp> {
        self.withheld.map(|withheld| withheld.until)
    }

    /// Names the price, unless that is done. Returns whether it did.
    pub(super) fn quote(&mut self, step: &mut Step) -> bool {
        let is_due = self.stage == Stage::Unquoted;
        if is_due {
            self.stage = Stage::Quoted(step.now + QUOTE_TIME);
            step.write(Note { required: Some(self.quote.required()), ..Note::new(Status::Required) }.body());
        }
        is_due
    }

    /// Takes the requester's answer to the quote. An error ends the task.
    pub(super) fn hear(&mut self, body: &Body, now: Timestamp) -> Result<(), Reason> {
        if !matches!(self.stage, Stage::Quoted(_)) {
            return Ok(());
        }
        let payload = match Note::of(body).map_err(|error| error.reason)? {
            Note { status: Status::Submitted, payload: Some(payload), .. } => payload,
            Note { status: Status::Rejected, .. } => return Err(Reason::TaskCanceled),
            _ => return Err(Reason::InvalidPayload),
        };
        let payment = Payment::try_from(payload).map_err(|error| error.reason)?;
        let (terms, quote) = (&payment.terms, &self.quote);
        let latest = now + quote.lifetime + SKEW;
        let faults = [
            (
                Reason::InvalidPayload,
                (terms.task, terms.payer, terms.payee) != (self.task, self.payer, quote.payee),
            ),
            (Reason::InvalidAmount, terms.amount_usd != quote.price),
            (Reason::InvalidNetwork, !quote.hubs.contains(&terms.payee_hub)),
            (Reason::InvalidPayload, terms.expires > latest),
            (Reason::PaymentExpired, terms.expires <= now),
        ];
        faults.into_iter().try_for_each(|(reason, applies)| if applies { Err(reason) } else { Ok(()) })?;
        self.stage = Stage::Offered(payment);
        Ok(())
    }

    /// Takes the hub's word. An error ends the task, if it is still open.
    pub(super) fn learn(&mut self, step: &mut Step, word: Word) -> Result<(), Reason> {
        let (Stage::Offered(payment) | Stage::Held(payment)) = &self.stage else { return Ok(()) };
        let (payment, is_new) = (payment.clone(), !self.is_held());
        let (signed, reason) = match word {
            Word::Signed(signed) if signed.0.authorization != payment.terms => {
                (None, Reason::PaymentDuplicate)
            }
            Word::Signed(signed) if signed.0.state == Escrow::Held => {
                self.stage = Stage::Held(payment);
                if is_new && !step.facts.state.is_final() {
                    step.write(Note::new(Status::Verified).body());
                }
                return Ok(());
            }
            Word::Signed(signed) => {
                let reason = signed.0.reason.unwrap_or(Reason::PaymentReleased);
                (Some(signed), reason)
            }
            Word::Never(reason) => (None, reason),
            Word::NotYet => return Ok(()),
        };
        self.stage = Stage::Closed(signed.as_ref().map_or(Usd::ZERO, |signed| signed.0.paid()));
        step.effects.push(Store::Settle(payment.terms.into(), signed));
        self.disclose(step);
        Err(reason)
    }

    /// Keeps the final entry, which has just been written, from leaving while an escrow is open. Returns
    /// whether it does.
    pub(super) fn withhold(&mut self, step: &mut Step, covered: u32) -> bool {
        let until = match &self.stage {
            Stage::Held(payment) if is_earned(step.facts) => payment.terms.expires,
            Stage::Offered(_) | Stage::Held(_) => step.now + RELEASE_TIME,
            _ => return false,
        };
        self.withheld = Some(Withheld { until, covered });
        step.exchange.withhold_last();
        true
    }

    /// Lets the final entry go, with its receipt.
    pub(super) fn disclose(&mut self, step: &mut Step) {
        if let Some(Withheld { covered, .. }) = self.withheld.take() {
            step.exchange.disclose(step.now);
            step.issue_receipt(covered);
        }
    }
}

fn is_earned(facts: &Facts) -> bool {
    (facts.state, facts.effect) == (State::Completed, Some(Effect::Ok))
}
