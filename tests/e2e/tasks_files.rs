//! The files of a task, in both directions.

use std::fs;

use proxenos_proto::wire::CHUNK;

use crate::harness::network::{Hub, ending, facts, filler, refusal};
use crate::harness::{World, assert_has, assert_lacks, comes_true, have, scenario};

/// A skill that sends back the files that it was sent.
pub const COPY: &str = "id: copy, public: true, run: [sh, -c, 'cp -r $PROXENOS_IN/. $PROXENOS_OUT']";

#[test]
fn files_of_any_size_and_name_come_back_and_overwrite_nothing() {
    scenario(&[], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        bob.serve(&format!("skills: [{{{COPY}}}, {{id: shell, public: true, run: [sh]}}]"));
        let files = [
            ("large", "large", filler(2 * CHUNK + 1)),
            ("whole", "whole", filler(CHUNK)),
            ("empty", "empty", Vec::new()),
            ("./-rf", "_-rf", "option".into()),
            (".bashrc", "_.bashrc", "hidden".into()),
            ("a\n\x1bb", "a__b", "escape".into()),
            ("one/same.txt", "same.txt", "first".into()),
            ("two/same.txt", "same-2.txt", "second".into()),
            ("taken", "taken-2", "new".into()),
        ];
        world.write("out/taken", "old");
        let mut send = alice.send(&bob, "--skill copy --out out");
        for (name, _, content) in &files {
            world.write(name, content);
            send = send.arg("--file").arg(name);
        }
        let sent = send.exits(0);
        assert_eq!(sent.json()["files"].as_array().unwrap().len(), files.len());
        for (_, name, content) in &files {
            assert!(fs::read(world.path("out").join(name)).unwrap() == *content, "{name} differs");
        }
        assert_eq!(world.read("out/taken"), "old");
        assert!(comes_true(|| hub.proxenos("status --json").json()["file_bytes"] == 0));

        let script = "cd $PROXENOS_OUT; mkdir d; echo x > d/.profile; ln -s /etc/passwd link; mkfifo pipe; printf '\\377'";
        let unsaved = alice.proxenos(&format!("send {} --skill shell", bob.id)).arg(script).exits(0);
        assert_has(&unsaved.stderr, "--out DIR");
        alice.proxenos("task wait last --out later").ok();
        assert_eq!(world.host("LC_ALL=C ls -A later").ok(), "_.profile\nstdout");
    });
}

#[test]
fn people_exchange_files_and_a_skill_takes_no_more_than_its_quota() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!(
        "inbound: {{policy: open}}\nskills: [{{{COPY}, quota: {{max_file_mb: 1}}}}, {{id: b, run: [cat]}}]"
    ));
    world.write("draft", "draft");
    world.write("large", filler(CHUNK + 1));
    let task = &alice.post(&bob, "review --file draft");
    bob.sees(task, "message", "review");
    bob.proxenos("task wait last --out in").exits(3);
    assert_eq!(world.read("in/draft"), "draft");
    bob.proxenos("task reply last --file large --state completed").ok();
    assert_eq!(facts(&alice.proxenos("task wait last --out out --json").json()), "completed OK verified");
    assert!(fs::read(world.path("out/large")).unwrap() == filler(CHUNK + 1));

    let too_large = ending(alice.send(&bob, "--skill copy --file large"), 1);
    assert_eq!(too_large, "rejected UNAVAILABLE none files_too_large");
    assert_eq!(refusal(alice.send(&bob, "--file draft --file absent")), "file_unreadable");
    assert_eq!(refusal(alice.send(&bob, "--file in")), "file_unreadable");
    assert_eq!(refusal(alice.send(&bob, "x --out draft")), "file_unwritable");
    assert_eq!(alice.proxenos("task list --json").json_lines().len(), 2);
    assert_eq!(world.host("find ../alice/files -path '*/new/*'").ok(), "");
    assert!(comes_true(|| hub.proxenos("status --json").json()["file_bytes"] == 0));
}

#[test]
fn progress_is_drawn_only_on_a_terminal() {
    if !have(&["setsid"]) {
        return;
    }
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{{{COPY}}}]"));
    world.write("large", filler(2 * CHUNK));
    let send = || alice.proxenos(&format!("send {} --file large --out out", bob.id)).env("TERM", "xterm");
    let screen = send().start_on_terminal().ends(0).stdout;
    ["encrypting", "decrypting", "2.00 MiB", "Saved out/large"]
        .iter()
        .for_each(|part| assert_has(&screen, part));
    let piped = send().exits(0);
    assert_has(&piped.stderr, "Saved out/large-2\n");
    assert_lacks(&(piped.stdout + &piped.stderr), "MiB");
}

#[test]
fn a_file_of_over_4_gib_is_refused() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, bob) = (hub.member("alice"), hub.member("bob"));
    fs::File::create(world.path("sparse")).unwrap().set_len((4 << 30) + 1).unwrap();
    assert_eq!(refusal(alice.send(&bob, "--file sparse")), "files_too_large");
}
