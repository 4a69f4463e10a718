//! Reading the end of a journal, or of a run's records, in time that does not grow with the journal.

use proxenos_proto::Result;
use proxenos_proto::name::RunId;

use crate::database::sql_error;
use crate::journal::MAX_SEQ;
use crate::query::one;
use crate::{IdentityInfo, Store, runs};

/// No index leads from a run to its records, since each commit would pay for it. So one look ends after this many.
const MOST_SEARCHED: usize = 100_000;

/// Which records to read, going back in time.
#[derive(Debug, Clone, Copy)]
pub struct Stretch {
    /// Only those of this run.
    pub run: Option<RunId>,
    /// Where to go on: the `next` of an earlier excerpt.
    pub from: Option<u64>,
    /// At most so many.
    pub limit: usize,
}

/// Records, unverified.
#[derive(Debug, Clone, Default)]
pub struct Excerpt {
    /// Their lines, the newest first.
    pub lines: Vec<String>,
    /// Where to go on, unless all have been searched. There may be more even if `lines` is empty.
    pub next: Option<u64>,
}

impl Store {
    /// The newest records of `stretch` whose lines are wanted.
    pub fn excerpt(
        &self,
        of: &IdentityInfo,
        Stretch { run, from, limit }: Stretch,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Excerpt> {
        const QUERY: &str = "SELECT place, iif(?3 IS NULL OR run = ?3, line, NULL) FROM records
            WHERE place BETWEEN ?1 AND ?2 ORDER BY place DESC";
        self.read(|sql| {
            let whole = of.journal.place(1)..=of.journal.place(MAX_SEQ);
            let places = run.map_or(Ok(Some(whole.clone())), |run| runs::places(sql, run))?;
            let Some(places) = places else { return Ok(Excerpt::default()) };
            let last = from.unwrap_or(u64::MAX).min(*places.end()).min(*whole.end());
            let read = || -> rusqlite::Result<Excerpt> {
                let mut query = sql.prepare_cached(QUERY)?;
                let mut rows = query.query((places.start(), last, run.map(|run| run.to_string())))?;
                let (mut lines, mut searched) = (Vec::new(), 0);
                while let Some(row) = rows.next()? {
                    let line = row.get_ref(1)?.as_bytes_or_null()?.map(String::from_utf8_lossy);
                    let line = line.filter(|line| is_wanted(line));
                    if searched == MOST_SEARCHED || (line.is_some() && lines.len() == limit) {
                        return Ok(Excerpt { lines, next: Some(row.get(0)?) });
                    }
                    lines.extend(line.map(Into::into));
                    searched += 1;
                }
                Ok(Excerpt { lines, next: None })
            };
            read().map_err(sql_error)
        })
    }

    /// The line that records the start of `run`.
    pub fn first_record(&self, run: RunId) -> Result<Option<String>> {
        let select = "SELECT line FROM runs JOIN records ON place = first_place WHERE runs.run = ?";
        self.read(|sql| one(sql, select, [run.to_string()], |row| row.get(0)))
    }
}
