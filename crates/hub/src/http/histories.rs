//! `/v1/histories`. A history proves itself, so neither route asks who calls.

use bytes::Bytes;
use proxenos_proto::Result;
use proxenos_proto::history::History;
use proxenos_proto::hub::{Lineage, MAX_REQUEST};
use proxenos_proto::identity::AgentId;

use super::exchange::parse;
use super::{Exchange, Service};
use crate::db::Tx;
use crate::tables::{histories, to_json};

impl Service {
    pub(super) async fn history(&self, exchange: &Exchange, agent: AgentId) -> Result<Bytes> {
        let read = move |tx: &mut Tx| to_json(&Lineage { history: histories::get(tx, agent)? });
        exchange.load(self.room_of_anyone(exchange), || self.database.read(read)).await
    }

    pub(super) async fn extend_history(&self, exchange: &mut Exchange) -> Result<()> {
        let tenant = self.room_of_anyone(exchange);
        let Lineage { history } = parse(&exchange.unsigned_body(MAX_REQUEST, tenant).await?)?;
        let (history, capacity) =
            (self.verifiers.run(move || History::verify(history)).await?, self.door.capacity);
        self.write_history(history, move |tx, history| histories::show(tx, capacity, history)).await
    }
}
