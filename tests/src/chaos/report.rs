//! What a chaos run came to.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::Fault;
use crate::{Ending, Event, History, Outcome, Promise};

const OBJECTIONS_SHOWN: usize = 10;

/// The figures of a chaos run. `Display` gives them as a table.
#[derive(Clone, Debug)]
pub struct Report {
    /// Records that never succeeded, and that no operator discarded.
    pub lost: usize,
    /// Records that an operator discarded.
    pub discarded: usize,
    /// Records that succeeded more than once.
    pub repeated: usize,
    /// Records that were in a store.
    pub parked: usize,
    /// How many faults of each kind there were.
    pub faults: BTreeMap<Fault, usize>,
    /// How many of them landed while records were unfinished.
    pub faults_under_load: usize,
    objections: [(Promise, Vec<String>); 6],
    seed: u64,
    records: usize,
    runs: usize,
    /// The runs that were neither killed nor disturbed, and so have no excuse for a repeat.
    clean_runs: usize,
    elapsed: Duration,
}

impl Report {
    /// `landed` has each fault, and how many records were unfinished when it came.
    pub(super) fn new(seed: u64, history: &History, landed: &[(Fault, usize)], elapsed: Duration) -> Self {
        let mut successes = vec![0_u32; history.records.len()];
        for event in &history.events {
            if let Event::End(call, Outcome::Succeeded) = event {
                successes[call.record] += 1;
            }
        }
        let discarded = &history.commands.discarded;
        let mut faults = BTreeMap::new();
        landed.iter().for_each(|&(fault, _)| *faults.entry(fault).or_default() += 1);
        Self {
            lost: (0..successes.len())
                .filter(|serial| successes[*serial] == 0 && !discarded.contains_key(serial))
                .count(),
            discarded: discarded.len(),
            repeated: successes.iter().filter(|&&count| count > 1).count(),
            parked: history.ever_parked().into_iter().filter(|&parked| parked).count(),
            faults,
            faults_under_load: landed.iter().filter(|&&(_, unfinished)| unfinished > 0).count(),
            objections: Promise::ALL.map(|promise| (promise, promise.objections(history))),
            seed,
            records: history.records.len(),
            runs: history.runs.len(),
            clean_runs: history
                .runs
                .iter()
                .filter(|it| !it.disturbed && it.ending == Ending::Stopped)
                .count(),
            elapsed,
        }
    }

    /// Whether no record is lost and no checker objects.
    pub fn passed(&self) -> bool {
        self.lost == 0 && self.objections.iter().all(|(_, objections)| objections.is_empty())
    }

    fn out_of_order(&self) -> usize {
        self.objections
            .iter()
            .filter(|(promise, _)| *promise == Promise::Order)
            .map(|(_, all)| all.len())
            .sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {}, {:.0?}", self.seed, self.elapsed)?;
        let mut row = |name: &str, count: usize| writeln!(f, "{name:<38}{count:>9}");
        row("records", self.records)?;
        row("  lost", self.lost)?;
        row("  out of order", self.out_of_order())?;
        row("  repeated", self.repeated)?;
        row("  parked or held", self.parked)?;
        row("  discarded by an operator", self.discarded)?;
        row("worker processes", self.runs)?;
        row("  never killed or disturbed", self.clean_runs)?;
        row("faults", self.faults.values().sum())?;
        row("  with records unfinished", self.faults_under_load)?;
        self.faults.iter().try_for_each(|(fault, &count)| row(&format!("  {fault}"), count))?;
        for (promise, objections) in &self.objections {
            match objections.len() {
                0 => writeln!(f, "{promise:?} is kept")?,
                count => writeln!(f, "{promise:?} is BROKEN {count} times")?,
            }
            objections
                .iter()
                .take(OBJECTIONS_SHOWN)
                .try_for_each(|objection| writeln!(f, "  {objection}"))?;
        }
        Ok(())
    }
}
