//! Completes the session's status with what only the pool and Kafka know, and publishes it as metrics.

use std::time::{Duration, Instant};

use super::Driver;
use crate::{Status, TopicPartition};

const METRICS_INTERVAL: Duration = Duration::from_secs(1);

impl Driver {
    pub(super) fn status(&self, now: Instant) -> Status {
        let mut status = self.session.status(now, &self.clients);
        status.running = self.pool.running();
        let extents = self.lookups.extents.lock();
        for partition in &mut status.partitions {
            let name = TopicPartition::new(&partition.topic, partition.partition);
            let fetched = self.clients.consumer.watermarks(&name);
            let asked = extents.get(&(partition.topic.clone(), partition.partition));
            partition.start = asked.map(|offsets| offsets.start);
            partition.end = fetched.iter().chain(asked).map(|offsets| offsets.end).max();
        }
        status
    }

    pub(super) fn publish_metrics(&mut self, now: Instant) {
        self.next_metrics = now + METRICS_INTERVAL;
        let status = self.status(now);
        self.lookups.refresh_extents(status.topics());
        self.pool.calls().publish();
        self.metrics
            .publish(&status, self.clients.store.oldest_ages(jiff::Timestamp::now().as_millisecond()));
    }
}
