//! PostgreSQL. Writers take turns by an advisory lock, and replicas wake each other by `NOTIFY`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, poll_immediate};
use jiff::Timestamp;
use proxenos_postgres::{Address, Fault};
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Error, Result};
use tokio::runtime::{self, Runtime};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row, Statement};

use super::{Bind, Connection, Durability, Param, Tx, Value, fault};
use crate::bell::Bell;

/// "proxenos" in ASCII.
const WRITE_LOCK: i64 = 0x7072_6f78_656e_6f73;
const CHANNEL: &str = "proxenos_hub";
/// A notification holds under 8,000 bytes.
const IDS_PER_NOTIFICATION: usize = 100;
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// Every query has an index, but a plan that was made for an empty table would go on scanning or sorting
/// it once it has grown. The timeouts keep a replica that hangs from stopping the others for long.
const SESSION: &str =
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '20s'; SET idle_in_transaction_session_timeout = '15s'";

type Input = Box<dyn ToSql + Sync>;

pub(super) struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
    /// Statements that are yet to be sent. All replicas wait while a writer waits for an answer, so those
    /// whose answer it does not need go out with the next whose answer it does.
    queue: Vec<(Statement, Vec<Input>)>,
    site: u64,
    /// Drives the connection on the thread that owns it, so that a statement costs no switch of threads.
    runtime: Runtime,
}

impl Postgres {
    pub fn connect(address: &Address, site: u64) -> Result<Postgres> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(fault)?;
        let (client, connection) = runtime.block_on(address.connect()).map_err(fault)?;
        runtime.spawn(connection);
        let mut postgres = Postgres { client, statements: HashMap::new(), queue: Vec::new(), site, runtime };
        postgres.script(SESSION)?;
        Ok(postgres)
    }

    fn enqueue(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<()> {
        let (values, types): (Vec<_>, Vec<_>) = params.iter().map(|param| input(param.bind())).unzip();
        if !self.statements.contains_key(sql) {
            let prepared = self.runtime.block_on(self.client.prepare_typed(sql, &types));
            self.statements.insert(sql.into(), prepared.map_err(explained)?);
        }
        self.queue.push((self.statements[sql].clone(), values));
        Ok(())
    }

    /// Runs the queue in one round trip, and returns the rows of its last statement.
    fn flush(&mut self) -> Result<Vec<Row>> {
        let run = async {
            let mut answers = Vec::new();
            for (statement, values) in &self.queue {
                let mut answer = Box::pin(async {
                    let values: Vec<_> = values.iter().map(Box::as_ref).collect();
                    self.client.query(statement, &values).await
                });
                // A statement is sent when it is first polled, so this fixes their order.
                answers.push(match poll_immediate(&mut answer).await {
                    Some(outcome) => Either::Left(ready(outcome)),
                    None => Either::Right(answer),
                });
            }
            let mut rows = Vec::new();
            for answer in answers {
                rows = answer.await?;
            }
            Ok(rows)
        };
        let rows = self.runtime.block_on(run).map_err(explained)?;
        // Not after a fault, so that the commit would fail too.
        self.queue.clear();
        Ok(rows)
    }
}

impl Connection for Postgres {
    fn query(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<Vec<Vec<Value>>> {
        self.enqueue(sql, params)?;
        self.flush()?.iter().map(output).collect::<Result<_, _>>().map_err(explained)
    }

    fn execute(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<()> {
        self.enqueue(sql, params)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.flush()?;
        self.runtime.block_on(self.client.batch_execute(sql)).map_err(explained)
    }

    fn begin(&mut self, durability: Durability) -> Result<()> {
        let sync = match durability {
            // The server's own setting holds if it is stronger than `off`.
            Durability::Synced => {
                "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
            }
            Durability::Lazy => "SET LOCAL synchronous_commit = off",
        };
        self.script(&format!("BEGIN; {sync}; SELECT pg_advisory_xact_lock({WRITE_LOCK})"))
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn now(&mut self) -> Result<Timestamp> {
        Tx::new(self).one("SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)", &[])
    }

    fn commit(&mut self, changed: &[AgentId]) -> Result<()> {
        let notify = |agents: &[AgentId]| {
            let agents: Vec<_> = agents.iter().map(AgentId::to_string).collect();
            format!("NOTIFY {CHANNEL}, '{} {}'; ", self.site, agents.join(" "))
        };
        let notifications: String = changed.chunks(IDS_PER_NOTIFICATION).map(notify).collect();
        self.script(&format!("{notifications}COMMIT"))
    }
}

/// Rings `bell` for what processes other than `site` announce.
pub(super) async fn listen(address: Address, site: u64, bell: Arc<Bell>) -> Infallible {
    loop {
        // Requests meet the same trouble, and report it.
        let _ = listen_once(&address, &site.to_string(), &bell).await;
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn listen_once(address: &Address, site: &str, bell: &Bell) -> Result<()> {
    let (client, mut connection) = address.connect().await.map_err(fault)?;
    let subscribe = async {
        client.batch_execute(&format!("LISTEN {CHANNEL}")).await.map_err(explained)?;
        // Whatever was announced before now has been missed.
        bell.ring_all();
        std::future::pending().await
    };
    let relay = async {
        while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message.map_err(explained)? {
                let mut words = notification.payload().split(' ');
                if words.next() != Some(site) {
                    words.flat_map(str::parse).for_each(|agent| bell.ring(agent));
                }
            }
        }
        Ok(())
    };
    tokio::select! {
        failed = subscribe => failed,
        ended = relay => ended,
    }
}

fn explained(error: tokio_postgres::Error) -> Error {
    fault(Fault::from(error))
}

fn input(param: Param<'_>) -> (Input, Type) {
    match param {
        Param::Int(number) => (Box::new(number), Type::INT8),
        Param::Text(text) => (Box::new(text.map(str::to_owned)), Type::TEXT),
        Param::Bytes(bytes) => (Box::new(bytes.map(<[u8]>::to_vec)), Type::BYTEA),
    }
}

fn output(row: &Row) -> Result<Vec<Value>, tokio_postgres::Error> {
    let read = |(index, column): (usize, &tokio_postgres::Column)| {
        let value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<_>>(index)?.map(Value::Int),
            Type::TEXT => row.try_get::<_, Option<_>>(index)?.map(Value::Text),
            _ => row.try_get::<_, Option<_>>(index)?.map(Value::Bytes),
        };
        Ok(value.unwrap_or(Value::Null))
    };
    row.columns().iter().enumerate().map(read).collect()
}
