//! The model gate: an SDK's base URL points here, and each call is bounded, held, sent on with the real
//! key, and settled at the usage that the provider reports.
//!
//! A call passes `route` (which API call is it), `request` (what can it cost), `gate` (admit and send),
//! `relay` (pass the answer on) and `usage` (what did it cost).

mod gate;
mod json;
mod prices;
mod provider;
mod refusal;
mod relay;
mod request;
mod route;
mod usage;

pub use gate::ModelGate;
pub use provider::{is_provider_host, variables};
