//! Having the journal witnessed by the identity's hubs, and learning from them of another home that has its key.

mod opinion;
mod twin;
mod watch;

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::future::join_all;
use proxenos_net::{HubClient, off_thread, within};
use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::history::{Anchor, History};
use proxenos_proto::hub::{AddHead, Testimony, Witnessed};
use proxenos_proto::{Reason, Result};
use proxenos_store::{Durability, SyncedHead};

pub use self::opinion::Opinion;
pub use self::twin::Twin;
pub(crate) use self::watch::Vigil;
use crate::{Agent, Hub};

const PATIENCE: Duration = Duration::from_secs(15);
/// How often a witness is tried whose head moves meanwhile, as when a command and the node show it theirs at once.
const ATTEMPTS: usize = 4;
/// No honest identity gets this far. A thief could, to leave no number for the recovery.
const LAST_CITED_EPOCH: u32 = u32::MAX / 2;

/// How many of a witness's latest heads a new epoch cites.
const MOST_CITED: usize = 16;

/// What a witness holds, against what this home has.
struct Comparison {
    own: Checkpoint,
    /// Its head of this epoch and key, if the journal has that.
    witnessed: Option<Witnessed>,
    twin: Option<Twin>,
    /// The epoch of a head that it holds and this home lacks.
    rival_epoch: Option<u32>,
}

/// What a new epoch cites: the latest heads that each of `hubs` holds, verified. One that cannot tell is left out.
pub(crate) async fn witnessed_heads(hubs: &[HubClient], history: &History) -> Vec<Anchor> {
    let mut cited = Vec::new();
    let ask = async |hub: &HubClient| within(PATIENCE, hub.url(), hub.testimony(history)).await;
    for Testimony { heads, .. } in join_all(hubs.iter().map(ask)).await.into_iter().flatten() {
        let heads = heads.iter().map(|held| held.head.anchor()).filter(|head| head.epoch <= LAST_CITED_EPOCH);
        let mut heads: Vec<_> = heads.filter(|head| !cited.contains(head)).collect();
        heads.sort_by_key(|head| Reverse((head.epoch, head.size)));
        cited.extend(heads.into_iter().take(MOST_CITED));
    }
    cited
}

impl Agent {
    /// Has each of its hubs cosign the journal as it is now.
    pub async fn witness(&self) -> Result<Vec<(Hub, Result<Witnessed>)>> {
        let show = async |hub: Hub| {
            let client = self.client(&hub);
            (hub, within(PATIENCE, client.url(), self.witness_at(&client)).await)
        };
        Ok(join_all(self.present_hubs()?.into_iter().map(show)).await)
    }

    /// The latest heads that its hubs hold, for a new epoch to cite.
    pub(crate) async fn witnessed_heads(&self) -> Result<Vec<Anchor>> {
        let clients: Vec<_> = self.hubs()?.iter().map(|hub| self.client(hub)).collect();
        Ok(witnessed_heads(&clients, &self.history()?).await)
    }

    pub(crate) async fn witness_at(&self, hub: &HubClient) -> Result<Witnessed> {
        for _ in 1..ATTEMPTS {
            match self.show_head(hub).await {
                Err(error) if error.reason == Reason::WitnessAhead => {}
                outcome => return outcome,
            }
        }
        self.show_head(hub).await
    }

    /// Returns the head of this epoch and key that `hub` holds, if the journal has it. Any other sign is noted.
    async fn consult(&self, hub: &HubClient) -> Result<Option<Witnessed>> {
        let Comparison { own, witnessed, twin, rival_epoch } = self.compare(hub).await?;
        let Some(twin) = twin else { return Ok(witnessed) };
        self.note_twin(own.epoch, &twin).await?;
        let Some(epoch) = rival_epoch else { return Ok(witnessed) };
        // Whether or not the other home can be told, this one stops.
        let _ = self.contest(hub, epoch).await;
        Err(twin.error)
    }

    async fn compare(&self, hub: &HubClient) -> Result<Comparison> {
        let Testimony { heads, history, conflict, .. } = hub.testimony(&self.history()?).await?;
        // Read after the answer, so that it has whatever another process of this home has had witnessed.
        let (info, own) = self.store.latest_head(&self.identity.info().name)?;
        let key = history.tenure(info.did_key).map(|key| key.index);
        // Earlier keys' heads count too, or a copy would pass for the original by changing its key.
        let counts = |held: &Witnessed| {
            Some(held.key.index) == key || (Some(held.key.index) < key && !held.key.is_stolen)
        };
        let mut heads: Vec<_> =
            heads.into_iter().filter(|held| counts(held) && held.head.epoch >= own.epoch).collect();
        for held in heads.iter().rev() {
            if held.head.epoch == own.epoch
                && self.store.root_at(&info, held.head.size)? == Some(held.head.root)
            {
                continue;
            }
            let (twin, rival_epoch) = (Some(Twin::ahead(hub.url(), own, held)), Some(held.head.epoch));
            return Ok(Comparison { own, witnessed: None, twin, rival_epoch });
        }
        let conflict = conflict.filter(|(epoch, _)| *epoch == own.epoch);
        let twin = conflict.map(|(_, conflict)| Twin::behind(hub.url(), conflict));
        let witnessed = heads.pop().filter(|held| Some(held.key.index) == key);
        Ok(Comparison { own, witnessed, twin, rival_epoch: None })
    }

    async fn show_head(&self, hub: &HubClient) -> Result<Witnessed> {
        let held = self.consult(hub).await?;
        // A hub that has not seen the other home must not take this one for the original.
        self.check_not_behind()?;
        let SyncedHead { info, head, note } = self.synced_head().await?;
        let is_current = |held: &Witnessed| Checkpoint::open(&held.note, info.did_key).is_some();
        let old = held
            .filter(|held| held.head.epoch == head.epoch && is_current(held))
            .map_or(0, |held| held.head.size);
        let proof = self.store.consistency(&info, old, head.size)?;
        let cosigned = hub.add_head(&AddHead { old, proof, checkpoint: note }).await?;
        let checked =
            cosigned.verify(&self.history()?).filter(|it| (it.witness, it.head) == (hub.id(), head));
        let checked = checked.ok_or_else(|| {
            Reason::HubFaulty.error(format!("the hub {} gave a false cosignature", hub.url()))
        })?;
        let kept = self.store.write(Durability::Committed, move |tx| {
            tx.keep_cosignature(&info.name, &cosigned, &checked).map(|()| checked)
        });
        kept.await
    }

    /// Leaves word for the home whose head of `epoch` the hub holds.
    async fn contest(&self, hub: &HubClient, epoch: u32) -> Result<()> {
        let checkpoint = self.synced_head().await?.head.contest(epoch, self.identity.key());
        hub.add_head(&AddHead { old: 0, proof: Vec::new(), checkpoint }).await.map(drop)
    }

    async fn synced_head(&self) -> Result<SyncedHead> {
        let (store, identity) = (self.store.clone(), self.identity.clone());
        let synced = off_thread(move || store.synced_head(&identity.info().name)).await?;
        if synced.info.did_key != self.identity.info().did_key {
            self.store.reload(&self.identity)?;
        }
        Ok(synced)
    }
}
