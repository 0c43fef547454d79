//! 1,000 partitions behind, 50 ms away, each with four batches of 1 MB: none may go long without a call.

use std::time::Duration;

use anyhow::Result;

use super::sleeping::measure_sleep;
use crate::compare::arena::Arena;
use crate::compare::case::{Case, Route};
use crate::compare::contender::Contender::DefaultLoop;
use crate::compare::data::{Data, FULL_BATCH_RECORDS, Layout};
use crate::compare::figures::Figures;
use crate::compare::report::Report;
use crate::compare::report::Target::AtMost;

const DATA: Data = Data {
    records: 1_000 * 4 * FULL_BATCH_RECORDS,
    partitions: 1_000,
    value_bytes: 1_000,
    layout: Layout::FullBatches,
    ..Data::USUAL
};

pub fn run(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let empty = Case::new("1,000 behind, empty handler", DATA, &[DefaultLoop]);
    let mut slow = Case::new("1,000 behind, 10 ms handler", DATA, &[]);
    slow.run.sleeps = vec![measure_sleep(10)?];
    slow.run.limit_seconds = Some(30);
    slow.measured = (0.0, 1.0);

    for mut case in [empty, slow] {
        case.route = Route::Distant(Duration::from_millis(50));
        case.run.time_waits = true;
        let standings = arena.compare(case)?;
        report.throughput(&standings);
        report.waiting(&standings);
        let wait = |pawl: &Figures| pawl.median(|sample| sample.outcome.longest_wait_seconds);
        report.pawl_target(&standings, "longest wait, s", wait, AtMost(15.0));
    }
    Ok(())
}
