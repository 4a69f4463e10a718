//! One hub on each database: its rate beside Redis's, with more mail stored, and its memory for waiting agents.
//!
//! The hub's crate has this as an example too, so it uses nothing of the other groups.

#[path = "../../../tests/e2e/harness/agent.rs"]
#[allow(dead_code, clippy::unwrap_used, reason = "it is the tests' own")]
mod agent;
#[path = "../../../tests/e2e/harness/postgres.rs"]
#[allow(dead_code, clippy::unwrap_used, reason = "it is the tests' own")]
mod postgres;
mod redis;
mod served;
mod traffic;

use std::process::Command;
use std::time::{Duration, Instant};

use proxenos_proto::hub::MAX_WAIT_SECONDS;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use self::postgres::Postgres;
use self::served::Served;
use self::traffic::Traffic;
use crate::Result;
use crate::report::{Goal, figure, medians, verdict};

const ROUNDS: usize = 3;
const ENVELOPE_BYTES: usize = 4096;
const ENVELOPES: u32 = 6400;
const IN_FLIGHT: u32 = 64;
const FEW: u32 = 6400;
const MANY: u32 = 10 * FEW;
const WAITING: u32 = 10_000;

/// `serve` gives a command that acts as `hub serve --open --json`, with an admin listener.
pub fn measure(serve: fn() -> Command) -> Result {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    rates(&runtime, "SQLite", [Served::start(serve(), None)?, Served::start(serve(), None)?])?;
    waiting(Served::start(serve(), None)?)?;
    let on_postgres = || Served::start(serve(), Some(Postgres::start().ok_or("it needs PostgreSQL")?));
    rates(&runtime, "PostgreSQL", [on_postgres()?, on_postgres()?])
}

fn rates(runtime: &Runtime, database: &str, [small, large]: [Served; 2]) -> Result {
    let mut few = runtime.block_on(Traffic::to(&small.url, FEW))?;
    let mut many = runtime.block_on(Traffic::to(&large.url, MANY))?;
    let before = small.cpu_seconds()?;
    let [with_few, with_many, peer] = medians(
        ROUNDS,
        [&mut || runtime.block_on(few.rate()), &mut || runtime.block_on(many.rate()), &mut redis::rate],
    )?;
    let cpu = (small.cpu_seconds()? - before) / (f64::from(ENVELOPES) * ROUNDS as f64);
    figure("Redis, syncing each write: pushed and popped", peer, "a second");
    let name = format!("envelopes a second on {database}, {FEW} stored");
    match database {
        "SQLite" => verdict(&name, with_few, Goal::AtLeast(3000.0)),
        _ => figure(&name, with_few, ""),
    }
    figure("the hub's own CPU for each", cpu * 1e6, "µs");
    figure(&format!("the rate with {MANY} stored"), with_many, "a second");
    // Two runs of one hub differ by about this much.
    verdict("ratio", with_many / with_few, Goal::AtLeast(0.9));
    Ok(())
}

fn waiting(hub: Served) -> Result {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(traffic::wait_for_mail(&hub.url, WAITING))?;
    let began = Instant::now();
    // At any moment a few are between one request and the next.
    while hub.gauge("waiting_agents")? < f64::from(WAITING) * 0.99 {
        if began.elapsed() > Duration::from_secs(120) {
            return Err("the agents did not all get to wait".into());
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    let before = hub.cpu_seconds()?;
    // In this time each agent asks once more.
    std::thread::sleep(Duration::from_secs(MAX_WAIT_SECONDS.into()));
    verdict(&format!("peak MiB with {WAITING} waiting agents"), hub.peak_mib()?, Goal::AtMost(300.0));
    figure("CPU for one wait in vain", (hub.cpu_seconds()? - before) / f64::from(WAITING) * 1e6, "µs");
    Ok(())
}
