//! `run --ask`: hosts that wait for a person.

use serde_json::json;

use crate::approvals::{history, question, waiting};
use crate::harness::{Running, Server, World, assert_has, comes_true, scenario};

const CURL: &[&str] = &["curl"];
/// For each URL that it reads, it prints the status of a request; 000 if there was none.
const FETCH: &str = "while read url; do curl -so /dev/null -w '%{http_code};' $url || true; done";

fn asking(world: &World, flags: &str) -> Running {
    world.inside(&format!("--ask {flags}"), FETCH).start()
}

/// Fetches from `a.test`, and gives the question that this raises the answer `verb`.
#[track_caller]
fn answered(world: &World, run: &mut Running, verb: &str) -> String {
    run.send("a.test\n");
    world.proxenos(&format!("{verb} {}", question(world))).ok();
    run.expect(";")
}

#[track_caller]
fn unasked(run: &mut Running, url: &str) -> String {
    run.send(&format!("{url}\n"));
    run.expect(";")
}

#[test]
fn an_approval_is_for_once_unless_it_is_for_the_run() {
    scenario(CURL, |world| {
        let server = Server::hello();
        let mut run = asking(world, &server.route("a.test:80"));
        run.send("a.test\n");
        let asked = &waiting(world, 1)[0];
        assert_eq!([&asked["kind"], &asked["subject"]], ["host", "a.test"]);
        assert_eq!((&asked["arguments"], server.connections()), (&json!({ "port": 80 }), 0));
        world.proxenos(&format!("approve {}", question(world))).ok();
        assert_eq!(run.expect(";"), "200");

        assert_eq!(answered(world, &mut run, "approve --for-run"), "200");
        assert_eq!(unasked(&mut run, "a.test"), "200");
        assert_has(&run.exits(0).stderr, "`--for-run` or `--always`");
        assert_eq!(world.recorded("gate_approved", &["subject", "scope"]), ["a.test once", "a.test run"]);
        assert_eq!(world.recorded("network_allowed", &["approved"]), ["once", "run", "run"]);
        world.verify();

        let mut later = asking(world, &server.route("a.test:80"));
        assert_eq!(answered(world, &mut later, "deny"), "403");
    });
}

#[test]
fn a_denial_holds_for_the_run_and_on_both_ports() {
    scenario(CURL, |world| {
        let server = Server::hello();
        let mut run = asking(world, &format!("{} {}", server.route("a.test:80"), server.route("a.test:443")));
        assert_eq!(answered(world, &mut run, "deny"), "403");
        assert_eq!(unasked(&mut run, "https://a.test"), "000");
        assert_has(&run.exits(0).stderr, "approval_denied");
        assert_eq!(history(world), ["triggered", "denied by command"]);
        assert_eq!(world.blocked(), ["a.test 443 approval_denied", "a.test 80 approval_denied"]);
        assert_eq!(server.connections(), 0);
    });
}

#[test]
fn always_lasts_in_its_directory_until_it_is_forgotten() {
    scenario(CURL, |world| {
        let server = Server::hello();
        let route = server.route("a.test:80");
        let mut first = asking(world, &route);
        assert_eq!(answered(world, &mut first, "approve --always"), "200");
        first.exits(0);
        let listed = world.proxenos("hosts --json").json();
        assert_eq!([&listed["host"], &listed["directory"]], ["a.test", world.project.to_str().unwrap()]);

        assert_eq!(unasked(&mut world.inside(&route, FETCH).start(), "a.test"), "000");
        world.write("../other/file", "");
        let mut elsewhere = world.inside(&format!("--ask {route}"), FETCH).dir("../other").start();
        assert_eq!(answered(world, &mut elsewhere, "deny"), "403");

        let mut later = asking(world, &route);
        assert_eq!(unasked(&mut later, "a.test"), "200");
        world.proxenos("hosts forget a.test").ok();
        assert_eq!(answered(world, &mut later, "deny"), "403");
        world.proxenos("hosts forget a.test").fails(1, "approval_not_found");
        assert_has(&world.proxenos("audit").ok(), "host_forgotten");
    });
}

#[test]
fn the_program_cannot_answer_for_itself() {
    scenario(CURL, |world| {
        let script = "curl -s a.test & read id; proxenos approve --always $id || echo refused; read end";
        let mut run = world.inside("--ask", script).start();
        let id = question(world);
        run.send(&format!("{id}\n"));
        run.expect("refused");
        assert_eq!((question(world), world.proxenos("hosts --json").ok()), (id, String::new()));
        run.send("\n");
        assert_has(&run.exits(0).stderr, "--allow a.test");
        assert_eq!(history(world), ["triggered", "withdrawn"]);
    });
}

/// Opens a connection to each of its arguments, and prints the status of each answer.
const AT_ONCE: &str = "import socket, sys
def request(host):
    stream = socket.create_connection((host, 80))
    stream.sendall(f'GET / HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n'.encode())
    return stream
streams = [request(host) for host in sys.argv[1:]]
print('ready', flush=True)
print(*sorted(stream.recv(12)[9:].decode() for stream in streams))";

fn at_once(world: &World, flags: &str, hosts: impl Iterator<Item = String>) -> Running {
    let run = world.proxenos(&format!("run --ask {flags} -- python3 -c")).arg(AT_ONCE);
    hosts.fold(run, |run, host| run.arg(host)).start().ready()
}

#[test]
fn connections_to_one_host_share_a_question() {
    scenario(&["python3"], |world| {
        let server = Server::hello();
        let run = at_once(world, &server.route("a.test:80"), (0..20).map(|_| "a.test".into()));
        world.proxenos(&format!("approve --for-run {}", question(world))).ok();
        assert_eq!(run.exits(0).stdout.matches("200").count(), 20);
        assert_eq!(history(world), ["triggered", "approved by command"]);
    });
}

