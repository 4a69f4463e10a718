//! The escrows of this hub's payers: one for each payer and task, which leaves `held` once.
//!
//! [`decide`] is the only way in. Its caller has established who asks, and may speak for a payee elsewhere.

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::payment::{Authorization, Escrow, MAX_ESCROW, Movement, Outcome};
use proxenos_proto::version::V1;
use proxenos_proto::wire::SKEW;
use proxenos_proto::{Reason, Result};

use super::{Account, Kind, Transfer, View, charge, no_room, statements};
use crate::db::{Json, Tx};
use crate::limits::{ESCROW_CHARGE, MAX_VOID_ESCROWS};
use crate::tables::agents::{self, Standing};
use crate::tables::to_json;
use crate::tables::totals::{Capacity, Priority};

/// How many expired escrows one job releases.
const STEP: u32 = 64;

/// What is asked of an escrow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// By anyone who has the authorization.
    Hold,
    /// By the payee.
    Capture,
    /// By the payee.
    Release,
    /// By the payer, who wants the outcome whatever the terms.
    Ask,
}

/// Takes `step` if the escrow allows it, and returns where the money then is.
///
/// `check_payer` fails unless the payer stands behind `terms`. Only a new escrow needs that.
pub fn decide(
    tx: &mut Tx,
    capacity: Capacity,
    step: Step,
    terms: Authorization,
    check_payer: impl FnOnce(&mut Tx) -> Result<()>,
) -> Result<Outcome> {
    let now = tx.now()?;
    let Some(stored) = find(tx, terms.payer, terms.task)? else {
        check_payer(tx)?;
        return match step {
            _ if terms.expires <= now => void(tx, capacity, terms, Some(Reason::PaymentExpired), now),
            Step::Hold => hold(tx, capacity, terms, now),
            Step::Capture | Step::Release | Step::Ask => void(tx, capacity, terms, None, now),
        };
    };
    match step {
        _ if step != Step::Ask && stored.authorization != terms => Err(Reason::PaymentDuplicate.into()),
        _ if stored.state != Escrow::Held => Ok(stored),
        _ if stored.authorization.expires <= now => expire(tx, stored.authorization, now),
        Step::Hold | Step::Ask => Ok(stored),
        Step::Capture => close(tx, outcome(terms, Escrow::Captured, None, now)),
        Step::Release => close(tx, outcome(terms, Escrow::Released, None, now)),
    }
}

pub fn find(tx: &mut Tx, payer: AgentId, task: Id) -> Result<Option<Outcome>> {
    let sql = "SELECT terms, state, reason, since FROM escrows WHERE payer = $1 AND task = $2";
    let row: Option<(_, _, Option<Json<_>>, _)> = tx.first(sql, &[&payer, &task])?;
    Ok(row.map(|(Json(terms), state, reason, since)| outcome(terms, state, reason.map(|json| json.0), since)))
}

/// Some of the escrows, of one payer or of all, that are held although they had expired by `now`.
pub fn overdue(tx: &mut Tx, payer: Option<AgentId>, now: Timestamp) -> Result<Vec<Authorization>> {
    let rows = match payer {
        Some(payer) => tx.all(
            "SELECT terms FROM escrows WHERE state = 'held' AND payer = $1 AND expires < $2 LIMIT $3",
            &[&payer, &now, &STEP],
        ),
        None => {
            tx.all("SELECT terms FROM escrows WHERE state = 'held' AND expires < $1 LIMIT $2", &[&now, &STEP])
        }
    };
    Ok(rows?.into_iter().map(|Json(terms)| terms).collect())
}

/// Releases what [`overdue`] finds.
pub fn release_overdue(tx: &mut Tx, payer: Option<AgentId>, now: Timestamp) -> Result<()> {
    overdue(tx, payer, now)?.into_iter().try_for_each(|terms| expire(tx, terms, now).map(drop))
}

fn hold(tx: &mut Tx, capacity: Capacity, terms: Authorization, now: Timestamp) -> Result<Outcome> {
    let refusal = if now.duration_until(terms.expires) > MAX_ESCROW + SKEW {
        Reason::InvalidPayload
    } else if matches!(agents::signer(tx, terms.payer)?, Some((Standing::Revoked, _))) {
        Reason::NotMember
    } else if is_local(&terms) && !agents::is_member(tx, terms.payee)? {
        Reason::PeerUnknown
    } else if statements::balance(tx, terms.payer)?.available_usd < terms.amount_usd {
        Reason::InsufficientFunds
    } else if !capacity.has_room(tx, Priority::StrangerMail, ESCROW_CHARGE)? {
        return Err(no_room());
    } else {
        transfer(&terms, Escrow::Held).post(tx, now)?;
        charge(tx, ESCROW_CHARGE)?;
        return insert(tx, outcome(terms, Escrow::Held, None, now));
    };
    void(tx, capacity, terms, Some(refusal), now)
}

