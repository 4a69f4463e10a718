//! The node's own life, and its ties to hubs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::harness::a2a::{Door, for_skill, stated};
use crate::harness::network::{Gate, Hub, Party, ending, facts, refusal};
use crate::harness::{World, assert_has, comes_true, have, scenario};

pub const ECHO: &str = "skills: [{id: echo, public: true, run: [cat]}]";

#[test]
fn a_file_that_cannot_be_served_changes_nothing_and_a_good_one_is_reloaded() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    let status = |party: &Party| party.proxenos("status --json").json();
    let refuse_all = |bob: &Party| {
        let before = status(bob);
        for (body, reason) in [
            ("skils: []", "agentfile_invalid"),
            ("skills: [{id: a, run: [cat], credentials: [{name: UNSET}]}]", "credential_missing"),
            ("skills: [{id: a, service: 'unix:///run/a.sock', secret_ref: UNSET}]", "credential_missing"),
        ] {
            world.policy(body);
            assert_eq!(refusal(bob.proxenos("up policy.yaml --detach --json")), reason);
        }
        world.write("found/agent.yaml", "apiVersion: proxenos/v1\ninbound: {policy: open}");
        assert_eq!(refusal(bob.proxenos("up --detach --json").dir("found")), "agentfile_unconfirmed");
        assert_eq!(status(bob), before);
    };
    refuse_all(&bob);
    assert_eq!(status(&bob)["running"], false);
    bob.serve(&format!("skills: [{}]", gate.skill("id: old, public: true")));
    refuse_all(&bob);

    let (task, before) = (&alice.post(&bob, "job"), status(&bob));
    gate.reached_by(1);
    bob.serve(ECHO);
    let after = status(&bob);
    assert_eq!((&after["pid"], &after["skills"]), (&before["pid"], &json!(["echo"])));
    assert_eq!((&after["open_tasks"], &after["hubs"][0]["connected"]), (&json!(1), &json!(true)));
    assert_eq!(alice.proxenos("find --json").json()["skills"][0]["id"], "echo");
    assert_eq!(ending(alice.send(&bob, "--skill old"), 1), "rejected UNAVAILABLE none not_accepting");
    gate.open();
    assert_eq!(alice.wait(task, 0)["result"], "did job\n");
    assert_eq!(bob.recorded("node_configured").len(), 2);
}

#[test]
fn a_node_stops_on_down_and_starts_on_demand_with_the_file_that_it_had() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
    let task = &alice.post(&bob, "first");
    gate.reached_by(1);
    bob.down();
    assert_eq!(facts(&alice.wait(task, 1)), "failed UNVERIFIED verified task_interrupted");
    assert_has(&bob.proxenos("status").ok(), "not running");
    assert_eq!(bob.proxenos("down --json").json()["was_running"], false);

    gate.open();
    world.write("bob.yaml", "edited since");
    let at_once = [(); 4].map(|()| bob.send(&alice, "hello").start());
    for send in at_once {
        assert_eq!(facts(&send.exits(1).json()), "rejected UNAVAILABLE none not_accepting");
    }
    assert_eq!(alice.send(&bob, "second").json()["result"], "did second\n");
    let on_demand = bob.proxenos("status --json").json();
    bob.up();
    assert_ne!(bob.proxenos("status --json").json()["pid"], on_demand["pid"]);
}

#[test]
fn a_command_that_brings_skills_back_says_so_and_what_they_lack() {
    if !have(&["setsid"]) {
        return;
    }
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, bob) = (hub.member("alice"), hub.member("bob"));
    world.policy("skills: [{id: paid, run: [cat], credentials: [{name: TOKEN}]}]");
    let up = || bob.proxenos("up policy.yaml --detach").env("TOKEN", "t").exits(0).stderr;
    assert_eq!(up(), "");
    bob.proxenos("down").ok();
    let told = bob.send(&alice, "hello --no-wait").exits(0).stderr;
    ["serves paid again", "TOKEN"].iter().for_each(|part| assert_has(&told, part));
    assert_has(&bob.proxenos("status").ok(), "[credential_missing]");
    up();
    assert_eq!(bob.proxenos("status --json").json()["fault"], json!(null));

    let mut waiting = bob.proxenos("task wait last").start_on_terminal();
    waiting.expect("The task is submitted (queued_at_hub). Ctrl-C leaves it running: proxenos task wait ");
    bob.proxenos("down").ok();
    assert_has(&waiting.ends(1).stdout, "[node_unavailable]");
}

