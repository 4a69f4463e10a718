//! Starts a prepared run, watches it, and ends it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use proxenos_action::{Actions, Ending, Permit, Refused, STOP, Start};
use proxenos_gate::egress::{EgressGate, Published};
use proxenos_net::Dialer;
use proxenos_policy::Policy;
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_sandbox::{Event, Launched, Method, Preparing, Sandbox, Signal};
use proxenos_store::{Identity, Store};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use crate::guard::Guard;
use crate::{Caller, Plan};

/// From `SIGTERM` to `SIGKILL`.
const STOP_GRACE: Duration = Duration::from_secs(5);
const TIME_LIMIT_GRACE: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Where checks are all that keeps a limit.
const BEST_EFFORT_INTERVAL: Duration = Duration::from_millis(10);
const EXIT_LIMIT: i32 = 124;
const EXIT_NOT_STARTED: i32 = 125;

/// A run whose sandbox is being built. Nothing is recorded yet, and nothing of the program runs.
pub struct Prepared {
    policy: Arc<Policy>,
    plan: Plan,
    sandbox: Preparing,
    dialer: Dialer,
    published: Vec<Published>,
}

/// The run's ties to whoever started it.
pub struct Operator {
    /// What they ask for while it lasts.
    pub controls: UnboundedReceiver<Control>,
    /// Suspends the supervisor, and returns when it is resumed.
    pub suspend: fn(),
    /// Tells them of a weaker protection, before the program starts.
    pub warn: fn(&str),
}

/// What an operator can ask of a run.
#[derive(Debug, Clone, Copy)]
pub enum Control {
    /// Pass this signal on.
    Signal(Signal),
    /// Pass this signal on, and end the run if the program does not.
    Terminate(Signal),
    /// The terminal has a new size.
    Resize,
    /// Suspend the program, and then the supervisor.
    Suspend,
}

/// How a run went.
#[derive(Debug)]
pub struct Outcome {
    /// Its id.
    pub run: RunId,
    /// The program's code, 124 if a limit ended it, or 125 if it could not start.
    pub exit_code: i32,
    /// What ended it, unless the program did, and whatever went wrong in closing it.
    pub errors: Vec<Error>,
    /// What it was refused.
    pub refused: Vec<Refused>,
}

impl Prepared {
    /// Checks all that can be checked, and sets the sandbox building in the background.
    pub fn new(policy: Arc<Policy>, caller: &Caller, stdio: [OwnedFd; 3]) -> Result<Prepared> {
        if let Some(obstacle) = Plan::obstacles(&policy, caller).into_iter().next() {
            return Err(obstacle);
        }
        if policy.sandbox.command.is_empty() {
            return Err(Reason::CommandMissing.error("there is no command to run"));
        }
        let launched = Launched::new()?;
        let plan = Plan::new(&policy, caller)?;
        let sandbox = launched.prepare(plan.spec(&policy, caller)?, stdio)?;
        let published =
            policy.sandbox.network.publish.iter().copied().map(Published::bind).collect::<Result<_>>()?;
        let dialer = Dialer::new(|name| Some(caller.variable(name)?.to_string_lossy().into()));
        Ok(Prepared { policy, plan, sandbox, dialer, published })
    }

    /// Records the run and sees it through. An error means that it was neither recorded nor started.
    pub async fn run(self, store: Store, identity: Identity, mut operator: Operator) -> Result<Outcome> {
        let Prepared { policy, plan, sandbox, dialer, published } = self;
        store.warm_up(&identity);
        let liveness = store.claim_run()?;
        let doorbell = liveness.as_fd().try_clone_to_owned().and_then(proxenos_sandbox::watch);
        let doorbell = doorbell.because(Reason::SandboxFailed, "cannot listen for `stop`")?;
        let (mut sandbox, sockets) = sandbox.ready().await?;
        plan.warnings().iter().for_each(|warning| (operator.warn)(warning));
        if sandbox.enforcement().memory == Some(Method::BestEffort) {
            (operator.warn)("no cgroup can be had here, so the memory limit is best effort");
        }

        let (run, start) = (liveness.run(), plan.start(&policy));
        let (notices, _) = tokio::sync::mpsc::unbounded_channel();
        let (actions, permit) = Actions::begin(store, identity, run, policy.clone(), start, notices).await?;
        let (actions, began, guard) = (Arc::new(actions), Instant::now(), plan.layout.guard);
        let watched = async {
            let gate = EgressGate::start(actions.clone(), dialer, plan.capture, sockets, published)
                .because(Reason::SandboxFailed, "cannot start the egress gate")?;
            start_program(permit, &mut sandbox, &guard).await?;
            let deadline = policy.time_limit.map(|limit| began + limit);
            let end = Watch { sandbox: &sandbox, guard: &guard, cause: None, kill_at: None };
            let end = end.until_exit(deadline, &doorbell, &mut operator).await;
            gate.finish().await;
            Ok(end)
        };
        let (exit_code, cause) = watched.await.unwrap_or_else(|error| (EXIT_NOT_STARTED, Some(error)));

        let disarmed = guard.disarm();
        let reason = cause.as_ref().map(|cause| cause.reason);
        let recorded =
            actions.end(Ending { exit_code: Some(exit_code), reason, duration: Some(began.elapsed()) });
        // The kernel takes the sandbox apart while the disk syncs.
        drop(sandbox);
        let errors: Vec<_> = cause.into_iter().chain(disarmed.err()).chain(recorded.await.err()).collect();
        // A run whose end is not in the journal does not count as a success.
        let exit_code = if exit_code == 0 && errors.iter().any(|error| error.reason != Reason::Stopped) {
            1
        } else {
            exit_code
        };
        Ok(Outcome { run, exit_code, errors, refused: actions.refused() })
    }
}

