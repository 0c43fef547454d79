//! A partition is taken over, and later drained and released, or lost.

use std::time::{Duration, Instant};

use super::{Action, Session};
use crate::engine::lanes::Queue;
use crate::engine::offsets::Tracker;
use crate::engine::partitions::Phase;
use crate::engine::{Assignment, Departure, PartitionId, ReplayAccess, Restored, StoreRequest};
use crate::model::{Commit, LogId};

/// How long a drained partition waits for its last commit.
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_millis(2500);
/// How long it waits if that commit only refreshes the one before.
const LAST_REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

impl Session {
    /// Takes the commits that the group and the store have, and returns the one to read from. Without one, that is
    /// the beginning.
    pub(super) fn take_over(
        &mut self,
        id: PartitionId,
        commit: Option<Commit>,
        remembered: Option<Commit>,
        log: LogId,
    ) -> Option<Commit> {
        let partition = self.partitions.name(id);
        let stand_in = match (commit, remembered) {
            // Whoever copied it answers for its offset. Topic ids and leader epochs are not copied.
            (Some(commit), _) if commit.is_from_elsewhere(self.commits.cluster) => {
                tracing::warn!(
                    %partition,
                    offset = commit.offset,
                    "the commit was made on another cluster; going on from its offset, so what had finished beyond that repeats"
                );
                Commit::plain(commit.offset)
            }
            (None, Some(commit)) => {
                tracing::warn!(
                    %partition,
                    offset = commit.offset,
                    "the group has lost its commit, so the worker goes on from the last one that its store saw; to start \
                     elsewhere, use `pawl group reset`"
                );
                commit
            }
            (commit, _) => return self.take_over_at(id, commit, log),
        };
        self.refresh_commit(id);
        self.take_over_at(id, Some(stand_in), log)
    }

    /// Returns the commit, unless it is for an earlier topic of the same name.
    pub(super) fn take_over_at(
        &mut self,
        id: PartitionId,
        commit: Option<Commit>,
        log: LogId,
    ) -> Option<Commit> {
        let name = self.partitions.name(id).clone();
        let partition = &mut self.partitions[id];
        assert!(!partition.is_assigned() && self.stop_deadline.is_none(), "an assignment out of turn");
        partition.phase = Phase::Restoring;
        partition.assignment += 1;
        partition.tracker = Tracker::resume(commit.as_ref(), log);
        let start = partition.tracker.next();
        if start.is_none() && commit.is_some() {
            tracing::warn!(partition = %name, "the commit is for an earlier topic of this name; reading from the beginning");
        }
        if start.is_none() && self.settings.lease.is_some() {
            // A lease takes a commit, and there is nothing else to commit before the restore is over.
            partition.tracker.see_end(0);
        }
        partition.accepted = commit.filter(|_| start.is_some());
        partition.remembered = None;
        let assignment = Assignment { partition: name, number: partition.assignment };
        self.partitions.assigned += 1;
        self.scheduler.open(id);
        self.ask_store(StoreRequest::Assign { assignment, start, log });
        self.remember_commit(id);
        self.partitions[id].accepted.clone()
    }

    /// The partition's dead letters are in place, so its records can be read.
    pub(super) fn take_restored(&mut self, assignment: &Assignment, restored: Restored) {
        let Restored { parked_until, has_deferred, further_crashes, suspects } = restored;
        let id = self.meet(&assignment.partition);
        let partition = &mut self.partitions[id];
        if partition.phase != Phase::Restoring || partition.assignment != assignment.number {
            return;
        }
        partition.phase = Phase::Active;
        partition.suspects = suspects;
        partition.parked_until = parked_until;
        partition.catch_up = parked_until.filter(|_| self.settings.is_strict() || has_deferred);
        self.watched.insert(id);
        self.update_replay_access(id);
        if suspects > 0 {
            self.search.allow(further_crashes);
            let partition = &assignment.partition;
            tracing::warn!(%partition, suspects, "the process has died repeatedly with no progress here; the next records run alone for a while, which `pawl resume` ends");
        }
    }

    /// Lets the partitions' calls finish, commits, and then releases them.
    pub(super) fn drain(&mut self, now: Instant, ids: &[PartitionId]) {
        for &id in ids {
            if self.partitions[id].is_staying() {
                self.partitions[id].phase = Phase::Draining { deadline: now + self.settings.drain_timeout };
                self.halt(id);
            }
        }
        self.drop_waiting(ids, &[Queue::Fresh, Queue::Stored]);
    }

    /// Drops the partitions at once, with no commit: they may already have another owner.
    pub(super) fn lose(&mut self, ids: &[PartitionId]) {
        for &id in ids {
            if self.partitions[id].is_assigned() {
                self.halt(id);
                self.actions.push_back(Action::Abort(id));
                self.release(id);
            }
        }
        self.drop_waiting(ids, &[Queue::Fresh, Queue::Stored]);
    }

    pub(super) fn stop(&mut self, now: Instant) {
        if self.is_stopping() {
            return;
        }
        self.stop_deadline = Some(now + self.settings.drain_timeout);
        let all: Vec<_> = self.partitions.ids().collect();
        for &id in &all {
            // One that is not assigned may have replays running.
            self.actions.push_back(Action::Interrupt(id));
            if matches!(self.partitions[id].phase, Phase::Restoring | Phase::Active | Phase::Draining { .. })
            {
                // The time for which Kafka keeps the commit should begin now, and not at the last progress.
                self.refresh_commit(id);
            }
        }
        self.drain(now, &all);
    }

