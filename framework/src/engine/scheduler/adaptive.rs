//! Finds how many calls the downstream can take at once.
//!
//! It measures the rate of successes at one limit, tries another, and keeps that only if the rate moves as it should: up
//! with a higher limit, and hardly down with a lower one. Latency alone never steers it, since a limit that follows latency
//! climbs without end under a mild overload. A burst of failures cuts the limit at once.

use std::time::Duration;

/// Low enough for a small service, and three doublings from the default ceiling.
const FIRST_LIMIT: usize = 8;
/// Failures beyond the successes between them that count as a burst. The breaker would trip at 8.
const BURST: u32 = 6;
const CUT: f64 = 0.7;
/// A trial raises the limit by this share at least, and by more if its effect would be lost in the noise.
const LEAST_STEP: f64 = 0.125;
const STEP_DOWN: f64 = 0.2;
/// A trial that fails costs rate. So after one, the limit rests for so many measurements, and only every third goes down.
const REST: u32 = 3;
const RISES_BETWEEN_FALLS: u32 = 2;
/// A measurement takes between so many calls for each slot, and ends early at this relative error.
const CALLS_FOR_EACH_SLOT: (usize, usize) = (3, 24);
const GOOD_ENOUGH: f64 = 0.04;
/// Calls that take this many times as long as they did are reason to try half the limit at once.
const SLOWDOWN: f64 = 2.5;

#[derive(Debug)]
pub(super) struct Adaptive {
    limit: usize,
    ceiling: usize,
    measurement: Measurement,
    /// While another limit is being tried: the one before, and its rate.
    before: Option<(usize, f64)>,
    /// By what share the next trial raises the limit. It triples with each trial that is kept.
    step: f64,
    rest: u32,
    rises_since_fall: u32,
    /// Whether the last trial ended in failures. The best limit is then just above this one, and not below it.
    is_at_the_edge: bool,
    /// The mean time of a call under the last limit that was kept.
    usual_seconds: f64,
    /// That of the last few calls.
    recent_seconds: f64,
    burst: u32,
    /// The jobs up to this one went out under a limit that has since been cut.
    overloaded_until: u64,
}

/// One report.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) job: u64,
    pub(super) succeeded: usize,
    /// Zero unless the report stands for the end of a call.
    pub(super) busy: Duration,
    pub(super) has_failed: bool,
    /// Whether more slots would have been used.
    pub(super) was_binding: bool,
}

#[derive(Debug, Default)]
struct Measurement {
    /// Only later jobs count.
    after_job: u64,
    /// Whether it began because calls have slowed. It is then short.
    is_urgent: bool,
    calls: usize,
    binding_calls: usize,
    failures: usize,
    succeeded: usize,
    seconds: f64,
    squared_seconds: f64,
}

