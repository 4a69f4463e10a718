//! `/v1/files`.

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::hub::Stored;
use proxenos_proto::wire::MAX_SEALED_CHUNK;
use proxenos_proto::{Reason, Result};

use super::auth::Member;
use super::exchange::Tenant;
use super::{Exchange, Service};
use crate::db::{Durability, Tx};
use crate::tables::files::{self, Place};
use crate::tables::to_json;

impl Service {
    pub(super) async fn put_chunk(&self, exchange: &mut Exchange, place: Place) -> Result<()> {
        let Member { id, proof, .. } = self.member(exchange).await?;
        let bytes = exchange.body(&proof, MAX_SEALED_CHUNK, self.room_of_member(id)).await?;
        let capacity = self.door_for(id).capacity;
        let put = move |tx: &mut Tx| files::put(tx, capacity, id, place, &bytes, Timestamp::now());
        self.database.write_bulk(Durability::Synced, put).await
    }

    pub(super) async fn stored(&self, exchange: &Exchange, file: Id) -> Result<Bytes> {
        let read = move |tx: &mut Tx| to_json(&Stored { chunks: files::stored(tx, file)? });
        exchange
            .load(Tenant(&self.rooms.downloads, exchange.client.account()), || self.database.read_bulk(read))
            .await
    }

    pub(super) async fn chunk(&self, exchange: &Exchange, place: Place) -> Result<Bytes> {
        let read = move |tx: &mut Tx| files::chunk(tx, place);
        let load = || async {
            match self.database.read_bulk(read).await {
                Err(error) if error.reason == Reason::FileUnavailable => self.chunk_from_peer(place).await,
                chunk => chunk,
            }
        };
        exchange.load(Tenant(&self.rooms.downloads, exchange.client.account()), load).await
    }

    pub(super) async fn delete_file(&self, file: Id) -> Result<()> {
        // Someone who only guesses at names never reaches the writer.
        if self.database.read_bulk(move |tx| files::owner_of(tx, file)).await?.is_none() {
            self.delete_at_peer(file).await;
            return Ok(());
        }
        self.database.delete_in_steps(move |tx| files::delete_some(tx, file)).await
    }
}
