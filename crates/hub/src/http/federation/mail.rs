//! Mail to and from a peer. A parcel is an envelope with what its sender showed to its own hub.

use std::collections::HashSet;

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_proto::hub::{Batch, Call, PASS_HEADER, Proof};
use proxenos_proto::identity::{AgentId, Did};
use proxenos_proto::merkle::Hash;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Envelope, Pass};
use proxenos_proto::{Because, Error, Reason, Result};
use serde::{Deserialize, Serialize};

use super::{Errand, Exchange, Service};
use crate::db::{Durability, Tx};
use crate::http::exchange::parse;
use crate::http::mail::check_expiry;
use crate::tables::agents::{self, Standing};
use crate::tables::federation::parcels;
use crate::tables::federation::peers::{self, Peer};
use crate::tables::mail::{self, Delivery, Lane};
use crate::tables::to_json;

/// A parcel's first line.
#[derive(Serialize, Deserialize)]
struct Waybill {
    proof: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pass: Option<Signed<Pass>>,
}

/// Every parcel that it does not name has been taken, or never will be.
#[derive(Serialize, Deserialize)]
struct Taken {
    later: HashSet<u64>,
}

impl Service {
    /// Queues mail whose recipient is not a member.
    pub async fn queue(&self, exchange: &Exchange, proof: &Proof, delivery: Delivery) -> Result<()> {
        let to = delivery.header.to;
        self.key_of_foreigner(to).await?.ok_or_else(|| agents::peer_unknown(to))?;
        let pass = exchange.head.headers.get(PASS_HEADER).map(|pass| parse(pass.as_bytes())).transpose()?;
        let waybill = to_json(&Waybill { proof: proof.to_string(), pass })?;
        let capacity = self.door.capacity;
        let queue = move |tx: &mut Tx| {
            parcels::queue(tx, capacity, &delivery, &[&waybill[..], b"\n", &delivery.envelope].concat())
        };
        self.database.write(Durability::Synced, queue).await
    }

    /// Hands the peer the next batch, if it is this replica's turn. Says whether there was one.
    pub(super) async fn forward(&self, peer: &Peer, replica: u32) -> Result<bool> {
        let id = peer.id;
        let numbers = self.database.read(move |tx| parcels::due(tx, id)).await?;
        if numbers.is_empty()
            || !self.database.write(Durability::Lazy, move |tx| peers::take_turn(tx, id, replica)).await?
        {
            return Ok(false);
        }
        let wanted = numbers.clone();
        let batch = self.database.read_bulk(move |tx| parcels::batch(tx, &wanted)).await?;
        let answer = self.call(peer, Errand::Mail, batch).await?;
        let Taken { later } =
            serde_json::from_slice(&answer).because(Reason::HubFaulty, "the peer's answer to mail")?;
        let (later, done): (Vec<u64>, Vec<u64>) = numbers.iter().partition(|number| later.contains(number));
        let finish =
            move |tx: &mut Tx| parcels::delete(tx, &done).and_then(|()| parcels::postpone(tx, &later));
        self.database.write(Durability::Lazy, finish).await.map(|()| true)
    }

    pub(super) async fn take_parcels(&self, peer: AgentId, body: Bytes) -> Result<Bytes> {
        let read = move |tx: &mut Tx| {
            let (mut deliveries, mut later) = (Vec::new(), HashSet::new());
            for (number, parcel) in Batch::decode(&body)?.mail {
                match unpack(tx, peer, &body.slice_ref(parcel)) {
                    Ok(delivery) => deliveries.push((number, delivery)),
                    Err(error) => sort_out(number, error, &mut later)?,
                }
            }
            Ok((deliveries, later))
        };
        let ((deliveries, mut later), capacity) = (self.database.read_bulk(read).await?, self.door.capacity);
        let deliver = move |tx: &mut Tx| {
            for (number, delivery) in deliveries {
                mail::deliver(tx, capacity, &delivery, Timestamp::now())
                    .or_else(|error| sort_out(number, error, &mut later))?;
            }
            to_json(&Taken { later })
        };
        self.database.write(Durability::Synced, deliver).await.map(Into::into)
    }
}

fn sort_out(number: u64, refusal: Error, later: &mut HashSet<u64>) -> Result<()> {
    match refusal.reason {
        Reason::StoreUnavailable => return Err(refusal),
        Reason::MailboxFull | Reason::StorageFull => _ = later.insert(number),
        _ => {}
    }
    Ok(())
}

/// Without a good pass it is a stranger's, on an account that the peer cannot make the same as anyone else's.
fn unpack(tx: &mut Tx, peer: AgentId, parcel: &Bytes) -> Result<Delivery> {
    let end = parcel.iter().position(|&byte| byte == b'\n').ok_or(Reason::MessageMalformed)?;
    let (Waybill { proof, pass }, envelope) = (parse(&parcel[..end])?, parcel.slice(end + 1..));
    let (proof, header, now) =
        (proof.parse::<Proof>()?, Envelope::parse(&envelope)?.header, Timestamp::now());
    check_expiry(header, now)?;
    if let Did::Agent(sender) = proof.signer
        && matches!(agents::signer(tx, sender)?, Some((Standing::Revoked, _)))
    {
        return Err(agents::not_member(sender));
    }
    let key = agents::signer(tx, header.to)?.and_then(|(_, key)| key);
    // A pass is no secret from the hubs that it passes, so its holder must have signed for this very envelope.
    let is_good = |pass: &Pass| {
        let call = Call { hub: peer, method: "POST", path: "/v1/mail" };
        let is_signed =
            proof.check(pass.holder, call, proof.time).and_then(|()| proof.check_body(&envelope)).is_ok();
        pass.issuer == header.to && pass.expires > now && is_signed
    };
    let (lane, account) = match pass.zip(key).and_then(|(pass, key)| pass.open(key).ok()).filter(is_good) {
        Some(pass) => (if pass.known { Lane::Known } else { Lane::Stranger }, *pass.holder.as_bytes()),
        None => (Lane::Stranger, Hash::of(&[peer.as_bytes(), proof.signer.to_string().as_bytes()]).0),
    };
    Ok(Delivery { header, lane, account, envelope })
}
