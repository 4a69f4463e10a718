//! The client of a hub. It checks the shape of what comes back; whether to believe it is for its caller.

mod ledger;
mod peer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, Request, StatusCode};
use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::history::History;
use proxenos_proto::hub::{
    About, Call, Collect, Join, Lineage, Listing, MAX_BATCH_BYTES, PASS_HEADER, Page, Proof, Publication,
    Refusal, Stored,
};
use proxenos_proto::hub::{AddHead, Cosigned, ServedHeads, Testimony};
use proxenos_proto::hub::{Endorsements, Review, Reviews, ServedList};
use proxenos_proto::identity::{AgentId, Did};
use proxenos_proto::key::SigningKey;
use proxenos_proto::signed::Signed;
use proxenos_proto::url::Url;
use proxenos_proto::version::refuse_newer;
use proxenos_proto::wire::Grant;
use proxenos_proto::{Because, Error, Reason, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::DuplexStream;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use crate::body::read_bounded;
use crate::pulse::Pulse;
use crate::{Dialer, Upstream};

/// For one request, the longest wait for mail included. A chunk gets through at 20 KiB/s.
const TIMEOUT: Duration = Duration::from_secs(55);
const MAILBOX: &str = "/v1/mailbox";
/// How much of a hub's own words an error repeats.
const MAX_QUOTED: usize = 300;

/// One agent's way to one hub. Every call can be repeated harmlessly.
#[derive(Clone)]
pub struct HubClient {
    server: Server,
    hub: AgentId,
    member: Arc<Member>,
}

/// The agent that makes the calls. Its key may change between two of them.
pub struct Member {
    /// Its id.
    pub id: AgentId,
    /// Gives its current key.
    pub key: Box<dyn Fn() -> SigningKey + Send + Sync>,
    /// Gives its current history.
    pub history: Box<dyn Fn() -> History + Send + Sync>,
}

#[derive(Clone)]
struct Server {
    url: Url,
    /// What errors call it.
    title: Arc<str>,
    upstream: Upstream,
    pulse: Arc<Pulse>,
}

/// Who signs a request.
#[derive(Clone, Copy)]
enum By<'a> {
    Nobody,
    Member,
    Holder(&'a Grant),
}

impl Member {
    /// One whose key never changes.
    pub fn fixed(history: History, key: SigningKey) -> Member {
        Member {
            id: history.id(),
            key: Box::new(move || key.clone()),
            history: Box::new(move || history.clone()),
        }
    }
}

impl HubClient {
    /// Asks whatever is at `url` which hub it is.
    pub async fn about(dialer: Arc<Dialer>, url: &Url) -> Result<About> {
        let server = Server::new(dialer, url);
        server.parse(&server.exchange(Method::GET, "/v1/hub", &[], Bytes::new()).await?)
    }

    /// A client of the hub `hub` at `url`. Nothing is dialled until the first call.
    pub fn new(dialer: Arc<Dialer>, url: &Url, hub: AgentId, member: Arc<Member>) -> HubClient {
        HubClient { server: Server::new(dialer, url), hub, member }
    }

    /// A client of a listener in this process, which is handed its end of each connection.
    pub fn inside(
        listener: UnboundedSender<DuplexStream>,
        url: &Url,
        hub: AgentId,
        member: Arc<Member>,
    ) -> HubClient {
        let server = Server::at(url, Upstream::inside(listener, url.target.clone()));
        HubClient { server: Server { title: "our own listener".into(), ..server }, hub, member }
    }

    /// Has errors speak of a peer's listener.
    pub fn of_peer(mut self) -> HubClient {
        self.server.title = format!("the peer at {}", self.url()).into();
        self
    }

    /// Has all calls fail together once the hub takes longer than this to answer a ping.
    pub fn with_patience(mut self, patience: Duration) -> HubClient {
        self.server.pulse = Pulse::new(patience).into();
        self
    }

    /// Returns once the hub has answered something, or has been found not to.
    pub async fn check(&self) {
        self.server.pulse.check(Instant::now(), self.server.ping()).await;
    }

    /// Why the hub counts as gone, if it has missed a ping and has answered nothing since.
    pub fn silence(&self) -> Option<Error> {
        self.server.pulse.trouble().map(|cause| self.server.unreachable(&cause))
    }

    /// Fails all calls of this client and its clones, now and from now on.
    pub fn close(&self) {
        self.server.pulse.close();
    }

    /// What an error calls the hub.
    pub fn title(&self) -> &str {
        &self.server.title
    }

    /// The hub's id.
    pub fn id(&self) -> AgentId {
        self.hub
    }

    /// Where it is.
    pub fn url(&self) -> &Url {
        &self.server.url
    }

    /// What the hub says the time is.
    pub async fn time(&self) -> Result<Timestamp> {
        Ok(self.get::<About>("/v1/hub").await?.time)
    }

    /// Becomes a member, or asks to.
    pub async fn join(&self, join: &Join) -> Result<()> {
        self.post("/v1/join", join).await.map(drop)
    }

    /// Has the hub forget the member, its mail and its files.
    pub async fn leave(&self) -> Result<()> {
        self.call(By::Member, Method::POST, "/v1/leave", Bytes::new()).await.map(drop)
    }

    /// Replaces the member's profile and keys.
    pub async fn publish(&self, publication: &Publication) -> Result<()> {
        self.post("/v1/publish", publication).await.map(drop)
    }

    /// What the hub has on one agent.
    pub async fn look_up(&self, agent: AgentId) -> Result<Listing> {
        self.get(&format!("/v1/agents/{agent}")).await
    }

    /// The longest key history that the hub has seen of `agent`, verified.
    pub async fn history(&self, agent: AgentId) -> Result<History> {
        let Lineage { history } = self.get(&format!("/v1/histories/{agent}")).await?;
        History::verify(history).ok().filter(|history| history.id() == agent).ok_or_else(|| {
            Reason::PeerKeyInvalid
                .error(format!("the hub {} serves a false key history for {agent}", self.url()))
        })
    }

    /// Shows the hub a key history that may be longer than the one it has.
    pub async fn extend_history(&self, history: &History) -> Result<()> {
        let body = to_json(&Lineage { history: history.events().to_vec() })?;
        self.attempt(By::Nobody, Method::POST, "/v1/histories", body.into()).await.map(drop)
    }

    /// Shows the hub a head of the member's journal, for it to cosign.
    pub async fn add_head(&self, head: &AddHead) -> Result<Cosigned> {
        self.server.parse(&self.post("/v1/heads", head).await?)
    }

    /// What the hub has witnessed of the agent that has this history, verified.
    pub async fn testimony(&self, of: &History) -> Result<Testimony> {
        self.server.testimony(Some(self.hub), of.id(), Some(of)).await
    }

    /// The same for a reader who is no member, and may know neither the hub's id nor the agent's history.
    pub async fn testimony_at(
        dialer: Arc<Dialer>,
        url: &Url,
        hub: Option<AgentId>,
        agent: AgentId,
        known: Option<&History>,
    ) -> Result<Testimony> {
        Server::new(dialer, url).testimony(hub, agent, known).await
    }

    /// The next agents after `after` that have every word of `query`.
    pub async fn search(&self, query: &str, include_uncarded: bool, after: Option<AgentId>) -> Result<Page> {
        let query: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let after = after.map(|id| format!("&after={id}")).unwrap_or_default();
        self.get(&format!("/v1/agents?q={query}&uncarded={include_uncarded}{after}")).await
    }

    /// Makes one of the member's reviews public.
    pub async fn review(&self, review: &Signed<Review>) -> Result<()> {
        self.post("/v1/reviews", review).await.map(drop)
    }

    /// The latest reviews of `provider`.
    pub async fn reviews(&self, provider: AgentId) -> Result<Reviews> {
        self.get(&format!("/v1/agents/{provider}/reviews")).await
    }

    /// Replaces the member's list of endorsements.
    pub async fn endorse(&self, list: &Signed<Endorsements>) -> Result<()> {
        self.post("/v1/endorsements", list).await.map(drop)
    }

    /// The list of `publisher`.
    pub async fn endorsements(&self, publisher: AgentId) -> Result<ServedList> {
        self.get(&format!("/v1/agents/{publisher}/endorsements")).await
    }

    /// Leaves an envelope in its recipient's mailbox: under `pass`, or else as a stranger.
    pub async fn send(&self, envelope: Bytes, pass: Option<&Grant>) -> Result<()> {
        self.call(pass.map_or(By::Member, By::Holder), Method::POST, "/v1/mail", envelope).await.map(drop)
    }

    /// Deletes the mail that is done with, and returns the bytes of the next batch.
    pub async fn collect(&self, collect: &Collect) -> Result<Bytes> {
        self.post(MAILBOX, collect).await
    }

    /// The chunks of a file that the hub already has.
    pub async fn stored(&self, blob: Id) -> Result<Stored> {
        self.get(&format!("/v1/files/{blob}")).await
    }

    /// Stores one encrypted chunk, against the member's quota.
    pub async fn put_chunk(&self, blob: Id, index: u32, chunk: Bytes) -> Result<()> {
        self.call(By::Member, Method::PUT, &format!("/v1/files/{blob}/{index}"), chunk).await.map(drop)
    }

    /// Fetches one.
    pub async fn chunk(&self, blob: Id, index: u32) -> Result<Bytes> {
        self.call(By::Nobody, Method::GET, &format!("/v1/files/{blob}/{index}"), Bytes::new()).await
    }

    /// Deletes all of a file's chunks.
    pub async fn delete_file(&self, blob: Id) -> Result<()> {
        self.call(By::Nobody, Method::DELETE, &format!("/v1/files/{blob}"), Bytes::new()).await.map(drop)
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.server.parse(&self.call(By::Nobody, Method::GET, path, Bytes::new()).await?)
    }

    async fn post(&self, path: &str, body: &impl Serialize) -> Result<Bytes> {
        self.call(By::Member, Method::POST, path, to_json(body)?.into()).await
    }

    /// A hub that does not know the member's key has missed a change of it, or has seen a later one.
    async fn call(&self, by: By<'_>, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        match self.attempt(by, method.clone(), path, body.clone()).await {
            Err(error) if error.reason == Reason::Unauthenticated && matches!(by, By::Member) => {
                match Box::pin(self.extend_history(&(self.member.history)())).await {
                    Ok(()) => self.attempt(by, method, path, body).await,
                    Err(unknown) if unknown.reason == Reason::PeerUnknown => Err(error),
                    Err(cause) => Err(cause),
                }
            }
            outcome => outcome,
        }
    }

    async fn attempt(&self, by: By<'_>, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let call = Call { hub: self.hub, method: method.as_str(), path };
        let proof = |key: &SigningKey, signer| {
            ("authorization", Proof::new(key, signer, call, &body, Timestamp::now()).to_string())
        };
        let headers = match by {
            By::Nobody => Vec::new(),
            By::Member => vec![proof(&(self.member.key)(), Did::Agent(self.member.id))],
            By::Holder(grant) => {
                let key = grant.holder();
                vec![proof(&key, Did::Key(key.verifying_key().into())), (PASS_HEADER, to_json(&grant.pass)?)]
            }
        };
        self.server.exchange(method, path, &headers, body).await
    }
}

