//! A worker that keeps up, and one that has nothing to do.

use anyhow::Result;

use crate::compare::arena::Arena;
use crate::compare::case::{Case, Route};
use crate::compare::contender::Contender::BareLoop;
use crate::compare::data::Data;
use crate::compare::figures::Figures;
use crate::compare::report::Report;
use crate::compare::report::Target::AtMost;

const LIVE: Data = Data { records: 8_000, live: Some(1_000), ..Data::USUAL };

pub fn run(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let [live] = arena.in_turn([Case::new("1,000 records/s", LIVE, &[BareLoop])])?;
    report.latency(&live);
    if let Some(bare) = live.of(BareLoop) {
        let above = |pawl: &Figures| pawl.p99_millis() - bare.p99_millis();
        report.pawl_target(&live, "p99 above the loop's, ms", above, AtMost(1.0));
    }

    // A case of its own, since the tap would add to the latency.
    let mut case = Case::new("Idle", Data { records: 2_000, ..LIVE }, &[]);
    case.route = Route::Tapped;
    case.run.idle_seconds = 2;
    let [idle] = arena.in_turn([case])?;
    report.idle(&idle);
    let cpu = |pawl: &Figures| pawl.median(|sample| sample.outcome.idle_cores * 100.0);
    report.pawl_target(&idle, "% of a core", cpu, AtMost(1.0));
    report.pawl_target(
        &idle,
        "fetches a second",
        |pawl| pawl.median(|sample| sample.idle_fetches),
        AtMost(4.0),
    );
    Ok(())
}
