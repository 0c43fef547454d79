//! What a tenant may start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::rate::Rate;
use super::turns::Wait;
use crate::config::TenantLimits;
use crate::model::Tenant;

/// Calls that take less than this are never taken for hanging.
const LEAST_STALL: Duration = Duration::from_secs(1);
/// A busy machine delays a call by less.
const LEAST_LATENESS: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct TenantFlow {
    /// `None` for the flow of the convoys, whose records are of many tenants.
    pub(super) name: Option<Tenant>,
    pub(super) concurrency: Option<usize>,
    pub(super) rate: Option<Rate>,
    pub(super) is_paused: bool,
    pub(super) quiet_until: Option<Instant>,
    /// Whether that is why its breaker is open.
    pub(super) has_asked_for_quiet: bool,
    /// The calls that it has earned beyond the few that any tenant may make. They grow by one with each success while
    /// it needs them, and shrink while it does not. So one that starts to hang takes little more than it was using.
    earned: usize,
    /// The slots that it held when its last call began. Reports come in bulk, so what it holds at one says little.
    pub(super) last_held: usize,
    /// Whether its last call timed out.
    pub(super) hangs: bool,
    /// A moving average.
    pub(super) call_time: Duration,
    pub(super) records_in_last_call: usize,
    /// When a call last ended, or began with no other out.
    pub(super) last_progress: Instant,
    /// When the oldest record in its line was read.
    pub(super) waits_since: Instant,
    pub(super) tasks: usize,
    pub(super) bytes: usize,
    pub(super) records_out: usize,
    /// What it adds to the work that is ready to run.
    pub(super) counted_work: usize,
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) last_error: Option<Arc<str>>,
}

impl TenantFlow {
    pub(super) fn new(now: Instant, name: Option<Tenant>, call_time: Duration) -> Self {
        Self {
            name,
            concurrency: None,
            rate: None,
            is_paused: false,
            quiet_until: None,
            has_asked_for_quiet: false,
            earned: 0,
            last_held: 0,
            hangs: false,
            call_time,
            records_in_last_call: 1,
            last_progress: now,
            waits_since: now,
            tasks: 0,
            bytes: 0,
            records_out: 0,
            counted_work: 0,
            succeeded: 0,
            failed: 0,
            last_error: None,
        }
    }

    pub(super) fn set_limits(&mut self, now: Instant, limits: TenantLimits) {
        self.concurrency = limits.concurrency;
        self.rate = limits.rate_limit.map(|limit| Rate::new(limit, now));
    }

    /// The most slots that it may hold of a pool of so many.
    pub(super) fn window(&self, slots: usize) -> usize {
        if self.name.is_none() {
            // A hanging call is only put down to its tenant once it has begun, so convoys must be few.
            return (slots / 8).max(1);
        }
        (least_window(slots) + self.earned).min(self.concurrency.unwrap_or(usize::MAX))
    }

    /// Checks its own limits, when it holds `held` slots. Gives how many records its rate allows.
    pub(super) fn check(&mut self, now: Instant, held: usize, slots: usize) -> Result<usize, Wait> {
        // What it has earned is for as long as its calls come back.
        let is_late = held >= least_window(slots)
            && now >= self.last_progress + (4 * self.call_time).max(LEAST_LATENESS);
        if self.is_paused || held >= self.window(slots) || is_late {
            return Err(Wait::News);
        } else if let Some(until) = self.quiet_at(now) {
            return Err(Wait::Until(until));
        }
        let Some(rate) = &mut self.rate else { return Ok(usize::MAX) };
        let allowance = rate.allowance(now, 0);
        rate.next_allowance().map_or(Ok(allowance), |at| Err(Wait::Until(at)))
    }

    pub(super) fn quiet_at(&self, now: Instant) -> Option<Instant> {
        self.quiet_until.filter(|&until| until > now)
    }

    /// Notes a call that has succeeded.
    pub(super) fn earn(&mut self, slots: usize) {
        if 2 * self.last_held > self.window(slots) {
            self.earned = (self.earned + 1).min(slots);
        } else {
            self.earned = self.earned.saturating_sub(1);
        }
    }

    pub(super) fn note_time_out(&mut self) {
        self.hangs = true;
        self.earned /= 2;
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        now >= self.last_progress + (4 * self.call_time).max(LEAST_STALL)
    }
}

fn least_window(slots: usize) -> usize {
    (slots / 16).max(4)
}

/// Moves an average a sixteenth of the way, or takes the first value.
pub(super) fn average(average: Duration, next: Duration) -> Duration {
    if average.is_zero() { next } else { (average * 15 + next) / 16 }
}
