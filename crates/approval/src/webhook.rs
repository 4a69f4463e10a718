//! Constle's webhook protocol: every webhook is notified, and the first is asked for a signed decision.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, StatusCode, Uri};
use jiff::Timestamp;
use proxenos_net::{Upstream, body};
use proxenos_proto::approval::{Decision, MAX_DECISION};
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::{Reason, Result};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Approval;
use crate::record::timeout_seconds;

const PATIENCE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);

/// Where questions are announced. Its URL is a secret, so no message quotes it.
#[derive(Clone)]
pub struct Webhook {
    /// The URL.
    pub uri: Uri,
    /// The client for its host.
    pub upstream: Upstream,
}

#[derive(Serialize)]
struct Notification<'a> {
    event: &'static str,
    run_id: Option<RunId>,
    agent_name: &'a Name,
    server: &'a str,
    tool: &'a str,
    arguments: &'a RawValue,
    timeout_seconds: u64,
    on_timeout: &'a str,
    triggered_at: Timestamp,
    /// Not `request_id`, by which receivers tell a decision request from a notification.
    approval_id: &'a str,
}

#[derive(Serialize)]
struct DecisionRequest<'a> {
    request_id: &'a str,
    agent_name: &'a Name,
    tool_call: ToolCall<'a>,
    subject_digest: &'a str,
    timestamp: Timestamp,
    run_id: Option<RunId>,
    approval_timeout_seconds: u64,
    timeout_at: Timestamp,
    on_timeout: &'a str,
}

#[derive(Serialize)]
struct ToolCall<'a> {
    name: &'a str,
    arguments: &'a RawValue,
}

/// Announces the question, and returns the first answer, unchecked. Without an approver none comes.
pub async fn consult(webhooks: &[Webhook], approval: &Approval) -> Decision {
    let Some(first) = webhooks.first() else { return pending().await };
    // Dropping the set ends them, so the queue's bounds hold for them too.
    let mut notifications = JoinSet::new();
    let notification = encode(&Notification::of(approval));
    for webhook in webhooks {
        let (webhook, body) = (webhook.clone(), notification.clone());
        notifications.spawn(async move { webhook.post(body).await });
    }
    if approval.approver_pubkey.is_none() {
        return pending().await;
    }
    tokio::select! {
        never = first.deliver(encode(&DecisionRequest::of(approval))) => match never {},
        decision = first.poll(&approval.id) => decision,
    }
}

impl Webhook {
    pub(crate) fn check(&self) -> Result<()> {
        let unusable = || Reason::NotEnforceable.error("a webhook's URL has no path to add to");
        self.decision_uri("id").map(drop).ok_or_else(|| unusable().hint("Give an http or https URL."))
    }

    async fn deliver(&self, request: Bytes) -> Infallible {
        while !self.post(request.clone()).await {
            sleep(INTERVAL).await;
        }
        pending().await
    }

    async fn poll(&self, id: &str) -> Decision {
        loop {
            if let Ok(Some(decision)) = timeout(PATIENCE, self.fetch(id)).await {
                return decision;
            }
            sleep(INTERVAL).await;
        }
    }

    /// Returns whether it was acknowledged.
    async fn post(&self, body: Bytes) -> bool {
        let request = Request::post(self.uri.clone()).header(CONTENT_TYPE, "application/json").body(body);
        let Ok(request) = request else { return false };
        let response = timeout(PATIENCE, self.upstream.send(request)).await;
        matches!(response, Ok(Ok(response)) if response.status().is_success())
    }

    /// Whatever goes wrong means "not yet".
    async fn fetch(&self, id: &str) -> Option<Decision> {
        let request = Request::get(self.decision_uri(id)?).body(Bytes::new()).ok()?;
        let response = self.upstream.send(request).await.ok().filter(|it| it.status() == StatusCode::OK)?;
        Decision::parse(&body::read_bounded(response.into_body(), MAX_DECISION).await.ok()?)
    }

    fn decision_uri(&self, id: &str) -> Option<Uri> {
        let query = self.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let path = format!("{}/{id}/decision{query}", self.uri.path().trim_end_matches('/'));
        let mut parts = self.uri.clone().into_parts();
        parts.path_and_query = Some(path.parse().ok()?);
        Uri::from_parts(parts).ok()
    }
}

impl<'a> Notification<'a> {
    fn of(approval: &'a Approval) -> Self {
        Notification {
            event: "gate_triggered",
            run_id: approval.run,
            agent_name: &approval.identity,
            server: &approval.server,
            tool: &approval.subject,
            arguments: &approval.arguments,
            timeout_seconds: timeout_seconds(approval),
            on_timeout: &approval.on_timeout,
            triggered_at: approval.asked,
            approval_id: &approval.id,
        }
    }
}

impl<'a> DecisionRequest<'a> {
    fn of(approval: &'a Approval) -> Self {
        DecisionRequest {
            request_id: &approval.id,
            agent_name: &approval.identity,
            tool_call: ToolCall { name: &approval.subject, arguments: &approval.arguments },
            subject_digest: &approval.subject_digest,
            timestamp: approval.asked,
            run_id: approval.run,
            approval_timeout_seconds: timeout_seconds(approval),
            timeout_at: approval.expires,
            on_timeout: &approval.on_timeout,
        }
    }
}

fn encode(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).expect("a struct of strings and numbers is JSON").into()
}
