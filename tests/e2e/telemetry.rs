//! The export of the journal over OTLP.

use std::io::Write;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::backup::unlocked;
use crate::harness::collector::Collector;
use crate::harness::network::Hub;
use crate::harness::{Server, World, assert_has, assert_lacks, comes_true, free_port, have, read_head};
use crate::tasks_node::ECHO;

fn journal(world: &World) -> String {
    world.proxenos("audit --json").ok()
}

fn status(world: &World) -> Value {
    world.proxenos("telemetry --json").json()
}

/// What a run of `true` says on the standard error.
fn run(world: &World) -> String {
    world.proxenos("run -- true").exits(0).stderr
}

/// A collector, which the world's home names.
fn named(world: &World) -> Option<Collector<'_>> {
    let collector = Collector::start(world, 0)?;
    world.proxenos(&format!("config set otlp {}", collector.url)).ok();
    Some(collector)
}

#[test]
fn a_run_sends_its_records_while_it_goes_on_and_the_rest_as_it_ends() {
    let world = &World::new();
    let Some(collector) = have(&["curl"]).then(|| named(world)).flatten() else { return };
    world
        .host(
            "echo 'Authorization=Bearer%20a-secret-token, X-Scope=a=b' | proxenos config set otlp_headers -",
        )
        .ok();
    let server = Server::hello();
    let script = "curl -fsS http://api.test; curl -s http://other.test || true; read line";
    let mut running = world.inside(&server.at("api.test:80"), script).start();
    assert!(comes_true(|| collector.journal().contains("network_blocked")));
    running.send("\n");
    assert_lacks(&running.ends(0).stderr, "collector");
    assert_eq!(collector.journal(), journal(world));
    assert_eq!(status(world)["waiting"], 0);

    let request = &collector.requests()[0];
    let headers = ["content-type", "authorization", "x-scope"].map(|name| &request["headers"][name]);
    assert_eq!(headers, ["application/x-protobuf", "Bearer a-secret-token", "a=b"]);
    assert_eq!(request["path"], "/v1/logs");
    let id = world.proxenos("identity show --json").json()["id"].as_str().unwrap().to_owned();
    let logs = collector.logs();
    let find = |event: &str| logs.iter().find(|log| log["event"] == format!("proxenos.{event}")).unwrap();
    let (allowed, blocked) = (find("network_allowed"), find("network_blocked"));
    let record: Value = serde_json::from_str(allowed["body"].as_str().unwrap()).unwrap();
    let time = record["time"].as_str().unwrap().parse::<Timestamp>().unwrap().as_nanosecond() as u64;
    assert_eq!((&allowed["time"], &allowed["scope"]), (&json!(time), &json!("proxenos.journal")));
    assert!(allowed["observed"].as_u64().unwrap() > time);
    assert_eq!(
        allowed["resource"],
        json!({
            "service.name": "proxenos", "service.version": env!("CARGO_PKG_VERSION"),
            "service.instance.id": id, "proxenos.identity": "default",
        })
    );
    for (key, value) in [
        ("log.record.uid", json!(format!("{id}/1/{}", record["seq"]))),
        ("proxenos.event", json!("network_allowed")),
        ("proxenos.epoch", json!(1)),
        ("proxenos.seq", record["seq"].clone()),
        ("proxenos.run", world.runs()[0]["run"].clone()),
        ("proxenos.details.host", json!("api.test")),
        ("proxenos.details.port", json!(80)),
    ] {
        assert_eq!(allowed["attributes"][key], value, "{key}");
    }
    assert_eq!(find("identity_created")["attributes"]["proxenos.details.imported"], false);
    assert_eq!(allowed["severity"], json!(["SEVERITY_NUMBER_INFO", "INFO"]));
    assert_eq!(blocked["severity"], json!(["SEVERITY_NUMBER_WARN", "WARN"]));
}

