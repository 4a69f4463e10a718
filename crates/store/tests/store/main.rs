//! The store, against real files and the real SQLite.
#![cfg(test)]

mod home;
mod identity;
mod journal;
mod runs;
mod succession;
mod witness;
mod writes;

use proxenos_proto::Result;
use proxenos_proto::journal::{Event, Expect};
use proxenos_proto::name::{Name, RunId};
use proxenos_store::{Durability, Identity, Pending, Store, sql_error};
use serde::Serialize;
use tempfile::TempDir;

#[derive(Serialize)]
struct Said {
    text: String,
}

impl Event for Said {
    fn name(&self) -> &'static str {
        "said"
    }
}

fn said(text: &str) -> Said {
    Said { text: text.into() }
}

/// A store with the default identity, whose journal starts with one record.
struct Fixture {
    store: Store,
    agent: Identity,
    home: TempDir,
}

impl Fixture {
    fn new() -> Fixture {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        Fixture { agent: store.identity_or_create(&Name::default()).unwrap(), store, home }
    }

    /// The same home as another process would have it.
    fn reopen(&self) -> Store {
        Store::open(self.home.path()).unwrap()
    }

    fn append(&self, store: &Store, run: Option<RunId>, text: &str) -> Pending<u64> {
        let (agent, event) = (self.agent.clone(), said(text));
        store.write(Durability::Committed, move |tx| tx.append(&agent, run, &event))
    }

    fn execute(&self, statement: &str) {
        let statement = statement.to_owned();
        let job = move |tx: &mut proxenos_store::Tx| tx.sql().execute_batch(&statement).map_err(sql_error);
        self.store.write(Durability::Committed, job).wait().unwrap();
    }

    fn verified_records(&self) -> Result<u64> {
        self.store.verify(self.agent.info(), Expect::default()).map(|verified| verified.records)
    }

    fn seqs(&self, after: u64, run: Option<RunId>) -> Vec<u64> {
        let mut seqs = Vec::new();
        let keep = |seq, _: &str| {
            seqs.push(seq);
            Ok(())
        };
        self.store.records(self.agent.info(), after, run, keep).unwrap();
        seqs
    }
}
