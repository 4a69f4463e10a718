//! Sandboxes: Linux namespaces around a small init, with no root and no daemon; or that init in a Docker
//! container, or in a virtual machine.
//!
//! The supervisor starts its own executable again under another name. That process makes the
//! namespaces and becomes the init, builds what a [`Spec`] describes, and hands its sockets out.
//! The program starts only on [`Sandbox::start`], and everything inside dies with the supervisor.
#![cfg(target_os = "linux")]

mod channel;
mod docker;
mod handle;
mod init;
mod launch;
mod limits;
mod machine;
mod sockets;
mod spec;
mod support;
mod sys;
mod terminal;

pub use docker::Container;
pub use handle::{Event, Sandbox};
pub use init::become_init_if_asked;
pub use launch::{Launched, Preparing, Spare};
pub use limits::{Enforcement, Method};
pub use machine::{Monitor, Vsock};
pub use rustix::process::Signal;
pub use sockets::{Inside, Sockets};
pub use spec::{Account, Alias, GATE_ADDRESS, HOSTNAME, Limits, Mount, Root, Source, Spec};
pub use support::{Landlock, apparmor_profile, landlock};
pub use sys::{
    allow_terminal_stops, close_inherited_on_exec, closed, cycles_khz, interrupt_came_from_terminal,
    is_ignored, libraries, note_interrupts, watch, with_default_action, without_terminal_stops,
};
pub use terminal::{Input, Prompt};
