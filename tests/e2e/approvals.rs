//! Calls that wait for a person, answered from another process or not at all.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cmd, PATIENCE, Server, World, assert_has, assert_lacks, read_head, scenario};

pub const PYTHON: &[&str] = &["python3"];
pub const PAY: &str = "require_approval_for: [pay]";

/// An MCP server that does whatever it is asked, and the policy that gates it.
pub struct Bank(Arc<Mutex<Vec<Value>>>);

impl Bank {
    /// `gates` is the inside of `human_gates`, in YAML's flow style.
    pub fn open(world: &World, gates: &str) -> Bank {
        let calls = Arc::<Mutex<Vec<Value>>>::default();
        let log = calls.clone();
        let server = serve(move |_, request| {
            log.lock().unwrap().push(request["params"].clone());
            let result = json!({ "content": [{ "type": "text", "text": "paid" }] });
            Some(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string())
        });
        let url = format!("http://127.0.0.1:{}/mcp", server.port);
        world.policy(&format!(
            "mcp: {{ servers: [{{ id: bank, url: '{url}' }}] }}\nhuman_gates: {{ {gates} }}"
        ));
        Bank(calls)
    }

    /// The `params` of each call that reached it.
    pub fn calls(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }
}

/// Gives `answer` each request's path and JSON. `None` is a 404.
pub fn serve(answer: impl Fn(&str, Value) -> Option<String> + Send + Sync + 'static) -> Server {
    Server::tcp(move |mut stream: TcpStream| -> io::Result<()> {
        loop {
            let head = read_head(&mut stream)?;
            let length = head
                .lines()
                .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body)?;
            let reply =
                answer(head.split(' ').nth(1).unwrap(), serde_json::from_slice(&body).unwrap_or_default());
            let (status, reply) = reply.map_or((404, String::new()), |reply| (200, reply));
            let head = format!("Content-Type: application/json\r\nContent-Length: {}", reply.len());
            stream.write_all(format!("HTTP/1.1 {status} X\r\n{head}\r\n\r\n{reply}").as_bytes())?;
        }
    })
}

/// A run that makes `calls` one after the other: tools and their arguments, split at white space.
pub fn agent(world: &World, calls: &str) -> Cmd {
    world.proxenos(&format!("run policy.yaml -- call_bank.py {calls}"))
}

/// Waits until `count` questions are open, and returns them.
#[track_caller]
pub fn waiting(world: &World, count: usize) -> Vec<Value> {
    let began = std::time::Instant::now();
    loop {
        let listed = world.proxenos("approvals --json").json_lines();
        if listed.len() == count {
            return listed;
        }
        assert!(began.elapsed() < PATIENCE, "{} questions wait, and not {count}", listed.len());
    }
}

/// The id of the one open question, once there is one.
#[track_caller]
pub fn question(world: &World) -> String {
    waiting(world, 1)[0]["id"].as_str().unwrap().into()
}

/// The last run's records of questions, each with who decided it.
pub fn history(world: &World) -> Vec<String> {
    let brief = |record: &Value| {
        let event = record["event"].as_str()?.strip_prefix("gate_")?;
        Some(record["details"]["decided_by"].as_str().map_or(event.into(), |by| format!("{event} by {by}")))
    };
    world.records().iter().filter_map(brief).collect()
}

