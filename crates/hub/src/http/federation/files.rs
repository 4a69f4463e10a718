//! Files stay where they were uploaded, and pass through the reader's hub a chunk at a time.
//!
//! Whoever knows a file's name can delete it, so a peer is told a name only once it has shown that it knows it.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::MAX_SEALED_CHUNK;
use proxenos_proto::{Reason, Result, locked};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Errand, Exchange, Service, passing, too_slow};
use crate::db::Tx;
use crate::limits::{LOCATE_TIMEOUT, LOCATIONS_KEPT};
use crate::tables::federation::peers::Peer;
use crate::tables::files::{self, Place};
use crate::tables::to_json;

#[derive(Serialize, Deserialize)]
pub struct Sought {
    digest: Hash,
}

#[derive(Serialize, Deserialize)]
struct Located {
    proof: Option<Hash>,
}

#[derive(Serialize, Deserialize)]
pub struct Named {
    file: Id,
}

impl Service {
    /// A chunk that is not at this hub.
    pub async fn chunk_from_peer(&self, place: Place) -> Result<Vec<u8>> {
        let lost = || {
            Reason::FileUnavailable.error(format!("the hub does not have chunk {} of this file", place.index))
        };
        let peer = self.locate(place.file).await?.ok_or_else(lost)?;
        let link = self.link(&peer)?;
        let _turn = link.downloads.acquire().await;
        match self.call(&peer, Errand::Chunk, to_json(&place)?).await {
            Ok(chunk) if chunk.len() <= MAX_SEALED_CHUNK => Ok(chunk.into()),
            Err(error) if error.reason != Reason::FileUnavailable => Err(passing(error)),
            _ => {
                locked(&self.links.files).remove(&place.file);
                Err(lost())
            }
        }
    }

    /// A peer that misses this drops the file when it expires.
    pub async fn delete_at_peer(&self, file: Id) {
        let delete = async {
            let Some(peer) = self.locate(file).await? else { return Ok(()) };
            locked(&self.links.files).remove(&file);
            self.call(&peer, Errand::Delete, to_json(&Named { file })?).await.map(drop)
        };
        let _ = timeout(LOCATE_TIMEOUT, delete).await;
    }

    pub(super) async fn tell_location(&self, peer: AgentId, Sought { digest }: Sought) -> Result<Bytes> {
        let file = self.database.read(move |tx| files::with_digest(tx, digest)).await?;
        to_json(&Located { proof: file.map(|file| proof(file, self.id, peer)) }).map(Into::into)
    }

    pub(super) async fn tell_chunk(&self, exchange: &Exchange, peer: AgentId, place: Place) -> Result<Bytes> {
        let read = move |tx: &mut Tx| files::chunk(tx, place);
        exchange.load(self.room_of_peer(peer), || self.database.read_bulk(read)).await
    }

    pub(super) async fn delete_for_peer(&self, Named { file }: Named) -> Result<Bytes> {
        self.database.delete_in_steps(move |tx| files::delete_some(tx, file)).await.map(|()| Bytes::new())
    }

    /// The peer that has `file`. While one does not answer, nobody can say that the file is lost.
    async fn locate(&self, file: Id) -> Result<Option<Peer>> {
        let peers = self.active_peers().await?;
        let last = locked(&self.links.files).get(&file).copied();
        if let Some(peer) = peers.iter().find(|peer| Some(peer.id) == last) {
            return Ok(Some(peer.clone()));
        }
        let ask = |peer| async move { (peer, timeout(LOCATE_TIMEOUT, self.has_file(peer, file)).await) };
        let (mut answers, mut outcome) = (peers.iter().map(ask).collect::<FuturesUnordered<_>>(), Ok(None));
        while let Some((peer, answer)) = answers.next().await {
            match answer.unwrap_or_else(|_| Err(too_slow(peer))) {
                Ok(true) => {
                    let mut files = locked(&self.links.files);
                    if files.len() >= LOCATIONS_KEPT {
                        files.clear();
                    }
                    files.insert(file, peer.id);
                    return Ok(Some(peer.clone()));
                }
                Err(error) if error.reason != Reason::NotMember => outcome = Err(passing(error)),
                _ => {}
            }
        }
        outcome
    }

    async fn has_file(&self, peer: &Peer, file: Id) -> Result<bool> {
        let link = self.link(peer)?;
        let _turn = link.questions.acquire().await;
        let located: Located =
            self.ask(peer, Errand::Locate, &Sought { digest: files::digest(file) }).await?;
        Ok(located.proof == Some(proof(file, peer.id, self.id)))
    }
}

/// It names both hubs, so that a third cannot pass it off as its own.
fn proof(file: Id, holder: AgentId, asker: AgentId) -> Hash {
    Hash::of(&[b"proxenos/file-proof/v1\n", &file.0, holder.as_bytes(), asker.as_bytes()])
}