#[test]
fn a_closed_hub_serves_only_those_whom_its_operator_admits() {
    let world = &World::new();
    let hub = Hub::closed(world);
    let (alice, mut bob) = (Party::new(world, "alice"), Party::new(world, "bob"));
    assert_eq!(refusal(alice.send(&bob, "x")), "no_hub");
    for party in [&alice, &bob] {
        let told = party.proxenos(&format!("join {}", hub.url)).fails(1, "admission_pending");
        assert_has(&told, &format!("proxenos hub admit {}", party.id));
    }
    hub.proxenos(&format!("admit {}", bob.id)).ok();
    bob.serve(ECHO);
    assert_eq!(refusal(alice.send(&bob, "x")), "not_member");
    hub.proxenos(&format!("admit {}", alice.id)).ok();
    assert_eq!(alice.send(&bob, "x").json()["result"], "x");

    hub.proxenos(&format!("revoke {}", alice.id)).ok();
    assert!(comes_true(|| alice.proxenos("status").ok().contains("[not_member]")));
    assert_eq!(refusal(alice.send(&bob, "y")), "not_member");
    assert_eq!(refusal(bob.send(&alice, "y")), "peer_unknown");
    assert_eq!(bob.proxenos("task list --json").json_lines().len(), 1);
}

#[test]
fn a_card_is_withdrawn_and_a_hub_left_even_while_the_hub_is_down() {
    let world = &World::new();
    let mut hub = Hub::open(world);
    let (alice, mut bob, mut carol) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
    bob.serve(ECHO);
    carol.serve(ECHO);
    let names = |flags: &str| {
        let found = alice.proxenos(&format!("find --json {flags}")).json_lines();
        Vec::from_iter(found.iter().map(|agent| agent["name"].as_str().unwrap())).join(" ")
    };
    assert_eq!(names(""), "bob carol");
    hub.kill();
    assert_has(&bob.proxenos("up --no-file").exits(0).stderr, "not published yet");
    carol.down();
    assert_eq!(carol.proxenos(&format!("leave {} --json", hub.url)).json()["hub_told"], false);
    alice.proxenos("find").fails(1, "hub_unreachable");
    hub.start();
    assert!(comes_true(|| names("").is_empty() && names("--include-uncarded") == "alice bob"));
    assert_eq!(refusal(alice.send(&carol, "x")), "peer_unknown");
    assert_eq!(refusal(carol.send(&alice, "x")), "no_hub");

    carol.proxenos(&format!("join {}", hub.url)).ok();
    assert_eq!(alice.send(&carol, "back").json()["result"], "back");
    assert_eq!(carol.proxenos(&format!("leave {} --json", hub.url)).json()["hub_told"], true);
    assert_eq!(names(""), "");
}

#[test]
fn a_home_may_have_a_path_that_is_too_long_for_a_socket() {
    scenario(&[], |world| {
        let hub = Hub::open(world);
        let deep = |words: &str| world.proxenos(words).env("PROXENOS_HOME", world.root.join("h".repeat(150)));
        let joined = deep(&format!("join {} --json", hub.url)).json();
        world.policy(ECHO);
        deep("up policy.yaml --detach").ok();
        assert_eq!(deep("send").arg(joined["id"].as_str().unwrap()).arg("far").ok(), "far");
        assert_eq!(deep("down --json").json()["was_running"], true);
    });
}

#[test]
fn a_skills_credential_need_not_be_text() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, bob) = (hub.member("alice"), hub.member("bob"));
    world.policy(
        r#"skills: [{id: a, public: true, run: [sh, -c, 'printf %s "$KEY" | od -An -tx1'], credentials: [{name: KEY}]}]"#,
    );
    bob.proxenos("up policy.yaml --detach").env("KEY", OsStr::from_bytes(b"a\n\xff")).ok();
    assert_eq!(alice.send(&bob, "x").json()["result"], " 61 0a ff\n");
}

#[test]
fn review_a2a_hiring_from_inside_and_a_hub_work_from_such_a_home_too() {
    scenario(&["python3"], |world| {
        let hub = Hub::open(world);
        let mut bob = hub.member("bob");
        bob.serve(ECHO);
        // Only its home is used. It gets an identity of its own on joining.
        let deep = bob.elsewhere("h".repeat(150).leak());
        deep.proxenos(&format!("join {}", hub.url)).ok();

        deep.proxenos("run --review -- touch made").ok();
        deep.proxenos("apply last").ok();
        assert!(world.exists("made"));
        assert_eq!(stated(&Door::open(&deep, &bob).send(&for_skill("echo", "x"))), "completed OK verified");
        world.policy("delegation: { to: ['*'] }");
        let mut mcp = crate::delegation_inside::inside(&deep, "");
        assert_eq!(mcp.call("send", json!({ "peer": bob.id, "text": "x" }))["state"], "completed");
        mcp.process.exits(0);
        deep.proxenos("hub serve --listen 127.0.0.1:0").start().expect("listening on ");
    });
}
