//! Pawl with its default settings: key order, commits, time-outs and metrics.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use pawl::{Config, Failure, Handler, Record, Worker};
use tokio::time::Instant;

use super::shared::{Run, Tally, number};

struct Calls {
    run: &'static Run,
    tally: &'static Tally,
    stalled_until: OnceLock<Instant>,
}

#[pawl::async_trait]
impl Handler for Calls {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        let value = record.value().unwrap_or_default();
        if self.run.stall_seconds > 0
            && self.run.stalled_partition.is_none_or(|stalled| stalled == record.partition())
        {
            let until = *self
                .stalled_until
                .get_or_init(|| Instant::now() + Duration::from_secs(self.run.stall_seconds));
            if Instant::now() < until {
                tokio::time::sleep_until(until).await;
            }
        }
        self.run.work.perform(value).await;
        if let Some(sleep) = self.run.sleep_for(value) {
            tokio::time::sleep(sleep).await;
        }
        if self.run.fail_every.is_some_and(|every| number(value).is_multiple_of(every))
            && record.attempt() == 1
        {
            return Err(Failure::retry("a passing failure"));
        }
        self.tally.note(value);
        Ok(())
    }
}

#[tokio::main]
pub async fn run(run: &'static Run, tally: &'static Tally) -> Result<()> {
    let config = Config::builder()
        .brokers(&run.brokers)
        .group(&run.group)
        .topics([&run.topic])
        .concurrency(run.concurrency);
    pawl::telemetry::init_metrics()?;
    let calls = Calls { run, tally, stalled_until: OnceLock::new() };
    Ok(Worker::new(config.build()?, calls).run().await?)
}
