//! What a program sees of the host's files, and what it can change.

use crate::harness::{assert_has, require, scenario};

#[test]
fn the_project_is_writable_and_home_and_tmp_are_scratch() {
    scenario(&[], |world| {
        let script =
            "echo made >made; test ! -e ~/left; test ! -e /tmp/left; touch ~/left /tmp/left; ls -A ~";
        for _ in 0..2 {
            assert_eq!(world.inside("", script).ok(), "left");
        }
        assert_eq!(world.host("cat made; ls -A . ~ | wc -l; test -O made").ok(), "made\n4");
        assert!(!world.exists("../home/left"));
    });
}

#[test]
fn another_path_is_absent_until_shared_and_read_only_until_writable() {
    scenario(&[], |world| {
        world.write("../data/file", "old");
        world.inside("", "test -e ../data").exits(1);
        assert_eq!(world.inside("--read ../data", "cat ../data/file").ok(), "old");
        let change = "printf new >../data/file";
        assert_has(
            &world.inside("--read ../data", &format!("({change}) || exit 1")).exits(1).stderr,
            "Read-only",
        );
        assert_eq!(world.read("../data/file"), "old");
        world.inside("--write ../data", change).ok();
        assert_eq!(world.read("../data/file"), "new");
    });
}

#[test]
fn a_policy_can_narrow_writing_to_a_part_of_the_project() {
    scenario(&[], |world| {
        world.write("out/old", "");
        world.policy("sandbox: { filesystem: { write: [out], read: [.] } }");
        world.inside("policy.yaml", "touch out/new; touch new").exits(1);
        assert!(world.exists("out/new") && !world.exists("new"));
    });
}

#[test]
fn the_users_keys_are_absent_though_their_toolchain_is_there() {
    scenario(&[], |world| {
        let secrets =
            [".ssh/id_ed25519", ".cargo/credentials.toml", ".aws/credentials", ".local/share/keyrings/login"];
        secrets.iter().for_each(|secret| world.write(&format!("../home/{secret}"), "secret"));
        world.host("mkdir -p ~/.cargo/bin ~/.local/bin; cp /bin/true ~/.cargo/bin/tool").ok();
        let path =
            format!("{0}/home/.cargo/bin:{0}/home/.local/bin:{1}", world.root.display(), world.search_path());
        let script = format!("tool; cd; for f in {}; do test ! -e $f || echo $f; done", secrets.join(" "));
        assert_eq!(world.host(&script).env("PATH", &path).ok(), secrets.join("\n"));
        assert_eq!(world.inside("", &script).env("PATH", &path).ok(), "");
        world.inside("", "touch ~/.cargo/bin/tool").env("PATH", &path).exits(1);
    });
}

#[test]
fn the_systems_passwords_are_absent_and_its_programs_read_only() {
    scenario(&[], |world| {
        if require(world.exists("/etc/shadow"), "/etc/shadow") {
            world.inside("", "test -e /etc/shadow").exits(1);
        }
        world.inside("", "test -w .; for d in / /usr /usr/bin /etc; do test ! -w $d; done").ok();
    });
}

#[test]
fn the_store_is_hidden_wherever_it_is() {
    scenario(&[], |world| {
        let long = format!("{:x<150}", world.root.join("long").display().to_string());
        for state in [world.root.join("state"), world.path("deep/state"), long.into()] {
            let script = format!("find {} -type f 2>/dev/null | wc -l", state.display());
            for _ in 0..2 {
                assert_eq!(world.inside("", &script).env("PROXENOS_HOME", &state).ok(), "0");
                world.inside("", "mv deep moved 2>/dev/null || true").env("PROXENOS_HOME", &state).ok();
                assert!(state.join("store.db").exists());
            }
            assert_ne!(world.host(&script).ok(), "0");
            world
                .inside(&format!("--read {}/keys", state.display()), "true")
                .env("PROXENOS_HOME", &state)
                .fails(125, "path_refused");
        }
    });
}

