//! Reads a stretch of a topic, outside any group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::{Admin, Position};
use crate::kafka::client::{self, Context};
use crate::kafka::consumer::copy_record;
use crate::kafka::login::pass_on_token;
use crate::kafka::role::Role;
use crate::kafka::scanner::ends_the_scan;
use crate::runtime::spawn_thread;
use crate::{Error, ErrorKind, Record};

/// How long a reading that has an end may get nothing.
const PATIENCE: Duration = Duration::from_secs(30);
const QUEUED_RECORDS: usize = 64;

const SETTINGS: &[(&str, &str)] = &[
    // librdkafka wants one even though nothing joins it or commits to it.
    ("group.id", "pawl-reader"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "100"),
    ("queued.max.messages.kbytes", "16384"),
];

/// What to read, for [`Admin::read`]. Here a [`Position::Shift`] counts from the end.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reading {
    topic: String,
    partitions: BTreeSet<i32>,
    from: Position,
    until: Option<Position>,
}

impl Reading {
    /// All that the topic has when the reading begins.
    pub fn of(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            partitions: BTreeSet::new(),
            from: Position::Earliest,
            until: Some(Position::Latest),
        }
    }

    /// Reads only these partitions.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = i32>) -> Self {
        self.partitions.extend(partitions);
        self
    }

    /// Starts here in each partition.
    pub fn from(self, from: Position) -> Self {
        Self { from, ..self }
    }

    /// Stops before this place in each partition.
    pub fn until(self, until: Position) -> Self {
        Self { until: Some(until), ..self }
    }

    /// Never stops, and waits for new records.
    pub fn follow(self) -> Self {
        Self { until: None, ..self }
    }
}

/// The records of a [`Reading`], in order within each partition. Dropping it ends the reading.
#[derive(Debug)]
pub struct Records(mpsc::Receiver<Result<Option<Record>, Error>>);

impl Records {
    /// The next record, or `None` at the end. It must not be called again after that, or after an error.
    pub async fn next(&mut self) -> Result<Option<Record>, Error> {
        self.0.recv().await.unwrap_or_else(|| Err(Error::new(ErrorKind::Internal, "the reading has ended")))
    }
}

impl Admin {
    /// Reads the committed records of a topic. It joins no group, and commits nothing.
    pub async fn read(&self, reading: &Reading) -> Result<Records, Error> {
        let topic = [self.topic(&reading.topic).await?];
        reading.partitions.iter().try_for_each(|&partition| topic[0].check_has(partition))?;
        let starts = self.offsets_of(&topic, reading.from).await?;
        let ends = match reading.until {
            Some(until) => Some(self.offsets_of(&topic, until).await?),
            None => None,
        };

        let (mut list, mut unread) = (TopicPartitionList::new(), BTreeMap::new());
        for (key @ (name, partition), &start) in &starts {
            let end = ends.as_ref().and_then(|ends| ends.get(key)).copied().unwrap_or(i64::MAX);
            if start < end && (reading.partitions.is_empty() || reading.partitions.contains(partition)) {
                list.add_partition(name, *partition)
                    .set_offset(Offset::Offset(start))
                    .expect("no offset is negative");
                unread.insert(*partition, end);
            }
        }
        let (context, doing) = (self.client.context(), format!("read the topic {}", reading.topic));
        let consumer = client::settings(context.connection(), Role::Consumer, SETTINGS)
            .create_with_context::<_, BaseConsumer<Context>>(Context::new(context.connection()))
            .and_then(|consumer| consumer.assign(&list).map(|()| consumer))
            .map_err(|error| context.explain(&doing, error))?;
        let mut reader = Reader { consumer, topic: reading.topic.clone(), unread, follows: ends.is_none() };
        let (sender, records) = mpsc::channel(QUEUED_RECORDS);
        spawn_thread("pawl-reader", move || {
            let ended = reader.send_all(&sender);
            _ = sender.blocking_send(ended.map(|()| None));
        })?;
        Ok(Records(records))
    }
}

struct Reader {
    consumer: BaseConsumer<Context>,
    topic: String,
    /// The partitions that are not finished, each with its end.
    unread: BTreeMap<i32, i64>,
    follows: bool,
}

impl Reader {
    fn send_all(&mut self, sender: &mpsc::Sender<Result<Option<Record>, Error>>) -> Result<(), Error> {
        let (mut scratch, mut last_news) = (Vec::new(), Instant::now());
        while !self.unread.is_empty() && !sender.is_closed() {
            pass_on_token(self.consumer.client());
            let finished = match self.consumer.poll(Duration::from_millis(50)) {
                Some(Ok(message)) => {
                    // SAFETY: it is a record that librdkafka has just handed over.
                    #[allow(unsafe_code)]
                    let record = unsafe { copy_record(message.ptr(), &self.topic, &mut scratch) }?;
                    let (partition, offset) = (record.partition(), record.offset());
                    let end = self.unread.get(&partition).copied().unwrap_or(0);
                    if offset < end {
                        _ = sender.blocking_send(Ok(Some(record)));
                    }
                    (offset >= end - 1).then_some(partition)
                }
                // The last offsets may be those of a transaction's marker, or of a transaction that is still open.
                Some(Err(KafkaError::PartitionEOF(partition))) => (!self.follows).then_some(partition),
                Some(Err(error)) if error.rdkafka_error_code().is_some_and(ends_the_scan) => {
                    return Err(self.explain(error));
                }
                _ if self.follows || last_news.elapsed() < PATIENCE => continue,
                _ => return Err(self.explain(KafkaError::MessageConsumption(Code::OperationTimedOut))),
            };
            last_news = Instant::now();
            if let Some(partition) = finished.filter(|partition| self.unread.remove(partition).is_some()) {
                let mut list = TopicPartitionList::new();
                list.add_partition(&self.topic, partition);
                // It only saves fetching.
                _ = self.consumer.pause(&list);
            }
        }
        Ok(())
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.consumer.context().explain(&format!("read the topic {}", self.topic), error)
    }
}
