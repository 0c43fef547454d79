//! RustStream as a contender, with key order and tracked commits. Its one argument is the run, as JSON.

#[path = "../../src/contend/shared/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the benchmark uses the rest")]
mod shared;

use anyhow::{Context as _, Result};
use ruststream_rdkafka::prelude::*;
use tokio::sync::Semaphore;

use self::shared::{Run, Tally};

/// Tracked commits own the first two, and RustStream would take the end of a partition for an error.
const LEFT_TO_RUSTSTREAM: [&str; 3] =
    ["enable.auto.commit", "enable.auto.offset.store", "enable.partition.eof"];

/// A record's value, borrowed from librdkafka's buffer.
#[derive(Deserialized)]
struct Value<'a>(&'a [u8]);

struct Calls {
    run: &'static Run,
    tally: &'static Tally,
    /// There are more lanes than the calls that a run allows at once.
    slots: Semaphore,
}

impl<'a> Handle<Value<'a>> for Calls {
    async fn handle(&self, value: &Value<'a>, _: &(), _: &mut Context<'_>) -> Result<(), HandlerOutcome> {
        self.run.work.perform(value.0).await;
        if let Some(sleep) = self.run.sleep_for(value.0) {
            let _slot = self.slots.acquire().await;
            tokio::time::sleep(sleep).await;
        }
        self.tally.note(value.0);
        Ok(())
    }
}

fn main() -> Result<()> {
    shared::contend(&std::env::args().nth(1).context("give the run, as JSON")?, consume)
}

#[tokio::main]
async fn consume(run: &'static Run, tally: &'static Tally) -> Result<()> {
    let mut topic =
        KafkaTopic::new(&run.topic).group(&run.group).commit(Commit::Tracked).lane_key(LaneKey::RecordKey);
    for (name, value) in &run.settings {
        if !LEFT_TO_RUSTSTREAM.contains(&name.as_str()) {
            topic = topic.config(name, value);
        }
    }
    let calls = Calls { run, tally, slots: Semaphore::new(run.concurrency) };
    let lanes = run.lanes.try_into()?;
    let app =
        RustStream::new(AppInfo::new("bench", "0")).with_broker(KafkaBroker::new([&run.brokers]), |broker| {
            broker.include(subscriber(topic, calls).workers_by_key(lanes).build());
        });
    Ok(app.run().await?)
}
