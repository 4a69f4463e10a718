//! `docs/protocol.md` is enough: a second implementation, in Python, is a peer of the real binary.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::network::{Hub, Party};
use crate::harness::{Cmd, Running, World, require};

const SKILL: &str =
    r#"skills: [{ id: shout, run: [sh, -c, 'tr a-z A-Z; cp -R "$PROXENOS_IN"/. "$PROXENOS_OUT"'] }]"#;
/// The refusals that a node records in an hour.
const RECORDS_PER_HOUR: usize = 1000;

#[test]
fn the_second_implementation_agrees_with_every_vector() {
    let (world, path) = (World::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/docs/protocol-vectors.json"));
    let Some(check) = python(&world, "peer_vectors.py") else { return };
    let checked = check.arg(path).ok();
    assert_eq!(
        checked.replace('\n', " "),
        "batch derive envelope export file listing padding proof provider requester roots"
    );
}

#[test]
fn it_hires_a_skill_once_and_each_side_verifies_the_others_export() {
    let world = World::new();
    let Some(scene) = Scene::new(&world) else { return };
    let found = scene.peer("hire").allowed(&scene).finish();
    assert_eq!((&found["outcome"], &found["text"]), (&json!("completed OK"), &json!("SAY \"é\"")));
    assert_eq!(scene.runs().len(), 1);

    world.write("theirs.json", found["export"].to_string());
    let receipt = scene.node.proxenos("receipt verify theirs.json --json").json();
    assert_eq!((&receipt["provider"], &receipt["asked"]["count"]), (&json!(scene.node.id), &json!(2)));
    assert_eq!(receipt["sandbox"]["run"], scene.runs()[0]["run"]);

    world.write("ours.json", scene.node.proxenos("receipt export last").ok());
    let verified = python(&world, "peer.py").unwrap().arg("verify").arg("ours.json").json();
    assert_eq!(verified["answered"], receipt["answered"]);
}

#[test]
fn its_answer_is_a_success_only_with_a_true_receipt() {
    let world = World::new();
    let Some(scene) = Scene::new(&world) else { return };
    for (conduct, code, receipt) in [
        ("honest", 0, "verified"),
        ("last entry first", 0, "verified"),
        ("misquote", 1, "mismatch"),
        ("no request", 1, "mismatch"),
        ("other result", 1, "mismatch"),
        ("other task", 1, "mismatch"),
        ("other requester", 1, "mismatch"),
        ("other effect", 1, "mismatch"),
        ("other key", 1, "mismatch"),
        ("no receipt", 1, "none"),
    ] {
        let peer = scene.peer("serve").begin();
        let task = scene.node.proxenos(&format!("send --json {}", peer.id)).arg(conduct).exits(code).json();
        assert_eq!(
            json!([task["state"], task["receipt"], task["result"], task["id"]]),
            json!(["completed", receipt, conduct.to_uppercase(), peer.finish()]),
        );
    }
}

#[test]
fn it_asks_a_question_and_its_receipt_covers_both_turns() {
    let world = World::new();
    let Some(scene) = Scene::new(&world) else { return };
    let peer = scene.peer("serve").begin();
    let task = scene.node.proxenos(&format!("send --json {}", peer.id)).arg("ask me").exits(3).json();
    assert_eq!(task["message"], "which one?");
    scene.node.proxenos("task reply last this").ok();
    assert_eq!(scene.node.proxenos("task wait last").ok(), "THIS");
    assert_eq!(peer.finish(), task["id"]);
    world.write("receipt.json", scene.node.proxenos("receipt export last").ok());
    let receipt = scene.node.proxenos("receipt verify receipt.json --json").json();
    assert_eq!(json!([receipt["asked"]["count"], receipt["answered"]["count"]]), json!([2, 3]));
}

#[test]
fn a_request_whose_cancel_came_first_never_runs() {
    let world = World::new();
    let Some(scene) = Scene::new(&world) else { return };
    let canceled = "canceled UNAVAILABLE task_canceled";
    assert_eq!(scene.peer("overtake").allowed(&scene).finish(), json!([canceled, canceled, "completed OK"]));
    assert_eq!((scene.node.recorded("task_received").len(), scene.runs().len()), (1, 1));
}

#[test]
fn a_refused_request_stays_refused_once_its_sender_is_allowed() {
    let world = World::new();
    let Some(scene) = Scene::new(&world) else { return };
    let mut peer = scene.peer("replay").begin();
    peer.process.expect("refused");
    let refused = "rejected UNAVAILABLE not_accepting";
    assert_eq!(peer.allowed(&scene).finish(), json!([refused, refused, "completed OK"]));
    assert_eq!((scene.node.recorded("task_received").len(), scene.runs().len()), (1, 1));
}

#[test]
fn bad_mail_gets_a_reason_from_the_hub_or_the_node_and_starts_nothing() {
    let world = World::new();
    let Some(mut scene) = Scene::new(&world) else { return };
    let found = scene.peer("garbage").allowed(&scene).finish();
    assert_eq!(found["outcome"], "completed OK");

    // Once the node is down, all of its records are written.
    scene.node.down();
    let mut dropped = scene.node.recorded("mail_dropped").into_iter();
    let fate = |(what, said): (String, String)| match said.as_str() {
        "taken" => format!("{what}: {}", dropped.next().unwrap()["reason"].as_str().unwrap()),
        _ => format!("{what}: hub {said}"),
    };
    let said: Vec<(String, String)> = serde_json::from_value(found["hub"].clone()).unwrap();
    assert_eq!(
        said.into_iter().map(fate).collect::<Vec<_>>(),
        [
            "too short: hub 400 message_malformed",
            "other version: hub 400 message_malformed",
            "too large: hub 413 request_too_large",
            "nobody's: hub 404 peer_unknown",
            "expired header: hub 400 task_expired",
            "noise: envelope_altered",
            "unknown key: envelope_altered",
            "other name: envelope_altered",
            "no frame: message_malformed",
            "no JSON: message_malformed",
            "deep JSON: message_malformed",
            "later letter: format_too_new",
            "no history: history_invalid",
            "forged: signature_invalid",
            "other label: signature_invalid",
            "passed on: envelope_altered",
            "expired letter: task_expired",
            "old request: task_expired",
            "future letter: clock_skew",
            "entry 0: message_malformed",
            "gap: message_malformed",
            "repeated key: message_malformed",
            "provider's kind: message_malformed",
            "long skill: message_malformed",
            "answer to nothing: task_not_found",
        ]
    );
    assert_eq!((dropped.len(), scene.runs().len()), (0, 1));
}

#[test]
fn a_flood_of_refused_requests_costs_bounded_records_and_an_allowed_peer_gets_through() {
    let world = World::new();
    let Some(mut scene) = Scene::new(&world) else { return };
    let mut flooder = scene.peer("flood").begin();
    flooder.process.expect("flooding");
    assert_eq!(scene.peer("hire").allowed(&scene).finish()["outcome"], "completed OK");
    let found = flooder.finish();
    assert_eq!(found["answers"], json!(["rejected UNAVAILABLE not_accepting"]));

    scene.node.down();
    let (mut recorded, mut by_hour) =
        (scene.node.proxenos("audit --json").json_lines(), BTreeMap::<_, usize>::new());
    recorded.retain(|record| record["event"] == "task_refused");
    for record in &recorded {
        *by_hour.entry(record["time"].as_str().unwrap().split(':').next()).or_default() += 1;
    }
    assert!(by_hour.values().all(|&count| count <= RECORDS_PER_HOUR), "{by_hour:?}");
    let count = |record: &Value| record["count"].as_u64().unwrap();
    let counted: u64 = scene.node.recorded("refusals_counted").iter().map(count).sum();
    assert_eq!(recorded.len() as u64 + counted, found["sent"]);
    assert_eq!(scene.node.proxenos("task list --json").json_lines().len(), 1);
}

/// A real hub, and a real node there that serves `SKILL` to the peers that it allows.
struct Scene<'a> {
    node: Party<'a>,
    hub: Hub<'a>,
    world: &'a World,
}

