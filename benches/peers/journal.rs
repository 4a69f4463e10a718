//! Fills a journal, and counts what is in one.

use proxenos_proto::journal::Event;
use proxenos_store::{Durability, Store};
use serde::Serialize;

use crate::Result;
use crate::rig::{Rig, output_of};

const BATCH: u64 = 10_000;

#[derive(Serialize)]
struct Connection {
    host: &'static str,
    port: u16,
    addresses: [&'static str; 1],
}

impl Event for Connection {
    fn name(&self) -> &'static str {
        "network_allowed"
    }
}

pub fn fill(rig: &Rig, records: u64) -> Result {
    let store = Store::open(&rig.path("state"))?;
    let identity = store.identity_or_create(&Default::default())?;
    for _ in 0..records / BATCH {
        let (identity, event) =
            (identity.clone(), Connection { host: "api.example.com", port: 443, addresses: ["192.0.2.1"] });
        store
            .write(Durability::Committed, move |tx| {
                (0..BATCH).try_for_each(|_| tx.append(&identity, None, &event).map(drop))
            })
            .wait()?;
    }
    Ok(store.close()?)
}

/// The number of records, by `audit verify`.
pub fn verified_records(rig: &Rig) -> Result<u64> {
    let proof: serde_json::Value =
        serde_json::from_str(&output_of(&mut rig.proxenos(&["audit", "verify", "--json"]))?)?;
    Ok(proof["records"].as_u64().ok_or("no count of records")?)
}
