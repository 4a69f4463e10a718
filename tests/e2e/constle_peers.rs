//! Constle's declared peers: runs that call each other, and a peer in Python that shares no code with them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    PATIENCE, Postgres, Running, Server, World, assert_has, assert_lacks, comes_true, constle_data,
    free_port, scenario,
};

const PROGRAMS: &[&str] = &["python3", "openssl"];
const MAX_BYTES: usize = 10 << 20;

/// An identity with a Constle file, `NAME.yaml`.
struct Party<'a> {
    world: &'a World,
    name: &'static str,
    did: String,
    port: u16,
}

/// A run of `constle_agent.py`.
struct Agent(Running);

/// A request to a listener, whose answer is yet to be read.
struct Posted(TcpStream);

impl<'a> Party<'a> {
    fn new(world: &'a World, name: &'static str) -> Party<'a> {
        let made = world.proxenos(&format!("identity create {name} --json")).json();
        Party { world, name, did: made["did_key"].as_str().unwrap().into(), port: free_port() }
    }

    /// `bob`, who listens for the Python peer's keys of these names.
    fn listening_for(world: &'a World, names: &[&str]) -> Party<'a> {
        let bob = Party::new(world, "bob");
        bob.declare(&names.iter().map(|name| peer(name, &key(world, name), 9)).collect::<Vec<_>>());
        bob
    }

    fn declare(&self, peers: &[Value]) {
        let file = json!({
            "apiVersion": "constle.dev/v1alpha1",
            "kind": "AgentManifest",
            "identity": { "name": self.name, "did": self.did },
            "a2a": { "listen": format!("127.0.0.1:{}", self.port), "peers": peers },
        });
        self.world.write(&format!("{}.yaml", self.name), file.to_string());
    }

    fn start(&self) -> Agent {
        // A Constle file shares no directory, so the script goes in as an argument.
        let python = self.world.proxenos(&format!("run {}.yaml -- python3 -c", self.name));
        let mut run = python.arg(include_str!("scripts/constle_agent.py")).start();
        run.expect("ready\n");
        Agent(run)
    }

    /// An envelope for it, signed by the Python peer's key `signer`.
    fn sealed_by(&self, signer: &str, members: Value) -> String {
        let seal = self.world.command("constle_peer.py").arg("seal");
        seal.arg(signer).arg(&self.did).arg(members.to_string()).ok()
    }

    fn post(&self, wire: &str) -> Posted {
        self.request("POST /a2a/v1/call", wire)
    }

    fn request(&self, line: &str, body: &str) -> Posted {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!("{line} HTTP/1.1\r\nHost: peer\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all((head + body).as_bytes()).unwrap();
        Posted(stream)
    }

    /// The details of its records of `a2a_call_EVENT`, in all its runs.
    fn records(&self, event: &str) -> Vec<Value> {
        let records = self.world.proxenos(&format!("audit --json --as {}", self.name)).json_lines();
        let matching = records.into_iter().filter(|record| record["event"] == format!("a2a_call_{event}"));
        matching.map(|record| record["details"].clone()).collect()
    }

    /// `DIRECTION [PEER] REASON` for each call that did not go through.
    fn rejected(&self) -> Vec<String> {
        let line = |details: &Value| {
            let words = ["direction", "peer", "reason"].into_iter().filter_map(|key| details[key].as_str());
            words.collect::<Vec<_>>().join(" ")
        };
        self.records("rejected").iter().map(line).collect()
    }

    #[track_caller]
    fn await_records(&self, event: &str, count: usize) {
        assert!(comes_true(|| self.records(event).len() == count), "{:?}", self.records(event));
    }
}

impl Agent {
    fn begin(&mut self, request: &str) {
        self.0.send(&format!("{request}\n"));
    }

    #[track_caller]
    fn answer(&mut self) -> String {
        self.0.expect("\n")
    }

    #[track_caller]
    fn ask(&mut self, request: &str) -> String {
        self.begin(request);
        self.answer()
    }

    /// The id of the next call in its inbox.
    #[track_caller]
    fn collect(&mut self) -> String {
        self.ask("GET /inbox").split(' ').nth(3).unwrap().into()
    }
}

impl Posted {
    /// The status, and then the body.
    fn answer(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        format!("{} {}", &text[9..12], text.split_once("\r\n\r\n").unwrap().1.trim())
    }
}

fn peer(name: &str, did: &str, port: u16) -> Value {
    json!({ "name": name, "did": did, "endpoint": format!("http://127.0.0.1:{port}") })
}

/// The DID of one of the Python peer's keys.
fn key(world: &World, name: &str) -> String {
    world.command("constle_peer.py").arg("did").arg(name).ok()
}

/// `STATUS REASON`.
#[track_caller]
fn refusal(answer: String) -> String {
    let (_, reason) = answer.rsplit_once('[').unwrap_or_else(|| panic!("not a refusal: {answer}"));
    format!("{} {}", &answer[..3], reason.trim_end_matches(']'))
}

#[test]
fn two_runs_call_each_other_and_both_journals_hold_both_halves() {
    scenario(PROGRAMS, |world| {
        let (alice, bob) = (Party::new(world, "alice"), Party::new(world, "bob"));
        alice.declare(&[peer("b", &bob.did, bob.port)]);
        bob.declare(&[peer("a", &alice.did, alice.port)]);
        let (mut hers, mut his) = (alice.start(), bob.start());

        hers.begin(r#"POST /send/b { "amount": 1.50, "memo": "é private" }"#);
        let call = his.ask("GET /inbox");
        let id = alice.records("sent")[0]["msg_id"].as_str().unwrap().to_owned();
        assert_eq!(call, format!(r#"200 {} a {id} {{"amount":1.50,"memo":"é private"}}"#, alice.did));
        assert_eq!(refusal(his.ask(&format!("POST /reply/{id} not JSON"))), "400 request_malformed");
        assert_eq!(his.ask(&format!("POST /reply/{id} null")), "204");
        assert_eq!(hers.answer(), format!("200 {} null", bob.did));
        assert_eq!(refusal(his.ask(&format!("POST /reply/{id} 2"))), "404 call_not_found");

        let reply = &bob.records("sent")[0]["msg_id"];
        assert_eq!(
            [alice.records("sent"), bob.records("received"), bob.records("sent"), alice.records("received")]
                .concat(),
            [
                json!({ "direction": "request", "peer": "b", "to_did": bob.did, "msg_id": id }),
                json!({ "direction": "request", "peer": "a", "from_did": alice.did, "msg_id": id }),
                json!({ "direction": "response", "peer": "a", "to_did": alice.did, "msg_id": reply, "in_reply_to": id }),
                json!({ "direction": "response", "peer": "b", "from_did": bob.did, "msg_id": reply, "in_reply_to": id }),
            ]
        );

        // The other way, with no body, and a large reply from an agent that ends as soon as it has given it.
        his.begin("POST /send/a");
        let id = hers.collect();
        hers.begin(&format!("POST /reply/{id} *1000000"));
        hers.0.exits(0);
        assert_eq!(his.answer(), format!("200 {} *1000000", alice.did));
        his.0.exits(0);
        assert_lacks(&world.proxenos("audit --json --as bob").ok(), "private");
        world.proxenos("audit verify --as bob").ok();
    });
}

#[test]
fn only_a_fresh_call_that_a_declared_peer_signed_for_this_agent_gets_in() {
    scenario(PROGRAMS, |world| {
        let bob = Party::listening_for(world, &["py"]);
        let (mut agent, py, stranger) = (bob.start(), key(world, "py"), key(world, "stranger"));
        let good = bob.sealed_by("py", json!({ "msg_id": "call-1", "age": 200, "body": { "pay": 1 } }));
        let bad = [
            ("{}".into(), "request malformed_envelope"),
            (good.replace(r#""}"#, r#"","to":"x"}"#), "request malformed_envelope"),
            (bob.sealed_by("py", json!({ "msg_id": "a\r\nb" })), "request malformed_envelope"),
            (good.replace(r#""pay":1"#, r#""pay":9"#), "request bad_signature"),
            (bob.sealed_by("stranger", json!({ "from": py })), "request bad_signature"),
            (bob.sealed_by("stranger", json!({})), "request unknown_peer"),
            (bob.sealed_by("py", json!({ "to": stranger })), "request py wrong_recipient"),
            (bob.sealed_by("py", json!({ "in_reply_to": "call-0" })), "request py malformed_envelope"),
            (bob.sealed_by("py", json!({ "age": 400 })), "request py stale_timestamp"),
            (bob.sealed_by("py", json!({ "age": -600 })), "request py stale_timestamp"),
        ];
        for (wire, record) in &bad {
            assert_eq!(
                refusal(bob.post(wire).answer()),
                format!("403 {}", record.rsplit(' ').next().unwrap())
            );
        }
        assert_eq!(bob.rejected(), bad.map(|(_, record)| record));
        assert_eq!(bob.records("rejected")[5]["claimed_did"], stranger);

        let padded = |size: usize| good.clone() + &" ".repeat(size - good.len());
        assert_eq!(refusal(bob.post(&padded(MAX_BYTES + 1)).answer()), "413 request_too_large");
        assert_eq!(bob.rejected().last().unwrap(), "request malformed_envelope");
        for line in ["GET /a2a/v1/call", "GET /inbox", "POST /send/py"] {
            assert_eq!(refusal(bob.request(line, "").answer()), "404 path_not_allowed");
        }

        let posted = bob.post(&padded(MAX_BYTES));
        assert_eq!(agent.ask("GET /inbox"), format!(r#"200 {py} py call-1 {{"pay":1}}"#));
        assert_eq!(agent.ask("POST /reply/call-1 [true]"), "204");
        let answer = posted.answer();
        let response =
            world.command("constle_peer.py").arg("open").arg(answer.strip_prefix("200 ").unwrap()).json();
        assert_eq!(
            json!(["from", "to", "in_reply_to", "body"].map(|member| &response[member])),
            json!([bob.did, py, "call-1", [true]])
        );
    });
}

#[test]
fn listeners_in_two_homes_take_a_call_once_between_them_and_none_while_their_database_is_away() {
    let Some(postgres) = crate::harness::have(PROGRAMS).then(Postgres::start).flatten() else { return };
    let (world, elsewhere) = (World::new(), World::new());
    let bob = Party::listening_for(&world, &["py"]);
    world.proxenos("config set replay_database postgres://db.test/a?sslmode=verify-full").fails(2, "usage");
    let mut set = world.proxenos("config set replay_database -").start();
    set.send(&postgres.url());
    assert_eq!(set.exits(0).stdout, "postgres://***@/postgres\n");
    world.host("cp -a ../state \"$0\"").arg(&elsewhere.root).ok();
    let twin = Party { world: &elsewhere, did: bob.did.clone(), port: free_port(), ..bob };
    twin.declare(&[peer("py", &key(&world, "py"), 9)]);
    let (mut agent, mut other) = (bob.start(), twin.start());
    let [first, second] = [1, 2].map(|body| bob.sealed_by("py", json!({ "body": body })));

    let _unanswered = bob.post(&first);
    agent.collect();
    assert_eq!(refusal(twin.post(&first).answer()), "403 replay");
    let old = bob.sealed_by("py", json!({ "age": 400 }));
    assert_eq!(refusal(twin.post(&old).answer()), "403 stale_timestamp");

    postgres.query("INSERT INTO proxenos_peer_calls VALUES ('long', 'ago', 'from', 0)");
    postgres.crash();
    assert_eq!(refusal(twin.post(&second).answer()), "503 replay_guard_unavailable");
    postgres.resume();
    let _unanswered = twin.post(&second);
    other.collect();
    assert_eq!(refusal(bob.post(&second).answer()), "403 replay");
    assert_eq!(refusal(twin.post(&first).answer()), "403 replay");
    assert_eq!(postgres.query("SELECT count(*) FROM proxenos_peer_calls"), "2");
    assert_eq!([&bob, &twin].map(|party| party.records("received").len()), [1, 1]);
    let shown = other.0.exits(0).stderr + &elsewhere.proxenos("audit --json").ok();
    assert_lacks(&shown, Postgres::PASSWORD);
}

#[test]
fn a_replay_is_refused_by_the_same_run_by_another_beside_it_and_after_any_restart() {
    scenario(PROGRAMS, |world| {
        let mut bob = Party::listening_for(world, &["py"]);
        let [first, second, third] = [1, 2, 3].map(|body| bob.sealed_by("py", json!({ "body": body })));
        let mut agent = bob.start();
        let unanswered = bob.post(&first);
        agent.collect();
        assert_eq!(refusal(bob.post(&first).answer()), "403 replay");
        agent.0.exits(0);
        assert_eq!(refusal(unanswered.answer()), "503 run_not_active");

        let mut agent = bob.start();
        assert_eq!(refusal(bob.post(&first).answer()), "403 replay");
        let _unanswered = bob.post(&second);
        agent.collect();
        agent.0.signal(Signal::KILL);
        agent.0.ends(-9);

        let mut agent = bob.start();
        assert_eq!(refusal(bob.post(&second).answer()), "403 replay");
        let _unanswered = bob.post(&third);
        agent.collect();
        bob.port = free_port();
        bob.declare(&[peer("py", &key(world, "py"), 9)]);
        let _beside = bob.start();
        assert_eq!(refusal(bob.post(&third).answer()), "403 replay");
        assert_eq!(bob.records("received").len(), 3);
    });
}

#[test]
fn a_call_that_may_have_come_before_a_restore_is_refused() {
    scenario(PROGRAMS, |world| {
        let bob = Party::listening_for(world, &["py"]);
        let call = bob.sealed_by("py", json!({ "body": 1 }));
        world.proxenos("restore --in-place").ok();
        let _agent = bob.start();
        assert_has(&refusal(bob.post(&call).answer()), "replay_guard_unavailable");
    });
}

#[test]
fn a_full_inbox_sheds_one_peers_calls_and_spends_their_ids() {
    scenario(PROGRAMS, |world| {
        let bob = Party::listening_for(world, &["py", "other"]);
        let mut agent = bob.start();
        let call = |signer: &str, id: &str| bob.sealed_by(signer, json!({ "msg_id": id }));
        let leaving = bob.post(&call("py", "leaving"));
        bob.await_records("received", 1);
        let _waiting: Vec<_> = (1..16).map(|number| bob.post(&call("py", &format!("n{number}")))).collect();
        bob.await_records("received", 16);
        let shed = call("py", "shed");
        assert_eq!(refusal(bob.post(&shed).answer()), "503 inbox_full");
        let _other = bob.post(&call("other", "other"));
        bob.await_records("received", 17);

        // A caller that hangs up frees its place, and its call is never delivered.
        drop(leaving);
        bob.await_records("rejected", 2);
        assert_eq!(refusal(bob.post(&shed).answer()), "403 replay");
        let _again = bob.post(&call("py", "again"));
        let collected: Vec<_> = (0..17).map(|_| agent.collect()).collect();
        assert_eq!(collected[15..], ["other", "again"]);
        assert_lacks(&collected.join(" "), "leaving");
        assert_eq!(
            bob.rejected(),
            ["request py inbox_full", "response py peer_disconnected", "request py replay"]
        );
    });
}

#[test]
fn the_agent_sees_only_a_response_that_its_peer_signed_for_its_call() {
    scenario(PROGRAMS, |world| {
        let (alice, py) = (Party::new(world, "alice"), key(world, "py"));
        let mut server = world.command("constle_peer.py").arg("serve").arg("py").start();
        let endpoint = format!("http://127.0.0.1:{}/base", server.expect(" ready\n"));
        alice.declare(&[json!({ "name": "py", "did": py, "endpoint": endpoint })]);
        let mut agent = alice.start();
        let wishes = [
            ("moved", "peer_http_error"),
            ("forged", "bad_signature"),
            ("by another", "unknown_peer"),
            ("mirrored", "unknown_peer"),
            ("for another", "wrong_recipient"),
            ("to another call", "replay"),
            ("to no call", "replay"),
            ("unsigned", "malformed_envelope"),
            ("oversized", "peer_http_error"),
        ];
        for (wish, reason) in wishes {
            let answer = agent.ask(&format!(r#"POST /send/py "{wish}""#));
            assert_lacks(&answer, "secret");
            assert_eq!(refusal(answer), format!("502 {reason}"), "{wish}");
            assert_eq!(server.expect("\n"), "/base/a2a/v1/call application/json");
        }
        assert_eq!(alice.rejected(), wishes.map(|(_, reason)| format!("response py {reason}")));
        assert!(alice.records("received").is_empty());
        assert_eq!(agent.ask("POST /send/py 7"), format!(r#"200 {py} {{"secret":7}}"#));
    });
}

#[test]
fn a_call_that_cannot_be_made_says_why_and_not_where() {
    scenario(PROGRAMS, |world| {
        let (alice, port) = (Party::new(world, "alice"), free_port());
        alice.declare(&[peer("down", &key(world, "py"), port)]);
        let mut agent = alice.start();
        for (request, expected) in [
            ("POST /send/nobody 1", "403 unknown_peer"),
            ("POST /send/down {", "400 request_malformed"),
            (&format!("POST /send/down *{}", MAX_BYTES + 1), "413 request_too_large"),
            ("GET /send/down", "404 path_not_allowed"),
            ("POST /reply/unknown 1", "404 call_not_found"),
            ("POST /send/down 1", "502 peer_unreachable"),
        ] {
            let answer = agent.ask(request);
            assert_lacks(&answer, &port.to_string());
            assert_eq!(refusal(answer), expected);
        }
        assert_has(&agent.0.exits(0).stderr, &format!("cannot reach 127.0.0.1:{port}"));
        let ([sent], rejected) = (&alice.records("sent")[..], alice.records("rejected")) else { panic!() };
        assert_eq!(
            (&rejected[3]["reason"], &rejected[3]["msg_id"]),
            (&json!("peer_unreachable"), &sent["msg_id"])
        );
    });
}

#[test]
fn a_page_in_the_agents_browser_can_neither_call_a_peer_nor_take_a_call() {
    scenario(&[PROGRAMS, &["curl"]].concat(), |world| {
        let (alice, server) = (Party::new(world, "alice"), Server::hello());
        let peer = peer("py", &key(world, "py"), server.port);
        world.policy(&format!("identity: {{ did: '{}' }}\na2a: {{ peers: [{peer}] }}", alice.did));
        let script = "ask() { curl -so /dev/null -w '%{http_code};' \"$@\"; }
            ask -H 'Origin: http://page.test' -d 1 $CONSTLE_A2A_URL/send/py
            ask -H 'Sec-Fetch-Site: cross-site' $CONSTLE_A2A_URL/inbox";
        assert_eq!(world.inside("policy.yaml", script).ok(), "403;403;");
        assert_eq!(alice.rejected(), ["request request_malformed"; 2]);
        assert_eq!(server.connections(), 0);
    });
}

#[test]
fn strangers_cannot_crowd_the_journal() {
    scenario(PROGRAMS, |world| {
        let bob = Party::listening_for(world, &["py"]);
        let agent = bob.start();
        for _ in 0..120 {
            assert_eq!(refusal(bob.post("{}").answer()), "403 malformed_envelope");
        }
        agent.0.exits(0);
        assert_eq!(
            (bob.rejected().len(), world.recorded("refusals_counted", &["count"])),
            (100, vec!["20".into()])
        );
    });
}

#[test]
fn a_peer_cannot_be_reached_around_the_gate_and_a_taken_port_stops_the_run() {
    scenario(PROGRAMS, |world| {
        let (alice, py, server) = (Party::new(world, "alice"), key(world, "py"), Server::hello());
        let declare = |listen: &str| {
            let peer = peer("py", &py, server.port);
            world.policy(&format!(
                "identity: {{ did: '{}' }}\na2a: {{ {listen} peers: [{peer}] }}",
                alice.did
            ));
        };
        declare("");
        world
            .inside(&format!("policy.yaml --allow localhost:{}", server.port), "true")
            .fails(125, "gate_bypass");
        let fetch = "! python3 -c 'import urllib.request as r; r.urlopen(\"http://alias.test\")'";
        world.inside(&format!("policy.yaml {}", server.at("alias.test:80")), fetch).ok();
        assert_eq!(world.blocked(), ["alias.test 80 gate_bypass"]);
        assert_eq!(server.connections(), 0);

        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        declare(&format!("listen: ':{port}',"));
        world.inside("policy.yaml", "touch ran").fails(125, "port_unavailable");
        assert!(!world.exists("ran"));

        let report = world.proxenos("validate policy.yaml --json").json();
        assert_eq!(report["runnable"], true);
        assert_eq!(report["enforced"]["peers"], format!("py ({py}) at 127.0.0.1:{}", server.port));
        assert_has(report["enforced"]["listen"].as_str().unwrap(), &format!(":{port}"));
        assert_lacks(&world.inside("", "env").ok(), "A2A");
    });
}

#[test]
fn constles_own_envelopes_verify() {
    let Some(samples) = constle_data() else { return };
    scenario(PROGRAMS, |world| {
        let wires = ["request.json", "response.json"]
            .map(|name| std::fs::read_to_string(samples.join(name)).unwrap());
        let request: Value = serde_json::from_str(&wires[0]).unwrap();
        let bob = Party::new(world, "bob");
        bob.declare(&["from", "to"].map(|member| peer(member, request[member].as_str().unwrap(), 9)));
        let _agent = bob.start();
        for wire in wires {
            // Nobody has the keys that they are for, but that check comes after the signature's.
            assert_eq!(refusal(bob.post(&wire).answer()), "403 wrong_recipient");
            assert_eq!(refusal(bob.post(&wire.replace("T10:", "T11:")).answer()), "403 bad_signature");
        }
    });
}
