//! Adding to a stored journal, without ever signing over a change that someone else made to it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::history::Anchor;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::{Chain, Event};
use proxenos_proto::merkle::{Frontier, Hash};
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::{Error, Reason, Result};
use rusqlite::{Connection, OptionalExtension, params};

use crate::database::sql_error;
use crate::query::one;
use crate::{Identity, IdentityInfo, Signer, Tx};

/// How many low bits of a record's place are its `seq`. The rest are its journal's number.
pub const SEQ_BITS: u32 = 40;
/// The highest `seq` that has a place.
pub const MAX_SEQ: u64 = (1 << SEQ_BITS) - 1;

/// A journal's number in this store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct JournalId(pub u64);

/// The end of a journal, checked against its signed checkpoint.
#[derive(Clone)]
pub struct Tip {
    pub signer: Arc<Signer>,
    pub epoch: u32,
    chain: Chain,
    /// The stored checkpoint. While it stays the same, nobody else has appended.
    note: String,
}

pub type Tips = HashMap<AgentId, Tip>;

impl JournalId {
    /// Lists a journal that is still empty.
    pub fn create(tx: &Tx, of: &Name, epoch: u32) -> Result<JournalId> {
        tx.execute("INSERT INTO journals VALUES (NULL, ?, ?, '', x'')", (of.as_str(), epoch))?;
        Ok(JournalId(tx.sql().last_insert_rowid().cast_unsigned()))
    }

    /// The key of record `seq` in the table of all journals' records.
    pub const fn place(self, seq: u64) -> u64 {
        self.0 << SEQ_BITS | seq
    }
}

impl Tip {
    pub fn empty(signer: &Arc<Signer>, epoch: u32) -> Tip {
        Tip { signer: signer.clone(), epoch, chain: Chain::default(), note: String::new() }
    }

    /// The journal's end: `known` if that is still it, and otherwise read in O(log n) look-ups.
    pub fn load(sql: &Connection, home: &Path, identity: &Identity, known: Option<&Tip>) -> Result<Tip> {
        let note = checkpoint(sql, identity.info())?;
        let is_current = |known: &&Tip| known.note == note && known.signer.info == *identity.info();
        if let Some(known) = known.filter(is_current) {
            return Ok(known.clone());
        }
        identity.follow(sql, home)?;
        let signer = identity.signer().clone();
        let (epoch, chain) = check(sql, &signer.info, &note)?;
        if known.is_some_and(|known| (epoch, chain.size()) < (known.epoch, known.chain.size())) {
            return Err(damaged(&signer.info, "has lost records that this process wrote"));
        }
        Ok(Tip { signer, epoch, chain, note })
    }

    pub fn head(&self) -> Anchor {
        Anchor { epoch: self.epoch, size: self.chain.size(), root: self.chain.root() }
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
        let place = self.signer.info.journal.place(chain.size());
        sql.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?)")
            .and_then(|mut insert| insert.execute((place, run.map(|run| run.to_string()), line, subtree.0)))
            .map_err(sql_error)?;
        self.chain = chain;
        Ok(self.chain.size())
    }

    /// Signs and stores a checkpoint over all records so far.
    pub fn sign(&mut self, sql: &Connection) -> Result<()> {
        let (info, chain) = (&self.signer.info, &self.chain);
        let checkpoint =
            Checkpoint { id: info.id, epoch: self.epoch, size: chain.size(), root: chain.root() };
        self.note = checkpoint.sign(&self.signer.key);
        sql.prepare_cached("UPDATE journals SET checkpoint = ?, last = ? WHERE number = ?")
            .and_then(|mut update| update.execute(params![self.note, chain.last().0, info.journal.0]))
            .map(drop)
            .map_err(sql_error)
    }
}

/// The head of the identity's current journal, checked against its records. It takes no private key.
pub fn signed_head(sql: &Connection, of: &IdentityInfo) -> Result<Anchor> {
    let (epoch, chain) = check(sql, of, &checkpoint(sql, of)?)?;
    Ok(Anchor { epoch, size: chain.size(), root: chain.root() })
}

/// The stored checkpoint of whichever journal the identity has now.
pub fn checkpoint(sql: &Connection, of: &IdentityInfo) -> Result<String> {
    let select = "SELECT checkpoint FROM identities JOIN journals ON number = journal WHERE name = ?";
    one(sql, select, [of.name.as_str()], |row| row.get(0))?.ok_or_else(|| damaged(of, "has no checkpoint"))
}

/// The epoch and the end of a journal, if `note` vouches for them.
fn check(sql: &Connection, of: &IdentityInfo, note: &str) -> Result<(u32, Chain)> {
    let signed = Checkpoint::open(note, of.did_key)
        .filter(|signed| signed.id == of.id)
        .ok_or_else(|| damaged(of, "has a checkpoint that it did not sign"))?;
    let chain = read_chain(sql, of.journal)
        .optional()
        .map_err(sql_error)?
        .filter(|chain| (chain.size(), chain.root()) == (signed.size, signed.root))
        .ok_or_else(|| damaged(of, "does not match its checkpoint"))?;
    Ok((signed.epoch, chain))
}

pub fn damaged(of: &IdentityInfo, how: &str) -> Error {
    Reason::JournalDamaged.error(format!("the journal of `{}` {how}", of.name))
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
