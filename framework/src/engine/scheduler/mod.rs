//! What may run, and when. Every limit on starting calls is here.
//!
//! Work is scheduled by **flow**. Each flow has a line of lanes that are ready, a share of the pool, a pace and a
//! breaker, and flows take turns. For now, each partition is one flow.

mod breaker;
mod convoy;
mod pace;
mod rate;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use self::breaker::Breaker;
use self::convoy::Streak;
use self::pace::Pace;
use self::rate::Rate;
use super::{End, LaneId, PartitionId, Report, Settings};

// The busy flows share each of these three. With more in hand, a record's state has left the CPU's caches by the time
// that it runs: with 1,024 for each of 8 flows, a handler that awaits lost a quarter of its rate.
/// The lanes in line, beyond the flows' shares of the pool.
const ENOUGH_IN_LINE: usize = 256;
/// The jobs out, beyond those shares.
const ENOUGH_AHEAD: usize = 2048;
/// The records in convoys.
const ENOUGH_IN_CONVOYS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FlowId(usize);

impl PartitionId {
    pub(super) fn flow(self) -> FlowId {
        FlowId(self.0)
    }
}

#[derive(Debug)]
pub(super) struct Scheduler {
    pub(super) concurrency: usize,
    pub(super) paused: bool,
    pub(super) breaker: Breaker,
    /// While a suspect has its turn, nothing else is sent out.
    pub(super) isolation: Option<Isolation>,
    /// The most records in one call.
    batch: usize,
    convoy_after: usize,
    rate: Option<Rate>,
    flows: Vec<Flow>,
    /// The flows among which the pool is shared out.
    open_flows: usize,
    flows_with_jobs: usize,
    /// How many had jobs out when the last round ended, and at least one. Between rounds, the count dips.
    busy_flows: usize,
    /// The flows that have lanes in line, in the order in which they are served.
    turns: VecDeque<FlowId>,
    /// Those that were at their limit in this round. They go first in the next.
    passed_over: Vec<FlowId>,
    jobs_out: usize,
}

