//! One run from start to end: a sandbox, its gates, and the records of both.
//!
//! Nothing here reads the process's environment, directory or signals. A [`Caller`] brings them.
#![cfg(target_os = "linux")]

mod backend;
mod caller;
mod child;
mod environment;
mod gates;
mod guard;
mod layout;
mod operator;
mod plan;
mod preset;
mod prompt;
mod servers;
pub mod skill;
mod supervise;
mod trust;
mod watch;

pub use backend::EMULATE;
pub use caller::Caller;
pub use gates::{NodeSocket, RUN_HEADER};
pub use layout::Access;
pub use operator::{Control, Operator};
pub use plan::{Plan, probe};
pub use supervise::{Outcome, Prepared};
