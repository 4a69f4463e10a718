//! `/v1/join` and `/v1/leave`.

use std::time::Instant;

use jiff::Timestamp;
use proxenos_proto::history::History;
use proxenos_proto::hub::{Join, MAX_REQUEST};
use proxenos_proto::{Reason, Result};

use super::exchange::parse;
use super::{Exchange, Service, auth};
use crate::db::{Durability, Tx};
use crate::tables::agents::{self, Standing};
use crate::tables::directory::check_name;
use crate::tables::membership::{self, Application};

impl Service {
    /// The one route whose proof is checked after its body is read, since the key is in the body.
    pub(super) async fn join(&self, exchange: &mut Exchange) -> Result<()> {
        let (id, proof) = auth::claim(exchange)?;
        let door = self.door_for(id);
        if !door.is_open || self.visited(exchange).is_some() {
            let known = self.database.read(move |tx| agents::signer(tx, id)).await?;
            if !matches!(known, Some((Standing::Admitted | Standing::Member, _))) {
                self.rates.asking.take(exchange.client.address, Instant::now())?;
            }
        }
        let body = exchange.body(&proof, MAX_REQUEST, self.room_of_anyone(exchange)).await?;
        let Join { history, name } = parse(&body)?;
        check_name(&name)?;
        let history = self.verifiers.run(move || History::verify(history)).await?;
        if history.id() != id {
            return Err(Reason::Unauthenticated.error("the key history is not the signer's"));
        }
        self.check(exchange, &proof, history.key())?;

        let join = move |tx: &mut Tx, history: &History| {
            let application = Application { history: history.clone(), name, signed: proof.time };
            membership::join(tx, door, application, Timestamp::now())
        };
        let why = match self.write_history(history, join).await? {
            Standing::Member => return Ok(()),
            Standing::Revoked => "its operator has revoked",
            _ if door.is_open => "it is full, and its operator has not admitted",
            _ => "it is closed, and its operator has not admitted",
        };
        Err(Reason::AdmissionPending.error(format!("{why} {id}")))
    }

    pub(super) async fn leave(&self, exchange: &mut Exchange) -> Result<()> {
        let (id, proof) = auth::claim(exchange)?;
        // Of an agent with no key here, there is nothing to forget.
        let Some((_, Some(key))) = self.database.read(move |tx| agents::signer(tx, id)).await? else {
            return Ok(());
        };
        self.check(exchange, &proof, key)?;
        exchange.body(&proof, 0, self.room_of_anyone(exchange)).await?;
        let leave = move |tx: &mut Tx| membership::leave(tx, id, proof.time, Timestamp::now());
        self.database.write(Durability::Synced, leave).await?;
        self.database.delete_in_steps(move |tx| membership::forget_some(tx, id)).await
    }
}
