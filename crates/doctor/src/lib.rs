//! What is wrong with an installation, and how to mend it.
//!
//! Nothing here makes a home, starts a node or adds a record. A check that cannot be made is a finding too,
//! so one fault never hides the next.
#![cfg(target_os = "linux")]

mod finding;
mod home;
mod hubs;
mod identity;
mod machine;
mod telemetry;
mod wiring;

use futures_util::future::join_all;
use proxenos_proto::Result;
use proxenos_run::Caller;
use proxenos_store::{IdentityInfo, Store};

pub use crate::finding::{Check, Finding, Level};

/// Examines this machine and the home of `caller`, with each of its identities that is `wanted`.
pub async fn examine(caller: &Caller, wanted: impl Fn(&IdentityInfo) -> bool) -> Vec<Finding> {
    let mut findings = machine::examine(caller).await;
    // Before the store is opened, which closes a home that others can enter.
    findings.extend(home::examine(&caller.state));
    let (store, identities) = match open(caller) {
        Ok(opened) => opened.unzip(),
        Err(error) => {
            findings.push(Check::Store.fail(error));
            (None, None)
        }
    };
    findings.extend(wiring::examine(caller, identities.as_deref()));
    if let Some((store, identities)) = store.zip(identities) {
        findings.extend(telemetry::examine(&store));
        let chosen = identities.iter().filter(|info| wanted(info));
        let examined = join_all(chosen.map(|info| identity::examine(caller, &store, info))).await;
        findings.extend(examined.into_iter().flatten());
    }
    findings
}

fn open(caller: &Caller) -> Result<Option<(Store, Vec<IdentityInfo>)>> {
    if !Store::exists(&caller.state) {
        return Ok(None);
    }
    let store = Store::open(&caller.state)?;
    store.identities().map(|identities| Some((store, identities)))
}

fn variable(caller: &Caller, name: &str) -> Option<String> {
    Some(caller.variables.get(std::ffi::OsStr::new(name))?.to_str()?.into())
        .filter(|it: &String| !it.is_empty())
}
