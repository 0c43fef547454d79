//! The seeded simulation: several workers, each the real session and the real keeper, on a virtual clock.
//!
//! A seed draws a [`plan`]. The [`world`] runs it: faults first, then calm, and then everything must get done.
//! A [`worker`] carries out their actions, with a model [`pool`] and consumer, against models of
//! Kafka's [`log`], [`group`] and [`copy`] topic. What happens goes into a [`history`] outside the workers,
//! which is held against the six [`promises`].
//!
//! `PAWL_SEEDS=0..10000` chooses the seeds. A single seed, as in `PAWL_SEEDS=17`, also prints its history.

mod copy;
mod group;
mod history;
mod log;
mod outside;
mod plan;
mod pool;
mod promises;
mod worker;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic;

pub(crate) use self::copy::CopyLog;
use self::history::{History, Rare};
use self::plan::Plan;
use self::world::World;
use crate::engine::Settings;

/// With this many seeds, each rare path must have been taken.
const DEFAULT_SEEDS: u64 = 500;

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = seeds();
    let (mut reached, mut failures) = (BTreeMap::<Rare, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        match check(seed, seeds.end - seeds.start == 1) {
            Ok(history) => history.rare.iter().for_each(|(&path, n)| *reached.entry(path).or_default() += n),
            Err(broken) => failures.push(format!(
                "seed {seed}: {broken}\n  PAWL_SEEDS={seed} cargo test -p pawl-kafka --lib every_seed"
            )),
        }
    }
    println!("seeds {seeds:?} reached {reached:?}");
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    if seeds.end - seeds.start >= DEFAULT_SEEDS {
        let missed: Vec<_> = Rare::ALL.iter().filter(|path| !reached.contains_key(path)).collect();
        assert!(missed.is_empty(), "no seed reached {missed:?}");
    }
}

/// In each, a tenant's breaker is open, and all that it has left is a record that waits for room in a full store.
#[test]
fn a_tenant_with_nothing_to_probe_with_is_tried_again() {
    for seed in [1640, 2722] {
        assert_eq!(check(seed, false).err().map(|broken| broken.to_string()), None, "seed {seed}");
    }
}

#[test]
fn seeds_beyond_the_default_ones_that_have_found_faults() {
    for (seed, fault) in [
        (7468, "a key's later entry leaves the store before a commit has its earlier record"),
        (12794, "a batch that has timed out is split while its tenant has asked for quiet"),
        (3530, "a replay that a drain has cut short starts again after its partition has left"),
        (33994, "records that have failed once fill a partition's share while their tenant hangs"),
    ] {
        assert_eq!(check(seed, false).err(), None, "seed {seed}: {fault}");
    }
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    for seed in 0..10 {
        let [first, second] = [(); 2].map(|()| World::new(Plan::draw(seed)).run().facts);
        assert!(first == second, "seed {seed}");
    }
}

#[test]
fn without_tenants_the_same_troubles_break_the_promise_of_fairness() {
    let seeds = Vec::from_iter((0..100).filter(|&seed| Plan::draw(seed).is_neighbourly));
    let is_unfair = |&&seed: &&u64| {
        let mut plan = Plan::draw(seed);
        plan.settings = Settings { tenants: None, defers: false, ..plan.settings };
        promises::check_all(&World::new(plan).run()).is_err_and(|broken| broken.starts_with("Fair"))
    };
    assert!(seeds.iter().filter(is_unfair).count() > seeds.len() / 2);
}

fn check(seed: u64, verbose: bool) -> Result<History, String> {
    let plan = Plan::draw(seed);
    if verbose {
        println!("{plan:?}");
    }
    let history = panic::catch_unwind(|| World::new(Plan { verbose, ..plan }).run());
    let history = history.map_err(|_| "a worker panicked")?;
    promises::check_all(&history).map(|()| history)
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("PAWL_SEEDS") else { return 0..DEFAULT_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("PAWL_SEEDS is a seed, or a range such as 0..500");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}
