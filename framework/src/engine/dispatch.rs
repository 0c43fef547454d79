//! Lanes get in line, and go out as jobs.

use std::time::Instant;

use super::gate::{Isolation, Stage};
use super::lanes::{Queue, Step};
use super::{Action, Call, End, Engine, EntryChange, Failed, Job, LaneId, Next, PartitionId, Report};

/// A record that has killed the process this often, running alone, is parked.
const FATAL_DEATHS: u32 = 3;

impl<R: Clone> Engine<R> {
    /// Moves a lane on after anything has happened to it.
    pub(super) fn advance(&mut self, lane: LaneId) {
        if self.next_queue(lane).is_none() {
            return;
        }
        let id = self.lanes.partition(lane);
        self.lanes.join_line(lane);
        let tried = self.gate.breaker.is_tripped(id)
            && self.lanes.tasks(lane, Queue::Fresh).front().is_some_and(|task| task.calls > 0);
        // Probes come from both ends of the line: the newest record, and the last one tried.
        let goes_first = tried || self.is_hot(lane);
        let partition = &mut self.partitions[id];
        if goes_first {
            partition.line.push_front(lane);
        } else {
            partition.line.push_back(lane);
        }
        if !std::mem::replace(&mut partition.has_turn, true) {
            self.turns.push_back(id);
        }
    }

    /// Serves the partitions in turn, a job at a time, until each is empty or at its limit.
    pub(super) fn dispatch(&mut self, now: Instant) {
        let share = self.gate.share(self.assigned);
        let mut passed_over = Vec::new();
        while !self.gate.is_shut()
            && self.gate.allowance(now) > 0
            && let Some(id) = self.turns.pop_front()
        {
            if self.partitions[id].line.is_empty() {
                self.partitions[id].has_turn = false;
            } else if let Some(lane) = self.next_in_line(now, id, share) {
                self.start(now, lane);
                self.turns.push_back(id);
            } else {
                passed_over.push(id);
            }
        }
        passed_over.into_iter().rev().for_each(|id| self.turns.push_front(id));
    }

    /// When dispatching can go on without any event.
    pub(super) fn dispatch_deadline(&self) -> Option<Instant> {
        if self.gate.is_shut() || self.turns.is_empty() {
            return None;
        }
        let share = self.gate.share(self.assigned);
        let can_probe =
            |&id: &PartitionId| self.gate.breaker.is_tripped(id) && self.is_below_limit(id, share);
        let probe = self.gate.breaker.next_probe().filter(|_| self.turns.iter().any(can_probe));
        self.gate.next_allowance().or(probe)
    }

    /// Moves a suspect on once it is alone, or lets it go if its partition has left meanwhile.
    pub(super) fn check_isolation(&mut self, now: Instant) {
        let Some(Isolation { lane, stage: Stage::Clearing }) = self.gate.isolation else { return };
        if !self.suspect_may_run(now, lane) {
            self.handle_report(now, Report::returned(lane));
        } else if self.gate.jobs_out == 1 {
            self.gate.isolation = Some(Isolation { lane, stage: Stage::Marking });
            self.actions.push_back(Action::Mark(self.lanes.first_out(lane).record.clone()));
        }
    }

    /// The suspect's marker is durable. It has killed the process `deaths` times before.
    pub(crate) fn handle_marked(&mut self, now: Instant, deaths: u32) {
        let Some(Isolation { lane, stage }) = &mut self.gate.isolation else {
            panic!("a marker that nobody asked for")
        };
        *stage = Stage::Running;
        let lane = *lane;
        let end = if !self.suspect_may_run(now, lane) {
            End::Returned
        } else if deaths >= FATAL_DEATHS {
            let error = format!("the process died {deaths} times while this record ran alone").into();
            End::Failed(Failed { next: Next::GiveUp, error })
        } else {
            return self.send(lane);
        };
        self.handle_report(now, Report { lane, succeeded: 0, instant: false, end: Some(end) });
    }

