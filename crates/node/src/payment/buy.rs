//! The payer's part of the action path: decide, ask a person, hold the money, record, and only then sign.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::SignedDuration;
use proxenos_action::Payer;
use proxenos_approval::{Decided, Question, Standing};
use proxenos_net::{HubClient, within};
use proxenos_proto::identity::AgentId;
use proxenos_proto::payment::{Authorization, Payment, Quote};
use proxenos_proto::version::V1;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::{RunStatus, Tx};
use serde_json::json;
use tokio::time::timeout;

use super::purse::{Leave, Purse, is_listed};
use crate::driver::{Live, RECHECK};
use crate::faults::is_passing;
use crate::machine::{Errand, Event};
use crate::tables::papers;
use crate::tables::tasks::{self, Head};
use crate::{Agent, Node, commit};

/// As long as a provider of ours keeps to its quote.
const APPROVAL_TIME: SignedDuration = SignedDuration::from_hours(24);
/// A hub that takes longer to tell a balance is passed over.
const BALANCE_TIME: Duration = Duration::from_secs(3);

impl Node {
    pub(super) async fn decide(self: &Arc<Self>, live: &Live, quote: Quote) -> Result<()> {
        if quote.payee != live.head.peer {
            return self.apply(live, Event::Abort(Reason::InvalidPayload)).await;
        }
        let purse = self.purse(&live.head)?;
        let Some(why) = self.objection(&live.head, purse, &quote).await? else {
            // Not stored as approved, so that a payment which has to wait is judged again.
            return self.pay(live, Errand::Decide(quote.clone()), quote).await;
        };
        self.advance(live, Errand::Decide(quote.clone()), move |tx, agent, head| {
            let arguments = json!({
                "task": head.id, "peer": head.peer, "price_usd": quote.price, "run": head.run, "why": why,
                "escrow_seconds": quote.lifetime.as_secs(),
            });
            let arguments =
                serde_json::value::to_raw_value(&arguments).because(Reason::MessageMalformed, "the price")?;
            let (server, subject) = (&head.peer.to_string(), &format!("${}", quote.price));
            let question = Question { kind: "payment", server, subject, arguments: Some(&arguments) };
            let standing = Standing { question, approver: purse.approver, expires: tx.now() + APPROVAL_TIME };
            proxenos_approval::post(tx, &agent.identity, standing).map(Event::Asked)
        })
        .await
    }

    pub(super) async fn await_approval(self: &Arc<Self>, live: &Live) -> Result<()> {
        let mut refreshed = self.refreshes();
        self.heed_approval(live).await?;
        tokio::select! {
            _ = timeout(RECHECK, refreshed.changed()) => {}
            _ = live.until(|task| task.unpaid().is_none()) => {}
        }
        Ok(())
    }

    /// Acts on the answer to the task's price, if that has come.
    pub(crate) async fn heed_approval(self: &Arc<Self>, live: &Live) -> Result<()> {
        let task = live.task();
        let Some((_, approval)) = task.unpaid() else { return Ok(()) };
        let event = match self.agent.store.read(|sql| proxenos_approval::decided(sql, approval))? {
            Some(Decided::Approved) => Event::Approved,
            Some(Decided::Denied) => Event::Abort(Reason::PaymentRefused),
            Some(Decided::Expired) => Event::Abort(Reason::ApprovalTimeout),
            None => return Ok(()),
        };
        self.advance(live, Errand::Await(approval.into()), |_, _, _| Ok(event)).await
    }

    /// An agent's wish to pay. It lifts the agent's own limit, and none of the policy's.
    pub(crate) async fn pay_within_policy(self: &Arc<Self>, live: &Live) -> Result<()> {
        self.heed_approval(live).await?;
        let task = live.task();
        let Some((quote, approval)) = task.unpaid() else {
            let none = || Reason::Usage.error("the task has no price to pay").hint("Wait for the task.");
            return task.bill().map(drop).ok_or_else(none);
        };
        let purse = self.purse(&live.head)?;
        if let Some(why) = self.objection(&live.head, purse.limited_to(None), quote).await? {
            let message = format!("a person must approve the price of ${}, since {why}", quote.price);
            return Err(Reason::ApprovalPending.error(message).hint("Wait for the task, or cancel it."));
        }
        self.pay(live, Errand::Await(approval.into()), quote.clone()).await
    }

