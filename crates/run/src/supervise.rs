//! The course of a run: prepared, recorded, started, watched, wound up, recorded again.

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use proxenos_action::{Actions, Ending, Permit, Refused, Setting, Start};
use proxenos_gate::egress::{EgressGate, Published};
use proxenos_inspect::Inspector;
use proxenos_policy::Policy;
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_sandbox::{Launched, Method, Mount, Preparing, Sandbox, Source};
use proxenos_stage::{Settled, Stage};
use proxenos_store::{Identity, Store};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, timeout};

use crate::backend::Backend;
use crate::gates::{self, Gates, NodeSocket};
use crate::guard::Guard;
use crate::operator::{Inbox, Message, Operator, doorbell};
use crate::servers::Servers;
use crate::watch::Watch;
use crate::{Caller, Plan, trust};

pub(crate) const EXIT_LIMIT: i32 = 124;
const EXIT_NOT_STARTED: i32 = 125;
/// How long calls may go on after the program before the operator is told, or is not kept waiting at all.
const BRIEF: Duration = Duration::from_secs(2);

/// A run whose sandbox is being built. Nothing is recorded yet, and nothing of the program runs.
pub struct Prepared {
    policy: Arc<Policy>,
    caller: Arc<Caller>,
    plan: Plan,
    sandbox: Preparing,
    stage: Option<Stage>,
    published: Vec<Published>,
    node: Option<NodeSocket>,
    backend: Backend,
    inspector: Option<Inspector>,
}

/// What a sandbox gets besides what its policy gives it.
#[derive(Default)]
pub(crate) struct Additions {
    pub mounts: Vec<Mount>,
    pub variables: Vec<(String, String)>,
    /// As in [`Limits`](proxenos_sandbox::Limits).
    pub removed_files: Option<(String, u64)>,
    /// An init that is already under way.
    pub launched: Option<Launched>,
}

/// How a run went.
#[derive(Debug)]
pub struct Outcome {
    /// Its id.
    pub run: RunId,
    /// The program's code, 124 if a limit ended it, or 125 if it could not start.
    pub exit_code: i32,
    /// If not, the program certainly did nothing.
    pub has_started: bool,
    /// What ended it, unless the program did, and whatever went wrong in closing it.
    pub errors: Vec<Error>,
    /// What it and its servers were refused.
    pub refused: Vec<Refused>,
    /// What became of its staged writes, if it had a stage.
    pub settled: Option<Settled>,
}

impl Prepared {
    /// Checks all that can be checked, and sets the sandbox building in the background.
    pub fn new(policy: Arc<Policy>, caller: Caller, stdio: [OwnedFd; 3]) -> Result<Prepared> {
        Prepared::with(policy, caller, stdio, Additions::default())
    }

    pub(crate) fn with(
        policy: Arc<Policy>,
        caller: Caller,
        stdio: [OwnedFd; 3],
        Additions { mounts, variables, removed_files, launched }: Additions,
    ) -> Result<Prepared> {
        if let Some(obstacle) = Plan::obstacles(&policy, &caller).into_iter().next() {
            return Err(obstacle);
        }
        let backend = Backend::find(&policy.sandbox, &caller)?;
        // It makes its namespaces while the plan is made, unless it must first learn its image's user.
        let is_plain = matches!(backend, Backend::Native) && policy.sandbox.image.is_none();
        let early = is_plain.then(|| launched.map_or_else(Launched::new, Ok)).transpose()?;
        let plan = Plan::new(&policy, &caller)?;
        let mut spec = plan.spec(&policy, &caller)?;
        let stage =
            plan.layout.manifest().map(|manifest| Stage::create(&caller.state, manifest)).transpose()?;
        for (root, upper, work) in stage.iter().flat_map(Stage::overlays) {
            let shared = Source::Host { path: root.into(), writable: true };
            let mounts = spec.mounts.iter_mut().filter(|mount| mount.source == shared);
            mounts
                .for_each(|mount| mount.source = Source::Staged { upper: upper.clone(), work: work.clone() });
        }
        spec.mounts.extend(mounts);
        spec.environment.extend(variables.into_iter().map(|(name, value)| (name, value.into())));
        spec.limits.removed_files = removed_files;
        let inspector = Inspector::new(&policy, |name| gates::secret(name, &caller))?;
        if let Some(inspector) = &inspector {
            trust::install(&mut spec, inspector.authority(), plan.image(), &caller);
        }
        let sandbox = backend.prepare(spec, plan.image(), &caller, stdio, early)?;
        let published =
            policy.sandbox.network.publish.iter().copied().map(Published::bind).collect::<Result<_>>()?;
        Ok(Prepared {
            policy,
            caller: Arc::new(caller),
            plan,
            sandbox,
            stage,
            published,
            node: None,
            backend,
            inspector,
        })
    }

    /// Gives it the way to its identity's node, which a policy that hires needs.
    #[must_use]
    pub fn hiring_through(self, node: NodeSocket) -> Prepared {
        Prepared { node: Some(node), ..self }
    }

