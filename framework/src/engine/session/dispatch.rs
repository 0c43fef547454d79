//! Lanes get in line, and go out as jobs.

use std::time::Instant;

use super::{Action, Session};
use crate::engine::lanes::{Queue, Step};
use crate::engine::scheduler::{Isolation, Stage};
use crate::engine::{Call, End, EntryChange, Job, LaneId, PartitionId, Report, StoreRequest};
use crate::model::{Failed, Next};

/// A record that has killed the process this often, running alone, is parked.
const FATAL_DEATHS: u32 = 3;

impl Session {
    /// Moves a lane on after anything has happened to it.
    pub(super) fn advance(&mut self, lane: LaneId) {
        if self.next_queue(lane).is_none() {
            return;
        }
        let id = self.lanes.partition(lane);
        self.lanes.join_line(lane);
        let tasks = self.lanes.tasks(lane, Queue::Fresh);
        // A tripped breaker probes from both ends of the line in turn. Records that have been tried go to the front.
        let is_next_probe = self.is_tripped(id) && tasks.front().is_some_and(|task| task.calls > 0);
        let is_hot =
            self.scheduler.is_hot(tasks.len(), self.partitions[id].tasks) && !self.lanes.is_convoy(lane);
        self.scheduler.join_line(id.flow(), lane, is_next_probe || is_hot);
    }

    pub(super) fn dispatch(&mut self, now: Instant) {
        while let Some(lane) = self.scheduler.next_lane(now) {
            self.start(now, lane);
        }
    }

    pub(super) fn is_tripped(&self, id: PartitionId) -> bool {
        self.scheduler.breaker.is_tripped(id.flow())
    }

    pub(super) fn hold_fresh_tasks(&mut self, lane: LaneId) {
        for task in self.lanes.take_waiting(lane, Queue::Fresh) {
            self.write(lane, task, EntryChange::Hold);
        }
    }

    /// Moves a suspect on once it is alone, or lets it go if its partition has left meanwhile.
    pub(super) fn check_isolation(&mut self, now: Instant) {
        let Some(Isolation { lane, stage: Stage::Clearing }) = self.scheduler.isolation else { return };
        if !self.suspect_may_run(now, lane) {
            self.handle_report(now, Report::returned(lane));
        } else if self.scheduler.jobs_out() == 1 {
            self.scheduler.isolation = Some(Isolation { lane, stage: Stage::Marking });
            self.ask_store(StoreRequest::Mark(self.lanes.first_out(lane).record.id()));
        }
    }

    /// The suspect's marker is durable. It has killed the process `deaths` times before.
    pub(super) fn take_marked(&mut self, now: Instant, deaths: u32) {
        let Some(Isolation { lane, stage }) = &mut self.scheduler.isolation else {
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
        self.handle_report(now, Report { lane, succeeded: 0, busy: None, end: Some(end) });
    }

    fn suspect_may_run(&self, now: Instant, lane: LaneId) -> bool {
        self.may_run(now, self.lanes.partition(lane), self.lanes.first_out(lane))
    }

    /// The queue that an idle lane runs next. A lane behind a dead letter stores its records instead.
    fn next_queue(&mut self, lane: LaneId) -> Option<Queue> {
        match self.lanes.step(lane) {
            Step::Run(queue) => return Some(queue),
            Step::Hold => self.hold_fresh_tasks(lane),
            Step::Wait | Step::Closed => {}
        }
        None
    }

    fn start(&mut self, now: Instant, lane: LaneId) {
        let id = self.lanes.partition(lane);
        self.lanes.leave_line(lane);
        self.inspect_convoy(now, lane);
        // The lane may have been emptied or blocked while it stood in line.
        let Some(queue) = self.next_queue(lane) else { return };
        let mut limit = self.scheduler.job_length(now, id.flow());
        if queue == Queue::Stored {
            let behind_first = self.lanes.tasks(lane, queue).iter().take(limit).skip(1);
            limit = 1 + behind_first.take_while(|task| task.follows() && self.may_run(now, id, task)).count();
        }
        let innocent =
            self.lanes.tasks(lane, queue).iter().take(limit).take_while(|task| !task.suspect).count();
        let len = innocent.max(1);

        self.lanes.send_out(lane, queue, len, now);
        self.scheduler.note_sent(id.flow(), len);
        if queue == Queue::Stored && !self.may_run(now, id, self.lanes.first_out(lane)) {
            self.handle_report(now, Report::returned(lane));
        } else if innocent == 0 {
            self.scheduler.isolation = Some(Isolation { lane, stage: Stage::Clearing });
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
        let alone = self.scheduler.isolation.is_some() || self.is_tripped(partition);
        self.jobs.push(Job {
            lane,
            partition,
            calls: calls.collect(),
            alone,
            convoy: self.lanes.is_convoy(lane),
        });
    }
}
