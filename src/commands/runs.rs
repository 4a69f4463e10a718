//! `ps` and `stop`.

use std::time::{Duration, Instant};

use proxenos_proto::{Reason, Result};
use proxenos_store::{RunInfo, RunStatus};

use crate::context::Context;
use crate::output;

const RECENT: usize = 50;
/// A supervisor gives its program 5 seconds, and its connections one more.
const STOP_PATIENCE: Duration = Duration::from_secs(15);
const STOP_POLL: Duration = Duration::from_millis(10);

pub fn list(context: &Context, all: bool) -> Result<()> {
    let store = context.store()?;
    let mut runs = store.runs(false, if all { usize::MAX } else { RECENT })?;
    for active in store.runs(true, usize::MAX)? {
        if !runs.iter().any(|listed| listed.run == active.run) {
            runs.push(active);
        }
    }
    runs.retain(|info| all || info.parent.is_none());
    if context.json {
        return runs.iter().try_for_each(output::json);
    }
    let heading = ["RUN", "IDENTITY", "STATUS", "STARTED", "EXIT", "PROGRAM"];
    output::listing(heading, runs.iter().map(row))
}

pub fn stop(context: &Context, wanted: &str) -> Result<()> {
    let store = context.store()?;
    let RunInfo { run, status, .. } = store.find_run(wanted)?;
    if status != RunStatus::Running || !store.ring(run, proxenos_action::STOP)? {
        return Err(Reason::RunNotActive.error(format!("run {run} has already ended")));
    }
    let asked = Instant::now();
    while store.is_supervised(run)? {
        if asked.elapsed() > STOP_PATIENCE {
            let message = format!("the supervisor of run {run} does not answer");
            return Err(Reason::SandboxFailed
                .error(message)
                .hint("If it is suspended, it will stop once it is resumed."));
        }
        std::thread::sleep(STOP_POLL);
    }
    if context.json { output::json(&store.find_run(&run.to_string())?) } else { output::line(run) }
}

fn row(info: &RunInfo) -> [String; 6] {
    let status = match info.reason.filter(|_| info.status == RunStatus::Failed) {
        Some(reason) => format!("{} ({reason})", info.status),
        None => info.status.to_string(),
    };
    let exit_code = info.exit_code.map_or("-".into(), |code| code.to_string());
    [
        info.run.to_string(),
        info.identity.to_string(),
        status,
        format!("{:.0}", info.started),
        exit_code,
        info.program.clone(),
    ]
}
