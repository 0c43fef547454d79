//! A healthy worker on a backlog, with and without tenants.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use pawl::config::Field;
use pawl::{Config, Message, Record, Worker, handler};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::stage::{Stage, TOPIC};
use crate::compare::figures::median;
use crate::compare::report::Report;
use crate::compare::report::Target::{AtLeast, AtMost};
use crate::process;

const RECORDS: u64 = 1_200_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Call {
    Empty,
    OneAwait,
    Millis(u64),
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    brokers: String,
    group: String,
    store: PathBuf,
    /// The header that names the tenant.
    tenants: Option<String>,
    call: Call,
    concurrency: usize,
    records: u64,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    rate: f64,
    peak_mib: f64,
}

pub async fn run(rounds: u8, report: &mut Report) -> Result<()> {
    let stage = Stage::start().await?;
    let message = |n: u64| {
        let message = Message::to(TOPIC).key((n % 100_000).to_string()).value([0; 100]);
        message
            .header("few", format!("tenant-{}", n % 100))
            .header("many", format!("tenant-{}", n % 1_000_000))
    };
    stage.send((0..RECORDS).map(message)).await?;
    for (name, call, concurrency, records) in [
        ("Empty handler", Call::Empty, 64, RECORDS),
        ("One await", Call::OneAwait, 64, RECORDS),
        ("1 ms", Call::Millis(1), 64, 100_000),
        ("10 ms, 1,000 calls", Call::Millis(10), 1000, 300_000),
    ] {
        let mut outcomes = [const { Vec::new() }; 3];
        let kinds = if matches!(call, Call::OneAwait) { 3 } else { 2 };
        for (kind, tenants) in
            (0..rounds).flat_map(|_| [None, Some("few"), Some("many")].into_iter().enumerate().take(kinds))
        {
            let Config { brokers, group, dead_letters, .. } = stage.config().build()?;
            let tenants = tenants.map(Into::into);
            let setup =
                Setup { brokers, group, store: dead_letters.path, tenants, call, concurrency, records };
            let mut worker = Command::new(std::env::current_exe()?);
            let printed =
                process::output_of(worker.args(["tenants", "worker", &serde_json::to_string(&setup)?]))?;
            outcomes[kind].push(serde_json::from_str::<Outcome>(&printed)?);
        }
        let rate = |kind: usize| median(outcomes[kind].iter().map(|outcome| outcome.rate));
        let peak = |kind: usize| median(outcomes[kind].iter().map(|outcome| outcome.peak_mib));
        report.figure(&format!("{name}: records a second with no tenants"), rate(0));
        report.target(
            &format!("{name}: rate with 100 tenants / with none"),
            rate(1) / rate(0),
            AtLeast(0.85),
        );
        if kinds == 3 {
            report.figure(&format!("{name}: rate with 1,000,000 tenants / with none"), rate(2) / rate(0));
            report.figure(&format!("{name}: peak MiB with 100 tenants"), peak(1));
            report.target(&format!("{name}: MiB more with 1,000,000"), peak(2) - peak(1), AtMost(32.0));
        }
    }
    Ok(())
}

/// Prints the rate of all but the first fifth of the records.
pub async fn work(setup: Setup) -> Result<()> {
    let Setup { call, records, .. } = setup;
    let config = Config::builder()
        .brokers(setup.brokers)
        .group(setup.group)
        .topics([TOPIC])
        .concurrency(setup.concurrency);
    let mut config = config.dead_letters_path(setup.store).single_worker(true).build()?;
    config.tenants.from = setup.tenants.map(Field::Header);
    let (mark, mut marks) = mpsc::unbounded_channel();
    let handler =
        handler::with_state(Arc::new((AtomicU64::new(0), mark)), move |state, _: Record| async move {
            match call {
                Call::Empty => {}
                Call::OneAwait => tokio::task::yield_now().await,
                Call::Millis(millis) => tokio::time::sleep(Duration::from_millis(millis)).await,
            }
            let done = state.0.fetch_add(1, Ordering::Relaxed) + 1;
            if done == records / 5 || done == records {
                state.1.send(Instant::now())?;
            }
            Ok(())
        });
    let mut times = Vec::new();
    let both_marks = async { while times.len() < 2 && marks.recv_many(&mut times, 1).await > 0 {} };
    Worker::new(config, handler).run_until(both_marks).await?;
    let rate = (records - records / 5) as f64 / (times[1] - times[0]).as_secs_f64();
    let outcome = Outcome { rate, peak_mib: process::memory_mib(std::process::id(), "VmHWM")? };
    Ok(serde_json::to_writer(std::io::stdout(), &outcome)?)
}
