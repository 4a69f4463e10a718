//! Has a skill's backend do a task: once, and only after its start is on disk.

mod a2a;
mod conversation;
#[cfg(feature = "devices")]
mod device;
mod model;
mod program;
mod server;
mod service;
mod turn;

use std::future::pending;
use std::sync::Arc;

use proxenos_policy::{Backend, Policy, Skill};
use proxenos_proto::name::Name;
use proxenos_proto::wire::{Body, Effect, Role, State};
use proxenos_proto::{Reason, Result};
use proxenos_run::Caller;
use proxenos_run::skill::{Job, Question, Server};
use proxenos_store::Store;
use proxenos_store::settings::Switch;

use self::turn::{Report, Turn};
use crate::backoff::Backoff;
use crate::driver::{Live, RETRY};
use crate::machine::{Event, Task};
use crate::tables::entries;
use crate::tables::papers::Papers;
use crate::{Node, Service};

/// The first reason for which `skill` cannot be served with `caller`'s variables, or else the warnings about it.
pub fn check_skill(skill: &Skill, caller: &Caller) -> Result<Vec<String>> {
    match &skill.backend {
        Backend::Run(policy) => return Job::check(policy, caller),
        Backend::Service(endpoint) | Backend::A2a(endpoint) => drop(Server::new(endpoint, caller)?),
        Backend::Model(chat) => Question::check(chat, caller)?,
        #[cfg(feature = "devices")]
        Backend::Device(declared) => drop(device::driver(declared, caller)?),
        #[cfg(not(feature = "devices"))]
        Backend::Device(_) => return Err(left_out()),
    }
    Ok(Vec::new())
}

/// Fails if `policy` has a device, and the home's settings turn devices off.
pub fn check_devices(store: &Store, policy: &Policy) -> Result<()> {
    match policy.skills.iter().find(|skill| matches!(skill.backend, Backend::Device(_))) {
        Some(skill) if store.settings(&Name::default())?.devices == Switch::Off => {
            Err(Reason::DevicesOff
                .error(format!("devices are turned off, and the skill `{}` has one", skill.id)))
        }
        _ => Ok(()),
    }
}

#[cfg(not(feature = "devices"))]
fn left_out() -> proxenos_proto::Error {
    let error = Reason::DevicesOff.error("this binary was built without devices");
    error.hint("Build it with the Cargo feature `devices`, or remove the skill.")
}

impl Node {
    pub(crate) async fn work(self: &Arc<Self>, live: &Live) -> Result<()> {
        let has_ended = |task: &Task| task.facts.state.is_final();
        let task = live.until(|task| task.is_ready() || has_ended(task) && task.provider().is_some()).await;
        let service = self.service();
        let skill = live.head.skill.as_deref().and_then(|id| service.policy.skill_for(Some(id)));
        if has_ended(&task) {
            if let Some(skill) = skill.filter(|skill| matches!(skill.backend, Backend::A2a(_))) {
                a2a::release(self, &live.head, &service, skill)?;
            }
            return pending().await;
        }
        let Some(skill) = skill else {
            return self.apply(live, Event::Abort(Reason::SkillNotFound)).await;
        };
        let turn = async {
            let place = service.places[&skill.id].acquire().await;
            self.caught_up().await;
            self.check_original().await.map(|()| place)
        };
        let _place = tokio::select! {
            biased;
            () = self.closing() => pending().await,
            _ = live.until(|task| !task.is_ready()) => return Ok(()),
            place = turn => place?,
        };
        if !Arc::ptr_eq(&service, &self.service()) {
            return Ok(());
        }
        match self.take_turn(live, &service, skill).await {
            Ok(report) => self.report(live, report).await,
            Err(error) if error.reason == Reason::TaskEnded => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// After an error the work has not begun. It is `TaskEnded` if the task was no longer ready.
    async fn take_turn(self: &Arc<Self>, live: &Live, service: &Service, skill: &Skill) -> Result<Report> {
        let given = live.task().input().ok_or(Reason::TaskEnded)?;
        let asked = self
            .agent
            .store
            .read(|sql| entries::read(sql, &live.head, Role::Requester, 1..=given).collect())?;
        let turn = Turn { node: self, live, service, skill, asked };
        // Boxed, so that a task that only waits does not carry the state of every backend.
        match &skill.backend {
            Backend::Run(policy) => Box::pin(program::run(turn, policy)).await,
            Backend::Service(endpoint) => Box::pin(service::call(turn, endpoint)).await,
            Backend::A2a(endpoint) => Box::pin(a2a::hand_over(turn, endpoint)).await,
            Backend::Model(chat) => Box::pin(model::ask(turn, chat)).await,
            #[cfg(feature = "devices")]
            Backend::Device(declared) => Box::pin(device::operate(turn, declared)).await,
            #[cfg(not(feature = "devices"))]
            Backend::Device(_) => Ok(Report::refusal(left_out())),
        }
    }

    /// The work cannot be done again, so its outcome is offered to the store until that takes it.
    async fn report(self: &Arc<Self>, live: &Live, mut report: Report) -> Result<()> {
        let mut backoff = Backoff::up_to(RETRY);
        loop {
            let Report { event, sandbox, trouble, remote } = report.clone();
            let amend = move |papers: &mut Papers| {
                (papers.sandbox, papers.trouble) = (sandbox, trouble);
                papers.remote = remote.or(papers.remote.take());
            };
            match self.apply_with(live, event, Some(amend)).await {
                Ok(()) => return Ok(()),
                Err(error) if matches!(error.reason, Reason::MessageTooLarge | Reason::FilesTooLarge) => {
                    report.event = Event::Worked(Body::status(
                        State::Failed,
                        Some(Effect::Unverified),
                        Some(error.reason),
                    ));
                }
                Err(error) => (self.log)(&format!("task {}: {error}", live.head.id)),
            }
            tokio::time::sleep(backoff.next()).await;
        }
    }
}
