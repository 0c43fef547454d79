//! Every record is parked or held, beside raw sled with as many syncs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::rig::{Cost, DATA, Rig, own_command};
use super::worker::Setup;
use crate::compare::data::Data;
use crate::compare::figures::{describe, grouped, median};
use crate::compare::report::{Report, Target};
use crate::process::output_of;

pub const RECORDS: usize = 200_000;

pub fn run(records: usize, rounds: u8, report: &mut Report) -> Result<()> {
    for (name, keys, is_strict) in [
        ("Every record parked", DATA.keys, false),
        ("Held behind 1 key", 1, true),
        ("Held behind 1,000 keys", 1000, true),
    ] {
        let rig = Rig::start(Data { records, keys, ..DATA }, Duration::ZERO)?;
        let (mut costs, mut shares) = ([const { Vec::new() }; 2], Vec::new());
        for _ in 0..rounds {
            let setup = Setup { is_strict, ..rig.setup() };
            let worker = rig.run(&setup)?;
            worker.wait_for(|status| status.counts.rebalances > 0)?;
            let mut syncs = BTreeMap::new();
            costs[0].push(Cost::of(worker.id(), || {
                worker.wait_for(|status| {
                    syncs.extend(syncs_of_indexes(&setup.store));
                    worker.is_filled(status)
                })
            })?);
            worker.stop()?;
            let share = records.div_ceil(syncs.values().sum::<u64>() as usize);
            costs[1].push(cost_of_raw_sled(&setup.store.join("raw"), records, share)?);
            shares.push(share as f64);
            fs::remove_dir_all(setup.store)?;
        }
        let rate = |cost: &Cost| records as f64 / cost.seconds;
        let cpu = |cost: &Cost| cost.cpu.as_secs_f64() * 1e6 / records as f64;
        for (contender, costs) in ["Pawl", "Raw sled"].into_iter().zip(&costs) {
            report.parking([
                name.into(),
                contender.into(),
                describe(0, costs.iter().map(rate)),
                describe(1, costs.iter().map(cpu)),
                grouped(median(shares.iter().copied()), 0),
            ]);
        }
        let [pawl, raw] = costs.map(|costs| median(costs.iter().map(rate)));
        report.target(&format!("{name}: rate / raw sled"), pawl / raw, Target::AtLeast(0.5));
    }
    Ok(())
}

/// A rewritten index counts its syncs anew, and the old one is deleted. So they are read while the store fills.
fn syncs_of_indexes(store: &Path) -> impl Iterator<Item = (PathBuf, u64)> {
    fs::read_dir(store).into_iter().flatten().flatten().filter_map(|index| {
        let seal = fs::read(index.path().join("seal")).ok()?;
        Some((index.path(), u64::from_be_bytes(*seal.first_chunk()?)))
    })
}

/// In a process of its own, since sled is half as fast on the heap that an earlier run has left.
fn cost_of_raw_sled(path: &Path, records: usize, between_syncs: usize) -> Result<Cost> {
    let counts = [records, between_syncs].map(|count| count.to_string());
    Ok(serde_json::from_str(&output_of(own_command("raw-sled")?.arg(path).args(counts))?)?)
}
