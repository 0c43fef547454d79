//! A broker some milliseconds away: records of 1 KB.

use std::time::Duration;

use anyhow::Result;

use super::sleeping::measure_sleep;
use crate::compare::arena::Arena;
use crate::compare::case::{Case, Route};
use crate::compare::contender::Contender::{BareLoop, DefaultLoop, RustStream, SpawnPerRecord};
use crate::compare::data::{Data, Layout};
use crate::compare::report::Report;
use crate::compare::report::Target::{AtLeast, Over};

const ROUND_TRIP_MILLIS: [u64; 3] = [2, 10, 50];

/// A backlog for each round trip, which lasts the fastest about 3 s. Equal backlogs share a topic.
const SHAPES: [(&str, u32, Layout, [usize; 3]); 4] = [
    ("1 partition", 1, Layout::ByKey, [800_000, 800_000, 250_000]),
    ("8 partitions", 8, Layout::ByKey, [1_200_000; 3]),
    ("300 partitions", 300, Layout::ByKey, [1_200_000; 3]),
    ("one busy among 8", 8, Layout::OneBusy, [800_000, 800_000, 250_000]),
];

pub fn run(arena: &mut Arena, report: &mut Report) -> Result<()> {
    for (shape, partitions, layout, backlogs) in SHAPES {
        for (millis, records) in ROUND_TRIP_MILLIS.into_iter().zip(backlogs) {
            let data = Data { records, partitions, layout, value_bytes: 1_000, ..Data::USUAL };
            let mut case =
                Case::new(format!("{millis} ms away, {shape}"), data, &[DefaultLoop, BareLoop, RustStream]);
            case.route = Route::Distant(Duration::from_millis(millis));
            let standings = arena.compare(case)?;
            report.throughput(&standings);
            report.rate_target(&standings, DefaultLoop, AtLeast(0.9));
            report.rate_target(&standings, BareLoop, AtLeast(0.9));
            report.rate_target(&standings, RustStream, Over(1.0));
        }
    }
    sleeping(arena, report)
}

/// The handlers are the limit here, so any loss is time in which they had no records.
fn sleeping(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let data = Data { records: 250_000, partitions: 1, value_bytes: 1_000, ..Data::USUAL };
    let mut case = Case::new("50 ms away, 1 ms handler", data, &[SpawnPerRecord]);
    case.route = Route::Distant(Duration::from_millis(50));
    case.run.sleeps = vec![measure_sleep(1)?];
    let standings = arena.compare(case)?;
    report.throughput(&standings);
    report.rate_target(&standings, SpawnPerRecord, AtLeast(0.9));
    Ok(())
}
