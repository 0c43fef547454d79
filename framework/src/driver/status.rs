//! Completes the session's status with what only the pool and Kafka know, and publishes it as metrics.

use std::time::{Duration, Instant};

use super::Driver;
use crate::{Status, TopicPartition};

const METRICS_INTERVAL: Duration = Duration::from_secs(1);

impl Driver {
    pub(super) fn status(&self, now: Instant) -> Status {
        let mut status = self.session.status(now, &self.clients);
        status.running = self.pool.running();
        for partition in &mut status.partitions {
            let name = TopicPartition::new(&partition.topic, partition.partition);
            let (fetched, asked) = (self.clients.consumer.watermarks(&name), self.extents.of(&name));
            partition.start = asked.map(|offsets| offsets.start);
            partition.end = fetched.iter().chain(asked).map(|offsets| offsets.end).max();
        }
        status
    }

    pub(super) fn publish_metrics(&mut self, now: Instant) {
        self.next_metrics = now + METRICS_INTERVAL;
        self.extents.take_answer();
        let status = self.status(now);
        self.extents.ask_if_due(now, status.partitions.iter().map(|partition| &*partition.topic));
        self.pool.calls().publish();
        self.metrics
            .publish(&status, self.clients.store.oldest_ages(jiff::Timestamp::now().as_millisecond()));
    }
}
