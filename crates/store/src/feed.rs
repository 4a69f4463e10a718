//! All of a home's journals, for a reader that follows them in batches.

use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;
use proxenos_proto::name::Name;

use crate::journal::{JournalId, MAX_SEQ};
use crate::query::{all, one};
use crate::{Store, parsed, sql_error};

/// One journal, and where it ended when it was listed.
#[derive(Debug, Clone)]
pub struct JournalEnd {
    /// Whose it is, in this home.
    pub name: Name,
    /// The same, everywhere.
    pub id: AgentId,
    /// Which of that identity's journals it is.
    pub epoch: u32,
    /// The `seq` of its last record.
    pub last: u64,
    journal: JournalId,
}

impl Store {
    /// Every epoch of every identity, the earlier ones first. Reads no private key.
    pub fn journal_ends(&self) -> Result<Vec<JournalEnd>> {
        let journals = "SELECT name, id, epoch, number FROM journals JOIN identities ON name = identity
            ORDER BY name, epoch";
        let last = "SELECT place FROM records WHERE place BETWEEN ? AND ? ORDER BY place DESC LIMIT 1";
        self.read(|sql| {
            let ended = |(name, id, epoch, number)| {
                let journal = JournalId(number);
                let place = one(sql, last, [journal.place(1), journal.place(MAX_SEQ)], |row| row.get(0))?;
                Ok(JournalEnd { name, id, epoch, last: place.unwrap_or(0_u64) & MAX_SEQ, journal })
            };
            let found = all(sql, journals, [], |row| {
                Ok((parsed(row, 0)?, parsed(row, 1)?, row.get(2)?, row.get(3)?))
            });
            found?.into_iter().map(ended).collect()
        })
    }

    /// Gives `each` the `seq` and line of the records after `after_seq`, until it returns false. Verifies nothing.
    pub fn lines(
        &self,
        of: &JournalEnd,
        after_seq: u64,
        mut each: impl FnMut(u64, &str) -> bool,
    ) -> Result<()> {
        let select = "SELECT place, line FROM records WHERE place > ? AND place <= ? ORDER BY place";
        let places = [after_seq.min(MAX_SEQ), of.last].map(|seq| of.journal.place(seq));
        let mut scan = |sql: &rusqlite::Connection| -> rusqlite::Result<()> {
            let mut query = sql.prepare_cached(select)?;
            let mut rows = query.query(places)?;
            while let Some(row) = rows.next()?
                && each(
                    row.get::<_, u64>(0)? & MAX_SEQ,
                    &String::from_utf8_lossy(row.get_ref(1)?.as_bytes()?),
                )
            {}
            Ok(())
        };
        self.read(|sql| scan(sql).map_err(sql_error))
    }
}
