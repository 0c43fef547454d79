//! Pawl beside the loops that people write by hand and other frameworks, on one broker and the same data.

mod arena;
mod broker;
mod case;
mod chart;
mod contender;
pub mod data;
pub mod figures;
mod heat;
mod programs;
pub mod report;
mod tap;
mod workloads;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::arena::Arena;
use self::broker::Kafka;
use self::contender::Contender;
use self::report::Report;
use self::workloads::Workload;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// [default: all]
    workloads: Vec<Workload>,
    #[arg(long, default_value = "apache")]
    kafka: Kafka,
    /// How often each contender runs each case
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Run only the cases whose name contains this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Run only these contenders [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Another build of pawl-bench, whose Pawl is one more contender
    #[arg(long, value_name = "FILE")]
    pawl: Option<PathBuf>,
    /// Keep the broker and its topics in this directory, and use those that are there
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Divide every backlog by this, to try the benchmark itself; the figures then mean nothing
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shrink: u16,
    /// Where to write an SVG chart of the last case with several contenders
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Args {
    fn wants(&self, case: &str) -> bool {
        self.only.as_ref().is_none_or(|text| case.contains(text))
    }
}

/// Prints the figures, and fails if one misses its target.
pub fn run(args: Args) -> Result<()> {
    let mut arena = Arena::start(&args)?;
    let mut report = Report::new();
    let workloads = if args.workloads.is_empty() { Workload::value_variants() } else { &args.workloads };
    let ran = workloads.iter().try_for_each(|workload| workload.run(&mut arena, &mut report));
    // A workload that fails must not take the earlier ones' figures with it.
    ran.and(report.print())?;
    ensure!(!report.is_empty(), "no case fits --only and --contenders");
    Ok(())
}
