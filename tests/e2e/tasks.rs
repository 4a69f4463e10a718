//! Tasks through a hub, when nothing goes wrong with the network.

use serde_json::json;

use crate::harness::network::{Gate, Hub, ending, facts, refusal};
use crate::harness::{World, assert_has, assert_lacks, scenario};

#[test]
fn the_demo_shows_a_task_a_refusal_a_receipt_and_a_forgery() {
    scenario(&["getent"], |world| {
        let shown = world.proxenos("demo").ok();
        for part in
            ["5 words", "network_blocked leak.example.com", "verified: signed by", "[receipt_invalid]"]
        {
            assert_has(&shown, part);
        }
        assert!(!world.exists("../state"));
    });
}

#[test]
fn a_stranger_finds_a_public_skill_and_gets_a_result_with_a_receipt() {
    scenario(&[], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        bob.serve("skills: [{id: count, description: Counts words, public: true, run: [wc, -w]}]");
        let found = alice.proxenos("find counts --json").json();
        assert_eq!((&found["id"], &found["skills"][0]["id"]), (&json!(bob.id), &json!("count")));

        let task = alice.send(&bob, "").arg("one two three").json();
        assert_eq!((facts(&task).as_str(), &task["result"]), ("completed OK verified", &json!("3\n")));
        assert_eq!((&task["delivery"], &task["role"]), (&json!("delivered"), &json!("requester")));
        let theirs = bob.sees(task["id"].as_str().unwrap(), "state", "completed");
        assert_eq!(bob.proxenos("ps --json").json()["run"], theirs["run"]);
        assert_eq!(alice.recorded("task_state").last().unwrap()["receipt"], "verified");
    });
}

#[test]
fn two_people_take_turns_until_the_provider_ends_the_task() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.peers("allow", &alice);
    bob.up();
    let task = &alice.post(&bob, "translate");
    assert_eq!(bob.sees(task, "message", "translate")["role"], "provider");
    bob.proxenos(&format!("task reply {task} which?")).ok();
    let asked = alice.wait(task, 3);
    assert_eq!((facts(&asked).as_str(), &asked["message"]), ("input-required none", &json!("which?")));
    alice.proxenos(&format!("task reply {task} --state completed")).fails(2, "usage");
    alice.proxenos(&format!("task reply {} Greek", &task[..8])).ok();
    assert_eq!(alice.show(task)["state"], "working");
    assert_eq!(bob.wait(task, 3)["message"], "Greek");
    bob.proxenos("task reply last metafrasi --state completed").ok();

    assert_eq!(alice.proxenos(&format!("task wait {task}")).ok(), "metafrasi");
    let done = alice.show(task);
    assert_eq!((facts(&done).as_str(), &done["unseen"]), ("completed OK verified", &json!([])));
    let shown = alice.proxenos("task show last").ok();
    let said: Vec<_> = shown.lines().filter_map(|line| line.strip_prefix("  | ")).collect();
    assert_eq!(said, ["translate", "which?", "Greek", "metafrasi"]);
    for party in [&alice, &bob] {
        party.proxenos(&format!("task reply {task} more")).fails(1, "task_ended");
        party.proxenos(&format!("task cancel {task}")).fails(1, "task_ended");
    }

    for (words, expected) in [
        ("reply last --state rejected", "rejected UNAVAILABLE verified operator_refused"),
        ("reply last sorry --state failed", "failed FAILED verified"),
        ("cancel last", "canceled UNVERIFIED verified task_canceled"),
    ] {
        let next = &alice.post(&bob, &format!("again --context {task}"));
        assert_eq!(bob.sees(next, "message", "again")["context_id"], json!(task));
        bob.proxenos(&format!("task {words}")).ok();
        assert_eq!(facts(&alice.wait(next, 1)), expected);
    }
}

