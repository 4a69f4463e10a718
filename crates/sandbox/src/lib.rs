//! The native sandbox: Linux namespaces around a small init, with no root and no daemon.
//!
//! The supervisor starts its own executable again under another name. That process makes the
//! namespaces and becomes the init, builds what a [`Spec`] describes, and hands its sockets out.
//! The program starts only on [`Sandbox::start`], and everything inside dies with the supervisor.
#![cfg(target_os = "linux")]

mod channel;
mod handle;
mod init;
mod limits;
mod spec;
mod support;
mod sys;
mod terminal;

pub use handle::{Event, Inside, Launched, Preparing, Sandbox, Sockets, Spare};
pub use init::become_init_if_asked;
pub use limits::{Enforcement, Method};
pub use rustix::process::Signal;
pub use spec::{Account, GATE_ADDRESS, HOSTNAME, Limits, Mount, Source, Spec};
pub use support::{Landlock, landlock};
pub use sys::{
    allow_terminal_stops, close_inherited_on_exec, interrupt_came_from_terminal, is_ignored, note_interrupts,
    watch, with_default_action, without_terminal_stops,
};
pub use terminal::{Input, Prompt};
