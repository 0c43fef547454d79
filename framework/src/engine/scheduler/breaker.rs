//! Tells an outage from bad records.
//!
//! Bad records fail among successes; in an outage nothing succeeds. So a run of failed first calls, on more
//! than one lane or for long, trips the flows that took part in it. A tripped flow sends out only
//! probes, and its failures cost no attempts. A success there closes the breaker, unless its job went out
//! before those failures: it may have begun before the outage did.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::FlowId;
use crate::engine::LaneKey;

/// Failed first calls in a row that trip the breaker.
const THRESHOLD: u32 = 8;
/// Failures on one lane may be one bad key. After this long with no success, that is as bad as an outage.
const ONE_LANE_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PROBE_DELAY: Duration = Duration::from_millis(20);
const MAX_PROBE_DELAY: Duration = Duration::from_secs(1);
/// A shorter opening is chance, and not worth a line in the log.
const OUTAGE_AFTER: Duration = Duration::from_millis(500);
/// A run of bad records looks like an outage that never ends. After this long, it is drained slowly.
const PATIENCE: Duration = Duration::from_secs(60);
const DRAIN_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(in crate::engine) struct Breaker {
    enabled: bool,
    overall: Streak,
    /// Only flows whose last outcome was a failure have one.
    streaks: BTreeMap<FlowId, Streak>,
    open: Option<Open>,
    /// The newest job that failed while the breaker was closed.
    last_failed_job: u64,
    /// Otherwise its flows left, or had nothing more to probe with, and the outage may well go on.
    pub(in crate::engine) closed_by_success: bool,
}

#[derive(Debug)]
struct Open {
    tripped: BTreeSet<FlowId>,
    since: Instant,
    announced: bool,
    probes: u32,
    next_probe: Instant,
    next_drain: Instant,
}

#[derive(Debug, Default)]
struct Streak {
    failures: u32,
    first: Option<(Instant, Option<LaneKey>)>,
    is_wide_or_long: bool,
}

impl Breaker {
    pub(super) fn new(enabled: bool) -> Self {
        Self {
            enabled,
            overall: Streak::default(),
            streaks: BTreeMap::new(),
            open: None,
            last_failed_job: 0,
            closed_by_success: false,
        }
    }

    /// Notes a failed first call that was not permanent. Returns whether it tripped any flow.
    pub(in crate::engine) fn note_failure(
        &mut self,
        now: Instant,
        flow: FlowId,
        lane: Option<LaneKey>,
        job: u64,
    ) -> bool {
        if !self.enabled {
            return false;
        }
        if self.open.is_none() {
            self.last_failed_job = self.last_failed_job.max(job);
        }
        self.overall.extend(now, lane);
        self.streaks.entry(flow).or_default().extend(now, lane);
        let suspects = if self.overall.is_alarming() {
            self.streaks.keys().copied().collect()
        } else if self.streaks[&flow].is_alarming() {
            vec![flow]
        } else {
            return false;
        };
        self.closed_by_success = false;
        let open = self.open.get_or_insert_with(|| Open::new(now));
        let before = open.tripped.len();
        open.tripped.extend(suspects);
        open.tripped.len() > before
    }

    pub(in crate::engine) fn note_success(&mut self, flow: FlowId, job: u64) {
        if self.streaks.is_empty() || (self.open.is_some() && job < self.last_failed_job) {
            return;
        }
        self.overall = Streak::default();
        self.streaks.remove(&flow);
        // The other flows get their chance too. One that is still bad soon trips again, alone.
        if let Some(open) = self.open.take_if(|open| open.tripped.contains(&flow)) {
            self.streaks.retain(|flow, _| !open.tripped.contains(flow));
            self.closed_by_success = true;
        }
    }

    /// Forgets a flow that has nothing left to probe with.
    pub(in crate::engine) fn forget(&mut self, flow: FlowId) {
        self.streaks.remove(&flow);
        if self.streaks.is_empty() {
            self.overall = Streak::default();
        }
        if let Some(open) = &mut self.open {
            open.tripped.remove(&flow);
            if open.tripped.is_empty() {
                self.open = None;
            }
        }
    }

    pub(in crate::engine) fn is_tripped(&self, flow: FlowId) -> bool {
        self.open.as_ref().is_some_and(|open| open.tripped.contains(&flow))
    }

    pub(in crate::engine) fn tripped(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.tripped.len())
    }

    /// Whether nothing at all has succeeded since the breaker opened.
    pub(super) fn is_outage(&self) -> bool {
        self.open.is_some() && self.overall.is_alarming()
    }

    /// Whether the breaker has been open for long enough to tell an operator.
    pub(in crate::engine) fn is_announced(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.announced)
    }

    pub(in crate::engine) fn next_probe(&self) -> Option<Instant> {
        self.open.as_ref().map(|open| open.next_probe)
    }

    /// Takes the turn to probe, if it has come. Returns how many probes went before.
    pub(in crate::engine) fn take_probe(&mut self, now: Instant) -> Option<u32> {
        let open = self.open.as_mut().filter(|open| open.next_probe <= now)?;
        open.probes += 1;
        open.next_probe = now + (FIRST_PROBE_DELAY * (1 << open.probes.min(16))).min(MAX_PROBE_DELAY);
        open.announced = now >= open.since + OUTAGE_AFTER;
        Some(open.probes - 1)
    }

    /// Takes the turn to park a failed probe, if it has come.
    pub(in crate::engine) fn take_drain(&mut self, now: Instant) -> bool {
        let Some(open) = self.open.as_mut().filter(|open| open.next_drain <= now) else { return false };
        open.next_drain = now + DRAIN_INTERVAL - MAX_PROBE_DELAY / 2;
        true
    }
}

impl Open {
    fn new(now: Instant) -> Self {
        Self {
            tripped: BTreeSet::new(),
            since: now,
            announced: false,
            probes: 0,
            next_probe: now + FIRST_PROBE_DELAY,
            next_drain: now + PATIENCE,
        }
    }
}

impl Streak {
    fn extend(&mut self, now: Instant, lane: Option<LaneKey>) {
        let (since, first_lane) = *self.first.get_or_insert((now, lane));
        self.is_wide_or_long |= lane.is_none() || lane != first_lane || now >= since + ONE_LANE_PATIENCE;
        self.failures = self.failures.saturating_add(1);
    }

    fn is_alarming(&self) -> bool {
        self.failures >= THRESHOLD && self.is_wide_or_long
    }
}
