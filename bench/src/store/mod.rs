//! What the dead-letter store costs: to fill, to drain, to restore, and to hold a million entries.

mod draining;
mod filling;
mod raw_sled;
mod restoring;
mod rig;
mod size;
mod worker;

use anyhow::Result;

pub use self::filling::{RECORDS as RATE_RECORDS, run as rate};
use self::rig::Cost;
use crate::compare::report::Report;

#[derive(Debug, clap::Subcommand)]
pub enum Benchmark {
    /// Every record parked or held, beside raw sled with as many syncs
    Rate {
        /// How many records of 1 KiB
        #[arg(long, default_value_t = RATE_RECORDS)]
        records: usize,
        /// How often each contender runs
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        rounds: u8,
    },
    /// One key's backlog drains, with the topic copy, beside the rate of its fresh records
    Drain {
        /// How many held records of 1 KiB
        #[arg(long, default_value_t = 50_000)]
        records: usize,
    },
    /// The time until a partition with many entries runs, on the same disk and on a new one
    Restore {
        /// How many entries of 1 KiB
        #[arg(long, default_value_t = 200_000)]
        entries: usize,
    },
    /// Time, memory and disk with a large store, and with a tenth of it
    Size {
        /// How many entries of 1 KiB
        #[arg(long, default_value_t = 1_000_000)]
        entries: usize,
    },
    /// The worker of the others
    #[command(hide = true)]
    Worker { setup: String },
    /// Fills a database of sled, and prints what that cost
    #[command(hide = true)]
    RawSled(raw_sled::Args),
}

/// Prints the figures, and fails if one misses its target.
pub fn run(benchmark: Benchmark) -> Result<()> {
    let mut report = Report::new();
    let ran = match benchmark {
        Benchmark::Rate { records, rounds } => rate(records, rounds, &mut report),
        Benchmark::Drain { records } => draining::run(records, &mut report),
        Benchmark::Restore { entries } => restoring::run(entries, &mut report),
        Benchmark::Size { entries } => size::run(entries, &mut report),
        Benchmark::Worker { setup } => return worker::run(&serde_json::from_str(&setup)?),
        Benchmark::RawSled(args) => {
            let cost = Cost::of(std::process::id(), || raw_sled::fill(&args).map(std::mem::forget))?;
            return Ok(serde_json::to_writer(std::io::stdout(), &cost)?);
        }
    };
    ran.and(report.print())
}
