//! What the flows' breakers have in common: the signs that the whole downstream is in trouble.
//!
//! While nothing succeeds anywhere, or most calls ask for a delay, a flow trips at its first failure, and the tripped
//! flows share one series of probes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::breaker::{
    FIRST_PROBE_DELAY, Failures, MAX_PROBE_DELAY, OUTAGE_AFTER, Open, Probes, Ramp, THRESHOLD,
};
use super::{FlowId, Scheduler, Sent};
use crate::engine::LaneKey;
use crate::model::Next;

/// A longer delay is for its record alone, which waits in the store.
pub(in crate::engine) const MAX_QUIET: Duration = Duration::from_hours(1);
/// So many successes in a row end a time of refusals, at the latest.
const MOST_REFUSALS: u32 = 4 * THRESHOLD;
/// Each failed probe may be a bad record. The worker parks one this often.
const DRAIN_INTERVAL: Duration = Duration::from_secs(5);
/// A tenant may be down for days, so its intervals double up to this.
const MAX_TENANT_DRAIN_INTERVAL: Duration = Duration::from_mins(5);
/// After an outage, the flows start one after another within this time.
const RETURN_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Outage {
    is_enabled: bool,
    failures: Failures,
    /// Rises with each call that asks for a delay, and falls with each success. Tenants have their own quiet instead.
    refusals: u32,
    /// The delay that the last failure asked for.
    asked: Duration,
    /// For as long as it lasts.
    pub(super) probes: Option<Probes>,
    next_drain: Option<Instant>,
    tripped: BTreeSet<FlowId>,
    /// How many of those have been tripped for long enough to tell an operator.
    announced: usize,
    /// Otherwise the flows left, or had nothing more to probe with, and the outage may well go on.
    closed_by_success: bool,
}

/// A failed call, as the breakers see it.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Symptom {
    pub(in crate::engine) flow: FlowId,
    pub(in crate::engine) lane: Option<LaneKey>,
    pub(in crate::engine) next: Next,
    /// Whether it says anything new. The retries of a bad record do not.
    pub(in crate::engine) is_evidence: bool,
}

/// What a failure is put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Blame {
    /// It spends an attempt.
    Record,
    Downstream,
    /// The downstream has been blamed for so long that the record is parked to make way.
    Undecided,
}

impl Outage {
    pub(super) fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            failures: Failures::default(),
            refusals: 0,
            asked: Duration::ZERO,
            probes: None,
            next_drain: None,
            tripped: BTreeSet::new(),
            announced: 0,
            closed_by_success: false,
        }
    }

    /// Whether nothing at all has succeeded since the breakers opened.
    pub(super) fn is_total(&self) -> bool {
        self.failures.is_alarming() && !self.tripped.is_empty()
    }

    fn is_refusing(&self) -> bool {
        self.refusals >= THRESHOLD
    }
}

impl Scheduler {
    /// Takes a failure that is neither permanent nor a deferral.
    pub(in crate::engine) fn note_failure(
        &mut self,
        now: Instant,
        sent: &Sent,
        mut symptom: Symptom,
    ) -> Blame {
        let asked = match symptom.next {
            Next::RetryAfter(delay) => Some(delay.min(MAX_QUIET)),
            _ => None,
        };
        // One refused call is no outage, however large its batch.
        if sent.repeats_failure && asked.is_some() && self.outage.refusals == 1 {
            symptom.is_evidence = false;
        }
        let was_tripped = self.is_tripped(symptom.flow);
        let is_outage = self.outage.is_enabled && self.weigh(now, sent.number, symptom, asked);
        // A tenant that asks for quiet gets probes when that is over. But one bad record may be what asks, so it pays.
        let is_quieted = self.outage.is_enabled && self.has_tenants() && asked.is_some();
        if !was_tripped && (is_outage || is_quieted) {
            let breaker = &mut self.flows[symptom.flow.0].breaker;
            breaker.failures.note_job(sent.number);
            breaker.open = Some(Open::new(now));
            self.outage.tripped.insert(symptom.flow);
            self.outage.closed_by_success = false;
        }
        if was_tripped && self.take_drain(now, symptom.flow) {
            Blame::Undecided
        } else if was_tripped || is_outage {
            Blame::Downstream
        } else {
            Blame::Record
        }
    }

    pub(in crate::engine) fn note_success(&mut self, now: Instant, sent: &Sent, id: FlowId) {
        self.outage.refusals = self.outage.refusals.saturating_sub(1);
        let (capacity, flow) = (self.concurrency, &mut self.flows[id.0]);
        if let Some(ramp) = &mut flow.breaker.ramp {
            ramp.successes += 1;
            if ramp.calls(now) >= capacity {
                flow.breaker.ramp = None;
            }
        }
        let was_tripped = flow.breaker.open.is_some();
        if was_tripped && flow.breaker.failures.came_after(sent.number) {
            return;
        } else if was_tripped {
            self.close_breaker(id, now);
        } else if flow.breaker.failures.count() > 0 {
            flow.breaker.failures = Failures::default();
        }
        if self.outage.failures.count() > 0 || self.outage.probes.is_some() {
            self.note_sign_of_life(now, sent.number, was_tripped);
        }
    }

    /// Forgets the failures of a flow that has nothing left to probe with.
    pub(in crate::engine) fn forget_failures(&mut self, id: FlowId) {
        let was_tripped = self.untrip(id).is_some();
        self.flows[id.0].breaker.ramp = None;
        if was_tripped && self.outage.tripped.is_empty() {
            self.outage = Outage::new(self.outage.is_enabled);
            self.wake_all_probers();
        }
    }

