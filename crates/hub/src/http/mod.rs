//! The hub's HTTP interface: who is asking, how much they may send, and what they are told.

mod admin;
mod answer;
mod auth;
mod connections;
mod credit;
mod directory;
mod exchange;
mod facilitator;
mod federation;
mod files;
mod heads;
mod histories;
mod incidents;
mod mail;
mod membership;
mod metrics;
mod pages;
mod rate;
mod reputation;
mod room;
mod route;
mod tls;
mod verifiers;
mod visitors;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use jiff::Timestamp;
use proxenos_net::Body;
use proxenos_proto::hub::About;
use proxenos_proto::identity::AgentId;
use proxenos_proto::version::V1;
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::{Semaphore, watch};

pub use self::admin::serve_admin;
use self::connections::Client;
pub use self::connections::{serve, serve_host};
use self::exchange::{Exchange, Tenant};
use self::federation::Links;
pub use self::federation::federate;
use self::metrics::Requests;
use self::rate::Limiter;
use self::room::Room;
use self::route::Route;
pub use self::tls::tls_acceptor;
use self::verifiers::Verifiers;
use crate::Host;
use crate::db::Database;
use crate::identity::{self, Keys};
use crate::limits::{self, Rate};
use crate::tables::mail::Account;
use crate::tables::membership::Door;
use crate::tables::to_json;

/// A database that is down fails every request, which must not flood the log.
const REPORTS: Rate = Rate { burst: 3, per_second: 1 };

/// What all requests share. Losing any of it loses nothing.
pub struct Service {
    pub id: AgentId,
    pub database: Database,
    pub report: fn(&Error),
    /// Set if this is a node's listener.
    pub host: Option<Host>,
    pub keys: Keys,
    requests: Requests,
    door: Door,
    rates: Rates,
    rooms: Rooms,
    links: Links,
    verifiers: Verifiers,
    /// Bounds the memory of pages that are still being put together.
    search_turns: Semaphore,
    is_stopping: watch::Sender<bool>,
}

struct Rates {
    known_mail: Limiter<Account>,
    stranger_mail: Limiter<Account>,
    members: Limiter<AgentId>,
    statements: Limiter<AgentId>,
    heads: Limiter<AgentId>,
    anonymous: Limiter<IpAddr>,
    asking: Limiter<IpAddr>,
    reports: Limiter<()>,
    incidents: Limiter<Option<AgentId>>,
}

/// Each class of caller has memory of its own, so none can starve another.
#[derive(Default)]
struct Rooms {
    /// Known peers' mail, and batches.
    known: Room,
    /// Strangers' mail, uploads and publications.
    members: Room,
    /// Chunks on their way out, to those who know a file's name.
    downloads: Room,
    /// Joins and the directory, which anyone can ask for.
    anonymous: Room,
    /// All that peer hubs send and fetch.
    peers: Room,
}

impl Service {
    pub fn new(database: Database, keys: Keys, door: Door, report: fn(&Error)) -> Service {
        let rates = Rates {
            known_mail: Limiter::new(limits::KNOWN_MAIL),
            stranger_mail: Limiter::new(limits::STRANGER_MAIL),
            members: Limiter::new(limits::MEMBER_CALLS),
            statements: Limiter::new(limits::STATEMENTS),
            heads: Limiter::new(limits::HEADS),
            anonymous: Limiter::new(limits::ANONYMOUS_CALLS),
            asking: Limiter::new(limits::ASKING),
            reports: Limiter::new(REPORTS),
            incidents: Limiter::new(limits::INCIDENTS),
        };
        let (id, rooms, is_stopping) = (keys.id, Rooms::default(), watch::Sender::new(false));
        Service {
            id,
            database,
            report,
            host: None,
            keys,
            requests: Requests::default(),
            door,
            rates,
            rooms,
            links: Links::default(),
            verifiers: Verifiers::default(),
            search_turns: Semaphore::new(limits::MAX_SEARCHES),
            is_stopping,
        }
    }

