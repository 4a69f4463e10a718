//! The one dialer: every outgoing connection is located, checked and opened here.

mod address;
mod dial;
mod proxy;

pub use address::is_internal;
pub use dial::{Dialer, Path};
pub use proxy::Proxy;
