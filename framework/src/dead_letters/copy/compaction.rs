//! How soon Kafka forgets what has been removed from the copy.

use std::time::Duration;

/// What a new copy gets as its `max.compaction.lag.ms`. Kafka rewrites all of a copy that has changed, this often.
pub(super) const MAX_LAG: Duration = Duration::from_hours(1);

/// From the topic's settings, when the worker opened it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Compaction {
    /// `delete.retention.ms`
    pub(crate) tombstones_last: Duration,
    /// A write that comes this long after another starts a new segment.
    pub(crate) segment_age: Duration,
    /// `max.compaction.lag.ms`. Without it, Kafka waits until half of the copy is new.
    pub(crate) max_lag: Option<Duration>,
}

impl Compaction {
    /// Takes a setting's number of milliseconds, and gives Kafka's default for one that is missing.
    pub(super) fn new(millis: impl Fn(&str) -> Option<u64>) -> Self {
        const DAY: Duration = Duration::from_hours(24);
        let setting = |name| millis(name).map(Duration::from_millis);
        // Kafka's own value for none is 292 million years.
        let max_lag = setting("max.compaction.lag.ms").filter(|&lag| lag <= 365 * DAY);
        let segment_age = setting("segment.ms").unwrap_or(7 * DAY).min(max_lag.unwrap_or(365 * DAY));
        Self { tombstones_last: setting("delete.retention.ms").unwrap_or(DAY), segment_age, max_lag }
    }

    /// The longest until an entry's tombstone is in a closed segment, and that is due for compaction. Steady writes
    /// close it after one `segment_age`, and the owner's nudge one after the last write.
    pub(crate) fn keeps_removed_entries_for(&self) -> Option<Duration> {
        Some(self.max_lag? + 2 * self.segment_age)
    }
}