    pub(super) fn check_watched(&mut self, now: Instant) {
        for id in std::mem::take(&mut self.watched) {
            self.check_drain(now, id);
            self.check_catch_up(id);
            // With nothing left to probe with, no success could ever close its breaker.
            if let Some(flow) = self.scheduler.own_flow(id).filter(|_| self.is_tripped(id))
                && self.scheduler.is_idle(flow)
                && !self.lanes.has_retry_in(id)
            {
                self.scheduler.forget_failures(flow);
            }
            self.update_replay_access(id);
            if self.partitions[id].replays == ReplayAccess::Paused {
                self.watched.insert(id);
            }
        }
    }

    pub(super) fn drain_deadlines(&self) -> impl Iterator<Item = Instant> {
        let stop = self.stop_deadline.filter(|_| self.partitions.assigned == 0);
        self.watched.iter().filter_map(|&id| self.partitions[id].deadline()).chain(stop)
    }

    pub(super) fn update_replay_access(&mut self, id: PartitionId) {
        let partition = &self.partitions[id];
        let access = match partition.phase {
            Phase::Gone | Phase::Restoring => ReplayAccess::Unowned,
            Phase::Active if partition.catch_up.is_none() && !self.is_tripped(id) => ReplayAccess::Owned,
            Phase::Active | Phase::Draining { .. } | Phase::Closing { .. } => ReplayAccess::Paused,
        };
        if access != partition.replays {
            self.partitions[id].replays = access;
            self.ask_store(StoreRequest::Replays(self.partitions.name(id).clone(), access));
        }
    }

    /// Abandons the tasks of these partitions that are not out.
    pub(super) fn drop_waiting(&mut self, ids: &[PartitionId], queues: &[Queue]) {
        let ids: foldhash::HashSet<_> = ids.iter().collect();
        let lanes: Vec<_> =
            self.lanes.open_lanes().filter(|&lane| ids.contains(&self.lanes.partition(lane))).collect();
        for lane in lanes {
            for &queue in queues {
                for task in self.lanes.take_waiting(lane, queue) {
                    self.abandon(lane, task);
                }
            }
            self.advance(lane);
        }
    }

    /// The group may know an entry's record as finished, and an earlier one of its key as not. If the entry left the store
    /// before a commit had mended that, a crash would repeat the earlier record alone, and leave the key in its older state.
    fn check_catch_up(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id];
        if partition.catch_up.is_none() || partition.tracker.first_unfinished() <= partition.catch_up {
            return;
        }
        if partition.accepted.as_ref().map(|commit| commit.offset) > partition.catch_up {
            partition.catch_up = None;
        } else if !self.commits.is_in_flight() {
            self.refresh_commit(id);
            self.commit_soon();
        }
    }

    fn halt(&mut self, id: PartitionId) {
        if let Some(flow) = self.scheduler.own_flow(id) {
            self.scheduler.forget_failures(flow);
        }
        self.watched.insert(id);
        self.update_replay_access(id);
        self.actions.push_back(Action::Interrupt(id));
    }

    fn check_drain(&mut self, now: Instant, id: PartitionId) {
        let is_drained = self.partitions[id].jobs + self.partitions[id].writes == 0;
        if let Phase::Draining { deadline } = self.partitions[id].phase
            && (is_drained || now >= deadline)
        {
            let deadline = if is_drained && !self.has_unconfirmed_progress(id) {
                now + LAST_REFRESH_TIMEOUT
            } else {
                // A commit waits behind a rebalance, so a stop may also spend on it what is left of the drain.
                self.stop_deadline.map_or(now, |deadline| deadline.max(now)) + LAST_COMMIT_TIMEOUT
            };
            self.partitions[id].phase = Phase::Closing { deadline };
            self.actions.push_back(Action::Abort(id));
        }
        let Phase::Closing { deadline } = self.partitions[id].phase else { return };
        if self.is_committed(id) || now >= deadline {
            if self.has_unconfirmed_progress(id) {
                let partition = self.partitions.name(id);
                tracing::warn!(%partition, "the last commit was not accepted in time; some records will repeat");
            }
            self.release(id);
        } else if self.partitions[id].needs_commit() {
            self.commit_soon();
        }
    }

    fn release(&mut self, id: PartitionId) {
        self.remember_commit(id);
        let partition = &mut self.partitions[id];
        partition.phase = Phase::Gone;
        partition.uncommitted = false;
        partition.stale = false;
        partition.catch_up = None;
        let waiting = std::mem::take(&mut partition.awaiting_commit);
        self.partitions.assigned -= 1;
        self.scheduler.close();
        let departure = if self.blocked == Some(id) {
            Departure::Failed
        } else if self.is_stopping() {
            Departure::Stopped
        } else {
            Departure::Moved
        };
        self.ask_store(StoreRequest::Release(self.partitions.name(id).clone(), departure));
        self.update_replay_access(id);
        self.end_waits_for_commit(waiting);
    }
}
