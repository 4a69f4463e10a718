//! Push notification configs: checking, storing and reading them.

use data_encoding::HEXLOWER;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use proxenos_a2a::{ErrorKind, PushConfig, PushConfigRef};
use proxenos_node::{Dossier, Followed};
use proxenos_proto::host::Host;
use proxenos_proto::merkle::Hash;
use proxenos_proto::url::Url;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::Durability;
use proxenos_store::query::all;
use proxenos_store::rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::access::Record;
use super::dialect::{A2A_JSON, JSON, to_json};
use super::operations::Endpoint;
use super::refusal::Refusal;

const MAX_PER_TASK: usize = 8;
const MAX_BYTES: usize = 16 << 10;
const TOKEN_HEADER: HeaderName = HeaderName::from_static("x-a2a-notification-token");

/// A config that has been checked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub config: PushConfig,
    pub url: Url,
    /// Whether its client speaks 0.3, in which each notification is the whole task.
    pub is_legacy: bool,
}

impl Webhook {
    pub fn open(dossier: &Dossier, sealed: &[u8]) -> Result<Webhook> {
        serde_json::from_slice(&dossier.unseal(sealed)?)
            .because(Reason::StoreUnavailable, "reading a webhook")
    }

    pub fn headers(&self) -> Result<HeaderMap> {
        let authentication = self.config.authentication.as_ref();
        let authorization =
            authentication.and_then(|with| Some(format!("{} {}", with.scheme, with.credentials.as_ref()?)));
        let media_type = if self.is_legacy { JSON } else { A2A_JSON };
        let headers = [
            (CONTENT_TYPE, Some(media_type.into())),
            (AUTHORIZATION, authorization),
            (TOKEN_HEADER, self.config.token.clone()),
        ];
        let headers = headers
            .into_iter()
            .filter_map(|(name, value)| Some(HeaderValue::try_from(value?).map(|value| (name, value))));
        headers
            .collect::<Result<_, _>>()
            .because(Reason::RequestMalformed, "the webhook's token or credentials")
    }
}

impl Endpoint {
    pub async fn create_push(&self, config: PushConfig) -> Result<PushConfig, Refusal> {
        let webhook = self.check_webhook(config)?;
        let task = self.task(&webhook.config.task_id)?;
        let told = task.dossier()?.answers().len();
        Ok(self.add_webhook(&task, webhook, told).await?)
    }

    /// With no id, it is the task's first.
    pub fn get_push(&self, asked: &PushConfigRef) -> Result<PushConfig, Refusal> {
        let found = self
            .list_push(&asked.task_id)?
            .into_iter()
            .find(|config| asked.id.is_empty() || config.id == asked.id);
        Ok(found
            .ok_or_else(|| Reason::TaskNotFound.error("the task has no such push notification config"))?)
    }

    pub fn list_push(&self, task: &str) -> Result<Vec<PushConfig>, Refusal> {
        self.check_may_push()?;
        let (agent, dossier) = (self.session.agent(), self.task(task)?.dossier()?);
        let webhooks = agent.store.read(|sql| stored(sql, agent.name(), &dossier))?;
        Ok(webhooks.into_iter().map(|webhook| webhook.config).collect())
    }

    pub async fn delete_push(&self, asked: PushConfigRef) -> Result<(), Refusal> {
        self.check_may_push()?;
        let agent = self.session.agent();
        let key = (agent.name().to_owned(), self.task(&asked.task_id)?.id().to_string(), asked.id);
        let delete = "DELETE FROM a2a_webhooks WHERE identity = ? AND task = ? AND id = ?";
        agent.store.write(Durability::Synced, move |tx| tx.execute(delete, key)).await?;
        self.interface.webhook_gone.send_replace(());
        Ok(())
    }

    pub fn check_webhook(&self, mut config: PushConfig) -> Result<Webhook, Refusal> {
        self.check_may_push()?;
        if to_json(&config).len() > MAX_BYTES {
            return Err(Refusal::invalid(format!(
                "a push notification config has at most {MAX_BYTES} bytes"
            )));
        }
        let url: Url = config.url.parse().because(Reason::RequestMalformed, "the webhook")?;
        // A token is leave to hire one peer, and not to have the node post to any host.
        if !matches!(url.target.host, Host::Ip(ip) if ip.is_loopback())
            && url.target.host != Host::localhost()
        {
            return Err(Refusal::invalid("a webhook must be on this machine: localhost, 127.0.0.1 or [::1]"));
        }
        if config.id.is_empty() {
            // The same again, for a call that is repeated.
            config.id = HEXLOWER.encode(&Hash::of(&[config.url.as_bytes()]).0[..8]);
        }
        let webhook = Webhook { config, url, is_legacy: self.dialect.is_legacy() };
        webhook.headers()?;
        Ok(webhook)
    }

    /// Has all that follows the provider's first `told` entries posted to `webhook`, unless that is so already.
    pub async fn add_webhook(
        &self,
        task: &Followed,
        mut webhook: Webhook,
        told: usize,
    ) -> Result<PushConfig> {
        let (agent, id, peer, dossier) =
            (self.session.agent().clone(), task.id(), self.peer, task.dossier()?);
        webhook.config.task_id = id.to_string();
        let config = webhook.config.clone();
        let added = self.session.agent().store.write(Durability::Synced, move |tx| {
            let others = stored(tx.sql(), agent.name(), &dossier)?;
            if others.contains(&webhook) {
                return Ok(None);
            }
            if others.iter().filter(|other| other.config.id != webhook.config.id).count() >= MAX_PER_TASK {
                return Err(
                    Reason::RequestMalformed.error(format!("a task has at most {MAX_PER_TASK} webhooks"))
                );
            }
            tx.append(
                &agent.identity,
                None,
                &Record::WebhookSet { task: id, target: webhook.url.target.clone() },
            )?;
            let sealed = dossier.seal(&to_json(&webhook))?;
            let row =
                (agent.name(), id.to_string(), &webhook.config.id, peer.to_string(), sealed, told as u32);
            tx.execute("INSERT OR REPLACE INTO a2a_webhooks VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)?;
            Ok(Some(tx.sql().last_insert_rowid()))
        });
        // Apart from the caller, who may hang up between the commit and the start of the posting.
        let interface = self.interface.clone();
        let started = tokio::spawn(async move {
            if let Some(number) = added.await? {
                interface.webhook_gone.send_replace(());
                tokio::spawn(interface.push(number));
            }
            Ok(config)
        });
        started.await.because(Reason::NodeUnavailable, "the node is ending")?
    }

    fn check_may_push(&self) -> Result<(), Refusal> {
        if self.session.run().is_none() {
            return Ok(());
        }
        let error = Reason::PathNotAllowed.error("a webhook would be a way out of the sandbox");
        Err(Refusal::new(ErrorKind::PushNotificationNotSupported, error.hint("Stream the task, or poll it.")))
    }
}

fn stored(sql: &Connection, identity: &str, dossier: &Dossier) -> Result<Vec<Webhook>> {
    let select = "SELECT sealed FROM a2a_webhooks WHERE identity = ? AND task = ? ORDER BY number";
    let sealed: Vec<Vec<u8>> =
        all(sql, select, [identity, &dossier.outline().id.to_string()], |row| row.get(0))?;
    sealed.iter().map(|sealed| Webhook::open(dossier, sealed)).collect()
}
