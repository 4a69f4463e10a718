//! Every outgoing connection is located, checked and opened here, and every body is bounded here.

mod address;
mod blocking;
pub mod body;
mod dial;
mod drain;
#[cfg(target_os = "linux")]
mod engine;
pub mod heading;
mod hub;
#[cfg(target_os = "linux")]
pub mod local;
mod patience;
mod proxy;
mod pulse;
mod redact;
mod socks;
mod spelling;
pub mod sse;
mod tap;
pub mod tls;
mod upstream;

pub use address::is_internal;
pub use blocking::off_thread;
pub use body::Body;
pub use dial::{Dialer, Path};
pub use drain::Drain;
#[cfg(target_os = "linux")]
pub use engine::Engine;
pub use hub::{HubClient, Member};
pub use patience::within;
pub use proxy::Proxy;
pub use redact::Redactor;
pub use tap::{Tap, Tapped};
pub use upstream::{Unanswered, Upstream, strip_hop_by_hop};
