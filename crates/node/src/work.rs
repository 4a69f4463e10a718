//! Has a skill do a task: in a fresh sandbox, once, and only after its start is on disk.

use std::sync::Arc;

use proxenos_policy::{Policy, Skill};
use proxenos_proto::wire::{Artifact, Body, Effect, Entry, Part, Role, Sandboxed, State};
use proxenos_proto::{Error, Reason, Result};
use proxenos_run::skill::{Finished, Job, PreparedJob, Stdout, Workspace};

use crate::backoff::Backoff;
use crate::driver::{Live, RETRY};
use crate::machine::{Event, Task};
use crate::tables::entries;
use crate::tables::papers::Papers;
use crate::transfer::off_thread;
use crate::{Files, Node, Service, Setup, view};

/// How a turn of work ended.
#[derive(Clone)]
struct Report {
    event: Event,
    sandbox: Option<Sandboxed>,
    trouble: Option<String>,
}

impl Node {
    pub(crate) async fn work(self: &Arc<Self>, live: &Live) -> Result<()> {
        live.until(Task::is_ready).await;
        let service = self.service();
        let skill = live.head.skill.as_deref().and_then(|id| service.policy.skill_for(Some(id)));
        let Some((skill, policy)) = skill.and_then(|skill| Some((skill, skill.policy()?))) else {
            return self.apply(live, Event::Abort(Reason::SkillNotFound)).await;
        };
        let turn = async {
            let place = service.places[&skill.id].acquire().await;
            self.caught_up().await;
            place
        };
        let _place = tokio::select! {
            biased;
            () = self.closing() => std::future::pending().await,
            _ = live.until(|task| !task.is_ready()) => return Ok(()),
            place = turn => place,
        };
        if !Arc::ptr_eq(&service, &self.service()) {
            return Ok(());
        }
        match Box::pin(self.run(live, &service, skill, policy)).await? {
            Some(report) => self.report(live, report).await,
            None => Ok(()),
        }
    }

    /// `None` if the task was no longer ready.
    async fn run(
        self: &Arc<Self>,
        live: &Live,
        service: &Service,
        skill: &Skill,
        policy: &Arc<Policy>,
    ) -> Result<Option<Report>> {
        let Some(given) = Some(live.task()).filter(Task::is_ready).map(|task| task.exchange.read) else {
            return Ok(None);
        };
        let agent = &self.agent;
        let asked =
            agent.store.read(|sql| entries::read(sql, &live.head, Role::Requester, 1..=given).collect())?;
        // The sandbox is built while the start is synced.
        let (workspace, job) = match self.prepare(live, service, skill, policy, asked).await {
            Ok(prepared) => prepared,
            Err(error) if error.reason == Reason::FileUnavailable => {
                return Ok(Some(Report::of(Event::Abort(error.reason), error)));
            }
            Err(error) => return Ok(Some(Report::of(Event::Abort(Reason::SkillUnavailable), error))),
        };
        match self.apply(live, Event::Started(given)).await {
            Err(error) if error.reason == Reason::TaskEnded => return Ok(None),
            started => started?,
        }
        let stop = async {
            tokio::select! {
                () = self.closing() => {}
                _ = live.until(|task| task.provider().is_some_and(|side| side.stop.is_some())) => {}
            }
        };
        let finished = match job.run(agent.store.clone(), agent.identity.clone(), stop).await {
            Ok(finished) => finished,
            Err(error) if error.reason == Reason::Stopped => {
                return Ok(Some(Report::of(Event::Interrupted, error)));
            }
            Err(error) => return Ok(Some(Report::of(not_started(), error))),
        };
        let policy = service.setup.as_ref().map(Setup::digest);
        let sandbox = policy.map(|policy| Sandboxed { policy, run: finished.outcome.run });
        let files = agent.files.clone();
        let report = off_thread(move || judge(finished, &workspace, &files)).await.unwrap_or_else(|error| {
            let status = Body::status(State::Failed, Some(Effect::Unverified), Some(Reason::FileUnavailable));
            Report::of(Event::Worked(status), error)
        });
        Ok(Some(Report { sandbox, ..report }))
    }