impl<'a> Scene<'a> {
    fn new(world: &'a World) -> Option<Scene<'a>> {
        drop(python(world, "peer.py")?);
        let hub = Hub::open(world);
        let mut node = hub.member("node");
        node.serve(SKILL);
        Some(Scene { node, hub, world })
    }

    fn peer(&self, part: &str) -> Peer {
        let peer = python(self.world, "peer.py").unwrap();
        let mut process = peer.arg(part).arg(&self.hub.url).arg(&self.node.id).start();
        Peer { id: process.expect(" ready"), process }
    }

    fn runs(&self) -> Vec<Value> {
        self.node.proxenos("ps --json").json_lines()
    }
}

/// `peer.py`, which has joined the hub and waits for a line.
struct Peer {
    id: String,
    process: Running,
}

impl Peer {
    fn begin(mut self) -> Peer {
        self.process.send("\n");
        self
    }

    fn allowed(self, scene: &Scene) -> Peer {
        scene.node.proxenos(&format!("peers allow {}", self.id)).ok();
        self.begin()
    }

    /// What it found.
    #[track_caller]
    fn finish(self) -> Value {
        serde_json::from_str(self.process.ends(0).stdout.lines().last().unwrap()).unwrap()
    }
}

fn python(world: &World, script: &str) -> Option<Cmd> {
    let environment = std::env::var("PROXENOS_TEST_PYTHON_ENV").ok();
    require(environment.is_some(), "PROXENOS_TEST_PYTHON_ENV, with requirements-protocol.txt installed");
    Some(world.command(&format!("{}/bin/python", environment?)).arg(world.root.join("bin").join(script)))
}
