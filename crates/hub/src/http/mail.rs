//! `/v1/mail` and `/v1/mailbox`.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_proto::hub::{Batch, Collect, MAX_BATCH_MAIL, MAX_WAIT_SECONDS};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Envelope, Header, LIFETIME, MAX_ENVELOPE, SKEW};
use proxenos_proto::{Reason, Result};
use tokio::time::{Instant, sleep_until};

use super::auth::{Member, Sender};
use super::exchange::{Tenant, parse};
use super::{Exchange, Service};
use crate::db::{Durability, Tx};
use crate::limits::{FRIENDS_DOOR, SMALL_BODY};
use crate::tables::agents::{self, Standing};
use crate::tables::mail::{self, Delivery, Lane};

impl Service {
    pub(super) async fn send(&self, exchange: &mut Exchange) -> Result<()> {
        let Sender { account, lane, only_to, proof } = self.sender(exchange).await?;
        let room = if lane == Lane::Known { &self.rooms.known } else { &self.rooms.members };
        let envelope = exchange.body(&proof, MAX_ENVELOPE, Tenant(room, Some(account))).await?;
        let (header, now) = (Envelope::parse(&envelope)?.header, Timestamp::now());
        if only_to.is_some_and(|issuer| issuer != header.to) {
            return Err(Reason::PassInvalid.error("the pass is for another mailbox"));
        }
        self.check_addressee(header.to, exchange)?;
        check_expiry(header, now)?;
        // At a listener, a pass does not name its holder, but a known one bears the host's word.
        let is_friend = exchange.client.is_host || (self.host.is_some() && lane == Lane::Known);
        let door = if is_friend { FRIENDS_DOOR } else { self.door_for(AgentId::from_bytes(account)) };
        let (delivery, capacity) = (Delivery { header, lane, account, envelope }, door.capacity);
        let here = delivery.clone();
        match self.database.write(Durability::Synced, move |tx| mail::deliver(tx, capacity, &here, now)).await
        {
            Err(error) if error.reason == Reason::PeerUnknown => {
                Box::pin(self.queue(exchange, &proof, delivery)).await
            }
            delivered => delivered,
        }
    }

    pub(super) async fn collect(&self, exchange: &mut Exchange) -> Result<Bytes> {
        let Member { id, key, proof } = self.member(exchange).await?;
        let tenant = Tenant(&self.rooms.known, Some(*id.as_bytes()));
        let Collect { done, wait_seconds } =
            parse(&Box::pin(exchange.body(&proof, SMALL_BODY, tenant)).await?)?;
        exchange.forget_head();
        if done.len() > MAX_BATCH_MAIL {
            return Err(Reason::RequestTooLarge.error(format!("`done` has at most {MAX_BATCH_MAIL} numbers")));
        }
        if !done.is_empty() {
            self.database.write(Durability::Lazy, move |tx| mail::delete(tx, id, &done)).await?;
        }

        let next_batch = move |tx: &mut Tx| {
            // Much can change during a wait.
            match agents::signer(tx, id)? {
                Some((Standing::Member, current)) if current == Some(key) => {}
                Some((Standing::Member, _)) => {
                    return Err(Reason::Unauthenticated.error("the key has been replaced"));
                }
                _ => return Err(agents::not_member(id)),
            }
            Ok(mail::next_batch(tx, id, Timestamp::now())?.encode())
        };
        let empty = Batch::<Bytes>::default().encode().len();
        let deadline = Instant::now() + Duration::from_secs(wait_seconds.min(MAX_WAIT_SECONDS).into());
        let mut ear = (wait_seconds > 0).then(|| self.database.bell().listen(id)).transpose()?;
        loop {
            let batch = Box::pin(exchange.load(tenant, || self.database.read(next_batch))).await?;
            let Some(ear) = ear.as_mut().filter(|_| batch.len() == empty) else { return Ok(batch) };
            tokio::select! {
                () = ear.rung() => {}
                () = sleep_until(deadline) => return Ok(batch),
                () = self.stopping() => return Ok(batch),
            }
        }
    }
}

pub(super) fn check_expiry(Header { expires, .. }: Header, now: Timestamp) -> Result<()> {
    if expires <= now {
        return Err(Reason::TaskExpired.error(format!("the envelope expired at {expires}")));
    }
    if expires > now + LIFETIME + SKEW {
        let message = format!("the envelope expires at {expires}, and mail is kept for at most {LIFETIME:#}");
        return Err(Reason::MessageMalformed.error(message));
    }
    Ok(())
}
