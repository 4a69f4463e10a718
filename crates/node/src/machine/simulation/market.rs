//! The payer's hub, and what each node does about a price. It follows `payment`.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::SigningKey;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Authorization, Escrow, Outcome, Payment, Quote, Settlement};
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Effect, Role, State};

use super::driver::Job;
use super::world::{Happening, QUICK, ROLES, World};
use crate::machine::fixtures::START;
use crate::machine::{Errand, Event, Sale, Word};

const TASK: Id = Id([0; 16]);
const PAYER: AgentId = AgentId::from_bytes([1; 32]);
const PAYEE: AgentId = AgentId::from_bytes([2; 32]);
const HUB: AgentId = AgentId::from_bytes([3; 32]);
const TIME_LIMIT: SignedDuration = SignedDuration::from_mins(10);
/// How long a node waits before it asks again. The real one is quicker, which would only make the test slow.
const RETRY: SignedDuration = SignedDuration::from_mins(2);

static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_bytes(&[4; 32]));
/// The machine only passes it on.
static SETTLEMENT: LazyLock<Settlement> = LazyLock::new(|| {
    let outcome =
        Outcome { v: V1, authorization: terms(START), state: Escrow::Held, time: START, reason: None };
    Settlement::new(&outcome, &History::begin(&KEY, KEY.verifying_key().into(), START), &KEY)
});

pub fn sale() -> Sale {
    Sale::new(TASK, PAYER, Quote { payee: PAYEE, price: price(), lifetime: TIME_LIMIT, hubs: vec![HUB] })
}

impl World {
    /// Begins the task's errand, if it has one that is due.
    pub fn start_errand(&mut self, role: Role) {
        let Some(task) = self.task(role) else { return };
        let (Some(errand), has_ended) = (task.errand(), task.facts.state.is_final()) else { return };
        let waits = match &errand {
            Errand::Inquire(payment) => !has_ended && self.clock(role) < payment.terms.expires,
            Errand::Await(_) => self.plan.is_deserted,
            _ => false,
        };
        if !waits && self.claim(role, Job::Errand) {
            let time = self.after_latency();
            self.at(time, role, Happening::Progress(Job::Errand, None));
        }
    }

    /// Does it. An answer from the hub arrives later, and may be lost.
    pub fn run_errand(&mut self, role: Role) -> Option<(Timestamp, Event)> {
        let event = match self.task(role)?.errand()? {
            Errand::Decide(_) if self.chance(50) => Event::Asked(String::new()),
            Errand::Await(_) if self.chance(20) => Event::Abort(Reason::PaymentRefused),
            Errand::Await(_) => Event::Approved,
            Errand::Decide(Quote { lifetime, .. }) | Errand::Pay(Quote { lifetime, .. }) => {
                assert!(!std::mem::replace(&mut self.truth.has_signed, true), "a task is signed for once");
                let signed = Signed::new(&terms(self.clock(role) + lifetime), &KEY);
                Event::Authorized(Payment::new(signed, lifetime).unwrap().into())
            }
            Errand::Verify(payment) => return Some(self.call(&payment, Some(Escrow::Held))),
            Errand::Capture(payment) => return Some(self.call(&payment, Some(Escrow::Captured))),
            Errand::Release(payment) => return Some(self.call(&payment, Some(Escrow::Released))),
            Errand::Inquire(payment) => return Some(self.call(&payment, None)),
        };
        self.apply(role, event, None);
        None
    }

    pub fn check_paid_start(&self) {
        let is_safe = |(state, expires)| state == Escrow::Held && self.now + TIME_LIMIT <= expires;
        assert!(
            !self.plan.has_price || self.truth.escrow.is_some_and(is_safe),
            "the escrow outlasts the work"
        );
    }

    pub fn check_books(&mut self) {
        let is_captured = matches!(self.truth.escrow, Some((Escrow::Captured, _)));
        let is_done = self.task(Role::Provider).is_some_and(|task| {
            (task.facts.state, task.facts.effect) == (State::Completed, Some(Effect::Ok))
        });
        assert!(is_done || !is_captured, "only work that completes is paid");
        for role in ROLES.into_iter().filter(|&role| self.node(role).down_until.is_none()) {
            let paid = self.task(role).and_then(|task| task.bill()).map_or(Usd::ZERO, |(_, paid)| paid);
            assert_eq!(paid, if is_captured { price() } else { Usd::ZERO }, "the {role} knows what was paid");
        }
        assert_eq!(
            self.node(Role::Requester).disk.settlements,
            u32::from(self.truth.has_signed),
            "a hold ends once"
        );
        match self.truth.escrow {
            Some((Escrow::Held, _)) => panic!("an escrow is stranded"),
            Some((state, _)) => self.truth.reach(&format!("an escrow was {state}, done: {is_done}")),
            None => {}
        }
    }

    /// The hub, as it is asked for `wanted`, or with `None` by the payer.
    fn call(&mut self, payment: &Payment, wanted: Option<Escrow>) -> (Timestamp, Event) {
        let (expires, not_yet) = (payment.terms.expires, (self.now + RETRY, Event::Escrow(Word::NotYet)));
        let is_away =
            self.plan.has_hub_outage && self.truth.escrow.is_some() && self.now < expires + RETRY * 3;
        if is_away || self.fault(self.plan.loss) {
            return not_yet;
        }
        let state = match (self.truth.escrow.map(|(state, _)| state), wanted) {
            (Some(state @ (Escrow::Captured | Escrow::Released)), _) => state,
            _ if self.now >= expires => Escrow::Released,
            (None, Some(Escrow::Held)) if !self.plan.has_funds => {
                return (self.now + QUICK, Event::Escrow(Word::Never(Reason::InsufficientFunds)));
            }
            (None, Some(Escrow::Held)) | (Some(Escrow::Held), None) => Escrow::Held,
            (None, _) => Escrow::Released,
            (Some(Escrow::Held), Some(wanted)) => wanted,
        };
        self.truth.escrow = Some((state, expires));
        if self.fault(self.plan.loss) || (state == Escrow::Held && wanted.is_none()) {
            return not_yet;
        }
        let outcome = Outcome { v: V1, authorization: payment.terms, state, time: self.now, reason: None };
        (self.after_latency(), Event::Escrow(Word::Signed((outcome, SETTLEMENT.clone()).into())))
    }
}

fn price() -> Usd {
    Usd::saturating(5)
}

fn terms(expires: Timestamp) -> Authorization {
    let (payer, payee, amount_usd) = (PAYER, PAYEE, price());
    Authorization { v: V1, task: TASK, payer, payer_hub: HUB, payee, payee_hub: HUB, amount_usd, expires }
}
