//! Approvals that only a key can give: by hand, by webhook, and checked afterwards.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::approvals::{Bank, PAY, PYTHON, agent, history, question, serve, waiting};
use crate::harness::{Cmd, World, assert_has, assert_lacks, comes_true, scenario};

const NOTIFY: &str = "notify: [{ channel: webhook, url_secret_ref: HOOK }]";

/// Makes a webhook's answer to a decision request.
type Reply<'a> = &'a dyn Fn(&Value) -> String;

/// A webhook that keeps what is posted to it, and gives each decision that the test hands it.
#[derive(Clone, Default)]
struct Hook {
    posts: Arc<Mutex<Vec<Value>>>,
    /// The path that is polled for, and the answer.
    decision: Arc<Mutex<(String, String)>>,
}

impl Hook {
    fn start() -> (Hook, String) {
        let hook = Hook::default();
        let Hook { posts, decision } = hook.clone();
        let server = serve(move |path, body| {
            if path == "/hook/" {
                posts.lock().unwrap().push(body);
                return Some(String::new());
            }
            let (expected, answer) = decision.lock().unwrap().clone();
            (path == expected).then_some(answer)
        });
        (hook, format!("http://127.0.0.1:{}/hook/", server.port))
    }

    /// Waits for a post that has `key`, and takes it.
    fn take(&self, key: &str) -> Value {
        let mut found = None;
        comes_true(|| {
            found = self.posts.lock().unwrap().extract_if(.., |post| post.get(key).is_some()).next();
            found.is_some()
        });
        found.unwrap_or_else(|| panic!("no post has `{key}`"))
    }

    fn decide(&self, request: &Value, answer: &str) {
        let path = format!("/hook/{}/decision", request["request_id"].as_str().unwrap());
        *self.decision.lock().unwrap() = (path, answer.into());
    }
}

/// The binary on the approver's machine, which has no store.
fn approver(world: &World, words: &str) -> Cmd {
    world.proxenos(&format!("approver {words}")).env("PROXENOS_HOME", world.path("../home/approver"))
}

fn sign(world: &World, request: &Value, flags: &str) -> String {
    world.write("request.json", request.to_string());
    approver(world, &format!("sign request.json {flags}")).ok()
}

