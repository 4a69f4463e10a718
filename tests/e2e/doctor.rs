//! `doctor`: each check is made to find its fault, and where it can, the fix that it gives is applied.

use serde_json::Value;

use crate::harness::clock::{shift, shiftable_world};
use crate::harness::collector::Collector;
use crate::harness::network::{Hub, Party};
use crate::harness::{Cmd, World, assert_has, comes_true, have, is_root, kernel_has, require, scenario};
use crate::tasks_node::ECHO;

/// Leads to no engine, so that none of the machine's own is asked.
const NO_ENGINE: &str = "tcp://elsewhere";

struct Report(Vec<Value>);

impl Report {
    /// `doctor` is the command, with `--json`.
    #[track_caller]
    fn of(doctor: Cmd, code: i32) -> Report {
        Report::with_engine(doctor, NO_ENGINE, code)
    }

    #[track_caller]
    fn with_engine(doctor: Cmd, engine: &str, code: i32) -> Report {
        let stdout = doctor.env("DOCKER_HOST", engine).exits(code).stdout;
        let findings: Vec<Value> = stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for finding in &findings {
            assert_eq!(
                finding["fix"].as_str().is_some_and(|fix| !fix.is_empty()),
                finding["level"] != "ok",
                "{finding}"
            );
        }
        Report(findings)
    }

    fn levels(&self, check: &str) -> Vec<&str> {
        self.0.iter().filter(|it| it["check"] == check).map(|it| it["level"].as_str().unwrap()).collect()
    }

    /// Returns the fix.
    #[track_caller]
    fn has(&self, check: &str, level: &str, part: &str) -> &str {
        let is_it = |it: &&Value| {
            it["check"] == check && it["level"] == level && it["message"].as_str().unwrap().contains(part)
        };
        let found = self
            .0
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("no {level} {check} {part:?} in {:#?}", self.0));
        found["fix"].as_str().unwrap_or_default()
    }
}

#[track_caller]
fn examine(party: &Party, code: i32) -> Report {
    Report::of(party.proxenos("doctor --json"), code)
}

/// After `script`, in namespaces whose mounts and settings are the test's own.
#[track_caller]
fn examine_after(world: &World, script: &str, code: i32) -> Report {
    Report::of(world.host(&format!("{script}; proxenos doctor --json")).under("unshare -rm"), code)
}

#[test]
fn a_new_machine_passes_and_gets_no_home() {
    scenario(&[], |world| {
        let report = Report::of(world.proxenos("doctor --json"), 0);
        report.has("modes", "ok", "there is no home");
        report.has("backends", "info", "no Docker engine");
        report.has("backends", "info", "`isolation: kernel` would be refused");
        assert_has(
            &world.proxenos("doctor").env("DOCKER_HOST", NO_ENGINE).ok(),
            "ok    wiring      no coding agent",
        );
        assert!(!world.exists("../state"));
        world.proxenos("doctor --as nobody").env("DOCKER_HOST", NO_ENGINE).fails(1, "identity_not_found");
    });
}

#[test]
fn a_sound_identity_has_no_flaw_and_gains_no_record() {
    let world = World::new();
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    let fix = examine(&alice, 0).has("seed", "warn", "is in the home").to_owned();
    assert_has(&fix, "proxenos identity protect FILE --as alice");
    alice.proxenos("identity protect seed --as alice").env("PROXENOS_PASSPHRASE", "a long passphrase").ok();
    alice.proxenos("audit witness").ok();
    let journal = alice.proxenos("audit --json").ok();
    let report = examine(&alice, 0);
    for check in ["modes", "key", "seed", "node", "outbox", "hubs", "clock", "witnesses"] {
        assert_eq!(report.levels(check), ["ok"], "{check}");
    }
    assert_eq!(alice.proxenos("audit --json").ok(), journal);
}

