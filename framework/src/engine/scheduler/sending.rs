//! A flow takes its turn, and its job goes out and comes back.

use std::time::{Duration, Instant};

use super::adaptive::Sample;
use super::line::{Past, Popped};
use super::tenant::average;
use super::turns::{Turn, Wait};
use super::{ENOUGH_AHEAD, FlowId, Scheduler};
use crate::engine::{End, PartitionId, Report};
use crate::model::Next;

/// What the scheduler must know of a job when it comes back.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Sent {
    pub(super) flow: FlowId,
    /// Which job, of all that were sent, it is.
    pub(super) number: u64,
    records: usize,
    may_hang: bool,
    /// Whether its lane came from the back of its line.
    was_last: bool,
    /// For a tenant's batch, the number of its first job.
    pub(in crate::engine) batch: Option<u64>,
    /// Whether the adaptive limit has put its failure down to too many calls.
    pub(in crate::engine) met_overload: bool,
    /// Whether it has failed in a batch's call of which another job has told already.
    pub(super) repeats_failure: bool,
}

/// A tenant's batch that takes further lanes in this round. It holds one tenant, so that it hangs or fails for no other.
#[derive(Clone, Copy, Debug)]
pub(super) struct OpenBatch {
    first: Sent,
    past: Past,
    room: usize,
}

impl Sent {
    /// Whether it has come back with all its records, and stood at the front. It goes back there, so that the back of a line
    /// stays its newest records, which is where probes look for good ones.
    pub(in crate::engine) fn keeps_its_place(&self, records_left: usize) -> bool {
        records_left == self.records && !self.was_last
    }
}

impl Scheduler {
    pub(in crate::engine) fn note_sent(&mut self, now: Instant, turn: Turn, records: usize) -> Sent {
        self.jobs_sent += 1;
        self.jobs_out += 1;
        let is_batch = self.has_tenants() && self.batch > 1;
        let flow = &mut self.flows[turn.flow.0];
        if let Some(tenant) = &mut flow.tenant {
            tenant.records_out += records;
            let before = if self.open_batch.is_some() { tenant.records_in_last_call } else { 0 };
            tenant.records_in_last_call = before + records;
        }
        for rate in self.rate.iter_mut().chain(flow.tenant.iter_mut().flat_map(|tenant| &mut tenant.rate)) {
            rate.spend(records);
        }
        if let Some(open) = &mut self.open_batch {
            open.room -= records;
            *self.batches.entry(open.first.number).or_default() += 1;
            return Sent { number: self.jobs_sent, records, was_last: turn.was_last, ..open.first };
        }

        let may_hang = turn.past == Past::TimedOut || flow.tenant.as_ref().is_some_and(|tenant| tenant.hangs);
        let batch = is_batch.then_some(self.jobs_sent);
        let sent = Sent {
            flow: turn.flow,
            number: self.jobs_sent,
            records,
            may_hang,
            was_last: turn.was_last,
            batch,
            met_overload: false,
            repeats_failure: false,
        };
        if is_batch {
            self.batches.insert(sent.number, 1);
            self.open_batch =
                Some(OpenBatch { first: sent, past: turn.past, room: turn.most_records - records });
        }
        self.take_slot(now, &sent);
        self.note_probe(now, turn.flow);
        sent
    }

    /// Takes a report that came `took` after its job went out. Returns whether the flow has just stalled with a deep
    /// queue, which is then worth recalling.
    pub(in crate::engine) fn note_report(
        &mut self,
        now: Instant,
        sent: &mut Sent,
        partition: PartitionId,
        took: Duration,
        report: &Report,
    ) -> bool {
        let failure = report.end.as_ref().and_then(End::next);
        let busy_partitions = self.busy_flows.min(self.streaks.len());
        self.streaks[partition.0].note(report, busy_partitions, self.convoy_after);
        sent.met_overload = self.adapt(sent, report, failure);
        sent.repeats_failure = matches!(report.end, Some(End::FailedTogether(_))) && report.busy.is_zero();
        let (slots, flow) = (self.slots(), &mut self.flows[sent.flow.0]);
        if let (Some(tenant), Some(tenants)) = (&mut flow.tenant, &mut self.tenants)
            && !report.busy.is_zero()
        {
            tenant.last_progress = now;
            // A time-out says how long the worker waits, and not how long a call takes.
            if failure != Some(Next::TimedOut) && tenant.name.is_some() {
                tenant.call_time = average(tenant.call_time, report.busy);
                tenants.call_time = average(tenants.call_time, report.busy);
            }
            if report.succeeded > 0 {
                tenant.earn(slots);
            }
        }
        let has_stalled = flow.pace.observe(took, report.succeeded, failure.is_some());
        if report.end.is_some() {
            self.end_job(sent);
        }
        has_stalled && !self.has_tenants()
    }

