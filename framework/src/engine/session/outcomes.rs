//! Calls end, and their records are finished, retried or parked.

use std::time::Instant;

use super::{Action, Session};
use crate::config::Ordering;
use crate::engine::lanes::Queue;
use crate::engine::partitions::Phase;
use crate::engine::policy::Verdict;
use crate::engine::scheduler::Stage;
use crate::engine::task::{Origin, Task};
use crate::engine::{
    End, EntryChange, LaneId, LaneKey, PartitionId, ReplayAccess, Report, StoreRequest, Ticket,
};
use crate::model::{Failed, Next};

/// A task whose change is on its way to the store.
#[derive(Debug)]
pub(super) struct PendingWrite {
    pub(super) lane: LaneId,
    pub(super) task: Task,
    change: EntryChange,
    /// The lane in which it is a setback, if it is one.
    setback: Option<LaneKey>,
}

impl Session {
    pub(crate) fn handle_report(&mut self, now: Instant, report: Report) {
        let (lane, id) = (report.lane, self.lanes.partition(report.lane));
        let took = now.saturating_duration_since(self.lanes.out_since(lane));
        if self.scheduler.note_report(id.flow(), took, &report) {
            self.actions.push_back(Action::Recall);
        }
        let isolation = self.scheduler.isolation.take_if(|isolation| isolation.lane == lane);
        let marked =
            isolation.filter(|it| it.stage == Stage::Running).map(|_| self.lanes.first_out(lane).record.id());

        for _ in 0..report.succeeded {
            let task = self.lanes.pop_succeeded(lane);
            self.succeed(id, lane, task);
        }
        if let Some(end) = report.end {
            self.end_job(now, id, lane, end);
        } else {
            self.disband(now, lane);
        }
        // This comes after the parking, if there is one. The other way round, a crash between the two would erase the
        // count of the record's deaths, and it would get to kill the process three more times.
        if let Some(record) = marked {
            self.ask_store(StoreRequest::Unmark(record));
        }
    }

    /// The store has answered a write. It is `durable` unless its partition was released first.
    pub(super) fn take_written(&mut self, ticket: Ticket, durable: bool) {
        let PendingWrite { lane, task, change, setback } = self.store.writes.remove(ticket.0);
        if let Some(key) = setback
            && let Some(setbacks @ 2..) = self.store.setbacks.remove(&key)
        {
            self.store.setbacks.insert(key, setbacks - 1);
        }
        let id = self.lanes.partition(lane);
        self.partitions[id].writes -= 1;
        self.lanes.end_write(lane);
        if durable {
            match change {
                EntryChange::Park { .. } if task.replay() > 0 => self.counts.replays_failed += 1,
                EntryChange::Park { .. } => self.counts.parked += 1,
                EntryChange::Hold => self.counts.held += 1,
                EntryChange::Remove => self.counts.replayed += 1,
                EntryChange::Return { .. } => {}
            }
            self.finish(id, &task);
        }
        self.dismiss(id, task);
        self.advance(lane);
    }

    /// The store has failed and the worker is stopping, so no write is worth waiting for.
    pub(super) fn abandon_writes(&mut self) {
        let tickets: Vec<_> = self.store.writes.iter().map(|(ticket, _)| Ticket(ticket)).collect();
        for ticket in tickets {
            self.take_written(ticket, false);
        }
    }

    /// Whether a task may still be called.
    pub(super) fn may_run(&self, now: Instant, id: PartitionId, task: &Task) -> bool {
        let partition = &self.partitions[id];
        match (task.origin, partition.replays) {
            (Origin::Log { assignment, .. }, _) => {
                partition.phase == Phase::Active && assignment == partition.assignment
            }
            // Another owner may have run it since, and later ones too.
            _ if task.is_stale_follower(partition.assignment) => false,
            (Origin::Store { .. }, ReplayAccess::Unowned) => !self.is_stopping(),
            (Origin::Store { .. }, ReplayAccess::Owned) => self.has_lease(now),
            (Origin::Store { .. }, ReplayAccess::Paused) => false,
        }
    }

    /// Lets go of a task with no outcome. A fresh record stays unfinished, and an entry returns to the store.
    pub(super) fn abandon(&mut self, lane: LaneId, task: Task) {
        if task.is_fresh() {
            self.dismiss(self.lanes.partition(lane), task);
        } else {
            let calls = task.calls;
            self.write(lane, task, EntryChange::Return { calls });
        }
    }

    pub(super) fn write(&mut self, lane: LaneId, task: Task, change: EntryChange) {
        let is_setback =
            self.settings.is_strict() && !task.is_fresh() && !matches!(change, EntryChange::Remove);
        let setback = task.key.filter(|_| is_setback);
        self.send_write(lane, task, change, setback);
        if let Some(key) = setback {
            *self.store.setbacks.entry(key).or_default() += 1;
            // The entries that came behind it must not overtake it.
            for task in self.lanes.take_waiting(lane, Queue::Stored) {
                self.abandon(lane, task);
            }
        }
    }

