//! Posting a task's events to a webhook: in order, at least once, and across restarts.

use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use proxenos_a2a::{Event, legacy};
use proxenos_net::{Dialer, Upstream};
use proxenos_node::Dossier;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::Durability;
use proxenos_store::query::{all, one};
use tokio::time::{Instant, sleep, timeout};

use super::Interface;
use super::dialect::to_json;
use super::render::{Extent, Piece, Renderer};
use super::stream::Cursor;
use super::webhooks::Webhook;

const ATTEMPT_TIME: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A webhook that takes nothing for this long is given up.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// A webhook that is still owed something.
struct Owed {
    task: String,
    sealed: Vec<u8>,
    told: u32,
}

impl Interface {
    pub(super) fn resume_pushing(self: &Arc<Self>) {
        let (agent, select) =
            (&self.node.agent, "SELECT number FROM a2a_webhooks WHERE identity = ? AND told NOT NULL");
        match agent.store.read(|sql| all(sql, select, [agent.name()], |row| row.get(0))) {
            Ok(numbers) => {
                numbers.into_iter().for_each(|number| drop(tokio::spawn(self.clone().push(number))))
            }
            Err(error) => (self.node.log)(&format!("push notifications cannot be taken up: {error}")),
        }
    }

    /// Serves the webhook in row `number`, until it has had the task's end or is removed.
    pub(super) async fn push(self: Arc<Self>, number: i64) {
        let (mut gone, mut refreshes) = (self.webhook_gone.subscribe(), self.node.refreshes());
        let Ok(Some(owed)) = self.owed(number) else { return };
        let removed = async {
            while !matches!(self.owed(number), Ok(None)) {
                tokio::select! {
                    _ = gone.changed() => {}
                    _ = refreshes.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = removed => {}
            outcome = self.serve_webhook(number, &owed) => if let Err(error) = outcome {
                (self.node.log)(&format!("task {}: its push notifications have stopped: {error}", owed.task));
            }
        }
    }

    async fn serve_webhook(&self, number: i64, owed: &Owed) -> Result<()> {
        let task = self.node.session(None)?.follow(&owed.task)?;
        let mut dossier = task.dossier()?;
        let webhook = Webhook::open(&dossier, &owed.sealed)?;
        // It is on this machine, so no proxy applies.
        let (dialer, target) = (Dialer::new(|_| None).into(), &webhook.url.target);
        let server = Upstream::new(dialer, webhook.url.is_tls(), target.clone(), target.clone());
        let mut cursor = Cursor { told: owed.told as usize, has_price: false, is_over: false };
        while !cursor.is_over {
            let Some(pieces) = cursor.next(&dossier) else {
                task.advance(&mut dossier).await?;
                continue;
            };
            for piece in pieces {
                if let Err(error) = self.insist(&server, &webhook, &dossier, piece).await {
                    return self.note(number, None).await.and(Err(error));
                }
            }
            self.note(number, (!cursor.is_over).then_some(cursor.told as u32)).await?;
        }
        Ok(())
    }

    async fn insist(
        &self,
        server: &Upstream,
        webhook: &Webhook,
        dossier: &Dossier,
        piece: Piece,
    ) -> Result<()> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match self.post(server, webhook, dossier, piece).await {
                Err(_) if began.elapsed() < PATIENCE => sleep(pause).await,
                outcome => return outcome,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// The body is made anew each time, so that it takes no room between attempts.
    async fn post(
        &self,
        server: &Upstream,
        webhook: &Webhook,
        dossier: &Dossier,
        piece: Piece,
    ) -> Result<()> {
        let whole = |shown: Renderer| {
            let task = shown.task(Extent { history: None, has_artifacts: true });
            to_json(&legacy::Event::new(Event::Task(task), false))
        };
        let body = if webhook.is_legacy {
            self.room.show(dossier, whole).await?
        } else {
            self.room.tell(dossier, piece, |event| to_json(&event)).await?
        };
        let mut request =
            Request::post(&webhook.url.uri).body(body).because(Reason::RequestMalformed, "the webhook")?;
        *request.headers_mut() = webhook.headers()?;
        let answer = timeout(ATTEMPT_TIME, server.send(request)).await;
        let answer = answer.because(Reason::UpstreamUnreachable, "the webhook is silent")?;
        match answer.map_err(|unanswered| unanswered.error)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Reason::ResponseInvalid.error(format!("the webhook answers {status}"))),
        }
    }

    fn owed(&self, number: i64) -> Result<Option<Owed>> {
        let select = "SELECT task, sealed, told FROM a2a_webhooks WHERE number = ? AND told NOT NULL";
        self.node.agent.store.read(|sql| {
            one(sql, select, [number], |row| {
                Ok(Owed { task: row.get(0)?, sealed: row.get(1)?, told: row.get(2)? })
            })
        })
    }

    /// If a power cut undoes this, an event is posted twice.
    async fn note(&self, number: i64, told: Option<u32>) -> Result<()> {
        let update = "UPDATE a2a_webhooks SET told = ? WHERE number = ?";
        self.node
            .agent
            .store
            .write(Durability::Committed, move |tx| tx.execute(update, (told, number)).map(drop))
            .await
    }
}
