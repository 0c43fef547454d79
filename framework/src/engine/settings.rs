//! What the session needs of a worker's settings.

use std::path::PathBuf;
use std::time::Duration;

use super::FetchSizes;
use crate::config::{Config, Ordering, Schedule, is_pattern};

const MAX_LEASE: Duration = Duration::from_secs(5);
const DEFAULT_LISTING_INTERVAL: Duration = Duration::from_secs(30);
/// With less, a few partitions would have to take turns.
const LEAST_FETCH_BUDGET: usize = 16 << 20;
/// librdkafka's own defaults.
const FETCH_WIRE_BYTES: usize = 50 << 20;
const PARTITION_WIRE_BYTES: usize = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(500);
/// Calls this quick cost less than handing them to other slots would.
const INSTANT_CALL: Duration = Duration::from_micros(2);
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
    /// Only for the log.
    pub(crate) store: PathBuf,
    pub(crate) ordering: Ordering,
    pub(crate) concurrency: usize,
    /// The most records in one call of the handler.
    pub(crate) batch: usize,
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
    /// A partition's records form a convoy after `convoy_after` calls in a row that took under `instant_call`.
    pub(crate) instant_call: Duration,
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
        let max_buffered_bytes = config.max_buffered_bytes.try_into().unwrap_or(usize::MAX);
        Self {
            group: config.group.clone(),
            topics: config.topics.iter().filter(|topic| !is_pattern(topic)).cloned().collect(),
            has_patterns: config.topics.iter().any(|topic| is_pattern(topic)),
            // As in librdkafka, 0 and -1 turn the refresh off.
            listing_interval: Some(listing_interval).filter(|interval| !interval.is_zero()),
            new_protocol: config.kafka.asks_for_new_group_protocol(),
            drain_only: config.dead_letters.drain_only,
            store: config.dead_letters.path.clone(),
            ordering: config.ordering,
            concurrency: config.concurrency,
            batch,
            rate_limit: config.rate_limit,
            max_buffered_bytes,
            fetches: FetchLimits::new(config, max_buffered_bytes),
            drain_timeout: config.drain_timeout,
            commit_every: config.commit.every,
            commit_interval: config.commit.interval,
            retry: config.retry,
            replay: config.replay,
            breaker: config.breaker.enabled,
            lease: config.dead_letters.topic.is_some().then_some(lease),
            instant_call: INSTANT_CALL,
            convoy_after: CONVOY_AFTER,
            cluster_id: String::new(),
            seed: fastrand::u64(..),
        }
    }

    /// Whether a lane with a dead letter stores its later records behind it.
    pub(crate) fn is_strict(&self) -> bool {
        self.ordering == Ordering::StrictKey
    }
}

impl FetchLimits {
    fn new(config: &Config, max_buffered_bytes: usize) -> Self {
        let number = |name| config.kafka.get(name)?.parse::<usize>().ok();
        // librdkafka drops the connection on an answer above this, and half leaves room for all but the records.
        let receivable = number("receive.message.max.bytes").map_or(usize::MAX, |bytes| bytes / 2);
        Self {
            budget: max_buffered_bytes.clamp(LEAST_FETCH_BUDGET, usize::MAX / 4),
            partition_wire_bytes: number("max.partition.fetch.bytes").unwrap_or(PARTITION_WIRE_BYTES),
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
}
