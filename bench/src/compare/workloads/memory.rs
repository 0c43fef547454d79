//! Peak memory, on backlogs that would fill any buffer and on ten times those.

use anyhow::Result;

use crate::compare::arena::Arena;
use crate::compare::case::Case;
use crate::compare::data::{Content, Data};
use crate::compare::figures::Figures;
use crate::compare::report::Report;
use crate::compare::report::Target::{AtMost, Under};

const USUAL: Data = Data { records: 1_000_000, ..Data::USUAL };
const WIDE: Data = Data { records: 2_000_000, partitions: 1_000, ..Data::USUAL };
const LARGE: Data = Data {
    records: 1_800,
    partitions: 90,
    value_bytes: 900 << 10,
    content: Content::Compressed,
    ..Data::USUAL
};

/// What still counts as flat. The peaks of equal runs have differed by this much.
const GROWTH: f64 = 1.25;

pub fn run(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let usual = measure(arena, report, Case::new("8 partitions", USUAL, &[]))?;
    let wide = measure(arena, report, Case::new("1,000 partitions", WIDE, &[]))?;
    if let [Some(short), Some(long)] = usual {
        report.target("Ten times the backlog: CPU / short backlog", long / short, AtMost(1.2));
    }
    if let ([_, Some(usual)], [_, Some(wide)]) = (usual, wide) {
        report.target("1,000 partitions: CPU / 8 partitions", wide / usual, AtMost(1.2));
    }
    for case in [
        Case::new("900 KiB records, 90 partitions", LARGE, &[]),
        stalled("Stalled, one key", Data { keys: 1, partitions: 1, ..USUAL }, 3),
        stalled("Stalled, 1,000 partitions, compressed", Data { content: Content::Compressed, ..WIDE }, 5),
        stalled("Stalled, 900 KiB records", LARGE, 5),
        one_stuck(),
    ] {
        measure(arena, report, case)?;
    }
    Ok(())
}

fn stalled(name: &str, data: Data, seconds: u64) -> Case {
    let mut case = Case::new(name, data, &[]);
    case.run.stall_seconds = seconds;
    case
}

/// The keys are few, so that the stuck calls leave most of the concurrency to the other partitions. The clock
/// stops before those run dry, so the rate is theirs.
fn one_stuck() -> Case {
    let mut case = stalled("One stuck partition among 4", Data { partitions: 4, keys: 64, ..USUAL }, 10);
    case.run.stalled_partition = Some(0);
    case.measured = (0.1, 0.6);
    case
}

/// Runs a case at both backlogs, and gives Pawl's CPU time for a record at each.
fn measure(arena: &mut Arena, report: &mut Report, case: Case) -> Result<[Option<f64>; 2]> {
    let cases = [1, 10].map(|times| Case {
        name: format!("{}, backlog x{times}", case.name),
        data: Data { records: case.data.records * times, ..case.data },
        ..case.clone()
    });
    let [short, long] = arena.in_turn(cases)?;
    for standings in [&short, &long] {
        report.throughput(standings);
        let highest = |pawl: &Figures| pawl.highest(|sample| sample.peak_mib);
        report.pawl_target(standings, "highest peak, MiB", highest, Under(256.0));
    }
    if let Some(short) = short.pawl() {
        report.pawl_target(
            &long,
            "peak / that of x1",
            |pawl| pawl.peak_mib() / short.peak_mib(),
            AtMost(GROWTH),
        );
    }
    Ok([short, long].map(|standings| standings.pawl().map(Figures::cpu_micros)))
}
