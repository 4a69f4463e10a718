//! `send` through a hub to a `run` skill, sealed and durable, beside the same program in a local sandbox.

use std::fs::File;
use std::thread;

use proxenos_node::Request;
use proxenos_node::control::{Client, Place};
use proxenos_proto::wire::{Message, Part, Role};

use crate::Result;
use crate::network::{Network, SLOW_SYNC, json_of, text};
use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{milliseconds_for, output_of};

const ROUNDS: usize = 200;
const FILE_MIB: u64 = 1024;
const FEW: usize = 1000;
const MANY: usize = 100_000;
const SENDERS: usize = 16;
const TRIVIAL: [&str; 3] = ["hello", "--skill", "cat"];

pub fn measure() -> Result {
    let (network, slow) = (Network::start(false)?, Network::start(true)?);
    let [local, ours, when_slow] = medians(
        ROUNDS,
        [
            &mut || milliseconds_for(&mut network.requester.proxenos(&["run", "--", "cat"])),
            &mut || milliseconds_for(&mut network.send(&TRIVIAL)),
            &mut || milliseconds_for(&mut slow.send(&TRIVIAL)),
        ],
    )?;
    figure("proxenos run -- cat", local, "ms");
    verdict("ms for `send` to a skill that runs cat", ours, Goal::AtMost(25.0));
    figure("ratio to the local run", ours / local, "");
    figure("serial syncs", (when_slow - ours) / SLOW_SYNC.as_millis() as f64, "");
    large_file(&network)
}

pub fn measure_stored() -> Result {
    let (few, many) = (Network::start(false)?, Network::start(false)?);
    fill(&few, FEW)?;
    fill(&many, MANY)?;
    let list = |network: &Network| milliseconds_for(&mut network.requester.proxenos(&["task", "list"]));
    let [send_few, send_many, list_few, list_many] = medians(
        ROUNDS,
        [
            &mut || milliseconds_for(&mut few.send(&TRIVIAL)),
            &mut || milliseconds_for(&mut many.send(&TRIVIAL)),
            &mut || list(&few),
            &mut || list(&many),
        ],
    )?;
    for (command, with_few, with_many) in [("send", send_few, send_many), ("task list", list_few, list_many)]
    {
        figure(&format!("`{command}` with {FEW} tasks stored"), with_few, "ms");
        figure(&format!("`{command}` with {MANY}"), with_many, "ms");
        // Two runs of one command differ by a few percent.
        verdict("ratio", with_many / with_few, Goal::AtMost(1.05));
    }
    Ok(())
}

fn large_file(network: &Network) -> Result {
    let rig = &network.requester;
    File::create(rig.path("project/file"))?.set_len(FILE_MIB << 20)?;
    let copying = milliseconds_for(
        rig.command("sh").args(["-c", "cat file | sha256sum && cat file > copy && sync copy"]),
    )?;
    let send = network.send(&["--skill", "size", "--file", "file"]);
    // GNU time, since the command is gone before its peak could be read.
    let mut timed = rig.command("time");
    timed.args(["--format=%M", "--output=peak"]).arg(send.get_program()).args(send.get_args());
    let began = std::time::Instant::now();
    if output_of(&mut timed)?.trim() != (FILE_MIB << 20).to_string() {
        return Err("the file did not arrive whole".into());
    }
    let seconds = began.elapsed().as_secs_f64();
    figure("hashing and copying 1 GiB on this disk", copying / 1000.0, "s");
    figure("sending it to a skill", seconds, "s");
    let command = std::fs::read_to_string(rig.path("project/peak"))?.trim().parse::<f64>()? / 1024.0;
    verdict("peak MiB of the command", command, Goal::AtMost(100.0));
    for (name, daemon) in
        ["the requester's node", "the provider's node", "the hub"].iter().zip(&network.daemons)
    {
        verdict(&format!("peak MiB of {name}"), daemon.peak_mib()?, Goal::AtMost(100.0));
    }
    Ok(())
}

/// Has both nodes store `count` real tasks.
pub fn fill(network: &Network, count: usize) -> Result {
    let id = text(&json_of(&mut network.requester.proxenos(&["identity", "show"]))?, "id")?.parse()?;
    let (place, peer) = (Place::new(&network.requester.path("state"), id), network.provider_id.parse()?);
    let send_one = |_| -> Result {
        let mut client = Client::connect(&place)?.ok_or("the node has ended")?;
        let message = Message::of(vec![Part::text("hello")]);
        let task =
            client.send(Request { peer, skill: None, context: None, message, key: None, max_price: None })?;
        Ok(client.wait(task, Role::Requester, true, None, |_| {})?)
    };
    thread::scope(|scope| {
        let senders: Vec<_> = (0..SENDERS)
            .map(|_| scope.spawn(|| (0..count.div_ceil(SENDERS)).try_for_each(send_one)))
            .collect();
        senders.into_iter().try_for_each(|sender| sender.join().map_err(|_| "a sender panicked")?)
    })
}
