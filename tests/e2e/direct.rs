//! Tasks between nodes that listen, with no hub or beside one.

use std::net::TcpListener;

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_net::{Dialer, HubClient, Member};
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::hub::{Collect, Join, listener_id};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::MAX_ENVELOPE;
use proxenos_store::Store;
use serde_json::json;

use crate::backup::unlocked;
use crate::failover::{DONE, assert_copied, post_file, serve};
use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, ending, facts, refusal};
use crate::harness::{World, assert_has, comes_true};
use crate::tasks_node::ECHO;

/// Has a running node listen on a free port, and keep it. Returns the address.
pub fn listen(party: &Party) -> String {
    party.proxenos("config set listen 127.0.0.1:0").ok();
    let listener = &party.proxenos("status --json").json()["listen"];
    assert_eq!(listener["listening"], true, "{listener}");
    let address = listener["address"].as_str().unwrap();
    assert_has(
        &party.proxenos(&format!("config set listen {address}")).exits(0).stderr,
        &format!("on {address}."),
    );
    address.into()
}

pub fn add(party: &Party, peer: &Party, address: &str) {
    party.proxenos(&format!("peers add {} --name {} --address http://{address}", peer.id, peer.name)).ok();
}

#[test]
fn a_whole_task_needs_no_hub() {
    let world = &World::new();
    let (gate, alice, mut bob) = (Gate::shut(world), Party::new(world, "alice"), Party::new(world, "bob"));
    serve(&mut bob, &gate);
    assert_eq!(refusal(alice.send(&bob, "job")), "no_hub");
    let address = listen(&bob);
    add(&alice, &bob, &address);
    assert_eq!(alice.proxenos("peers list --json").json()["address"], format!("http://{address}/"));
    assert_eq!(alice.proxenos("card bob --json").json()["skills"][0]["id"], "work");
    assert_eq!(ending(alice.send(&bob, "job --skill secret"), 1), "rejected UNAVAILABLE none not_accepting");

    assert_copied(world, &alice, &post_file(world, &alice, &bob));
    world.write("receipt.json", alice.proxenos("receipt export last").ok());
    world.proxenos(&format!("receipt verify receipt.json --did {}", bob.id)).ok();

    let doomed = alice.post(&bob, "doomed --skill work");
    gate.reached_by(1);
    alice.proxenos(&format!("task cancel {doomed}")).ok();
    assert_eq!(facts(&alice.wait(&doomed, 1)), "canceled UNVERIFIED verified task_canceled");

    bob.peers("allow", &alice);
    let talk = &alice.post(&bob, "review");
    bob.sees(talk, "message", "review");
    bob.proxenos(&format!("task reply {talk} which")).ok();
    assert_eq!(alice.wait(talk, 3)["message"], "which");
    alice.proxenos(&format!("task reply {talk} main")).ok();
    bob.sees(talk, "message", "main");
    bob.proxenos(&format!("task reply {talk} fine --state completed")).ok();
    assert_eq!(facts(&alice.wait(talk, 0)), DONE);
    assert_eq!(alice.proxenos("status --json").json()["hubs"], json!([]));
}

#[test]
fn a_task_waits_for_whichever_side_is_away() {
    let world = &World::new();
    let (gate, mut alice, mut bob) =
        (Gate::shut(world), Party::new(world, "alice"), Party::new(world, "bob"));
    serve(&mut bob, &gate);
    add(&alice, &bob, &listen(&bob));
    bob.kill();
    alice.up();
    let task = &alice.post(&bob, "job --skill work");
    assert_eq!(alice.proxenos("status --json").json()["direct"][0]["error"]["reason"], "hub_unreachable");
    bob.up();
    gate.reached_by(1);
    alice.kill();
    gate.open();
    bob.sees(task, "state", "completed");
    bob.kill();
    bob.up();
    assert_eq!(facts(&alice.wait(task, 0)), DONE);
    assert_eq!(gate.begun(), ["job"]);
}

#[test]
fn two_that_listen_hire_each_other_while_either_can_be_reached() {
    let world = &World::new();
    let (gate, mut alice, mut bob) =
        (Gate::shut(world), Party::new(world, "alice"), Party::new(world, "bob"));
    [&mut alice, &mut bob].into_iter().for_each(|party| serve(party, &gate));
    add(&alice, &bob, &listen(&bob));
    add(&bob, &alice, &listen(&alice));
    let (there, back) = (alice.post(&bob, "there --skill work"), bob.post(&alice, "back --skill work"));
    gate.reached_by(2);
    bob.proxenos("config unset listen").ok();
    gate.open();
    assert_eq!([alice.wait(&there, 0), bob.wait(&back, 0)].map(|task| facts(&task)), [DONE; 2]);
    assert_copied(world, &alice, &post_file(world, &alice, &bob));
    assert_eq!(gate.begun(), ["back", "there"]);
}

