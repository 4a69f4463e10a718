//! One turn of work, as every backend sees it, and the ways in which it can end.

use std::sync::Arc;

use proxenos_net::Unanswered;
use proxenos_policy::Skill;
use proxenos_proto::wire::{Artifact, Body, Effect, Entry, Part, Sandboxed, State};
use proxenos_proto::{Error, Reason, Result};
use tokio::time::{Duration, sleep};

use crate::driver::Live;
use crate::machine::{Event, Task};
use crate::tables::papers::Remote;
use crate::{Node, Service};

/// A task that is ready, and has its place.
pub struct Turn<'a> {
    pub node: &'a Arc<Node>,
    pub live: &'a Live,
    pub service: &'a Service,
    pub skill: &'a Skill,
    /// The requester's entries that the work is given, from the first.
    pub asked: Vec<Entry>,
}

/// How a turn ended.
#[derive(Clone)]
pub struct Report {
    pub event: Event,
    pub sandbox: Option<Sandboxed>,
    pub remote: Option<Remote>,
    /// For our operator alone.
    pub trouble: Option<String>,
}

impl Turn<'_> {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.asked.iter().flat_map(|entry| entry.body.parts())
    }

    /// For a backend that would otherwise work without them.
    pub fn check_no_files(&self) -> Result<()> {
        if self.parts().any(|part| part.file.is_some()) {
            return Err(Reason::InputUnsupported.error("the task has files, which this backend cannot take"));
        }
        Ok(())
    }

    /// Stores that the work begins. From then on the turn must end with a report.
    pub async fn begin(&self) -> Result<()> {
        self.node.apply(self.live, Event::Started(self.asked.last().map_or(0, |entry| entry.seq))).await
    }

    pub async fn called_off(&self) {
        tokio::select! {
            () = self.node.closing() => {}
            _ = self.live.until(|task| stop(task).is_some()) => {}
        }
    }

    /// Returns once the work is called off, or has taken `limit` since this call.
    pub fn halted(&self, limit: Duration) -> impl Future<Output = Error> {
        let time_is_up = sleep(limit);
        async move {
            tokio::select! {
                () = self.called_off() => Reason::Stopped.error("the task was called off"),
                () = time_is_up => Reason::TimeLimit.error(format!("it took more than {} s", limit.as_secs())),
            }
        }
    }

    /// The report on a call that gave no result. `SkillFailed` means that the backend itself said so.
    pub fn fell_short(&self, Unanswered { error, was_sent }: Unanswered) -> Report {
        let is_canceled = matches!(stop(&self.live.task()), Some(Reason::TaskCanceled | Reason::PeerDenied));
        match error.reason {
            Reason::Stopped if !was_sent && is_canceled => {
                Report::ending(State::Canceled, Effect::Unavailable, Reason::TaskCanceled, error)
            }
            Reason::Stopped if was_sent || self.skill.is_idempotent => Report::of(Event::Interrupted, error),
            _ if !was_sent => Report::not_started(error),
            Reason::SkillFailed => Report::failed(Vec::new(), error),
            Reason::TimeLimit | Reason::MessageTooLarge | Reason::FilesTooLarge => {
                Report::unverified(error.reason, error)
            }
            _ => Report::unverified(Reason::SkillUnanswered, error),
        }
    }
}

impl Report {
    pub fn of(event: Event, trouble: Error) -> Report {
        Report { event, sandbox: None, remote: None, trouble: Some(trouble.message) }
    }

    pub fn saying(body: Body) -> Report {
        Report { event: Event::Worked(body), sandbox: None, remote: None, trouble: None }
    }

    pub fn completed(parts: Vec<Part>) -> Report {
        Report::saying(with_result(Body::status(State::Completed, Some(Effect::Ok), None), parts))
    }

    /// The backend says that it tried, and failed.
    pub fn failed(parts: Vec<Part>, trouble: Error) -> Report {
        let status = Body::status(State::Failed, Some(Effect::Failed), Some(Reason::SkillFailed));
        Report::of(Event::Worked(with_result(status, parts)), trouble)
    }

    /// For a turn that has not begun. The requester is told the reason's code.
    pub fn refusal(error: Error) -> Report {
        Report::of(Event::Abort(error.reason), error)
    }

    /// For a turn that has begun, though the backend has heard nothing of it.
    pub fn not_started(trouble: Error) -> Report {
        Report::ending(State::Rejected, Effect::Unavailable, Reason::SkillUnavailable, trouble)
    }

    pub fn unverified(reason: Reason, trouble: Error) -> Report {
        Report::ending(State::Failed, Effect::Unverified, reason, trouble)
    }

    pub fn ending(state: State, effect: Effect, reason: Reason, trouble: Error) -> Report {
        Report::of(Event::Worked(Body::status(state, Some(effect), Some(reason))), trouble)
    }
}

fn stop(task: &Task) -> Option<Reason> {
    task.provider()?.stop
}

fn with_result(mut status: Body, parts: Vec<Part>) -> Body {
    if !parts.is_empty() {
        status.artifacts.push(Artifact::result(parts));
    }
    status
}
