//! One task of a `model` skill: a run with no program, whose one action is a call through the model gate.

use std::sync::Arc;
use std::time::Duration;

use proxenos_action::{Actions, Ending, Given, Setting, Start};
use proxenos_model::{Dialogue, ModelGate};
use proxenos_policy::{Chat, Egress, Isolation, Model};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::{Identity, Store};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, timeout};

use crate::operator::{Inbox, Message, doorbell};
use crate::{Caller, child, gates};

/// How long a call that was called off is still read, so that it may cost its price and not its hold.
const READ_ON: Duration = Duration::from_secs(2);

/// A task for a skill's model.
pub struct Question<'a> {
    /// The model, and the policy of its calls.
    pub chat: &'a Chat,
    /// Whose variables hold the key.
    pub caller: &'a Caller,
    /// What the model is shown.
    pub dialogue: Dialogue,
}

/// How a question went.
pub struct Answer {
    /// What the model said.
    pub text: Result<String>,
    /// If not, the model's server certainly heard nothing.
    pub was_sent: bool,
}

impl Question<'_> {
    /// Fails if `chat` cannot be called from here.
    pub fn check(chat: &Chat, caller: &Caller) -> Result<()> {
        let api = api(chat)?;
        gates::key_of(api, caller)?;
        if chat.policy.spending.is_capped() { ModelGate::check_price(api, &chat.model) } else { Ok(()) }
    }

    /// Records the run and sees it through, or ends it on `stop`. After an error nothing was sent.
    pub async fn ask(
        self,
        store: Store,
        identity: Identity,
        stop: impl Future<Output = Error>,
    ) -> Result<Answer> {
        let Question { chat, caller, dialogue } = self;
        let api = api(chat)?;
        let key = gates::key_of(api, caller)?;
        let upstream = gates::upstream(&api.url, &chat.policy.sandbox.network, &caller.dialer());

        let liveness = store.claim_run()?;
        let doorbell = doorbell(&liveness)?;
        let ((_control, operator), (notify, notices)) = (child::unattended(), unbounded_channel());
        let setting =
            Setting { store, identity, run: liveness.run(), policy: chat.policy.clone(), notices: notify };
        let (actions, _started) = Actions::begin(setting, Vec::new(), start(chat, api)).await?;
        let (actions, began) = (Arc::new(actions), Instant::now());

        let call = async {
            let gate = ModelGate::new(actions.clone(), api, key, upstream.clone())?;
            let text = tokio::select! {
                biased;
                error = stop => Err(error),
                text = gate.chat(chat, &dialogue) => text,
                error = stopped(Inbox { operator, doorbell, notices }) => Err(error),
            };
            let _ = timeout(READ_ON, gate.finish()).await;
            text
        };
        let text = call.await;
        let cause = actions.aborted().or_else(|| text.as_ref().err().cloned());
        let ending = Ending {
            exit_code: Some(cause.is_some().into()),
            reason: cause.map(|cause| cause.reason),
            duration: Some(began.elapsed()),
        };
        let text = actions.end(ending).await.and(text);
        Ok(Answer { text, was_sent: !upstream.is_untouched() })
    }
}

fn api(chat: &Chat) -> Result<&Model> {
    chat.policy.models.first().ok_or(Reason::ModelNotAllowed.into())
}

/// Returns when the operator stops the run.
async fn stopped(mut inbox: Inbox) -> Error {
    while !matches!(inbox.next().await, Message::Control(_)) {}
    Reason::Stopped.into()
}

fn start(chat: &Chat, api: &Model) -> Start {
    let policy = &chat.policy;
    Start {
        program: chat.model.clone(),
        parent: None,
        backend: "model",
        isolation_required: None,
        isolation_accepted: None,
        image: None,
        image_id: None,
        image_digest: None,
        monitor: None,
        emulated: None,
        isolation_achieved: Isolation::None,
        credentials_granted: Vec::new(),
        egress: Egress::None.to_string(),
        allowed_hosts: Vec::new(),
        write: Vec::new(),
        read: Vec::new(),
        deny: Vec::new(),
        models: vec![api.provider],
        servers: Vec::new(),
        peers: Vec::new(),
        delegation_to: Vec::new(),
        max_per_run_usd: policy.spending.per_run,
        max_per_day_usd: policy.spending.per_day,
        max_per_month_usd: policy.spending.per_month,
        memory_mb: None,
        max_duration_seconds: policy.time_limit.map(|limit| limit.as_secs_f64()),
        given: Given::default(),
    }
}
