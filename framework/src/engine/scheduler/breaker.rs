//! Tells a flow's outage from its bad records.
//!
//! Bad records fail among successes; in an outage nothing succeeds. So a run of failed first calls, on more than one
//! lane or for long, trips the flow. It then sends out only probes, and its failures cost no attempts. A success closes
//! the breaker, unless its job went out before those failures: it may have begun before the outage did.

use std::time::{Duration, Instant};

use crate::engine::LaneKey;

/// Failed first calls in a row that trip a breaker.
pub(super) const THRESHOLD: u32 = 8;
/// Failures on one lane may be one bad key. After this long with no success, that is as bad as an outage.
const ONE_LANE_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const FIRST_PROBE_DELAY: Duration = Duration::from_millis(20);
pub(super) const MAX_PROBE_DELAY: Duration = Duration::from_secs(1);
/// A shorter opening is chance, and not worth a line in the log or a slow return.
pub(super) const OUTAGE_AFTER: Duration = Duration::from_millis(500);
/// A run of bad records looks like an outage that never ends. After this long, it is drained slowly.
const PATIENCE: Duration = Duration::from_secs(60);
/// After an outage, a flow's calls double at most this often: 64 take a little over a second.
const DOUBLING_TIME: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Breaker {
    pub(super) failures: Failures,
    pub(super) open: Option<Open>,
    pub(super) ramp: Option<Ramp>,
}

#[derive(Debug)]
pub(super) struct Open {
    pub(super) since: Instant,
    pub(super) is_announced: bool,
    pub(super) probes: Probes,
    pub(super) next_drain: Instant,
    pub(super) drained: u32,
}

/// A run of failed first calls.
#[derive(Debug, Default)]
pub(super) struct Failures {
    count: u32,
    first: Option<(Instant, Option<LaneKey>)>,
    is_wide_or_long: bool,
    /// The newest job that failed before the run had any effect. Only a later job's success ends it.
    last_job: u64,
}

/// Probes come ever further apart.
#[derive(Debug)]
pub(super) struct Probes {
    pub(super) sent: u32,
    delay: Duration,
    pub(super) next: Instant,
}

/// The gradual return of a flow's work, so that a service that has just come back is not knocked over.
#[derive(Debug)]
pub(super) struct Ramp {
    pub(super) begins: Instant,
    pub(super) successes: usize,
}

impl Open {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            since: now,
            is_announced: false,
            probes: Probes::new(now),
            next_drain: now + PATIENCE,
            drained: 0,
        }
    }
}

impl Failures {
    pub(super) fn extend(&mut self, now: Instant, lane: Option<LaneKey>) {
        let (since, first_lane) = *self.first.get_or_insert((now, lane));
        self.is_wide_or_long |= lane.is_none() || lane != first_lane || now >= since + ONE_LANE_PATIENCE;
        self.count = self.count.saturating_add(1);
    }

    pub(super) fn note_job(&mut self, job: u64) {
        self.last_job = self.last_job.max(job);
    }

    pub(super) fn came_after(&self, job: u64) -> bool {
        job < self.last_job
    }

    pub(super) fn count(&self) -> u32 {
        self.count
    }

    pub(super) fn is_alarming(&self) -> bool {
        self.count >= THRESHOLD && self.is_wide_or_long
    }
}

impl Probes {
    pub(super) fn new(now: Instant) -> Self {
        Self { sent: 0, delay: FIRST_PROBE_DELAY, next: now + FIRST_PROBE_DELAY }
    }

    pub(super) fn note_sent(&mut self, now: Instant, longest_delay: Duration) {
        self.sent = self.sent.saturating_add(1);
        self.delay = (2 * self.delay).min(longest_delay);
        self.next = now + self.delay;
    }

    /// Ends any delay beyond the usual longest.
    pub(super) fn hasten(&mut self, now: Instant) {
        self.delay = self.delay.min(MAX_PROBE_DELAY);
        self.next = self.next.min(now + self.delay);
    }
}

impl Ramp {
    /// How many calls the flow may have out.
    pub(super) fn calls(&self, now: Instant) -> usize {
        let doublings = now.saturating_duration_since(self.begins).as_millis() / DOUBLING_TIME.as_millis();
        (1 + self.successes).min(1 << doublings.min(30))
    }
}
