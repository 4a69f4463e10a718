//! The calls about money.
//!
//! A call about an escrow succeeds whenever that has a signed state, whichever it is. It fails with
//! `hub_unreachable` or `rate_limited` while the state is not known, and otherwise for good.

use bytes::Bytes;
use hyper::Method;
use proxenos_proto::payment::x402::{Settled, Supported, Verified};
use proxenos_proto::payment::{
    Attested, Balance, PageAfter, Payment, Redeemed, Redemption, Settlement, Statement,
};
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::Code;
use proxenos_proto::{Error, Reason, Result};
use serde::de::DeserializeOwned;

use super::{By, HubClient, MAX_QUOTED};

/// A facilitator's answer: its signed word, or else its reason and its own words.
type Answer = Result<Settlement, (Option<Code>, Option<String>)>;

impl HubClient {
    /// The hubs at which this one's members can pay.
    pub async fn supported(&self) -> Result<Supported> {
        self.get("/supported").await
    }

    /// Has the amount put in escrow. If the payer is at another hub, only the payee can.
    pub async fn verify(&self, payment: &Payment) -> Result<Settlement> {
        self.facilitate("/verify", payment, Verified::settlement).await
    }

    /// Takes what is in escrow, as the payee.
    pub async fn settle(&self, payment: &Payment) -> Result<Settlement> {
        self.facilitate("/settle", payment, Settled::settlement).await
    }

    /// Gives it back, as the payee.
    pub async fn release(&self, payment: &Payment) -> Result<Settlement> {
        self.facilitate("/release", payment, Verified::settlement).await
    }

    /// What became of the task's escrow, whatever its terms, as the payer. If there is none, there never will be.
    pub async fn outcome(&self, payment: &Payment) -> Result<Settlement> {
        self.facilitate("/v1/escrow", payment, Verified::settlement).await
    }

    /// The member's credit.
    pub async fn balance(&self) -> Result<Balance> {
        self.server.parse(&self.call(By::Member, Method::POST, "/v1/balance", Bytes::new()).await?)
    }

    /// The page of the member's statement that follows line `after`.
    pub async fn statement(&self, after: u64) -> Result<Attested<Statement>> {
        self.server.parse(&self.post("/v1/statement", &PageAfter { after }).await?)
    }

    /// Has the hub decide on a redemption, or repeat its decision.
    pub async fn redeem(&self, redemption: &Signed<Redemption>) -> Result<Attested<Redeemed>> {
        self.server.parse(&self.post("/v1/redeem", redemption).await?)
    }

    async fn facilitate<T: DeserializeOwned>(
        &self,
        path: &str,
        payment: &Payment,
        read: fn(T) -> Answer,
    ) -> Result<Settlement> {
        let body = self.post(path, &payment.request()).await;
        match read(body.and_then(|body| self.server.parse(&body)).map_err(undecided)?) {
            Ok(settlement) => settlement.of(&payment.terms).map(|_| settlement).map_err(undecided),
            Err((code, words)) => {
                let words: String = words.unwrap_or_default().chars().take(MAX_QUOTED).collect();
                let reason = code.and_then(|code| code.known()).unwrap_or(Reason::HubFaulty);
                Err(reason.error(format!("the hub {} says: {words}", self.url())))
            }
        }
    }
}

/// A wrong clock or a proxy's error page says nothing of the money. A hub that never knew us has none of ours.
fn undecided(error: Error) -> Error {
    match error.reason {
        Reason::RateLimited | Reason::NotMember => error,
        _ => Error { reason: Reason::HubUnreachable, ..error },
    }
}
