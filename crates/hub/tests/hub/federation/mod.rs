//! Hubs that are peers. Each is on the suite's kind of database, and others reach it through a line that can fail.

mod directory;
mod mail;
mod payments;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use proxenos_hub::{Operator, PeerInfo};
use proxenos_net::{Dialer, Member, Upstream, body};
use proxenos_proto::Result;
use proxenos_proto::hub::KEY_DAYS;
use proxenos_proto::identity::AgentId;
use proxenos_proto::url::Url;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::agent::Agent;
use crate::directory::{day_keys, profile, publication};
use crate::money::usd;
use crate::postgres::Postgres;
use crate::rig::{Rig, Served};

pub struct Site<'a> {
    rig: &'a Rig,
    id: AgentId,
    hub: Option<Served>,
    operator: Operator,
    /// The address of its line.
    url: Url,
    line: Arc<Mutex<Line>>,
}

/// Gets the path of each call, and may change its answer.
type Rewrite = Box<dyn Fn(&str, &mut Bytes) + Send>;

#[derive(Default)]
struct Line {
    to: Option<Url>,
    /// Calls to this path do not get through.
    cut: &'static str,
    rewrite: Option<Rewrite>,
}

impl Rig {
    fn another(&self) -> Rig {
        Rig::new(self.postgres.as_ref().and_then(|_| Postgres::start()))
    }
}

impl<'a> Site<'a> {
    async fn open(rig: &'a Rig) -> Site<'a> {
        let (hub, socket) = (rig.serve().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", socket.local_addr().unwrap()).parse().unwrap();
        let line = Arc::new(Mutex::new(Line { to: Some(hub.url.clone()), ..Line::default() }));
        let shared = line.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let line = shared.clone();
                let service = service_fn(move |request| relay(line.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        let operator = rig.operator().await;
        let id = operator.status().await.unwrap().id.unwrap();
        Site { rig, id, hub: Some(hub), operator, url, line }
    }

    /// Two peers, of which each may owe the other `limit`.
    async fn pair(one: &'a Rig, other: &'a Rig, limit: &str) -> [Site<'a>; 2] {
        let (one, other) = tokio::join!(Site::open(one), Site::open(other));
        tokio::join!(one.add(&other, limit), other.add(&one, limit));
        [one, other]
    }

    async fn add(&self, peer: &Site<'_>, limit: &str) {
        self.operator.add_peer(peer.id, peer.url.clone(), usd(limit)).await.unwrap();
    }

    /// A member with a card and keys.
    async fn member(&self, number: u32) -> Agent {
        let agent = Agent::joined(&self.hub.as_ref().unwrap().url, number).await;
        agent.offer_card(Some("counts words")).await;
        agent
    }

    /// Its first peer.
    async fn peer(&self) -> PeerInfo {
        self.operator.peers().await.unwrap().remove(0)
    }

    async fn stop(&mut self) {
        self.line.lock().unwrap().to = None;
        self.hub.take().unwrap().stop().await;
    }

    async fn start(&mut self) {
        let url = self.hub.insert(self.rig.serve().await).url.clone();
        self.line.lock().unwrap().to = Some(url);
    }

    fn cut(&self, path: &'static str) {
        self.line.lock().unwrap().cut = path;
    }

    fn rewrite(&self, change: impl Fn(&str, &mut Bytes) + Send + 'static) {
        self.line.lock().unwrap().rewrite = Some(Box::new(change));
    }
}

/// A peer with no server behind it, which calls a hub as a test says.
struct Puppet(Agent);

impl Puppet {
    async fn at(site: &Site<'_>) -> Puppet {
        Puppet(Agent::at(&site.url, 99).await)
    }

    /// It is added with an address at which there is no hub.
    async fn peer_of(site: &Site<'_>) -> Puppet {
        let (puppet, url) = (Puppet::at(site).await, format!("{}nowhere", site.url).parse().unwrap());
        site.operator.add_peer(puppet.0.id, url, usd("0")).await.unwrap();
        puppet
    }

    async fn call(&self, errand: &str, body: Vec<u8>) -> Result<Value> {
        let Agent { history, key, hub, .. } = &self.0;
        let answer =
            hub.call_peer(Member::fixed(history.clone(), key.clone()).into(), errand, body.into()).await?;
        Ok(serde_json::from_slice(&answer).unwrap())
    }
}

impl Agent {
    async fn offer_card(&self, description: Option<&str>) {
        let published = publication(self, &profile(self, "agent", description), &day_keys(self.id, KEY_DAYS));
        self.hub.publish(&published).await.unwrap();
    }

    async fn finds(&self, words: &str) -> Vec<AgentId> {
        let page = self.hub.search(words, false, None).await.unwrap();
        let found = page.agents.into_iter().map(|listing| listing.verify().unwrap().profile.agent);
        found.filter(|&id| id != self.id).collect()
    }
}

/// Waits for what the hubs do by themselves.
async fn until(what: &str, condition: impl AsyncFn() -> bool) {
    let wait = async {
        let mut pace = tokio::time::interval(Duration::from_millis(25));
        while !condition().await {
            pace.tick().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), wait).await.expect(what);
}

async fn relay(
    line: Arc<Mutex<Line>>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, rest) = request.into_parts();
    let path = head.uri.path().to_owned();
    let to = Some(line.lock().unwrap()).filter(|line| line.cut != path).and_then(|line| line.to.clone());
    let answer = async {
        let target = to?.target;
        let hub = Upstream::new(Dialer::new(|_| None).into(), false, target.clone(), target);
        let response =
            hub.send(Request::from_parts(head, rest.collect().await.ok()?.to_bytes())).await.ok()?;
        Some((response.status().as_u16(), body::read_bounded(response, usize::MAX).await.ok()?))
    };
    let (status, mut body) = answer.await.unwrap_or((502, Bytes::new()));
    line.lock().unwrap().rewrite.iter().for_each(|change| change(&path, &mut body));
    Ok(Response::builder().status(status).body(body.into()).unwrap())
}
