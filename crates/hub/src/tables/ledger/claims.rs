//! This hub's side of the escrows that peer hubs hold for its members.
//!
//! A claim is on disk before the peer hears of it, and counts against the peer's limit until the peer's word
//! ends it. A capture is asked for only once a claim is `held`, so one that is only `asked` can be dropped.

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::money::{Total, Usd};
use proxenos_proto::payment::x402::Payload;
use proxenos_proto::payment::{Authorization, Escrow, MAX_ESCROW, Movement, Outcome, Payment, Settlement};
use proxenos_proto::wire::SKEW;
use proxenos_proto::{Reason, Result, words};

use super::{Account, Kind, Transfer, View, charge, clearings, no_room};
use crate::db::{Json, Tx};
use crate::limits::{ESCROW_CHARGE, MAX_CLAIM_PAUSE, MAX_OPEN_CLAIMS, MIN_CLAIM_PAUSE};
use crate::tables::federation::peers;
use crate::tables::totals::{Capacity, Priority};
use crate::tables::{agents, to_json};

/// How many claims are asked about at once.
const STEP: u32 = 16;

words! {
    /// How far a claim has come.
    pub enum Stage {
        /// The peer has yet to say that it holds the amount.
        Asked = "asked",
        /// It has said so.
        Held = "held",
        /// It has signed the capture, and the payee has been paid.
        Credited = "credited",
    }
}

/// The open claims on one peer. A limit has kept their sums within an amount.
pub(super) struct Open {
    claims: u64,
    pub all: Usd,
    held: Usd,
}

/// The claim's stage, and the peer's capture once there is one.
pub fn find(tx: &mut Tx, terms: &Authorization) -> Result<Option<(Stage, Option<Settlement>)>> {
    let sql = "SELECT stage, settlement FROM claims WHERE digest = $1";
    let row: Option<(_, Option<Json<_>>)> = tx.first(sql, &[&digest(terms)?])?;
    Ok(row.map(|(stage, settlement)| (stage, settlement.map(|json| json.0))))
}

/// Makes a claim, if there is none and the peer's limit allows it.
pub fn reserve(tx: &mut Tx, capacity: Capacity, payment: Payment) -> Result<()> {
    let (terms, now) = (payment.terms, tx.now()?);
    let Authorization { payer_hub: hub, payee, amount_usd, .. } = terms;
    if find(tx, &terms)?.is_some() {
        return Ok(());
    }
    let peer = peers::find(tx, hub)?.filter(|peer| peer.is_active);
    let limit = peer
        .ok_or_else(|| Reason::InvalidNetwork.error(format!("{hub} is not a peer of this hub")))?
        .credit_limit_usd;
    if !agents::is_member(tx, payee)? {
        return Err(agents::peer_unknown(payee));
    }
    if now.duration_until(terms.expires) > MAX_ESCROW + SKEW {
        return Err(Reason::InvalidPayload.error(format!("an escrow lasts at most {MAX_ESCROW:#}")));
    }
    // What this hub owes the peer may be paid out at any moment, so it secures nothing.
    let (Open { claims, all, held }, owed) =
        (open(tx, hub)?, clearings::owed(tx, hub)?.max(Total::default()));
    let fits = |open: Usd| [owed, open.into(), amount_usd.into()].into_iter().sum::<Total>() <= limit.into();
    if !fits(held) {
        return Err(Reason::CreditLimitReached.error(format!("the hub {hub} may owe this one {limit} USD")));
    }
    if !fits(all) {
        return Err(Reason::RateLimited.error(format!("the hub {hub} has yet to answer for other payments")));
    }
    if claims >= MAX_OPEN_CLAIMS || !capacity.has_room(tx, Priority::StrangerMail, ESCROW_CHARGE)? {
        return Err(no_room());
    }
    tx.execute(
        "INSERT INTO claims (digest, hub, stage, amount, due, payment) VALUES ($1, $2, $3, $4, $5, $6)",
        &[
            &digest(&terms)?,
            &hub,
            &Stage::Asked,
            &amount_usd,
            &next_due(&terms, now),
            &to_json(&Payload::from(payment))?,
        ],
    )
}

/// Notes that the payee asks for the capture.
pub fn earn(tx: &mut Tx, terms: &Authorization) -> Result<()> {
    tx.execute("UPDATE claims SET is_earned = 1 WHERE digest = $1", &[&digest(terms)?])
}

