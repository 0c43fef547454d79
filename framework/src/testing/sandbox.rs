use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use pawl_broker::Broker;
use tempfile::TempDir;

use super::{PATIENCE, TestWorker, must, wait};
use crate::admin::{Admin, Position, Reset};
use crate::{Config, Handler, Message, Producer, Record, Sent, TopicPartition, Worker, handler};

const PARTITIONS: i32 = 4;

/// An embedded broker with some topics, a temporary store, and the settings for a worker that consumes them.
///
/// Clones share the broker and the store, which go with the last of them. The settings are the defaults, but for
/// those that would make a test wait:
///
/// | Setting | Here | So that |
/// |---|---|---|
/// | `retry.initial` | 1 ms | all six attempts take about 30 ms |
/// | `replay.attempts` | 0 | a record that keeps failing ends as an exhausted dead letter |
/// | `breaker.enabled` | `false` | many bad records in a row are parked, and not taken for an outage |
/// | `commit.interval` | 5 ms | a worker settles at once |
/// | `dead_letters.single_worker` | `true` | `strict-key` needs no topic |
#[derive(Clone, Debug)]
pub struct Sandbox {
    shared: Arc<Shared>,
    config: Config,
}

#[derive(Debug)]
struct Shared {
    producer: Producer,
    broker: Broker,
    directory: TempDir,
}

impl Sandbox {
    /// Starts a broker on a free loopback port, with the topics to consume. Each has four partitions.
    pub fn new(topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::with_partitions(topics, PARTITIONS)
    }

    /// As [`new`](Self::new), with this many partitions in each topic.
    pub fn with_partitions(topics: impl IntoIterator<Item = impl Into<String>>, partitions: i32) -> Self {
        let broker = must("start a broker", Broker::start(pawl_broker::Config::default()));
        let directory = must("make a temporary directory", TempDir::with_prefix("pawl-"));
        let config = quick_config(&broker, "test", topics, &directory.path().join("store"));
        config.topics.iter().for_each(|topic| must("create a topic", broker.create_topic(topic, partitions)));
        let producer = must("start a producer", Producer::new(&config.connection()));
        Self { shared: Arc::new(Shared { producer, broker, directory }), config }
    }

    /// Also creates a topic that the worker does not consume, for its handler to write to.
    #[must_use]
    pub fn with_output(self, topic: &str) -> Self {
        must("create a topic", self.broker().create_topic(topic, PARTITIONS));
        self
    }

    /// Changes the settings. To wait for a worker, a sandbox needs its `topics` to be names and not patterns.
    #[must_use]
    pub fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// Starts a worker with `handler`, and waits until it has its partitions.
    pub async fn start(&self, handler: impl Handler) -> TestWorker {
        let handler = Arc::new(handler);
        self.start_with(move |config| Worker::new(config, handler.clone())).await
    }

    /// As [`start`](Self::start), for a worker with batches or hooks. `build` is called again for each restart.
    ///
    /// A second worker that runs beside the first needs a `dead_letters.path` of its own.
    pub async fn start_with(&self, build: impl Fn(Config) -> Worker + Send + Sync + 'static) -> TestWorker {
        TestWorker::start(self.clone(), Box::new(build)).await
    }

    /// Sends a message, and waits until the broker has it.
    pub async fn send(&self, message: Message) -> Sent {
        must("send", self.shared.producer.send(message).await)
    }

    /// Sends messages in order, and waits until the broker has them all.
    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) -> Vec<Sent> {
        let mut deliveries = Vec::new();
        for message in messages {
            deliveries.push(must("send", self.shared.producer.enqueue(message).await));
        }
        must("send", try_join_all(deliveries).await)
    }

    /// Every record of a topic, by partition and offset.
    pub async fn records(&self, topic: &str) -> Vec<Record> {
        let store = must("make a temporary directory", TempDir::new_in(&self.shared.directory));
        let group = format!("reader-{:x}", fastrand::u64(..));
        let reader =
            Self { config: quick_config(self.broker(), &group, [topic], store.path()), ..self.clone() };
        let records = Arc::new(Mutex::new(Vec::new()));
        let collect = handler::with_state(records.clone(), async |records, mut record| {
            record.signal = None;
            records.lock().push(record);
            Ok(())
        });
        must("read the topic", Worker::new(reader.config(), collect).run_until(reader.caught_up()).await);
        let mut records = std::mem::take(&mut *records.lock());
        records.sort_by_key(|record| (record.partition(), record.offset()));
        records
    }

    /// Resolves once the group has committed all that has been sent: a shutdown for [`Worker::run_until`].
    pub async fn caught_up(&self) {
        wait(PATIENCE, "the group to catch up", async || self.check_ends(&self.progress())).await;
    }

    /// The settings, for a worker that you run yourself.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// A producer for this broker, to give to a handler.
    pub fn producer(&self) -> Producer {
        self.shared.producer.clone()
    }

    /// The broker, to inject faults with and to ask for offsets.
    pub fn broker(&self) -> &Broker {
        &self.shared.broker
    }

    /// The offset at which the group stands on each partition.
    pub(super) fn progress(&self) -> Vec<(TopicPartition, i64)> {
        let mut progress = Vec::new();
        for topic in &self.config.topics {
            must("find a topic to wait for", self.broker().start_offset(topic, 0));
            let starts =
                (0..).map_while(|number| Some((number, self.broker().start_offset(topic, number).ok()?)));
            for (partition, start) in starts {
                let commit = self.broker().committed(&self.config.group, topic, partition);
                let committed = commit.map_or(start, |commit| commit.offset.max(start));
                progress.push((TopicPartition::new(topic, partition), committed));
            }
        }
        progress
    }

    /// The ends are read after the commits, since a handler may have added to them before it finished.
    pub(super) fn check_ends(&self, progress: &[(TopicPartition, i64)]) -> Result<(), String> {
        let lag = |(partition, committed): &(TopicPartition, i64)| {
            let end = self.broker().end_offset(partition.topic(), partition.partition()).ok()?;
            (end > *committed).then(|| format!("{partition} is committed up to {committed} of {end}"))
        };
        let lags: Vec<_> = progress.iter().filter_map(lag).collect();
        if lags.is_empty() { Ok(()) } else { Err(lags.join(", ")) }
    }

    /// Moves the group, which must have no members, back to the first records.
    pub(super) async fn rewind(&self) {
        let Config { group, topics, .. } = &self.config;
        let reset = Reset::to(Position::Earliest).topics(topics).create_group(true);
        let rewind = async {
            let admin = Admin::connect(&self.config.connection()).await?;
            admin.apply_reset(&admin.plan_reset(group, &reset).await?).await
        };
        must("rewind the group", rewind.await);
    }
}

fn quick_config(
    broker: &Broker,
    group: &str,
    topics: impl IntoIterator<Item = impl Into<String>>,
    store: &Path,
) -> Config {
    let config = Config::builder()
        .brokers(broker.bootstrap())
        .group(group)
        .topics(topics)
        .breaker(false)
        .commit_interval(Duration::from_millis(5))
        .dead_letters_path(store)
        .single_worker(true)
        .kafka("heartbeat.interval.ms", "50")
        .kafka("fetch.wait.max.ms", "10")
        .kafka("linger.ms", "1");
    let mut config = must("make the settings", config.build());
    config.retry.initial = Duration::from_millis(1);
    config.replay.attempts = 0;
    config
}
