//! How much one fetch may bring.

use std::time::Duration;

use crate::engine::FetchLimits;

/// The window is never larger than what was used in about this long. So a slow link never gets a fetch that would
/// outlast its time-out, and a burst after a quiet spell comes in small fetches.
const MEMORY: Duration = Duration::from_secs(1);
/// From its least size to the budget in a third of a second.
const DOUBLING_TIME: Duration = Duration::from_millis(60);
/// Slow beside the doubling, so that handlers seldom run out while it looks for its size.
const HALVING_TIME: Duration = Duration::from_millis(600);
/// Smaller fetches would cost more in requests than they save in memory.
const LEAST_WIRE_BYTES: usize = 128 << 10;
/// Until a fetch has been measured. It is right for uncompressed records of 150 bytes.
const FIRST_GROWTH: f64 = 4.0;
/// A fetch that grew less than those before takes this part off the estimate.
const GROWTH_DECAY: f64 = 1.0 / 8.0;

#[derive(Debug)]
pub(super) struct Window {
    limits: FetchLimits,
    bytes: f64,
    /// What was used lately. It fades with time.
    useful: f64,
    /// The memory that a byte of a fetch turns into. Small records and compression raise it.
    growth: f64,
}

impl Window {
    pub(super) fn new(limits: FetchLimits) -> Self {
        Self { limits, bytes: 0.0, useful: 0.0, growth: FIRST_GROWTH }
    }

    pub(super) fn restart(&mut self) {
        self.bytes = 0.0;
    }

    pub(super) fn note_useful(&mut self, bytes: usize) {
        self.useful += bytes as f64;
    }

    /// Takes what a fetch brought for a partition that had more.
    pub(super) fn note_full_fetch(&mut self, bytes: usize) {
        let growth = bytes as f64 / self.wire_bytes_per_partition() as f64;
        self.growth = growth.max(self.growth * (1.0 - GROWTH_DECAY)).max(1.0);
    }

    /// `is_starved` says whether the session waits for records that the broker has, or soon will.
    pub(super) fn adjust(&mut self, elapsed: Duration, is_starved: bool) {
        // After a long gap, nothing is known of the time in between.
        let doublings = if is_starved {
            elapsed.div_duration_f64(DOUBLING_TIME).min(1.0)
        } else {
            -elapsed.div_duration_f64(HALVING_TIME)
        };
        self.useful *= (-elapsed.div_duration_f64(MEMORY)).exp();
        self.bytes = (self.bytes() as f64 * doublings.exp2()).min(self.least() as f64 + self.useful);
    }

    /// At this size, 32 partitions can be behind with no need for turns.
    pub(super) fn least(&self) -> usize {
        self.limits.budget / 32
    }

    pub(super) fn bytes(&self) -> usize {
        (self.bytes as usize).clamp(self.least(), self.limits.budget)
    }

    /// What one fetch brings for a partition that is far behind.
    pub(super) fn per_partition(&self) -> usize {
        (self.wire_bytes_per_partition() as f64 * self.growth) as usize
    }

    pub(super) fn wire_bytes(&self) -> usize {
        ((self.bytes() as f64 / self.growth) as usize).max(LEAST_WIRE_BYTES).min(self.limits.most.wire_bytes)
    }

    /// At the rate of late.
    pub(super) fn time_to_use(&self, bytes: usize) -> Duration {
        MEMORY.mul_f64((bytes as f64 / (self.useful + 1.0)).min(1.0))
    }

    fn wire_bytes_per_partition(&self) -> usize {
        self.wire_bytes().min(self.limits.partition_wire_bytes).max(1)
    }
}
