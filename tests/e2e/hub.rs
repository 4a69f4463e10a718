//! `hub`, with the real binary. The hub's own crate tests its rules, on both databases.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use proxenos_proto::Reason;
use proxenos_proto::hub::MAX_WAIT_SECONDS;
use proxenos_proto::url::Url;
use proxenos_proto::wire::MAX_ENVELOPE;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::harness::agent::{Agent, Mail, envelope, refusal};
use crate::harness::{Postgres, Running, World, assert_has, assert_lacks, scenario};

fn serve(world: &World, flags: &str) -> (Running, Url) {
    let mut hub = world.proxenos(&format!("hub serve --listen 127.0.0.1:0 {flags}")).start();
    assert_eq!(hub.expect("listening on "), "");
    let url = hub.expect("\n").parse().unwrap();
    (hub, url)
}

fn block_on<T>(test: impl Future<Output = T>) -> T {
    Runtime::new().unwrap().block_on(test)
}

#[test]
fn an_operator_admits_limits_and_revokes_beside_a_running_hub() {
    scenario(&[], |world| {
        let (hub, url) = serve(world, "");
        let operate = |words: String| world.proxenos(&format!("hub {words} --json"));
        block_on(async {
            let (alice, bob) = (Agent::at(&url, 0).await, Agent::at(&url, 1).await);
            assert_eq!(refusal(alice.join("al\x1b[2Jice").await), Reason::AdmissionPending);
            assert_has(&world.proxenos("hub pending").ok(), "al\\u001b[2Jice");
            assert_eq!(operate("pending".into()).json()["id"], json!(alice.id));
            assert_eq!(operate(format!("admit {}", alice.id)).json()["standing"], "member");
            assert_has(&world.proxenos(&format!("hub admit {}", bob.id)).ok(), "may join");
            bob.join("bob").await.unwrap();

            let quota = operate(format!("quota {} --envelopes 32 --files-mb 1", bob.id)).json();
            assert_eq!(quota, json!({ "envelopes": 32, "file_bytes": 1 << 20, "mail_bytes": 1 << 30 }));
            alice.send(&bob, 1, None).await.unwrap();
            assert_eq!(refusal(alice.send(&bob, 2, None).await), Reason::MailboxFull);
            assert_eq!(operate(format!("quota {} --reset", bob.id)).json()["envelopes"], 100_000);
            alice.send(&bob, 2, None).await.unwrap();

            let waiter = alice.clone();
            let waiting = tokio::spawn(async move { waiter.collect(&[], MAX_WAIT_SECONDS).await });
            let status = operate("status".into()).json();
            assert_eq!(
                [&status["id"], &status["members"], &status["envelopes"]],
                [&json!(bob.hub.id()), &json!(2), &json!(2)]
            );
            operate(format!("revoke {}", alice.id)).ok();
            assert_eq!(refusal(waiting.await.unwrap()), Reason::NotMember);
            let agents = operate("agents".into()).json_lines();
            let summary = agents.iter().map(|agent| format!("{} {}", agent["standing"], agent["envelopes"]));
            assert_eq!(Vec::from_iter(summary), [r#""member" 2"#, r#""revoked" 0"#]);
        });
        let mode = |name| fs::metadata(world.path("../state").join(name)).unwrap().mode() & 0o777;
        assert_eq!(["", "hub", "hub/hub.key", "hub/hub.db"].map(mode), [0o700, 0o700, 0o600, 0o600]);
        hub.signal(Signal::TERM);
        assert_eq!(hub.exits(0).stdout.lines().count(), 1);
    });
}

#[test]
fn only_serve_and_admit_make_a_hub() {
    scenario(&[], |world| {
        let id = format!("did:proxenos:{}", "a".repeat(52));
        for words in ["status", "pending", "agents", &format!("revoke {id}"), &format!("quota {id}")] {
            world.proxenos(&format!("hub {words}")).fails(1, "no_hub");
        }
        assert!(!world.exists("../state"));
        world.proxenos(&format!("hub admit {id} --database sqlite:data/mail.db")).ok();
        let status = || world.proxenos("hub --database data/mail.db status --json").json();
        assert_eq!(status()["id"], Value::Null);

        let (hub, url) = serve(world, "--database data/mail.db --key-file my.key --url https://hub.test/a/");
        assert_eq!(url.to_string(), "https://hub.test/a");
        assert!(status()["id"].is_string());
        hub.signal(Signal::INT);
        hub.exits(0);
        world.proxenos("hub serve --listen 127.0.0.1:0 --database data/mail.db").fails(1, "hub_key_mismatch");
    });
}

#[test]
fn it_speaks_tls_with_the_given_certificate() {
    scenario(&["openssl", "curl"], |world| {
        let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub \
            -addext subjectAltName=IP:127.0.0.1 -keyout $name.key -out $name.pem";
        world.host(&format!("for name in hub other; do {certify}; done")).ok();
        for (key, reason) in [("other.key", "key_unusable"), ("hub.pem", "file_unreadable")] {
            world
                .proxenos(&format!("hub serve --listen 127.0.0.1:0 --tls-cert hub.pem --tls-key {key}"))
                .fails(1, reason);
        }
        let (_hub, url) = serve(world, "--tls-cert hub.pem --tls-key hub.key");
        assert!(url.is_tls());
        assert_eq!(world.host(&format!("curl -fsS --cacert hub.pem {url}v1/hub")).json()["open"], false);
        world.host(&format!("! curl -fs http://{}/v1/hub", url.target)).ok();
    });
}

#[test]
fn accepted_mail_outlives_kill_9_on_sqlite() {
    accepted_mail_outlives_kill_9("");
}

#[test]
fn accepted_mail_outlives_kill_9_on_postgres() {
    let Some(postgres) = Postgres::start() else { return };
    accepted_mail_outlives_kill_9(&format!("--database {}", postgres.url()));
}

fn accepted_mail_outlives_kill_9(flags: &str) {
    let (world, flags) = (World::new(), format!("--open {flags}"));
    let (hub, url) = serve(&world, &flags);
    block_on(async {
        let (alice, bob) = (Agent::joined(&url, 0).await, Agent::joined(&url, 1).await);
        let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
        for first in 0..16 {
            let (alice, bob, report) = (alice.clone(), bob.clone(), report.clone());
            tokio::spawn(async move {
                let (pass, mut mark) = (bob.pass_for(&alice), first);
                while alice.send(&bob, mark, Some(&pass)).await.is_ok() {
                    report.send(mark).unwrap();
                    mark += 16;
                }
            });
        }
        drop(report);
        let mut accepted = HashSet::new();
        while let Some(mark) = reports.recv().await {
            accepted.insert(mark);
            if accepted.len() == 300 {
                hub.signal(Signal::KILL);
            }
        }
        hub.ends(-9);
        let (_hub, url) = serve(&world, &flags);
        assert!(accepted.is_subset(&Agent::at(&url, 1).await.drain().await.into_iter().collect()));
    });
}

#[test]
fn replicas_wake_each_other_and_never_show_the_password() {
    let Some(postgres) = Postgres::start() else { return };
    let (world, database) = (World::new(), format!("--database {}", postgres.url()));
    let [(first, first_url), (_second, second_url)] =
        [(); 2].map(|()| serve(&world, &format!("--open {database}")));
    block_on(async {
        let (alice, bob) = (Agent::joined(&first_url, 0).await, Agent::joined(&second_url, 1).await);
        for (from, to) in [(&alice, &bob), (&bob, &alice)] {
            let mut done = Vec::new();
            for mark in 0..20 {
                done = Mail::of(
                    &tokio::try_join!(to.collect(&done, MAX_WAIT_SECONDS), from.send(to, mark, None))
                        .unwrap()
                        .0,
                );
                assert_eq!(done[0].mark, mark);
            }
        }
        assert_eq!(postgres.query("SELECT members FROM hub"), "2");
        assert_lacks(&world.proxenos(&format!("hub status {database}")).ok(), Postgres::PASSWORD);
        postgres.crash();
        assert_eq!(refusal(alice.send(&bob, 20, None).await), Reason::HubUnreachable);
    });
    assert_lacks(
        &world.proxenos(&format!("hub status {database}")).fails(1, "store_unavailable"),
        Postgres::PASSWORD,
    );
    first.signal(Signal::TERM);
    let log = first.exits(0).stderr;
    assert_has(&log, "warning: the hub's database");
    assert_lacks(&log, Postgres::PASSWORD);
}

#[test]
fn faulty_and_flooding_senders_get_a_reason_and_a_known_peer_comes_first() {
    let world = World::new();
    let (hub, url) = serve(&world, "--open");
    block_on(async {
        let [alice, bob, mallory] =
            [Agent::joined(&url, 0).await, Agent::joined(&url, 1).await, Agent::joined(&url, 2).await];
        assert_eq!(refusal(mallory.hub.send("marker".into(), None).await), Reason::MessageMalformed);
        assert_eq!(
            refusal(mallory.hub.send(envelope(bob.id, 0, MAX_ENVELOPE + 1), None).await),
            Reason::RequestTooLarge
        );

        let mut flood = JoinSet::new();
        for first in 1..=16 {
            let (mallory, bob) = (mallory.clone(), bob.clone());
            flood.spawn(async move {
                let mut mark = first;
                loop {
                    match mallory.send(&bob, mark, None).await {
                        Ok(()) => mark += 16,
                        Err(error) => return error.reason,
                    }
                }
            });
        }
        // Which limit is met first depends on the machine's speed.
        while let Some(reason) = flood.join_next().await {
            assert!(matches!(reason.unwrap(), Reason::RateLimited | Reason::MailboxFull));
            alice.send(&bob, 0, Some(&bob.pass_for(&alice))).await.unwrap();
        }
        let marks = bob.drain().await;
        assert!(marks[0] == 0 && marks.len() > 990, "{} first, of {}", marks[0], marks.len());
    });
    hub.signal(Signal::TERM);
    assert_eq!(hub.exits(0).stderr.lines().count(), 1, "no request is logged");
}
