//! What sets a node's listener apart from a hub: all that passes through it is to or from its host.

use proxenos_proto::identity::AgentId;
use proxenos_proto::{Reason, Result};

use super::route::Route;
use super::{Exchange, Service};
use crate::Host;
use crate::limits::FRIENDS_DOOR;
use crate::tables::files;
use crate::tables::membership::Door;

impl Service {
    /// A route that is not named here is closed, so a hub's new routes need no thought for listeners.
    pub(super) async fn check_visit(&self, route: Route, exchange: &Exchange) -> Result<()> {
        let Some(host) = self.visited(exchange) else { return Ok(()) };
        match route {
            Route::LookUp(agent) => self.check_addressee(agent, exchange),
            Route::GetChunk(place) => {
                let owner = self.database.read_bulk(move |tx| files::owner_of(tx, place.file)).await?;
                let unavailable = || Reason::FileUnavailable.error("its host has not left this file here");
                owner.filter(|&owner| owner == host.id).map(drop).ok_or_else(unavailable)
            }
            Route::About
            | Route::Join
            | Route::Leave
            | Route::Publish
            | Route::ExtendHistory
            | Route::Send
            | Route::Collect
            | Route::Stored(_)
            | Route::PutChunk(_)
            | Route::DeleteFile(_) => Ok(()),
            _ => Err(Reason::PathNotAllowed.error("this is one agent's listener, and it has no such route")),
        }
    }

    /// The answer is the same whether or not `agent` has been here.
    pub(super) fn check_addressee(&self, agent: AgentId, exchange: &Exchange) -> Result<()> {
        match self.visited(exchange) {
            Some(host) if host.id != agent => {
                Err(Reason::PeerUnknown.error(format!("this is not the listener of {agent}")))
            }
            _ => Ok(()),
        }
    }

    /// The bounds on what `agent` may add.
    pub(super) fn door_for(&self, agent: AgentId) -> Door {
        let is_friend = self.host.as_ref().is_some_and(|host| host.id == agent || (host.allows)(agent));
        if is_friend { FRIENDS_DOOR } else { self.door }
    }

    /// The host, if this is a listener and the caller is someone else.
    pub(super) fn visited(&self, exchange: &Exchange) -> Option<&Host> {
        self.host.as_ref().filter(|_| !exchange.client.is_host)
    }
}
