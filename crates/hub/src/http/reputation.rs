//! Reviews and lists of endorsements: what members say of other agents.

use std::time::Instant;

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::hub::{MAX_REQUEST, Review};
use proxenos_proto::identity::AgentId;
use proxenos_proto::signed::Signed;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exchange::parse;
use super::{Exchange, Service};
use crate::db::{Durability, Tx};
use crate::tables::{agents, endorsements, reviews, to_json};

impl Service {
    pub(super) async fn review(&self, exchange: &mut Exchange) -> Result<()> {
        let (reviewer, signed) = self.statement::<Signed<Review>>(exchange).await?;
        let (provider, capacity) = (signed.provider()?, self.door.capacity);
        let read = move |tx: &mut Tx| Ok((agents::history(tx, reviewer)?, reviews::history(tx, provider)?));
        let (reviewer, provider) = self.database.read_bulk(read).await?;
        let verified = self.verifiers.run(move || reviews::Verified::new(signed, reviewer, provider)).await?;
        let add = move |tx: &mut Tx| reviews::add(tx, capacity, verified, Timestamp::now());
        self.database.write_bulk(Durability::Synced, add).await
    }

    pub(super) async fn endorse(&self, exchange: &mut Exchange) -> Result<()> {
        let ((publisher, signed), capacity) = (self.statement(exchange).await?, self.door.capacity);
        let history = self.database.read_bulk(move |tx| agents::history(tx, publisher)).await?;
        let verified = self
            .verifiers
            .run(move || endorsements::Verified::new(&signed, history, Timestamp::now()))
            .await?;
        let publish = move |tx: &mut Tx| endorsements::publish(tx, capacity, verified);
        self.database.write_bulk(Durability::Synced, publish).await
    }

    pub(super) async fn reviews(&self, exchange: &Exchange, provider: AgentId) -> Result<Bytes> {
        self.show(exchange, move |tx| reviews::latest(tx, provider)).await
    }

    pub(super) async fn endorsements(&self, exchange: &Exchange, publisher: AgentId) -> Result<Bytes> {
        self.show(exchange, move |tx| endorsements::look_up(tx, publisher)).await
    }

    /// Who states what. The rate is low, since a small statement can have long histories verified.
    async fn statement<T: DeserializeOwned>(&self, exchange: &mut Exchange) -> Result<(AgentId, T)> {
        let member = self.member(exchange).await?;
        self.rates.statements.take(member.id, Instant::now())?;
        let tenant = self.room_of_member(member.id);
        Ok((member.id, parse(&exchange.body(&member.proof, MAX_REQUEST, tenant).await?)?))
    }

    async fn show<T: Serialize>(
        &self,
        exchange: &Exchange,
        read: impl Fn(&mut Tx) -> Result<T> + Copy + Send + 'static,
    ) -> Result<Bytes> {
        let load = move || self.database.read_bulk(move |tx| to_json(&read(tx)?));
        exchange.load(self.room_of_anyone(exchange), load).await
    }
}
