//! Reading a stored journal: listing, exporting and verifying it.

use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;

use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::journal::{Expect, HeadLine, Verified, Verifier};
use proxenos_proto::merkle::Hash;
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Reason, Result};
use rusqlite::Connection;

use crate::database::sql_error;
use crate::journal::{JournalId, MAX_SEQ};
use crate::query::one;
use crate::{IdentityInfo, Store, identity, runs, witness};

const EXPORTING: &str = "writing the export";

struct Stored<'a> {
    seq: u64,
    line: &'a [u8],
    subtree: &'a [u8],
}

impl Store {
    /// The identity as it was in `epoch`, so that the methods below take that journal.
    pub fn in_epoch(&self, of: &IdentityInfo, epoch: u32) -> Result<IdentityInfo> {
        let select = "SELECT number FROM journals WHERE identity = ? AND epoch = ?";
        let found = self.read(|sql| one(sql, select, (of.name.as_str(), epoch), |row| row.get(0)))?;
        let missing = || Reason::Usage.error(format!("this home has no epoch {epoch} of `{}`", of.name));
        Ok(IdentityInfo { journal: JournalId(found.ok_or_else(missing)?), ..of.clone() })
    }

    /// The line of one record in any of the identity's journals, and the tree hash that is stored beside it.
    pub fn record(&self, of: &IdentityInfo, epoch: u32, seq: u64) -> Result<Option<(String, Hash)>> {
        let place = self.in_epoch(of, epoch)?.journal.place(seq.min(MAX_SEQ));
        let select = "SELECT line, subtree FROM records WHERE place = ?";
        self.read(|sql| one(sql, select, [place], |row| Ok((row.get(0)?, Hash(row.get(1)?)))))
    }

    /// Gives `each` the `seq` and line of every record after `after_seq`, or of one run's. Verifies nothing.
    pub fn records(
        &self,
        of: &IdentityInfo,
        after_seq: u64,
        run: Option<RunId>,
        mut each: impl FnMut(u64, &str) -> Result<()>,
    ) -> Result<()> {
        self.read(|sql| {
            let mut places = places_after(of, after_seq);
            if let Some(run) = run {
                let Some(span) = runs::places(sql, run)? else { return Ok(()) };
                // A run may have begun, and even ended, in an earlier epoch.
                let start = if after_seq == 0 { span.start() } else { places.start().max(span.start()) };
                places = *start..=*places.end().min(span.end());
            }
            scan(sql, places, run, |record| each(record.seq, &String::from_utf8_lossy(record.line)))
        })
    }

    /// Writes the journal and its checkpoint as JSON Lines, and returns the number of records.
    pub fn export(&self, of: &IdentityInfo, out: &mut impl Write) -> Result<u64> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        let mut records = 0;
        let head = self.read(|sql| {
            scan(sql, places_after(of, 0), None, |record| {
                records += 1;
                let written = out.write_all(record.line).and_then(|()| out.write_all(b"\n"));
                written.because(Reason::FileUnwritable, EXPORTING)
            })?;
            head_line(sql, of)
        })?;
        // If a power cut could still undo these records, the checkpoint would be evidence of a fork.
        self.sync()?;
        writeln!(out, "{head}").and_then(|()| out.flush()).because(Reason::FileUnwritable, EXPORTING)?;
        Ok(records)
    }

    /// Verifies one snapshot of the journal as its export would be, and the hashes stored beside it.
    pub fn verify(&self, of: &IdentityInfo, expect: Expect) -> Result<Verified> {
        self.verify_with(of, expect, |_| {})
    }

    /// The same, and shows `each` the very lines that are verified.
    pub fn verify_with(
        &self,
        of: &IdentityInfo,
        expect: Expect,
        mut each: impl FnMut(&[u8]),
    ) -> Result<Verified> {
        let mut verifier = Verifier::new(expect);
        let mut wrong_subtree = None;
        self.read(|sql| {
            scan(sql, places_after(of, 0), None, |record| {
                each(record.line);
                if verifier.feed(record.line)?.is_some_and(|subtree| subtree.0 != record.subtree) {
                    wrong_subtree.get_or_insert(record.seq);
                }
                Ok(())
            })?;
            verifier.feed(head_line(sql, of)?.to_string().as_bytes())
        })?;
        let verified = verifier.finish()?;
        if verified.signer != of.id {
            let message = format!("the signer is {}, but `{}` is {}", verified.signer, of.name, of.id);
            return Err(Reason::SignerMismatch.error(message));
        }
        wrong_subtree.map_or(Ok(verified), |seq| {
            Err(Reason::JournalDamaged
                .error(format!("the tree hash stored beside record {seq} is wrong"))
                .hint("The records are intact. Keep them with `proxenos audit export`."))
        })
    }
}

fn places_after(of: &IdentityInfo, seq: u64) -> RangeInclusive<u64> {
    of.journal.place(seq.min(MAX_SEQ)) + 1..=of.journal.place(MAX_SEQ)
}

fn scan(
    sql: &Connection,
    places: RangeInclusive<u64>,
    run: Option<RunId>,
    mut each: impl FnMut(Stored) -> Result<()>,
) -> Result<()> {
    const QUERY: &str = "SELECT place, line, subtree FROM records
        WHERE place BETWEEN ?1 AND ?2 AND (?3 IS NULL OR run = ?3) ORDER BY place";
    let mut query = sql.prepare_cached(QUERY).map_err(sql_error)?;
    let mut rows =
        query.query((places.start(), places.end(), run.map(|run| run.to_string()))).map_err(sql_error)?;
    while let Some(row) = rows.next().map_err(sql_error)? {
        each(stored(row).map_err(sql_error)?)?;
    }
    Ok(())
}

fn stored<'a>(row: &'a rusqlite::Row) -> rusqlite::Result<Stored<'a>> {
    let seq = row.get::<_, u64>(0)? & MAX_SEQ;
    Ok(Stored { seq, line: row.get_ref(1)?.as_bytes()?, subtree: row.get_ref(2)?.as_bytes()? })
}

fn head_line(sql: &Connection, of: &IdentityInfo) -> Result<HeadLine> {
    let select = "SELECT checkpoint, last FROM journals WHERE number = ?";
    let (checkpoint, last): (String, _) = one(sql, select, [of.journal.0], |row| row.try_into())?
        .ok_or_else(|| Reason::JournalCut.error(format!("the journal of `{}` has no checkpoint", of.name)))?;
    let mut history = identity::history(sql, &of.name)?;
    // An earlier epoch was closed by the key of its time.
    if identity::get(sql, &of.name)?.journal != of.journal {
        history = history.until_key(|key| Checkpoint::open(&checkpoint, key).is_some()).unwrap_or(history);
    }
    let cosignatures = witness::cosignatures(sql, of, &checkpoint)?;
    Ok(HeadLine::new(checkpoint, history.events().to_vec(), Hash(last)).with(cosignatures))
}
