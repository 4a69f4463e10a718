//! Backups: what they hold, and that a bad one, or a bad moment, changes nothing.

use std::fs;
use std::io::{Read, Write};

use proxenos_passphrase::{Kind, Passphrase, Reader, Writer};
use proxenos_store::rusqlite::Connection;
use rustix::process::Signal;

use crate::harness::{Cmd, World, assert_has, assert_lacks, have, scenario};
use crate::models::{PROGRAMS, Provider};

const WORDS: &str = "correct horse battery staple";

pub fn unlocked(command: Cmd) -> Cmd {
    command.env("PROXENOS_PASSPHRASE", WORDS)
}

/// Every name beside the home, and every byte in it that is state.
fn fingerprint(world: &World) -> String {
    world.host("ls -A ..; find ../state -type f ! -name '*-shm' | sort | xargs sha256sum").ok()
}

fn id(world: &World) -> String {
    world.proxenos("identity show --json").json()["id"].as_str().unwrap().into()
}

/// An archive of these files, under the right passphrase.
fn archive(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), Kind::Backup, &Passphrase::new(WORDS)).unwrap();
    writer.write_all(&[0; 8]).unwrap();
    for (path, content) in files {
        let size = (content.len() as u64).to_be_bytes();
        writer.write_all(&[&[path.len() as u8], path.as_bytes(), &size, content].concat()).unwrap();
    }
    writer.finish().unwrap()
}

fn members(archive: &[u8]) -> Vec<(String, Vec<u8>)> {
    let (mut plain, mut files) = (Vec::new(), Vec::new());
    Reader::new(archive, Kind::Backup, &Passphrase::new(WORDS)).unwrap().read_to_end(&mut plain).unwrap();
    let mut rest = &plain[8..];
    while let Some((&length, tail)) = rest.split_first() {
        let (path, tail) = tail.split_at(length.into());
        let (size, tail) = tail.split_first_chunk().unwrap();
        let (content, tail) = tail.split_at(u64::from_be_bytes(*size) as usize);
        files.push((String::from_utf8(path.into()).unwrap(), content.into()));
        rest = tail;
    }
    files
}

#[test]
fn a_home_comes_back_from_a_backup_that_was_taken_while_a_run_went_on() {
    scenario(&[], |world| {
        let before = id(world);
        world.proxenos("approver keygen").ok();
        let run = world.inside("--home kept", "echo note > ~/note; echo ready; read line").start().ready();
        assert_has(&unlocked(world.proxenos("backup copy")).exits(0).stderr, "named homes");
        assert_eq!(world.host("stat -c %a copy; ls -A").ok(), "600\ncopy");
        unlocked(world.proxenos("backup copy")).fails(1, "already_exists");
        unlocked(world.proxenos("restore copy --replace")).fails(1, "home_in_use");
        world.proxenos("restore --in-place").fails(1, "home_in_use");
        unlocked(world.proxenos("identity export moved")).fails(1, "home_in_use");
        run.exits(1);
        world.proxenos("identity create later").ok();

        unlocked(world.proxenos("restore copy")).fails(1, "home_not_empty");
        let restored = unlocked(world.proxenos("restore copy --replace --json")).json();
        assert_eq!((id(world), restored["resumed"][0]["epoch"].as_u64()), (before, Some(2)));
        assert_eq!(world.runs()[0]["status"], "interrupted");
        let records = world.proxenos("audit --json").json_lines();
        assert_eq!([&records[0]["event"], &records[1]["event"]], ["epoch_started", "run_interrupted"]);
        assert_eq!(world.proxenos("audit verify --epoch 1 --json").json()["records"], 2);
        world.verify();
        assert!(world.exists("../state/approvers/default/key.pem"));
        assert_eq!(world.inside("--home kept", "cat ~/note").ok(), "note");
        let old =
            world.proxenos("identity list").env("PROXENOS_HOME", restored["set_aside"].as_str().unwrap());
        assert_has(&old.ok(), "later");

        // A home that a command has only looked at is as good as none.
        world.host("rm -r ../state; proxenos identity list").ok();
        assert!(unlocked(world.proxenos("restore copy --json")).json()["set_aside"].is_null());
        assert_eq!(world.host("ls -A .. | grep state").ok(), "state");
    });
}