#[test]
fn forbidden_namespaces_fail_with_the_fix_for_their_cause() {
    scenario(&["unshare"], |world| {
        let forbid = "echo 0 >/proc/sys/user/max_user_namespaces";
        assert_has(
            examine_after(world, forbid, 1).has("sandbox", "fail", "forbidden"),
            "sysctl -w user.max_user",
        );
        // The refusal is real, and the settings are as Ubuntu 24.04 shows them.
        let ubuntu = "mount -t tmpfs none /proc/sys; mkdir /proc/sys/kernel
            echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        let profile = world.proxenos("doctor --apparmor-profile").ok();
        assert_has(
            &profile,
            &format!("\"{}/bin/proxenos\" flags=(unconfined) {{ userns, }}", world.root.display()),
        );
        assert_has(
            examine_after(world, &format!("{forbid}; {ubuntu}"), 1).has("sandbox", "fail", "AppArmor"),
            &profile,
        );
    });
}

#[test]
fn a_limit_without_a_cgroup_is_a_warning() {
    scenario(&["unshare"], |world| {
        examine_after(world, "mount -t tmpfs none /sys/fs/cgroup", 0).has("limits", "warn", "on memory");
    });
}

#[test]
fn an_engine_that_does_not_answer_is_a_warning() {
    let world = World::new();
    drop(std::os::unix::net::UnixListener::bind(world.path("dead.sock")).unwrap());
    let engine = format!("unix://{}", world.path("dead.sock").display());
    Report::with_engine(world.proxenos("doctor --json"), &engine, 0).has("backends", "warn", "dead.sock");
}

