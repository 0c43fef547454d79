//! Completes the session's status with what only the pool knows, and publishes it as metrics.

use std::time::{Duration, Instant};

use super::Driver;
use crate::Status;

const METRICS_INTERVAL: Duration = Duration::from_secs(1);

impl Driver {
    pub(super) fn status(&self, now: Instant) -> Status {
        Status { running: self.pool.running(), ..self.session.status(now, &self.clients) }
    }

    pub(super) fn publish_metrics(&mut self, now: Instant) {
        self.next_metrics = now + METRICS_INTERVAL;
        let status = self.status(now);
        let has_lag = status.partitions.iter().any(|partition| partition.lag() > Some(0));
        self.lookups.refresh_extents(status.topics(), has_lag);
        self.lookups.ask_leaders();
        self.pool.calls().publish();
        self.metrics
            .publish(&status, self.clients.store.oldest_ages(jiff::Timestamp::now().as_millisecond()));
    }
}
