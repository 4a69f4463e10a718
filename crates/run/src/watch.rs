//! Watches a running program, and ends it when its operator, a limit or a gate says so.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use proxenos_approval::Queue;
use proxenos_proto::{Error, Reason};
use proxenos_sandbox::{Event, Method, Sandbox, Signal};
use proxenos_stage::Meter;
use tokio::time::{Instant, sleep_until};

use crate::guard::Guard;
use crate::operator::{Control, Inbox, Message, Operator};
use crate::prompt;

/// From `SIGTERM` to `SIGKILL`.
const STOP_GRACE: Duration = Duration::from_secs(5);
const LIMIT_GRACE: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Where checks are all that keeps a limit.
const BEST_EFFORT_INTERVAL: Duration = Duration::from_millis(10);
/// Beyond these, the warnings that come during a prompt are dropped.
const MAX_HELD_WARNINGS: usize = 1000;

pub(crate) struct Watch<'a> {
    sandbox: &'a Sandbox,
    guard: &'a Guard,
    meter: Option<Meter>,
    deadline: Option<Instant>,
    /// The first reason for which the run is being ended.
    cause: Option<Error>,
    kill_at: Option<Instant>,
}

impl<'a> Watch<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        guard: &'a Guard,
        meter: Option<Meter>,
        deadline: Option<Instant>,
    ) -> Self {
        Watch { sandbox, guard, meter, deadline, cause: None, kill_at: None }
    }

    /// Returns the program's exit code, and why it was ended if it was.
    pub async fn until_exit(mut self, inbox: &mut Inbox, questions: Option<&Queue>) -> (i32, Option<Error>) {
        let (sandbox, alarm, suspend) = (self.sandbox, self.guard.alarm(), inbox.operator.suspend);
        let enforcement = sandbox.enforcement();
        let is_best_effort =
            [enforcement.memory, Some(enforcement.processes)].contains(&Some(Method::BestEffort));
        let interval = if is_best_effort { BEST_EFFORT_INTERVAL } else { CHECK_INTERVAL };
        let mut next_check = Instant::now() + interval;
        let Operator { tell, warn, interrupted, .. } = inbox.operator;
        let mut prompts = Box::pin(async {
            match questions {
                Some(questions) => prompt::serve(questions, sandbox, tell).await,
                None => pending().await,
            }
        });
        let mut outgrown = pin!(outgrown(self.meter.take()));
        // A warning would scroll or overdraw a prompt. The checks bring the loop round to show it afterwards.
        let mut held: Vec<String> = Vec::new();
        let code = loop {
            if !sandbox.is_prompting() {
                held.drain(..).for_each(|text| warn(&text));
            }
            let warn_or_hold = |text: String| {
                if held.is_empty() && !sandbox.is_prompting() {
                    warn(&text);
                } else if held.len() < MAX_HELD_WARNINGS {
                    held.push(text);
                }
            };
            tokio::select! {
                () = &mut prompts => unreachable!("prompts are served for ever"),
                event = sandbox.event() => match event {
                    Event::Exited(code) => break code,
                    Event::Interrupted { was_typed } => {
                        interrupted(was_typed);
                        break 128 + Signal::INT.as_raw();
                    }
                    Event::Suspended => sandbox.while_suspended(|| suspend(true)),
                },
                message = inbox.next_with(warn_or_hold) => match message {
                    Message::Control(Control::Signal(signal)) => sandbox.signal(signal),
                    Message::Control(Control::Terminate(signal)) => self.end(Reason::Stopped.into(), signal, STOP_GRACE),
                    Message::Control(Control::Cancel) => self.end(Reason::Stopped.into(), Signal::TERM, LIMIT_GRACE),
                    Message::Control(Control::Kill(reason)) => self.kill_for(Some(reason.into())),
                    Message::Control(Control::Resize) => sandbox.resize(),
                    Message::Control(Control::Suspend) => sandbox.while_suspended(|| suspend(false)),
                    Message::Abort(cause) => self.end(cause, Signal::TERM, LIMIT_GRACE),
                    Message::Wake => questions.into_iter().for_each(Queue::wake),
                },
                () = at(self.deadline) => {
                    self.deadline = None;
                    self.end(Reason::TimeLimit.into(), Signal::TERM, LIMIT_GRACE);
                }
                () = at(self.kill_at) => {
                    self.kill_at = None;
                    sandbox.kill();
                }
                cause = &mut outgrown, if self.cause.is_none() => self.kill_for(Some(cause)),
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
        drop(prompts);
        // The relay's thread is still taking the last prompt off the screen.
        let patience = Instant::now() + LIMIT_GRACE;
        while sandbox.is_prompting() && Instant::now() < patience {
            sleep_until(Instant::now() + BEST_EFFORT_INTERVAL).await;
        }
        held.iter().for_each(|text| warn(text));
        (code, self.cause.or_else(|| sandbox.failure()))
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

/// Returns once more is staged than may be.
async fn outgrown(meter: Option<Meter>) -> Error {
    let Some(meter) = meter else { return pending().await };
    let mut pause = CHECK_INTERVAL;
    loop {
        sleep_until(Instant::now() + pause).await;
        let (began, meter) = (Instant::now(), meter.clone());
        if matches!(tokio::task::spawn_blocking(move || meter.is_exceeded()).await, Ok(true)) {
            return Reason::DiskLimit.error("the run staged more than its limit");
        }
        // Measuring many files takes long, and may have only a small share of a core.
        pause = CHECK_INTERVAL.max(began.elapsed() * 20);
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => pending().await,
    }
}