#[test]
fn what_a_collector_missed_comes_once_and_in_order_however_many_send() {
    let (world, port) = (&World::new(), free_port());
    if !have(&["curl"]) {
        return;
    }
    world.proxenos(&format!("config set otlp http://127.0.0.1:{port}/otlp/")).ok();
    let many = "curl -fsS -H 'Connection: close' 'http://api.test/[1-600]'";
    let server = Server::tcp(|mut stream| {
        read_head(&mut stream)?;
        stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
    });
    assert_has(&world.inside(&server.at("api.test:80"), many).exits(0).stderr, "[collector_unreachable]");
    assert_eq!(world.proxenos("run --quiet -- true").exits(0).stderr, "");
    world.proxenos("telemetry send").fails(1, "collector_unreachable");
    let down = status(world);
    assert_eq!(
        (&down["waiting"], &down["error"]["reason"]),
        (&json!(world.verify()), &json!("collector_unreachable"))
    );

    let Some(collector) = Collector::start(world, port) else { return };
    let senders =
        ["telemetry send", "run -- true", "telemetry send"].map(|words| world.proxenos(words).start());
    senders.into_iter().for_each(|sender| drop(sender.exits(0)));
    world.proxenos("telemetry send").ok();
    assert_eq!(collector.journal(), journal(world));
    let first = &collector.requests()[0];
    assert_eq!((first["logs"].as_array().unwrap().len(), &first["path"]), (512, &json!("/otlp/v1/logs")));
    assert_eq!(status(world)["error"], Value::Null);
}

#[test]
fn a_batch_that_is_not_taken_waits_and_the_collector_is_left_alone_if_it_should_be() {
    let world = &World::new();
    let Some(collector) = named(world) else { return };
    world.proxenos("config set otlp_headers").arg("Authorization=Bearer a-secret-token").ok();
    for (answer, said, is_left_alone) in [
        ("503", "503 Service Unavailable: not for **************\\u001b[2J [collector_unreachable]", false),
        ("429 600", "429 Too Many Requests", true),
        ("401", "[collector_refused]", true),
        ("page", "a web page", true),
        ("json", "something other than OTLP", true),
        ("hang", "did not answer in time [collector_unreachable]", true),
    ] {
        collector.answers(answer);
        assert_has(&run(world), said);
        assert_lacks(&status(world).to_string(), "secret");
        collector.answers("take");
        let asked = collector.requests().len();
        assert_eq!(run(world).contains(said), is_left_alone, "{answer}");
        assert_eq!(collector.requests().len() == asked, is_left_alone, "{answer}");
        world.proxenos("telemetry send").ok();
        assert_eq!(collector.journal(), journal(world), "{answer}");
    }

    collector.answers("401");
    assert_has(&run(world), "401");
    collector.answers("take");
    world.proxenos("config set otlp_headers Authorization=another").ok();
    assert_lacks(&run(world), "collector");
    assert_eq!(collector.journal(), journal(world));
}

#[test]
fn a_program_starts_whatever_the_collector_does_and_a_kill_loses_nothing() {
    let world = &World::new();
    let Some(collector) = named(world) else { return };
    collector.answers("hang");
    let mut running = world.inside("", "echo ready; read line; echo alive; read line").start().ready();
    assert!(comes_true(|| !collector.requests().is_empty()));
    running.send("\n");
    running.expect("alive");
    drop(running);
    collector.answers("take");
    assert!(comes_true(|| journal(world).contains("run_interrupted")));
    world.proxenos("telemetry send").ok();
    assert_eq!(collector.journal(), journal(world));
}

#[test]
fn an_identity_brings_no_collector_to_another_home_and_all_its_records() {
    let world = &World::new();
    let Some(collector) = named(world) else { return };
    world.proxenos("config set otlp_headers Authorization=a-secret-token").ok();
    run(world);
    unlocked(world.proxenos("identity export moved.id")).ok();

    let there = |words: &str| world.proxenos(words).env("PROXENOS_HOME", world.root.join("there"));
    there("config set devices off").ok();
    let settings = there("config get").ok();
    unlocked(there("identity import moved.id")).ok();
    assert_eq!(there("config get").ok(), settings);
    there(&format!("config set otlp {}", collector.url)).ok();
    let first_epoch = there("audit --epoch 1 --json").json_lines().len();
    let all = first_epoch + there("audit --json").json_lines().len();
    assert_eq!(there("telemetry --json").json()["waiting"], all);
}

