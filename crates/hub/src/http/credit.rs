//! `/v1/balance`, `/v1/statement` and `/v1/redeem`. Credit outlives membership, and so do these.

use std::time::Instant;

use bytes::Bytes;
use proxenos_proto::payment::{Attested, PageAfter, Redeemed, Redemption};
use proxenos_proto::signed::Signed;
use proxenos_proto::{Reason, Result};

use super::auth::{self, Member};
use super::exchange::parse;
use super::{Exchange, Service};
use crate::db::{Durability, Tx};
use crate::limits::{MAX_REDEMPTION, SMALL_BODY};
use crate::sweep;
use crate::tables::ledger::{redemptions, statements};
use crate::tables::{agents, to_json};

impl Service {
    pub(super) async fn balance(&self, exchange: &mut Exchange) -> Result<Bytes> {
        let (Member { id, .. }, _) = self.holder_and_body(exchange).await?;
        sweep::escrows_of(&self.database, id).await?;
        to_json(&self.database.read(move |tx| statements::balance(tx, id)).await?).map(Into::into)
    }

    pub(super) async fn statement_page(&self, exchange: &mut Exchange) -> Result<Bytes> {
        let (Member { id, .. }, body) = self.holder_and_body(exchange).await?;
        let (PageAfter { after }, signer) = (parse(&body)?, self.keys.signer()?);
        sweep::escrows_of(&self.database, id).await?;
        let load = || async {
            let page =
                self.database.read_bulk(move |tx| tx.snapshot(|tx| statements::page(tx, id, after))).await?;
            to_json(&Attested::new(&page, &signer.history, &signer.key))
        };
        exchange.load(self.room_of_member(id), load).await
    }

    pub(super) async fn redeem(&self, exchange: &mut Exchange) -> Result<Bytes> {
        let (Member { id, key, .. }, body) = self.holder_and_body(exchange).await?;
        let request: Signed<Redemption> = parse(&body)?;
        if request.text().len() > MAX_REDEMPTION {
            return Err(
                Reason::RequestTooLarge.error(format!("a redemption has at most {MAX_REDEMPTION} bytes"))
            );
        }
        let redemption = request.open(key)?;
        if (redemption.agent, redemption.hub) != (id, self.id) {
            return Err(Reason::InvalidPayload.error("the redemption is for another agent or hub"));
        }
        sweep::escrows_of(&self.database, id).await?;
        let (signer, capacity) = (self.keys.signer()?, self.door.capacity);
        let attest = move |decision: &Redeemed| Attested::new(decision, &signer.history, &signer.key);
        let decide = move |tx: &mut Tx| redemptions::decide(tx, capacity, redemption, &request, attest);
        to_json(&self.database.write(Durability::Synced, decide).await?).map(Into::into)
    }

    /// The present or former member that has signed the request, and what it sent.
    pub(super) async fn holder_and_body(&self, exchange: &mut Exchange) -> Result<(Member, Bytes)> {
        let (id, proof) = auth::claim(exchange)?;
        let key = self.database.read(move |tx| agents::key_of_holder(tx, id)).await?;
        self.check(exchange, &proof, key)?;
        self.rates.members.take(id, Instant::now())?;
        let body = exchange.body(&proof, SMALL_BODY, self.room_of_member(id)).await?;
        Ok((Member { id, key, proof }, body))
    }
}
