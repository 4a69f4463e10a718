//! Runs the errands that a task's payment calls for.

mod buy;
mod purse;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_net::{HubClient, off_thread, within};
use proxenos_policy::Skill;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::payment::{Escrow, Payment, Quote, Settlement};
use proxenos_proto::wire::{LIFETIME, Role};
use proxenos_proto::{Reason, Result};

pub use self::purse::Purse;
use crate::Node;
use crate::driver::Live;
use crate::machine::{Errand, Event, Sale, Word};

/// For one call to a hub, which may have to ask another. All can be repeated.
const CALL_TIME: Duration = Duration::from_secs(10);

impl Node {
    /// The sale of a task for `skill`, unless that is free. An agent does not pay itself.
    pub(crate) fn sale(&self, skill: &Skill, task: Id, payer: AgentId) -> Option<Sale> {
        let (payee, price) = (self.agent.id(), skill.price?);
        let (up, down): (Vec<_>, Vec<_>) = self.links().into_iter().partition(|link| link.error().is_none());
        let hubs = if up.is_empty() { down } else { up }.iter().map(|link| link.client.id()).collect();
        // Work with no limit would outlast any escrow, so it is quoted for longer than anyone will pay for.
        let lifetime = skill.time_limit().and_then(|limit| limit.try_into().ok()).unwrap_or(LIFETIME);
        (payer != payee).then(|| Sale::new(task, payer, Quote { payee, price, lifetime, hubs }))
    }

    pub(crate) async fn run_errand(self: &Arc<Self>, live: &Live) -> Result<()> {
        let errand = live.until_some(|task| task.errand()).await;
        // Boxed, so that a task with no price does not carry all this.
        Box::pin(async {
            self.check_original().await?;
            match errand {
                Errand::Decide(quote) => self.decide(live, quote).await,
                Errand::Await(_) => self.await_approval(live).await,
                Errand::Pay(quote) => self.pay(live, Errand::Pay(quote.clone()), quote).await,
                Errand::Inquire(payment) => self.inquire(live, &payment).await,
                Errand::Verify(payment) => self.ask(live, &payment, HubClient::verify, false).await,
                Errand::Capture(payment) => self.ask(live, &payment, HubClient::settle, true).await,
                Errand::Release(payment) => self.ask(live, &payment, HubClient::release, true).await,
            }
        })
        .await
    }

    /// Asking voids what is not yet in escrow, so it waits until the provider can have no use for that.
    async fn inquire(self: &Arc<Self>, live: &Live, payment: &Payment) -> Result<()> {
        let task = live.task();
        if !task.facts.state.is_final() && live.sleep_until(&task, payment.terms.expires).await.is_none() {
            return Ok(());
        }
        self.ask(live, payment, HubClient::outcome, true).await
    }

    /// Makes one call about an escrow, and stores the answer. It is an error if it has to be made again.
    async fn ask(
        self: &Arc<Self>,
        live: &Live,
        payment: &Payment,
        call: impl AsyncFnOnce(&HubClient, &Payment) -> Result<Settlement>,
        is_to_close: bool,
    ) -> Result<()> {
        let (terms, role) = (&payment.terms, live.head.role);
        let answer = async {
            let hub = self
                .client_of(if role == Role::Requester { terms.payer_hub } else { terms.payee_hub })
                .await?;
            let settlement = within(CALL_TIME, hub.url(), call(&hub, payment)).await?;
            match settlement.of(terms)? {
                outcome
                    if outcome.state == Escrow::Held && is_to_close && outcome.authorization == *terms =>
                {
                    Err(Reason::StillWaiting
                        .error(format!("the price is in escrow until {:.0}", terms.expires)))
                }
                outcome => Ok(Word::Signed((outcome, settlement).into())),
            }
        };
        let (word, outcome) = match answer.await {
            Ok(word) => (word, Ok(())),
            Err(error) if role == Role::Provider && is_refusal(error.reason) => {
                (Word::Never(error.reason), Ok(()))
            }
            Err(error) if terms.expires.duration_until(Timestamp::now()) > LIFETIME => {
                (self.log)(&format!("task {}: its payment's outcome stays unknown: {error}", terms.task));
                (Word::Never(error.reason), Ok(()))
            }
            Err(error) => (Word::NotYet, Err(error)),
        };
        self.apply(live, Event::Escrow(word)).await.and(outcome)
    }

    /// A hub answers for its escrows even after it has been left.
    async fn client_of(&self, hub: AgentId) -> Result<HubClient> {
        if let Some(link) = self.links().into_iter().find(|link| link.client.id() == hub) {
            return Ok(link.client.clone());
        }
        let agent = self.agent.clone();
        Ok(self.agent.client(&off_thread(move || agent.former_hub(hub)).await?))
    }
}

/// Whether a facilitator that gives this reason has no escrow for the payment, and will make none.
fn is_refusal(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        InsufficientFunds
            | CreditLimitReached
            | PaymentExpired
            | PaymentReleased
            | PaymentDuplicate
            | PaymentUnavailable
            | InvalidAmount
            | InvalidScheme
            | InvalidNetwork
            | InvalidPayload
            | SignatureInvalid
            | NotMember
            | PeerUnknown
    )
}
