use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Admin, call};
use crate::Error;
use crate::kafka::client::{self, Context};
use crate::kafka::role::Role;
use crate::runtime::blocking;

const READER: &[(&str, &str)] = &[
    // librdkafka wants one even though nothing joins it or commits to it.
    ("group.id", "pawl-read-rate"),
    ("enable.auto.commit", "false"),
    ("auto.offset.reset", "earliest"),
    ("fetch.queue.backoff.ms", "1"),
];

impl Admin {
    /// Reads a partition from its start, to its end or for at most `limit`, and gives the records read a second.
    ///
    /// This is the ceiling for a worker on that partition. It joins no group and commits nothing.
    pub async fn read_rate(&self, topic: &str, partition: i32, limit: Duration) -> Result<f64, Error> {
        self.topic(topic).await?.check_has(partition)?;
        let connection = self.client.context().connection().clone();
        let topic = topic.to_owned();
        blocking("pawl-read-rate", move || {
            let doing = format!("read the topic {topic}");
            let reader: BaseConsumer<Context> = client::settings(&connection, Role::Consumer, READER)
                .create_with_context(Context::quiet(&connection))
                .map_err(|error| <Context>::quiet(&connection).explain(&doing, error))?;
            offsets(&reader, &topic, partition)
                .and_then(|offsets| time_reading(&reader, &topic, partition, offsets, limit))
                .map_err(|error| reader.context().explain(&doing, error))
        })
        .await
    }
}

/// Also opens the connection, which is then no part of the time measured.
fn offsets(reader: &BaseConsumer<Context>, topic: &str, partition: i32) -> KafkaResult<Range<i64>> {
    crate::kafka::login::pass_on_token(reader.client());
    reader.fetch_watermarks(topic, partition, call::TIMEOUT).map(|(first, end)| first..end)
}

fn time_reading(
    reader: &BaseConsumer<Context>,
    topic: &str,
    partition: i32,
    mut unread: Range<i64>,
    limit: Duration,
) -> KafkaResult<f64> {
    let mut start = TopicPartitionList::new();
    start.add_partition_offset(topic, partition, Offset::Offset(unread.start))?;
    let started = Instant::now();
    reader.assign(&start)?;

    let mut records = 0.0;
    let mut last_error = KafkaError::MessageConsumption(Code::OperationTimedOut);
    while !unread.is_empty() && started.elapsed() < limit {
        match reader.poll(Duration::from_millis(50)) {
            Some(Ok(record)) => {
                records += 1.0;
                unread.start = record.offset() + 1;
            }
            Some(Err(error)) => last_error = error,
            None => {}
        }
    }
    if records == 0.0 && !unread.is_empty() {
        return Err(last_error);
    }
    Ok(records / started.elapsed().as_secs_f64())
}
