//! The hub as a witness of journals: it keeps the latest head of each key and epoch, also after the agent leaves.
//!
//! A key is held only to its own heads, so nothing that a thief has signed stands in the way of the next key.

use jiff::Timestamp;
use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::hub::{AddHead, Conflict};
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::DidKey;
use proxenos_proto::merkle::{Hash, consistency};
use proxenos_proto::note::Note;
use proxenos_proto::{Reason, Result};

use super::incidents::{self, Kind};
use super::totals::{self, Capacity, Priority};
use super::{agents, to_json};
use crate::db::{Json, Tx};
use crate::identity::Signer;
use crate::limits::{HEADS_PER_KEY, MAX_CHECKPOINT, MAX_HEADS};

/// A checkpoint that its agent has signed, with the cosignature that it gets if it is accepted.
pub struct Verified {
    head: Checkpoint,
    key: DidKey,
    old: u64,
    proof: Vec<Hash>,
    note: String,
    cosigned: String,
}

impl Verified {
    pub fn new(request: AddHead, agent: AgentId, key: DidKey, hub: &Signer, now: Timestamp) -> Result<Self> {
        let AddHead { old, proof, checkpoint: note } = request;
        let parsed =
            Note::parse(&note).filter(|parsed| note.len() <= MAX_CHECKPOINT && parsed.signers() == 1);
        let parsed = parsed.ok_or_else(|| {
            let message =
                format!("a checkpoint is a note of up to {MAX_CHECKPOINT} bytes, with one signature");
            Reason::RequestMalformed.error(message)
        })?;
        let head = Checkpoint::open(&note, key).filter(|head| head.id == agent);
        let head =
            head.ok_or_else(|| Reason::SignatureInvalid.error("the checkpoint is not the member's own"))?;
        if old > head.size || head.size == 0 {
            return Err(Reason::RequestMalformed.error("the checkpoint is empty, or smaller than `old`"));
        }
        let cosigned = note.clone() + &parsed.cosignature(&hub.history.id().to_string(), &hub.key, now);
        Ok(Verified { head, key, old, proof, note, cosigned })
    }
}

/// Returns the cosigned note. The inner error is a refusal whose evidence must be committed all the same.
pub fn add(tx: &mut Tx, capacity: Capacity, shown: Verified) -> Result<Result<String>> {
    let Verified { head, key, old, proof, note, cosigned } = shown;
    let id = head.id;
    if agents::signer(tx, id)?.and_then(|(_, key)| key) != Some(key) {
        return Err(Reason::WitnessAhead.error(format!("{id} has just changed its key")));
    }
    let key_index = agents::history(tx, id)?.len() - 1;
    let sql = "SELECT note FROM heads WHERE agent = $1 AND key_index = $2 ORDER BY epoch DESC LIMIT 1";
    let latest =
        tx.first::<String>(sql, &[&id, &key_index])?.and_then(|note| Some((Checkpoint::read(&note)?, note)));

    let is_contest = Checkpoint::contested(&note).is_some();
    let is_fork =
        |held: &Checkpoint| (held.epoch, held.size) == (head.epoch, head.size) && held.root != head.root;
    if let Some((_, held)) = latest.as_ref().filter(|(held, _)| is_contest || is_fork(held)) {
        keep_conflict(tx, id, &Conflict { held: held.clone(), rival: note })?;
        let detail = format!("one of them has {} records in epoch {}", head.size, head.epoch);
        incidents::note(tx, Kind::Journal, Some(id), &detail)?;
        return Ok(Err(
            Reason::JournalForked.error("another home has signed a head that conflicts with this one")
        ));
    }
    let held = latest.filter(|(held, _)| held.epoch >= head.epoch);
    let (epoch, size, root) =
        held.as_ref().map_or((head.epoch, 0, Hash::ZERO), |(held, _)| (held.epoch, held.size, held.root));
    if is_contest || (epoch, size) != (head.epoch, old) {
        return Err(Reason::WitnessAhead.error(format!("it holds {size} records of epoch {epoch}")));
    }
    if !consistency::holds((size, root), (head.size, head.root), &proof) {
        return Err(Reason::HeadMismatch.error(format!("the proof does not lead on from record {size}")));
    }

    if held.is_none() {
        let count: u64 = tx.one("SELECT count(*) FROM heads WHERE agent = $1", &[&id])?;
        // None is dropped to make room, or more epochs would be a way to have one forgotten.
        if count >= MAX_HEADS + HEADS_PER_KEY * key_index as u64 {
            return Err(
                Reason::StorageFull.error(format!("it holds {count} heads of {id}, and takes no more"))
            );
        }
        capacity.check(tx, Priority::StrangerMail, MAX_CHECKPOINT as u64)?;
        totals::count_directory(tx, MAX_CHECKPOINT as i64)?;
    }
    tx.execute(
        "INSERT INTO heads (agent, key_index, epoch, note) VALUES ($1, $2, $3, $4)
         ON CONFLICT (agent, key_index, epoch) DO UPDATE SET note = $4",
        &[&id, &key_index, &head.epoch, &cosigned.as_bytes()],
    )?;
    Ok(Ok(cosigned))
}

pub fn all(tx: &mut Tx, agent: AgentId) -> Result<Vec<String>> {
    tx.all("SELECT note FROM heads WHERE agent = $1 ORDER BY key_index, epoch", &[&agent])
}

pub fn conflict(tx: &mut Tx, agent: AgentId) -> Result<Option<Conflict>> {
    Ok(tx.first("SELECT notes FROM conflicts WHERE agent = $1", &[&agent])?.map(|Json(conflict)| conflict))
}

fn keep_conflict(tx: &mut Tx, agent: AgentId, conflict: &Conflict) -> Result<()> {
    let sql =
        "INSERT INTO conflicts (agent, notes) VALUES ($1, $2) ON CONFLICT (agent) DO UPDATE SET notes = $2";
    tx.execute(sql, &[&agent, &to_json(conflict)?])
}
