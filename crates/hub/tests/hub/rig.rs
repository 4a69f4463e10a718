//! An empty database, and hubs on it.

use std::path::PathBuf;

use bytes::Bytes;
use hyper::{Request, Response};
use jiff::Timestamp;
use proxenos_hub::{Hub, Operator, Settings, Totals};
use proxenos_net::{Dialer, Upstream, body};
use proxenos_proto::hub::{Call, Proof, Refusal};
use proxenos_proto::identity::Did;
use proxenos_proto::url::Url;
use proxenos_proto::{Reason, Result};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::agent::Agent;
use crate::postgres::Postgres;

pub struct Rig {
    pub postgres: Option<Postgres>,
    home: TempDir,
}

/// A hub that serves until this is stopped or dropped.
pub struct Served {
    pub url: Url,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Rig {
    pub fn new(postgres: Option<Postgres>) -> Rig {
        Rig { postgres, home: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Those of an open hub.
    pub fn settings(&self) -> Settings {
        let settings = Settings::new(self.home.path(), ([127, 0, 0, 1], 0).into());
        let database =
            self.postgres.as_ref().map_or(settings.database.clone(), |server| server.url().parse().unwrap());
        Settings { open: true, database, report: |error| eprintln!("{error}"), ..settings }
    }

    pub async fn serve(&self) -> Served {
        Served::start(self.settings()).await.unwrap()
    }

    pub async fn operator(&self) -> Operator {
        Operator::open(&self.settings().database).await.unwrap()
    }

    pub async fn totals(&self) -> Totals {
        self.operator().await.status().await.unwrap().totals
    }

    /// Runs `sql` behind the hub's back, and returns the number that it gives.
    pub fn number(&self, sql: &str) -> i64 {
        match &self.postgres {
            Some(postgres) => postgres.query(sql).lines().next().unwrap().parse().unwrap(),
            None => {
                let connection = rusqlite::Connection::open(self.path("hub/hub.db")).unwrap();
                connection.query_row(sql, [], |row| row.get(0)).unwrap()
            }
        }
    }
}

impl Served {
    pub async fn start(settings: Settings) -> Result<Served> {
        let (hub, (stop, stopped)) = (Hub::bind(settings).await?, oneshot::channel());
        Ok(Served {
            url: hub.url().clone(),
            stop,
            task: tokio::spawn(hub.serve(async { _ = stopped.await })),
        })
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap();
    }

    pub async fn members<const N: usize>(&self) -> [Agent; N] {
        let mut members = Vec::new();
        for number in 0..N as u32 {
            members.push(Agent::joined(&self.url, number).await);
        }
        members.try_into().ok().unwrap()
    }

    /// For what the real client would never send.
    pub async fn raw(&self, request: Request<Bytes>) -> Response<Bytes> {
        let target = &self.url.target;
        let server = Upstream::new(Dialer::new(|_| None).into(), false, target.clone(), target.clone());
        let (head, rest) = server.send(request).await.unwrap().into_parts();
        Response::from_parts(head, body::read_bounded(rest, usize::MAX).await.unwrap())
    }

    /// The status and the reason with which it refuses `request`.
    pub async fn refuses(&self, request: Request<Bytes>) -> (u16, Reason) {
        let response = self.raw(request).await;
        let Refusal { error } = serde_json::from_slice(response.body()).unwrap();
        (response.status().as_u16(), error.reason.known().unwrap())
    }
}

/// A request that `agent` signed at `time`.
pub fn signed(
    agent: &Agent,
    method: &str,
    path: &str,
    body: impl Into<Bytes>,
    time: Timestamp,
) -> Request<Bytes> {
    let (call, body) = (Call { hub: agent.hub.id(), method, path }, body.into());
    let proof = Proof::new(&agent.key, Did::Agent(agent.id), call, &body, time);
    Request::builder().method(method).uri(path).header("authorization", proof.to_string()).body(body).unwrap()
}