#[test]
fn only_so_many_hosts_wait() {
    scenario(&["python3"], |world| {
        let run = at_once(world, "", (0..20).map(|number| format!("host{number}.test")));
        assert!(comes_true(|| world.blocked().len() == 4));
        for asked in waiting(world, 16) {
            world.proxenos("deny").arg(asked["id"].as_str().unwrap()).ok();
        }
        assert_eq!(run.exits(0).stdout.matches("403").count(), 20);
        assert_eq!(world.blocked().iter().filter(|line| line.ends_with("gate_full")).count(), 4);
    });
}

#[test]
fn nothing_is_resolved_before_the_answer_and_no_answer_opens_an_internal_address() {
    scenario(&["curl", "ip", "mount", "python3", "unshare"], |world| {
        let mut run = world.inside("--ask", FETCH).under("unshare -rnm internet.py").start();
        for (host, verb, status) in [
            ("secret.test", "deny", "403"),
            ("wiki.test", "approve", "403"),
            ("public.test", "approve", "200"),
        ] {
            run.send(&format!("{host}\n"));
            let id = question(world);
            assert_eq!(world.read("../outside.log"), "");
            world.proxenos(&format!("{verb} {id}")).ok();
            assert_eq!(run.expect(";"), status);
        }
        for url in ["10.0.0.1", "localhost", "public.test:7000"] {
            assert_eq!(unasked(&mut run, url), "000");
        }
        run.exits(0);
        assert_eq!(world.read("../outside.log"), "tcp 11.0.0.1 80\n");
        let blocked = [
            "10.0.0.1 80 internal_address",
            "localhost 80 host_not_allowed",
            "public.test 7000 host_not_allowed",
            "secret.test 80 approval_denied",
            "wiki.test 80 internal_address",
        ];
        assert_eq!(world.blocked(), blocked);
    });
}

#[test]
fn a_host_behind_a_gate_is_not_asked_about() {
    scenario(CURL, |world| {
        let server = Server::hello();
        world.policy("models: [{ provider: openai, url: 'http://a.test/v1', allow: [small] }]");
        let mut run = asking(world, &format!("policy.yaml {}", server.route("a.test:80")));
        assert_eq!(unasked(&mut run, "a.test"), "403");
        run.exits(0);
        assert_eq!(world.blocked(), ["a.test 80 gate_bypass"]);
    });
}

#[test]
fn silence_refuses_a_host_whatever_it_does_to_a_tool_call() {
    scenario(CURL, |world| {
        let server = Server::hello();
        world.policy(
            "human_gates: { require_approval_for: [pay], approval_timeout_seconds: 1, on_timeout: proceed }",
        );
        let mut run = asking(world, &format!("policy.yaml {}", server.route("a.test:80")));
        assert_eq!(unasked(&mut run, "a.test"), "403");
        run.exits(0);
        assert_eq!(world.recorded("gate_timeout", &["on_timeout"]), ["deny"]);
        assert_eq!(server.connections(), 0);
    });
}

#[test]
fn with_an_approver_only_a_signature_allows_a_host_and_only_for_the_run() {
    scenario(CURL, |world| {
        let server = Server::hello();
        let route = server.route("a.test:80");
        assert_eq!(answered(world, &mut asking(world, &route), "approve --always"), "200");

        let key = world.proxenos("approver keygen").ok();
        world.policy(&format!("human_gates: {{ approver_pubkey: '{key}' }}"));
        let mut run = asking(world, &format!("policy.yaml {route}"));
        run.send("a.test\n");
        assert_eq!(waiting(world, 1)[0]["arguments"]["scope"], "run");
        world.proxenos(&format!("approve --for-run {}", question(world))).fails(1, "signature_required");
        world.proxenos(&format!("approve --key default {}", question(world))).ok();
        assert_eq!([run.expect(";"), unasked(&mut run, "a.test")], ["200"; 2]);
        run.exits(0);
        world.verify();
    });
}

#[test]
fn a_file_that_rules_out_other_hosts_cannot_ask() {
    scenario(&[], |world| {
        world.policy("sandbox: { network: { egress: none } }");
        world.inside("policy.yaml --ask", "true").fails(125, "egress_none");
        let constle = "apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: { name: old }";
        world.write("constle.yaml", constle);
        assert_has(&world.inside("constle.yaml --ask", "true").fails(2, "usage"), "a Constle file");
    });
}

#[test]
fn at_the_terminal_a_letter_after_the_code_says_how_long() {
    scenario(&["curl", "setsid"], |world| {
        let server = Server::hello();
        let routes = ["a", "b", "c", "d"].map(|name| server.route(&format!("{name}.test:80"))).join(" ");
        let script = "for host in a b b c c d; do curl -s $host.test; done";
        let mut run = world.inside(&format!("--ask {routes}"), script).start_on_terminal();
        for (host, letter) in [("a", ""), ("b", "r"), ("c", "a")] {
            run.expect(&format!("host \"{host}.test\""));
            run.expect("Type ");
            let code = run.expect(" to allow it once");
            run.send(&format!("{code}{letter}\r"));
        }
        // A wrong code is a guess with a letter too.
        run.expect("host \"d.test\"");
        run.expect("Type ");
        let code: u32 = run.expect(" to allow it once").parse().unwrap();
        run.send(&[1, 2, 3, 0].map(|offset| format!("{:06}a\r", (code + offset) % 1_000_000)).concat());
        run.exits(0);
        assert_eq!(
            world.recorded("network_allowed", &["approved"]),
            ["once", "run", "run", "always", "always"]
        );
        assert_eq!(world.blocked(), ["d.test 80 approval_denied"]);
    });
}