    /// A convoy's job has become that of one record, whose tenant now holds its slot.
    pub(in crate::engine) fn hand_over(&mut self, now: Instant, sent: &mut Sent, to: FlowId) {
        if to != sent.flow {
            self.end_job(sent);
            *sent = Sent { flow: to, records: 0, ..*sent };
            self.jobs_out += 1;
            self.take_slot(now, sent);
        }
    }

    pub(super) fn may_send(&mut self, now: Instant) -> bool {
        !self.is_shut() && self.allowance(now) > 0 && (!self.has_tenants() || self.out < self.slots())
    }

    pub(super) fn fill_batch(&mut self) -> Option<Turn> {
        let open = self.open_batch.take().filter(|open| open.room > 0 && !self.is_shut())?;
        let Popped { lane, past, was_last } = self.flows[open.first.flow.0].line.pop_of(open.past)?;
        self.open_batch = Some(open);
        Some(Turn { flow: open.first.flow, lane, most_records: open.room, past, was_last })
    }

    pub(super) fn take_turn(&mut self, now: Instant, id: FlowId) -> Result<Turn, Wait> {
        if self.flows[id.0].line.is_empty() {
            return Err(Wait::News);
        }
        self.check_breaker(now, id)?;
        let most_records =
            if self.has_tenants() { self.check_tenant(now, id)? } else { self.check_partition(now, id)? };
        let may_hang = self.has_slot_to_hang(id);
        let flow = &mut self.flows[id.0];
        let next = match &flow.breaker.open {
            _ if !may_hang && flow.tenant.as_ref().is_some_and(|tenant| tenant.hangs) => None,
            Some(open) => flow.line.pop_probe(open.probes.sent, may_hang),
            None => flow.line.pop(may_hang),
        };
        let Popped { lane, past, was_last } = next.ok_or(Wait::SlotToHang)?;
        let most_records = if flow.breaker.open.is_some() { 1 } else { most_records };
        Ok(Turn { flow: id, lane, most_records, past, was_last })
    }

    /// Calls that are expected to hang get a quarter of the pool.
    pub(super) fn free_slots_to_hang(&self) -> usize {
        (self.capacity() / 4).max(1).saturating_sub(self.hanging)
    }

    fn check_breaker(&self, now: Instant, id: FlowId) -> Result<(), Wait> {
        let flow = &self.flows[id.0];
        match (&flow.breaker.open, &flow.breaker.ramp) {
            (Some(open), _) if now < open.probes.next => Err(Wait::Until(open.probes.next)),
            (Some(_), _) if self.outage.probes.as_ref().is_some_and(|shared| now < shared.next) => {
                Err(Wait::Probe)
            }
            (None, Some(ramp)) if now < ramp.begins => Err(Wait::Until(ramp.begins)),
            (None, Some(ramp)) if flow.out >= ramp.calls(now).saturating_mul(self.jobs_in_a_slot()) => {
                Err(Wait::News)
            }
            _ => Ok(()),
        }
    }

    /// A partition may always use its share. Beyond that it may borrow idle slots, unless its calls hang.
    fn check_partition(&mut self, now: Instant, id: FlowId) -> Result<usize, Wait> {
        let flow = &self.flows[id.0];
        // A deep queue would meet a refusal many times over before the adaptive limit could fall.
        let ahead =
            if self.adaptive.is_some() { 0 } else { flow.pace.ahead.min(ENOUGH_AHEAD / self.busy_flows) };
        let may_borrow = self.out < self.capacity() && !flow.pace.is_hanging;
        if flow.out >= self.share() + ahead && !may_borrow {
            return Err(Wait::Pool);
        }
        let length = if self.batch > 1 { self.batch } else { self.job_length(id) };
        Ok(length.min(self.allowance(now)))
    }

