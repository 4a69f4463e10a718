//! A denied file cannot be had under any name.

use crate::harness::{World, assert_has, assert_lacks, scenario};

const DENY: &str = "--deny conf/app/.env";
const SECRET: &str = "s3cret";

/// Checks that `script` reveals the secret in no run that denies it, and in one that does not.
#[track_caller]
fn assert_kept_from(world: &World, script: &str) {
    let script = format!("({script}) || true; grep -Rhs s3 . || true");
    for _ in 0..2 {
        assert_lacks(&world.inside(DENY, &script).ok(), SECRET);
        assert_eq!(world.read("conf/app/.env"), SECRET);
    }
    assert_has(&world.inside("", &script).ok(), SECRET);
}

fn with_secret(test: impl Fn(&World)) {
    scenario(&[], |world| {
        world.write("conf/app/.env", SECRET);
        test(world);
    });
}

#[test]
fn it_cannot_be_read_or_written() {
    with_secret(|world| {
        assert_kept_from(world, "cat conf/app/.env; chmod 600 conf/app/.env; echo x >>conf/app/.env")
    });
}

#[test]
fn it_cannot_be_read_by_a_symbolic_link() {
    with_secret(|world| assert_kept_from(world, "ln -sf conf/app/.env link; cat link"));
}

#[test]
fn it_cannot_be_read_by_a_new_hard_link() {
    with_secret(|world| assert_kept_from(world, "ln conf/app/.env link; cat link"));
}

#[test]
fn it_cannot_be_read_by_a_hard_link_that_was_there_before() {
    with_secret(|world| {
        world.host("mkdir copies; ln conf/app/.env copies/link").ok();
        assert_kept_from(world, "cat copies/link");
    });
}

#[test]
fn it_cannot_be_renamed() {
    with_secret(|world| assert_kept_from(world, "mv conf/app/.env moved; cat moved"));
}

#[test]
fn its_parents_cannot_be_renamed_for_the_next_run_to_miss_it() {
    with_secret(|world| {
        let rename = "mv -T conf/app conf/other || mv -T conf other";
        assert_kept_from(world, rename);
    });
}

#[test]
fn it_cannot_be_read_through_proc() {
    with_secret(|world| {
        assert_kept_from(world, "cat /proc/*/cwd/conf/app/.env /proc/*/root$PWD/conf/app/.env")
    });
}

#[test]
fn denying_a_link_hides_what_it_leads_to_and_denying_a_directory_all_below_it() {
    with_secret(|world| {
        world.host("ln -s conf/app/.env link").ok();
        for denied in ["link", "conf"] {
            assert_eq!(world.inside(&format!("--deny {denied}"), "cat link conf/app/.env || true").ok(), "");
        }
        assert_eq!(world.inside("", "cat link").ok(), SECRET);
    });
}

#[test]
fn the_run_ends_if_the_host_replaces_it() {
    with_secret(|world| {
        let run = world.inside(DENY, "echo ready; read line").start().ready();
        world.host("echo new >next; mv next conf/app/.env").ok();
        assert_has(&run.fails(124, "protection_lost"), "conf/app/.env");
        assert_eq!(world.recorded("run_failed", &["reason"]), ["protection_lost"]);
    });
}

#[test]
fn the_run_ends_if_the_host_creates_it() {
    scenario(&[], |world| {
        let run = world.inside(DENY, "echo ready; read line").start().ready();
        assert!(!world.exists("conf"));
        world.write("conf/app/.env", SECRET);
        assert_has(&run.fails(124, "protection_lost"), "created");
    });
}

#[test]
fn closing_its_directory_does_not_uncover_a_denied_file_in_the_next_run() {
    scenario(&[], |world| {
        world.write("private/key", "s3cret");
        world.host("chmod 000 private").ok();
        let run = world.inside("--deny private/key", "chmod 700 private; cat private/key");
        // Root sees into the directory, and covers the file as usual.
        assert_eq!(run.exits(if world.is_root() { 1 } else { 125 }).stdout, "");
        world.host("chmod 700 private").ok();
    });
}