#[test]
fn only_a_skill_that_ends_well_exits_0() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(
        "inbound: {policy: open}
skills:
  - {id: echo, run: [cat], default: true}
  - {id: fail, run: [sh, -c, 'echo partly; echo private >&2; exit 7']}
  - {id: slow, run: [sleep, infinity], limits: {max_duration_seconds: 1}}
  - {id: absent, run: [no-such-program]}",
    );
    let slow = &alice.post(&bob, "--skill slow");
    let arguments = r#"{"big":12345678901234567890123,"exact":1.10}"#;
    assert_eq!(alice.send(&bob, "--skill echo --args").arg(arguments).json()["result"], arguments);
    assert_eq!(alice.send(&bob, "--args {").exits(2).json()["error"]["reason"], "usage");
    let mut piped = alice.send(&bob, "-").start();
    piped.send("two\nlines");
    assert_eq!(piped.exits(0).json()["result"], "two\nlines");

    let failed = alice.send(&bob, "--skill fail").exits(1);
    assert_eq!(facts(&failed.json()), "failed FAILED verified skill_failed");
    assert_eq!(failed.json()["result"], "partly\n");
    assert_lacks(&failed.stdout, "private");
    assert_has(&bob.proxenos("task show last").ok(), "code 7: private");
    alice.proxenos("task wait last").fails(1, "skill_failed");
    assert_eq!(ending(alice.send(&bob, "--skill other"), 1), "rejected UNAVAILABLE none skill_not_found");
    assert_eq!(
        ending(alice.send(&bob, "--skill absent"), 1),
        "rejected UNAVAILABLE verified skill_unavailable"
    );
    assert_eq!(facts(&alice.wait(slow, 1)), "failed UNVERIFIED verified time_limit");
}

#[test]
fn a_key_names_one_task_which_outlasts_whoever_waits_for_it() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
    world.write("a.txt", "one");
    let send = |words: &str| alice.send(&bob, &format!("--key k --file a.txt {words}"));
    let waiting = send("job --timeout 1").exits(1).json();
    let task = waiting["id"].as_str().unwrap();
    assert_eq!(waiting["effect"], json!(null));
    gate.reached_by(1);
    alice.proxenos(&format!("task wait {task} --timeout 1")).fails(1, "still_waiting");

    alice.proxenos(&format!("task reply {task} postscript")).ok();
    alice.sees(task, "delivery", "delivered");
    gate.open();
    let done = send("job").json();
    assert_eq!((&done["id"], &done["result"]), (&waiting["id"], &json!("did job\n")));
    assert_eq!((facts(&done).as_str(), &done["unseen"]), ("completed OK verified", &json!([2])));
    assert_has(&alice.proxenos("task wait last").exits(0).stderr, "had not seen");

    assert_eq!(refusal(send("other")), "key_reused");
    world.write("a.txt", "two");
    assert_eq!(refusal(send("job")), "key_reused");
    assert_eq!(gate.begun(), ["job"]);
    assert_eq!(alice.proxenos("task list --json").json_lines().len(), 1);
}

#[test]
fn a_cancel_stops_running_work_and_keeps_queued_work_from_starting() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.peers("allow", &alice);
    let skills = [gate.skill("id: work, quota: {max_in_flight: 1}"), gate.skill("id: other")];
    bob.serve(&format!("skills: [{}]", skills.join(", ")));
    let running = &alice.post(&bob, "running --skill work");
    gate.reached_by(1);
    let [queued, last, personal] = ["queued --skill work", "last --skill work", "hello"].map(|words| {
        let task = alice.post(&bob, words);
        alice.sees(&task, "delivery", "delivered");
        task
    });
    bob.proxenos(&format!("task reply {running} mine --state completed")).fails(2, "usage");
    for (task, effect) in [(&queued, "UNAVAILABLE"), (&personal, "UNVERIFIED"), (running, "UNVERIFIED")] {
        alice.proxenos(&format!("task cancel {task}")).ok();
        let ended = alice.wait(task, 1);
        assert_eq!(facts(&ended), format!("canceled {effect} verified task_canceled"));
        assert_eq!((&ended["unseen"], facts(&bob.show(task))), (&json!([]), facts(&ended)));
    }
    alice.proxenos(&format!("task cancel {running}")).ok();
    gate.reached_by(2);
    bob.proxenos(&format!("task cancel {last}")).ok();
    assert_eq!(facts(&alice.wait(&last, 1)), "canceled UNVERIFIED verified task_canceled");
    assert_eq!(gate.begun(), ["last", "running"]);
    assert!(bob.proxenos("ps --json").json_lines().iter().all(|run| run["status"] != "running"));
}

