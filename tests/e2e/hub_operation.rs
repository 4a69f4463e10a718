//! A hub in service: replicas, crashes, its key, probes, its end, and backups.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use proxenos_proto::Reason;
use proxenos_proto::hub::{Call, MAX_WAIT_SECONDS, Proof};
use proxenos_proto::identity::Did;
use proxenos_proto::url::Url;
use proxenos_store::rusqlite::Connection;
use rustix::process::Signal;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::harness::agent::{Agent, Mail, SMALL, envelope, refusal};
use crate::harness::network::{Party, facts};
use crate::harness::replica::{Replica, balance};
use crate::harness::{Cmd, Postgres, World, assert_has, assert_lacks, comes_true, read_head, require};

/// Senders who go on whatever happens, and never repeat what was not accepted.
struct Load {
    accepted: Arc<Mutex<HashSet<u32>>>,
    has_ended: Arc<AtomicBool>,
    senders: JoinSet<()>,
}

impl Load {
    /// From agent 0 to agent 1.
    async fn on(url: &Url) -> Load {
        let bob = Agent::joined(url, 1).await;
        let mut load = Load { accepted: Arc::default(), has_ended: Arc::default(), senders: JoinSet::new() };
        let marks = Arc::new(AtomicU32::new(0));
        for _ in 0..8 {
            let (alice, bob, marks) = (Agent::joined(url, 0).await, bob.clone(), marks.clone());
            let (accepted, has_ended) = (load.accepted.clone(), load.has_ended.clone());
            load.senders.spawn(async move {
                let pass = bob.pass_for(&alice);
                while !has_ended.load(Ordering::SeqCst) {
                    let mark = marks.fetch_add(1, Ordering::SeqCst);
                    match alice.send(&bob, mark, Some(&pass)).await {
                        Ok(()) => drop(accepted.lock().unwrap().insert(mark)),
                        Err(error) => assert_eq!(error.reason, Reason::HubUnreachable),
                    }
                }
            });
        }
        load
    }

    /// Waits for more to be accepted, and returns all that has been.
    #[track_caller]
    fn goes_on(&self) -> HashSet<u32> {
        let goal = self.accepted.lock().unwrap().len() + 60;
        assert!(comes_true(|| self.accepted.lock().unwrap().len() >= goal), "no more mail is accepted");
        self.accepted.lock().unwrap().clone()
    }

    async fn end(self) -> HashSet<u32> {
        self.has_ended.store(true, Ordering::SeqCst);
        self.senders.join_all().await;
        self.accepted.lock().unwrap().clone()
    }
}

/// A `hub` command, which gets its password from the environment.
fn on(postgres: &Postgres, world: &World, words: &str) -> Cmd {
    world.proxenos(words).env("PROXENOS_HUB_DATABASE", postgres.url())
}

async fn mail_at(url: &Url) -> HashSet<u32> {
    Agent::at(url, 1).await.drain().await.into_iter().collect()
}

/// Has an agent wait at `there`, and mail for it arrive at `here` once `meanwhile` is done.
async fn is_woken(here: &Replica, there: &Replica, mark: u32, meanwhile: impl FnOnce()) {
    let (sender, waiter) = (Agent::joined(&here.url, 2).await, Agent::joined(&there.url, 3).await);
    let waiting = tokio::spawn({
        let waiter = waiter.clone();
        async move {
            loop {
                match waiter.collect(&[], MAX_WAIT_SECONDS).await {
                    Err(error) if error.reason == Reason::HubUnreachable => {}
                    // A wait that ran out would end with an empty batch.
                    outcome => return Mail::of(&outcome.unwrap()),
                }
            }
        }
    });
    there.shows("/metrics", "\nproxenos_hub_waiting_agents 1\n");
    meanwhile();
    sender.send(&waiter, mark, None).await.unwrap();
    assert_eq!(waiting.await.unwrap().first().map(|mail| mail.mark), Some(mark));
    waiter.drain().await;
}