    fn send_write(&mut self, lane: LaneId, task: Task, change: EntryChange, setback: Option<LaneKey>) {
        let partition = &mut self.partitions[self.lanes.partition(lane)];
        partition.writes += 1;
        self.lanes.begin_write(lane);
        let record = task.record.clone();
        // An entry is stored under its key's lane whatever the ordering, which a later run may change.
        let stored_lane = match self.settings.ordering {
            Ordering::Key | Ordering::StrictKey => self.lanes.key(lane),
            Ordering::None | Ordering::Partition => partition.key_lane(&record, self.lane_key.as_ref()),
        };
        let ticket =
            Ticket(self.store.writes.insert(PendingWrite { lane, task, change: change.clone(), setback }));
        self.ask_store(StoreRequest::Write { ticket, record, lane: stored_lane, change });
    }

    fn succeed(&mut self, id: PartitionId, lane: LaneId, task: Task) {
        self.scheduler.breaker.note_success(id.flow(), self.lanes.job_number(lane));
        if task.is_fresh() {
            self.counts.succeeded += 1;
            self.finish(id, &task);
            self.dismiss(id, task);
        } else if task.is_stale_follower(self.partitions[id].assignment) {
            // The entries before it may be back, and would be the last to take effect if it did not repeat too.
            self.abandon(lane, task);
        } else {
            self.write(lane, task, EntryChange::Remove);
        }
    }

    /// Lets the commit pass a record, unless it is from an earlier assignment.
    fn finish(&mut self, id: PartitionId, task: &Task) {
        let partition = &mut self.partitions[id];
        if let Origin::Log { claim, assignment } = task.origin
            && assignment == partition.assignment
            && partition.is_assigned()
        {
            partition.tracker.finish(claim);
            self.note_finished(id);
        }
    }

    fn end_job(&mut self, now: Instant, id: PartitionId, lane: LaneId, end: End) {
        let (queue, left) = self.lanes.end_job(lane);
        let together = matches!(end, End::FailedTogether(_));
        let mut tripped = false;
        if left > 0 && !self.may_run(now, id, &self.lanes.tasks(lane, queue)[0]) {
            for task in self.lanes.tasks_mut(lane, queue).drain(..left).collect::<Vec<_>>() {
                self.abandon(lane, task);
            }
        } else if let End::Failed(failed) | End::FailedTogether(failed) = end {
            tripped = self.retry_or_park(now, lane, queue, failed, together);
        }
        self.advance(lane);
        // Not before the lane has moved on: tripping may close the lane, and its id would then be another's.
        if tripped {
            self.trip();
        }
    }

    /// Retries or parks the first task of a queue. Returns whether its failure tripped the breaker.
    fn retry_or_park(
        &mut self,
        now: Instant,
        lane: LaneId,
        queue: Queue,
        failed: Failed,
        together: bool,
    ) -> bool {
        self.disband(now, lane);
        let (id, Failed { next, error }) = (self.lanes.partition(lane), failed);
        let mut task = self.lanes.tasks_mut(lane, queue).pop_front().expect("the task that failed");
        let is_evidence = task.note_evidence(together) && task.is_fresh() && next != Next::GiveUp;
        let tripped = is_evidence
            && self.scheduler.breaker.note_failure(
                now,
                id.flow(),
                self.lanes.key(lane),
                self.lanes.job_number(lane),
            );
        let added = task.note_failure(&error);
        self.add_bytes(id, added);

        let verdict = if !self.is_tripped(id) || !task.is_fresh() {
            task.spent += 1;
            self.policy.judge(now, next, task.spent, task.replay())
        } else if self.scheduler.breaker.take_drain(now) {
            self.policy.park(now, next, 0)
        } else {
            self.policy.retry(now, next, task.spent)
        };
        match verdict {
            Verdict::Retry(delay) => {
                self.counts.retried += 1;
                if let Some(skipped) = self.logs.retries.admit(now) {
                    // The error is the user's text. `?` escapes what would break a line or steer a terminal.
                    let (record, attempt) = (task.record.id(), task.calls);
                    tracing::warn!(%record, attempt, ?error, ?delay, skipped, "a call failed, and will be retried");
                }
                self.lanes.tasks_mut(lane, queue).push_front(task);
                self.lanes.back_off(lane, now + delay);
            }
            Verdict::Park(delay) => {
                let (calls, errors) = (task.calls, *task.errors.clone().expect("the failure was just noted"));
                let stored = !task.is_fresh();
                self.write(lane, task, EntryChange::Park { stored, calls, errors, delay });
            }
        }
        tripped
    }

    fn trip(&mut self) {
        self.actions.push_back(Action::Recall);
        let tripped: Vec<_> = self.partitions.ids().filter(|&id| self.is_tripped(id)).collect();
        for &id in &tripped {
            self.watched.insert(id);
            self.update_replay_access(id);
        }
        self.drop_waiting(&tripped, &[Queue::Stored]);
    }
}
