//! `.git` is staged: git's data comes back when the run ends, and nothing else of it does.

use rustix::process::Signal;

use crate::git::with_repository;
use crate::harness::{World, assert_has, assert_lacks};

const COMMIT: &str = "echo more >>file; git commit -qam inside";
/// It leaves `ran` in the world's root, wherever git starts it.
const PROGRAM: &str = "'touch $HOME/../ran'";

/// The subjects of `HEAD`, once the repository is found whole and clean.
fn history(world: &World) -> String {
    world.host("git fsck --no-dangling; git status --porcelain; find .git -name '*.lock' -o -name '.proxenos*'; git log --format=%s").ok()
}

#[test]
fn branches_tags_stashes_and_new_remotes_come_back_even_when_packed() {
    with_repository(|world| {
        world
            .host("git branch -m main; git branch gone; git branch a; git pack-refs --all; git branch loose")
            .ok();
        let script = format!(
            "git branch -qD gone loose a; git checkout -qb a/b; {COMMIT}; git tag -am v1 v1; git gc -q
            echo draft >>file; git stash -q; git remote add origin https://git.test/a; git update-index --index-version 4
            git for-each-ref; git reflog"
        );
        let inside = world.inside("", &script).ok();
        assert_eq!(world.host("git for-each-ref; git reflog").ok(), inside);
        assert_eq!(history(world), "inside\nfirst");
        assert_eq!(
            world.host("git remote get-url origin; git stash list | wc -l").ok(),
            "https://git.test/a\n1"
        );
        assert_has(&world.recorded("git_returned", &["first"])[0], "refs/heads/a/b");
        assert_eq!(world.host("ls -A ../state/stages").ok(), "");
    });
}

#[test]
fn nothing_that_names_a_program_comes_back() {
    with_repository(|world| {
        let settings = "cat .git/config .git/HEAD; ls .git/hooks";
        let before = world.host(settings).ok();
        let script = format!(
            "{COMMIT}; git init -q --bare evil; git remote add evil ./evil; git config core.fsmonitor {PROGRAM}
            touch .git/hooks/pre-commit; mkdir .git/rebase-merge; echo exec true >.git/rebase-merge/git-rebase-todo
            echo /elsewhere >.git/objects/info/alternates; echo ../evil >.git/commondir; echo junk >.git/HEAD
            rm -r evil; if mv .git old; then exit 9; fi; chmod 0 .git/refs .git"
        );
        let said = world.inside("", &script).exits(0).stderr;
        ["core.fsmonitor", "remote.evil.url", "hooks/pre-commit"]
            .iter()
            .for_each(|what| assert_has(&said, what));
        assert_eq!(world.host(settings).ok(), before);
        assert_eq!(history(world), "inside\nfirst");
        let planted = ["../ran", ".git/commondir", ".git/rebase-merge", ".git/objects/info/alternates"];
        assert!(planted.iter().all(|path| !world.exists(path)));

        world.inside("", "rm -rf .git/*").ok();
        assert_eq!(history(world), "inside\nfirst");
    });
}

#[test]
fn the_next_command_brings_back_the_commits_of_a_killed_run() {
    with_repository(|world| {
        let run = world.inside("", &format!("{COMMIT}; echo ready; read _")).start().ready();
        run.signal(Signal::KILL);
        run.ends(-9);
        if crate::harness::have(&["strace"]) {
            for call in ["linkat:when=1", "renameat:when=2", "renameat:when=3"] {
                let strace = format!("strace -o /dev/null -e inject={call}:signal=KILL");
                world.proxenos("ps").under(&strace).start().ends(-9);
            }
        }
        assert_eq!(world.inside("", COMMIT).exits(0).stderr, "");
        assert_eq!(history(world), "inside\ninside\nfirst");
    });
}

#[test]
fn the_users_own_commit_and_settings_meanwhile_are_kept() {
    with_repository(|world| {
        let script =
            "git commit -q --allow-empty -m inside; git remote add b https://b.test/; echo ready; read _";
        let mut run = world.inside("", script).start().ready();
        world.host("touch mine; git add mine; git commit -qm mine; git remote add a /a").ok();
        run.send("\n");
        assert_has(&run.exits(0).stderr, "kept as refs/proxenos/");
        assert_eq!(history(world), "mine\nfirst");
        assert_eq!(
            world.host("git log --format=%s --glob=refs/proxenos; git remote").ok(),
            "inside\nfirst\na\nb"
        );
    });
}

#[test]
fn linked_work_trees_take_commits_and_cannot_be_redirected() {
    with_repository(|world| {
        world.host("git worktree add -q ../linked").ok();
        let script = format!(
            "{COMMIT}; git worktree add -q inner; if echo >>.git; then exit 9; fi
            for own in linked inner; do echo /elsewhere >../project/.git/worktrees/$own/commondir; done"
        );
        world.inside("", &script).dir("../linked").ok();
        for tree in ["../linked", "../linked/inner"] {
            assert_eq!(world.host("git status -suno; git log --format=%s").dir(tree).ok(), "inside\nfirst");
        }
        assert_eq!(history(world), "first");
    });
}

#[test]
fn a_submodule_takes_commits_and_no_settings() {
    with_repository(|world| {
        let add = "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library lib/sub";
        world.host(&format!("{add}; git commit -qm added")).ok();
        let script = format!(
            "cd lib/sub; {COMMIT}; cd ../..; git commit -qam moved; git -C lib/sub config core.fsmonitor {PROGRAM}
            if echo >>lib/sub/.git; then exit 9; fi"
        );
        world.inside("", &script).ok();
        assert_eq!(history(world), "moved\nadded\nfirst");
        assert_eq!(world.host("git -C lib/sub log --format=%s").ok(), "inside\nfirst");

        world.host("git submodule -q deinit lib/sub").ok();
        world
            .inside("", &format!("git init -q lib/sub; git -C lib/sub config core.fsmonitor {PROGRAM}"))
            .ok();
        world.host("git status").ok();
        assert!(!world.exists("../ran") && !world.exists("lib/sub/.git"));
    });
}

#[test]
fn a_nested_repository_that_joins_the_index_is_disarmed_and_an_included_file_is_read_only() {
    with_repository(|world| {
        world.host("touch shared; git config include.path ../shared").ok();
        let script = format!(
            "git clone -q . armed; git init -q plain; git -C plain commit -q --allow-empty -m x; git add armed plain
            git -C armed config core.fsmonitor {PROGRAM}; chmod 500 armed; if echo >>shared; then exit 9; fi"
        );
        let said = world.inside("", &script).exits(0).stderr;
        assert_has(&said, "armed/.git could make git run something");
        assert_lacks(&said, "plain/.git could");
        world.host("git status").ok();
        assert!(!world.exists("../ran") && world.exists("plain/.git"));
    });
}
