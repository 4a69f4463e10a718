//! Encrypted files, in chunks. A file's name is a secret of those who may read or delete it.

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::LIFETIME;
use proxenos_proto::{Reason, Result};
use serde::{Deserialize, Serialize};

use super::totals::{Capacity, Priority};
use super::{agents, quota};
use crate::db::Tx;
use crate::limits::MIN_CHUNK_CHARGE;

/// How many chunks one job deletes.
const DELETE_STEP: usize = 8;

/// Which chunk of which file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: Id,
    pub index: u32,
}

pub fn put(
    tx: &mut Tx,
    capacity: Capacity,
    owner: AgentId,
    place: Place,
    bytes: &[u8],
    now: Timestamp,
) -> Result<()> {
    let Place { file, index } = place;
    let quota = quota::of_member(tx, owner)?.ok_or_else(|| agents::not_member(owner))?;
    if owner_of(tx, file)?.is_some_and(|first| first != owner) {
        return Err(Reason::AlreadyExists.error("another member began this file"));
    }
    if tx.first::<u32>("SELECT place FROM chunks WHERE file = $1 AND place = $2", &[&file, &index])?.is_some()
    {
        return Ok(());
    }
    let charge = MIN_CHUNK_CHARGE.max(bytes.len() as u64);
    if tx.one::<u64>("SELECT file_bytes FROM agents WHERE id = $1", &[&owner])? + charge > quota.file_bytes {
        let message = format!("this member's files may take {} bytes", quota.file_bytes);
        return Err(Reason::StorageFull.error(message));
    }
    capacity.check(tx, Priority::Files, charge)?;

    tx.execute(
        "INSERT INTO files (id, owner, expires, digest) VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET expires = $3",
        &[&file, &owner, &(now + LIFETIME), &&digest(file).0[..]],
    )?;
    tx.execute(
        "INSERT INTO chunks (file, place, charge, bytes) VALUES ($1, $2, $3, $4)",
        &[&file, &index, &charge, &bytes],
    )?;
    count(tx, owner, charge as i64)
}

pub fn stored(tx: &mut Tx, file: Id) -> Result<Vec<u32>> {
    tx.all("SELECT place FROM chunks WHERE file = $1 ORDER BY place", &[&file])
}

pub fn chunk(tx: &mut Tx, Place { file, index }: Place) -> Result<Vec<u8>> {
    tx.first("SELECT bytes FROM chunks WHERE file = $1 AND place = $2", &[&file, &index])?.ok_or_else(|| {
        Reason::FileUnavailable.error(format!("the hub does not have chunk {index} of this file"))
    })
}

pub fn owner_of(tx: &mut Tx, file: Id) -> Result<Option<AgentId>> {
    tx.first("SELECT owner FROM files WHERE id = $1", &[&file])
}

/// What a peer hub asks for a file by, as long as it does not know where that is.
pub fn digest(file: Id) -> Hash {
    Hash::of(&[b"proxenos/file-digest/v1\n", &file.0])
}

pub fn with_digest(tx: &mut Tx, digest: Hash) -> Result<Option<Id>> {
    tx.first("SELECT id FROM files WHERE digest = $1", &[&&digest.0[..]])
}

/// Deletes a few of the file's chunks, and with the last of them the file. Says whether any may be left.
pub fn delete_some(tx: &mut Tx, file: Id) -> Result<bool> {
    let Some(owner) = owner_of(tx, file)? else { return Ok(false) };
    let charges: Vec<u32> = tx.all(
        "DELETE FROM chunks WHERE file = $1
         AND place IN (SELECT place FROM chunks WHERE file = $1 ORDER BY place LIMIT $2) RETURNING charge",
        &[&file, &DELETE_STEP],
    )?;
    count(tx, owner, -charges.iter().copied().map(i64::from).sum::<i64>())?;
    tx.execute(
        "DELETE FROM files WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM chunks WHERE file = $1)",
        &[&file],
    )?;
    Ok(charges.len() == DELETE_STEP)
}

/// Deletes a little of `owner`'s files, and says whether there were any.
pub fn delete_some_of(tx: &mut Tx, owner: AgentId) -> Result<bool> {
    let file = tx.first("SELECT id FROM files WHERE owner = $1 LIMIT 1", &[&owner])?;
    file.map_or(Ok(false), |file| delete_some(tx, file).map(|_| true))
}

/// Deletes a little of the expired files, and says whether there were any.
pub fn delete_some_expired(tx: &mut Tx, now: Timestamp) -> Result<bool> {
    let file = tx.first("SELECT id FROM files WHERE expires <= $1 ORDER BY expires LIMIT 1", &[&now])?;
    file.map_or(Ok(false), |file| delete_some(tx, file).map(|_| true))
}

fn count(tx: &mut Tx, owner: AgentId, bytes: i64) -> Result<()> {
    tx.execute("UPDATE agents SET file_bytes = file_bytes + $2 WHERE id = $1", &[&owner, &bytes])?;
    tx.execute("UPDATE hub SET file_bytes = file_bytes + $1 WHERE id = 1", &[&bytes])
}
