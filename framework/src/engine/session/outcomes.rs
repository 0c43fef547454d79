//! Calls end, and their records are finished, retried or parked.

use std::time::Instant;

use super::{Action, Session};
use crate::engine::lanes::Queue;
use crate::engine::partitions::Phase;
use crate::engine::policy::Verdict;
use crate::engine::scheduler::{Blame, FlowId, Stage, Symptom};
use crate::engine::task::{Origin, Task};
use crate::engine::{End, EntryChange, LaneId, PartitionId, ReplayAccess, Report, StoreRequest};
use crate::model::{Failed, Next};

impl Session {
    pub(crate) fn handle_report(&mut self, now: Instant, report: Report) {
        let (lane, id) = (report.lane, self.lanes.partition(report.lane));
        let took = now.saturating_duration_since(self.lanes.out_since(lane));
        if self.scheduler.note_report(now, self.lanes.sent_mut(lane), id, took, &report) {
            self.actions.push_back(Action::Recall);
        }
        let isolation = self.scheduler.isolation.take_if(|isolation| isolation.lane == lane);
        let marked =
            isolation.filter(|it| it.stage == Stage::Running).map(|_| self.lanes.first_out(lane).record.id());

        if report.succeeded > 0 && !matches!(report.end, Some(End::Failed(_) | End::FailedTogether(_))) {
            self.looks.note_success(report.busy);
        }
        for _ in 0..report.succeeded {
            let task = self.lanes.pop_succeeded(lane);
            self.succeed(now, id, lane, task);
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

    /// Whether a task may still be called.
    pub(super) fn may_run(&self, now: Instant, id: PartitionId, task: &Task) -> bool {
        let partition = &self.partitions[id];
        match (task.origin, partition.replays) {
            (Origin::Log { assignment, .. }, _) => {
                partition.phase == Phase::Active && assignment == partition.assignment
            }
            // Another owner may have run it since, and later ones too.
            _ if task.is_stale_follower(partition.assignment) => false,
            // So it is with any entry of the topic copy, as when the end of a drain cuts its call short.
            (Origin::Store { owned_in: Some(came_in), .. }, access)
                if came_in != partition.assignment || access == ReplayAccess::Unowned =>
            {
                false
            }
            (Origin::Store { .. }, ReplayAccess::Unowned) => !self.is_stopping(),
            (Origin::Store { .. }, ReplayAccess::Owned) => self.has_lease(now),
            (Origin::Store { .. }, ReplayAccess::Paused) => false,
        }
    }

    fn succeed(&mut self, now: Instant, id: PartitionId, lane: LaneId, task: Task) {
        self.scheduler.count_outcome(now, task.flow, None);
        self.scheduler.note_success(now, self.lanes.sent(lane), task.flow);
        self.lanes.set_timed_out(lane, false);
        if task.is_fresh() {
            self.counts.succeeded += 1;
            self.finish(id, &task);
            // The commit has passed the deferred records behind it. If they left the store before it knew of this one,
            // a crash would repeat this one alone, and leave the key in its older state.
            if task.precedes_deferred && self.partitions[id].is_assigned() {
                self.await_commit(id, lane);
            }
            self.dismiss(id, task);
        } else if task.is_stale_follower(self.partitions[id].assignment) {
            // The entries before it may be back, and would be the last to take effect if it did not repeat too.
            self.abandon(lane, task);
        } else {
            self.write(lane, task, EntryChange::Remove);
        }
    }

    /// Lets the commit pass a record, unless it is from an earlier assignment.
    pub(super) fn finish(&mut self, id: PartitionId, task: &Task) {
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
        self.partitions[id].jobs -= 1;
        let together = matches!(end, End::FailedTogether(_));
        let keeps_its_place = matches!(end, End::Returned) && self.lanes.sent(lane).keeps_its_place(left);
        let mut tripped = None;
        if left > 0 && !self.may_run(now, id, &self.lanes.tasks(lane, queue)[0]) {
            for task in self.lanes.tasks_mut(lane, queue).drain(..left).collect::<Vec<_>>() {
                self.abandon(lane, task);
            }
        } else if let End::Failed(failed) | End::FailedTogether(failed) = end {
            tripped = self.retry_or_park(now, lane, queue, &failed, together);
        }
        self.advance_to(lane, keeps_its_place);
        // Not before the lane has moved on: tripping may close the lane, and its id would then be another's.
        if let Some(flow) = tripped {
            self.trip(id, flow);
        }
    }

    /// Retries or parks the first task of a queue. Returns the flow whose breaker it has tripped, if any.
    fn retry_or_park(
        &mut self,
        now: Instant,
        lane: LaneId,
        queue: Queue,
        failed: &Failed,
        together: bool,
    ) -> Option<FlowId> {
        self.disband(now, lane);
        let mut task = self.lanes.tasks_mut(lane, queue).pop_front().expect("the task that failed");
        // It has had its call, and the process lives.
        task.suspect = false;
        let (flow, was_tripped) = (task.flow, self.scheduler.is_tripped(task.flow));
        let verdict = match failed.next {
            Next::Defer(delay) => {
                task.was_put_off = true;
                self.policy.put_off(delay, task.replay())
            }
            _ => self.judge(now, lane, &mut task, failed, together),
        };
        let (stored, calls) = (!task.is_fresh(), task.calls);
        match verdict {
            Verdict::Retry(delay) => {
                self.lanes.tasks_mut(lane, queue).push_front(task);
                self.lanes.back_off(lane, now + delay);
            }
            Verdict::Park(delay) => {
                let errors = *task.errors.clone().expect("the failure was just noted");
                self.write(lane, task, EntryChange::Park { stored, calls, errors, delay });
            }
            Verdict::Postpone(delay) => {
                self.write(lane, task, EntryChange::Postpone { stored, calls, delay })
            }
        }
        let has_tripped = !was_tripped && self.scheduler.is_tripped(flow);
        if has_tripped && self.scheduler.has_tenants() {
            self.log_tripped_tenant(now, flow, &failed.error);
        }
        // A job of several records would go on calling a tenant that has asked for quiet, and so would another of its
        // batches that is being split.
        if matches!(failed.next, Next::RetryAfter(_))
            && self.scheduler.has_tenants()
            && (self.settings.batch == 1 || self.scheduler.has_other_batch_out(flow, self.lanes.sent(lane)))
        {
            self.actions.push_back(Action::Recall);
        }
        has_tripped.then_some(flow)
    }

    fn judge(
        &mut self,
        now: Instant,
        lane: LaneId,
        task: &mut Task,
        failed: &Failed,
        together: bool,
    ) -> Verdict {
        let (Failed { next, error }, sent) = (failed, *self.lanes.sent(lane));
        self.scheduler.count_outcome(now, task.flow, Some(failed));
        self.lanes.set_timed_out(lane, *next == Next::TimedOut);
        // A replay has failed before, so its failure says nothing of the downstream.
        let is_new = task.is_fresh() || (task.is_deferred() && self.scheduler.has_tenants());
        let blame = if is_new && next.may_be_outage() {
            // A tenant's own breaker must hear of it whatever the adaptive limit thinks.
            let is_evidence =
                (!sent.met_overload || self.scheduler.has_tenants()) && task.note_evidence(together);
            let symptom = Symptom { flow: task.flow, lane: self.lanes.key(lane), next: *next, is_evidence };
            self.scheduler.note_failure(now, &sent, symptom)
        } else {
            Blame::Record
        };
        let added = task.note_failure(error);
        self.count_bytes(self.lanes.partition(lane), task, added.cast_signed());

        let verdict = match blame {
            _ if *next == Next::Unavailable => self.policy.wait(task.replay()),
            Blame::Record if !(is_new && sent.met_overload) => {
                task.spent += 1;
                self.policy.judge(now, *next, task.spent, task.replay())
            }
            Blame::Record | Blame::Downstream => self.policy.retry(now, *next, task.spent),
            Blame::Undecided => self.policy.park(now, *next, 0),
        };
        if let Verdict::Retry(delay) = verdict {
            self.counts.retried += 1;
            if let Some(skipped) = self.logs.retries.admit(now) {
                // The error is the user's text. `?` escapes what would break a line or steer a terminal.
                let (record, attempt) = (task.record.id(), task.calls);
                tracing::warn!(%record, attempt, ?error, ?delay, skipped, "a call failed, and will be retried");
            }
        }
        verdict
    }

    fn trip(&mut self, id: PartitionId, flow: FlowId) {
        if self.scheduler.own_flow(id) != Some(flow) {
            return;
        }
        self.end_search("the calls fail, which explains why there was no progress");
        self.actions.push_back(Action::Recall);
        self.watched.insert(id);
        self.update_replay_access(id);
        self.drop_waiting(&[id], &[Queue::Stored]);
    }
}
