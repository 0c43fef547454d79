//! Records whose calls end at once travel together.
//!
//! For a handler that never waits, a lane and a job for each key cost more than the calls, and buy no
//! concurrency. So while a partition's calls are instant, its records share one lane, the convoy, which keeps
//! every order. At the first call that waits, blocks or fails, the convoy is disbanded into the lanes of its keys.
//!
//! No key is in both at once: a record joins its key's lane if that is open, and only disbanding opens one
//! while there is a convoy.

use std::time::Instant;

use super::Session;
use crate::engine::lanes::Queue;
use crate::engine::task::Task;
use crate::engine::{LaneId, PartitionId};

impl Session {
    pub(crate) fn has_convoys(&self) -> bool {
        self.partitions.ids().any(|id| self.lanes.has_convoy(id))
    }

    /// Adds a task to the end of its key's lane, or of its partition's convoy.
    pub(super) fn enqueue(&mut self, now: Instant, id: PartitionId, queue: Queue, task: Task) -> LaneId {
        let travels = self.lanes.has_convoy(id) || self.may_travel(now, id, &task);
        if travels && !task.key.is_some_and(|key| self.lanes.is_open(id, key)) {
            self.lanes.push_to_convoy(id, queue, task)
        } else {
            self.lanes.push(id, task.key, queue, task)
        }
    }

    /// Disbands a convoy that must not go out as one.
    pub(super) fn inspect_convoy(&mut self, now: Instant, lane: LaneId) {
        if !self.lanes.is_convoy(lane) {
            return;
        }
        let first =
            self.lanes.tasks(lane, Queue::Stored).front().or(self.lanes.tasks(lane, Queue::Fresh).front());
        if first.is_some_and(|task| !self.may_travel(now, self.lanes.partition(lane), task)) {
            self.disband(now, lane);
        }
    }

    /// If the lane is a convoy, it becomes the lane of its first record, and the others go to theirs. Any job
    /// that it has out must have dropped all but that record.
    pub(super) fn disband(&mut self, now: Instant, lane: LaneId) {
        if !self.lanes.is_convoy(lane) {
            return;
        }
        let id = self.lanes.partition(lane);
        let first = self.lanes.tasks(lane, Queue::Fresh).front().map(|task| (task.key, task.flow));
        if let Some((_, flow)) = first.filter(|_| self.lanes.is_out(lane)) {
            self.scheduler.hand_over(now, self.lanes.sent_mut(lane), flow);
        }
        let key = first.and_then(|(key, _)| key);
        for (queue, task) in self.lanes.disband(lane, key) {
            if self.may_run(now, id, &task) {
                let own = self.lanes.push(id, task.key, queue, task);
                // The caller is not done with the convoy's own lane.
                if own != lane {
                    self.advance(own);
                }
            } else {
                self.abandon(lane, task);
            }
        }
    }

    fn may_travel(&self, now: Instant, id: PartitionId, task: &Task) -> bool {
        self.scheduler.suits_a_convoy(id)
            && self.scheduler.is_unchecked(now, task.flow)
            && task.is_fresh()
            && !task.suspect
            && !self.lanes.has_blocked_keys()
    }
}