    async fn answer(&self, request: Request<Incoming>, client: Arc<Client>) -> Response<Body> {
        let mut exchange = Exchange::new(request, client);
        let route = Route::of(&exchange.head.method, exchange.head.uri.path());
        let media_type = route.as_ref().map_or(answer::JSON, Route::media_type);
        let (name, began) = (route.as_ref().map_or("unknown", Route::name), Instant::now());
        let is_for_browser = route.as_ref().is_ok_and(Route::is_for_browser) && self.host.is_none();
        let outcome = match route {
            Ok(route) => self.dispatch(route, &mut exchange).await,
            Err(error) => Err(error),
        };
        let caller = exchange.caller.get().copied();
        exchange.finish();
        if let Err(error) = &outcome {
            Box::pin(self.note_mismatch(caller, error)).await;
        }
        self.requests.count(
            name,
            outcome.as_ref().map_or_else(|error| error.reason.code(), |_| "ok"),
            began.elapsed(),
        );
        match (outcome.map_err(|error| self.for_caller(error)), is_for_browser) {
            (Ok(body), false) => answer::success(media_type, body),
            (Err(error), false) => answer::refusal(error),
            (Ok(body), true) => pages::respond(StatusCode::OK, media_type, body),
            (Err(error), true) => self.refusal_page(&error),
        }
    }

    /// What is wrong with the database is for the operator alone.
    fn for_caller(&self, error: Error) -> Error {
        if error.reason != Reason::StoreUnavailable {
            return answer::brief(error);
        }
        if self.rates.reports.take((), Instant::now()).is_ok() {
            (self.report)(&error);
        }
        Reason::HubUnreachable.error("the hub's database is not available")
    }

    /// Each handler is boxed, so that a request that waits for mail holds only the memory of its own.
    async fn dispatch(&self, route: Route, exchange: &mut Exchange) -> Result<Bytes> {
        if route.is_anonymous() && exchange.client.is_public {
            self.rates.anonymous.take(exchange.client.address, Instant::now())?;
        }
        Box::pin(self.check_visit(route, exchange)).await?;
        let empty = |()| Bytes::new();
        match route {
            Route::Directory => Box::pin(self.directory_page(exchange)).await,
            Route::Asset(asset) => Ok(asset.bytes()),
            Route::About => Box::pin(self.about()).await,
            Route::Join => Box::pin(self.join(exchange)).await.map(empty),
            Route::Leave => Box::pin(self.leave(exchange)).await.map(empty),
            Route::Publish => Box::pin(self.publish(exchange)).await.map(empty),
            Route::LookUp(agent) => Box::pin(self.look_up(exchange, agent)).await,
            Route::History(agent) => Box::pin(self.history(exchange, agent)).await,
            Route::ExtendHistory => Box::pin(self.extend_history(exchange)).await.map(empty),
            Route::AddHead => Box::pin(self.add_head(exchange)).await,
            Route::Heads(agent) => Box::pin(self.heads(exchange, agent)).await,
            Route::Search => Box::pin(self.search(exchange)).await,
            Route::Review => Box::pin(self.review(exchange)).await.map(empty),
            Route::Reviews(agent) => Box::pin(self.reviews(exchange, agent)).await,
            Route::Endorse => Box::pin(self.endorse(exchange)).await.map(empty),
            Route::Endorsements(agent) => Box::pin(self.endorsements(exchange, agent)).await,
            Route::Supported => Box::pin(self.supported()).await,
            Route::Escrow(step) => Box::pin(self.facilitate(exchange, step)).await,
            Route::Balance => Box::pin(self.balance(exchange)).await,
            Route::Statement => Box::pin(self.statement_page(exchange)).await,
            Route::Redeem => Box::pin(self.redeem(exchange)).await,
            Route::Peer(errand) => Box::pin(self.serve_peer(exchange, errand)).await,
            Route::Send => Box::pin(self.send(exchange)).await.map(empty),
            Route::Collect => Box::pin(self.collect(exchange)).await,
            Route::Stored(file) => Box::pin(self.stored(exchange, file)).await,
            Route::PutChunk(place) => Box::pin(self.put_chunk(exchange, place)).await.map(empty),
            Route::GetChunk(place) => Box::pin(self.chunk(exchange, place)).await,
            Route::DeleteFile(file) => Box::pin(self.delete_file(file)).await.map(empty),
        }
    }

    fn room_of_anyone(&self, exchange: &Exchange) -> Tenant<'_> {
        Tenant(&self.rooms.anonymous, exchange.client.account())
    }

    fn room_of_member(&self, id: AgentId) -> Tenant<'_> {
        Tenant(&self.rooms.members, Some(*id.as_bytes()))
    }

    fn room_of_peer(&self, id: AgentId) -> Tenant<'_> {
        Tenant(&self.rooms.peers, Some(*id.as_bytes()))
    }

    async fn about(&self) -> Result<Bytes> {
        let history = self.database.read(identity::events).await?;
        to_json(&About { v: V1, id: self.id, history, open: self.door.is_open, time: Timestamp::now() })
            .map(Into::into)
    }

    async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }
}
