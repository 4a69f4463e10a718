//! Tasks between agents.
//!
//! An [`Agent`] is one identity's share of a home: its hubs, peers and tasks. Any process can read it.
//! A [`Node`] is the one process that moves those tasks on, and [`control`] is how commands reach it.
#![cfg(target_os = "linux")]

mod agent;
mod backoff;
mod commit;
pub mod control;
mod credit;
mod directory;
mod driver;
mod endorsements;
mod events;
mod failover;
mod faults;
mod files;
mod gap;
mod housekeeping;
mod inbox;
mod intake;
mod link;
mod listener;
mod machine;
mod membership;
mod meter;
mod node;
mod outbox;
mod payment;
mod peers;
mod pins;
mod proofs;
mod reputation;
mod request;
mod restock;
mod retention;
mod reviews;
mod route;
mod service;
mod session;
mod succession;
mod tables;
mod transfer;
mod vetting;
mod view;
mod way;
mod witness;
mod work;

pub use agent::Agent;
pub use credit::{Checked, Finding, Flaw, Pages};
pub use directory::Found;
pub use driver::{Progress, Update};
pub use endorsements::{Amendment, Label, Labels};
pub use files::Files;
pub use gap::Resumed;
pub use listener::ListenerStatus;
pub use machine::{Delivery, ReceiptCheck, Standing};
pub use node::{HubStatus, Node, Status, Stuck};
pub use payment::Purse;
pub use peers::Peer;
pub use pins::Fork;
use proxenos_proto::locked;
use proxenos_store::random;
pub use reputation::Posted;
pub use request::{Request, Sent};
pub use retention::{Doubt, Pruned};
pub use reviews::Reputation;
pub use service::{Service, Setup};
pub use session::{Filter, Followed, Listed, Session};
pub use succession::{Kit, Recovery};
pub use tables::hubs::{Hub, of as hubs_of};
pub use view::{Decider, Dossier, FileView, Outline, TaskView};
pub use witness::{Opinion, Twin};
pub use work::{check_devices, check_skill};