#[test]
fn a_wrong_passphrase_or_a_damaged_backup_changes_nothing() {
    let world = &World::new();
    world.inside("", "true").ok();
    unlocked(world.proxenos("backup good")).ok();
    let good = fs::read(world.path("good")).unwrap();
    let (files, before) = (members(&good), fingerprint(world));
    let refused = |bytes: &[u8], reason: &str| {
        world.write("bad", bytes);
        let said = unlocked(world.proxenos("restore bad --replace")).fails(1, reason);
        assert_eq!(fingerprint(world), before);
        said
    };
    let wrong = world.proxenos("restore good --replace").env("PROXENOS_PASSPHRASE", "another");
    wrong.fails(1, "passphrase_wrong");
    for place in [0, 45, good.len() / 2, good.len() - 1] {
        let mut flipped = good.clone();
        flipped[place] ^= 1;
        refused(&flipped, "file_damaged");
        refused(&good[..place], "file_cut");
    }
    refused(&[&good[..], b"more"].concat(), "file_damaged");

    let outside = world.root.join("outside").display().to_string();
    for path in ["../../outside", "keys/../../../outside", &outside, "keys/..", "hub/hub.key", "store.db-wal"]
    {
        let hostile = [&files[..], &[(path.into(), b"x".into())]].concat();
        assert_has(&refused(&archive(&hostile), "file_damaged"), "no part of a home");
    }
    assert_has(&refused(&archive(&[&files[..], &files[..1]].concat()), "file_damaged"), "twice");
    assert_has(&refused(&archive(&files[1..]), "file_damaged"), "no database");
    assert_has(&refused(&archive(&files[..1]), "file_damaged"), ".key");
    let edited = |change: &str| {
        world.write("edited.db", &files[0].1);
        Connection::open(world.path("edited.db")).unwrap().execute_batch(change).unwrap();
        archive(&[&[("store.db".into(), fs::read(world.path("edited.db")).unwrap())], &files[1..]].concat())
    };
    refused(&edited("PRAGMA user_version = 1000"), "format_too_new");
    let altered = edited("UPDATE records SET line = replace(line, 'run_started', 'run_stopped')");
    assert_has(&refused(&altered, "file_damaged"), "does not verify");

    world.write("repacked", archive(&files));
    unlocked(world.proxenos("restore repacked --replace")).ok();
}

#[test]
fn a_restore_that_is_killed_leaves_the_old_home_or_the_new_one() {
    if !have(&["strace"]) {
        return;
    }
    let world = &World::new();
    let new = id(world);
    unlocked(world.proxenos("backup copy")).ok();
    for (call, when, is_done) in
        [("fsync", 1, false), ("renameat2", 1, false), ("renameat2", 2, false), ("/^rename(at)?$", 1, true)]
    {
        world.host("rm -r ../state").ok();
        let old = id(world);
        let killer = format!("strace -f -o /dev/null -e inject={call}:signal=KILL:when={when}");
        unlocked(world.proxenos("restore copy --replace")).under(&killer).exits(-Signal::KILL.as_raw());
        assert_eq!(&id(world), if is_done { &new } else { &old });
        world.verify();
        world.host(&format!("ls ../state*/keys | grep {}", old.rsplit(':').next().unwrap())).ok();
    }
    unlocked(world.proxenos("restore copy --replace")).ok();
    assert!(!world.exists("../state.restoring"));
}