#[test]
fn an_approval_from_another_process_covers_one_call() {
    scenario(PYTHON, |world| {
        let bank = Bank::open(world, PAY);
        let mut run = agent(world, r#"pay {"to":"mallory"} pay {"to":"mallory"}"#).start();
        let listed = waiting(world, 1).remove(0);
        let (id, arguments) = (listed["id"].as_str().unwrap(), json!({ "to": "mallory" }));
        assert_eq!(
            [&listed["kind"], &listed["subject"], &listed["arguments"]],
            [&json!("tool"), &json!("pay"), &arguments]
        );
        assert!(bank.calls().is_empty());

        assert_has(&world.proxenos(&format!("approve {}", &id[..9])).exits(0).stderr, r#""to": "mallory""#);
        run.expect("pay: done");
        let again = question(world);
        world.proxenos(&format!("approve {id}")).fails(1, "approval_not_found");
        world.proxenos(&format!("deny {}", &again[3..])).ok();
        run.expect("approval_denied");
        assert_has(&run.exits(0).stderr, &format!("proxenos approve {id}"));

        assert_eq!(bank.calls(), [json!({ "name": "pay", "arguments": arguments })]);
        assert_eq!(history(world), ["triggered", "approved by command", "triggered", "denied by command"]);
        assert_lacks(&world.proxenos("audit export").ok(), "mallory");
        let proof = world.proxenos("audit verify --json").json();
        assert_eq!(proof["approvals"], json!({ "signed": 0, "unsigned": 1, "timed_out": 0 }));
    });
}

#[test]
fn the_queue_spans_identities() {
    scenario(PYTHON, |world| {
        Bank::open(world, PAY);
        let start = |name| agent(world, "pay {}").env("PROXENOS_AS", name).start();
        let runs = [start("one"), start("two")];
        for listed in waiting(world, 2) {
            world.proxenos(&format!("approve {}", listed["id"].as_str().unwrap())).ok();
        }
        for (run, name) in runs.into_iter().zip(["one", "two"]) {
            assert_has(&run.exits(0).stdout, "pay: done");
            assert_eq!(
                world.proxenos(&format!("audit verify --json --as {name}")).json()["approvals"]["unsigned"],
                1
            );
        }
    });
}

#[test]
fn globs_and_conditions_choose_what_waits() {
    scenario(PYTHON, |world| {
        let rules = "['delete_*', { tool: pay, server: bank, when: 'args.amount > 100' }]";
        let bank = Bank::open(world, &format!("require_approval_for: {rules}, approval_timeout_seconds: 1"));
        let passing = r#"list {} pay {"amount":100} pay {"amount":99.5}"#;
        let held = r#"delete_all {} pay {"amount":100.5} pay {"amount":"1"}"#;
        let output = agent(world, &format!("{passing} {held} DELETE_all {{}}")).ok();
        assert_eq!((output.matches(": done").count(), bank.calls().len()), (3, 3), "{output}");
        assert_eq!(world.recorded("gate_timeout", &["tool"])[..3], ["delete_all", "pay", "pay"]);
    });
}

#[test]
fn a_faulty_condition_stops_the_run_before_it_starts() {
    scenario(&[], |world| {
        Bank::open(world, "require_approval_for: [{ tool: pay, when: 'arg.amount > 1' }]");
        assert_has(&world.proxenos("run policy.yaml -- true").fails(125, "agentfile_invalid"), "`pay`");
        let outcome = world.proxenos("validate policy.yaml").exits(1);
        assert_has(&(outcome.stdout + &outcome.stderr), "reads `arg`");
    });
}

#[test]
fn silence_denies_aborts_or_proceeds() {
    scenario(PYTHON, |world| {
        for (choice, code, calls) in [("deny", 0, 0), ("abort", 124, 0), ("proceed", 0, 1)] {
            let bank =
                Bank::open(world, &format!("{PAY}, approval_timeout_seconds: 1, on_timeout: {choice}"));
            let linger = if choice == "abort" { "; sleep 600" } else { "" };
            let outcome = world.inside("policy.yaml", &format!("call_bank.py pay {{}}{linger}")).exits(code);
            assert_has(
                &(outcome.stdout + &outcome.stderr),
                if calls == 1 { "pay: done" } else { "approval_timeout" },
            );
            assert_eq!(bank.calls().len(), calls);
            assert_eq!(history(world), ["triggered", "timeout"]);
            assert_eq!(world.recorded("gate_timeout", &["on_timeout"]), [choice]);
        }
        assert_eq!(world.proxenos("audit verify --json").json()["approvals"]["timed_out"], 1);
    });
}

#[test]
fn arguments_are_shown_whole_and_escaped() {
    scenario(PYTHON, |world| {
        let bank = Bank::open(world, PAY);
        let arguments = json!({ "a": "\x1b[2J\r\u{9b}\u{202e}", "b": "x".repeat(1 << 20), "c": "the end" });
        world.write("arguments.json", arguments.to_string());
        let run = agent(world, "pay @arguments.json").start();
        assert_eq!(waiting(world, 1)[0]["arguments"], arguments);
        let listed = world.proxenos("approvals").ok();
        for shown in [listed, world.proxenos(&format!("approve {}", question(world))).exits(0).stderr] {
            assert!(shown.chars().all(|c| c == '\n' || (' '..='~').contains(&c)));
            assert!(shown.contains(r#""\u001b[2J\r\u009b\u202e""#) && shown.contains("the end"));
            assert!(shown.contains(&"x".repeat(1 << 20)));
        }
        run.exits(0);
        assert!(bank.calls()[0]["arguments"] == arguments);
    });
}

#[test]
fn a_question_does_not_outlive_its_supervisor() {
    scenario(PYTHON, |world| {
        let bank = Bank::open(world, &format!("{PAY}, on_timeout: proceed"));
        let run = agent(world, "pay {}").start();
        let id = question(world);
        run.signal(Signal::KILL);
        run.exits(-9);
        world.proxenos(&format!("approve {id}")).fails(1, "approval_not_found");
        assert_eq!(world.proxenos("approvals --json").ok(), "");
        assert_eq!(history(world), ["triggered", "withdrawn"]);
        assert_eq!(world.records().last().unwrap()["event"], "run_interrupted");
        assert!(bank.calls().is_empty());
        world.verify();
    });
}

#[test]
fn a_question_does_not_outlive_its_caller() {
    scenario(PYTHON, |world| {
        let bank = Bank::open(world, PAY);
        let mut run =
            world.inside("policy.yaml", "call_bank.py pay {} & read line; kill $!; read line").start();
        question(world);
        run.send("\n");
        waiting(world, 0);
        run.send("\n");
        run.exits(0);
        assert_eq!(history(world), ["triggered", "withdrawn"]);
        assert!(bank.calls().is_empty());
    });
}
