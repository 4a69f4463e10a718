//! Under `--review` nothing reaches the host until it is applied, and then only what may.

use rustix::process::Signal;
use serde_json::json;

use crate::git::with_repository;
use crate::harness::{World, assert_has, assert_lacks, scenario};

const TREE: &str = "mkdir -p dir/deep remade to-file; echo one >edited; echo two >moved; echo 3 >dir/deep/file
    echo 4 >remade/old; echo 5 >to-file/x; echo 6 >to-dir; echo 7 >tool; ln -s edited link; printf 'a\\0' >binary";
const EDITS: &str = "echo more >>edited; mv moved renamed; mv dir other; rm -r remade to-file to-dir
    mkdir remade to-dir empty; echo new >remade/new; echo 8 >to-file; echo 9 >to-dir/x; chmod 755 tool
    ln -sf /etc/passwd link; printf 'b\\0' >binary; echo 10 >\"$(printf 'no\\377text')\"; chmod 500 remade";

/// Each path with its type, mode and target, and each file's checksum.
fn listing(world: &World, directory: &str) -> String {
    world.host("find . -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort | cat -v").dir(directory).ok()
}

/// A tree that has been edited under review, and the listing of one that was edited directly.
fn edited(world: &World) -> String {
    world.host(&format!("{TREE}; cp -a . ../direct; cd ../direct; {EDITS}")).ok();
    let before = listing(world, ".");
    assert_has(&world.inside("--review", EDITS).exits(0).stderr, "proxenos diff");
    assert_eq!(listing(world, "."), before);
    listing(world, "../direct")
}

fn is_stage_gone(world: &World) -> bool {
    world.host("find ../state -path '*/stages/*' -o -path '*/changes/*'").ok().is_empty()
}

#[test]
fn changes_that_a_newer_version_staged_are_left_whole() {
    scenario(&[], |world| {
        world.inside("--review", "echo new >file").ok();
        let set_version = |from, to| {
            world.host(&format!("sed -i 's/\"v\":{from}/\"v\":{to}/' ../state/changes/*/manifest.json")).ok()
        };
        set_version(1, 2);
        for verb in ["diff", "apply", "discard"] {
            assert_has(&world.proxenos(&format!("{verb} last")).exits(1).stderr, "format 2 is not known");
        }
        set_version(2, 1);
        world.proxenos("apply last").ok();
        assert_eq!(world.read("file"), "new\n");
    });
}

#[test]
fn applying_gives_the_tree_that_a_direct_run_would_have() {
    scenario(&[], |world| {
        let expected = edited(world);
        let diff = world.proxenos("diff last").ok();
        for part in [
            "modified edited\n@@ -1 +1,2 @@\n one\n+more\n",
            "renamed moved -> renamed\n",
            "renamed dir/deep/file -> other/deep/file\n",
            "deleted remade/old\n",
            "modified tool (mode 100644 -> 100755)",
            "modified binary (binary)\n",
            "modified link (link)\n",
        ] {
            assert_has(&diff, part);
        }
        let first = &world.proxenos("diff last --json").json_lines()[0];
        assert_eq!(json!([first["path"], first["binary"]]), json!([world.path("binary"), true]));

        let applied = world.proxenos("apply last --json").json()["applied"].to_string();
        assert_eq!(listing(world, "."), expected);
        assert_eq!(world.recorded("changes_applied", &["changes"]), [applied]);
        world.proxenos("apply last").fails(1, "nothing_staged");
        assert!(is_stage_gone(world));
        world.verify();
    });
}

#[test]
fn an_apply_that_is_killed_again_and_again_still_finishes() {
    scenario(&["strace"], |world| {
        let expected = edited(world);
        for (call, count) in
            [("unlinkat", 3), ("mkdirat", 2), ("renameat", 1), ("renameat", 3), ("syncfs", 1)]
        {
            let strace = format!("strace -o /dev/null -e inject={call}:signal=KILL:when={count}");
            world.proxenos("apply last").under(&strace).start().ends(-9);
        }
        world.proxenos("apply last").ok();
        assert_eq!(listing(world, "."), expected);
    });
}