impl Adaptive {
    pub(super) fn new(ceiling: usize) -> Self {
        Self {
            limit: FIRST_LIMIT.min(ceiling),
            ceiling,
            measurement: Measurement::default(),
            before: None,
            step: 1.0,
            rest: 0,
            rises_since_fall: 0,
            is_at_the_edge: false,
            usual_seconds: f64::INFINITY,
            recent_seconds: 0.0,
            burst: 0,
            overloaded_until: 0,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn set_ceiling(&mut self, ceiling: usize, last_job: u64) {
        self.ceiling = ceiling;
        self.before = None;
        self.set_limit(self.limit, last_job);
    }

    /// Takes a report, when `last_job` is the newest that was sent. Returns whether a failure in it is put down to the limit.
    pub(super) fn observe(&mut self, sample: Sample, last_job: u64) -> bool {
        let is_call = !sample.busy.is_zero();
        if sample.has_failed && sample.job <= self.overloaded_until {
            return true;
        } else if is_call && sample.has_failed {
            self.burst = (self.burst + 1).min(BURST);
            if self.burst == BURST && self.limit > 1 {
                self.cut(last_job);
                return true;
            }
        } else if is_call {
            self.burst = self.burst.saturating_sub(1);
        }
        if sample.job > self.measurement.after_job {
            self.measurement.add(sample);
            self.watch_for_slowdown(sample.busy, last_job);
            if is_call && self.measurement.is_complete(self.limit) {
                self.decide(last_job);
            }
        }
        false
    }

    fn cut(&mut self, last_job: u64) {
        let lower = match self.before.take() {
            Some((before, _)) if before < self.limit => before,
            _ => (self.limit as f64 * CUT) as usize,
        };
        let step = self.step / 3.0;
        self.overloaded_until = last_job;
        self.burst = BURST / 2;
        self.go_back(lower, last_job);
        // Failures show at once and through any noise, so the edge can be felt for in finer steps.
        self.is_at_the_edge = true;
        self.step = step.max(LEAST_STEP / 3.0);
    }

    /// What was measured before a slowdown says nothing of the downstream as it is now.
    fn watch_for_slowdown(&mut self, busy: Duration, last_job: u64) {
        if busy.is_zero() || self.measurement.is_urgent {
            return;
        }
        self.recent_seconds += (busy.as_secs_f64() - self.recent_seconds) / 8.0;
        if self.recent_seconds <= SLOWDOWN * self.usual_seconds {
            return;
        }
        match self.before.take() {
            Some((before, _)) if before < self.limit => self.go_back(before, last_job),
            _ => {
                self.measurement = Measurement {
                    after_job: self.measurement.after_job,
                    is_urgent: true,
                    ..Measurement::default()
                }
            }
        }
    }

    fn go_back(&mut self, limit: usize, last_job: u64) {
        if limit < self.limit {
            self.step = (self.step / 3.0).max(LEAST_STEP);
        }
        self.rest = REST;
        self.is_at_the_edge = false;
        self.set_limit(limit, last_job);
    }

    fn decide(&mut self, last_job: u64) {
        let Measurement { calls, binding_calls, succeeded, seconds, .. } = self.measurement;
        let (is_binding, has_slowed) = (4 * binding_calls >= 3 * calls, self.measurement.is_urgent);
        if has_slowed && seconds / (calls as f64) < SLOWDOWN * self.usual_seconds {
            // It was a few slow calls.
            return self.set_limit(self.limit, last_job);
        }
        // With every slot in use, that is the successes in a second. Unlike a count, it does not depend on when it ends.
        let rate = self.limit as f64 * succeeded as f64 / seconds;
        let next = match self.before.take() {
            Some((before, rate_before)) if !self.is_better(before, rate / rate_before) => {
                return self.go_back(before, last_job);
            }
            _ if !is_binding => self.limit,
            // A limit that is far too high shows in a rate that rises as it falls.
            Some((before, rate_before)) if before > self.limit => self.lower(rate > rate_before * 1.3),
            Some(_) => {
                self.step = (self.step * 3.0).min(1.0);
                // Such a step may well pass the best limit.
                self.rises_since_fall = RISES_BETWEEN_FALLS;
                self.higher()
            }
            None => self.next_trial(has_slowed),
        };
        self.usual_seconds = seconds / calls as f64;
        self.before = (next != self.limit).then_some((self.limit, rate));
        self.set_limit(next, last_job);
    }

    /// Whether the rate has done half of what it would if the downstream had no limit, or better.
    fn is_better(&self, before: usize, gain: f64) -> bool {
        gain >= (1.0 + self.limit as f64 / before as f64) / 2.0
    }

    /// Gives the present limit while it rests.
    fn next_trial(&mut self, has_slowed: bool) -> usize {
        let is_failing = 10 * self.measurement.failures > self.measurement.calls;
        let is_time_to_fall = match is_failing {
            true => self.rises_since_fall > 0,
            false => self.rises_since_fall >= RISES_BETWEEN_FALLS && !self.is_at_the_edge,
        };
        if has_slowed {
            self.lower(true)
        } else if self.rest > 0 {
            self.rest -= 1;
            self.limit
        } else if self.limit == self.ceiling || is_time_to_fall {
            self.lower(false)
        } else {
            self.rises_since_fall += 1;
            self.higher()
        }
    }

    fn higher(&self) -> usize {
        let step = self.step.max(6.0 * self.measurement.error()).min(1.0);
        (self.limit + (self.limit as f64 * step).ceil() as usize).min(self.ceiling)
    }

    fn lower(&mut self, by_half: bool) -> usize {
        self.rises_since_fall = 0;
        let step = if by_half { 0.5 } else { STEP_DOWN };
        (self.limit - (self.limit as f64 * step).ceil() as usize).max(1)
    }

    fn set_limit(&mut self, limit: usize, last_job: u64) {
        self.limit = limit.clamp(1, self.ceiling);
        self.recent_seconds = 0.0;
        self.measurement = Measurement { after_job: last_job, ..Measurement::default() };
    }
}

impl Measurement {
    fn add(&mut self, sample: Sample) {
        self.succeeded += sample.succeeded;
        if !sample.busy.is_zero() {
            self.calls += 1;
            self.binding_calls += usize::from(sample.was_binding);
            self.failures += usize::from(sample.has_failed);
            self.seconds += sample.busy.as_secs_f64();
            self.squared_seconds += sample.busy.as_secs_f64().powi(2);
        }
    }

    fn is_complete(&self, limit: usize) -> bool {
        let ((least, most), slots) = (CALLS_FOR_EACH_SLOT, limit.max(4));
        if self.is_urgent {
            return self.calls >= (slots / 2).max(8);
        }
        self.calls >= most * slots || (self.calls >= least * slots && self.error() <= GOOD_ENOUGH)
    }

    /// The standard error of the calls' mean time, as a share of that.
    fn error(&self) -> f64 {
        (self.squared_seconds / self.seconds.powi(2) - 1.0 / self.calls as f64).max(0.0).sqrt()
    }
}
