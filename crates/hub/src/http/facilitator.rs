//! The x402 facilitator, and `/v1/escrow`. A refused payment is a success in HTTP, with its reason inside.

use bytes::Bytes;
use proxenos_proto::identity::AgentId;
use proxenos_proto::payment::x402::{Request, Settled, Supported, Verified};
use proxenos_proto::payment::{Authorization, Outcome, Payment, Settlement};
use proxenos_proto::{Because, Error, Reason, Result};

use super::answer::brief;
use super::{Exchange, Service};
use crate::db::{Durability, Tx};
use crate::limits::SMALL_BODY;
use crate::sweep;
use crate::tables::ledger::escrows::{self, Step};
use crate::tables::{agents, to_json};

impl Service {
    pub(super) async fn supported(&self) -> Result<Bytes> {
        let peers = self.active_peers().await?.into_iter().map(|peer| peer.id);
        to_json(&Supported::new(self.id, self.keys.signer()?.history.key(), peers)).map(Into::into)
    }

    pub(super) async fn facilitate(&self, exchange: &mut Exchange, step: Step) -> Result<Bytes> {
        let (mut caller, body) = if step == Step::Hold {
            let tenant = self.room_of_anyone(exchange);
            (None, exchange.unsigned_body(SMALL_BODY, tenant).await?)
        } else {
            self.holder_and_body(exchange).await.map(|(holder, body)| (Some(holder.id), body))?
        };
        let request = serde_json::from_slice(&body).because(Reason::InvalidPayload, "the request's JSON");
        let payment = request.and_then(Request::payment);
        // A claim takes up a peer's credit before that peer has checked it, so not just anyone may make one.
        if caller.is_none() && payment.as_ref().is_ok_and(|payment| self.is_claim(&payment.terms)) {
            let member = self.member(exchange).await?;
            caller = Some(member.proof.check_body(&body).map(|()| member.id)?);
        }
        let judged = match async { self.judge(step, caller, payment?).await }.await {
            Err(error) if is_undecided(&error) => return Err(error),
            judged => judged.map_err(brief),
        };
        match step {
            Step::Capture => to_json(&Settled::new(self.id, judged)),
            Step::Hold | Step::Release | Step::Ask => to_json(&Verified::new(judged)),
        }
        .map(Into::into)
    }

    async fn judge(
        &self,
        step: Step,
        caller: Option<AgentId>,
        payment: Payment,
    ) -> Result<(Outcome, Settlement)> {
        let Authorization { payer, payee, payer_hub, payee_hub, .. } = payment.terms;
        let entitled = if step == Step::Ask { payer } else { payee };
        if caller.is_some_and(|caller| caller != entitled) {
            return Err(Reason::InvalidPayload.error(format!("only {entitled} can ask this")));
        }
        if self.is_claim(&payment.terms) && step != Step::Ask {
            return Box::pin(self.claim(step, payment)).await;
        }
        // A payer can close the books on any authorization that draws on this hub, wherever it was to be paid.
        if payer_hub != self.id || (payee_hub != self.id && step != Step::Ask) {
            return Err(
                Reason::InvalidNetwork.error(format!("the authorization is not one to bring to {}", self.id))
            );
        }
        self.decide(step, payment).await
    }

    fn is_claim(&self, terms: &Authorization) -> bool {
        terms.payee_hub == self.id && terms.payer_hub != self.id
    }

    /// Takes a step with the escrow of a payer at this hub, for a caller who is entitled to it.
    pub(super) async fn decide(&self, step: Step, payment: Payment) -> Result<(Outcome, Settlement)> {
        let (signer, capacity, terms) = (self.keys.signer()?, self.door.capacity, payment.terms);
        let key_to_check = move |tx: &mut Tx| match escrows::find(tx, terms.payer, terms.task)? {
            None if step != Step::Ask => agents::key_of_holder(tx, terms.payer).map(Some),
            _ => Ok(None),
        };
        // The signature is checked here, so that neither that work nor a forgery takes the writer's turn.
        let checked = self.database.read(key_to_check).await?;
        checked.map_or(Ok(()), |key| payment.check(key))?;
        if step == Step::Hold {
            sweep::escrows_of(&self.database, terms.payer).await?;
        }
        let check_payer = move |tx: &mut Tx| match agents::key_of_holder(tx, terms.payer)? {
            key if step == Step::Ask || checked == Some(key) => Ok(()),
            key => payment.check(key),
        };
        let decide = move |tx: &mut Tx| escrows::decide(tx, capacity, step, terms, check_payer);
        let outcome = self.database.write(Durability::Synced, decide).await?;
        Ok((outcome, Settlement::new(&outcome, &signer.history, &signer.key)))
    }
}

/// Whether nothing has been decided, so that the caller is to ask again.
pub fn is_undecided(error: &Error) -> bool {
    matches!(error.reason, Reason::StoreUnavailable | Reason::HubUnreachable | Reason::RateLimited)
}
