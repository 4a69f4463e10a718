//! One task between a requester and a provider, under thousands of seeded schedules of faults.
//!
//! The machine is the real one. [`disk`] stands for what the node stores, [`driver`] for what it does,
//! [`market`] for payments, and [`world`] for the network, the clocks and the people. `PROXENOS_SEED=7` traces one schedule, and
//! `PROXENOS_SCHEDULES` sets how many are tried.

mod disk;
mod driver;
mod invariants;
mod market;
mod plan;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use self::world::World;

const SCHEDULES: u64 = 4000;

/// What the schedules must reach between them, or the invariants would hold for want of trying.
const OUTCOMES: &[&str] = &[
    "completed OK",
    "failed FAILED skill_failed",
    "failed UNVERIFIED task_interrupted",
    "failed UNVERIFIED task_expired",
    "failed UNVERIFIED no_response",
    "failed UNVERIFIED files_too_large",
    "failed OK no_response",
    "canceled UNAVAILABLE task_canceled",
    "canceled UNVERIFIED task_canceled",
    "rejected UNAVAILABLE not_accepting",
    "rejected UNAVAILABLE operator_refused",
    "rejected UNAVAILABLE approval_timeout",
    "rejected UNAVAILABLE file_unavailable",
    "rejected UNAVAILABLE skill_unavailable",
    "a cancel overtook its request",
    "a refused request came again under a looser policy",
    "a dead provider was noticed",
    "idempotent work was repeated",
    "a skill had several turns",
    "an operator had several turns",
    "a receipt left a message out",
    "rejected UNAVAILABLE payment_refused",
    "rejected UNAVAILABLE insufficient_funds",
    "rejected UNAVAILABLE payment_expired",
    "an escrow was captured, done: true",
    "an escrow was released, done: true",
    "an escrow was released, done: false",
];

#[test]
fn every_schedule_keeps_the_invariants() {
    if let Some(seed) = setting("PROXENOS_SEED") {
        return drop(World::new(seed, true).run());
    }
    let mut counts = BTreeMap::<String, u32>::new();
    for seed in 0..setting("PROXENOS_SCHEDULES").unwrap_or(SCHEDULES) {
        let outcomes = catch_unwind(|| World::new(seed, false).run()).unwrap_or_else(|_| {
            let _ = catch_unwind(|| World::new(seed, true).run());
            panic!("the schedule above failed; run it alone with PROXENOS_SEED={seed}")
        });
        outcomes.into_iter().for_each(|outcome| *counts.entry(outcome).or_default() += 1);
    }
    println!("{counts:#?}");
    let missed: Vec<_> = OUTCOMES.iter().filter(|&&outcome| !counts.contains_key(outcome)).collect();
    assert!(missed.is_empty(), "no schedule reached {missed:?}");
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}