/// Acts on what the payer's hub has signed. Nothing is held or paid without a claim, and nothing twice.
pub fn record(tx: &mut Tx, outcome: &Outcome, settlement: &Settlement) -> Result<()> {
    let (terms, now) = (&outcome.authorization, tx.now()?);
    let digest = digest(terms)?;
    match (find(tx, terms)?.map(|(stage, _)| stage), outcome.state) {
        (Some(Stage::Asked), Escrow::Held) => {
            tx.execute("UPDATE claims SET stage = $2 WHERE digest = $1", &[&digest, &Stage::Held])
        }
        (Some(Stage::Asked | Stage::Held), Escrow::Released) => drop_claim(tx, terms, Stage::Held),
        (Some(Stage::Asked | Stage::Held), Escrow::Captured) => {
            let Authorization { payer, payer_hub, payee, amount_usd: amount, task, .. } = *terms;
            let (from, to) = (Account(Kind::Peer, Some(payer_hub)), Account::available(payee));
            let views = vec![View { agent: payee, movement: Movement::Earning, peer: Some(payer) }];
            Transfer { from, to, amount, reference: Some(task.into()), views }.post(tx, now)?;
            charge(tx, ESCROW_CHARGE)?;
            let sql = "UPDATE claims SET stage = $2, settlement = $3 WHERE digest = $1";
            tx.execute(sql, &[&digest, &Stage::Credited, &to_json(settlement)?])
        }
        (Some(Stage::Held), Escrow::Held)
        | (Some(Stage::Credited), Escrow::Captured)
        | (None, Escrow::Released) => Ok(()),
        (_, state) => Err(Reason::HubUnreachable
            .error(format!("the payer's hub says `{state}`, which does not fit this hub's books"))),
    }
}

/// For a payment that the peer has refused. A claim that it once held stays until it has expired.
pub fn give_up(tx: &mut Tx, terms: &Authorization) -> Result<()> {
    let stage = if terms.expires + SKEW < tx.now()? { Stage::Held } else { Stage::Asked };
    drop_claim(tx, terms, stage)
}

/// For a payment on which the peer has not answered: it is asked again soon.
pub fn retry(tx: &mut Tx, terms: &Authorization) -> Result<()> {
    let (digest, now) = (digest(terms)?, tx.now()?);
    if terms.expires <= now {
        drop_claim(tx, terms, Stage::Asked)?;
    }
    let sql = "UPDATE claims SET due = $2 WHERE digest = $1 AND stage != 'credited'";
    tx.execute(sql, &[&digest, &(now + MIN_CLAIM_PAUSE)])
}

/// Some of the open claims on `hub` that it is time to ask about.
pub fn due(tx: &mut Tx, hub: AgentId) -> Result<Vec<Payment>> {
    let now = tx.now()?;
    let sql = "SELECT payment FROM claims WHERE hub = $1 AND stage != 'credited' AND due <= $2 ORDER BY due LIMIT $3";
    tx.all::<Json<Payload>>(sql, &[&hub, &now, &STEP])?.into_iter().map(|json| json.0.try_into()).collect()
}

/// Takes what [`due`] finds, so that no other replica does.
pub fn take_due(tx: &mut Tx, hub: AgentId) -> Result<Vec<Payment>> {
    let (payments, now) = (due(tx, hub)?, tx.now()?);
    for Payment { terms, .. } in &payments {
        tx.execute(
            "UPDATE claims SET due = $2 WHERE digest = $1",
            &[&digest(terms)?, &next_due(terms, now)],
        )?;
    }
    Ok(payments)
}

pub(super) fn open(tx: &mut Tx, hub: AgentId) -> Result<Open> {
    let (claims, all, held) = tx.one(
        "SELECT count(*), CAST(coalesce(sum(amount), 0) AS BIGINT),
         CAST(coalesce(sum(CASE WHEN stage = 'held' THEN amount END), 0) AS BIGINT)
         FROM claims WHERE hub = $1 AND stage != 'credited'",
        &[&hub],
    )?;
    Ok(Open { claims, all, held })
}

/// Ends a claim that is `asked`, or at `stage`. Work that goes unpaid is counted, for the operator to judge.
fn drop_claim(tx: &mut Tx, terms: &Authorization, stage: Stage) -> Result<()> {
    let sql = "DELETE FROM claims WHERE digest = $1 AND stage IN ('asked', $2) RETURNING is_earned";
    if tx.first::<u32>(sql, &[&digest(terms)?, &stage])? != Some(1) {
        return Ok(());
    }
    let hub = &terms.payer_hub;
    let unpaid: Usd = tx.one("SELECT unpaid FROM peers WHERE id = $1", &[hub])?;
    tx.execute("UPDATE peers SET unpaid = $2 WHERE id = $1", &[hub, &unpaid.saturating_add(terms.amount_usd)])
}

fn next_due(terms: &Authorization, now: Timestamp) -> Timestamp {
    terms.expires.clamp(now + MIN_CLAIM_PAUSE, now + MAX_CLAIM_PAUSE)
}

/// All of the terms name a claim, so that a forgery cannot take the place of a task's real payment.
fn digest(terms: &Authorization) -> Result<Vec<u8>> {
    Ok(Hash::of(&[&to_json(terms)?]).0.into())
}
