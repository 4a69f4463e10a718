//! Hosts that the policy leaves to a person: one question for each, and what was answered in this run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use proxenos_approval::hosts::{self, Scope};
use proxenos_approval::{Question, Queue};
use proxenos_proto::host::{Host, Target};
use proxenos_proto::{Because, Error, Reason, Result, locked};
use serde_json::json;
use serde_json::value::to_raw_value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::session::Session;

/// Well below the queue's own bound, so that hosts cannot crowd out tool calls.
const MAX_OPEN: usize = 16;

/// Proof that a person has allowed a host.
#[derive(Debug, Clone)]
pub struct Consent {
    pub(crate) host: Host,
    pub(crate) scope: Scope,
}

/// One run's questions about hosts. Dropping it withdraws those that are open.
pub(crate) struct Asker {
    session: Arc<Session>,
    queue: Arc<Queue>,
    /// What an approval for good is tied to.
    directory: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last question about each host.
    answers: HashMap<Host, Answer>,
    /// A question outlasts the connection that raised it, since a program that gives up tends to try again.
    open: JoinSet<()>,
}

/// `None` while the question is open.
type Answer = watch::Receiver<Option<Result<Scope>>>;

impl Asker {
    pub fn new(session: Arc<Session>, queue: Arc<Queue>, directory: String) -> Asker {
        Asker { session, queue, directory, state: Mutex::default() }
    }

    /// Waits for the answer about the host of `target`, and asks first if there is none that still holds.
    pub async fn consent(&self, target: &Target) -> Result<Consent> {
        let mut answer = self.answer_about(target)?;
        let answered = answer.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        let scope = answered.unwrap_or_else(|| Err(Reason::HostNotAllowed.into()))?;
        Ok(Consent { host: target.host.clone(), scope })
    }

    fn answer_about(&self, target: &Target) -> Result<Answer> {
        let mut state = locked(&self.state);
        if let Some(answer) = state.answers.get(&target.host).filter(|answer| still_holds(answer)) {
            return Ok(answer.clone());
        }
        if self.is_remembered(&target.host)? {
            return Ok(watch::channel(Some(Ok(Scope::Always))).1);
        }
        while state.open.try_join_next().is_some() {}
        if state.open.len() >= MAX_OPEN {
            return Err(too_many());
        }
        let (sender, answer) = watch::channel(None);
        let asking = self.ask(target)?;
        state.open.spawn(async move { drop(sender.send_replace(Some(asking.await))) });
        state.answers.retain(|_, answer| still_holds(answer));
        state.answers.insert(target.host.clone(), answer.clone());
        Ok(answer)
    }

    fn ask(&self, target: &Target) -> Result<impl Future<Output = Result<Scope>> + use<>> {
        let arguments = match self.session.policy.approver() {
            Some(_) => json!({ "port": target.port, "scope": Scope::Run }),
            None => json!({ "port": target.port }),
        };
        let arguments = to_raw_value(&arguments).because(Reason::RequestMalformed, target)?;
        let (queue, server, subject) = (self.queue.clone(), self.directory.clone(), target.host.to_string());
        Ok(async move {
            let question = Question {
                kind: hosts::KIND,
                server: &server,
                subject: &subject,
                arguments: Some(&arguments),
            };
            queue.ask_how_far(question).await
        })
    }

    /// What was remembered has no signature, so it counts for nothing where the policy names an approver.
    fn is_remembered(&self, host: &Host) -> Result<bool> {
        let Session { store, identity, policy, .. } = &*self.session;
        Ok(policy.approver().is_none()
            && hosts::is_remembered(store, &identity.info().name, &self.directory, host)?)
    }
}

/// Whether a new connection gets this answer too. One for good is read from the store each time instead, so
/// that forgetting it takes effect at once.
fn still_holds(answer: &Answer) -> bool {
    match &*answer.borrow() {
        None => true,
        Some(Ok(scope)) => *scope == Scope::Run,
        Some(Err(refusal)) => refusal.reason == Reason::ApprovalDenied,
    }
}

fn too_many() -> Error {
    Reason::GateFull
        .error(format!("{MAX_OPEN} hosts wait for an answer already"))
        .hint("Answer those first: `proxenos approvals` lists them.")
}