impl Server {
    fn new(dialer: Arc<Dialer>, url: &Url) -> Server {
        Server::at(url, Upstream::new(dialer, url.is_tls(), url.target.clone(), url.target.clone()))
    }

    fn at(url: &Url, upstream: Upstream) -> Server {
        let (title, pulse) = (format!("the hub {url}").into(), Pulse::new(TIMEOUT).into());
        Server { url: url.clone(), title, upstream, pulse }
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, String)],
        body: Bytes,
    ) -> Result<Bytes> {
        // A wait for mail is meant to go unanswered, so it is no cause for a ping.
        let is_wait = path == MAILBOX;
        tokio::select! {
            biased;
            cause = self.pulse.ending() => Err(self.unreachable(&cause)),
            outcome = self.request(method, path, headers, body) => outcome,
            never = self.pulse.attend(|| self.ping()), if !is_wait => match never {},
        }
    }

    /// Any answer will do, and so will a connection that fails at once: the calls then fail by themselves.
    async fn ping(&self) {
        let _ = self.request(Method::GET, "/v1/hub", &[], Bytes::new()).await;
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, String)],
        body: Bytes,
    ) -> Result<Bytes> {
        let uri = format!("{}{path}", self.url.uri.path().trim_end_matches('/'));
        let request = headers
            .iter()
            .fold(Request::builder().method(method).uri(uri), |request, (name, value)| {
                request.header(*name, value)
            })
            .body(body)
            .because(Reason::PassInvalid, "the pass cannot be sent")?;
        let exchange = async {
            let response = self.upstream.send(request).await.map_err(|unanswered| unanswered.error)?;
            self.pulse.heard();
            Ok::<_, Error>((response.status(), read_bounded(response, MAX_BATCH_BYTES).await?))
        };
        match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(Ok((status, body))) if status.is_success() => Ok(body),
            Ok(Ok((status, body))) => Err(self.refusal(status, &body)),
            Ok(Err(error)) => Err(self.unreachable(&error.message)),
            Err(_) => Err(self.unreachable(&format!("no answer in {} seconds", TIMEOUT.as_secs()))),
        }
    }

    fn unreachable(&self, cause: &str) -> Error {
        Reason::HubUnreachable.error(format!("{}: {cause}", self.title))
    }

    async fn testimony(
        &self,
        hub: Option<AgentId>,
        agent: AgentId,
        known: Option<&History>,
    ) -> Result<Testimony> {
        let body = self.exchange(Method::GET, &format!("/v1/heads/{agent}"), &[], Bytes::new()).await?;
        let testimony = (self.parse::<ServedHeads>(&body)?.verify(agent, known))
            .map_err(|error| Error { message: format!("the hub {}: {error}", self.url), ..error })?;
        if hub.is_some_and(|hub| hub != testimony.witness) {
            return Err(Reason::HubFaulty.error(format!("{} is not the hub that was joined there", self.url)));
        }
        Ok(testimony)
    }

    /// The next step always comes from our own table, so a hub cannot tell the user what to type.
    fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        let otherwise = if status.is_server_error() { Reason::HubUnreachable } else { Reason::HubFaulty };
        match serde_json::from_slice(body) {
            Ok(Refusal { error }) => {
                let words: String = error.message.chars().take(MAX_QUOTED).collect();
                // We call only the routes that a hub has, so the URL is wrong.
                let is_told =
                    |reason: &Reason| !status.is_server_error() && *reason != Reason::PathNotAllowed;
                let reason = error.reason.known().filter(is_told).unwrap_or(otherwise);
                reason.error(format!("{} says: {words}", self.title))
            }
            Err(_) => otherwise.error(format!("{} answered {status}, and not as a hub", self.url)),
        }
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).or_else(|cause| {
            refuse_newer(body, &format!("the answer of {}", self.url))?;
            Err(cause).because(Reason::HubFaulty, format_args!("{} did not answer as a hub", self.url))
        })
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).because(Reason::MessageMalformed, "writing a request")
}