    fn check_tenant(&mut self, now: Instant, id: FlowId) -> Result<usize, Wait> {
        let (slots, length, allowance) = (self.slots(), self.job_length(id), self.allowance(now));
        let flow = &mut self.flows[id.0];
        let tenant = flow.tenant.as_mut().expect("it is a tenant");
        let allowance = tenant.check(now, flow.out, slots)?.min(allowance);
        let length = if self.batch == 1 {
            length.min(allowance)
        } else {
            // Retries and probes do not linger.
            let is_new = flow.breaker.open.is_none() && flow.line.len() == flow.line.len_of(Past::Untried);
            let due = tenant.waits_since + self.linger;
            if is_new && now < due && tenant.tasks < tenant.records_out + self.batch {
                return Err(Wait::Until(due));
            }
            // A batch may take at once what its rate allows in a linger, and pays for that afterwards.
            let rates = self.rate.iter().chain(&tenant.rate).map(|rate| rate.per_second);
            let advance = rates.fold(f64::INFINITY, f64::min) * self.linger.as_secs_f64();
            self.batch.min(allowance.saturating_add(advance as usize))
        };
        if flow.out >= slots - self.out { Err(Wait::Pool) } else { Ok(length) }
    }

    /// The most records that one slot calls in a row. Those behind the first start when no rate limit can see them.
    fn job_length(&self, id: FlowId) -> usize {
        let flow = &self.flows[id.0];
        let rates = self.rate.iter().chain(flow.tenant.iter().flat_map(|tenant| &tenant.rate));
        1 + rates.map(|rate| rate.burst() / (2 * self.concurrency)).fold(flow.pace.ahead, usize::min)
    }

    /// How many records the rate limit lets go out now.
    fn allowance(&mut self, now: Instant) -> usize {
        let waiting = self.queued.saturating_mul(if self.batch == 1 { self.longest_job } else { 1 });
        self.rate.as_mut().map_or(usize::MAX, |rate| rate.allowance(now, waiting))
    }

    fn take_slot(&mut self, now: Instant, sent: &Sent) {
        let flow = &mut self.flows[sent.flow.0];
        if let Some(tenant) = &mut flow.tenant {
            tenant.last_held = flow.out + 1;
            if flow.out == 0 {
                tenant.last_progress = now;
            }
        }
        self.flows_with_jobs += usize::from(flow.out == 0);
        flow.out += 1;
        self.out += 1;
        self.hanging += usize::from(sent.may_hang);
        self.longest_job = self.longest_job.max(sent.records);
    }

    fn end_job(&mut self, sent: &Sent) {
        self.jobs_out -= 1;
        let flow = &mut self.flows[sent.flow.0];
        if let Some(tenant) = &mut flow.tenant {
            tenant.records_out -= sent.records;
        }
        if let Some(batch) = sent.batch
            && let Some(jobs @ 2..) = self.batches.remove(&batch)
        {
            self.batches.insert(batch, jobs - 1);
            return;
        }
        // A job may come back before its batch has been filled.
        self.open_batch.take_if(|open| open.first.batch == sent.batch);
        flow.out -= 1;
        self.flows_with_jobs -= usize::from(flow.out == 0);
        self.out -= 1;
        self.hanging -= usize::from(sent.may_hang);
        self.wake(sent.flow);
    }

    /// Returns whether the job's failure is put down to too many calls.
    fn adapt(&mut self, sent: &Sent, report: &Report, failure: Option<Next>) -> bool {
        let (flow, Some(adaptive)) = (&self.flows[sent.flow.0], &mut self.adaptive) else { return false };
        // What one tenant's calls meet must not slow the others down.
        let is_own_trouble = flow.tenant.is_some() && (flow.breaker.failures.count() > 0 || sent.may_hang);
        if flow.breaker.open.is_some() || is_own_trouble {
            return false;
        }
        let sample = Sample {
            job: sent.number,
            succeeded: report.succeeded,
            busy: report.busy,
            has_failed: failure.is_some_and(Next::may_be_outage),
            was_binding: self.is_binding,
        };
        adaptive.observe(sample, self.jobs_sent)
    }
}
