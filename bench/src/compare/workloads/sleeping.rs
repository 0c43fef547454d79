//! Handlers that sleep, as if they called another service.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::compare::arena::Arena;
use crate::compare::case::Case;
use crate::compare::contender::Contender::{ParallelConsumer, RustStream, SpawnPerRecord};
use crate::compare::data::Data;
use crate::compare::figures::grouped;
use crate::compare::report::Report;
use crate::compare::report::Target::AtLeast;
use crate::contend::Sleep;

pub fn slow(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let sleep = measure_sleep(10)?;
    for (calls, records) in [(1_000, 600_000), (5_000, 2_000_000), (10_000, 2_000_000)] {
        let name = format!("10 ms handler, {} calls", grouped(calls as f64, 0));
        let mut case =
            Case::new(name, Data { records, ..Data::USUAL }, &[SpawnPerRecord, RustStream, ParallelConsumer]);
        case.run.concurrency = calls;
        case.run.sleeps = vec![sleep];
        let standings = arena.compare(case)?;
        report.throughput(&standings);
        report.rate_target(&standings, SpawnPerRecord, AtLeast(1.0));
        report.rate_target(&standings, RustStream, AtLeast(1.0));
        report.rate_target(&standings, ParallelConsumer, AtLeast(0.98));
    }
    Ok(())
}

pub fn keys(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let sleeps = (0..=5).map(measure_sleep).collect::<Result<Vec<_>>>()?;
    for (keys, records) in [(1, 1_500), (10, 12_000), (100, 24_000), (1_000, 24_000), (10_000, 24_000)] {
        let name =
            format!("One partition, {} key{}", grouped(keys as f64, 0), if keys == 1 { "" } else { "s" });
        let mut case =
            Case::new(name, Data { records, keys, partitions: 1, ..Data::USUAL }, &[ParallelConsumer]);
        case.run.concurrency = 16;
        case.run.sleeps = sleeps.clone();
        let standings = arena.compare(case)?;
        report.throughput(&standings);
        report.rate_target(&standings, ParallelConsumer, AtLeast(0.98));
    }
    Ok(())
}

pub fn skew(arena: &mut Arena, report: &mut Report) -> Result<()> {
    let sleep = measure_sleep(1)?;
    let sleeping = |name: &str, data| {
        let mut case = Case::new(name, data, &[]);
        case.run.sleeps = vec![sleep];
        case
    };

    let zipf = Data { records: 30_000, zipf: true, ..Data::USUAL };
    let standings = arena.compare(Case { measured: (0.0, 1.0), ..sleeping("1 ms, Zipf keys", zipf) })?;
    report.throughput(&standings);
    let ceiling = 1e9 / (zipf.hottest_share() * sleep.measured_nanos as f64);
    report.pawl_target(
        &standings,
        "rate / hottest key's ceiling",
        |pawl| pawl.rate() / ceiling,
        AtLeast(0.9),
    );

    let even = Data { records: 150_000, ..Data::USUAL };
    let mut failing = sleeping("1 ms, 1% fail once", even);
    failing.run.fail_every = Some(100);
    let [healthy, failing] = arena.in_turn([sleeping("1 ms, even keys", even), failing])?;
    report.throughput(&healthy);
    report.throughput(&failing);
    if let Some(healthy) = healthy.pawl() {
        report.pawl_target(&failing, "rate / no failures", |pawl| pawl.rate() / healthy.rate(), AtLeast(0.9));
    }
    Ok(())
}

/// How long tokio really sleeps, when it has nothing else to do.
pub fn measure_sleep(asked_millis: u64) -> Result<Sleep> {
    const SLEEPS: u32 = 100;
    let measure = async move {
        let start = Instant::now();
        for _ in (0..SLEEPS).filter(|_| asked_millis > 0) {
            tokio::time::sleep(Duration::from_millis(asked_millis)).await;
        }
        Sleep { asked_millis, measured_nanos: (start.elapsed() / SLEEPS).as_nanos() as u64 }
    };
    let runtime = tokio::runtime::Runtime::new()?;
    Ok(runtime.block_on(runtime.spawn(measure))?)
}
