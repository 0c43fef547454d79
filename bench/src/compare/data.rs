//! The records that a workload reads.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use crate::contend::{HEADER_BYTES, ORDER, stamp};

const PATIENCE: Duration = Duration::from_secs(120);
/// As many records of 1,000 bytes as surely fit in the largest batch that a producer makes by default.
pub const FULL_BATCH_RECORDS: usize = 960;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Data {
    pub records: usize,
    pub partitions: u32,
    pub keys: usize,
    /// Whether the key of rank k is 1/k as likely as the first. Otherwise all are as likely.
    pub zipf: bool,
    pub value_bytes: usize,
    pub content: Content,
    pub layout: Layout,
    /// Records a second, if they are produced during the run.
    pub live: Option<u32>,
}

/// What follows a value's header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// The same in every value.
    Random,
    /// No compressor shrinks it, even among its neighbours.
    Unique,
    /// About five to one.
    Compressed,
    /// [`ORDER`], which must fill the value.
    Json,
}

/// Which partition gets a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    ByKey,
    /// The first gets all, and the others stay empty.
    OneBusy,
    /// One partition is filled after another, in batches of [`FULL_BATCH_RECORDS`].
    FullBatches,
}

/// Without this, a record that never reached the broker would pass for one that a contender lost.
#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

impl Data {
    pub const USUAL: Self = Self {
        records: 0,
        partitions: 8,
        keys: 100_000,
        zipf: false,
        value_bytes: 100,
        content: Content::Random,
        layout: Layout::ByKey,
        live: None,
    };

    /// A name that differs for any two backlogs that differ.
    pub fn name(&self) -> String {
        let Self { records, partitions, keys, zipf, value_bytes, content, layout, live: _ } = self;
        let skew = if *zipf { "Zipf" } else { "Even" };
        format!("{records}x{value_bytes}-{content:?}-{partitions}-{layout:?}-{keys}-{skew}")
    }

    /// The share of the records that have the commonest key.
    pub fn hottest_share(&self) -> f64 {
        self.key_of_each_record().filter(|&key| key == 0).count() as f64 / self.records as f64
    }

    pub fn produce(&self, brokers: &str, topic: &str) -> Result<()> {
        let producer: BaseProducer<FirstFailure> =
            self.settings(brokers).create_with_context(FirstFailure::default())?;
        producer.client().fetch_metadata(Some(topic), PATIENCE)?;

        let mut value = vec![0; self.value_bytes];
        match self.content {
            Content::Random => fastrand::Rng::with_seed(1).fill(&mut value[HEADER_BYTES..]),
            Content::Unique | Content::Compressed => {}
            Content::Json => value[HEADER_BYTES..].copy_from_slice(ORDER.as_bytes()),
        }
        let start = Instant::now();
        for (number, key) in self.key_of_each_record().enumerate() {
            if let Some(rate) = self.live {
                std::thread::sleep(
                    (Duration::from_secs(number as u64) / rate).saturating_sub(start.elapsed()),
                );
            }
            while producer.in_flight_count() as usize >= (64 << 20) / self.value_bytes.max(1000) {
                producer.poll(Duration::from_millis(1));
            }
            if self.content == Content::Compressed {
                // A compressor would find the same random part again in the next value.
                fastrand::Rng::with_seed(number as u64).fill(&mut value[HEADER_BYTES..self.value_bytes / 5]);
            }
            if self.content == Content::Unique {
                fastrand::fill(&mut value[HEADER_BYTES..]);
            }
            stamp(&mut value, number);
            let key = format!("key-{key}");
            let record = BaseRecord {
                partition: self.partition_of(number),
                ..BaseRecord::to(topic).key(&key).payload(&value)
            };
            producer.send(record).map_err(|(error, _)| error)?;
        }
        producer.flush(PATIENCE)?;
        ensure!(producer.in_flight_count() == 0, "not every record was produced");
        producer.context().0.get().map_or(Ok(()), |error| bail!("a record was not produced: {error}"))
    }

    fn settings(&self, brokers: &str) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", brokers)
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("compression.type", if self.content == Content::Compressed { "lz4" } else { "none" });
        if self.layout == Layout::FullBatches {
            config.set("linger.ms", "5000").set("batch.num.messages", FULL_BATCH_RECORDS.to_string());
        } else {
            config.set("linger.ms", if self.live.is_some() { "0" } else { "20" });
            // About what a busy Java producer sends.
            config.set("batch.size", "65536");
        }
        config
    }

    fn partition_of(&self, number: usize) -> Option<i32> {
        match self.layout {
            Layout::ByKey => None,
            Layout::OneBusy => Some(0),
            Layout::FullBatches => Some((number / self.records.div_ceil(self.partitions as usize)) as i32),
        }
    }

    fn key_of_each_record(&self) -> impl Iterator<Item = usize> {
        let weight = |rank: usize| if self.zipf { 1.0 / rank as f64 } else { 1.0 };
        let sums = (1..=self.keys).scan(0.0, |sum, rank| {
            *sum += weight(rank);
            Some(*sum)
        });
        let sums: Vec<f64> = sums.collect();
        let mut rng = fastrand::Rng::with_seed(7);
        (0..self.records).map(move |_| {
            let point = rng.f64() * sums[sums.len() - 1];
            sums.partition_point(|&sum| sum <= point)
        })
    }
}
