//! Replay state that listeners in several homes share in PostgreSQL. Each home keeps its own as well.

use std::sync::Arc;
use std::time::Duration;

use proxenos_action::PeerReceive;
use proxenos_postgres::{Address, Fault};
use proxenos_proto::{Reason, Result};
use proxenos_store::settings::Database;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

const PATIENCE: Duration = Duration::from_secs(10);

/// The lock keeps two first listeners from making the table at once.
const PREPARE: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed';
    DO $$ BEGIN IF to_regclass('proxenos_peer_calls') IS NULL THEN
        PERFORM pg_advisory_xact_lock(hashtext('proxenos_peer_calls'));
        CREATE TABLE IF NOT EXISTS proxenos_peer_calls (
            recipient TEXT, id TEXT, sender TEXT NOT NULL, sent BIGINT NOT NULL, PRIMARY KEY (recipient, id)
        );
        CREATE INDEX IF NOT EXISTS proxenos_peer_calls_by_age ON proxenos_peer_calls (sent);
    END IF; END $$";

/// The database's clock both judges the window and forgets ids, so no listener's clock can reopen one.
const SPEND: &str = "
    WITH clock AS (SELECT extract(epoch FROM now())::BIGINT AS now),
    judged AS (
        SELECT abs(now - $4) <= $5 AS is_fresh, $7 > (
            SELECT count(*) FROM proxenos_peer_calls WHERE recipient = $1 AND sender = $3 AND sent >= now - $6
        ) AS fits FROM clock
    ),
    forgotten AS (
        DELETE FROM proxenos_peer_calls WHERE (recipient, id) IN (
            SELECT recipient, id FROM proxenos_peer_calls WHERE sent < (SELECT now - $6 FROM clock)
            FOR UPDATE SKIP LOCKED
        )
    ),
    spent AS (
        INSERT INTO proxenos_peer_calls SELECT $1, $2, $3, $4 FROM judged WHERE is_fresh AND fits
        ON CONFLICT DO NOTHING RETURNING id
    )
    SELECT is_fresh, fits, EXISTS (SELECT FROM spent) FROM judged";

/// Nothing is dialled until the first call.
#[derive(Default)]
pub struct SharedIds(Mutex<Option<Arc<Session>>>);

struct Session {
    database: Database,
    client: Client,
    _driver: JoinSet<()>,
}

impl SharedIds {
    /// Takes the id of `call` for this listener alone. Without the database's word for that, it is refused.
    pub async fn spend(&self, database: &Database, call: &PeerReceive) -> Result<()> {
        let cause = match timeout(PATIENCE, self.ask(database, call)).await {
            Ok(Ok(verdict)) => return verdict,
            Ok(Err(fault)) => fault.to_string(),
            Err(_) => "it does not answer".into(),
        };
        // Whoever holds the lock is making a new session already.
        if let Ok(mut session) = self.0.try_lock() {
            *session = None;
        }
        Err(Reason::ReplayGuardUnavailable.error(format!("the replay database {database}: {cause}")))
    }

    async fn ask(&self, database: &Database, call: &PeerReceive) -> Result<Result<()>, Fault> {
        let (id, sent) = (call.leg.id().as_str(), call.sent);
        let session = self.session(database).await?;
        let rows = session
            .client
            .query_typed(
                SPEND,
                &[
                    (&call.to_did.to_string(), Type::TEXT),
                    (&id, Type::TEXT),
                    (&call.from_did.to_string(), Type::TEXT),
                    (&sent.as_second(), Type::INT8),
                    (&PeerReceive::WINDOW.as_secs(), Type::INT8),
                    (&PeerReceive::MEMORY.as_secs(), Type::INT8),
                    (&i64::from(PeerReceive::MAX_REMEMBERED), Type::INT8),
                ],
            )
            .await?;
        let holds = |column| rows.first().map_or(Ok(false), |row| row.try_get(column));
        Ok(match [holds(0)?, holds(1)?, holds(2)?] {
            [_, _, true] => Ok(()),
            [false, ..] => Err(Reason::StaleTimestamp
                .error(format!("the call is dated {sent:.0}, which is far from the replay database's time"))),
            [_, false, _] => Err(Reason::ReplayGuardUnavailable.into()),
            _ => Err(Reason::Replay.error(format!("the call {id} has come before"))),
        })
    }

    async fn session(&self, database: &Database) -> Result<Arc<Session>, Fault> {
        let mut kept = self.0.lock().await;
        match &*kept {
            Some(session) if session.database == *database && !session.client.is_closed() => {
                Ok(session.clone())
            }
            _ => Ok(kept.insert(Session::open(database).await?.into()).clone()),
        }
    }
}

impl Session {
    async fn open(database: &Database) -> Result<Session, Fault> {
        let (client, connection) = database.url().parse::<Address>()?.connect().await?;
        let mut driver = JoinSet::new();
        driver.spawn(async { _ = connection.await });
        client.batch_execute(PREPARE).await?;
        Ok(Session { database: database.clone(), client, _driver: driver })
    }
}
