//! What a witness is shown of a stored journal, and the cosignatures that come back.

use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::hub::{Cosigned, Witnessed};
use proxenos_proto::journal::{Countersigned, EpochStarted, Record};
use proxenos_proto::merkle::{self, Hash, consistency};
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use rusqlite::Connection;

use crate::journal::{self, MAX_SEQ, SEQ_BITS};
use crate::query::{all, one};
use crate::{IdentityInfo, Store, Tx, identity};

/// The end of an identity's current journal, which no power cut can undo.
#[derive(Debug, Clone)]
pub struct SyncedHead {
    /// The identity, as of this head.
    pub info: IdentityInfo,
    /// The head.
    pub head: Checkpoint,
    /// The same, signed.
    pub note: String,
}

impl Store {
    /// Where the identity's journal ends now. A power cut may yet undo that, so it is not for others to see.
    pub fn latest_head(&self, name: &Name) -> Result<(IdentityInfo, Checkpoint)> {
        self.read(|sql| head(sql, name)).map(|(info, head, _)| (info, head))
    }

    /// The same, once it is on disk.
    pub fn synced_head(&self, name: &Name) -> Result<SyncedHead> {
        let (info, head, note) = self.read(|sql| head(sql, name))?;
        // If a power cut could still undo these records, the checkpoint would be evidence of a fork.
        self.sync()?;
        Ok(SyncedHead { info, head, note })
    }

    /// The root over the journal's first `size` records, if it has that many.
    pub fn root_at(&self, of: &IdentityInfo, size: u64) -> Result<Option<Hash>> {
        self.read(|sql| match leaf(sql, of, size)? {
            Some(_) => merkle::span(0..size, |seq| stored(sql, of, seq)).map(Some),
            None => Ok(None),
        })
    }

    /// The proof that the journal's first `new` records start with its first `old`.
    pub fn consistency(&self, of: &IdentityInfo, old: u64, new: u64) -> Result<Vec<Hash>> {
        self.read(|sql| consistency::proof(old, new, |seq| stored(sql, of, seq)))
    }

    /// How each of the identity's later epochs began, as far as this home has them.
    pub fn epoch_starts(&self, of: &IdentityInfo) -> Result<Vec<EpochStarted>> {
        let select = "SELECT line FROM journals JOIN records ON place = (number << ?) + 1 WHERE identity = ?";
        let lines: Vec<String> =
            self.read(|sql| all(sql, select, (SEQ_BITS, of.name.as_str()), |row| row.get(0)))?;
        Ok(lines.iter().filter_map(|line| EpochStarted::of(&Record::parse(line).ok()?)).collect())
    }
}

impl Tx<'_> {
    /// Keeps a cosignature for exports, in place of that witness's earlier one. The journal does not grow by it.
    pub fn keep_cosignature(&self, name: &Name, cosigned: &Cosigned, checked: &Witnessed) -> Result<()> {
        let text =
            serde_json::to_string(cosigned).because(Reason::StoreUnavailable, "writing a cosignature")?;
        let upsert = "INSERT INTO cosignatures VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
            SET size = excluded.size, cosigned = excluded.cosigned WHERE excluded.size >= size";
        let Witnessed { head, witness, .. } = checked;
        self.execute(upsert, (name.as_str(), head.epoch, witness.to_string(), head.size, text)).map(drop)
    }
}

/// The journal's cosignatures, each with the proof that ties it to the checkpoint in `note`.
pub(crate) fn cosignatures(sql: &Connection, of: &IdentityInfo, note: &str) -> Result<Vec<Countersigned>> {
    let Some(head) = Checkpoint::read(note) else { return Ok(Vec::new()) };
    let select = "SELECT size, cosigned FROM cosignatures WHERE identity = ? AND epoch = ? AND size <= ?";
    let params = (of.name.as_str(), head.epoch, head.size.min(MAX_SEQ));
    let tied = |(size, text): (u64, String)| {
        let cosigned =
            serde_json::from_str(&text).because(Reason::StoreUnavailable, "reading a cosignature")?;
        // A journal that has lost a record can still be exported, and the verifier names the record.
        let proof = consistency::proof(size, head.size, |seq| stored(sql, of, seq)).unwrap_or_default();
        Ok(Countersigned { cosigned, proof })
    };
    all(sql, select, params, |row| row.try_into())?.into_iter().map(tied).collect()
}

fn head(sql: &Connection, name: &Name) -> Result<(IdentityInfo, Checkpoint, String)> {
    let info = identity::get(sql, name)?;
    let note = journal::checkpoint(sql, &info)?;
    let head = Checkpoint::read(&note).ok_or_else(|| journal::damaged(&info, "has no checkpoint"))?;
    Ok((info, head, note))
}

fn stored(sql: &Connection, of: &IdentityInfo, seq: u64) -> Result<(Hash, Hash)> {
    leaf(sql, of, seq)?.ok_or_else(|| journal::damaged(of, &format!("lacks record {seq}")))
}

/// A record's leaf hash, and the tree hash that is stored beside it.
fn leaf(sql: &Connection, of: &IdentityInfo, seq: u64) -> Result<Option<(Hash, Hash)>> {
    let select = "SELECT line, subtree FROM records WHERE place = ?";
    one(sql, select, [of.journal.place(seq.min(MAX_SEQ))], |row| {
        Ok((Hash::leaf(row.get_ref(0)?.as_bytes()?), Hash(row.get(1)?)))
    })
}