    /// Holds and signs, unless the task has moved on from `errand`.
    pub(super) async fn pay(self: &Arc<Self>, live: &Live, errand: Errand, quote: Quote) -> Result<()> {
        let (purse, hubs) = (self.purse(&live.head)?, self.choose_hubs(&quote).await);
        let Quote { payee, price: amount_usd, lifetime, .. } = quote;
        self.advance(live, errand, move |tx, agent, head| {
            let payer = Payer { identity: &agent.identity, run: head.run, spending: purse.spending };
            let signed = hubs.and_then(|(payer_hub, payee_hub)| {
                let (task, expires) = (head.id, tx.now() + lifetime);
                payer.authorize(
                    tx,
                    Authorization {
                        v: V1,
                        task,
                        payer: agent.id(),
                        payer_hub,
                        payee,
                        payee_hub,
                        amount_usd,
                        expires,
                    },
                )
            });
            match signed {
                Ok(signed) => Ok(Event::Authorized(Payment::new(signed, lifetime)?.into())),
                Err(Error {
                    reason:
                        reason
                        @ (Reason::BudgetExhausted | Reason::InsufficientFunds | Reason::PaymentUnavailable),
                    ..
                }) => payer.refuse(tx, head.id, payee, amount_usd, reason).map(|()| Event::Abort(reason)),
                Err(passing) => Err(passing),
            }
        })
        .await
    }

    /// Why a person must decide on `quote`, unless the purse allows it.
    async fn objection(&self, head: &Head, purse: Purse, quote: &Quote) -> Result<Option<&'static str>> {
        match purse.judge(quote.price) {
            Leave::Given => return Ok(None),
            Leave::Withheld(why) => return Ok(Some(why)),
            Leave::IfListed => {}
        }
        let run = head.run.map(|run| self.agent.store.find_run(&run.to_string())).transpose()?;
        if run.is_some_and(|run| run.status == RunStatus::Stopped) {
            return Ok(Some("the run that sent the task has been stopped"));
        }
        let card = match self.agent.look_up(head.peer).await {
            Ok(contact) => contact.profile.card,
            Err(error) if is_passing(error.reason) => return Err(error),
            Err(_) => None,
        };
        let is_listed = card.is_some_and(|card| is_listed(&card, head.skill.as_deref(), quote.price));
        Ok((!is_listed).then_some("the provider's signed card shows a lower price, or none"))
    }

    /// A hub of ours that has the money, and the payee's hub that it can pay at. One hub is better than two.
    async fn choose_hubs(&self, quote: &Quote) -> Result<(AgentId, AgentId)> {
        let links = self.links();
        let ways = links.iter().map(async |link| {
            link.error().map_or(Ok(()), Err)?;
            within(BALANCE_TIME, link.client.url(), way_to_pay(&link.client, quote)).await
        });
        let rank = |way: &Result<(AgentId, AgentId)>| match way {
            Ok((ours, theirs)) => u8::from(ours != theirs),
            // The money may be at the hub that is away.
            Err(error) if is_passing(error.reason) => 2,
            Err(error) if error.reason == Reason::InsufficientFunds => 3,
            Err(_) => 4,
        };
        let best = join_all(ways).await.into_iter().min_by_key(rank).filter(|way| rank(way) < 4);
        best.unwrap_or_else(|| Err(Reason::PaymentUnavailable.into()))
    }

    /// Takes the step that `make` gives, in one transaction with it, unless the task has moved on from `errand`.
    async fn advance(
        self: &Arc<Self>,
        live: &Live,
        errand: Errand,
        make: impl FnOnce(&mut Tx, &Agent, &Head) -> Result<Event> + Send + 'static,
    ) -> Result<()> {
        let head = live.head.clone();
        let stepped = self.agent.write(move |tx, agent| {
            let task = tasks::reload(tx.sql(), head)?;
            if task.task.errand() != Some(errand) {
                return Ok(task);
            }
            let event = make(tx, agent, &task.head)?;
            commit::step(tx, agent, task, event)
        });
        stepped.await.map(|task| drop(self.show(task)))
    }

    fn purse(&self, head: &Head) -> Result<Purse> {
        Ok(self.agent.store.read(|sql| papers::read(sql, head))?.purse.unwrap_or_default())
    }
}

async fn way_to_pay(hub: &HubClient, quote: &Quote) -> Result<(AgentId, AgentId)> {
    let theirs = if quote.hubs.contains(&hub.id()) {
        hub.id()
    } else {
        let supported = hub.supported().await?;
        quote
            .hubs
            .iter()
            .copied()
            .find(|&theirs| supported.reaches(theirs))
            .ok_or(Reason::PaymentUnavailable)?
    };
    if hub.balance().await?.available_usd < quote.price {
        return Err(Reason::InsufficientFunds.into());
    }
    Ok((hub.id(), theirs))
}