#[test]
fn direct_goes_first_and_each_way_stands_in_for_the_other() {
    let world = &World::new();
    let (mut hub, gate) = (Hub::open(world), Gate::shut(world));
    let meddler = Meddler::before(&hub);
    let [alice, mut bob] = ["alice", "bob"].map(|name| Party::at(world, name, &meddler.url));
    serve(&mut bob, &gate);
    let address = listen(&bob);
    add(&alice, &bob, &address);
    assert_copied(world, &alice, &post_file(world, &alice, &bob));
    assert_eq!(meddler.count(|call| call.starts_with("PUT")), 0);

    let began_directly = alice.post(&bob, "direct --skill work");
    gate.reached_by(1);
    bob.proxenos("config unset listen").ok();
    let began_at_hub = alice.post(&bob, "hub --skill work");
    gate.reached_by(2);
    assert!(meddler.count(|call| call == "POST /v1/mail") > 0);
    hub.kill();
    bob.proxenos(&format!("config set listen {address}")).ok();
    gate.open();
    assert_eq!([began_directly, began_at_hub].map(|task| facts(&alice.wait(&task, 0))), [DONE; 2]);
    assert_eq!(alice.proxenos("card bob --json").json()["name"], "bob");
    assert_eq!(gate.begun(), ["direct", "hub"]);
}

#[test]
fn after_a_recovery_nothing_is_sealed_to_the_old_machine() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    unlocked(bob.proxenos("identity protect kit")).ok();
    bob.serve(ECHO);
    add(&alice, &bob, &listen(&bob));
    alice.up();
    assert_eq!(ending(alice.send(&bob, "before"), 0), DONE);

    let mut heir = bob.elsewhere("heir");
    let recovered = unlocked(heir.proxenos("identity recover kit --json")).json();
    heir.serve(ECHO);
    let card = alice.proxenos("card bob --json").json();
    assert_eq!(card["history"].as_array().unwrap().len(), 4, "{card} is not of {recovered}");
    assert_eq!(ending(alice.send(&bob, "after"), 0), DONE);
    assert_eq!([&bob, &heir].map(|party| party.show("last")["request"].take()), ["before", "after"]);
}

#[test]
fn a_taken_port_and_a_wrong_address_are_named() {
    let world = &World::new();
    let [alice, mut bob, carol] = ["alice", "bob", "carol"].map(|name| Party::new(world, name));
    bob.up();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_has(&bob.proxenos(&format!("config set listen {address}")).exits(0).stderr, "cannot listen on");
    assert_eq!(bob.proxenos("status --json").json()["listen"]["error"]["reason"], "port_unavailable");
    drop(taken);
    assert!(comes_true(|| bob.proxenos("status --json").json()["listen"]["listening"] == true));

    add(&alice, &carol, &address);
    for words in ["send carol secret", "card carol"] {
        assert_has(&alice.proxenos(words).fails(1, "peer_unknown"), "is not the listener of");
    }
    alice.proxenos(&format!("join http://{address}")).fails(1, "hub_faulty");
}

#[test]
fn a_listener_is_no_relay_or_directory_for_its_visitors() {
    let world = &World::new();
    let [alice, mut bob, carol] = ["alice", "bob", "carol"].map(|name| Party::new(world, name));
    bob.up();
    let url = format!("http://{}", listen(&bob)).parse().unwrap();
    let [bobs, carols] = [&bob, &carol].map(|party| party.id.parse::<AgentId>().unwrap());
    let visit = async |party: &Party| {
        let identity = Store::open(&party.home()).unwrap().identity(&party.name.parse().unwrap()).unwrap();
        let history = identity.signer().history.clone();
        let join = Join { history: history.events().to_vec(), name: party.name.into() };
        let member = Member::fixed(history, identity.key().clone()).into();
        let client = HubClient::new(Dialer::new(|_| None).into(), &url, listener_id(bobs), member);
        client.join(&join).await.map(|()| client).unwrap()
    };
    let envelope = |to: AgentId, length| {
        let expires = (Timestamp::now().as_second() + 600).to_be_bytes();
        let mut bytes = [&[1][..], to.as_bytes(), &[7; 32], &expires].concat();
        bytes.resize(length, 0);
        Bytes::from(bytes)
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (alice, carol, file) = (visit(&alice).await, visit(&carol).await, Id([7; 16]));
        alice.put_chunk(file, 0, "for carol".into()).await.unwrap();
        let refusals = [
            (alice.send(envelope(carols, 2000), None).await.err(), Reason::PeerUnknown),
            (alice.send(envelope(bobs, MAX_ENVELOPE + 1), None).await.err(), Reason::RequestTooLarge),
            (carol.chunk(file, 0).await.err(), Reason::FileUnavailable),
            (alice.look_up(carols).await.err(), Reason::PeerUnknown),
            (alice.search("", true, None).await.err(), Reason::HubFaulty),
            (alice.history(carols).await.err(), Reason::HubFaulty),
        ];
        for (error, reason) in refusals {
            assert_eq!(error.map(|error| error.reason), Some(reason));
        }
        assert!(carol.collect(&Collect::default()).await.unwrap().len() < 100);
        alice.send(envelope(bobs, 2000), None).await.unwrap();
    });
    assert!(comes_true(|| bob.recorded("mail_dropped").len() == 1));
}
