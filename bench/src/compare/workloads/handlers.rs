//! Quick handlers on loopback, where the CPU is the limit.

use anyhow::Result;

use crate::compare::arena::Arena;
use crate::compare::case::Case;
use crate::compare::contender::Contender::{BareLoop, ParallelConsumer, RustStream, SpawnPerRecord};
use crate::compare::data::{Content, Data, Layout};
use crate::compare::report::Report;
use crate::compare::report::Target::{AtLeast, AtMost};
use crate::contend::{HEADER_BYTES, ORDER, Work};

const MANY: Data = Data { records: 4_000_000, ..Data::USUAL };
const ORDERS: Data =
    Data { records: 3_000_000, content: Content::Json, value_bytes: HEADER_BYTES + ORDER.len(), ..MANY };

pub fn run(arena: &mut Arena, report: &mut Report) -> Result<()> {
    empty(arena, report)?;
    for (name, data, work, share_of_loop) in [
        ("JSON", ORDERS, Work::Json, Some(1.2)),
        ("One await", MANY, Work::Await, Some(0.75)),
        ("Filter, 5% await", MANY, Work::Filter, None),
        ("Loopback, one busy among 8", Data { layout: Layout::OneBusy, ..MANY }, Work::Empty, Some(0.8)),
    ] {
        let mut case = Case::new(name, data, &[BareLoop, SpawnPerRecord, RustStream]);
        case.run.work = work;
        let standings = arena.compare(case)?;
        report.throughput(&standings);
        if let Some(share) = share_of_loop {
            report.rate_target(&standings, BareLoop, AtLeast(share));
            report.rate_target(&standings, RustStream, AtLeast(1.3));
        }
    }
    Ok(())
}

fn empty(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let case = Case::new("Empty handler", MANY, &[BareLoop, SpawnPerRecord, RustStream, ParallelConsumer]);
    let standings = arena.compare(case)?;
    report.throughput(&standings);
    report.rate_target(&standings, ParallelConsumer, AtLeast(4.0));
    if let Some(peer) = standings.of(ParallelConsumer) {
        report.pawl_target(
            &standings,
            "CPU / Parallel Consumer",
            |pawl| pawl.cpu_micros() / peer.cpu_micros(),
            AtMost(0.2),
        );
        report.pawl_target(
            &standings,
            "memory / Parallel Consumer",
            |pawl| pawl.peak_mib() / peer.peak_mib(),
            AtMost(0.2),
        );
    }
    Ok(())
}
