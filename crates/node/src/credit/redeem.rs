//! Taking credit out of a hub's ledger, once, whatever is lost or killed on the way.

use proxenos_proto::bytes::Id;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Attested, Redeemed, Redemption, Reference};
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::{Reason, Result};
use proxenos_store::{Gap, Tx};

use super::books::{Books, Redeeming};
use crate::faults::briefly;
use crate::{Agent, Hub, random};

impl Agent {
    /// Gives `amount` up at `hub`. With no key, it takes up an unanswered redemption of that amount first.
    pub async fn redeem(
        &self,
        hub: &Hub,
        amount_usd: Usd,
        key: Option<Reference>,
    ) -> Result<(Redeemed, Attested<Redeemed>)> {
        if amount_usd == Usd::ZERO {
            return Err(Reason::InvalidAmount.error("the amount is zero"));
        }
        let mut earlier = Books::of(self)?.at(hub.id).redemptions;
        let unanswered = earlier.values().find(|it| it.amount_usd == amount_usd && it.accepted.is_none());
        let key = match key.or_else(|| unanswered.map(|it| it.key.clone())) {
            Some(key) => key,
            None => Id(random()?).into(),
        };
        let asked = Redemption { v: V1, agent: self.id(), hub: hub.id, key: key.clone(), amount_usd };
        let receipt = match earlier.remove(&(key, amount_usd)).and_then(|it| it.receipt) {
            Some(receipt) => receipt,
            None => self.ask_to_redeem(hub, asked.clone()).await?,
        };
        let decision = receipt.open(hub.id)?;
        if !decision.accepted {
            return Err(Reason::InsufficientFunds
                .error(format!("the hub {} refused to redeem {amount_usd} USD, for want of credit", hub.url))
                .hint(format!("See `proxenos balance`. The key `{}` stays refused.", asked.key)));
        }
        Ok((decision, receipt))
    }

    async fn ask_to_redeem(&self, hub: &Hub, asked: Redemption) -> Result<Attested<Redeemed>> {
        let (client, Redemption { key, amount_usd, .. }) = (self.client(hub), asked.clone());
        let record = Redeeming { hub: hub.id, key, amount_usd, accepted: None, receipt: None };
        let (requested, to_sign) = (record.clone(), asked.clone());
        let sign = move |tx: &mut Tx, agent: &Agent| {
            if Gap::of(tx.sql(), &agent.identity.info().name)?.is_some_and(|gap| !gap.is_confirmed) {
                return Err(Reason::RestoreUnconfirmed.into());
            }
            agent.record(tx, &requested)?;
            Ok(Signed::new(&to_sign, &tx.signer(&agent.identity)?.key))
        };
        let signed = self.write(sign).await?;
        let receipt = match briefly(&client, client.redeem(&signed)).await {
            Ok(receipt) => receipt,
            Err(error) if error.reason == Reason::AlreadyExists => {
                let refused = Redeeming { accepted: Some(false), ..record };
                self.write(move |tx, agent| agent.record(tx, &refused)).await?;
                return Err(error.hint("Use another key."));
            }
            Err(error) if matches!(error.reason, Reason::HubUnreachable | Reason::RateLimited) => {
                return Err(error
                    .hint("It may have gone through. The same command finds out, and redeems only once."));
            }
            Err(error) => return Err(error),
        };
        let Redeemed { redemption, accepted, .. } = receipt.open(hub.id)?;
        if redemption != asked {
            return Err(
                Reason::HubFaulty.error(format!("the hub {} answered for another redemption", hub.url))
            );
        }
        let decided = Redeeming { accepted: Some(accepted), receipt: Some(receipt.clone()), ..record };
        self.write(move |tx, agent| agent.record(tx, &decided)).await.map(|_| receipt)
    }
}
