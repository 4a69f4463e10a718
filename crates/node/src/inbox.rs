//! Opens mail, has it stored, and answers the requests that were refused.

use std::sync::Arc;

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::hub::Batch;
use proxenos_proto::wire::{Envelope, ExpandedKey, Opened};
use proxenos_proto::{Error, Reason, Result};

use crate::events::Record;
use crate::intake::{self, Refusal, Taken};
use crate::link::Link;
use crate::tables::tasks;
use crate::{Node, locked};

impl Node {
    /// Returns once all of the batch is on disk or dropped for good, so that the hub may delete it.
    pub(crate) async fn take_mail(self: &Arc<Self>, link: &Arc<Link>, batch: &Batch<&[u8]>) -> Result<()> {
        self.check_original().await?;
        let hub = link.client.id();
        let letters: Vec<_> = batch.mail.iter().map(|(_, bytes)| self.open(bytes)).collect();
        let senders = letters.iter().flatten().map(|opened| opened.sender.clone()).collect();
        let objections = self.vet(link, batch.key_changes, senders).await?;
        let unopposed =
            |opened: Opened| objections.get(&opened.sender.fingerprint()).cloned().map_or(Ok(opened), Err);
        // All are queued before any is awaited: one sync serves them, and a cancel is in before work starts.
        let mut queued = Vec::new();
        for letter in letters {
            let node = self.clone();
            queued.push(
                letter
                    .and_then(unopposed)
                    .map(|opened| self.agent.write(move |tx, _| intake::take(tx, &node, hub, opened))),
            );
        }
        let mut outcome = Ok(());
        for pending in queued {
            match async { pending?.await }.await {
                Ok(Taken::Task(snapshot)) => drop(self.show(snapshot)),
                Ok(Taken::Lacking(snapshot, seen)) => self.restock(self.show(snapshot), link, seen),
                Ok(Taken::Refused(refusal)) => self.refuse(link, refusal),
                Ok(Taken::ProofWanted(snapshot)) => self.send_proof(link, snapshot),
                Ok(Taken::Nothing) => {}
                Err(error) if is_ours(error.reason) => outcome = Err(error),
                Err(error) => self.drop_mail(link, &error),
            }
        }
        outcome
    }

    /// Records how many refusals were past the allowance.
    pub(crate) async fn count_refusals(&self) {
        let count = locked(&self.meter).take_unrecorded();
        if count > 0 {
            let _ =
                self.agent.write(move |tx, agent| agent.record(tx, &Record::RefusalsCounted { count })).await;
        }
    }

    fn open(&self, bytes: &[u8]) -> Result<Opened> {
        let (agent, envelope) = (&self.agent, Envelope::parse(bytes)?);
        if envelope.header.to != agent.id() {
            return Err(Reason::EnvelopeAltered.error(format!("the envelope is for {}", envelope.header.to)));
        }
        let (id, now) = (envelope.header.key, Timestamp::now());
        let Some(stored) = agent.store.read(|sql| tasks::by_key_id(sql, agent, id))? else {
            return envelope.open(&*self.day_key(id)?, now);
        };
        // The task in memory has expanded its key before, to tell the peer.
        let head = locked(&self.live).get(&stored.head.number).map_or(stored.head, |live| live.head.clone());
        envelope.open(head.key(), now)
    }

    /// The vault is asked each time, so a key that it has erased opens nothing.
    fn day_key(&self, id: Id) -> Result<Arc<ExpandedKey>> {
        let unknown = || Reason::EnvelopeAltered.error("the envelope names no key that we have");
        let key = self.agent.vault.opening_key(id)?.ok_or_else(unknown)?;
        let mut last = locked(&self.day_key);
        last.take_if(|last| last.id() != id);
        Ok(last.get_or_insert_with(|| key.expand().into()).clone())
    }

    fn drop_mail(&self, link: &Link, error: &Error) {
        if locked(&self.meter).may_record(Timestamp::now()) {
            let (hub, reason) = (link.client.id(), error.reason);
            // The error's own words may quote the letter.
            (self.log)(&format!("dropped mail from {} [{reason}]", link.client.title()));
            drop(self.agent.write(move |tx, agent| agent.record(tx, &Record::MailDropped { hub, reason })));
        }
    }

    /// Nothing is stored for this letter. If it is lost, the request is repeated and gets the same answer.
    fn refuse(self: &Arc<Self>, link: &Arc<Link>, refusal: Refusal) {
        let Ok(place) = link.refusals_waiting.clone().try_acquire_owned() else { return };
        let (node, link) = (self.clone(), link.clone());
        tokio::spawn(async move {
            let _places = (place, link.refusals.acquire().await);
            if let Ok(envelope) = node.seal_refusal(&refusal) {
                let _ = link.send(envelope, refusal.reply.pass.as_ref()).await;
            }
        });
    }
}

/// Whether the fault is here and not in the letter, which must then stay at the hub.
fn is_ours(reason: Reason) -> bool {
    matches!(reason, Reason::StoreUnavailable | Reason::JournalDamaged | Reason::KeyUnusable)
}
