//! Lanes get in line, and go out as jobs.

use std::time::Instant;

use super::{Action, Session};
use crate::engine::lanes::{Queue, Step};
use crate::engine::scheduler::{FlowId, Past, Turn};
use crate::engine::task::Task;
use crate::engine::{Call, EntryChange, Job, LaneId, PartitionId, Report};

impl Session {
    /// Moves a lane on after anything has happened to it.
    pub(super) fn advance(&mut self, lane: LaneId) {
        self.advance_to(lane, false);
    }

    pub(super) fn advance_to(&mut self, lane: LaneId, front_of_line: bool) {
        let Some(queue) = self.next_queue(lane) else { return };
        self.lanes.join_line(lane);
        let first = &self.lanes.tasks(lane, queue)[0];
        let past = match first.errors {
            _ if self.lanes.has_timed_out(lane) => Past::TimedOut,
            Some(_) => Past::Failed,
            None => Past::Untried,
        };
        let flow = self.flow_of(lane, first);
        let (own, all) =
            (self.lanes.tasks(lane, Queue::Fresh).len(), self.partitions[self.lanes.partition(lane)].tasks);
        let is_hot = self.scheduler.is_hot(own, all) && !self.lanes.is_convoy(lane);
        self.scheduler.join_line(flow, lane, past, is_hot || front_of_line, first.arrived);
    }

    pub(super) fn resize_pool(&mut self) {
        if self.slots != self.scheduler.slots() {
            self.slots = self.scheduler.slots();
            self.actions.push_back(Action::SetConcurrency(self.slots));
        }
    }

    pub(super) fn dispatch(&mut self, now: Instant) {
        self.resize_pool();
        self.scheduler.begin_round(now);
        while let Some(turn) = self.scheduler.next_turn(now) {
            self.start(now, turn);
        }
    }

    /// With tenants, their breakers are their own, and no partition trips.
    pub(super) fn is_tripped(&self, id: PartitionId) -> bool {
        self.scheduler.own_flow(id).is_some_and(|flow| self.scheduler.is_tripped(flow))
    }

    pub(super) fn hold_fresh_tasks(&mut self, lane: LaneId) {
        for task in self.lanes.take_waiting(lane, Queue::Fresh) {
            self.write(lane, task, EntryChange::Hold);
        }
    }

    /// A lane stays in line when its tasks leave. In the line of a tenant that is held back, it would stay for long, and
    /// keep the next records of its key waiting.
    pub(super) fn clear_lines(&mut self) {
        let (lanes, convoys) = (&self.lanes, self.scheduler.flow_of_convoy(PartitionId(0)));
        let cleared = self.scheduler.clear_lines(|flow, lane| {
            lanes
                .next_task(lane)
                .is_some_and(|task| flow == if lanes.is_convoy(lane) { convoys } else { task.flow })
        });
        for lane in cleared {
            self.lanes.leave_line(lane);
            self.advance(lane);
        }
    }

    pub(super) fn send(&mut self, lane: LaneId) {
        let calls = self.lanes.out(lane).map(|task| Call {
            record: task.record.clone(),
            attempt: task.calls.saturating_add(1),
            replay: !task.is_fresh(),
            last_chance: !self.policy.has_retries(task.spent + 1, task.replay()),
        });
        let is_probe = self.scheduler.is_tripped(self.lanes.first_out(lane).flow);
        self.jobs.push(Job {
            lane,
            partition: self.lanes.partition(lane),
            calls: calls.collect(),
            alone: self.scheduler.isolation.is_some() || is_probe,
            batch: self.lanes.sent(lane).batch,
            convoy: self.lanes.is_convoy(lane),
        });
    }

    /// A lane takes the turns of whoever its next record is of.
    fn flow_of(&self, lane: LaneId, first: &Task) -> FlowId {
        if self.lanes.is_convoy(lane) {
            self.scheduler.flow_of_convoy(self.lanes.partition(lane))
        } else {
            first.flow
        }
    }

    /// The queue that an idle lane runs next. A lane behind a dead letter stores its records instead.
    fn next_queue(&mut self, lane: LaneId) -> Option<Queue> {
        match self.lanes.step(lane) {
            Step::Run(queue) => return Some(queue),
            Step::Hold => self.hold_fresh_tasks(lane),
            Step::BehindDeferred => self.defer_what_entries_wait_for(lane),
            Step::Wait | Step::Closed => {}
        }
        None
    }

    fn start(&mut self, now: Instant, turn: Turn) {
        let (lane, id) = (turn.lane, self.lanes.partition(turn.lane));
        self.lanes.leave_line(lane);
        self.inspect_convoy(now, lane);
        // The lane may have been emptied or blocked while it stood in line, or have come to be another tenant's.
        let Some(queue) = self.next_queue(lane) else { return };
        let first = &self.lanes.tasks(lane, queue)[0];
        if self.flow_of(lane, first) != turn.flow {
            return self.advance(lane);
        }
        let (is_suspect, len) = (first.suspect, self.job_length(now, lane, queue, turn.most_records));
        let sent = self.scheduler.note_sent(now, turn, len);
        self.lanes.send_out(lane, queue, len, now, sent);
        self.partitions[id].jobs += 1;
        if queue == Queue::Stored && !self.may_run(now, id, self.lanes.first_out(lane)) {
            self.handle_report(now, Report::returned(lane));
        } else if is_suspect {
            self.isolate(now, lane);
        } else {
            self.send(lane);
        }
    }

    fn job_length(&self, now: Instant, lane: LaneId, queue: Queue, most: usize) -> usize {
        let (id, tasks) = (self.lanes.partition(lane), self.lanes.tasks(lane, queue));
        let (first, is_convoy) = (&tasks[0], self.lanes.is_convoy(lane));
        let may_follow = |task: &&Task| match queue {
            _ if first.suspect || task.suspect => false,
            Queue::Fresh if is_convoy => {
                task.flow == first.flow || self.scheduler.is_unchecked(now, task.flow)
            }
            Queue::Fresh => task.flow == first.flow && task.precedes_deferred == first.precedes_deferred,
            Queue::Stored => task.flow == first.flow && task.follows() && self.may_run(now, id, task),
        };
        1 + tasks.iter().take(most).skip(1).take_while(may_follow).count()
    }
}