#[test]
fn no_accepted_mail_is_lost_to_a_killed_replica_or_a_crash_of_postgres() {
    let (Some(postgres), world) = (Postgres::start(), World::new()) else { return };
    let [first, second, third] = [(); 3].map(|()| Replica::start(on(&postgres, &world, Replica::SERVE)));
    let url = balance(&[&first, &second]);
    Runtime::new().unwrap().block_on(async {
        is_woken(&first, &second, 1, || ()).await;
        let load = Load::on(&url).await;
        load.goes_on();
        for replica in [&first, &second] {
            replica.shows("/metrics", r#"route="send",outcome="ok""#);
        }
        first.process.signal(Signal::KILL);
        load.goes_on();
        let restart = || {
            postgres.crash();
            assert_eq!(second.probe("/readyz"), "503 the database does not answer\n");
            assert_has(&second.probe("/metrics"), "\nproxenos_hub_database_up 0\n");
            assert_eq!(second.probe("/healthz"), "200 alive\n");
            postgres.resume();
        };
        is_woken(&third, &second, 2, restart).await;
        is_woken(&second, &third, 3, || ()).await;
        load.goes_on();
        assert_eq!(second.probe("/readyz"), "200 ready\n");
        assert!(load.end().await.is_subset(&mail_at(&url).await));
    });
}

#[test]
fn nodes_complete_tasks_through_replicas_and_go_on_after_a_rotation_a_kill_and_a_crash() {
    let (Some(postgres), world) = (Postgres::start(), &World::new()) else { return };
    let [first, second] = [(); 2].map(|()| Replica::start(on(&postgres, world, Replica::SERVE)));
    let url = balance(&[&first, &second]).to_string();
    let (alice, mut bob) = (Party::at(world, "alice", &url), Party::at(world, "bob", &url));
    bob.serve("skills: [{id: count, public: true, run: [wc, -w]}]");
    let counts = || {
        let task = alice.send(&bob, "").arg("one two three").json();
        assert_eq!((facts(&task).as_str(), task["result"].as_str()), ("completed OK verified", Some("3\n")));
    };
    counts();
    let rotated = on(&postgres, world, "hub rotate --json").json();
    assert_eq!(rotated["id"], on(&postgres, world, "hub status --json").json()["id"]);
    counts();
    first.process.signal(Signal::KILL);
    counts();
    postgres.crash();
    postgres.resume();
    counts();
}

#[test]
fn replicas_without_the_seed_take_up_a_new_key_as_each_is_given_it() {
    let (Some(postgres), world) = (Postgres::start(), &World::new()) else { return };
    let hub = |words: &str| on(&postgres, world, words);
    let serve = |key: &str| hub(&format!("{} --key-file {key}", Replica::SERVE));
    let give = |key: &str| {
        world.proxenos("hub export-key --key-file seed.key new.key").ok();
        fs::rename(world.path("new.key"), world.path(key)).unwrap();
    };
    let with_seed = Replica::start(serve("seed.key"));
    let [first, second] = ["first.key", "second.key"].map(|key| {
        give(key);
        Replica::start(serve(key))
    });
    hub("hub rotate --key-file first.key").fails(1, "key_unusable");
    with_seed.process.signal(Signal::TERM);
    with_seed.process.exits(0);

    assert_eq!(world.proxenos("hub rotate --offline --key-file seed.key --json").json()["rotations"], 1);
    give("first.key");
    second.shows("/readyz", "503 the key file lacks the current key");
    first.shows("/readyz", "200");
    assert_eq!(serve("second.key").exits(1).json()["error"]["reason"], "hub_key_mismatch");
    give("second.key");
    second.shows("/readyz", "200");
    second.process.signal(Signal::TERM);
    assert_eq!(second.process.exits(0).stderr.matches("has been replaced").count(), 1);
}

#[test]
fn prometheus_reads_the_metrics_and_no_caller_chooses_a_label() {
    let environment = std::env::var("PROXENOS_TEST_PYTHON_ENV").ok();
    require(environment.is_some(), "PROXENOS_TEST_PYTHON_ENV, with prometheus-client installed");
    let (Some(environment), world) = (environment, World::new()) else { return };
    let hub = Replica::start(world.proxenos(Replica::SERVE));
    Runtime::new().unwrap().block_on(async {
        let (alice, absent) = (Agent::joined(&hub.url, 0).await, Agent::at(&hub.url, 1).await);
        alice.send(&alice, 1, None).await.unwrap();
        assert_eq!(refusal(alice.send(&absent, 2, None).await), Reason::PeerUnknown);
    });
    for path in ["/metrics", "/marker"] {
        let mut stream = TcpStream::connect(hub.url.target.to_string()).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        assert_has(&read_head(&mut stream).unwrap(), " 404 ");
    }
    let text = hub.probe("/metrics");
    assert_lacks(&text, "marker");
    world.write("metrics", text.strip_prefix("200 ").unwrap());
    let python = world.command(&format!("{environment}/bin/python"));
    let samples = python.arg(world.root.join("bin/read_metrics.py")).arg("metrics").json();
    for (sample, value) in [
        ("requests_total send ok", 1),
        ("requests_total send peer_unknown", 1),
        ("requests_total unknown path_not_allowed", 2),
        ("request_duration_seconds_bucket send +Inf", 2),
        ("request_duration_seconds_count send", 2),
        ("waiting_agents", 0),
        ("members", 1),
        ("mail_envelopes", 1),
        ("mail_bytes", SMALL),
    ] {
        assert_eq!(samples[sample].as_f64(), Some(value as f64), "{sample} in {samples}");
    }
}

#[test]
fn sigterm_answers_those_who_wait_and_finishes_what_is_under_way() {
    let world = World::new();
    let hub = Replica::start(world.proxenos(Replica::SERVE));
    let (runtime, address) = (Runtime::new().unwrap(), hub.url.target.to_string());
    let [alice, bob] = [0, 1].map(|number| runtime.block_on(Agent::joined(&hub.url, number)));
    let body = envelope(bob.id, 7, SMALL);
    let call = Call { hub: alice.hub.id(), method: "POST", path: "/v1/mail" };
    let proof = Proof::new(&alice.key, Did::Agent(alice.id), call, &body, Timestamp::now());
    let headers =
        format!("Host: hub\r\nAuthorization: {proof}\r\nContent-Length: {SMALL}\r\nExpect: 100-continue");
    let mut upload = TcpStream::connect(&address).unwrap();
    upload.write_all(format!("POST /v1/mail HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    assert_has(&read_head(&mut upload).unwrap(), " 100 ");
    let waiting = runtime.spawn(async move { alice.collect(&[], MAX_WAIT_SECONDS).await });
    hub.shows("/metrics", "\nproxenos_hub_waiting_agents 1\n");

    hub.process.signal(Signal::TERM);
    assert!(runtime.block_on(waiting).unwrap().unwrap().mail.is_empty());
    assert_eq!(hub.probe("/readyz"), "503 draining\n");
    assert!(TcpStream::connect(&address).is_err());
    let mut answer = String::new();
    upload.write_all(&body).and_then(|()| upload.read_to_string(&mut answer)).unwrap();
    assert_has(&answer, " 204 ");
    hub.process.exits(0);
    let hub = Replica::start(world.proxenos(Replica::SERVE));
    assert_eq!(runtime.block_on(mail_at(&hub.url)), [7].into());
}

#[test]
fn a_backup_of_a_busy_hub_serves_again_on_sqlite() {
    let world = World::new();
    let back_up = || {
        let database = Connection::open(world.path("live.db")).unwrap();
        database.execute("VACUUM INTO ?", [world.path("copy.db").to_str()]).unwrap();
    };
    a_backup_serves_again(&world, "live.db", back_up, "copy.db");
}

#[test]
fn a_backup_of_a_busy_hub_serves_again_on_postgres() {
    let (Some(live), Some(copy)) = (Postgres::start(), Postgres::start()) else { return };
    let back_up = || {
        live.shell(&format!("pg_dump --format=custom --file=hub.dump '{}'", live.url()));
        let dump = live.path("hub.dump");
        copy.shell(&format!("pg_restore --single-transaction --dbname='{}' {}", copy.url(), dump.display()));
    };
    a_backup_serves_again(&World::new(), &live.url(), back_up, &copy.url());
}

fn a_backup_serves_again(world: &World, live: &str, back_up: impl Fn(), copy: &str) {
    let hub = |words: &str, database| world.proxenos(words).env("PROXENOS_HUB_DATABASE", database);
    let first = Replica::start(hub(Replica::SERVE, live));
    Runtime::new().unwrap().block_on(async {
        let load = Load::on(&first.url).await;
        let before = load.goes_on();
        back_up();
        load.end().await;
        hub("hub rotate", live).ok();
        drop(first);

        let restored = Replica::start(hub(Replica::SERVE, copy));
        assert!(before.is_subset(&mail_at(&restored.url).await));
        let (alice, bob) = (Agent::at(&restored.url, 0).await, Agent::at(&restored.url, 1).await);
        alice.send(&bob, u32::MAX, None).await.unwrap();
        assert_eq!(bob.drain().await, [u32::MAX]);
    });
    assert_eq!(hub("hub status --json", copy).json()["envelopes"], 0);
    // The key file has brought back the rotation that the backup lacked.
    assert_eq!(hub("hub rotate --json", copy).json()["rotations"], 2);
}
