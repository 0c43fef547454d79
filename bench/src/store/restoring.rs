//! From the start of a worker's process until a partition with many entries runs.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use pawl::status::PartitionState;

use super::rig::{DATA, Rig, seconds};
use super::worker::Setup;
use crate::compare::data::Data;
use crate::compare::report::{Report, Target};

pub fn run(entries: usize, report: &mut Report) -> Result<()> {
    for millis in [0, 20] {
        let data = Data { records: entries, keys: 1000, partitions: 1, ..DATA };
        let rig = Rig::start(data, Duration::from_millis(millis))?;
        let setup = Setup { is_strict: true, has_copy: true, ..rig.setup() };
        let mut restart = |name: &str, target| {
            let worker = rig.run(&setup)?;
            let took = seconds(|| {
                worker.wait_for(|status| {
                    status.partitions.iter().any(|partition| partition.state == PartitionState::Active)
                        && status.dead_letters.total() == entries as u64
                })
            })?;
            report.target(&format!("{millis} ms: seconds {name}"), took, Target::AtMost(target));
            anyhow::Ok(worker)
        };

        let worker = rig.run(&setup)?;
        worker.wait_until_filled()?;
        worker.stop()?;
        // Dropping a worker kills it.
        drop(restart("on the same disk, after a stop", 2.0)?);
        restart("on the same disk, after a kill", 2.0)?.stop()?;
        fs::remove_dir_all(&setup.store)?;
        restart("on a new disk", 10.0)?.stop()?;
    }
    Ok(())
}