    /// Records the run and sees it through. An error means that it was neither recorded nor started.
    pub async fn run(self, store: Store, identity: Identity, mut operator: Operator) -> Result<Outcome> {
        let Prepared { policy, caller, plan, sandbox, mut stage, published, node, backend, inspector } = self;
        store.warm_up(&identity);
        let liveness = store.claim_run()?;
        let doorbell = doorbell(&liveness)?;
        let (mut sandbox, mut sockets) = tokio::select! {
            ready = sandbox.ready() => ready?,
            // A native one is ready at once, and its program gets the signal.
            () = operator.gives_up(), if !matches!(backend, Backend::Native) => {
                return Err(Reason::Stopped.error("the run was stopped before it began"));
            }
        };
        plan.warnings().iter().for_each(|warning| (operator.warn)(warning));
        if let Some(accepted) = policy.sandbox.accepted_isolation {
            let needed = policy.sandbox.isolation;
            (operator.warn)(&format!(
                "the policy needs `isolation: {needed}`, and `{accepted}` was accepted"
            ));
        }
        if sandbox.enforcement().memory == Some(Method::BestEffort) {
            (operator.warn)("no cgroup can be had here, so the memory limit is best effort");
        }

        let (run, start, (notify, notices)) =
            (liveness.run(), plan.start(&policy, &caller, &backend), unbounded_channel());
        let mut inbox = Inbox { operator, doorbell, notices };
        let dialer = caller.dialer();
        let setting = Setting {
            store: store.clone(),
            identity: identity.clone(),
            run,
            policy: policy.clone(),
            notices: notify,
        };
        let (actions, permit) =
            Actions::begin(setting, gates::webhooks(&policy, &caller, &dialer)?, start).await?;
        let (actions, began, guard) = (Arc::new(actions), Instant::now(), plan.layout.guard);
        let servers = Servers::new(store.clone(), identity, run, caller.clone(), actions.clone());

        let mut gates = Gates::default();
        let watched = async {
            let fronts = sockets.captured.split_off(sockets.captured.len() - plan.fronts.len());
            gates.open(&actions, &caller, &dialer, &servers, (run, node), fronts)?;
            let egress = EgressGate::start(
                actions.clone(),
                dialer.clone(),
                plan.capture,
                inspector,
                sockets,
                published,
            )
            .because(Reason::SandboxFailed, "cannot start the egress gate")?;
            stage.as_mut().map_or(Ok(()), |stage| stage.assign(run))?;
            start_program(permit, &mut sandbox, &guard).await?;
            let watch = Watch::new(
                &sandbox,
                &guard,
                stage.as_ref().map(Stage::meter),
                policy.time_limit.map(|limit| began + limit),
            );
            let end = watch.until_exit(&mut inbox, actions.questions()).await;
            egress.finish().await;
            Ok(end)
        };
        let watched = watched.await;
        let (disarmed, has_started) = (guard.disarm(), sandbox.may_have_started());

        let mut sandbox = Some(sandbox);
        if !gates.is_empty() {
            // Gives the terminal back before what may be a long wait.
            close(&mut sandbox).await;
            wind_up(gates, &mut inbox, matches!(watched, Ok((_, None)))).await;
        }
        let refused = [actions.refused(), servers.finish().await].concat();
        inbox.flush();
        let (exit_code, cause) =
            match watched.map(|(code, cause)| (code, cause.or_else(|| actions.aborted()))) {
                Ok((_, Some(cause))) if !matches!(cause.reason, Reason::Stopped | Reason::SandboxFailed) => {
                    (EXIT_LIMIT, Some(cause))
                }
                Ok(end) => end,
                Err(error) => (EXIT_NOT_STARTED, Some(error)),
            };
        let reason = cause.as_ref().map(|cause| cause.reason);
        let recorded =
            actions.end(Ending { exit_code: Some(exit_code), reason, duration: Some(began.elapsed()) });
        // The kernel takes the sandbox apart while the disk syncs.
        close(&mut sandbox).await;
        let (settled, unsettled) = match stage {
            Some(stage) => {
                settle(stage, store).await.map_or_else(|error| (None, Some(error)), |it| (Some(it), None))
            }
            None => (None, None),
        };
        let faults: Vec<_> = disarmed.into_iter().chain(unsettled).chain(recorded.await.err()).collect();
        // A run whose end is not in the journal does not count as a success.
        let exit_code = if exit_code == 0 && !faults.is_empty() { 1 } else { exit_code };
        Ok(Outcome {
            run,
            exit_code,
            has_started,
            errors: cause.into_iter().chain(faults).collect(),
            refused,
            settled,
        })
    }
}

async fn start_program(_: Permit<Start>, sandbox: &mut Sandbox, guard: &Guard) -> Result<()> {
    match guard.breach() {
        Some(breach) => Err(breach),
        None => sandbox.start().await,
    }
}

async fn settle(stage: Stage, store: Store) -> Result<Settled> {
    let settled = tokio::task::spawn_blocking(move || stage.settle(&store)).await;
    settled.because(Reason::StageFailed, "cannot settle the run's stage")?
}

async fn close(sandbox: &mut Option<Sandbox>) {
    if let Some(sandbox) = sandbox.take() {
        sandbox.close().await;
    }
}

/// Reads paid calls to their end, so that they cost their price and not their hold.
async fn wind_up(gates: Gates, inbox: &mut Inbox, may_take_long: bool) {
    let mut finished = pin!(gates.finish());
    if timeout(BRIEF, &mut finished).await.is_ok() || !may_take_long {
        return;
    }
    (inbox.operator.warn)(
        "the program left paid calls under way; waiting for their cost (Ctrl-C books their worst case)",
    );
    let interrupted = async {
        while !matches!(inbox.next().await, Message::Control(control) if control.is_interruption()) {}
    };
    tokio::select! {
        () = finished => {}
        () = interrupted => {}
    }
}
