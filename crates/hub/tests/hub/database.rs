//! The database and the key: what is refused at the start, and what outlasts trouble.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use proxenos_hub::{Operator, Settings};
use proxenos_proto::Reason;
use proxenos_proto::hub::MAX_WAIT_SECONDS;

use crate::agent::{Agent, Mail, refusal};
use crate::postgres::Postgres;
use crate::rig::{Rig, Served};

on_both!(a_hub_keeps_its_key_and_its_mail, only_a_known_format_is_opened);

async fn a_hub_keeps_its_key_and_its_mail(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice] = hub.members().await;
    alice.send(&alice, 1, None).await.unwrap();
    hub.stop().await;

    let with_key = |name| Served::start(Settings { key_file: rig.path(name), ..rig.settings() });
    assert_eq!(refusal(with_key("other.key").await), Reason::HubKeyMismatch);
    assert!(!rig.path("other.key").exists());
    fs::write(rig.path("other.key"), format!("proxenos-seed-v1 {}\n", "7".repeat(64))).unwrap();
    for (mode, reason) in [(0o640, Reason::KeyUnusable), (0o600, Reason::HubKeyMismatch)] {
        fs::set_permissions(rig.path("other.key"), Permissions::from_mode(mode)).unwrap();
        assert_eq!(refusal(with_key("other.key").await), reason);
    }

    let hub = rig.serve().await;
    let again = Agent::at(&hub.url, 0).await;
    assert_eq!((again.hub.id(), again.drain().await), (alice.hub.id(), vec![1]));
}

async fn only_a_known_format_is_opened(rig: &Rig) {
    let database = rig.settings().database;
    assert_eq!(refusal(Operator::open(&database).await), Reason::NoHub);
    rig.serve().await.stop().await;
    rig.number("UPDATE hub_format SET version = version + 1 RETURNING version");
    assert_eq!(refusal(Operator::open(&database).await), Reason::FormatTooNew);
    assert_eq!(refusal(Served::start(rig.settings()).await), Reason::FormatTooNew);
}

#[tokio::test]
async fn one_process_serves_a_sqlite_file() {
    let rig = Rig::new(None);
    let _first = rig.serve().await;
    assert_eq!(refusal(Served::start(rig.settings()).await), Reason::AlreadyExists);
}

#[tokio::test]
async fn replicas_outlast_a_crash_of_postgres() {
    let Some(postgres) = Postgres::start() else { return };
    let rig = Rig::new(Some(postgres));
    let (postgres, (first, second)) =
        (rig.postgres.as_ref().unwrap(), tokio::join!(rig.serve(), rig.serve()));
    let (alice, bob) = (Agent::joined(&first.url, 0).await, Agent::joined(&second.url, 1).await);
    bob.send(&alice, 1, None).await.unwrap();
    postgres.crash();
    assert_eq!(refusal(bob.send(&alice, 2, None).await), Reason::HubUnreachable);
    postgres.resume();
    assert_eq!(alice.drain().await, [1]);

    // Mail that comes while a replica has no listener is found when it has one again.
    let cut_off = async {
        alice.drain().await;
        postgres.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'");
        alice.send(&bob, 3, None).await
    };
    let (batch, ()) = tokio::try_join!(bob.collect(&[], MAX_WAIT_SECONDS), cut_off).unwrap();
    assert_eq!(Mail::of(&batch)[0].mark, 3);
}

#[tokio::test]
async fn mail_is_not_accepted_if_postgres_refuses_any_of_its_writes() {
    let Some(postgres) = Postgres::start() else { return };
    let rig = Rig::new(Some(postgres));
    let (postgres, hub) = (rig.postgres.as_ref().unwrap(), rig.serve().await);
    let [alice] = hub.members().await;
    for table in ["mail", "waiting", "hub"] {
        postgres.query(&format!("ALTER TABLE {table} ADD CONSTRAINT nothing CHECK (false) NOT VALID"));
        assert_eq!(refusal(alice.send(&alice, 1, None).await), Reason::HubUnreachable);
        postgres.query(&format!("ALTER TABLE {table} DROP CONSTRAINT nothing"));
    }
    alice.send(&alice, 2, None).await.unwrap();
    assert_eq!((rig.totals().await.envelopes, alice.drain().await), (1, vec![2]));
}

/// A scan reads dead rows too, so it grows slower with all the mail that has ever passed.
#[tokio::test]
async fn postgres_finds_all_that_mail_changes_by_an_index() {
    let Some(postgres) = Postgres::start() else { return };
    let rig = Rig::new(Some(postgres));
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    // A statement gets its lasting plan after five runs.
    for mark in 0..10 {
        alice.send(&bob, mark, None).await.unwrap();
        assert_eq!(bob.drain().await, [mark]);
    }
    hub.stop().await;
    // A connection reports what it has read when it ends.
    let others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid != pg_backend_pid()";
    while rig.number(&format!("SELECT count(pg_terminate_backend(pid)) {others}")) > 0 {}

    for table in ["hub", "mail", "waiting", "agents"] {
        let count =
            |what| rig.number(&format!("SELECT {what} FROM pg_stat_user_tables WHERE relname = '{table}'"));
        assert_eq!((count("seq_tup_read"), count("idx_scan") >= 10), (0, true), "{table}");
    }
    assert!(rig.number("SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'mail_by_id'") >= 10);
}
