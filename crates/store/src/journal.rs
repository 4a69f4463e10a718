//! Adding to a stored journal, without ever signing over a change that someone else made to it.

use std::collections::HashMap;

use jiff::Timestamp;
use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::journal::{Chain, Event};
use proxenos_proto::merkle::{Frontier, Hash};
use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result};
use rusqlite::{Connection, OptionalExtension, params};

use crate::database::sql_error;
use crate::identity::Identity;

const SEQ_BITS: u32 = 40;
/// The highest `seq` that has a place.
pub const MAX_SEQ: u64 = (1 << SEQ_BITS) - 1;

/// A journal's number in this store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct JournalId(pub u64);

/// The end of a journal, checked against its signed checkpoint.
#[derive(Clone)]
pub struct Tip {
    identity: Identity,
    pub epoch: u32,
    chain: Chain,
    /// The stored checkpoint. While it stays the same, nobody else has appended.
    note: String,
}

pub type Tips = HashMap<JournalId, Tip>;

impl JournalId {
    /// The key of record `seq` in the table of all journals' records.
    pub const fn place(self, seq: u64) -> u64 {
        self.0 << SEQ_BITS | seq
    }
}

impl Tip {
    pub fn empty(identity: &Identity, epoch: u32) -> Tip {
        Tip { identity: identity.clone(), epoch, chain: Chain::default(), note: String::new() }
    }

    /// The journal's end: `known` if that is still it, and otherwise read in O(log n) look-ups.
    pub fn load(sql: &Connection, identity: &Identity, known: Option<&Tip>) -> Result<Tip> {
        let info = identity.info();
        let damaged = |how| Reason::JournalDamaged.error(format!("the journal of `{}` {how}", info.name));
        let note: String = sql
            .prepare_cached("SELECT checkpoint FROM journals WHERE number = ?")
            .and_then(|mut query| query.query_row([info.journal.0], |row| row.get(0)).optional())
            .map_err(sql_error)?
            .ok_or_else(|| damaged("has no checkpoint"))?;
        if let Some(known) = known.filter(|known| known.note == note) {
            return Ok(known.clone());
        }
        let signed = Checkpoint::open(&note, info.did_key)
            .filter(|signed| signed.id == info.id)
            .ok_or_else(|| damaged("has a checkpoint that it did not sign"))?;
        if known.is_some_and(|known| signed.size < known.chain.size()) {
            return Err(damaged("has lost records that this process wrote"));
        }
        let chain = read_chain(sql, info.journal)
            .optional()
            .map_err(sql_error)?
            .filter(|chain| (chain.size(), chain.root()) == (signed.size, signed.root))
            .ok_or_else(|| damaged("does not match its checkpoint"))?;
        Ok(Tip { identity: identity.clone(), epoch: signed.epoch, chain, note })
    }

    /// Stores the next record and returns its `seq`. On failure the tip stays as it was.
    pub fn append(
        &mut self,
        sql: &Connection,
        time: Timestamp,
        run: Option<RunId>,
        event: &impl Event,
    ) -> Result<u64> {
        let line = self.chain.next_line(time, run, event)?;
        let mut chain = self.chain.clone();
        let subtree = chain.push(line.as_bytes());
        let place = self.identity.info().journal.place(chain.size());
        sql.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?)")
            .and_then(|mut insert| insert.execute((place, run.map(|run| run.to_string()), line, subtree.0)))
            .map_err(sql_error)?;
        self.chain = chain;
        Ok(self.chain.size())
    }

    /// Signs and stores a checkpoint over all records so far.
    pub fn sign(&mut self, sql: &Connection) -> Result<()> {
        let (info, chain) = (self.identity.info(), &self.chain);
        let checkpoint =
            Checkpoint { id: info.id, epoch: self.epoch, size: chain.size(), root: chain.root() };
        self.note = checkpoint.sign(self.identity.key());
        sql.prepare_cached("UPDATE journals SET checkpoint = ?, last = ? WHERE number = ?")
            .and_then(|mut update| update.execute(params![self.note, chain.last().0, info.journal.0]))
            .map(drop)
            .map_err(sql_error)
    }
}

/// Hashes the last line afresh, so that the root vouches for the next record's `prev` too.
fn read_chain(sql: &Connection, journal: JournalId) -> rusqlite::Result<Chain> {
    let (place, line): (u64, Vec<u8>) = sql
        .prepare_cached("SELECT place, line FROM records WHERE place BETWEEN ? AND ? ORDER BY place DESC")?
        .query_row([journal.place(1), journal.place(MAX_SEQ)], |row| {
            Ok((row.get(0)?, row.get_ref(1)?.as_bytes()?.to_vec()))
        })?;
    let mut subtree =
        sql.prepare_cached("SELECT subtree FROM records WHERE place = ? AND length(subtree) = 32")?;
    let before = Frontier::load((place & MAX_SEQ) - 1, |seq| {
        subtree.query_row([journal.place(seq)], |row| row.get(0).map(Hash))
    })?;
    Ok(Chain::resume(before, &line))
}
