//! No commit is lost to what happens while `.git` is staged: the user's own work, another run, a kill, a power cut.

use rustix::process::Signal;

use crate::git::with_repository;
use crate::git_staged::{COMMIT, history};
use crate::harness::{World, assert_has, have};

/// Runs `on_host` between the end of `script` and the end of its run, and returns the run's warnings.
fn meanwhile(world: &World, script: &str, on_host: &str) -> String {
    let mut run = world.inside("", &format!("{script}; echo ready; read _")).start().ready();
    world.host(on_host).ok();
    run.send("\n");
    run.exits(0).stderr
}

fn kill_after(world: &World, flags: &str, script: &str) {
    let run = world.inside(flags, &format!("{script}; echo ready; read _")).start().ready();
    run.signal(Signal::KILL);
    run.ends(-9);
}

#[test]
fn the_next_command_brings_back_the_commits_of_a_killed_run() {
    with_repository(|world| {
        for (script, expected) in [(COMMIT.into(), 2), (format!("{COMMIT}; git gc -q"), 4)] {
            kill_after(world, "", &script);
            if have(&["strace"]) {
                for call in ["linkat:when=1", "renameat:when=2", "renameat:when=2"] {
                    let strace = format!("strace -o /dev/null -e inject={call}:signal=KILL");
                    world.proxenos("ps").under(&strace).start().ends(-9);
                }
            }
            assert_eq!(world.inside("", COMMIT).exits(0).stderr, "");
            assert_eq!(history(world), "inside\n".repeat(expected) + "first");
        }
    });
}

#[test]
fn files_that_a_power_cut_left_empty_do_not_harm_the_repository() {
    with_repository(|world| {
        for lost in ["objects", "refs", "."] {
            kill_after(world, "", "git commit -q --allow-empty -m inside");
            world.host(&format!("find ../state/stages/*/upper-0/{lost} -type f -exec chmod u+w {{}} + -exec truncate -s0 {{}} +")).ok();
            assert_has(&world.proxenos("ps").exits(0).stderr, "damaged");
            assert_eq!(history(world), "first", "{lost}");
        }
    });
}

#[test]
fn what_only_the_stage_had_is_on_disk_before_anything_rests_on_it() {
    if !have(&["strace"]) {
        return;
    }
    with_repository(|world| {
        // What `ps` syncs before it renames something to or from `later`.
        let before = |later: &str| {
            world.proxenos("ps").under("strace -fyo ../calls -e fsync,rename,renameat").exits(0);
            let calls = world.read("../calls");
            let earlier = calls.split_once(later).expect(&calls).0;
            Vec::from_iter(earlier.lines().filter(|call| call.contains("fsync(")).map(String::from)).concat()
        };
        kill_after(world, "", "git switch -qc topic; git commit -q --allow-empty -m inside");
        assert_has(&before("topic.lock"), "/project/.git/objects/");
        kill_after(world, "--review", "echo text >new");
        let synced = before("/changes/");
        ["/new>", "/changes.json>", "/manifest.json>"].iter().for_each(|file| assert_has(&synced, file));
    });
}

#[test]
fn the_users_own_commit_and_settings_are_kept() {
    with_repository(|world| {
        let script = "git commit -q --allow-empty -m inside; git remote add b https://b.test/";
        let said =
            meanwhile(world, script, "touch mine; git add mine; git commit -qm mine; git remote add a /a");
        assert_has(&said, "kept as refs/proxenos/");
        assert_eq!(history(world), "mine\nfirst");
        assert_eq!(
            world.host("git log --format=%s --glob=refs/proxenos; git remote").ok(),
            "inside\nfirst\na\nb"
        );

        let said =
            meanwhile(world, "git switch -qc topic", "git commit -q --allow-empty -m packed; git gc -q");
        assert_has(&said, "the switch to refs/heads/topic is left out");
        assert_eq!(history(world), "packed\nmine\nfirst");
    });
}

#[test]
fn the_users_gc_is_no_conflict() {
    with_repository(|world| {
        world.host("GIT_COMMITTER_DATE=2020-01-01T00:00 git commit -q --allow-empty -m old").ok();
        let gc = "git -c gc.reflogExpire=never -c gc.reflogExpireUnreachable=never gc -q --prune=now";
        assert_eq!(meanwhile(world, &format!("git switch -qc topic; {COMMIT}"), gc), "");
        assert_eq!(meanwhile(world, COMMIT, gc), "");
        assert_eq!(history(world), "inside\ninside\nold\nfirst");
    });
}

#[test]
fn what_is_staged_outlasts_the_users_git_status_and_yields_to_their_git_add() {
    with_repository(|world| {
        let (refresh, staged) = ("touch -d 2020-01-01 file; git status", "git diff --cached --name-only");
        assert_eq!(meanwhile(world, "touch new; git add new", refresh), "");
        assert_eq!(world.host(staged).ok(), "new");

        world.host("git switch -qc side; git commit -qm side; git switch -q -").ok();
        assert_eq!(
            meanwhile(world, "git merge -q --no-ff --no-commit side 2>&1", "touch file; git status"),
            ""
        );
        assert_eq!(
            world.host("git commit -qm merged; git ls-tree --name-only @; git log -1 --format=%s @^2").ok(),
            "file\nnew\nside"
        );

        assert_has(
            &meanwhile(world, "touch a; git add a", "touch b; git add b"),
            "you have staged changes too",
        );
        assert_eq!(world.host(staged).ok(), "b");
    });
}

#[test]
fn two_runs_in_two_work_trees_both_commit() {
    with_repository(|world| {
        world.host("git worktree add -q ../linked").ok();
        let script = format!("{COMMIT}; git gc -q");
        let other = format!("cd ../linked; proxenos run -- sh -ec '{script}; {COMMIT}'");
        assert_eq!(meanwhile(world, &script, &other), "");
        assert_eq!(history(world), "inside\nfirst");
        assert_eq!(
            world.host("git status -s; git log --format=%s").dir("../linked").ok(),
            "inside\ninside\nfirst"
        );
    });
}
