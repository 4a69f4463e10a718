//! What a request asks for.

use hyper::Method;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::MAX_CHUNKS;
use proxenos_proto::{Because, Reason, Result};

use super::answer;
use super::federation::Errand;
use super::pages::Asset;
use crate::tables::files::Place;
use crate::tables::ledger::escrows::Step;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Directory,
    Asset(Asset),
    About,
    Join,
    Leave,
    Publish,
    LookUp(AgentId),
    History(AgentId),
    ExtendHistory,
    AddHead,
    Heads(AgentId),
    Search,
    Review,
    Reviews(AgentId),
    Endorse,
    Endorsements(AgentId),
    Supported,
    Escrow(Step),
    Balance,
    Statement,
    Redeem,
    Peer(Errand),
    Send,
    Collect,
    Stored(Id),
    PutChunk(Place),
    GetChunk(Place),
    DeleteFile(Id),
}

impl Route {
    pub fn of(method: &Method, path: &str) -> Result<Route> {
        if let ("GET" | "HEAD", Some(page)) = (method.as_str(), Route::for_browser(path)) {
            return Ok(page);
        }
        let version = path.strip_prefix("/v").and_then(|rest| rest.split_once('/')?.0.parse::<u8>().ok());
        if let Some(later @ 2..) = version {
            return Err(Reason::FormatTooNew
                .error(format!("the request is in version {later}, and this hub knows 1")));
        }
        let segments: Vec<_> = path.strip_prefix("/v1/").unwrap_or_default().splitn(4, '/').collect();
        Ok(match (method.as_str(), segments.as_slice()) {
            ("GET", ["hub"]) => Route::About,
            ("POST", ["join"]) => Route::Join,
            ("POST", ["leave"]) => Route::Leave,
            ("POST", ["publish"]) => Route::Publish,
            ("GET", ["agents"]) => Route::Search,
            ("GET", ["agents", id]) => Route::LookUp(agent(id)?),
            ("POST", ["reviews"]) => Route::Review,
            ("GET", ["agents", id, "reviews"]) => Route::Reviews(agent(id)?),
            ("POST", ["endorsements"]) => Route::Endorse,
            ("GET", ["agents", id, "endorsements"]) => Route::Endorsements(agent(id)?),
            ("GET", ["histories", id]) => Route::History(agent(id)?),
            ("POST", ["histories"]) => Route::ExtendHistory,
            ("POST", ["heads"]) => Route::AddHead,
            ("GET", ["heads", id]) => Route::Heads(agent(id)?),
            // x402 has these at a facilitator's base URL.
            ("GET", _) if path == "/supported" => Route::Supported,
            ("POST", _) if path == "/verify" => Route::Escrow(Step::Hold),
            ("POST", _) if path == "/settle" => Route::Escrow(Step::Capture),
            ("POST", _) if path == "/release" => Route::Escrow(Step::Release),
            ("POST", ["escrow"]) => Route::Escrow(Step::Ask),
            ("POST", ["balance"]) => Route::Balance,
            ("POST", ["statement"]) => Route::Statement,
            ("POST", ["redeem"]) => Route::Redeem,
            ("POST", ["peer", errand]) => {
                Route::Peer(errand.parse().because(Reason::PathNotAllowed, "the errand")?)
            }
            ("POST", ["mail"]) => Route::Send,
            ("POST", ["mailbox"]) => Route::Collect,
            ("GET", ["files", name]) => Route::Stored(file(name)?),
            ("DELETE", ["files", name]) => Route::DeleteFile(file(name)?),
            ("PUT", ["files", name, index]) => Route::PutChunk(place(name, index)?),
            ("GET", ["files", name, index]) => Route::GetChunk(place(name, index)?),
            _ => return Err(Reason::PathNotAllowed.error("this is a Proxenos hub, and it has no such route")),
        })
    }

    fn for_browser(path: &str) -> Option<Route> {
        if path == "/" { Some(Route::Directory) } else { Asset::at(path).map(Route::Asset) }
    }

    pub fn is_for_browser(&self) -> bool {
        matches!(self, Route::Directory | Route::Asset(_))
    }

    /// Whether the hub does work for it before it knows of a member behind it.
    pub fn is_anonymous(self) -> bool {
        !matches!(
            self,
            Route::Publish
                | Route::AddHead
                | Route::Review
                | Route::Endorse
                | Route::Peer(_)
                | Route::Send
                | Route::Collect
                | Route::PutChunk(_)
        )
    }

    /// Its label in the metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Route::Directory | Route::Asset(_) => "page",
            Route::About => "about",
            Route::Join => "join",
            Route::Leave => "leave",
            Route::Publish => "publish",
            Route::LookUp(_) => "look_up",
            Route::History(_) => "history",
            Route::ExtendHistory => "extend_history",
            Route::AddHead => "add_head",
            Route::Heads(_) => "heads",
            Route::Search => "search",
            Route::Review => "review",
            Route::Reviews(_) => "reviews",
            Route::Endorse => "endorse",
            Route::Endorsements(_) => "endorsements",
            Route::Supported => "supported",
            Route::Escrow(Step::Hold) => "verify",
            Route::Escrow(Step::Capture) => "settle",
            Route::Escrow(Step::Release) => "release",
            Route::Escrow(Step::Ask) => "escrow",
            Route::Balance => "balance",
            Route::Statement => "statement",
            Route::Redeem => "redeem",
            Route::Peer(Errand::Changes) => "peer_changes",
            Route::Peer(Errand::Mail) => "peer_mail",
            Route::Peer(_) => "peer",
            Route::Send => "send",
            Route::Collect => "collect",
            Route::Stored(_) => "stored",
            Route::PutChunk(_) => "put_chunk",
            Route::GetChunk(_) => "get_chunk",
            Route::DeleteFile(_) => "delete_file",
        }
    }

    pub fn media_type(&self) -> &'static str {
        match self {
            Route::Directory => proxenos_pages::HTML,
            Route::Asset(asset) => asset.media_type(),
            Route::Collect | Route::GetChunk(_) | Route::Peer(Errand::Chunk) => answer::BINARY,
            _ => answer::JSON,
        }
    }
}

/// Reads an id from a URL, where its colons may be escaped.
pub fn agent(text: &str) -> Result<AgentId> {
    let id = percent_encoding::percent_decode_str(text).decode_utf8_lossy().parse();
    id.map_err(|_| Reason::RequestMalformed.error("the URL does not hold an agent's id"))
}

fn file(name: &str) -> Result<Id> {
    name.parse().because(Reason::RequestMalformed, "the file's name")
}

fn place(name: &str, index: &str) -> Result<Place> {
    let index = index.parse().because(Reason::RequestMalformed, "the chunk's index")?;
    if index >= MAX_CHUNKS {
        return Err(Reason::FilesTooLarge.error(format!("a file has at most {MAX_CHUNKS} chunks")));
    }
    Ok(Place { file: file(name)?, index })
}
