//! One suite for both databases: a hub in this process, and the real client over real sockets.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

/// Makes two tests of each function: one on SQLite, and one on PostgreSQL.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test] async fn $test() {
                super::$test(&crate::rig::Rig::new(None)).await;
            })+
        }
        mod postgres {
            $(#[tokio::test] async fn $test() {
                if let Some(postgres) = crate::postgres::Postgres::start() {
                    super::$test(&crate::rig::Rig::new(Some(postgres))).await;
                }
            })+
        }
    };
}

#[path = "../../../../tests/e2e/harness/agent.rs"]
mod agent;
mod credit;
mod database;
mod directory;
mod escrow;
mod federation;
mod files;
mod heads;
mod keys;
mod mail;
mod membership;
mod money;
#[path = "../../../../tests/e2e/harness/postgres.rs"]
mod postgres;
mod quotas;
mod reputation;
mod requests;
mod rig;
mod tls;
