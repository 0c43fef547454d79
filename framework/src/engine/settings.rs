//! What the session needs of a worker's settings.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use super::FetchSizes;
use crate::config::{Config, Ordering, Schedule, Tenants, is_pattern};
use crate::model::TopicPartition;

const MAX_LEASE: Duration = Duration::from_secs(5);
const DEFAULT_LISTING_INTERVAL: Duration = Duration::from_secs(30);
/// With less, a few partitions would have to take turns.
const LEAST_FETCH_BUDGET: usize = 16 << 20;
/// librdkafka's own defaults.
const FETCH_WIRE_BYTES: usize = 50 << 20;
const PARTITION_WIRE_BYTES: usize = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(500);
/// From a broker 50 ms away, this brings one partition over 100 MB a second.
const MOST_PARTITION_WIRE_BYTES: usize = 8 << 20;
/// Enough calls that a handler which waits now and then is not taken for one that never does.
const CONVOY_AFTER: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) group: String,
    /// The topics that are named outright.
    pub(crate) topics: Vec<String>,
    pub(crate) has_patterns: bool,
    /// How often the topics are listed for the patterns, after the start.
    pub(crate) listing_interval: Option<Duration>,
    /// Whether `group.protocol` is `consumer`.
    pub(crate) new_protocol: bool,
    pub(crate) drain_only: bool,
    /// For a bounded run, the offset before which each partition's reading stops.
    pub(crate) ends: Option<HashMap<TopicPartition, i64>>,
    /// Only for the log.
    pub(crate) store: PathBuf,
    pub(crate) ordering: Ordering,
    pub(crate) concurrency: usize,
    /// The most records in one call of the handler.
    pub(crate) batch: usize,
    pub(crate) linger: Duration,
    pub(crate) adaptive: bool,
    pub(crate) tenants: Option<Tenants>,
    /// Whether a tenant's excess may go to the store.
    pub(crate) defers: bool,
    pub(crate) rate_limit: Option<f64>,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) fetches: FetchLimits,
    pub(crate) drain_timeout: Duration,
    pub(crate) commit_every: u64,
    pub(crate) commit_interval: Duration,
    pub(crate) retry: Schedule,
    pub(crate) replay: Schedule,
    pub(crate) breaker: bool,
    /// With the topic copy: for how long an accepted commit proves that the worker still owns its partitions.
    pub(crate) lease: Option<Duration>,
    /// A partition's records form a convoy after so many instant calls in a row.
    pub(crate) convoy_after: usize,
    /// Empty until the worker has connected, and for a cluster that gives none.
    pub(crate) cluster_id: String,
    pub(crate) seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FetchLimits {
    /// The memory for one fetch of all partitions.
    pub(crate) budget: usize,
    pub(crate) partition_wire_bytes: usize,
    /// What the user has set under `[kafka]` is a ceiling.
    pub(crate) most: FetchSizes,
}

impl Settings {
    pub(crate) fn new(config: &Config, batch: usize) -> Self {
        let millis = |name| {
            let millis: i64 = config.kafka.get(name)?.parse().ok()?;
            Some(Duration::from_millis(millis.max(0) as u64))
        };
        // Well inside the time after which the group gives a silent member's partitions away.
        let lease = millis("session.timeout.ms").map_or(MAX_LEASE, |session| (session / 2).min(MAX_LEASE));
        let listing_interval =
            millis("topic.metadata.refresh.interval.ms").unwrap_or(DEFAULT_LISTING_INTERVAL);
        Self {
            group: config.group.clone(),
            topics: config.topics.iter().filter(|topic| !is_pattern(topic)).cloned().collect(),
            has_patterns: config.topics.iter().any(|topic| is_pattern(topic)),
            // As in librdkafka, 0 and -1 turn the refresh off.
            listing_interval: Some(listing_interval).filter(|interval| !interval.is_zero()),
            new_protocol: config.kafka.asks_for_new_group_protocol(),
            drain_only: config.dead_letters.drain_only,
            ends: None,
            store: config.dead_letters.path.clone(),
            ordering: config.ordering,
            concurrency: config.concurrency,
            batch,
            linger: Duration::ZERO,
            adaptive: config.adaptive.enabled,
            tenants: None,
            defers: false,
            rate_limit: config.rate_limit,
            max_buffered_bytes: config.max_buffered_bytes.try_into().unwrap_or(usize::MAX),
            fetches: FetchLimits::new(config, usize::MAX),
            drain_timeout: config.drain_timeout,
            commit_every: config.commit.every,
            commit_interval: config.commit.interval,
            retry: config.retry,
            replay: config.replay,
            breaker: config.breaker.enabled,
            lease: config.dead_letters.topic.is_some().then_some(lease),
            convoy_after: CONVOY_AFTER,
            cluster_id: String::new(),
            seed: fastrand::u64(..),
        }
    }