#[test]
fn with_an_approver_only_its_signature_approves() {
    scenario(PYTHON, |world| {
        let did = approver(world, "keygen").ok();
        approver(world, "keygen").fails(1, "already_exists");
        approver(world, "keygen stranger").ok();
        let bank = Bank::open(world, &format!("{PAY}, approver_pubkey: '{did}'"));
        let mut run = agent(world, r#"pay {"n":1} pay {"n":1} pay {"n":1}"#).start();
        let (request, id) = (waiting(world, 1).remove(0), question(world));
        let hand_in = |id: &str, decision: &str| {
            world.write("decision.json", decision);
            world.proxenos(&format!("approve {id} --decision decision.json"))
        };
        world.proxenos(&format!("approve {id}")).fails(1, "signature_required");
        hand_in(&id, &sign(world, &request, "--approve --key stranger")).fails(1, "signature_required");
        let good = sign(world, &request, "--approve");
        hand_in(&id, &good).ok();
        run.expect("pay: done");

        let id = question(world);
        assert_has(&hand_in(&id, &good).fails(1, "signature_required"), "another request");
        world.proxenos(&format!("approve {id} --key ../home/approver/approvers/default")).ok();
        run.expect("pay: done");
        world.proxenos(&format!("deny {}", question(world))).ok();
        run.expect("approval_denied");
        run.exits(0);
        assert_eq!(bank.calls().len(), 2);
        assert!(!world.exists("../home/approver/store.db"));

        world.write("export.jsonl", world.proxenos("audit export").ok());
        let stranger = approver(world, "keygen third").ok();
        for source in ["", "export.jsonl"] {
            let verify = |key| world.proxenos(&format!("audit verify {source} --approver-pubkey {key}"));
            assert_eq!(verify(&did).arg("--json").json()["approvals"]["signed"], 2);
            verify(&stranger).fails(1, "approval_unproven");
        }
    });
}

#[test]
fn a_signature_covers_the_arguments_that_were_shown() {
    scenario(&["setsid", "sha256sum"], |world| {
        approver(world, "keygen").ok();
        world.write("subject", r#"{"arguments":{"a":"<\u001b","n":1.50},"name":"pay"}"#);
        let digest = format!("sha256:{}", &world.host("sha256sum subject").ok()[..64]);
        let request = |amount| {
            let call = format!(r#"{{"name":"pay","arguments":{{ "n": {amount}, "a": "\u003c\u001b" }}}}"#);
            world.write(
                "r.json",
                format!(r#"{{"request_id":"hg_1","tool_call":{call},"subject_digest":"{digest}"}}"#),
            );
        };
        request("1.5");
        approver(world, "sign r.json --approve").fails(1, "request_malformed");
        request("1.50");
        approver(world, "sign r.json").under("setsid --wait").fails(2, "usage");

        let mut asked = approver(world, "sign r.json").start_on_terminal();
        assert_has(&asked.expect("approve or deny"), r#""a": "<\u001b""#);
        asked.send("deny\n");
        asked.expect(r#""decision":"denied""#);
        asked.exits(0);

        let decision = approver(world, "sign r.json --approve").json();
        let keys: Vec<_> = decision.as_object().unwrap().keys().collect();
        assert_eq!(keys, ["decided_at", "decision", "request_id", "signature", "subject_digest"]);
        assert_eq!([&decision["decision"], &decision["subject_digest"]], ["approved", &digest]);
        assert_eq!(decision["signature"].as_str().unwrap().len(), 88);
    });
}

#[test]
fn a_webhook_approves_only_with_the_right_signature_on_the_right_call() {
    let world = &World::new();
    if !crate::harness::have(PYTHON) {
        return;
    }
    let (did, (hook, url)) = (approver(world, "keygen").ok(), Hook::start());
    approver(world, "keygen stranger").ok();
    let bank = Bank::open(world, &format!("{PAY}, approver_pubkey: '{did}', {NOTIFY}"));
    let calls = r#"pay {"n":1} "#.repeat(6) + r#"pay {"n":2}"#;
    let mut run = agent(world, &calls).env("HOOK", url).start();

    let first = hook.take("request_id");
    assert_eq!(first["tool_call"], json!({ "name": "pay", "arguments": { "n": 1 } }));
    assert_eq!(hook.take("event")["server"], "bank");
    let good = sign(world, &first, "--approve");
    hook.decide(&first, &good);
    run.expect("pay: done");

    let for_other_arguments = |request: &Value| {
        let mut other = first.clone();
        other["request_id"] = request["request_id"].clone();
        sign(world, &other, "--approve")
    };
    let answers: [(&str, Reply); 6] = [
        ("denied", &|request| sign(world, request, "--deny")),
        ("signature_invalid", &|request| sign(world, request, "--approve --key stranger")),
        ("signature_invalid", &|request| sign(world, request, "--deny").replace("denied", "approved")),
        ("signature_invalid", &|_| {
            json!({ "decision": "approved", "signature": "A".repeat(999) }).to_string()
        }),
        ("request_id_mismatch", &|_| good.clone()),
        ("digest_mismatch", &for_other_arguments),
    ];
    let mut expected = vec!["triggered".to_owned(), "approved by webhook".into()];
    for (event, answer) in answers {
        let request = hook.take("request_id");
        hook.decide(&request, &answer(&request));
        run.expect("pay: ");
        assert_has(&run.expect("\n"), "approval_denied");
        expected.extend(["triggered".into(), format!("{event} by webhook")]);
    }
    run.exits(0);
    assert_eq!((bank.calls().len(), history(world)), (1, expected));
    let proof = world.proxenos(&format!("audit verify --json --approver-pubkey {did}")).json();
    assert_eq!(proof["approvals"]["signed"], 1);
    assert_lacks(&world.proxenos("audit export").ok(), "/hook");
}

#[test]
fn a_request_is_repeated_until_it_lands_and_an_unreadable_answer_means_not_yet() {
    let world = &World::new();
    if !crate::harness::have(PYTHON) {
        return;
    }
    let did = approver(world, "keygen").ok();
    let (posted, requests) = std::sync::mpsc::channel();
    let oversized = json!({ "decision": "x".repeat(64 << 10) }).to_string();
    let answers = Arc::new(Mutex::new(vec!["pending".to_owned(), oversized]));
    let left = answers.clone();
    let server = serve(move |path, body| {
        if body.get("request_id").is_some() {
            posted.send(body).unwrap();
        }
        path.ends_with("/decision?token=1").then(|| left.lock().unwrap().pop()).flatten()
    });
    Bank::open(world, &format!("{PAY}, approver_pubkey: '{did}', {NOTIFY}"));
    let url = format!("http://127.0.0.1:{}/hook?token=1", server.port);
    let run = agent(world, "pay {}").env("HOOK", url).start();
    let [first, second] = [(); 2].map(|()| requests.recv_timeout(crate::harness::PATIENCE).unwrap());
    assert_eq!(first, second);
    let decision = sign(world, &first, "--approve");
    answers.lock().unwrap().insert(0, decision);
    assert_has(&run.exits(0).stdout, "pay: done");
    assert!(answers.lock().unwrap().is_empty());
}

#[test]
fn without_an_approver_a_webhook_is_only_told() {
    scenario(PYTHON, |world| {
        let (hook, url) = Hook::start();
        Bank::open(world, &format!("{PAY}, {NOTIFY}"));
        let run = agent(world, r#"pay {"n":1}"#).env("HOOK", url).start();
        let told = hook.take("event");
        assert_eq!([&told["tool"], &told["arguments"]], [&json!("pay"), &json!({ "n": 1 })]);
        world.proxenos(&format!("approve {}", told["approval_id"].as_str().unwrap())).ok();
        assert_has(&run.exits(0).stdout, "pay: done");
        assert!(hook.posts.lock().unwrap().is_empty());
    });
}

#[test]
fn a_constle_file_keeps_its_approver() {
    scenario(PYTHON, |world| {
        let did = approver(world, "keygen").ok();
        Bank::open(world, &format!("enabled: true, {PAY}, approver_pubkey: '{did}'"));
        let head = "constle.dev/v1alpha1\nkind: AgentManifest\nidentity: { name: old }";
        world.write("policy.yaml", world.read("policy.yaml").replace("proxenos/v1", head));
        // Such a file gets the system's programs, and none from the rest of `PATH`.
        let script = include_str!("scripts/call_bank.py");
        let run = world.proxenos("run policy.yaml -- python3 -c").arg(script).arg("pay").arg("{}").start();
        let id = question(world);
        world.proxenos(&format!("approve {id}")).fails(1, "signature_required");
        world.proxenos(&format!("approve {id} --key ../home/approver/approvers/default/key.pem")).ok();
        assert_has(&run.exits(0).stdout, "pay: done");
    });
}
