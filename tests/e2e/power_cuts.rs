//! Power cuts: every process dies at once, and each write that was not synced is lost.

use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::hub::ServedHeads;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::network::{Hub, Party};
use crate::harness::{Cmd, World, comes_true, have};

const CUTS: u64 = 8;
/// Whether a cut loses a record is chance, so they go on until one has.
const MAX_CUTS: u64 = 64;
/// Commits all the time, on a slow disk, so that the journal nearly always ends in records that are not synced.
const LOAD: &str = "while :; do proxenos peers allow $PEER; proxenos peers remove $PEER; done";

#[test]
fn a_power_cut_never_makes_an_honest_node_look_forked() {
    if !have(&["cc", "curl"]) {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve("inbound: {policy: open}\nskills: [{id: echo, description: Echoes, run: [cat]}]");
    world.host("cc -shared -fPIC -Wall -Werror -o disk.so ../bin/disk.c; mkdir disk").ok();
    let on_disk = |command: Cmd| {
        let command = command.env("LD_PRELOAD", world.path("disk.so")).env("DISK", world.path("disk"));
        command.env("PROXENOS_HOME", alice.home()).env("PEER", &bob.id)
    };
    let witnessed = || {
        let served = world.host(&format!("curl -sf {}/v1/heads/{}", hub.url, alice.id)).json();
        Checkpoint::read(&serde_json::from_value::<ServedHeads>(served).unwrap().heads[0]).unwrap().size
    };

    let mut lost = 0;
    for cut in 0..MAX_CUTS {
        if cut >= CUTS && lost > 0 {
            break;
        }
        let mut random = fastrand::Rng::with_seed(cut);
        world.host("cp ../alice/store.db ../alice/store.db-wal disk").ok();
        let mut node = on_disk(world.proxenos("up")).start();
        node.expect("serving ");
        let load = on_disk(world.host(LOAD)).env("SLOW_DISK", "1").start();
        // The worst moment is just after a witness has cosigned. In some rounds, tasks are under way too.
        for _ in 0..random.u32(1..=2) {
            for _ in 0..random.u32(0..3) {
                on_disk(world.proxenos(&format!("send {} --no-wait hello", bob.id))).ok();
            }
            let before = witnessed();
            assert!(comes_true(|| witnessed() > before), "the journal is not witnessed");
        }
        for process in [&load, &node] {
            kill_process_group(Pid::from_raw(process.id().cast_signed()).unwrap(), Signal::KILL).unwrap();
        }
        [load, node].into_iter().for_each(|process| drop(process.ends(-Signal::KILL.as_raw())));

        let written = alice.proxenos("audit --json").json_lines().len() as u64;
        world.host("rm -f ../alice/store.db*; cp disk/store.db* ../alice").ok();
        lost += written - alice.proxenos("audit verify --json").json()["records"].as_u64().unwrap();
        alice.proxenos("audit witness").ok();
    }
    assert!(lost > 0, "no cut lost a record, so nothing was shown");
    assert_goes_on(&alice, &bob);
}

fn assert_goes_on(alice: &Party, bob: &Party) {
    assert_eq!(alice.send(bob, "again").json()["state"], "completed");
    assert!(alice.proxenos("status --json").json()["clone"].is_null());
}