#[derive(Debug, Default)]
struct Flow {
    line: VecDeque<LaneId>,
    has_turn: bool,
    pace: Pace,
    streak: Streak,
    jobs_out: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Isolation {
    pub(super) lane: LaneId,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Other calls must end first, so that a crash can be blamed on the suspect alone.
    Clearing,
    Marking,
    Running,
}

impl Scheduler {
    pub(super) fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            concurrency: settings.concurrency,
            paused: false,
            breaker: Breaker::new(settings.breaker),
            isolation: None,
            batch: settings.batch,
            convoy_after: settings.convoy_after,
            rate: settings.rate_limit.map(|limit| Rate::new(limit, now)),
            flows: Vec::new(),
            open_flows: 0,
            flows_with_jobs: 0,
            busy_flows: 1,
            turns: VecDeque::new(),
            passed_over: Vec::new(),
            jobs_out: 0,
        }
    }

    /// Adds a flow that is seen for the first time. One that is not open has no share of its own, but may still run replays.
    pub(super) fn add(&mut self, flow: FlowId) {
        self.flows.resize_with(self.flows.len().max(flow.0 + 1), Flow::default);
    }

    pub(super) fn open(&mut self, flow: FlowId) {
        self.flows[flow.0].pace = Pace::default();
        self.flows[flow.0].streak = Streak::default();
        self.open_flows += 1;
    }

    pub(super) fn close(&mut self) {
        self.open_flows -= 1;
    }

    pub(super) fn join_line(&mut self, id: FlowId, lane: LaneId, goes_first: bool) {
        let flow = &mut self.flows[id.0];
        if goes_first {
            flow.line.push_front(lane);
        } else {
            flow.line.push_back(lane);
        }
        if !flow.has_turn {
            flow.has_turn = true;
            self.turns.push_back(id);
        }
    }

    /// The lane whose turn it is. A round of calls ends with `None`, once every flow is empty or at its limit.
    pub(super) fn next_lane(&mut self, now: Instant) -> Option<LaneId> {
        while !self.is_shut()
            && self.allowance(now) > 0
            && let Some(id) = self.turns.pop_front()
        {
            if self.flows[id.0].line.is_empty() {
                self.flows[id.0].has_turn = false;
            } else if let Some(lane) = self.next_in_line(now, id) {
                self.turns.push_back(id);
                return Some(lane);
            } else {
                self.passed_over.push(id);
            }
        }
        while let Some(id) = self.passed_over.pop() {
            self.turns.push_front(id);
        }
        self.busy_flows = self.flows_with_jobs.max(1);
        None
    }

    /// When a lane may get its turn with no event before that.
    pub(super) fn deadline(&self) -> Option<Instant> {
        if self.is_shut() || self.turns.is_empty() {
            return None;
        }
        let can_probe = |&id: &FlowId| self.breaker.is_tripped(id) && self.is_below_limit(id);
        let probe = self.breaker.next_probe().filter(|_| self.turns.iter().any(can_probe));
        self.rate.as_ref().and_then(Rate::next_allowance).or(probe)
    }

    /// The most records in the flow's next job.
    pub(super) fn job_length(&mut self, now: Instant, id: FlowId) -> usize {
        let length = if self.breaker.is_tripped(id) {
            1
        } else if self.batch > 1 {
            self.batch
        } else {
            1 + self.flows[id.0].pace.ahead
        };
        length.min(self.allowance(now))
    }

    pub(super) fn note_sent(&mut self, id: FlowId, records: usize) {
        if let Some(rate) = &mut self.rate {
            rate.spend(records);
        }
        self.jobs_out += 1;
        self.flows_with_jobs += usize::from(self.flows[id.0].jobs_out == 0);
        self.flows[id.0].jobs_out += 1;
    }

    /// Takes a report that came `took` after its job went out. Returns whether the flow has just stalled with a deep
    /// queue, which is then worth recalling.
    pub(super) fn note_report(&mut self, id: FlowId, took: Duration, report: &Report) -> bool {
        let flow = &mut self.flows[id.0];
        flow.streak.note(report, self.busy_flows, self.convoy_after);
        if report.end.is_some() {
            self.jobs_out -= 1;
            flow.jobs_out -= 1;
            self.flows_with_jobs -= usize::from(flow.jobs_out == 0);
        }
        let failed = matches!(report.end, Some(End::Failed(_) | End::FailedTogether(_)));
        flow.pace.observe(took, report.succeeded, failed)
    }

    /// Whether a lane with `own` of its flow's `all` records holds over twice a slot's share. It will be the last to
    /// finish, so it waits behind no other. Such lanes can never take half of the slots, but could take all of a rate
    /// limit.
    pub(super) fn is_hot(&self, own: usize, all: usize) -> bool {
        own > 1 && own * self.concurrency > 2 * all * self.open_flows && self.rate.is_none()
    }

    /// Whether the flow's calls end at once, so that running them side by side would gain nothing.
    pub(super) fn suits_a_convoy(&self, id: FlowId) -> bool {
        self.flows[id.0].streak.has_reached(self.convoy_after)
            && self.batch == 1
            && !self.breaker.is_tripped(id)
    }

    pub(super) fn has_room_in_convoy(&self, records: usize) -> bool {
        records <= ENOUGH_IN_CONVOYS / self.busy_flows
    }

    pub(super) fn has_room_in_line(&self, id: FlowId) -> bool {
        self.flows[id.0].line.len() < ENOUGH_IN_LINE / self.busy_flows + self.line_share()
    }

    pub(super) fn has_short_line(&self, id: FlowId) -> bool {
        self.flows[id.0].line.len() < ENOUGH_IN_LINE / self.busy_flows / 2 + self.line_share()
    }

    pub(super) fn is_idle(&self, id: FlowId) -> bool {
        self.jobs_out_of(id) == 0 && self.flows[id.0].line.is_empty()
    }

    pub(super) fn jobs_out(&self) -> usize {
        self.jobs_out
    }

    pub(super) fn jobs_out_of(&self, id: FlowId) -> usize {
        self.flows[id.0].jobs_out
    }

    /// Replays get a quarter of the pool.
    pub(super) fn replay_limit(&self) -> usize {
        if self.paused || self.breaker.is_outage() { 0 } else { (self.capacity() / 4).max(1) }
    }

    pub(super) fn rate_limit(&self) -> Option<f64> {
        self.rate.as_ref().map(|rate| rate.per_second)
    }

    pub(super) fn set_rate_limit(&mut self, limit: Option<f64>, now: Instant) {
        self.rate = limit.map(|limit| Rate::new(limit, now));
    }

    fn next_in_line(&mut self, now: Instant, id: FlowId) -> Option<LaneId> {
        if !self.is_below_limit(id) {
            return None;
        }
        // Probes come by turns from both ends of the line: the newest record, and the last one tried.
        let newest = self.breaker.is_tripped(id) && self.breaker.take_probe(now)? % 2 == 0;
        let line = &mut self.flows[id.0].line;
        if newest { line.pop_back() } else { line.pop_front() }
    }

    /// A flow may always use its share. Beyond that it may borrow idle slots, unless its calls hang.
    fn is_below_limit(&self, id: FlowId) -> bool {
        let flow = &self.flows[id.0];
        flow.jobs_out < self.share() + flow.pace.ahead.min(ENOUGH_AHEAD / self.busy_flows)
            || (self.jobs_out < self.capacity() && !flow.pace.is_hanging)
    }

    fn is_shut(&self) -> bool {
        self.paused || self.isolation.is_some()
    }

    /// The jobs that keep every slot busy.
    fn capacity(&self) -> usize {
        self.concurrency * self.batch
    }

    /// The jobs that each flow may always have out: its share of the slots, and half as many queued.
    fn share(&self) -> usize {
        (self.capacity() * 3 / 2 / self.open_flows.max(1)).max(1)
    }

    /// A flow that is alone in having records must still be able to fill a batch.
    fn line_share(&self) -> usize {
        self.share().max(self.batch)
    }

    /// How many records the rate limit lets start now.
    fn allowance(&mut self, now: Instant) -> usize {
        self.rate.as_mut().map_or(usize::MAX, |rate| rate.allowance(now))
    }
}