#[test]
fn everything_works_with_the_store_at_a_path_of_150_characters() {
    scenario(&[], |world| {
        let state = format!("{:x<150}", world.root.join("long").display().to_string());
        let run =
            world.inside("--home kept", "echo ready; read line").env("PROXENOS_HOME", &state).start().ready();
        world.host("proxenos stop last; proxenos audit verify").env("PROXENOS_HOME", &state).ok();
        run.ends(143);
    });
}

#[test]
fn the_home_and_the_root_are_refused_as_the_working_directory() {
    scenario(&[], |world| {
        for directory in ["../home", "..", "/"] {
            world.inside("", "true").dir(directory).fails(125, "path_refused");
        }
        assert!(world.runs().is_empty());
    });
}

#[test]
fn a_named_home_persists_and_is_private_to_its_name() {
    scenario(&[], |world| {
        world.inside("--home one", "echo token >~/login").ok();
        assert_eq!(world.inside("--home one", "cat ~/login").ok(), "token");
        for other in ["--home two", ""] {
            world.inside(other, "test -e ~/login").exits(1);
        }
        assert!(!world.exists("../home/login"));
    });
}

#[test]
fn the_agentfile_cannot_be_changed_moved_or_removed() {
    scenario(&[], |world| {
        let policy = "apiVersion: proxenos/v1\n";
        world.write("conf/a.yaml", policy);
        world.write("conf/b.yaml", policy);
        for change in
            ["echo x >>conf/a.yaml", "mv conf/b.yaml conf/a.yaml", "rm conf/a.yaml", "mv conf other"]
        {
            world.inside("conf/a.yaml", &format!("({change}) || exit 9")).exits(9);
        }
        assert_eq!(world.read("conf/a.yaml"), policy);
        world.inside("conf/a.yaml", "echo x >>conf/b.yaml").ok();
    });
}

#[test]
fn a_share_that_the_program_turned_into_a_link_is_refused_next_time() {
    scenario(&[], |world| {
        world.write("../private/key", "secret");
        world.write("cache/file", "");
        world.inside("--write cache", "ls cache").ok();
        world.inside("", "rm -r cache; ln -s ../private cache").ok();
        for flag in ["--read", "--write"] {
            world.inside(&format!("{flag} cache"), "cat cache/key").fails(125, "path_refused");
        }
        world.inside("", "ln -s ../private second").ok();
        world.inside("--write cache --write second", "cat cache/key").fails(125, "path_refused");
        assert_eq!(world.inside("--read ../private", "cat cache/key").ok(), "secret");
    });
}

#[test]
fn a_directory_of_programs_does_not_bring_its_neighbours() {
    scenario(&[], |world| {
        world.host("mkdir -p ~/dots/.bin ~/dots/shims; ln -s dots/.bin ~/.bin; touch ~/dots/.bin/tool ~/dots/token").ok();
        let (home, rest) = (world.path("../home"), world.search_path());
        let path = format!("{0}/.bin:{0}/dots/shims:{rest}", home.canonicalize().unwrap().display());
        assert_eq!(world.inside("", "ls ~/.bin; ls -A ~/dots").env("PATH", path).ok(), "tool\n.bin\nshims");
    });
}

#[test]
fn a_home_under_another_name_is_not_shared_by_default() {
    scenario(&[], |world| {
        world.write(".ssh/id", "key");
        world.inside("", "true").fails(125, "path_refused");
        assert_eq!(world.inside("--write .", "cat .ssh/id").ok(), "key");
        world.inside("--deny .ssh", "cat .ssh/id").exits(1);
    });
}

#[test]
fn a_home_inside_a_system_directory_is_covered_too() {
    scenario(&[], |world| {
        assert_ne!(world.host("ls -A /usr/share").ok(), "");
        assert_eq!(world.inside("", "touch ~/new; ls -A /usr/share").env("HOME", "/usr/share").ok(), "new");
    });
}