/// Stores as released what was never held, so that a request that is still on its way cannot hold it.
///
/// This costs a payer nothing, so each has a bounded number. An expired one can make room, and need not
/// be stored at all: its expiry alone keeps it from being held.
fn void(
    tx: &mut Tx,
    capacity: Capacity,
    terms: Authorization,
    reason: Option<Reason>,
    now: Timestamp,
) -> Result<Outcome> {
    let (voided, payer) = (outcome(terms, Escrow::Released, reason, now), &terms.payer);
    let kept: u64 = tx.one("SELECT count(*) FROM escrows WHERE payer = $1 AND is_void = 1", &[payer])?;
    if kept < MAX_VOID_ESCROWS && capacity.has_room(tx, Priority::Files, ESCROW_CHARGE)? {
        charge(tx, ESCROW_CHARGE)?;
        return insert(tx, voided);
    }
    let oldest =
        "SELECT task FROM escrows WHERE payer = $1 AND is_void = 1 AND expires < $2 ORDER BY expires LIMIT 1";
    match tx.first::<Id>(oldest, &[payer, &now])? {
        Some(task) => {
            tx.execute("DELETE FROM escrows WHERE payer = $1 AND task = $2", &[payer, &task])?;
            insert(tx, voided)
        }
        None if terms.expires <= now => Ok(voided),
        None => Err(no_room()),
    }
}

fn expire(tx: &mut Tx, terms: Authorization, now: Timestamp) -> Result<Outcome> {
    close(tx, outcome(terms, Escrow::Released, Some(Reason::PaymentExpired), now))
}

/// The one change of state. Writers take turns, and the swap would undo the job if two ever did not.
fn close(tx: &mut Tx, outcome: Outcome) -> Result<Outcome> {
    let Outcome { authorization: terms, state, time, reason, .. } = &outcome;
    transfer(terms, *state).post(tx, *time)?;
    let _swapped: Id = tx.one(
        "UPDATE escrows SET state = $3, since = $4, reason = $5
         WHERE payer = $1 AND task = $2 AND state = 'held' RETURNING task",
        &[&terms.payer, &terms.task, state, time, &reason.as_ref().map(to_json).transpose()?],
    )?;
    Ok(outcome)
}

fn insert(tx: &mut Tx, outcome: Outcome) -> Result<Outcome> {
    let Outcome { authorization: terms, state, time, reason, .. } = &outcome;
    let (is_void, reason) = (u32::from(*state != Escrow::Held), reason.as_ref().map(to_json).transpose()?);
    tx.execute(
        "INSERT INTO escrows VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        &[&terms.payer, &terms.task, state, time, &terms.expires, &is_void, &reason, &to_json(terms)?],
    )?;
    Ok(outcome)
}

/// What moves when the escrow enters `state`. A payee elsewhere is paid through its hub's account.
fn transfer(terms: &Authorization, state: Escrow) -> Transfer {
    let Authorization { payer, payee, payee_hub, .. } = *terms;
    let (available, held) = (Account::available(payer), Account::held(payer));
    let (from, to, movement) = match state {
        Escrow::Held => (available, held, Movement::Hold),
        Escrow::Released => (held, available, Movement::Release),
        Escrow::Captured if is_local(terms) => (held, Account::available(payee), Movement::Payment),
        Escrow::Captured => (held, Account(Kind::Peer, Some(payee_hub)), Movement::Payment),
    };
    let mut views = vec![View { agent: payer, movement, peer: Some(payee) }];
    if state == Escrow::Captured && is_local(terms) {
        views.push(View { agent: payee, movement: Movement::Earning, peer: Some(payer) });
    }
    Transfer { from, to, amount: terms.amount_usd, reference: Some(terms.task.into()), views }
}

fn is_local(terms: &Authorization) -> bool {
    terms.payee_hub == terms.payer_hub
}

fn outcome(authorization: Authorization, state: Escrow, reason: Option<Reason>, time: Timestamp) -> Outcome {
    Outcome { v: V1, authorization, state, time, reason }
}
