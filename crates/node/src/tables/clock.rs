//! What each identity knows of the time.

use std::fs;
use std::sync::OnceLock;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::Result;
use proxenos_store::Tx;
use proxenos_store::rusqlite::Connection;
use rustix::time::{ClockId, clock_gettime};

use super::{from_json, one, to_json};
use crate::retention::{Clock, Doubt, Opinions, Reading, Stamp};
use crate::{Agent, random};

/// The clock as it is now, without asking anyone.
pub fn peek(sql: &Connection, agent: &Agent) -> Result<Clock> {
    Ok(Clock::at(stored(sql, agent)?, reading(), &Opinions::default()))
}

/// Why it is not believed. There is nothing to doubt before it is first needed.
pub fn doubt(sql: &Connection, agent: &Agent) -> Result<Option<Doubt>> {
    Ok(stored(sql, agent)?.and_then(|clock| Clock::at(Some(clock), reading(), &Opinions::default()).doubt))
}

/// Brings the clock up to date.
pub fn set(tx: &Tx, agent: &Agent, opinions: &Opinions) -> Result<Clock> {
    let clock = Clock::at(stored(tx.sql(), agent)?, reading(), opinions);
    save(tx, agent, &clock).map(|()| clock)
}

/// The stamp for a task that ends now.
pub fn stamp(tx: &Tx, agent: &Agent) -> Result<Stamp> {
    let before = stored(tx.sql(), agent)?;
    let clock = Clock::at(before.clone(), reading(), &Opinions::default());
    if !before.is_some_and(|before| before.shares_boot(&clock)) {
        save(tx, agent, &clock)?;
    }
    Ok(clock.stamp())
}

fn stored(sql: &Connection, agent: &Agent) -> Result<Option<Clock>> {
    let select = "SELECT clock FROM clocks WHERE identity = ?";
    one(sql, select, [agent.name()], |row| row.get::<_, String>(0))?.map(from_json).transpose()
}

fn save(tx: &Tx, agent: &Agent, clock: &Clock) -> Result<()> {
    tx.execute("INSERT OR REPLACE INTO clocks VALUES (?, ?)", (agent.name(), to_json(clock)?)).map(drop)
}

fn reading() -> Reading {
    static BOOT: OnceLock<String> = OnceLock::new();
    let boot = BOOT.get_or_init(|| {
        // Each time namespace has an uptime of its own.
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        // Where the kernel does not say, only the time that this process sees passing counts.
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap_or_else(|_| format!("{} {:?}", std::process::id(), random::<16>()));
        id.split_whitespace().chain(offsets.split_whitespace()).collect::<Vec<_>>().join(" ")
    });
    let uptime = clock_gettime(ClockId::Boottime);
    let uptime = SignedDuration::from_secs(uptime.tv_sec) + SignedDuration::from_nanos(uptime.tv_nsec);
    Reading { wall: Timestamp::now(), boot: boot.clone(), uptime }
}
