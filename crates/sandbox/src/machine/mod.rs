//! The microVM: the same init on a kernel of its own, whose only device is one byte stream.
//!
//! ```text
//!   supervisor ── bridge ══ link ══ (monitor) ══ guest ── init ── program
//! ```
//!
//! The [`bridge`] sits where the program would, in a native sandbox, and does there what the guest asks for. So
//! whoever takes over the guest's kernel gains what a native program has anyway, and the gates see no
//! difference. The [`monitor`] has a native sandbox too, with nothing of the user's in it. In the machine, the
//! [`guest`] plays the supervisor to an ordinary init.

pub(crate) mod bridge;
mod files;
pub(crate) mod guest;
mod link;
mod monitor;
mod notes;
mod pump;

pub(crate) use monitor::Booting;
pub use monitor::{Monitor, Vsock};
