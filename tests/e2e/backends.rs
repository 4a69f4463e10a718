//! The `service` backend with its checks, and the conversation of a `run` skill.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use serde_json::{Value, json};

use crate::harness::network::{Hub, Party, facts};
use crate::harness::{Cmd, Running, World, assert_has, assert_lacks, have, is_root, require, scenario};

pub const UNAVAILABLE: &str = "rejected UNAVAILABLE verified skill_unavailable";
pub const UNANSWERED: &str = "failed UNVERIFIED verified skill_unanswered";
pub const FAILED: &str = "failed FAILED verified skill_failed";
pub const CANCELED: &str = "canceled UNVERIFIED verified task_canceled";
pub const COMPLETED: &str = "completed OK verified";
const OTHER_UID: u32 = 34567;

/// Has `provider` serve `body`, with these variables.
pub fn serve(world: &World, provider: &Party, body: &str, variables: &[(&str, &str)]) {
    world.write("served.yaml", format!("apiVersion: proxenos/v1\n{body}\n"));
    let up = provider.proxenos("up served.yaml --detach");
    variables.iter().fold(up, |up, (name, value)| up.env(name, value)).ok();
}

/// Sends a task that must end with `expected`. Returns what only the provider is told of it.
#[track_caller]
pub fn trouble(send: Cmd, provider: &Party, expected: &str) -> String {
    let task = send.exits(1).json();
    assert_eq!((facts(&task).as_str(), &task["trouble"]), (expected, &Value::Null));
    let trouble = provider.sees(task["id"].as_str().unwrap(), "role", "provider")["trouble"].clone();
    let trouble = trouble.as_str().unwrap_or_else(|| panic!("no trouble is kept of {task}"));
    assert_lacks(&task.to_string(), trouble);
    trouble.into()
}

/// The result of a task that must complete, as JSON.
#[track_caller]
pub fn result(send: Cmd) -> Value {
    let task = send.json();
    assert_eq!(facts(&task), COMPLETED);
    serde_json::from_str(task["result"].as_str().unwrap()).unwrap()
}

/// `service.py`, and its address.
fn start(command: Cmd) -> (Running, String) {
    let mut service = command.start();
    let address = service.expect(" ready");
    (service, address)
}

/// How often `service` was called, since it started.
fn calls(service: Running) -> usize {
    service.signal(rustix::process::Signal::KILL);
    service.ends(-9).stdout.matches("call ").count()
}

#[test]
fn a_service_gets_the_exact_arguments_and_is_told_who_asks() {
    scenario(&["python3"], |world| {
        let hub = Hub::open(world);
        let (alice, carol, bob) = (hub.member("alice"), hub.member("carol"), hub.member("bob"));
        let (_service, socket) = start(world.command("service.py").arg("s.sock"));
        let skill = format!("public: true, service: '{socket}:/v1/look', secret_ref: TOKEN");
        let skills = format!("skills: [{{id: a, default: true, {skill}}}, {{id: b, {skill}}}]");
        serve(world, &bob, &skills, &[("TOKEN", "service-token")]);

        let arguments = r#"{"b":1.10,"a":[123456789012345678901234567890]}"#;
        let task = alice.send(&bob, "--context plans --args").arg(arguments).json();
        let seen: Value = serde_json::from_str(task["result"].as_str().unwrap()).unwrap();
        assert_eq!((&seen["body"], &seen["path"]), (&json!(arguments), &json!("/v1/look")));
        assert_eq!((&seen["x-proxenos-caller"], &seen["x-proxenos-task"]), (&json!(alice.id), &task["id"]));
        assert_eq!(
            (&seen["is_trusted"], &seen["authorization"]),
            (&json!(true), &json!("Bearer *************"))
        );

        let again = result(alice.send(&bob, "--context plans hello"));
        assert_eq!(again["body"], r#"{"text":"hello"}"#);
        let conversation = |seen: &Value| seen["x-proxenos-conversation"].as_str().unwrap().to_owned();
        assert_eq!(conversation(&again), conversation(&seen));
        for other in [
            carol.send(&bob, "--context plans hello"),
            alice.send(&bob, "--skill b --context plans hello"),
            alice.send(&bob, "hello"),
        ] {
            assert_ne!(conversation(&result(other)), conversation(&seen));
        }
        bob.proxenos("up served.yaml --detach").fails(1, "credential_missing");
    });
}

#[test]
fn the_effect_says_what_is_known_and_no_call_is_repeated() {
    scenario(&["python3"], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        let (mut service, url) = start(world.command("service.py"));
        let skill = format!("public: true, service: '{url}', allow_tcp: true");
        bob.serve(&format!("skills: [{{id: a, default: true, {skill}}}, {{id: b, limits: {{max_duration_seconds: 1}}, {skill}}}]"));

        assert_has(&trouble(alice.send(&bob, "500"), &bob, FAILED), "the disk is on fire");
        for (fault, cause) in [
            ("die", "no answer"),
            ("202", "202"),
            ("504", "504"),
            ("524", "524"),
            ("garble", "not JSON"),
            ("flood", "is over"),
        ] {
            // This leaves a connection to be reused, or one that the service has closed.
            result(alice.send(&bob, if fault == "504" { "bye" } else { "hello" }));
            assert_has(&trouble(alice.send(&bob, fault), &bob, UNANSWERED), cause);
        }
        trouble(alice.send(&bob, "--skill b hang"), &bob, "failed UNVERIFIED verified time_limit");
        service.expect("dropped");

        let task = alice.post(&bob, "hang");
        service.expect("call ");
        alice.proxenos(&format!("task cancel {task}")).ok();
        assert_eq!(facts(&alice.wait(&task, 1)), CANCELED);
        service.expect("dropped");

        world.write("a.txt", "a");
        trouble(
            alice.send(&bob, "hello --file a.txt"),
            &bob,
            "rejected UNAVAILABLE verified input_unsupported",
        );
        trouble(alice.send(&bob, "hello --args {}"), &bob, "rejected UNAVAILABLE verified input_unsupported");
        assert_eq!(calls(service), 15);
        assert_has(&trouble(alice.send(&bob, "hello"), &bob, UNAVAILABLE), "cannot reach");
    });
}

