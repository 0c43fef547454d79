//! Time, memory and disk with a large store, and with a tenth of it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::rig::{DATA, Rig, seconds};
use super::worker::Setup;
use crate::compare::data::Data;
use crate::compare::figures::grouped;
use crate::compare::report::Report;
use crate::compare::report::Target::{AtMost, Under};
use crate::process::{self, Owned};

/// What still counts as linear. Equal runs have differed by this much.
const GROWTH: f64 = 1.25;

pub fn run(entries: usize, report: &mut Report) -> Result<()> {
    for (name, keys, is_strict) in [("parked", DATA.keys, false), ("held behind 1,000 keys", 1000, true)] {
        let mut fill_times = Vec::new();
        for records in [entries / 10, entries] {
            let rig = Rig::start(Data { records, keys, ..DATA }, Duration::ZERO)?;
            let name = format!("{} {name}", grouped(records as f64, 0));
            fill_times.push(measure(&rig, &Setup { is_strict, ..rig.setup() }, &name, report)?);
        }
        let growth = fill_times[1] / fill_times[0] / 10.0;
        report.target(&format!("Ten times as many {name}: time for each"), growth, AtMost(GROWTH));
    }
    Ok(())
}

/// Returns the seconds that the filling took.
fn measure(rig: &Rig, setup: &Setup, name: &str, report: &mut Report) -> Result<f64> {
    let worker = rig.run(setup)?;
    worker.wait_for(|status| status.counts.rebalances > 0)?;
    let filling = seconds(|| worker.wait_until_filled())?;
    report.figure(&format!("{name}: seconds to fill"), filling);
    report.target(&format!("{name}: peak MiB"), process::memory_mib(worker.id(), "VmHWM")?, Under(160.0));
    worker.stop()?;

    let data_bytes = rig.data.records * rig.data.value_bytes;
    report.target(
        &format!("{name}: disk / data"),
        bytes_in(&setup.store)? as f64 / data_bytes as f64,
        Under(1.5),
    );
    // The first opening after a run replays that run's log, and checks every row.
    for (which, command) in [("first", "stats"), ("second", "list")] {
        let took = seconds(|| ask(rig, command, &setup.store))?;
        report.target(&format!("{name}: seconds for a stopped store's {which} command"), took, AtMost(1.0));
    }
    Ok(filling)
}

/// Returns once `pawl dlq` has ended, or has printed a screenful.
fn ask(rig: &Rig, command: &str, store: &Path) -> Result<()> {
    let mut asking = Command::new(&rig.pawl);
    asking.args(["dlq", command, "--store"]).arg(store).stderr(Stdio::null());
    let mut child = Owned(asking.stdout(Stdio::piped()).spawn()?);
    let lines = BufReader::new(child.0.stdout.take().context("no output")?).lines().take(50).count();
    ensure!(child.0.wait()?.success() && lines > 1, "pawl dlq {command} failed");
    Ok(())
}

fn bytes_in(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(fs::metadata(path)?.len());
    }
    fs::read_dir(path)?.map(|file| bytes_in(&file?.path())).sum()
}
