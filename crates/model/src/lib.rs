//! The model gate: an SDK's base URL points here, and each call is bounded, held, sent on with the real
//! key, and settled at the usage that the provider reports.
//!
//! A call passes `route` (which API call is it), `request` (what can it cost), `gate` (admit and send),
//! `relay` (pass the answer on) and `usage` (what did it cost).

mod chat;
mod gate;
mod json;
mod prices;
mod provider;
mod refusal;
mod relay;
mod request;
mod route;
mod usage;

pub use chat::{Dialogue, Exchange};
pub use gate::ModelGate;
pub use provider::variables;

/// A policy's entry for `provider`, with a price for the model `small`: $1 in and $2 out.
#[cfg(test)]
fn test_api(provider: proxenos_policy::Provider, url: &str) -> proxenos_policy::Model {
    let (input, output) = ("1".parse().unwrap(), "2".parse().unwrap());
    let small = proxenos_policy::Prices { input, output, cache_read: input, cache_write: input };
    let (url, prices) = (url.parse().unwrap(), [("small".into(), small)].into());
    proxenos_policy::Model { provider, url, secret_ref: String::new(), allow: Vec::new(), prices }
}
