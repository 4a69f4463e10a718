//! A run's first and last records, and the last one for a supervisor that could not write its own.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proxenos_approval::{Queue, Rules, Webhook};
use proxenos_policy::{Digest, HumanGates, Isolation};
use proxenos_proto::journal::Event;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result, locked};
use proxenos_store::{Durability, Identity, Pending, RunInfo, RunStatus, Store, Tx};
use serde::Serialize;

use crate::consent::Asker;
use crate::session::Session;
use crate::{Actions, Given, Permit, Refused, Setting, budget};

/// What to ring a supervisor with, to have it stop its run. That needs no record first.
pub const STOP: u8 = b's';

/// Starting a program, with all that it is given. Its arguments are content, and are left out.
#[derive(Debug, Serialize)]
pub struct Start {
    /// The program's name.
    pub program: String,
    /// The run that it is a server for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<RunId>,
    /// The kind of sandbox.
    pub backend: &'static str,
    /// What runs its virtual machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitor: Option<&'static str>,
    /// Whether that does without KVM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emulated: Option<bool>,
    /// How strong the sandbox is.
    pub isolation_achieved: Isolation,
    /// What the policy needs, if the operator accepted less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation_required: Option<Isolation>,
    /// What they accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation_accepted: Option<Isolation>,
    /// The name of its image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The digest of that image's configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_id: Option<Digest>,
    /// The digest of its manifest, or else the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<Digest>,
    /// The names of the host's variables that it gets.
    pub credentials_granted: Vec<String>,
    /// The egress mode.
    pub egress: String,
    /// The rules that allow hosts.
    pub allowed_hosts: Vec<String>,
    /// The host's paths that it can write.
    pub write: Vec<PathBuf>,
    /// The host's paths that it can read, besides the system's.
    pub read: Vec<PathBuf>,
    /// The paths that are hidden from it.
    pub deny: Vec<PathBuf>,
    /// The model APIs that it can call.
    pub models: Vec<proxenos_policy::Provider>,
    /// The MCP servers that it can call.
    pub servers: Vec<String>,
    /// The declared peers that it can call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<String>,
    /// Whom it may hire, as its policy names them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delegation_to: Vec<String>,
    /// Its own cap.
    pub max_per_run_usd: Option<Usd>,
    /// The cap on its identity's day.
    pub max_per_day_usd: Option<Usd>,
    /// The cap on its identity's month.
    pub max_per_month_usd: Option<Usd>,
    /// Its memory limit.
    pub memory_mb: Option<u64>,
    /// Its time limit.
    pub max_duration_seconds: Option<f64>,
    /// The rest of what it takes to repeat the run.
    #[serde(flatten)]
    pub given: Given,
}

/// How a run ended.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Ending {
    /// What `run` exits with. Nobody knows it for an interrupted run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// What ended it, unless the program did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// How long it lasted.
    #[serde(
        rename = "duration_ms",
        serialize_with = "milliseconds",
        skip_serializing_if = "Option::is_none"
    )]
    pub duration: Option<Duration>,
}

#[derive(Serialize)]
struct RefusalsCounted {
    count: u64,
}

impl Actions {
    /// Records the start of `run`, durably.
    pub async fn begin(
        setting: Setting,
        webhooks: Vec<Webhook>,
        start: Start,
    ) -> Result<(Actions, Permit<Start>)> {
        let (session, action) = (Session::new(setting), Arc::new(start));
        let Session { store, identity, run, policy, .. } = &*session;
        let approvals = |gates| -> Result<_> {
            let queue = Queue::new(store.clone(), identity.clone(), *run, gates, webhooks)?;
            Ok((Rules::compile(gates)?, Arc::new(queue)))
        };
        let asks = policy.sandbox.network.ask;
        let for_hosts = asks.then(|| HumanGates { approver: policy.approver(), ..HumanGates::default() });
        let approvals = policy.human_gates.as_ref().or(for_hosts.as_ref()).map(approvals).transpose()?;
        let hosts = approvals.as_ref().filter(|_| asks).map(|(_, queue)| {
            Asker::new(session.clone(), queue.clone(), action.given.directory.display().to_string())
        });
        let start = action.clone();
        session
            .write(Durability::Synced, move |tx, session| {
                tx.start_run(&session.identity, session.run, start.parent, &start.program, &*start)
            })
            .await?;
        Ok((Actions { session, approvals, hosts, refusals: Mutex::default() }, Permit { action, hold: None }))
    }

    /// Queues the run's last record at once. Awaiting the result tells whether it was written.
    pub fn end(&self, ending: Ending) -> Pending<()> {
        let count = locked(&self.refusals).unrecorded;
        self.session.write(Durability::Synced, move |tx, session| {
            if count > 0 {
                session.append(tx, &RefusalsCounted { count })?;
            }
            ending.close(tx, &session.identity, session.run)
        })
    }

    /// Each kind of refusal so far, in the order of first occurrence.
    pub fn refused(&self) -> Vec<Refused> {
        locked(&self.refusals).kinds.clone()
    }
}

/// Marks each run whose supervisor is gone as interrupted, in its own identity's journal.
pub fn record_abandoned_runs(store: &Store) -> Result<()> {
    record_abandoned_runs_of(store, |_| true)
}

/// The same, for the runs that are wanted.
pub fn record_abandoned_runs_of(store: &Store, is_wanted: impl Fn(&RunInfo) -> bool) -> Result<()> {
    let ending = Ending { exit_code: None, reason: Some(Reason::Interrupted), duration: None };
    let outcomes = store.abandoned_runs()?.into_iter().filter(is_wanted).map(|run| {
        let identity = store.identity(&run.identity)?;
        store.write(Durability::Committed, move |tx| ending.close(tx, &identity, run.run)).wait()
    });
    // One identity's trouble does not hold up the others.
    outcomes.collect::<Vec<_>>().into_iter().collect()
}

impl Ending {
    /// Closes all that `run` has open, and then the run itself.
    fn close(&self, tx: &mut Tx, identity: &Identity, run: RunId) -> Result<()> {
        proxenos_approval::close_run(tx, identity, run)?;
        budget::settle_all(tx, identity, run)?;
        tx.end_run(identity, run, self.status(), self.exit_code, self.reason, self).map(drop)
    }

    fn status(&self) -> RunStatus {
        match self.reason {
            None if self.exit_code == Some(0) => RunStatus::Finished,
            Some(Reason::Stopped) => RunStatus::Stopped,
            Some(Reason::Interrupted) => RunStatus::Interrupted,
            _ => RunStatus::Failed,
        }
    }
}

impl Event for Start {
    fn name(&self) -> &'static str {
        "run_started"
    }
}

impl Event for Ending {
    fn name(&self) -> &'static str {
        match self.reason {
            None => "run_finished",
            Some(
                Reason::TimeLimit
                | Reason::MemoryLimit
                | Reason::DiskLimit
                | Reason::ProcessLimit
                | Reason::CostAboveHold,
            ) => "terminated_by_limit",
            Some(Reason::Interrupted) => "run_interrupted",
            Some(_) => "run_failed",
        }
    }
}

impl Event for RefusalsCounted {
    fn name(&self) -> &'static str {
        "refusals_counted"
    }
}

fn milliseconds<S: serde::Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_millis()).serialize(serializer)
}
