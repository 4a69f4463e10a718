//! Payments across hubs. The payer's hub alone decides; the payee's asks, and books what that has signed.

use bytes::Bytes;
use futures_util::future::join_all;
use proxenos_proto::payment::x402::{Request, Verified};
use proxenos_proto::payment::{Authorization, Outcome, Payment, Settlement};
use proxenos_proto::{Reason, Result};
use tokio::time::timeout;

use super::{Errand, Service, passing, too_slow};
use crate::db::{Durability, Tx};
use crate::http::answer::brief;
use crate::http::facilitator::is_undecided;
use crate::limits::PAYMENT_TIMEOUT;
use crate::tables::federation::peers::{self, Peer};
use crate::tables::ledger::claims::{self, Stage};
use crate::tables::ledger::escrows::{self, Step};
use crate::tables::to_json;

type Judged = Result<(Outcome, Settlement)>;

impl Service {
    /// As the payee's hub: has the payer's hub take `step`, for a caller who is entitled to it.
    pub async fn claim(&self, step: Step, payment: Payment) -> Judged {
        let (terms, capacity) = (payment.terms, self.door.capacity);
        if step == Step::Hold {
            let payment = payment.clone();
            self.database.write(Durability::Synced, move |tx| claims::reserve(tx, capacity, payment)).await?;
        }
        let read = move |tx: &mut Tx| Ok((peers::find(tx, terms.payer_hub)?, claims::find(tx, &terms)?));
        let (peer, claim) = self.database.read(read).await?;
        let unlisted =
            || Reason::InvalidNetwork.error(format!("{} is not a peer of this hub", terms.payer_hub));
        let errand = match (step, claim) {
            (_, Some((_, Some(capture)))) => return Ok((capture.open()?.0, capture)),
            (Step::Hold, _) => Errand::Verify,
            (Step::Capture, Some((Stage::Held, _))) => {
                self.database.write(Durability::Lazy, move |tx| claims::earn(tx, &terms)).await?;
                Errand::Settle
            }
            // As at one hub, a capture of what was never held voids it.
            _ => Errand::Release,
        };
        self.pursue(&peer.ok_or_else(unlisted)?, errand, &payment).await
    }

    /// Asks about the claims that a lost reply or a vanished provider has left open. Says whether any were due.
    pub(super) async fn reconcile(&self, peer: &Peer) -> Result<bool> {
        let id = peer.id;
        if self.database.read(move |tx| claims::due(tx, id)).await?.is_empty() {
            return Ok(false);
        }
        let payments = self.database.write(Durability::Lazy, move |tx| claims::take_due(tx, id)).await?;
        // To verify again asks for nothing new, and tells where the money is.
        let answers =
            join_all(payments.iter().map(|payment| self.pursue(peer, Errand::Verify, payment))).await;
        answers.into_iter().filter_map(Result::err).find(is_undecided).map_or(Ok(true), Err)
    }

    /// As the payer's hub. A peer that has been removed can only bring its escrows to their end.
    pub(super) async fn decide_for_peer(&self, peer: &Peer, step: Step, request: Request) -> Result<Bytes> {
        let judge = async {
            let payment = request.payment()?;
            let Authorization { payer, task, payer_hub, payee_hub, .. } = payment.terms;
            if (payer_hub, payee_hub) != (self.id, peer.id) {
                return Err(Reason::InvalidNetwork.error("the authorization is for other hubs"));
            }
            let is_shut_out = !peer.is_active
                && self.database.read(move |tx| escrows::find(tx, payer, task)).await?.is_none();
            self.decide(if is_shut_out { Step::Release } else { step }, payment).await
        };
        match judge.await {
            Err(error) if is_undecided(&error) => Err(error),
            judged => to_json(&Verified::new(judged.map_err(brief))).map(Into::into),
        }
    }

    async fn pursue(&self, peer: &Peer, errand: Errand, payment: &Payment) -> Judged {
        let terms = payment.terms;
        let answer = timeout(PAYMENT_TIMEOUT, self.ask::<Verified>(peer, errand, &payment.request())).await;
        let error = match answer.unwrap_or_else(|_| Err(too_slow(peer))).map(Verified::settlement) {
            Ok(Ok(settlement)) => match self.book(terms, settlement).await {
                Ok(booked) => return Ok(booked),
                Err(error) if error.reason == Reason::StoreUnavailable => return Err(error),
                Err(error) => passing(error),
            },
            Ok(Err((code, words))) => {
                let reason =
                    code.and_then(|code| code.known()).filter(|&reason| reason != Reason::StoreUnavailable);
                reason
                    .unwrap_or(Reason::HubFaulty)
                    .error(format!("the payer's hub says: {}", words.unwrap_or_default()))
            }
            // A hub knows a former peer for good, so of a claim that it held, this is some other server's word.
            Err(error) if error.reason == Reason::NotMember => {
                match self.database.read(move |tx| claims::find(tx, &terms)).await? {
                    Some((Stage::Held, _)) => passing(error),
                    _ => Reason::InvalidNetwork.error(error.message),
                }
            }
            Err(error) => passing(error),
        };
        let note = if is_undecided(&error) { claims::retry } else { claims::give_up };
        self.database.write(Durability::Lazy, move |tx| note(tx, &terms)).await.and(Err(error))
    }

    /// Believes only the current key of the payer's hub, and only on these very terms.
    async fn book(&self, terms: Authorization, settlement: Settlement) -> Judged {
        let ((outcome, history), settlement) =
            self.verifiers.run(move || Ok((settlement.open()?, settlement))).await?;
        if outcome.authorization != terms {
            return Err(Reason::HubFaulty.error("the payer's hub answered for another payment"));
        }
        self.database.write(Durability::Synced, move |tx| peers::pin(tx, &history)).await?;
        let record =
            move |tx: &mut Tx| claims::record(tx, &outcome, &settlement).map(|()| (outcome, settlement));
        self.database.write(Durability::Synced, record).await
    }
}
