//! Asks Kafka now and then where the partitions start and end. The consumer learns that only by fetching, which
//! stops just when the lag matters.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::admin::Admin;
use crate::{Error, TopicPartition};

const INTERVAL: Duration = Duration::from_secs(5);

type Offsets = BTreeMap<(String, i32), Range<i64>>;

pub(super) struct Extents {
    admin: Admin,
    runtime: tokio::runtime::Handle,
    /// At most one.
    asking: JoinSet<Result<Offsets, Error>>,
    next_ask: Instant,
    known: Offsets,
}

impl Extents {
    pub(super) fn new(admin: Admin) -> Self {
        let runtime = tokio::runtime::Handle::current();
        Self { admin, runtime, asking: JoinSet::new(), next_ask: Instant::now(), known: Offsets::new() }
    }

    pub(super) fn of(&self, partition: &TopicPartition) -> Option<&Range<i64>> {
        self.known.get(&(partition.topic().into(), partition.partition()))
    }

    /// While Kafka is away, the old one stands.
    pub(super) fn take_answer(&mut self) {
        if let Some(Ok(Ok(offsets))) = self.asking.try_join_next() {
            self.known = offsets;
        }
    }

    pub(super) fn ask_if_due<'a>(&mut self, now: Instant, topics: impl Iterator<Item = &'a str>) {
        let topics: Vec<_> = BTreeSet::from_iter(topics).into_iter().map(String::from).collect();
        if now >= self.next_ask && self.asking.is_empty() && !topics.is_empty() {
            self.next_ask = now + INTERVAL;
            let admin = self.admin.clone();
            let ask = async move { admin.offset_ranges(&admin.existing_topics(&topics).await?).await };
            self.asking.spawn_on(ask, &self.runtime);
        }
    }
}
