//! Each page of the console, in a home with a million records and 100,000 tasks.

use std::fs;

use proxenos_proto::journal::Event;
use proxenos_proto::name::RunId;
use proxenos_store::{Durability, RunStatus, Store};
use serde::Serialize;

use crate::network::{Network, serving, text};
use crate::report::{Goal, figure, verdict};
use crate::rig::output_of;
use crate::{Result, journal, tasks};

const TASKS: usize = 100_000;
/// Each has five records.
const SHORT_RUNS: u64 = 100_000;
const LONG_RECORDS: u64 = 500_000;
const BATCH: u64 = 2000;
const ROUNDS: usize = 21;
const LONG: RunId = RunId(u64::MAX);

#[derive(Serialize)]
struct Step {
    #[serde(skip)]
    event: &'static str,
    host: &'static str,
    port: u16,
}

pub fn measure() -> Result {
    let network = Network::start(false)?;
    let (rig, store) = (&network.requester, Store::open(&network.requester.path("state"))?);
    tasks::fill(&network, TASKS)?;
    let quiet = store.claim_run()?;
    fill(&store, quiet.run())?;
    figure("records", journal::verified_records(rig)? as f64, "");

    let (console, greeting) = serving(&mut rig.proxenos(&["console"]))?;
    let curl = |report: &str, url: &str| {
        let flags = ["-sS", "--fail", "-b", "jar", "-c", "jar", "-o", "page", "-w", report, url];
        output_of(rig.command("curl").args(flags))
    };
    let inside = curl("%{redirect_url}", &text(&greeting, "url")?)?;
    let milliseconds = |page: &str| -> Result<f64> {
        Ok(curl("%{time_total}", &format!("{inside}{page}"))?.parse::<f64>()? * 1000.0)
    };
    let pages = [
        ("overview", String::new()),
        ("runs", "runs".into()),
        ("runs, far back", format!("runs?before={}", RunId(100))),
        ("a run with 500,000 records", format!("run?id={LONG}")),
        ("its tool calls, which are none", format!("run?id={LONG}&only=tools")),
        ("a run that has been quiet since", format!("run?id={}", quiet.run())),
        ("approvals", "approvals".into()),
        ("spend", "spend".into()),
        ("tasks", "tasks".into()),
        ("tasks, far back", "tasks?before=100".into()),
        ("a task", "task?id=last".into()),
        ("peers", "peers".into()),
        ("journal", "journal".into()),
    ];
    let is_verified = || -> Result<bool> {
        milliseconds("journal")?;
        let page = fs::read_to_string(rig.path("project/page"))?;
        if page.contains("does not verify") {
            return Err("the journal does not verify".into());
        }
        Ok(page.contains("Verified up to"))
    };
    let mut slowest = 0f64;
    while !is_verified()? {
        for (_, page) in &pages {
            slowest = slowest.max(milliseconds(page)?);
        }
    }
    verdict("slowest ms of any page, during verification", slowest, Goal::AtMost(200.0));
    for (name, page) in &pages {
        let mut samples = (0..ROUNDS).map(|_| milliseconds(page)).collect::<Result<Vec<_>>>()?;
        samples.sort_by(f64::total_cmp);
        figure(name, samples[ROUNDS / 2], "ms");
        verdict("  slowest", samples[ROUNDS - 1], Goal::AtMost(200.0));
    }
    figure("peak memory of the console", console.peak_mib()?, "MiB");
    Ok(())
}

/// Starts `quiet`, and then records many short runs and one long one.
fn fill(store: &Store, quiet: RunId) -> Result {
    const SPEND: &str = "INSERT INTO spend VALUES (?, date('now'), 'model', 'openai/small', 1000, 1)";
    let identity = store.identity(&Default::default())?;
    let step = |event| Step { event, host: "api.example.com", port: 443 };
    let record = |runs: Vec<RunId>, connections: u64, ends: bool| {
        let identity = identity.clone();
        let written = store.write(Durability::Committed, move |tx| {
            for run in runs {
                tx.start_run(&identity, run, None, "agent", &step("run_started"))?;
                for _ in 0..connections {
                    tx.append(&identity, Some(run), &step("network_allowed"))?;
                }
                if ends {
                    tx.execute(SPEND, [run.to_string()])?;
                    tx.end_run(&identity, run, RunStatus::Finished, Some(0), None, &step("run_finished"))?;
                }
            }
            Ok(())
        });
        written.wait()
    };
    record(vec![quiet], 0, false)?;
    for first in (0..SHORT_RUNS).step_by(BATCH as usize) {
        record((first..first + BATCH).map(RunId).collect(), 3, true)?;
    }
    // In one transaction, or a node would take it for abandoned.
    Ok(record(vec![LONG], LONG_RECORDS, true)?)
}

impl Event for Step {
    fn name(&self) -> &'static str {
        self.event
    }
}
