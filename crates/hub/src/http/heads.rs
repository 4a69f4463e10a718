//! `/v1/heads`. Members have their journals witnessed, and anyone may ask what has been.

use std::time::Instant;

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::hub::{Cosigned, ServedHeads};
use proxenos_proto::identity::AgentId;

use super::exchange::parse;
use super::{Exchange, Service};
use crate::db::{Durability, Tx};
use crate::identity;
use crate::limits::SMALL_BODY;
use crate::tables::{heads, histories, to_json};

impl Service {
    pub(super) async fn add_head(&self, exchange: &mut Exchange) -> Result<Bytes> {
        let (member, capacity) = (self.member(exchange).await?, self.door.capacity);
        self.rates.heads.take(member.id, Instant::now())?;
        let tenant = self.room_of_member(member.id);
        let request = parse(&exchange.body(&member.proof, SMALL_BODY, tenant).await?)?;
        let hub = self.keys.signer()?;
        let shown = heads::Verified::new(request, member.id, member.key, &hub, Timestamp::now())?;
        let checkpoint =
            self.database.write(Durability::Synced, move |tx| heads::add(tx, capacity, shown)).await??;
        to_json(&Cosigned { witness: hub.history.events().to_vec(), checkpoint }).map(Into::into)
    }

    pub(super) async fn heads(&self, exchange: &Exchange, agent: AgentId) -> Result<Bytes> {
        let read = move |tx: &mut Tx| {
            // The histories are read last, so that they have the keys of every head.
            let (heads, conflict) = (heads::all(tx, agent)?, heads::conflict(tx, agent)?);
            let (witness, history) = (identity::events(tx)?, histories::get(tx, agent)?);
            to_json(&ServedHeads { witness, history, heads, conflict })
        };
        exchange.load(self.room_of_anyone(exchange), || self.database.read(read)).await
    }
}
