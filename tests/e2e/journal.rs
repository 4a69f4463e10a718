//! The journal: writing it, reading it, and catching any change to it.

use proxenos_store::rusqlite::Connection;

use crate::harness::{Running, Server, World, assert_has, constle_data, scenario};

/// A world whose journal has seven records: the identity's, and two for each of three runs.
fn with_history() -> World {
    let world = World::new();
    for code in 0..3 {
        world.inside("", &format!("exit {code}")).exits(code);
    }
    assert_eq!(world.verify(), 7);
    world
}

#[test]
fn twenty_runs_at_once_leave_one_valid_journal() {
    scenario(&["curl"], |world| {
        let server = Server::hello();
        let start =
            |_| world.inside(&server.at("api.test:80"), "echo ready; read go; curl -fsS api.test").start();
        let runs: Vec<_> = (0..20).map(start).collect();
        let mut runs: Vec<_> = runs.into_iter().map(Running::ready).collect();
        runs.iter_mut().for_each(|run| run.send("\n"));
        runs.into_iter().for_each(|run| assert_eq!(run.exits(0).stdout, "ready\nhello\n"));
        assert_eq!(world.proxenos("identity list --json").json_lines().len(), 1);
        assert_eq!(world.verify(), 1 + 20 * 3);
    });
}

#[test]
fn damage_to_an_export_is_named_with_its_place() {
    type Damage = fn(&mut Vec<String>);
    let world = with_history();
    let lines: Vec<String> = world.proxenos("audit export").ok().lines().map(Into::into).collect();
    world.write("copy", lines.join("\n"));
    assert_eq!(
        world.proxenos("audit verify copy --json").env("PROXENOS_HOME", "../elsewhere").json()["records"],
        7
    );

    let cases: [(Damage, &str, &str); 7] = [
        (
            |lines| lines[4] = lines[4].replace(r#""exit_code":1"#, r#""exit_code":0"#),
            "record_altered",
            "record 5",
        ),
        (
            |lines| lines[6] = lines[6].replace(r#""exit_code":2"#, r#""exit_code":0"#),
            "record_altered",
            "record 7",
        ),
        (|lines| drop(lines.remove(3)), "record_missing", "record 4"),
        (|lines| drop(lines.remove(6)), "record_missing", "record 7"),
        (|lines| lines.swap(2, 3), "record_reordered", "line 3"),
        (|lines| lines.truncate(5), "journal_cut", "record 5"),
        (|lines| lines[7].truncate(40), "journal_cut", "line 8"),
    ];
    for (damage, reason, place) in cases {
        let mut lines = lines.clone();
        damage(&mut lines);
        world.write("copy", lines.join("\n"));
        let verdict = world.proxenos("audit verify copy --json").exits(1).json();
        assert_eq!((&verdict["ok"], &verdict["error"]["reason"]), (&false.into(), &reason.into()));
        assert_has(verdict["error"]["message"].as_str().unwrap(), place);
    }
}

#[test]
fn damage_to_the_store_is_named_with_its_place() {
    let swap = "UPDATE records SET place = -place WHERE place & 255 IN (3, 4);
        UPDATE records SET place = -place + iif(-place & 255 = 3, 1, -1) WHERE place < 0";
    let cases = [
        (
            "UPDATE records SET line = replace(line, '\"exit_code\":1', '\"exit_code\":0')",
            "record_altered",
            "record 5",
        ),
        ("DELETE FROM records WHERE place & 255 = 4", "record_missing", "record 4"),
        (swap, "record_reordered", "line 3"),
        ("DELETE FROM records WHERE place & 255 > 5", "record_missing", "record 6"),
    ];
    for (damage, reason, place) in cases {
        let world = with_history();
        Connection::open(world.path("../state/store.db")).unwrap().execute_batch(damage).unwrap();
        assert_has(&world.proxenos("audit verify").fails(1, reason), place);
    }
}

#[test]
fn nothing_is_added_to_a_journal_whose_end_was_cut_off() {
    let world = with_history();
    let store = Connection::open(world.path("../state/store.db")).unwrap();
    store.execute_batch("DELETE FROM records WHERE place & 255 > 5").unwrap();
    world.inside("", "touch ran").fails(125, "journal_damaged");
    assert!(!world.exists("ran"));

    world.proxenos("restore --in-place").ok();
    world.inside("", "true").ok();
    assert_has(&world.proxenos("audit verify --json").ok(), "none of the journal before");
    assert_has(&world.proxenos("audit verify --epoch 1").fails(1, "record_missing"), "record 6");
}

#[test]
fn a_kept_head_exposes_a_rollback() {
    let world = with_history();
    let export = |name: &str| {
        world.host(&format!("proxenos audit export >{name}; tail -n 1 {name} >{name}.head")).ok()
    };
    export("old");
    world.inside("", "true").ok();
    export("new");
    for fine in ["old", "new --head old.head", "new --head new.head", "--head old.head"] {
        world.proxenos(&format!("audit verify {fine}")).ok();
    }
    world.proxenos("audit verify old --head new.head").fails(1, "head_mismatch");
}

#[test]
fn verify_names_the_signer_and_can_insist_on_one() {
    let world = with_history();
    let own = world.proxenos("identity show --json").json();
    world.write("copy", world.proxenos("audit export").ok());
    let proof = world.proxenos("audit verify copy --json").json();
    assert_eq!((&proof["signer"], &proof["witnessed"]), (&own["id"], &0.into()));
    let other = world.proxenos("identity create other --json").json();
    for form in ["id", "did_key"] {
        world.proxenos("audit verify copy --did").arg(own[form].as_str().unwrap()).ok();
        world
            .proxenos("audit verify copy --did")
            .arg(other[form].as_str().unwrap())
            .fails(1, "signer_mismatch");
    }
}

#[test]
fn audit_can_show_one_run() {
    let world = with_history();
    let id = world.runs()[1]["run"].as_str().unwrap().to_owned();
    let records = world.proxenos(&format!("audit --json --run {}", &id[..8])).json_lines();
    assert_eq!(records.iter().map(|record| &record["seq"]).collect::<Vec<_>>(), [4, 5]);
    assert!(records.iter().all(|record| record["run"] == id && record["time"].is_string()));
    world.proxenos("audit --run nosuchrun").fails(1, "run_not_found");
}

#[test]
fn audit_follows_a_run_until_it_ends() {
    scenario(&["curl"], |world| {
        let server = Server::hello();
        let mut run = world
            .inside(&server.at("api.test:80"), "echo ready; read go; curl -s api.test; cat")
            .start()
            .ready();
        let mut follower = world.proxenos("audit --run last --follow").start();
        follower.expect("run_started");
        run.send("\n");
        follower.expect("network_allowed");
        run.exits(0);
        assert_has(&follower.exits(0).stdout, "run_finished");
    });
}

#[test]
fn a_constle_log_verifies_until_it_is_edited() {
    let Some(data) = constle_data() else { return };
    let (world, log) = (World::new(), std::fs::read_to_string(data.join("audit.jsonl")).unwrap());
    world.write("log", &log);
    let proof = world.proxenos("audit verify log --json").json();
    assert_eq!(proof["records"], 4);
    assert_has(&log, proof["signer"].as_str().unwrap());
    world.write("log", log.replace("api.example.com", "api.example.org"));
    assert_has(&world.proxenos("audit verify log").fails(1, "signature_invalid"), "line 2");
}
