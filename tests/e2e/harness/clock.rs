//! A clock that a test moves, for processes that run under `faketime`.

use std::fs;

use super::{World, have};

/// A world in which [`shift`] moves the time of day for every process, running or not. Uptime stays true.
pub fn shiftable_world() -> Option<World> {
    if !have(&["faketime"]) {
        return None;
    }
    let mut world = World::new();
    let library = world.command("faketime").arg("-m").arg("now").arg("printenv").arg("LD_PRELOAD").ok();
    shift(&world, 0);
    world.variables = vec![
        ("LD_PRELOAD", library.into()),
        ("FAKETIME_TIMESTAMP_FILE", world.root.join("clock").into()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("DONT_FAKE_MONOTONIC", "1".into()),
        ("NO_FAKE_STAT", "1".into()),
    ];
    Some(world)
}

/// Puts the world's clock `days` ahead of the true one.
pub fn shift(world: &World, days: u32) {
    let next = world.root.join("clock.next");
    fs::write(&next, format!("+{days}d\n")).unwrap();
    fs::rename(next, world.root.join("clock")).unwrap();
}
