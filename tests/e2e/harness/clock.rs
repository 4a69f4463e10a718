//! A clock that a test moves, for processes that run under `faketime`.

use std::fs;

use jiff::Timestamp;

use super::{World, have};

/// A world in which [`shift`] moves the time of day for every process, running or not. Uptime stays true.
pub fn shiftable_world() -> Option<World> {
    have(&["faketime"]).then(|| shiftable(World::new()))
}

/// Makes `world` such a one.
pub fn shiftable(mut world: World) -> World {
    let library = world.command("faketime").arg("-m").arg("now").arg("printenv").arg("LD_PRELOAD").ok();
    shift(&world, 0);
    world.variables = vec![
        ("LD_PRELOAD", library.into()),
        ("FAKETIME_TIMESTAMP_FILE", world.root.join("clock").into()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("DONT_FAKE_MONOTONIC", "1".into()),
        ("NO_FAKE_STAT", "1".into()),
    ];
    world
}

/// Puts the world's clock `days` ahead of the true one.
pub fn shift(world: &World, days: u32) {
    set_offset(world, i64::from(days) * 24 * 60 * 60);
}

/// Has the world's clock go on from `time`.
pub fn set(world: &World, time: Timestamp) {
    set_offset(world, time.as_second() - Timestamp::now().as_second());
}

fn set_offset(world: &World, seconds: i64) {
    let next = world.root.join("clock.next");
    fs::write(&next, format!("{seconds:+}\n")).unwrap();
    fs::rename(next, world.root.join("clock")).unwrap();
}