#[test]
fn what_a_peer_writes_cannot_act_on_the_terminal() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    let description = r#"description: "\e[2J\nforged \x9b""#;
    bob.serve(&format!("inbound: {{policy: approve}}\nskills: [{{id: echo, run: [cat], {description}}}]"));
    let hostile = "a\x1b]0;title\x07\r\u{9b}2Jz";
    world.write(hostile, "");
    let send = || alice.send(&bob, "--no-wait").arg(hostile).arg("--file").arg(hostile);
    let task = send().arg("--context").arg(hostile).json()["id"].as_str().unwrap().to_owned();
    bob.sees(&task, "reason", "approval_pending");
    let mut outputs = vec![bob.proxenos("approvals").exits(0)];
    let approval = bob.proxenos("approvals --json").json();
    outputs.push(bob.proxenos("approve").arg(approval["id"].as_str().unwrap()).exits(0));
    assert_eq!(alice.wait(&task, 0)["result"], hostile);
    world.write("receipt.json", alice.proxenos("receipt export last").ok());
    let card = format!("card {}", bob.id);
    for words in
        ["task wait last", "task list --json", "find", "find --json", &card, "receipt verify receipt.json"]
    {
        outputs.push(alice.proxenos(words).exits(0));
    }
    outputs.push(bob.proxenos("task show last").exits(0));
    for output in outputs {
        let text = output.stdout + &output.stderr;
        assert_has(&text, "\\u001b");
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n') && !text.contains("\nforged"),
            "{text:?}"
        );
    }
}

#[test]
fn an_agent_can_hire_itself() {
    let world = &World::new();
    let hub = Hub::open(world);
    let mut alice = hub.member("alice");
    alice
        .serve("skills: [{id: copy, run: [sh, -c, 'cp $PROXENOS_IN/* $PROXENOS_OUT']}, {id: b, run: [cat]}]");
    world.write("a.txt", "mine");
    assert_eq!(ending(alice.send(&alice, "--skill copy --file a.txt --out out"), 0), "completed OK verified");
    assert_eq!(world.read("out/a.txt"), "mine");

    let task = &alice.post(&alice, "note");
    alice.sees(task, "message", "note");
    alice.proxenos("task reply last noted --state completed").ok();
    assert_eq!(alice.wait(task, 0)["result"], "noted");
}

#[test]
fn each_task_gets_a_fresh_sandbox_with_nothing_of_the_agents_own() {
    scenario(&["getent"], |world| {
        let hub = Hub::open(world);
        let (alice, bob) = (hub.member("alice"), hub.member("bob"));
        world.write("notes.txt", "the agent's");
        world.write("../home/diary", "the user's");
        world.policy(
            "sandbox: {command: [sh], home: kept, filesystem: {write: [.]}, network: {allowed_hosts: [a.test]}}
credentials: [{name: AGENTS}]
skills: [{id: shell, public: true, run: [sh], credentials: [{name: SKILLS}]}]",
        );
        bob.proxenos("up policy.yaml --detach").env("AGENTS", "a").env("SKILLS", "s").env("OTHER", "o").ok();
        let (root, home) = (world.root.display(), bob.home().display().to_string());
        let script = format!(
            "for path in {home} {root}/home/diary {root}/project/notes.txt ~/left /tmp/left $PROXENOS_OUT/left; do
                test -e $path && echo sees $path
            done
            getent hosts a.test
            echo $AGENTS $SKILLS $OTHER $PROXENOS_PEER
            touch ~/left /tmp/left $PROXENOS_OUT/left"
        );
        for _ in 0..2 {
            assert_eq!(alice.send(&bob, "").arg(&script).json()["result"], format!("s {}\n", alice.id));
        }
        assert_eq!(bob.recorded("network_blocked").last().unwrap()["host"], "a.test");
    });
}
