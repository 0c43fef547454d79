//! The two loops that people write by hand. Neither commits, orders or retries.

use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message};
use tokio::sync::Semaphore;

use super::shared::{Run, Tally};

pub fn bare(run: &Run, tally: &Tally) -> Result<()> {
    let consumer: BaseConsumer = settings(run).create()?;
    consumer.subscribe(&[&run.topic])?;
    loop {
        match consumer.poll(Duration::from_millis(100)) {
            None | Some(Err(KafkaError::PartitionEOF(_))) => {}
            Some(message) => {
                let message = message?;
                let value = message.payload().unwrap_or_default();
                run.work.compute(value);
                tally.note(value);
            }
        }
    }
}

#[tokio::main]
pub async fn spawn_per_record(run: &'static Run, tally: &'static Tally) -> Result<()> {
    let consumer: StreamConsumer = settings(run).create()?;
    consumer.subscribe(&[&run.topic])?;
    let slots = &*Box::leak(Box::new(Semaphore::new(run.concurrency)));
    loop {
        let message = match consumer.recv().await {
            Err(KafkaError::PartitionEOF(_)) => continue,
            message => message?.detach(),
        };
        if let Some(sleep) = run.sleep_for(message.payload().unwrap_or_default()) {
            let slot = slots.acquire().await?;
            tokio::spawn(async move {
                tokio::time::sleep(sleep).await;
                tally.note(message.payload().unwrap_or_default());
                drop(slot);
            });
        } else {
            tokio::spawn(async move {
                let value = message.payload().unwrap_or_default();
                run.work.perform(value).await;
                tally.note(value);
            });
        }
    }
}

fn settings(run: &Run) -> ClientConfig {
    let mut config: ClientConfig = run.settings.iter().cloned().collect();
    config.set("bootstrap.servers", &run.brokers).set("group.id", &run.group);
    config
}
