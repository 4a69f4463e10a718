//! `.git` is staged: git's data comes back when the run ends, and nothing else of it does.

use crate::git::with_repository;
use crate::harness::{World, assert_has, assert_lacks};

pub const COMMIT: &str = "echo more >>file; git commit -qam inside";
/// It leaves `ran` in the world's root, wherever git starts it.
const PROGRAM: &str = "'touch $HOME/../ran'";

/// The subjects of `HEAD`, once the repository is found whole and clean.
pub fn history(world: &World) -> String {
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
    });
}

#[test]
fn a_repository_that_is_wrecked_or_begun_anew_keeps_its_branches() {
    with_repository(|world| {
        world
            .host("git branch packed; git pack-refs --all; git branch loose; git rev-parse @ >.git/shallow")
            .ok();
        let state = "git branch -v; cat .git/shallow";
        let before = world.host(state).ok();
        let anew = "rm -rf .git/*; git init -q; git add .; git commit -qm anew";
        for script in ["rm -rf .git/*", "rm -r .git/refs", "rm .git/packed-refs", anew] {
            world.inside("", script).ok();
            assert_eq!(
                (world.host(state).ok(), history(world)),
                (before.clone(), "first".into()),
                "{script}"
            );
        }
        assert_eq!(world.host("git log --format=%s --glob=refs/proxenos").ok(), "anew");
    });
}

#[test]
fn an_object_that_is_not_what_its_name_says_stays_out() {
    with_repository(|world| {
        let loose = "place() { echo .git/objects/$(sed 's|^..|&/|'); }
            false=$(echo future | git hash-object --stdin | place); mkdir -p ${false%/*}
            cp $(echo other | git hash-object -w --stdin | place) $false";
        let packed = "pack() { git rev-parse $1 | git pack-objects -q .git/objects/pack/pack; }
            false=$(pack @:file); true=$(pack @); cd .git/objects/pack; mv -f pack-$true.pack pack-$false.pack";
        let large = "id=$(echo future | sha256sum | cut -c-64); at=.git/lfs/objects/$(echo $id | sed -E 's|(..)(..).*|\\1/\\2|')
            mkdir -p $at; echo other >$at/$id";
        for script in [loose, packed, large] {
            let said =
                world.inside("", &format!("git commit -q --allow-empty -m inside; {script}")).exits(0).stderr;
            assert_has(&said, "an object is damaged");
            assert_eq!(history(world), "first");
        }
        assert_has(&world.host("git fsck --lost-found").ok(), "dangling commit");
        world.inside("", &large.replace("other", "future")).ok();
        assert_eq!(world.host("cat .git/lfs/objects/*/*/*").ok(), "future");
    });
}

#[test]
fn an_index_cannot_name_a_file_outside_the_tree() {
    with_repository(|world| {
        for (name, false_name) in [("Xgit/hooks/pre-commit", ".git"), ("XX/planted", "..")] {
            let first = name.split('/').next().unwrap();
            let script = format!(
                "git update-index --add --cacheinfo 100755,$(git rev-parse @:file),{name}
                sed -i 's|{first}/|{false_name}/|' .git/index"
            );
            assert_has(&world.inside("", &script).exits(0).stderr, "index is left out");
            world.host("git restore .").ok();
            assert!(!world.exists(".git/hooks/pre-commit") && !world.exists("../planted"));
        }
    });
}

#[test]
fn an_index_names_only_so_many_nested_repositories() {
    with_repository(|world| {
        let script = "seq -f \"160000 $(git rev-parse @)\t%g\" 10001 | git update-index --index-info";
        assert_has(&world.inside("", script).exits(0).stderr, "index is left out");
        assert_eq!(history(world), "first");
    });
}

#[test]
fn a_commit_in_a_scratch_work_tree_is_kept_whatever_that_is_called() {
    with_repository(|world| {
        let script = format!(
            "git worktree add -qd ~/tree; (cd ~/tree; {COMMIT}); mv .git/worktrees/tree '.git/worktrees/a b'"
        );
        assert_has(&world.inside("", &script).exits(0).stderr, "kept as refs/proxenos/");
        assert_eq!(history(world), "first");
        assert_eq!(world.host("git log --format=%s --glob=refs/proxenos").ok(), "inside\nfirst");
    });
}

#[test]
fn rarer_commands_lose_nothing_and_leave_nothing() {
    with_repository(|world| {
        world.host("git worktree add -q inner; for n in 1 2; do echo $n >>file; git stash -q; done").ok();
        let script = format!(
            "git worktree remove inner; git stash drop -q stash@{{1}}; {COMMIT}
            git maintenance run --quiet --task=loose-objects; git prune-packed; git config gc.auto"
        );
        assert_eq!(world.inside("", &script).ok(), "0");
        assert_eq!(history(world), "inside\nfirst");
        assert_eq!(world.host("git stash list | wc -l; git worktree list | wc -l").ok(), "1\n1");

        world.host("echo uncommitted >>file").ok();
        world.inside("", "git rebase -q --autostash --exec false @~").exits(1);
        let kept = "git show $(git for-each-ref --format='%(refname)' refs/proxenos):file";
        assert_has(&world.host(kept).ok(), "uncommitted");
    });
}

#[test]
fn a_repository_of_sha256_takes_loose_and_packed_commits() {
    with_repository(|world| {
        world.host("rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm first").ok();
        assert_eq!(world.inside("", &format!("{COMMIT}; git gc -q; {COMMIT}")).exits(0).stderr, "");
        assert_eq!(history(world), "inside\ninside\nfirst");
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

        // The index of `one` is checked against `one`, and then used for `two`.
        let script = format!(
            "git worktree add -q one; git clone -q . one/deep; git -C one add deep; mv one two; git add two
            git -C two/deep config core.fsmonitor {PROGRAM}"
        );
        assert_has(&world.inside("", &script).exits(0).stderr, "two/.git could make git run something");
        world.host("git status").ok();
        assert!(!world.exists("../ran"));
    });
}