#[test]
fn exposed_keys_fail_until_the_fix_is_pasted() {
    scenario(&[], |world| {
        let home = world.root.join("it's a home");
        let at_home = |script: &str| world.host(script).env("PROXENOS_HOME", &home);
        at_home(r#"proxenos identity create alice; chmod 640 "$PROXENOS_HOME"/keys/*.key; chmod 755 "$PROXENOS_HOME""#).ok();
        let report = Report::of(at_home("proxenos doctor --json"), 1);
        report.has("modes", "warn", "whose mode was 0755");
        report.has("key", "fail", "other users have access");
        world.host(report.has("modes", "fail", "has mode 0640").split_once("Run: ").unwrap().1).ok();
        assert_eq!(Report::of(at_home("proxenos doctor --json"), 0).levels("modes"), ["ok"]);
        if world.is_root() {
            at_home(r#"chown 23456 "$PROXENOS_HOME"/keys/*.seed"#).ok();
            Report::of(at_home("proxenos doctor --json"), 1).has("modes", "fail", "belongs to user 23456");
        }
    });
}

#[test]
fn a_home_that_cannot_be_written_fails() {
    scenario(&[], |world| {
        // Root can write anywhere.
        if world.is_root() {
            return;
        }
        let doctor = || world.proxenos("doctor --json");
        let report = Report::of(doctor().env("PROXENOS_HOME", "/usr/proxenos/home"), 1);
        report.has("modes", "fail", "you cannot write to /usr:");
        assert_eq!(report.levels("modes"), ["fail"]);

        world.host("proxenos identity create alice; chmod 400 ../state/store.db").ok();
        world
            .host(Report::of(doctor(), 1).has("modes", "fail", "store.db").split_once("yours: ").unwrap().1)
            .ok();
        // SQLite gives its log the database's mode.
        world.host("chmod u+w ../state/store.*").ok();
        assert_eq!(Report::of(doctor(), 0).levels("modes"), ["ok"]);
    });
}

#[test]
fn a_damaged_store_fails_and_hides_no_other_finding() {
    let world = World::new();
    world
        .host("proxenos identity create alice; cd ../state; for f in *.db*; do yes | head -c 8192 >$f; done")
        .ok();
    let report = Report::of(world.proxenos("doctor --json"), 1);
    assert_eq!([report.levels("store"), report.levels("wiring")], [["fail"], ["ok"]]);
}

#[test]
fn a_restore_is_a_warning_until_it_is_confirmed() {
    let world = World::new();
    let alice = Party::new(&world, "alice");
    alice.proxenos("restore --in-place").ok();
    assert_has(examine(&alice, 0).has("key", "warn", "restore"), "restore --confirm");
    alice.proxenos("restore --confirm").ok();
    assert_eq!(examine(&alice, 0).levels("key"), ["ok"]);
    world.host("PROXENOS_HOME=../alice PROXENOS_PASSPHRASE='a long passphrase' proxenos identity export alice.id").ok();
    assert_eq!(examine(&alice, 0).levels("key"), ["info"]);
    // A party ends its node by a command that needs its key.
    std::fs::remove_dir_all(alice.home()).unwrap();
}

#[test]
fn a_home_in_memory_or_short_of_space_is_found() {
    scenario(&["unshare"], |world| {
        for (size, level, code) in [(100, "warn", 0), (8, "fail", 1)] {
            let mount = format!("mkdir -p ../state; mount -t tmpfs -o size={size}m,mode=700 none ../state");
            let report = examine_after(world, &mount, code);
            report.has("filesystem", "warn", "in memory");
            report.has("space", level, &format!("only {size} MiB"));
        }
    });
}

#[test]
fn btrfs_is_a_warning_unless_the_keys_are_written_in_place() {
    if !(have(&["mkfs.btrfs", "chattr"]) && require(is_root(), "root") && kernel_has("btrfs")) {
        return;
    }
    let world = World::new();
    world.host("truncate -s 1G disk; mkfs.btrfs -q disk; mkdir mounted").ok();
    let examine = |home: &str, script: &str| {
        let script = format!("mount -o loop disk mounted; {script}; proxenos doctor --json");
        Report::of(world.host(&script).env("PROXENOS_HOME", world.path(home)).under("unshare -m"), 0)
    };
    let (mark, create) =
        (r#"mkdir -pm 700 "$PROXENOS_HOME"; chattr +C "$PROXENOS_HOME""#, "proxenos identity create a >&2");
    // On a home that has its keys already, the attribute comes too late.
    examine("mounted/old", &format!("{create}; {mark}")).has("filesystem", "warn", "on Btrfs");
    examine("mounted/new", &format!("{mark}; {create}")).has("filesystem", "ok", "copy-on-write off");
}

#[test]
fn wiring_that_leads_nowhere_fails() {
    let world = World::new();
    let examine = |code| Report::of(world.proxenos("doctor --json"), code);
    world.host("cp ../bin/proxenos old; ./old wire codex").ok();
    examine(0).has("wiring", "warn", "project/old, and this is");
    world.host("rm old").ok();
    assert_has(examine(1).has("wiring", "fail", "which does not exist"), "proxenos wire codex");
    world.proxenos("wire codex").ok();
    examine(0).has("wiring", "ok", "Codex starts this program");
    for script in ["mv ../state ../aside", "mv ../aside ../state"] {
        world.host(script).ok();
        let elsewhere = world.proxenos("doctor --json").env("PROXENOS_HOME", world.root.join("other"));
        Report::of(elsewhere, 0).has("wiring", "info", "uses another home");
    }
    world.host("sed -i s/default/gone/ ../home/.codex/config.toml; echo '{' >../home/.claude.json").ok();
    let report = examine(1);
    report.has("wiring", "fail", "acts as `gone`");
    report.has("wiring", "warn", ".claude.json:");
}

#[test]
fn a_dead_hub_and_mail_that_cannot_leave_are_found() {
    let Some(world) = shiftable_world() else { return };
    let (mut hub, mut other) = (Hub::open(&world), Hub::another(&world));
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    alice.proxenos(&format!("join {}", other.url)).ok();
    bob.serve(ECHO);
    alice.up();
    alice.send(&bob, "first").ok();
    bob.down();
    assert_has(examine(&bob, 0).has("node", "warn", "its skills are not served"), "up --detach --as bob");

    other.kill();
    examine(&alice, 0).has("hubs", "warn", &other.url["http://".len()..]);
    hub.kill();
    alice.post(&bob, "second");
    let report = examine(&alice, 1);
    assert_eq!(report.levels("hubs"), ["fail", "fail"]);
    shift(&world, 1);
    examine(&alice, 1).has("outbox", "warn", "no hub or peer has taken 1 task");
    alice.kill();
    examine(&alice, 1).has("outbox", "fail", "1 task cannot be sent");
}

#[test]
fn a_node_that_its_hub_has_revoked_fails() {
    let world = World::new();
    let hub = Hub::open(&world);
    let mut alice = hub.member("alice");
    alice.up();
    examine(&alice, 0).has("node", "ok", "its node runs");
    hub.proxenos(&format!("revoke {}", alice.id)).ok();
    assert!(comes_true(|| !alice.proxenos("status --json").json()["hubs"][0]["error"].is_null()));
    examine(&alice, 1).has("node", "fail", &alice.id);
}

#[test]
fn a_clock_that_differs_from_the_hubs_warns_and_then_fails() {
    if !have(&["faketime"]) {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    let shifted = |by: &str, code| {
        Report::of(alice.proxenos("doctor --json").under(&format!("faketime -m -f {by}")), code)
    };
    shifted("-2m", 0).has("clock", "warn", "behind that of");
    shifted("+1h", 1).has("clock", "fail", "ahead of that of");
}

#[test]
fn witnesses_that_lag_or_know_a_later_journal_are_found() {
    let Some(world) = shiftable_world() else { return };
    examine(&Party::new(&world, "loner"), 0).has("witnesses", "info", "joined no hub");
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    world.host("cp -a ../alice ../old").ok();
    alice.proxenos("config set retention 40d").ok();
    examine(&alice, 0).has("witnesses", "info", "the last 1 record of");
    shift(&world, 2);
    assert_has(examine(&alice, 0).has("witnesses", "warn", "the last 1 record of"), "audit witness");
    alice.proxenos("audit witness").ok();

    examine(&alice.elsewhere("old"), 1).has("witnesses", "fail", "is a copy or was rolled back");
    // Unlike a node, it has left no word at the hub.
    assert_eq!(examine(&alice, 0).levels("witnesses"), ["ok"]);
}

#[test]
fn a_collector_that_is_behind_away_or_refusing_is_found() {
    let Some(world) = &shiftable_world() else { return };
    let Some(collector) = Collector::start(world, 0) else { return };
    let alice = Party::new(world, "alice");
    let send = || alice.proxenos("telemetry send");
    examine(&alice, 0).has("telemetry", "ok", "no collector");
    alice.proxenos(&format!("config set otlp {}", collector.url)).ok();
    shift(world, 1);
    assert_has(examine(&alice, 0).has("telemetry", "warn", "min behind"), "proxenos telemetry send");
    assert!(collector.requests().is_empty());

    collector.answers("503");
    send().fails(1, "collector_unreachable");
    assert_has(examine(&alice, 0).has("telemetry", "warn", "2 records unsent"), "Check that it runs");
    collector.answers("401");
    send().fails(1, "collector_refused");
    assert_has(examine(&alice, 1).has("telemetry", "fail", "401 Unauthorized"), "`otlp_headers`");
    collector.answers("partial");
    send().fails(1, "records_rejected");
    // A batch that was taken in part is not sent again unasked.
    assert_eq!(send().arg("--json").json()["sent"], 0);
    assert_has(examine(&alice, 0).has("telemetry", "warn", "2 records lost"), "telemetry send --again");

    collector.answers("take");
    send().arg("--again").ok();
    assert_eq!(examine(&alice, 0).levels("telemetry"), ["ok"]);
    assert_eq!(collector.journal(), alice.proxenos("audit --json").ok());
}