    pub(crate) fn with_tenants(self, config: &Config) -> Self {
        // Deferred records must follow their partition. And where a partition is one lane, nothing could pass them.
        let follows = config.dead_letters.topic.is_some() || config.dead_letters.single_worker;
        let defers = follows && config.ordering != Ordering::Partition;
        Self { tenants: Some(config.tenants.clone()), defers, ..self }
    }

    /// Adds what the worker finds when it connects: its cluster, and how many partitions its topics have in all.
    pub(crate) fn on_cluster(self, config: &Config, cluster_id: &str, partitions: usize) -> Self {
        // A pattern may come to match any number.
        let partitions = if self.has_patterns { usize::MAX } else { partitions };
        Self { cluster_id: cluster_id.into(), fetches: FetchLimits::new(config, partitions), ..self }
    }

    /// Whether a lane with a dead letter stores its later records behind it.
    pub(crate) fn is_strict(&self) -> bool {
        self.ordering == Ordering::StrictKey
    }
}

impl FetchLimits {
    fn new(config: &Config, partitions: usize) -> Self {
        let number = |name| config.kafka.get(name)?.parse::<usize>().ok();
        // librdkafka drops the connection on an answer above this, and half leaves room for all but the records.
        let receivable = number("receive.message.max.bytes").map_or(usize::MAX, |bytes| bytes / 2);
        let buffer = usize::try_from(config.max_buffered_bytes).unwrap_or(usize::MAX);
        let budget = buffer.clamp(LEAST_FETCH_BUDGET, usize::MAX / 4);
        // librdkafka fixes this size when it meets a topic. A large one would make partitions take turns sooner, and
        // the end of each turn wastes a fetch. So it is large only if all the partitions fit the budget.
        let share = (budget / 2 / partitions.max(1)).clamp(PARTITION_WIRE_BYTES, MOST_PARTITION_WIRE_BYTES);
        Self {
            budget,
            partition_wire_bytes: number("max.partition.fetch.bytes").unwrap_or(share),
            most: FetchSizes {
                wire_bytes: number("fetch.max.bytes").unwrap_or(FETCH_WIRE_BYTES).min(receivable),
                queued_records: number("queued.min.messages").unwrap_or(usize::MAX),
                wait: number("fetch.wait.max.ms")
                    .map_or(FETCH_WAIT, |millis| Duration::from_millis(millis as u64)),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Settings {
        /// The defaults of a worker.
        pub(crate) fn for_tests() -> Self {
            let config = Config::builder().brokers("127.0.0.1:1").group("billing").topics(["orders"]);
            Self { seed: 0, ..Self::new(&config.build().unwrap(), 1) }
        }
    }

    #[test]
    fn a_partition_gets_large_fetches_only_if_it_is_known_to_be_one_of_few() {
        for (topic, partitions, mib) in
            [("orders", 1, 8), ("orders", 8, 4), ("orders", 300, 1), ("^orders.*", 1, 1)]
        {
            let config =
                Config::builder().brokers("127.0.0.1:1").group("billing").topics([topic]).build().unwrap();
            let settings = Settings::new(&config, 1).on_cluster(&config, "", partitions);
            assert_eq!(settings.fetches.partition_wire_bytes, mib << 20, "{topic} with {partitions}");
        }
    }
}
