//! Receipts across a change of key: the provider proves that they are older, and the requester asks it to.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use proxenos_proto::bytes::Id;
use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Letter, Precedence, Receipt, Role};
use proxenos_proto::{Reason, Result};
use proxenos_store::Tx;
use tokio::time::{sleep, timeout};

use crate::failover::Turn;
use crate::link::Link;
use crate::tables::papers;
use crate::tables::tasks::{self, Head, Snapshot};
use crate::{Agent, Node, pins};

/// How long an export waits for hubs, and then for the provider.
const HUB_PATIENCE: Duration = Duration::from_secs(3);
const PROVIDER_PATIENCE: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_millis(50);

impl Agent {
    /// Whether `task` is one that we sent, whose receipt needs a proof that we lack. The hubs are asked.
    pub async fn lacks_proof(&self, task: Id) -> Result<bool> {
        let found = self.store.read(|sql| {
            let Some(Snapshot { head, .. }) = tasks::by_id(sql, self, task, Role::Requester)? else {
                return Ok(None);
            };
            Ok(Some((papers::read(sql, &head)?, pins::history(sql, self, head.peer)?)))
        })?;
        let Some((papers, Some(pinned))) = found else { return Ok(false) };
        let (Some(receipt), None) = (papers.receipt, papers.proof) else { return Ok(false) };
        let (key, held) = (receipt.unchecked()?.key, self.histories_at_hubs(pinned.id()).await?);
        Ok(held.iter().chain([&pinned]).any(|history| history.retirement(key).is_some()))
    }

    /// The proof for a receipt of ours, if its key has been replaced.
    pub(crate) fn prove(&self, receipt: &Signed<Receipt>) -> Option<Precedence> {
        let signer = self.identity.signer();
        signer.history.changed()?;
        Precedence::find(receipt, &signer.history, |epoch, seq| {
            self.store.record(&signer.info, epoch, seq).ok()?
        })
    }

    async fn histories_at_hubs(&self, peer: AgentId) -> Result<Vec<History>> {
        let clients = self.clients()?;
        let answers =
            join_all(clients.iter().map(|client| timeout(HUB_PATIENCE, client.history(peer)))).await;
        Ok(answers.into_iter().flatten().flatten().collect())
    }
}

impl Node {
    /// Asks the provider of `task` for the proof of its receipt, and waits a while for it.
    pub(crate) async fn fetch_proof(self: &Arc<Self>, task: Id) -> Result<()> {
        let agent = &self.agent;
        let Snapshot { head, task } = agent
            .store
            .read(|sql| tasks::by_id(sql, agent, task, Role::Requester))?
            .ok_or(Reason::TaskNotFound)?;
        for history in agent.histories_at_hubs(head.peer).await? {
            self.learn(&history).await?;
        }
        let fetch = async {
            self.caught_up().await;
            Box::pin(self.post(&head, &task, task.exchange.proof_letter(), Turn::Same)).await?;
            while agent.store.read(|sql| papers::read(sql, &head))?.proof.is_none() {
                sleep(RECHECK).await;
            }
            Ok(())
        };
        let silence =
            || Reason::ReceiptUnproven.error("the provider has replaced its key, and has sent no proof");
        timeout(PROVIDER_PATIENCE, fetch).await.unwrap_or_else(|_| Err(silence()))
    }

    /// Answers a request for a proof. Nothing is stored, so this works however long ago the task ended.
    pub(crate) fn send_proof(self: &Arc<Self>, link: &Link, Snapshot { head, task }: Snapshot) {
        let Ok(place) = link.refusals_waiting.clone().try_acquire_owned() else { return };
        let node = self.clone();
        tokio::spawn(async move {
            let _ = node.post(&head, &task, task.exchange.proof_letter(), Turn::Same).await;
            drop(place);
        });
    }
}

/// Stores the proof that a provider's letter brings, if it holds.
pub fn keep(tx: &Tx, agent: &Agent, head: &Head, letter: &Letter) -> Result<()> {
    let Some(proof) = letter.proof.as_ref().filter(|_| head.role == Role::Requester) else { return Ok(()) };
    let (mut papers, provider) = (papers::read(tx.sql(), head)?, pins::history(tx.sql(), agent, head.peer)?);
    let receipt = papers.receipt.as_ref().or(letter.receipt.as_ref());
    if receipt.zip(provider).is_some_and(|(receipt, provider)| proof.check(receipt, &provider).is_ok()) {
        papers.proof = Some(proof.clone());
        papers::write(tx, head, &papers)?;
    }
    Ok(())
}
