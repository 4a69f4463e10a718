//! Power cuts: every process dies at once, and each write that was not synced is lost.

use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::hub::ServedHeads;
use rustix::process::Signal;

use crate::harness::network::{Hub, Party, ending, facts};
use crate::harness::{Running, World, assert_lacks, comes_true, have};

const DONE: &str = "completed OK verified";

/// The disk under a party's store. No sync ends once the store names `doomed`, so that record is always lost.
struct Disk<'a> {
    world: &'a World,
    owner: &'a Party<'a>,
    doomed: &'a str,
}

#[test]
fn a_power_cut_never_makes_an_honest_node_look_forked() {
    if !have(&["cc", "curl"]) {
        return;
    }
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob, stranger) = (hub.member("alice"), hub.member("bob"), Party::new(world, "stranger"));
    bob.serve("inbound: {policy: open}\nskills: [{id: echo, description: Echoes, run: [cat]}]");
    let disk = Disk::new(world, &alice, &stranger.id);
    let witnessed = || {
        let served = world.host(&format!("curl -sf {}/v1/heads/{}", hub.url, alice.id)).json();
        Checkpoint::read(&serde_json::from_value::<ServedHeads>(served).unwrap().heads[0]).unwrap().size
    };

    let mut tasks = Vec::new();
    for under_way in 0..3 {
        disk.power_on();
        let mut node = disk.start("up");
        node.expect("serving ");
        for _ in 0..under_way {
            tasks.push(disk.start(&format!("send {} --no-wait hello", bob.id)).exits(0).stdout);
        }
        let writer = disk.start(&format!("peers allow {}", stranger.id));
        assert!(comes_true(|| disk.doomed_record().is_some()), "nothing was committed");
        let doomed = disk.doomed_record().unwrap();

        // Each of these sees the record, and would let out a checkpoint that covers it.
        let (witness, export) = (disk.start("audit witness"), disk.start("audit export"));
        for process in [&node, &witness, &export] {
            let has_had_its_chance = comes_true(|| disk.keeps_waiting(process) || witnessed() >= doomed);
            assert!(has_had_its_chance, "a process does not wait for the disk");
        }
        assert_lacks(&disk.cut([node, writer, witness, export]), "checkpoint");
        assert_eq!(disk.doomed_record(), None);

        // Another record takes the lost one's place.
        alice.peers("allow", &bob);
        alice.peers("remove", &bob);
        alice.proxenos("audit verify").ok();
        alice.proxenos("audit witness").ok();
        assert!(witnessed() >= doomed);
    }
    for task in tasks {
        assert_eq!(facts(&alice.wait(&task, 0)), DONE);
    }
    assert_eq!(ending(alice.send(&bob, "again"), 0), DONE);
    assert!(alice.proxenos("status --json").json()["clone"].is_null());
}

#[test]
fn no_hub_hears_of_a_key_that_a_power_cut_takes_back() {
    if !have(&["cc"]) {
        return;
    }
    let world = &World::new();
    let hub = Hub::open(world);
    let alice = hub.member("alice");
    let disk = Disk::new(world, &alice, "key_rotated");
    disk.power_on();
    let rotation = disk.start("identity rotate");
    assert!(comes_true(|| disk.keeps_waiting(&rotation) || disk.doomed_record().is_some()));
    // A call that is signed with a new key shows the hub the new history.
    disk.start("balance").exits(0);
    disk.cut([rotation]);

    assert_eq!(alice.recorded("key_rotated").len(), 0);
    for words in ["audit witness", "identity rotate", "audit witness"] {
        alice.proxenos(words).ok();
    }
}

impl<'a> Disk<'a> {
    fn new(world: &'a World, owner: &'a Party<'a>, doomed: &'a str) -> Disk<'a> {
        world.host("cc -shared -fPIC -Wall -Werror -o disk.so ../bin/disk.c").ok();
        // A node that was started on demand would sync past this disk, and outlive the cut.
        owner.proxenos("down").ok();
        Disk { world, owner, doomed }
    }

    /// Takes the store, as it is now, to be synced.
    fn power_on(&self) {
        let script = format!("mkdir disk; cp ../{0}/store.db ../{0}/store.db-wal disk", self.owner.name);
        self.world.host(&script).ok();
    }

    fn start(&self, words: &str) -> Running {
        let command = self.owner.proxenos(words).env("LD_PRELOAD", self.world.path("disk.so"));
        command.env("DISK", self.world.path("disk")).env("DOOMED", self.doomed).start()
    }

    /// The number of the record that cannot be synced, if the journal has it.
    fn doomed_record(&self) -> Option<u64> {
        let records = self.owner.proxenos("audit --json").json_lines();
        records.iter().find(|record| record.to_string().contains(self.doomed))?["seq"].as_u64()
    }

    fn keeps_waiting(&self, process: &Running) -> bool {
        self.world.exists(&format!("disk/waiting.{}", process.id()))
    }

    /// Kills all that use the disk, and leaves the store as it was last synced. Returns what they had printed.
    fn cut(&self, processes: impl IntoIterator<Item = Running>) -> String {
        let killed: Vec<_> = processes.into_iter().inspect(|process| process.signal(Signal::KILL)).collect();
        let printed = killed.into_iter().map(|process| process.ends(-Signal::KILL.as_raw()).stdout).collect();
        let script = format!("rm ../{0}/store.db*; mv disk/store.db* ../{0}; rm -r disk", self.owner.name);
        self.world.host(&script).ok();
        printed
    }
}
