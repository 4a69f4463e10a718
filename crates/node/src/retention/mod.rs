//! Erasing tasks that ended long ago, and the keys that open them. `docs/retention.md` has the rules.
//!
//! Each step is a small transaction that leaves in the store what remains to be done. So any process may
//! prune at any time, and the next one finishes what a crash cut short.

mod clock;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use proxenos_proto::wire::{Day, LIFETIME, SKEW};
use proxenos_proto::{Because, Reason, Result};
use proxenos_run::skill::Workspace;
use proxenos_store::rusqlite::Connection;
use proxenos_store::settings::Retention;
use proxenos_store::{Durability, Purpose, Tx};
use serde::Serialize;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub use self::clock::{Clock, Doubt, Opinions, Reading, Stamp};
use crate::Agent;
use crate::control::Seat;
use crate::events::Record;
use crate::tables::{self, expiry, wrapping};

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Senders use a day's key for an hour past its day, by their own clocks.
const KEY_GRACE: SignedDuration = SignedDuration::from_mins(75);
/// Far longer than a request stays good, so that none is taken twice.
const STUB_TIME: SignedDuration = SignedDuration::from_hours(30 * 24);
const HUB_PATIENCE: Duration = Duration::from_secs(15);

/// What came of pruning.
#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    /// How many tasks expired.
    pub tasks: usize,
    /// How many keys of tasks were erased.
    pub keys: usize,
    /// Why only time that is seen to pass counts.
    pub paused: Option<Doubt>,
}

impl Agent {
    /// Erases what has expired. With `is_vouched_for`, the operator says that the machine's clock is right.
    pub async fn prune(&self, is_vouched_for: bool) -> Result<Pruned> {
        let pruned = self.prune_with(is_vouched_for, None).await?;
        // Closed approvals leave their arguments there too.
        self.store.empty_wal().map(|()| pruned)
    }

    /// Removes the files of skills and commands that died. The seat shows that no skill is running.
    pub fn sweep(&self, _seat: &Seat) {
        Workspace::sweep(self.store.home(), &self.id().base32());
        self.files.sweep();
    }

    /// How long the content of its tasks is kept.
    pub fn retention(&self) -> Result<Retention> {
        Ok(self.store.settings(&self.identity.info().name)?.retention)
    }

    /// Why its clock is not believed, as of the last word from its hubs.
    pub fn doubt(&self) -> Result<Option<Doubt>> {
        self.store.read(|sql| tables::clock::doubt(sql, self))
    }

    /// When a task's content will expire, if it has ended.
    pub(crate) fn expiry(&self, sql: &Connection, task: i64) -> Result<Option<Timestamp>> {
        let Some(ended) = expiry::end_of(sql, task)? else { return Ok(None) };
        let Some(kept) = self.kept()? else { return Ok(None) };
        Ok(match ended {
            Stamp::Dated(time) => dated(time, kept),
            Stamp::Counted(_) => tables::clock::peek(sql, self)?.date(ended).checked_add(counted(kept)).ok(),
        })
    }

    /// `drained` is a time by which all of its mailboxes had been emptied.
    pub(crate) async fn prune_with(
        &self,
        is_vouched_for: bool,
        drained: Option<Timestamp>,
    ) -> Result<Pruned> {
        let may_ask = !is_vouched_for && !self.has_moved();
        let hubs = if may_ask { self.present_hubs()? } else { Vec::new() };
        let ask = |hub: crate::Hub| async move {
            let time = timeout(HUB_PATIENCE, self.client(&hub).time()).await;
            (hub.url, time.ok().and_then(Result::ok))
        };
        let (opinions, agent) =
            (Opinions { hubs: join_all(hubs.into_iter().map(ask)).await, is_vouched_for }, self.clone());
        let erased = spawn_blocking(move || agent.erase(opinions, drained)).await;
        erased.because(Reason::NodeUnavailable, "pruning was cut short")?
    }

