//! Calls end, and their records are finished, retried or parked.

use std::time::Instant;

use super::gate::Stage;
use super::lanes::Queue;
use super::policy::Verdict;
use super::task::{Origin, Task};
use super::{
    Action, End, Engine, EntryChange, Failed, LaneId, Next, Notice, PartitionId, Phase, ReplayAccess, Report,
    Ticket,
};

/// A task whose change is on its way to the store.
#[derive(Debug)]
pub(super) struct PendingWrite<R> {
    pub(super) lane: LaneId,
    pub(super) task: Task<R>,
    change: EntryChange,
}

impl<R: Clone> Engine<R> {
    pub(crate) fn handle_report(&mut self, now: Instant, Report { lane, succeeded, instant, end }: Report) {
        let id = self.lanes.partition(lane);
        let took = now.saturating_duration_since(self.lanes.out_since(lane));
        let failed = matches!(end, Some(End::Failed(_) | End::FailedTogether(_)));
        if self.partitions[id].pace.observe(took, succeeded, failed) {
            self.actions.push_back(Action::Recall);
        }
        self.partitions[id].pace.note_calls(succeeded, instant, failed || end.is_none());
        let isolation = self.gate.isolation.take_if(|isolation| isolation.lane == lane);
        let marked = isolation
            .filter(|it| it.stage == Stage::Running)
            .map(|_| self.lanes.first_out(lane).record.clone());

        for _ in 0..succeeded {
            let task = self.lanes.pop_succeeded(lane);
            self.succeed(id, lane, task);
        }
        if let Some(end) = end {
            self.end_job(now, id, lane, end);
        } else {
            self.disband(now, lane);
        }
        // After the parking, if there is one: a crash between the two must not clear the record's name.
        self.actions.extend(marked.map(Action::Unmark));
    }

    /// The store has answered a write. It is `durable` unless its partition was released first.
    pub(crate) fn handle_written(&mut self, ticket: Ticket, durable: bool) {
        let PendingWrite { lane, task, change } = self.writes.remove(ticket.0);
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
    pub(crate) fn abandon_writes(&mut self) {
        let tickets: Vec<_> = self.writes.iter().map(|(ticket, _)| Ticket(ticket)).collect();
        tickets.into_iter().for_each(|ticket| self.handle_written(ticket, false));
    }

    /// Whether a task may still be called.
    pub(super) fn may_run(&self, now: Instant, id: PartitionId, task: &Task<R>) -> bool {
        let partition = &self.partitions[id];
        match (task.origin, partition.replays) {
            (Origin::Log { epoch, .. }, _) => partition.phase == Phase::Active && epoch == partition.epoch,
            (Origin::Store { .. }, ReplayAccess::Unowned) => self.stop_deadline.is_none(),
            (Origin::Store { .. }, ReplayAccess::Owned) => self.has_lease(now),
            (Origin::Store { .. }, ReplayAccess::Paused) => false,
        }
    }

    /// Lets go of a task with no outcome. A fresh record stays unfinished, and an entry returns to the store.
    pub(super) fn abandon(&mut self, lane: LaneId, task: Task<R>) {
        if task.is_fresh() {
            self.dismiss(self.lanes.partition(lane), task);
        } else {
            let calls = task.calls;
            self.write(lane, task, EntryChange::Return { calls });
        }
    }

    pub(super) fn write(&mut self, lane: LaneId, task: Task<R>, change: EntryChange) {
        self.partitions[self.lanes.partition(lane)].writes += 1;
        self.lanes.begin_write(lane);
        let record = task.record.clone();
        let ticket = Ticket(self.writes.insert(PendingWrite { lane, task, change: change.clone() }));
        self.actions.push_back(Action::Write { ticket, record, lane: self.lanes.key(lane), change });
    }

    fn succeed(&mut self, id: PartitionId, lane: LaneId, task: Task<R>) {
        self.gate.breaker.note_success(id, self.lanes.job_number(lane));
        if task.is_fresh() {
            self.counts.succeeded += 1;
            self.finish(id, &task);
            self.dismiss(id, task);
        } else {
            self.write(lane, task, EntryChange::Remove);
        }
    }

    /// Lets the commit pass a record, unless it is from an earlier assignment.
    fn finish(&mut self, id: PartitionId, task: &Task<R>) {
        let partition = &mut self.partitions[id];
        if let Origin::Log { claim, epoch } = task.origin
            && epoch == partition.epoch
            && partition.is_assigned()
        {
            partition.tracker.finish(claim);
            self.note_finished(id);
        }
    }

    fn end_job(&mut self, now: Instant, id: PartitionId, lane: LaneId, end: End) {
        self.gate.jobs_out -= 1;
        self.partitions[id].jobs_out -= 1;
        let (queue, left) = self.lanes.end_job(lane);
        let together = matches!(end, End::FailedTogether(_));
        if left > 0 && !self.may_run(now, id, &self.lanes.tasks(lane, queue)[0]) {
            let stale: Vec<_> = self.lanes.tasks_mut(lane, queue).drain(..left).collect();
            stale.into_iter().for_each(|task| self.abandon(lane, task));
        } else if let End::Failed(failed) | End::FailedTogether(failed) = end
            && self.fail(now, lane, queue, failed, together)
        {
            // Not before the lane has moved on, since tripping may close lanes.
            self.advance(lane);
            return self.trip();
        }
        self.advance(lane);
    }

    /// Retries or parks the first task of a queue. Returns whether its failure tripped the breaker.
    fn fail(&mut self, now: Instant, lane: LaneId, queue: Queue, failed: Failed, together: bool) -> bool {
        self.disband(now, lane);
        let (id, Failed { next, error }) = (self.lanes.partition(lane), failed);
        let mut task = self.lanes.tasks_mut(lane, queue).pop_front().expect("the task that failed");
        let is_evidence = task.is_news(together) && task.is_fresh() && next != Next::GiveUp;
        let tripped = is_evidence
            && self.gate.breaker.note_failure(now, id, self.lanes.key(lane), self.lanes.job_number(lane));
        let added = task.note_failure(&error);
        self.add_weight(id, added);

        let verdict = if !self.gate.breaker.is_tripped(id) || !task.is_fresh() {
            task.spent += 1;
            self.policy.judge(now, next, task.spent, task.replay())
        } else if self.gate.breaker.take_drain(now) {
            self.policy.park(now, next, 0)
        } else {
            self.policy.retry(now, next, task.spent)
        };
        match verdict {
            Verdict::Retry(delay) => {
                self.counts.retried += 1;
                self.notice(Notice::Retrying {
                    record: task.record.clone(),
                    attempt: task.calls,
                    error,
                    delay,
                });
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
        let tripped: Vec<_> = self.partitions.ids().filter(|&id| self.gate.breaker.is_tripped(id)).collect();
        for &id in &tripped {
            self.watched.insert(id);
            self.update_replay_access(id);
        }
        self.sweep(&tripped, &[Queue::Stored]);
    }
}
