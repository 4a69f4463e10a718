//! Runs, gated calls and paid tasks for as long as `PROXENOS_SOAK_MINUTES` says, or else for a few rounds.
//!
//! In the first half, everyone is killed at random. In the second, the hub and the nodes stay up, so that a leak can add up.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::network::Hub;
use crate::harness::{World, comes_true, have};
use crate::models::{PROGRAMS, Provider};
use crate::payments_crashes::Trade;
use crate::tools::{agent, forwarded, puppet};

const CALLS: &str =
    r#"for call in 1 2 3 4 5; do chat '{"model":"small","max_tokens":50,"messages":[]}' & done; wait"#;

#[test]
fn nothing_is_lost_or_paid_twice_and_nothing_piles_up() {
    if !have(PROGRAMS) {
        return;
    }
    let minutes = std::env::var("PROXENOS_SOAK_MINUTES").map_or(0, |minutes| minutes.parse().unwrap());
    let (market, thinker, worker) = (World::new(), World::new(), World::new());
    let mut trade = Trade::between(vec![Hub::open(&market)]);
    let provider = Provider::start(&thinker, "max_per_day_usd: 1000");
    let pricing =
        "pricing: { max_per_call_usd: '0.10', meters: [{ usage_path: result.units, usd_per_unit: '0.01' }] }";
    let _server = puppet(&worker, pricing, "spending: { max_per_day_usd: 1000000 }");
    let worlds = [&market, &thinker, &worker];

    let mut samples = Vec::new();
    for is_deadly in [true, false] {
        let end = Instant::now() + Duration::from_secs(minutes * 30);
        for _ in (0..).take_while(|&round| round < 2 || Instant::now() < end) {
            let runs = [provider.run("", CALLS).start(), agent(&worker, "rush").start()];
            let moment = (provider_calls(&thinker) + trade.dice.below(5), trade.dice.below(8));
            for (place, run) in runs.into_iter().enumerate() {
                if moment.1 == place {
                    comes_true(|| provider_calls(&thinker) >= moment.0);
                    run.signal(Signal::KILL);
                } else {
                    run.exits(0);
                }
            }
            trade.round(is_deadly);
            if !is_deadly {
                samples.push(sample(&trade, worlds));
            }
        }
    }

    let completed = trade.audit();
    for (world, event, served) in [
        (&thinker, "model_call", provider.requests().len()),
        (&worker, "tool_call", forwarded(&worker).len()),
    ] {
        let is_at_rest =
            || world.proxenos("ps --all --json").json_lines().iter().all(|run| run["status"] != "running");
        assert!(comes_true(is_at_rest));
        world.verify();
        let records = world.proxenos("audit --json").json_lines();
        let of = |suffix: &'static str| {
            records.iter().filter(move |it| it["event"] == format!("{event}_{suffix}"))
        };
        let ended: Vec<_> = of("end").map(|record| record["details"]["call"].as_u64().unwrap()).collect();
        assert!(served > 0 && of("start").count() >= served, "a {event} has no record");
        assert_eq!(BTreeSet::from_iter(&ended).len(), ended.len(), "a {event} was settled twice");
        assert_eq!(world.proxenos("spend --json").json()["held_usd"], "0.00");
        println!("{event}s: {served}");
    }
    assert!(provider.ledger() >= provider.bill());
    println!("paid tasks: {completed}");
    if minutes > 0 {
        assert_level(&samples);
    }
}

fn provider_calls(world: &World) -> usize {
    fs::read_to_string(world.path("../provider.log")).map_or(0, |log| log.lines().count())
}

/// What must level off, by name.
fn sample(trade: &Trade, worlds: [&World; 3]) -> Vec<(String, u64)> {
    let mut sample = Vec::new();
    for (name, pid) in trade.processes() {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let resident = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        sample.push((format!("{name}: memory in KiB"), resident.parse().unwrap()));
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        sample.push((format!("{name}: descriptors"), descriptors as u64));
    }
    let homes = [(0, "hub"), (0, "alice"), (0, "bob"), (1, "state"), (2, "state")];
    let sizes: Vec<_> =
        homes.iter().flat_map(|&(world, home)| scratch(&worlds[world].root.join(home))).collect();
    sample.push(("files beside the databases".into(), sizes.len() as u64));
    sample.push(("their size in KiB".into(), sizes.iter().sum::<u64>() >> 10));
    sample
}

/// The size of each entry but the databases, which keep every record by design.
fn scratch(directory: &Path) -> Vec<u64> {
    let mut sizes = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.path().extension() != Some("db".as_ref()) {
            sizes.extend(entry.metadata().map(|it| it.len()));
            sizes.extend(scratch(&entry.path()));
        }
    }
    sizes
}

/// The last third may be a fifth above the one before it. The first is for caches to fill.
fn assert_level(samples: &[Vec<(String, u64)>]) {
    let third = samples.len() / 3;
    let mut risen = Vec::new();
    for (place, (name, _)) in samples[0].iter().enumerate() {
        let [first, middle, last] = [0, 1, 2].map(|part| {
            let mut values: Vec<_> = samples[part * third..][..third].iter().map(|it| it[place].1).collect();
            *values.select_nth_unstable(third / 2).1
        });
        println!("{name}: {first}, {middle}, {last}");
        risen.extend((last > middle + middle / 5).then_some(name));
    }
    assert!(risen.is_empty(), "these still grow: {risen:?}");
}