    fn erase(&self, opinions: Opinions, drained: Option<Timestamp>) -> Result<Pruned> {
        let clock = self.step(move |tx, agent| {
            if opinions.is_vouched_for {
                agent.record_unless_moved(tx, &Record::ClockVouchedFor {})?;
            }
            tables::clock::set(tx, agent, &opinions)
        })?;
        self.repeat(|tx, agent| expiry::date(tx, agent))?;
        let (now, kept) = (clock.earliest(), self.kept()?);
        // A day's key opens the requests of that day. It goes once no mailbox can hold a letter for it, and at
        // the latest when those letters or their tasks have expired.
        let safe = drained.unwrap_or_default().min(now).max(now - kept.unwrap_or(LIFETIME).min(LIFETIME));
        self.vault.erase_before(Purpose::Mail, Day::of(safe - KEY_GRACE))?;

        let mut tasks = 0;
        for limit in kept.into_iter().flat_map(|kept| limits(&clock, kept)) {
            tasks += self.repeat(move |tx, agent| {
                let count = expiry::expire(tx, agent, limit)?;
                if count > 0 {
                    agent.record_unless_moved(tx, &Record::TasksExpired { count })?;
                }
                Ok(count)
            })?;
        }
        let keys = self.erase_retired_keys()?;
        self.remove_expired_files()?;
        self.repeat(move |tx, agent| expiry::forget(tx, agent, now - STUB_TIME))?;
        Ok(Pruned { tasks, keys, paused: clock.doubt })
    }

    /// Returns how many.
    fn erase_retired_keys(&self) -> Result<usize> {
        let retired = self.store.read(|sql| wrapping::retired(sql, self))?;
        if retired.is_empty() {
            return Ok(0);
        }
        for &key in &retired {
            self.repeat(move |tx, agent| wrapping::vacate(tx, agent, key))?;
        }
        // A power cut must not bring back a row whose key is gone, whichever process moved it.
        self.write(|_, _| Ok(())).wait()?;
        // This also gives the readers of such rows a moment to finish.
        self.store.empty_wal()?;
        self.vault.erase(Purpose::Tasks, |Day(key)| retired.contains(&key))?;
        let noted = self.write(move |tx, agent| {
            let mut count = 0;
            for key in retired {
                count += usize::from(wrapping::forget(tx, agent, key)?);
            }
            if count > 0 {
                agent.record_unless_moved(tx, &Record::KeysErased { count })?;
            }
            Ok(count)
        });
        noted.wait()
    }

    fn remove_expired_files(&self) -> Result<()> {
        loop {
            let directories = self.store.read(|sql| expiry::directories(sql, self))?;
            if directories.is_empty() {
                return Ok(());
            }
            directories.iter().try_for_each(|&directory| self.files.remove(directory))?;
            self.step(|tx, agent| {
                directories.into_iter().try_for_each(|directory| expiry::note_removed(tx, agent, directory))
            })?;
        }
    }

    /// The journal of an identity that was exported goes on elsewhere, and a record here would fork it.
    fn record_unless_moved(&self, tx: &mut Tx, record: &Record) -> Result<()> {
        if self.has_moved() { Ok(()) } else { self.record(tx, record).map(drop) }
    }

    fn has_moved(&self) -> bool {
        self.store.has_moved(self.identity.info())
    }

    fn kept(&self) -> Result<Option<SignedDuration>> {
        Ok(match self.retention()? {
            Retention::Days(days) => Some(SignedDuration::from_hours(24 * i64::from(days))),
            Retention::Forever => None,
        })
    }

    /// Runs `job` until it finds nothing to do, and sums what it did.
    fn repeat(
        &self,
        job: impl FnOnce(&mut Tx, &Agent) -> Result<usize> + Clone + Send + 'static,
    ) -> Result<usize> {
        let mut total = 0;
        loop {
            match self.step(job.clone())? {
                0 => return Ok(total),
                count => total += count,
            }
        }
    }

    fn step<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Tx, &Agent) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let agent = self.clone();
        self.store.write(Durability::Committed, move |tx| job(tx, &agent)).wait()
    }
}

/// Tasks that ended before these stamps have expired. A day's tasks go together, with that day's mail key.
fn limits(clock: &Clock, kept: SignedDuration) -> [Stamp; 2] {
    let first_kept = Day::of(clock.earliest() - kept - KEY_GRACE);
    [Stamp::Dated(first_kept.end() - DAY - SKEW), Stamp::Counted(clock.passed - counted(kept))]
}

/// When a task that ended at `time` expires.
fn dated(time: Timestamp, kept: SignedDuration) -> Option<Timestamp> {
    Day::of(time.checked_add(SKEW).ok()?).end().checked_add(kept + KEY_GRACE).ok()
}

/// How long a task with no date is kept: as long as if it had ended at the start of a day.
fn counted(kept: SignedDuration) -> SignedDuration {
    kept + DAY + SKEW + KEY_GRACE
}
