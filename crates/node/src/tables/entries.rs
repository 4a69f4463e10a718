//! The two logs of each task, encrypted under its secret.

use std::ops::RangeInclusive;

use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Entry, Role, Transcript};
use proxenos_proto::{Reason, Result};
use proxenos_store::Tx;
use proxenos_store::rusqlite::Connection;

use super::tasks::Head;
use super::{all, from_json, one};

const PURPOSE: &str = "stored-entry";
const SEQ_BITS: u32 = 20;
const MAX_SEQ: u32 = (1 << SEQ_BITS) - 1;

pub fn insert(tx: &Tx, head: &Head, by: Role, entry: &Entry) -> Result<()> {
    if entry.seq > MAX_SEQ {
        return Err(Reason::MessageTooLarge.error("the task has too many messages"));
    }
    let sealed = head.encrypt(PURPOSE, &context(by, entry.seq), entry.text().as_bytes())?;
    tx.execute("INSERT INTO entries VALUES (?, ?, ?)", (place(head, by, entry.seq), entry.hash().0, sealed))
        .map(drop)
}

/// The entries of one side, read one at a time.
pub fn read(
    sql: &Connection,
    head: &Head,
    by: Role,
    range: RangeInclusive<u32>,
) -> impl DoubleEndedIterator<Item = Result<Entry>> {
    range.map(move |seq| {
        let select = "SELECT sealed FROM entries WHERE place = ?";
        let sealed: Option<Vec<u8>> = one(sql, select, [place(head, by, seq)], |row| row.get(0))?;
        from_json(head.decrypt(PURPOSE, &context(by, seq), &sealed.unwrap_or_default())?)
    })
}

/// The transcript of the first `count` entries of one side, or of all if there are fewer.
pub fn transcript(sql: &Connection, head: &Head, by: Role, count: u32) -> Result<Transcript> {
    let places = [place(head, by, 1), place(head, by, count.min(MAX_SEQ))];
    let select = "SELECT hash FROM entries WHERE place BETWEEN ? AND ? ORDER BY place";
    Ok(Transcript::of(all(sql, select, places, |row| row.get(0).map(Hash))?))
}

/// The size of both logs.
pub fn bytes(sql: &Connection, head: &Head) -> Result<u64> {
    let places = [place(head, Role::Requester, 1), place(head, Role::Provider, MAX_SEQ)];
    let select = "SELECT coalesce(sum(length(sealed)), 0) FROM entries WHERE place BETWEEN ? AND ?";
    Ok(one(sql, select, places, |row| row.get(0))?.unwrap_or_default())
}

/// Deletes both logs, and returns their size.
pub fn delete(tx: &Tx, task: i64) -> Result<u64> {
    let places = [task << (SEQ_BITS + 1), (task + 1) << (SEQ_BITS + 1)];
    let delete = "DELETE FROM entries WHERE place >= ? AND place < ? RETURNING length(sealed)";
    Ok(all(tx.sql(), delete, places, |row| row.get::<_, u64>(0))?.into_iter().sum())
}

fn place(head: &Head, by: Role, seq: u32) -> i64 {
    (head.number << 1 | by as i64) << SEQ_BITS | i64::from(seq)
}

fn context(by: Role, seq: u32) -> Vec<u8> {
    [by.as_str().as_bytes(), &seq.to_be_bytes()].concat()
}