#[test]
fn a_socket_that_another_user_could_replace_is_sent_nothing() {
    scenario(&["python3"], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        world.write("run/keep", "");
        let (service, socket) = start(world.command("service.py").arg("run/s.sock"));
        let set_mode =
            |mode| fs::set_permissions(world.path("run"), fs::Permissions::from_mode(mode)).unwrap();
        let skill = format!("public: true, service: '{socket}'");
        bob.serve(&format!(
            "skills: [{{id: a, default: true, {skill}}}, {{id: b, socket_group: '{OTHER_UID}', {skill}}}]"
        ));

        set_mode(0o757);
        assert_has(&trouble(alice.send(&bob, "bye"), &bob, UNAVAILABLE), "run can be written by anyone");
        set_mode(0o1777);
        result(alice.send(&bob, "bye"));
        if require(is_root(), "root, to act for another user") {
            set_mode(0o775);
            chown(world.path("run"), None, Some(OTHER_UID)).unwrap();
            assert_has(&trouble(alice.send(&bob, "bye"), &bob, UNAVAILABLE), "`socket_group`");
            result(alice.send(&bob, "--skill b bye"));
            chown(world.path("run/s.sock"), Some(OTHER_UID), None).unwrap();
            assert_has(
                &trouble(alice.send(&bob, "--skill b bye"), &bob, UNAVAILABLE),
                "s.sock belongs to user",
            );
            assert_eq!(calls(service), 2);
        }
    });
}

#[test]
fn another_users_listener_is_sent_nothing_unless_it_is_expected() {
    if !have(&["python3", "setpriv"]) || !require(is_root(), "root, to act for another user") {
        return;
    }
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    fs::set_permissions(&world.root, fs::Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(&world.project, fs::Permissions::from_mode(0o1777)).unwrap();
    let other = || {
        world
            .command("service.py")
            .under(&format!("setpriv --reuid {OTHER_UID} --regid {OTHER_UID} --clear-groups"))
    };
    let (on_port, on_socket) = (start(other()), start(other().arg("s.sock")));
    // So that only the listener's own credentials give it away.
    chown(world.path("s.sock"), Some(0), None).unwrap();
    for (service, address) in [on_port, on_socket] {
        let skill = format!("public: true, service: '{address}', allow_tcp: true");
        bob.serve(&format!(
            "skills: [{{id: a, {skill}}}, {{id: b, expected_user: nobody, {skill}}}, {{id: c, expected_user: '{OTHER_UID}', {skill}}}]"
        ));
        for refused in ["--skill a hello", "--skill b hello"] {
            assert_has(
                &trouble(alice.send(&bob, refused), &bob, UNAVAILABLE),
                &format!("the listener is user {OTHER_UID}"),
            );
        }
        result(alice.send(&bob, "--skill c hello"));
        assert_eq!(calls(service), 1);
    }
}

#[test]
fn a_program_reads_its_callers_conversation_with_it_and_no_other() {
    scenario(&[], |world| {
        let hub = Hub::open(world);
        let (alice, carol, mut bob) = (hub.member("alice"), hub.member("carol"), hub.member("bob"));
        // Given no text, it tries to change the conversation, and prints it.
        world.write(
            "shout.sh",
            "tr a-z A-Z | grep . || echo x >> $PROXENOS_CONVERSATION || cat $PROXENOS_CONVERSATION",
        );
        let skill = "public: true, run: [sh, shout.sh], quota: {max_file_mb: 1}";
        bob.serve(&format!("skills: [{{id: a, default: true, {skill}}}, {{id: b, {skill}}}]"));
        let recall = |party: &Party, context: &str| -> Vec<String> {
            let task = party.send(&bob, &format!("--context {context}")).arg("\n").json();
            let lines =
                task["result"].as_str().unwrap().lines().map(|line| serde_json::from_str(line).unwrap());
            let said = |line: Value| {
                ["state", "request", "result"].map(|key| line[key].as_str().unwrap().trim()).join(" ")
            };
            lines.map(said).collect()
        };
        let first = alice.send(&bob, "one").json();
        let context = first["context_id"].as_str().unwrap();
        alice.send(&bob, &format!("--context {context} two")).ok();
        alice.send(&bob, &format!("--context {context} --skill b aside")).ok();
        world.write("large", vec![0; 2 << 20]);
        alice.send(&bob, &format!("--context {context} --file large refused")).exits(1);
        alice.send(&bob, "elsewhere").ok();
        assert_eq!(recall(&carol, context), [""; 0]);
        assert_eq!(recall(&alice, context), ["completed one ONE", "completed two TWO"]);

        for letter in ["a", "b", "c", "d", "e"] {
            alice.send(&bob, "--context long").arg(letter.repeat(30_000)).ok();
        }
        let kept: Vec<_> = recall(&alice, "long").iter().map(|line| line.chars().last().unwrap()).collect();
        assert_eq!(kept, ['B', 'C', 'D', 'E']);
    });
}
