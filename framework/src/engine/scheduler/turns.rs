//! Whose turn it is.
//!
//! A flow that has lanes in line is among the turns, or waits for whatever holds it back. So a round costs nothing for
//! the flows that cannot run, however many they are.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::line::Past;
use super::{FlowId, Scheduler};
use crate::engine::LaneId;

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// The flow that has used the least time goes first.
    queue: BinaryHeap<Reverse<(Duration, FlowId)>>,
    /// The time that the last flow to go had used. One that was idle starts from here, and so saves up no turns.
    clock: Duration,
    /// Those that found the pool too full in this round.
    passed_over: Vec<FlowId>,
    timers: BTreeSet<(Instant, FlowId)>,
    awaiting_probe: VecDeque<FlowId>,
    awaiting_slot_to_hang: VecDeque<FlowId>,
    /// Those that have waited longest for such a slot. In this round, one is kept for each of them.
    promised_slot_to_hang: Vec<FlowId>,
}

/// Where a flow stands in the [`Turns`].
#[derive(Debug, Default)]
pub(super) struct Standing {
    used: Duration,
    pub(super) is_queued: bool,
    timer: Option<Instant>,
    awaits_probe: bool,
    awaits_slot_to_hang: bool,
}

/// Why a flow cannot send a job now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// For something to happen to this flow, such as the end of one of its calls.
    News,
    Until(Instant),
    /// For the end of any call.
    Pool,
    /// For one of the probes that all flows share.
    Probe,
    /// For the end of a call that was expected to hang.
    SlotToHang,
}

/// Leave for one lane to send a job.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Turn {
    pub(in crate::engine) flow: FlowId,
    pub(in crate::engine) lane: LaneId,
    pub(in crate::engine) most_records: usize,
    pub(super) past: Past,
    pub(super) was_last: bool,
}

impl Scheduler {
    /// Has the flows that have waited long enough take turns again.
    pub(in crate::engine) fn begin_round(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.turns.timers.first().filter(|&&(at, _)| at <= now) {
            self.set_timer(id, None);
            self.wake(id);
        }
        if self.outage.probes.as_ref().is_some_and(|probes| probes.next <= now) {
            self.wake_next_prober();
        }
        for _ in 0..self.free_slots_to_hang() {
            let Some(id) = self.turns.awaiting_slot_to_hang.pop_front() else { break };
            self.flows[id.0].standing.awaits_slot_to_hang = false;
            self.turns.promised_slot_to_hang.push(id);
            self.wake(id);
        }
    }

    /// A round ends with `None`, once every flow is empty or at a limit.
    pub(in crate::engine) fn next_turn(&mut self, now: Instant) -> Option<Turn> {
        if let Some(turn) = self.fill_batch() {
            return Some(turn);
        }
        while self.may_send(now)
            && let Some(Reverse((used, id))) = self.turns.queue.pop()
        {
            match self.take_turn(now, id) {
                Ok(turn) => {
                    self.turns.clock = self.turns.clock.max(used);
                    let flow = &mut self.flows[id.0];
                    flow.standing.used = used + flow.turn_time();
                    self.turns.queue.push(Reverse((flow.standing.used, id)));
                    return Some(turn);
                }
                Err(wait) => self.put_aside(now, id, wait),
            }
        }
        while let Some(id) = self.turns.passed_over.pop() {
            self.enter(id);
        }
        self.turns.promised_slot_to_hang.clear();
        self.busy_flows = self.flows_with_jobs.max(1);
        None
    }

    /// When a lane may get its turn with no event before that.
    pub(in crate::engine) fn deadline(&self) -> Option<Instant> {
        if self.is_shut() {
            return None;
        }
        let rate =
            self.rate.as_ref().filter(|_| self.has_queued_flows()).and_then(|rate| rate.next_allowance());
        let probes = self.outage.probes.as_ref().filter(|_| !self.turns.awaiting_probe.is_empty());
        let timer = self.turns.timers.first().map(|&(at, _)| at);
        [rate, probes.map(|probes| probes.next), timer].into_iter().flatten().min()
    }

    /// Whether a slot for a call that may hang is free for the flow's turn, which uses up any promise of one.
    pub(super) fn has_slot_to_hang(&mut self, id: FlowId) -> bool {
        self.turns.promised_slot_to_hang.retain(|&promised| promised != id);
        self.free_slots_to_hang() > self.turns.promised_slot_to_hang.len()
    }

    pub(super) fn has_queued_flows(&self) -> bool {
        self.turns.queue.iter().any(|Reverse((_, id))| !self.flows[id.0].line.is_empty())
    }

    /// Has the next round look at the flow.
    pub(super) fn wake(&mut self, id: FlowId) {
        let flow = &self.flows[id.0];
        // It would jump the queue of those that wait for a probe.
        let keeps_its_place = flow.standing.awaits_probe && flow.breaker.open.is_some();
        if !flow.standing.is_queued && !flow.line.is_empty() && !keeps_its_place {
            self.enter(id);
        }
    }

    pub(super) fn wake_all_probers(&mut self) {
        while !self.turns.awaiting_probe.is_empty() {
            self.wake_next_prober();
        }
    }

    /// Whether nothing here names the flow, so that it can be dropped.
    pub(super) fn is_out_of_turns(&self, id: FlowId) -> bool {
        let Standing { is_queued, timer, awaits_probe, awaits_slot_to_hang, .. } = self.flows[id.0].standing;
        !is_queued && timer.is_none() && !awaits_probe && !awaits_slot_to_hang
    }

    fn wake_next_prober(&mut self) {
        if let Some(id) = self.turns.awaiting_probe.pop_front() {
            self.flows[id.0].standing.awaits_probe = false;
            self.wake(id);
        }
    }

    fn enter(&mut self, id: FlowId) {
        let standing = &mut self.flows[id.0].standing;
        standing.is_queued = true;
        standing.used = standing.used.max(self.turns.clock);
        self.turns.queue.push(Reverse((standing.used, id)));
    }

    fn put_aside(&mut self, now: Instant, id: FlowId, wait: Wait) {
        self.count_work(id, wait == Wait::Pool && !self.flows[id.0].is_stalled(now));
        let flow = &mut self.flows[id.0];
        let (standing, turns) = (&mut flow.standing, &mut self.turns);
        standing.is_queued = wait == Wait::Pool;
        match wait {
            Wait::Pool => turns.passed_over.push(id),
            Wait::Until(at) => self.set_timer(id, Some(at)),
            Wait::Probe if !standing.awaits_probe => {
                standing.awaits_probe = true;
                // A flow that has only just tripped is the likeliest to be sound.
                if flow.breaker.open.as_ref().is_some_and(|open| open.probes.sent == 0) {
                    turns.awaiting_probe.push_front(id);
                } else {
                    turns.awaiting_probe.push_back(id);
                }
            }
            Wait::SlotToHang if !standing.awaits_slot_to_hang => {
                standing.awaits_slot_to_hang = true;
                turns.awaiting_slot_to_hang.push_back(id);
            }
            Wait::News | Wait::Probe | Wait::SlotToHang => {}
        }
    }

    fn set_timer(&mut self, id: FlowId, at: Option<Instant>) {
        let timer = &mut self.flows[id.0].standing.timer;
        if let Some(earlier) = *timer {
            self.turns.timers.remove(&(earlier, id));
        }
        *timer = at;
        self.turns.timers.extend(at.map(|at| (at, id)));
    }
}