    fn suspect_may_run(&self, now: Instant, lane: LaneId) -> bool {
        self.may_run(now, self.lanes.partition(lane), self.lanes.first_out(lane))
    }

    /// The queue that an idle lane runs next. A lane behind a dead letter stores its records instead.
    fn next_queue(&mut self, lane: LaneId) -> Option<Queue> {
        match self.lanes.step(lane) {
            Step::Run(queue) => return Some(queue),
            Step::Hold => {
                for task in self.lanes.take_waiting(lane, Queue::Fresh) {
                    self.write(lane, task, EntryChange::Hold);
                }
            }
            Step::Wait | Step::Closed => {}
        }
        None
    }

    /// Whether a lane holds over twice a slot's share of its partition's records. It will be the last to finish,
    /// so it waits behind no other. Such lanes can never take half of the slots, but could take all of a rate limit.
    fn is_hot(&self, lane: LaneId) -> bool {
        let own = self.lanes.tasks(lane, Queue::Fresh).len();
        let all = self.partitions[self.lanes.partition(lane)].tasks;
        own > 1
            && own * self.gate.concurrency > 2 * all * self.assigned
            && !self.lanes.is_convoy(lane)
            && self.gate.rate_limit().is_none()
    }

    fn is_below_limit(&self, id: PartitionId, share: usize) -> bool {
        let partition = &self.partitions[id];
        partition.jobs_out < share + partition.pace.ahead()
            || (self.gate.jobs_out < self.gate.capacity() && !partition.pace.is_hanging())
    }

    fn next_in_line(&mut self, now: Instant, id: PartitionId, share: usize) -> Option<LaneId> {
        if !self.is_below_limit(id, share) {
            return None;
        }
        let newest = self.gate.breaker.is_tripped(id) && self.gate.breaker.take_probe(now)? % 2 == 0;
        let line = &mut self.partitions[id].line;
        if newest { line.pop_back() } else { line.pop_front() }
    }

    fn start(&mut self, now: Instant, lane: LaneId) {
        let id = self.lanes.partition(lane);
        self.lanes.leave_line(lane);
        self.inspect_convoy(now, lane);
        // The lane may have been emptied or blocked while it stood in line.
        let Some(queue) = self.next_queue(lane) else { return };
        let limit = match queue {
            Queue::Stored => 1,
            Queue::Fresh if self.gate.breaker.is_tripped(id) => 1,
            Queue::Fresh if self.gate.batch > 1 => self.gate.batch,
            Queue::Fresh => 1 + self.partitions[id].pace.ahead(),
        };
        let limit = limit.min(self.gate.allowance(now));
        let innocent =
            self.lanes.tasks(lane, queue).iter().take(limit).take_while(|task| !task.suspect).count();
        let len = innocent.max(1);

        self.lanes.send_out(lane, queue, len, now);
        self.gate.spend(len);
        self.gate.jobs_out += 1;
        self.partitions[id].jobs_out += 1;
        if queue == Queue::Stored && !self.may_run(now, id, self.lanes.first_out(lane)) {
            self.handle_report(now, Report::returned(lane));
        } else if innocent == 0 {
            self.gate.isolation = Some(Isolation { lane, stage: Stage::Clearing });
            self.actions.push_back(Action::Recall);
            self.check_isolation(now);
        } else {
            self.send(lane);
        }
    }

    fn send(&mut self, lane: LaneId) {
        let calls = self.lanes.out(lane).map(|task| Call {
            record: task.record.clone(),
            attempt: task.calls.saturating_add(1),
            replay: !task.is_fresh(),
            last_chance: !self.policy.has_retries(task.spent + 1, task.replay()),
        });
        let partition = self.lanes.partition(lane);
        let alone = self.gate.isolation.is_some() || self.gate.breaker.is_tripped(partition);
        self.jobs.push(Job {
            lane,
            partition,
            calls: calls.collect(),
            alone,
            convoy: self.lanes.is_convoy(lane),
        });
    }
}