#[test]
fn discarding_leaves_nothing_even_of_a_killed_run_that_closed_its_files() {
    scenario(&[], |world| {
        let script = "d=$(seq -s/ 40); mkdir -p $d; echo x >$d/f; chmod 0 $d/f 1/2 .; echo ready; read _";
        let run = world.inside("--review", script).start().ready();
        world.proxenos("discard last").fails(1, "nothing_staged");
        run.signal(Signal::KILL);
        run.ends(-9);
        assert_has(&world.proxenos("diff last --names").ok(), "/40/f (mode 100000)");
        assert_eq!(world.proxenos("discard last --json").json()["discarded"], true);
        assert_eq!(world.recorded("changes_discarded", &[]).len(), 1);
        assert!(is_stage_gone(world) && !world.exists("1"));
    });
}

#[test]
fn the_users_own_edits_are_reported_and_kept() {
    scenario(&[], |world| {
        for (flag, result) in [("--keep-mine", "mine mine mine run"), ("--overwrite", "run run run")] {
            world
                .host(
                    "rm -rf ./*; mkdir dir; for f in during after removed free dir/a; do echo old >$f; done",
                )
                .ok();
            let script =
                "for f in during after free; do echo run >$f; done; rm -r removed dir; echo ready; read _";
            let mut run = world.inside("--review", script).start().ready();
            world.write("during", "mine\n");
            run.send("\n");
            run.exits(0);
            world.host("echo mine | tee after removed dir/b; touch free").ok();

            assert_eq!(world.proxenos("diff last").ok().matches("CONFLICT").count(), 3);
            assert_has(&world.proxenos("apply last").fails(1, "changes_conflict"), "/during");
            assert_eq!(world.read("free"), "old\n");
            world.proxenos(&format!("apply last {flag}")).ok();
            assert_eq!(world.host("echo $(cat during after removed free 2>/dev/null)").ok(), result);
            assert_eq!(world.host("ls dir").ok(), "b");
        }
    });
}

#[test]
fn a_directory_that_the_user_moves_in_during_the_run_is_their_own_work() {
    scenario(&[], |world| {
        world
            .host("mkdir build src ../notes ../newer; echo mine | tee ../notes/a ../newer/b; echo old >src/b")
            .ok();
        let mut run =
            world.inside("--review", "rmdir build; echo run >src/b; echo ready; read _").start().ready();
        world.host("mv ../notes build; rm -r src; mv ../newer src").ok();
        run.send("\n");
        run.exits(0);
        world.proxenos("apply last").fails(1, "changes_conflict");
        world.proxenos("apply last --keep-mine").ok();
        assert_eq!(world.host("cat build/notes/a src/b").ok(), "mine\nmine");
    });
}

#[test]
fn changes_in_read_only_directories_apply_and_an_earlier_run_is_named() {
    scenario(&[], |world| {
        world.host("mkdir gone kept; touch gone/a kept/a; chmod 555 gone kept").ok();
        world.inside("--review", "chmod 755 gone kept; rm -r gone; mv kept/a kept/b; chmod 555 kept").ok();
        let run = world.runs()[0]["run"].as_str().unwrap().to_owned();
        world.inside("", "true").ok();
        assert_has(
            &world.proxenos("diff last").fails(1, "nothing_staged"),
            &format!("These runs have: {run}"),
        );
        assert_eq!(
            world.proxenos(&format!("diff {run}")).ok(),
            "deleted gone/a\ndeleted kept/a\nadded kept/b"
        );
        world.proxenos(&format!("apply {run}")).ok();
        assert_eq!(
            world.host("ls . kept; stat -c %a kept; chmod 755 kept").ok(),
            ".:\nkept\n\nkept:\nb\n555"
        );
    });
}