#[test]
fn a_restored_identity_spends_nothing_until_the_operator_confirms() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "");
        let call = || provider.run("", "model_calls.py whole 1 1000 hi").json();
        assert_eq!(call()["ok"], 1);
        unlocked(world.proxenos("backup copy")).ok();
        for restore in ["restore copy --replace", "restore --in-place"] {
            unlocked(world.proxenos(restore)).ok();
            let bill = provider.bill();
            assert_eq!((call()["restore_unconfirmed"].as_u64(), provider.bill()), (Some(1), bill));
            provider.assert_ledger_equals_bill();
            assert_eq!(world.proxenos("restore --confirm").ok(), "default may spend again.");
            assert_has(&world.proxenos("audit").ok(), "restore_confirmed");
            assert_eq!(call()["ok"], 1);
        }
        assert_has(&world.proxenos("restore --confirm").ok(), "Nothing waits");
    });
}

#[test]
fn a_passphrase_is_typed_unseen_or_read_from_a_file() {
    if !have(&["setsid", "stty"]) {
        return;
    }
    let world = &World::new();
    id(world);
    let typed = |answers: &[&str], code| {
        let script =
            "trap : INT; proxenos backup copy || code=$?; stty -a | grep -q ' echo '; exit ${code:-0}";
        let mut backup = world.host(script).start_on_terminal();
        for (prompt, answer) in ["New passphrase: ", "again: "].iter().zip(answers) {
            backup.expect(prompt);
            backup.send(answer);
        }
        backup.ends(code).stdout
    };
    let line = &format!("{WORDS}\n");
    assert_has(&typed(&["short\n"], 1), "at least 12");
    assert_has(&typed(&[line, "correct horse battery stable\n"], 1), "differ");
    typed(&["half\x03"], 130);
    assert_eq!(world.host("ls -A").ok(), "");
    assert_lacks(&typed(&[line, line], 0), "horse");

    world.proxenos("restore copy --replace").under("setsid --wait").fails(1, "passphrase_unusable");
    world.write("words", format!("\u{feff}{WORDS}\r\n"));
    world.host("PROXENOS_PASSPHRASE=other proxenos restore copy --replace --passphrase-file - < words").ok();
    world.host("cat copy | proxenos restore /dev/stdin --replace --passphrase-file words").ok();
}

#[test]
fn the_variable_reaches_no_sandbox_and_no_node() {
    let world = &World::new();
    assert_lacks(&unlocked(world.inside("", "env; cat /proc/*/environ || :")).ok(), "horse");
    unlocked(world.inside("--env PROXENOS_PASSPHRASE", "env")).fails(2, "usage");
    world.policy("credentials: [{name: INNOCENT, secret_ref: PROXENOS_PASSPHRASE}]");
    unlocked(world.inside("policy.yaml", "env")).fails(125, "credential_missing");

    unlocked(world.proxenos("up --no-file --detach")).ok();
    let status = world.proxenos("status --json").json();
    let variables = fs::read_to_string(format!("/proc/{}/environ", status["pid"]));
    world.proxenos("down").ok();
    assert_lacks(&variables.unwrap(), "horse");
}

#[test]
fn a_home_is_free_as_soon_as_down_returns() {
    let world = &World::new();
    world.proxenos("identity create one").ok();
    unlocked(world.proxenos("backup copy")).ok();
    // `restore` looks at the home first, so a node that lingers gives another error.
    let script = "for round in 1 2 3 4 5 6 7 8; do
        proxenos up --no-file --detach >/dev/null && proxenos down && proxenos restore copy --json || :
    done";
    let answers = unlocked(world.host(script)).json_lines();
    let reasons: Vec<_> = answers.iter().map(|answer| &answer["error"]["reason"]).collect();
    assert_eq!(reasons, ["home_not_empty"; 8]);
}

#[test]
fn an_identity_with_a_quote_in_its_name_moves_like_any_other() {
    let (old, new) = (World::new(), World::new());
    let made = old.proxenos("identity create --json").arg("o'neil").json();
    unlocked(old.proxenos("identity export moved")).ok();
    let name = "a'||'b";
    unlocked(new.proxenos("identity import").arg(old.path("moved")).arg("--as").arg(name)).ok();
    let shown = new.proxenos("identity list --json").json();
    assert_eq!((shown["name"].as_str(), &shown["id"]), (Some(name), &made["id"]));
    new.proxenos("audit verify").ok();
}
