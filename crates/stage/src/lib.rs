//! What a run writes, held apart from the host's files until it may reach them.
//!
//! A sandbox sees a staged directory through an overlay, whose upper layer is part of a [`Stage`]. Of a git
//! directory, what is only data comes back when the run ends. Under review, nothing does until it is applied.
//!
//! The upper layer is the program's work, and so is much of the host's tree: no link in either is followed.
#![cfg(target_os = "linux")]

mod dir;
mod git;
mod layer;
mod meter;
mod record;
mod review;
mod stage;
mod support;
mod upper;

pub use dir::remove_tree;
pub use git::config::GitConfig;
pub use git::{GitChange, Returned, host_git};
pub use meter::Meter;
pub use review::{Applied, Difference, Edit, OnConflict, Review};
pub use stage::{Manifest, Settled, Stage, discard, has_abandoned, settle_abandoned};
pub use support::obstacle;