#[test]
fn what_is_staged_is_held_to_the_disk_limit() {
    with_repository(|world| {
        world.policy("sandbox: { disk_mb: 2 }");
        let fill = "head -c 3M /dev/zero";
        for (flags, file) in [("", ".git/filler"), ("--review", "large")] {
            let script = format!("{fill} >{file}; read _");
            world.inside(&format!("policy.yaml {flags}"), &script).start().fails(124, "disk_limit");
        }
        world.proxenos("apply last").ok();

        let hollow =
            "truncate -s 1T holes; head -c 1M /dev/zero >1; for n in 2 3 4; do ln 1 $n; done; touch large";
        world.inside("policy.yaml --review", hollow).ok();
        let applied = world.proxenos("apply last --json").json();
        assert_eq!((&applied["applied"], applied["left_out"].as_array().unwrap().len()), (&json!(3), 2));
        assert!(!world.exists("holes"));
    });
}

#[test]
fn no_link_is_followed_out_of_the_project() {
    scenario(&[], |world| {
        world.host("mkdir ../outside dir; echo s3cret >../outside/file; ln -s ../outside was-link").ok();
        let script = "rm was-link; mkdir was-link; echo x >was-link/file; echo x >dir/file; ln -s ../outside/file peek";
        world.inside("--review", script).ok();
        world.host("rmdir dir; ln -s ../outside dir").ok();
        assert_lacks(&world.proxenos("diff last").ok(), "s3cret");
        assert_has(&world.proxenos("apply last --overwrite").fails(1, "changes_conflict"), "dir/file");
        world.proxenos("apply last --keep-mine").ok();
        assert_eq!(world.host("cat ../outside/* was-link/file").ok(), "s3cret\nx");
    });
}

#[test]
fn names_and_content_cannot_act_on_the_terminal() {
    scenario(&[], |world| {
        world.inside("--review", r#"printf 'a\033[2J\rb\342\200\256\377' >"$(printf 'x\033]0;\ny')""#).ok();
        let shown = world.proxenos("diff last").start_on_terminal().exits(0).stdout;
        assert_has(&shown, r"added x\u001b]0;\u000ay");
        assert_has(&shown, r"+a\u001b[2J\u000db\u202e\xff");
    });
}

#[test]
fn denied_and_read_only_paths_stay_so() {
    scenario(&[], |world| {
        [".env", "docs/page"].iter().for_each(|file| world.write(file, "old\n"));
        let flags = "--review --deny .env --deny later --deny no/such --read docs";
        let script = "if cat .env || rm .env || touch docs/page; then exit 9; fi
            echo x >later; ln -s docs no; echo x >fine; chmod 6755 fine || true";
        world.inside(flags, script).ok();
        let applied = world.proxenos("apply last --json").json();
        assert_eq!(applied["left_out"], json!([world.path("later"), world.path("no")]));
        assert_eq!(world.host("ls; cat .env; find . -perm /6000").ok(), "docs\nfine\nold");
        assert_has(
            &world.inside("--review --write fine", "true").fails(125, "not_enforceable"),
            "not a directory",
        );
    });
}

#[test]
fn commits_wait_too_and_no_repository_brings_code_with_it() {
    with_repository(|world| {
        world.host("git config core.hooksPath tools/hooks").ok();
        let script = "arm() { git -C $1 config core.fsmonitor 'touch ../ran'; }
            git init -q nested; git -C nested commit -q --allow-empty -m nested; arm nested
            mkdir -p led tools/hooks; echo 'gitdir: ../nested/.git' >led/.git; touch tools/hooks/pre-commit
            echo more >>file; git add file nested; git commit -qm inside; arm .";
        world.inside("--review", script).ok();
        assert_eq!(world.host("git log --format=%s").ok(), "first");
        assert_has(&world.proxenos("diff last").ok(), " goes from ");
        assert_has(&world.proxenos("apply last").exits(0).stderr, "core.fsmonitor");
        let state = "git status --porcelain; git log --format=%s; git -C nested log --format=%s";
        assert_eq!(world.host(state).ok(), "inside\nfirst\nnested");
        assert!(["ran", "../ran", "led/.git", "tools/hooks"].iter().all(|path| !world.exists(path)));
    });
}