    pub(in crate::engine) fn is_tripped(&self, id: FlowId) -> bool {
        self.flows[id.0].breaker.open.is_some()
    }

    pub(in crate::engine) fn tripped(&self) -> impl ExactSizeIterator<Item = FlowId> {
        self.outage.tripped.iter().copied()
    }

    /// Whether an operator should be told that the breaker is open. One tenant's is its own affair.
    pub(in crate::engine) fn is_outage_announced(&self) -> bool {
        if self.has_tenants() {
            self.outage.is_total() && self.outage.announced > 1
        } else {
            self.outage.announced > 0
        }
    }

    pub(in crate::engine) fn was_closed_by_success(&self) -> bool {
        self.outage.closed_by_success
    }

    pub(super) fn note_probe(&mut self, now: Instant, id: FlowId) {
        let (outage, Some(open)) = (&mut self.outage, &mut self.flows[id.0].breaker.open) else { return };
        open.probes.note_sent(now, MAX_PROBE_DELAY);
        if !open.is_announced && now >= open.since + OUTAGE_AFTER {
            open.is_announced = true;
            outage.announced += 1;
        }
        // Nobody knows for which records a delay was meant, so a few are tried even so.
        let asked = if outage.failures.is_alarming() { outage.asked } else { Duration::ZERO };
        if let Some(probes) = &mut outage.probes {
            probes.note_sent(now, asked.max(MAX_PROBE_DELAY));
        }
    }

    /// Adds a failure to the runs. Returns whether it is put down to an outage.
    fn weigh(&mut self, now: Instant, job: u64, symptom: Symptom, asked: Option<Duration>) -> bool {
        let asked = asked.filter(|_| !self.has_tenants());
        let (outage, breaker) = (&mut self.outage, &mut self.flows[symptom.flow.0].breaker);
        if symptom.is_evidence {
            if !outage.failures.is_alarming() {
                outage.failures.note_job(job);
            }
            if breaker.open.is_none() {
                breaker.failures.note_job(job);
            }
            outage.failures.extend(now, symptom.lane);
            breaker.failures.extend(now, symptom.lane);
            outage.refusals = (outage.refusals + u32::from(asked.is_some())).min(MOST_REFUSALS);
        }
        outage.asked = asked.unwrap_or_default();
        let is_general = outage.failures.is_alarming() || (outage.is_refusing() && asked.is_some());
        let has_part_in_it = is_general && breaker.failures.count() > 0;
        if has_part_in_it {
            outage.probes.get_or_insert_with(|| Probes::new(now));
        }
        has_part_in_it || breaker.failures.is_alarming()
    }

    fn take_drain(&mut self, now: Instant, id: FlowId) -> bool {
        let (has_tenants, worker) = (self.has_tenants(), self.outage.next_drain);
        let open = self.flows[id.0].breaker.open.as_mut();
        let Some(open) = open.filter(|open| open.next_drain <= now && worker <= Some(now)) else {
            return false;
        };
        // A little early, so that it does not just miss a probe.
        self.outage.next_drain = Some(now + DRAIN_INTERVAL - MAX_PROBE_DELAY / 2);
        if has_tenants {
            open.next_drain =
                now + (DRAIN_INTERVAL * (1 << open.drained.min(10))).min(MAX_TENANT_DRAIN_INTERVAL);
            open.drained += 1;
        }
        true
    }

    /// A success ends the outage, unless most calls are still refused.
    fn note_sign_of_life(&mut self, now: Instant, job: u64, is_of_tripped_flow: bool) {
        if self.outage.failures.is_alarming() && self.outage.failures.came_after(job) {
            return;
        }
        self.outage.failures = Failures::default();
        if self.outage.is_refusing() {
            if let Some(probes) = &mut self.outage.probes {
                probes.hasten(now);
            }
            return;
        } else if self.outage.probes.take().is_none() {
            return;
        }
        // The other flows get their chance too. One that is still bad soon trips again, alone.
        let tripped: Vec<_> = self.tripped().collect();
        let gap = (RETURN_TIME / tripped.len().max(1) as u32).min(FIRST_PROBE_DELAY);
        for (id, place) in tripped.into_iter().zip(1..) {
            let flow = &mut self.flows[id.0];
            let is_own_trouble = match &flow.tenant {
                Some(tenant) => flow.breaker.failures.is_alarming() || tenant.has_asked_for_quiet,
                None => flow.breaker.failures.is_alarming() && !is_of_tripped_flow,
            };
            if !is_own_trouble {
                self.close_breaker(id, now + gap * place);
            } else if let Some(open) = &mut flow.breaker.open {
                open.probes.next = open.probes.next.max(now + gap * place);
            }
        }
        self.wake_all_probers();
    }

    fn close_breaker(&mut self, id: FlowId, resumes: Instant) {
        let Some(open) = self.untrip(id) else { return };
        let flow = &mut self.flows[id.0];
        // While calls are refused, a single bad record from the front would trip it again.
        flow.line.serve_the_back(self.outage.is_refusing());
        if resumes >= open.since + OUTAGE_AFTER || self.outage.is_refusing() {
            flow.breaker.ramp = Some(Ramp { begins: resumes, successes: 0 });
        }
        self.outage.closed_by_success = true;
    }

    fn untrip(&mut self, id: FlowId) -> Option<Open> {
        let flow = &mut self.flows[id.0];
        flow.breaker.failures = Failures::default();
        let open = flow.breaker.open.take()?;
        if let Some(tenant) = &mut flow.tenant {
            tenant.has_asked_for_quiet = false;
        }
        self.outage.tripped.remove(&id);
        self.outage.announced -= usize::from(open.is_announced);
        self.wake(id);
        Some(open)
    }
}
