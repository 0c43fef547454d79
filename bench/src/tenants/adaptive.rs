//! A downstream whose capacity goes from 40 calls to 10, and then to 80.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use pawl::config::ConfigBuilder;
use pawl::{Failure, Message, Record, Worker, handler};

use super::stage::{Running, Stage, TOPIC};
use crate::compare::report::Report;
use crate::compare::report::Target::{AtLeast, AtMost};

const CAPACITIES: [usize; 3] = [40, 10, 80];
const CEILING: usize = 256;
const CALL: Duration = Duration::from_millis(50);
const PHASE: Duration = Duration::from_secs(20);
const FIXED_PHASE: Duration = Duration::from_secs(3);

/// What it does beyond its capacity.
#[derive(Clone, Copy, PartialEq)]
enum Overload {
    /// Each call slows in proportion, so the rate has a plateau.
    Slows,
    /// Each call slows by the square, so the rate falls.
    Thrashes,
    Refuses,
}

struct Downstream {
    overload: Overload,
    capacity: AtomicUsize,
    running: AtomicUsize,
    succeeded: AtomicUsize,
}

pub async fn run(report: &mut Report) -> Result<()> {
    let stage = Stage::start().await?;
    stage.send((0..100_000).map(|n: u32| Message::to(TOPIC).key(n.to_string()))).await?;
    for (name, overload) in
        [("Slows", Overload::Slows), ("Thrashes", Overload::Thrashes), ("Refuses", Overload::Refuses)]
    {
        let mut best = Vec::new();
        // No setting can do better than the capacity itself.
        for capacity in CAPACITIES {
            let (downstream, worker) =
                start(stage.config().concurrency(capacity), overload, capacity).await?;
            best.push(downstream.rate(capacity, FIXED_PHASE).await);
            worker.stop().await?;
        }
        let (downstream, worker) =
            start(stage.config().concurrency(CEILING).adaptive(true), overload, CAPACITIES[0]).await?;
        for (capacity, best) in CAPACITIES.into_iter().zip(best) {
            let rate = downstream.rate(capacity, PHASE).await;
            report.target(&format!("{name} at {capacity}: rate / best fixed"), rate / best, AtLeast(0.85));
            let limit = worker.status().await?.adaptive_limit.unwrap_or_default();
            report.target(
                &format!("{name} at {capacity}: last limit / capacity"),
                limit as f64 / capacity as f64,
                AtMost(2.0),
            );
        }
        report.target(&format!("{name}: parked"), worker.status().await?.counts.parked as f64, AtMost(10.0));
        worker.stop().await?;
    }
    Ok(())
}

/// Returns once calls succeed.
async fn start(
    config: ConfigBuilder,
    overload: Overload,
    capacity: usize,
) -> Result<(Arc<Downstream>, Running)> {
    let downstream =
        Arc::new(Downstream { overload, capacity: capacity.into(), running: 0.into(), succeeded: 0.into() });
    let handler = handler::with_state(downstream.clone(), Downstream::call);
    let worker = Running::start(Worker::new(config.build()?, handler)).await?;
    worker.wait_for(|status| status.counts.succeeded > 0).await?;
    Ok((downstream, worker))
}

impl Downstream {
    async fn rate(&self, capacity: usize, length: Duration) -> f64 {
        self.capacity.store(capacity, Relaxed);
        let before = self.succeeded.load(Relaxed);
        tokio::time::sleep(length).await;
        (self.succeeded.load(Relaxed) - before) as f64 / length.as_secs_f64()
    }

    async fn call(self: Arc<Self>, _: Record) -> Result<(), Failure> {
        let load =
            ((self.running.fetch_add(1, Relaxed) + 1) as f64 / self.capacity.load(Relaxed) as f64).max(1.0);
        let is_refused = self.overload == Overload::Refuses && load > 1.0;
        if !is_refused {
            let slowness = if self.overload == Overload::Thrashes { load * load } else { load };
            tokio::time::sleep(CALL.mul_f64(slowness * (0.9 + fastrand::f64() / 5.0))).await;
            self.succeeded.fetch_add(1, Relaxed);
        }
        self.running.fetch_sub(1, Relaxed);
        if is_refused { Err(Failure::retry("503")) } else { Ok(()) }
    }
}