#[test]
fn a_node_takes_up_a_collector_and_outlasts_its_trouble() {
    let world = &World::new();
    let Some(collector) = Collector::start(world, 0) else { return };
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(ECHO);
    collector.answers("503");
    bob.proxenos(&format!("config set otlp {}/v1/logs", collector.url)).ok();
    alice.send(&bob, "confidential").ok();
    assert!(comes_true(|| !collector.requests().is_empty()));
    collector.answers("take");
    assert!(comes_true(|| collector.journal().contains("receipt_issued")));
    alice.send(&bob, "confidential").ok();
    bob.down();
    assert_eq!(collector.journal(), bob.proxenos("audit --json").ok());
    assert_lacks(&json!(collector.requests()).to_string(), "confidential");
}

#[test]
fn every_identity_and_epoch_is_sent_unless_it_is_skipped() {
    let world = &World::new();
    let Some(collector) = Collector::start(world, 0) else { return };
    world.proxenos("identity create one").ok();
    let count =
        |words: &str, key: &str| world.proxenos(&format!("telemetry {words} --json")).json()[key].clone();
    let places = |from: usize| -> Vec<String> {
        let place = |log: &Value| {
            let (name, at) = (log["resource"]["proxenos.identity"].as_str().unwrap(), &log["attributes"]);
            format!("{name} {}/{}", at["proxenos.epoch"], at["proxenos.seq"])
        };
        collector.logs()[from..].iter().map(place).collect()
    };
    world.proxenos("telemetry send").fails(2, "usage");
    assert_eq!(count("skip", "skipped"), 1);
    world.proxenos(&format!("config set otlp {}", collector.url)).ok();
    world.proxenos("restore --in-place").ok();
    world.proxenos("identity create two").ok();
    assert_eq!(count("send", "sent"), 3);
    assert_eq!(places(0), ["one 1/2", "one 2/1", "two 1/1"]);
    assert_eq!(count("send", "sent"), 0);
    assert_eq!(count("send --again", "sent"), 4);
    assert_eq!(places(3), ["one 1/1", "one 1/2", "one 2/1", "two 1/1"]);

    let asked = collector.requests().len();
    world.proxenos("config unset otlp").ok();
    world.proxenos("run --as two -- true").ok();
    assert_eq!(collector.requests().len(), asked);
}

#[test]
fn the_settings_are_checked_and_no_token_is_shown() {
    let world = World::new();
    world.proxenos("identity create one").ok();
    let set = |key: &str, value: &str| world.proxenos(&format!("config set {key}")).arg(value);
    for (key, value, cause) in [
        ("otlp", "127.0.0.1:4318", "http://"),
        ("otlp", "grpc://127.0.0.1:4317", "http://"),
        ("otlp", "http://a:sesame@127.0.0.1", "password"),
        ("otlp", "http://127.0.0.1/?key=sesame", "`otlp_headers`"),
        ("otlp_headers", "Authorization: sesame", "NAME=VALUE"),
        ("otlp_headers", "sesame==", "NAME=VALUE"),
        ("otlp_headers", "a=sesame%0D%0Ab: c", "one line"),
        ("otlp_headers", "Host=sesame", "`host` cannot be set"),
        ("otlp_headers", ",", "1 to 32"),
    ] {
        let refused = set(key, value).fails(2, "usage");
        assert_has(&refused, cause);
        assert_lacks(&refused, "sesame");
    }
    assert_eq!(set("otlp_headers", "Api-Key=sesame,b=sesame").ok(), "api-key=***,b=***");
    for words in ["config get", "config get --json", "audit export"] {
        assert_lacks(&world.proxenos(words).ok(), "sesame");
    }
    // Setting it dials nothing.
    assert_has(&set("otlp", "http://collector.test:4318").exits(0).stderr, "`otlp_headers` go to");
    let secured = set("otlp", "https://collector.test").exits(0);
    assert_eq!((secured.stdout.trim(), &*secured.stderr), ("https://collector.test/v1/logs", ""));
}
