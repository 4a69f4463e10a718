//! Git works inside, and nothing written there makes the host's git run code.

use rustix::process::Signal;

use crate::harness::{World, assert_has, assert_lacks, scenario};

const COMMIT: &str = "echo more >>file; git commit -qam inside";
const AUTHOR: &str = "git log -1 --format='%s by %an <%ae>'";

pub fn with_repository(test: impl Fn(&World)) {
    scenario(&["git"], |world| {
        let settings =
            "[user]\nname = Ada \\\"L\\\" King\nemail = ada@example.test\n[github]\ntoken = s3cret\n";
        world.write("../home/.gitconfig", settings);
        world.write("file", "first\n");
        world.host("git init -q; mkdir -p .git/hooks; git add .; git commit -qm first").ok();
        test(world);
    });
}

/// One that looks as if it could not be staged, so that its settings are pinned instead.
fn with_pinned_repository(test: impl Fn(&World)) {
    with_repository(|world| {
        world.host("mkdir .git/reftable").ok();
        test(world);
    });
}

#[test]
fn a_commit_bears_the_users_name_and_their_other_settings_stay_out() {
    with_repository(|world| {
        assert_lacks(&world.inside("", &format!("{COMMIT}; git config --list")).ok(), "s3cret");
        assert_eq!(world.host(AUTHOR).ok(), "inside by Ada \"L\" King <ada@example.test>");
    });
}

#[test]
fn a_commit_works_in_a_linked_work_tree() {
    with_pinned_repository(|world| {
        world.host("git worktree add -q ../linked").ok();
        world.inside("", COMMIT).dir("../linked").ok();
        assert_eq!(world.host(AUTHOR).dir("../linked").ok(), "inside by Ada \"L\" King <ada@example.test>");
        for file in [".git", "../project/.git/config", "../project/.git/worktrees/linked/commondir"] {
            world.inside("", &format!("echo | tee -a {file}")).dir("../linked").exits(1);
        }
        world.inside("", "test -e ../project/file").dir("../linked").exits(1);
    });
}

#[test]
fn hooks_and_config_cannot_be_written_and_the_directory_cannot_be_swapped() {
    with_pinned_repository(|world| {
        let changes = [
            "touch .git/hooks/pre-commit",
            "git config core.fsmonitor true",
            "echo >>.git/config",
            "mv .git/hooks .git/old",
            "mv .git/config .git/old-config",
            "mv .git old",
        ];
        for change in changes {
            world.inside("", &format!("({change}) || exit 9")).exits(9);
        }
        world.policy("");
        assert_has(&world.proxenos("validate policy.yaml").exits(0).stderr, ".git cannot be staged");
        world.host(&changes.join("; ")).ok();
    });
}

#[test]
fn a_commondir_that_the_program_plants_does_not_outlive_the_run() {
    with_pinned_repository(|world| {
        let plant = "cp -R .git other; echo ../other >.git/commondir";
        world.inside("", plant).fails(124, "protection_lost");
        let common = "git rev-parse --git-common-dir";
        assert_eq!(world.host(common).ok(), ".git");
        assert_ne!(world.host(&format!("echo ../other >.git/commondir; {common}")).ok(), ".git");
    });
}

#[test]
fn the_status_is_clean_inside_outside_and_after_a_kill() {
    with_repository(|world| {
        let (status, listing) = ("git status --porcelain --ignored", "find . | sort");
        let before = world.host(listing).ok();
        let mut run =
            world.inside("--deny .env --deny no/such", &format!("{status}; echo ready; read line")).start();
        assert_eq!(run.expect("ready"), "");
        assert_eq!(world.host(status).ok(), "");
        run.signal(Signal::KILL);
        run.ends(-9);
        assert_eq!(world.host(status).ok(), "");
        assert_eq!(world.host(listing).ok(), before);
    });
}

#[test]
fn closing_the_directory_does_not_save_a_planted_commondir() {
    with_pinned_repository(|world| {
        for mode in ["555", "000"] {
            world
                .inside("", &format!("echo ../other >.git/commondir; chmod {mode} .git"))
                .fails(124, "protection_lost");
            assert!(!world.exists(".git/commondir"), "{mode}");
        }
        world.write(".git/commondir", "../other");
        world.inside("", "true").fails(125, "path_refused");
    });
}

#[test]
fn the_settings_of_submodules_cannot_be_written_or_made() {
    with_pinned_repository(|world| {
        world.inside("", "mkdir -p .git/modules/sub").fails(124, "protection_lost");
        assert!(!world.exists(".git/modules"));
        world
            .host("mkdir -p .git/modules/sub; touch .git/modules/HEAD; ln -s .. .git/modules/sub/modules")
            .ok();
        world.inside("", "touch .git/modules/sub/config").exits(1);
    });
}

#[test]
fn pruning_inside_leaves_the_work_trees_that_are_out_of_sight() {
    with_repository(|world| {
        world.host("git worktree add -q ../linked").ok();
        world.inside("", "git worktree prune || true").ok();
        assert_eq!(world.host("git rev-parse --abbrev-ref HEAD").dir("../linked").ok(), "linked");
        assert!(world.exists(".git/worktrees/linked/gitdir"));
    });
}

#[test]
fn an_included_name_is_found_and_a_pipe_for_a_config_holds_nothing_up() {
    with_repository(|world| {
        world.write("../home/.gitconfig", "[include]\npath = more\n");
        world.write("../home/more", "[user]\nname = Grace\n");
        assert_eq!(world.inside("", "git config user.name").ok(), "Grace");
        world.host("rm .git/config; mkfifo .git/config").ok();
        assert_eq!(world.inside("", "echo started").ok(), "started");
    });
}