    async fn prepare(
        &self,
        live: &Live,
        service: &Service,
        skill: &Skill,
        policy: &Arc<Policy>,
        asked: Vec<Entry>,
    ) -> Result<(Workspace, PreparedJob)> {
        let (agent, head) = (&self.agent, &live.head);
        let mut workspace = Workspace::new(agent.store.home(), &agent.id().base32())?;
        let parts = || asked.iter().flat_map(|entry| entry.body.parts());
        let input = |part: &Part| {
            Some((part.filename.clone().unwrap_or_default(), agent.files.blob(head, part.file.as_ref()?)))
        };
        let inputs: Vec<_> = parts().filter_map(input).collect();
        if !inputs.is_empty() {
            workspace = off_thread(move || {
                inputs
                    .iter()
                    .try_for_each(|(name, blob)| blob.copy_to(workspace.create_input(name)?, |_| {}))?;
                Ok(workspace)
            })
            .await?;
        }
        let job = Job {
            policy: policy.clone(),
            caller: service.caller.clone(),
            stdin: view::text(parts()).unwrap_or_default().into_bytes(),
            variables: vec![
                ("PROXENOS_TASK".into(), head.id.to_string()),
                ("PROXENOS_PEER".into(), head.peer.to_string()),
            ],
            max_output_bytes: skill.quota.max_file_bytes,
        };
        let job = job.prepare(&workspace)?;
        Ok((workspace, job))
    }

    /// The work cannot be done again, so its outcome is offered to the store until that takes it.
    async fn report(self: &Arc<Self>, live: &Live, mut report: Report) -> Result<()> {
        let mut backoff = Backoff::up_to(RETRY);
        loop {
            let Report { event, sandbox, trouble } = report.clone();
            let amend = move |papers: &mut Papers| (papers.sandbox, papers.trouble) = (sandbox, trouble);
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

impl Report {
    fn of(event: Event, trouble: Error) -> Report {
        Report { event, sandbox: None, trouble: Some(trouble.message) }
    }
}

/// Only a program that ends by itself says what came of its work.
fn judge(finished: Finished, workspace: &Workspace, files: &Files) -> Result<Report> {
    let Finished { outcome, has_started, stdout, last_words } = finished;
    if let Some(error) = outcome.errors.into_iter().next() {
        let event = match error.reason {
            Reason::Stopped => Event::Interrupted,
            _ if !has_started => not_started(),
            reason => Event::Worked(Body::status(State::Failed, Some(Effect::Unverified), Some(reason))),
        };
        return Ok(Report::of(event, error));
    }
    let (mut parts, mut outputs) = (Vec::new(), workspace.outputs()?);
    match stdout {
        Stdout::Text(text) => parts.push(Part::text(text)),
        Stdout::File(file) => outputs.insert(0, ("stdout".into(), file)),
    }
    for (name, file) in outputs {
        parts.push(Part::file(name, files.stage(file, |_| {})?));
    }
    let (status, trouble) = match outcome.exit_code {
        0 => (Body::status(State::Completed, Some(Effect::Ok), None), None),
        code => (
            Body::status(State::Failed, Some(Effect::Failed), Some(Reason::SkillFailed)),
            Some(format!("it exited with code {code}: {last_words}")),
        ),
    };
    let artifacts = vec![Artifact { artifact_id: "result".into(), parts, ..Artifact::default() }];
    Ok(Report { event: Event::Worked(Body { artifacts, ..status }), sandbox: None, trouble })
}

fn not_started() -> Event {
    Event::Worked(Body::status(State::Rejected, Some(Effect::Unavailable), Some(Reason::SkillUnavailable)))
}
