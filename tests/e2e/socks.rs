//! Hubs and peers behind a real SOCKS5 proxy.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::backup::unlocked;
use crate::direct::{add, listen};
use crate::failover::{DONE, assert_copied, post_file, serve};
use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, facts};
use crate::harness::{Running, Server, World, assert_has, assert_lacks, comes_true, free_port, have};

/// A proxy that alone knows the name `hidden.onion`, which leads to loopback.
fn proxy(world: &World, port: u16, flags: &str) -> Running {
    world.write("hosts", "127.0.0.1 hidden.onion\n");
    let script = format!("mount --bind hosts /etc/hosts; exec microsocks -i 127.0.0.1 -p {port} {flags}");
    let process = world.host(&script).under("unshare --map-root-user --mount").start();
    assert!(comes_true(|| TcpStream::connect(("127.0.0.1", port)).is_ok()));
    process
}

#[test]
fn the_proxy_resolves_the_names_of_hubs_and_peers() {
    if !have(&["microsocks", "unshare"]) {
        return;
    }
    let (world, port) = (&World::new(), free_port());
    let (hub, gate, _proxy) =
        (Hub::open(world), Gate::shut(world), proxy(world, port, "-u alice -P se:sa@me"));
    let (alice, mut bob, mut carol) =
        (Party::new(world, "alice"), hub.member("bob"), Party::new(world, "carol"));
    [&mut bob, &mut carol].into_iter().for_each(|party| serve(party, &gate));
    let hidden = |address: &str| address.replace("127.0.0.1", "hidden.onion");
    let join = || alice.proxenos(&format!("join {}", hidden(&hub.url)));
    for (login, words) in
        [("", "it wants a user and password"), ("alice:guess@", "it refused the user and password")]
    {
        alice.proxenos(&format!("config set socks5 {login}127.0.0.1:{port}")).ok();
        let error = join().fails(1, "hub_unreachable");
        assert_has(&error, words);
        assert_lacks(&error, "guess");
    }
    alice.proxenos(&format!("config set socks5 alice:se:sa@me@127.0.0.1:{port}")).ok();
    join().ok();
    add(&alice, &carol, &hidden(&listen(&carol)));
    assert_eq!(alice.proxenos("find bob --json").json()["id"], bob.id);
    assert_eq!(alice.proxenos("card carol --json").json()["id"], carol.id);
    for provider in [&bob, &carol] {
        assert_copied(world, &alice, &post_file(world, &alice, provider));
    }
}

#[test]
fn with_the_proxy_down_nothing_is_dialled() {
    if !have(&["microsocks", "unshare"]) {
        return;
    }
    let (world, port) = (&World::new(), free_port());
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut alice, mut bob, carol) = (hub.member("alice"), hub.member("bob"), Party::new(world, "carol"));
    serve(&mut bob, &gate);
    gate.open();
    alice.up();
    // The node is connected when the setting comes, and must let go.
    alice.proxenos(&format!("config set socks5 127.0.0.1:{port}")).ok();
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    let server = Server::tcp(move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        Ok(())
    });
    add(&alice, &carol, &format!("127.0.0.1:{}", server.port));
    let status = alice.proxenos("status --json").json();
    for way in [&status["hubs"][0], &status["direct"][0]] {
        assert_has(way["error"]["message"].as_str().unwrap(), "through the SOCKS5 proxy");
    }
    for words in ["find", "card carol", &format!("join http://127.0.0.1:{}", server.port)] {
        alice.proxenos(words).fails(1, "hub_unreachable");
    }
    let task = alice.post(&bob, "job --skill work");
    assert_eq!((alice.show(&task)["delivery"].as_str(), visits.load(Ordering::SeqCst)), (Some("pending"), 0));

    let _proxy = proxy(world, port, "");
    assert_eq!(facts(&alice.wait(&task, 0)), DONE);
    assert!(comes_true(|| visits.load(Ordering::SeqCst) > 0));
}

#[test]
fn an_identity_that_arrives_keeps_to_the_homes_proxy() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let (alice, carol) = (Party::at(world, "alice", &meddler.url), Party::new(world, "carol"));
    for words in ["identity protect kit", "backup copy", "identity export plain"] {
        unlocked(alice.proxenos(words)).ok();
    }
    let (calls, dead) = (meddler.count(|_| true), format!("127.0.0.1:{}", free_port()));
    for (home, words) in [
        ("alice", "restore copy --replace"),
        ("restored", "restore copy"),
        ("imported", "identity import plain"),
        ("recovered", "identity recover kit --offline"),
    ] {
        let heir = alice.elsewhere(home);
        heir.proxenos(&format!("config set socks5 {dead}")).ok();
        assert_has(&unlocked(heir.proxenos(words)).exits(0).stderr, "through the SOCKS5 proxy");
        assert_eq!(heir.proxenos("config get socks5").ok(), dead);
        assert_eq!(heir.proxenos("identity list --json").json()["id"], alice.id);
    }
    unlocked(alice.proxenos("identity export proxied")).ok();
    assert_has(&unlocked(carol.proxenos("identity import proxied")).fails(2, "usage"), "SOCKS5");
    alice.proxenos("restore --in-place --as alice").ok();
    assert_eq!(meddler.count(|_| true), calls);
}
