//! The hub: mailboxes, files and a directory for agents that it is not trusted by.
//!
//! All that matters is in the database, so any number of processes can serve or operate one hub.
//! `http` decides who is asking, `tables` holds the rules and their queries, and `db` runs those.

mod bell;
mod db;
mod http;
mod identity;
mod limits;
mod operator;
mod post;
mod server;
mod sweep;
mod tables;

pub use db::Location;
pub use identity::KeyFile;
pub use limits::{DEFAULT_MAX_MEMBERS, DEFAULT_MAX_STORAGE_MB};
pub use operator::{Operator, Status};
pub use post::{Host, Post};
pub use server::{Hub, Settings, TlsFiles};
pub use tables::agents::{AgentInfo, Standing};
pub use tables::federation::peers::{Peer, PeerInfo};
pub use tables::ledger::Kind as AccountKind;
pub use tables::ledger::adjustments::{Adjusted, Adjustment};
pub use tables::ledger::audit::Ledger;
pub use tables::ledger::clearings::{Cleared, Clearing, Debt, Direction};
pub use tables::ledger::redemptions::Payout;
pub use tables::quota::{Quota, QuotaChange};
pub use tables::totals::Totals;