async fn start_program(_: Permit<Start>, sandbox: &mut Sandbox, guard: &Guard) -> Result<()> {
    match guard.breach() {
        Some(breach) => Err(breach),
        None => sandbox.start().await,
    }
}

struct Watch<'a> {
    sandbox: &'a Sandbox,
    guard: &'a Guard,
    /// The first reason for which the run is being ended.
    cause: Option<Error>,
    kill_at: Option<Instant>,
}

impl Watch<'_> {
    async fn until_exit(
        mut self,
        mut deadline: Option<Instant>,
        doorbell: &AsyncFd<OwnedFd>,
        operator: &mut Operator,
    ) -> (i32, Option<Error>) {
        let (sandbox, alarm) = (self.sandbox, self.guard.alarm());
        let enforcement = sandbox.enforcement();
        let is_best_effort =
            [enforcement.memory, Some(enforcement.processes)].contains(&Some(Method::BestEffort));
        let interval = if is_best_effort { BEST_EFFORT_INTERVAL } else { CHECK_INTERVAL };
        let mut next_check = Instant::now() + interval;
        let code = loop {
            tokio::select! {
                event = sandbox.event() => match event {
                    Event::Exited(code) => break code,
                    Event::Suspended => sandbox.while_suspended(operator.suspend),
                },
                Some(control) = operator.controls.recv() => match control {
                    Control::Signal(signal) => sandbox.signal(signal),
                    Control::Terminate(signal) => self.end(Reason::Stopped.into(), signal, STOP_GRACE),
                    Control::Resize => sandbox.resize(),
                    Control::Suspend => sandbox.while_suspended(operator.suspend),
                },
                Ok(STOP) = ring(doorbell) => self.end(Reason::Stopped.into(), Signal::TERM, STOP_GRACE),
                () = at(deadline) => {
                    deadline = None;
                    self.end(Reason::TimeLimit.into(), Signal::TERM, TIME_LIMIT_GRACE);
                }
                () = at(self.kill_at) => {
                    self.kill_at = None;
                    sandbox.kill();
                }
                () = alarm.rung() => self.kill_for(self.guard.breach()),
                () = sleep_until(next_check) => {
                    let began = Instant::now();
                    self.check();
                    // Measuring many processes takes long, and may not crowd out the gates.
                    next_check = Instant::now() + interval.max(began.elapsed() * 4);
                }
            }
        };
        self.check();
        let is_limit = self.cause.as_ref().is_some_and(|cause| cause.reason != Reason::Stopped);
        (if is_limit { EXIT_LIMIT } else { code }, self.cause)
    }

    fn check(&mut self) {
        self.kill_for(self.guard.breach().or_else(|| self.sandbox.exceeded_limit().map(Error::from)));
    }

    fn kill_for(&mut self, cause: Option<Error>) {
        if let Some(cause) = cause {
            self.sandbox.kill();
            self.cause.get_or_insert(cause);
        }
    }

    fn end(&mut self, cause: Error, signal: Signal, grace: Duration) {
        self.sandbox.signal(signal);
        self.cause.get_or_insert(cause);
        self.kill_at = self.kill_at.into_iter().chain([Instant::now() + grace]).min();
    }
}

async fn ring(doorbell: &AsyncFd<OwnedFd>) -> std::io::Result<u8> {
    let mut byte = [0];
    doorbell.async_io(Interest::READABLE, |fifo| Ok(rustix::io::read(fifo, &mut byte)?)).await?;
    Ok(byte[0])
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => std::future::pending().await,
    }
}
