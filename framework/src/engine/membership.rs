//! Partitions come and go, and the worker stops.

use std::time::{Duration, Instant};

use super::gate::Pace;
use super::lanes::Queue;
use super::offsets::Tracker;
use super::{Action, Commit, Engine, LogId, Notice, PartitionId, Phase, ReplayAccess, Restored};

/// How long a drained partition waits for its last commit.
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_millis(2500);
/// How long it waits if that commit only refreshes the one before.
const LAST_REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

impl<R: Clone> Engine<R> {
    /// Takes a partition over at the group's commit. Returns the offset to read from; without one, the
    /// reader starts at the beginning.
    pub(crate) fn handle_assigned(
        &mut self,
        id: PartitionId,
        commit: Option<&Commit>,
        log: LogId,
    ) -> Option<i64> {
        let partition = self.partitions.meet(id);
        assert!(!partition.is_assigned() && self.stop_deadline.is_none(), "an assignment out of turn");
        partition.phase = Phase::Restoring;
        partition.epoch += 1;
        partition.tracker = Tracker::resume(commit, log);
        let start = partition.tracker.next();
        partition.accepted = commit.filter(|_| start.is_some()).cloned();
        partition.remembered = None;
        partition.pace = Pace::default();
        if start.is_none() && self.settings.lease.is_some() {
            // A lease takes a commit, and there is nothing else to commit before the restore is over.
            partition.tracker.see_end(0);
        }
        self.assigned += 1;
        self.remember_commit(id);
        start
    }

    /// The partition's dead letters are in place, so its records can be read.
    pub(crate) fn handle_restored(&mut self, id: PartitionId, restored: Restored) {
        let partition = &mut self.partitions[id];
        if partition.phase == Phase::Restoring {
            partition.phase = Phase::Active;
            partition.suspects = restored.suspects;
            partition.catch_up = restored.parked_until.filter(|_| self.settings.strict);
            self.watched.insert(id);
            self.update_replay_access(id);
        }
    }

    /// Drains the partitions and commits them. Each is then [released](Action::Released).
    pub(crate) fn handle_revoked(&mut self, now: Instant, ids: &[PartitionId]) {
        for &id in ids {
            let partition = self.partitions.meet(id);
            if matches!(partition.phase, Phase::Restoring | Phase::Active) {
                partition.phase = Phase::Draining { deadline: now + self.settings.drain_timeout };
                self.halt(id);
            }
        }
        self.sweep(ids, &[Queue::Fresh, Queue::Stored]);
    }

    /// Drops the partitions at once, with no commit: they may already have another owner.
    pub(crate) fn handle_lost(&mut self, ids: &[PartitionId]) {
        for &id in ids {
            if self.partitions.meet(id).is_assigned() {
                self.halt(id);
                self.actions.push_back(Action::Abort(id));
                self.release(id);
            }
        }
        self.sweep(ids, &[Queue::Fresh, Queue::Stored]);
    }

    pub(crate) fn handle_stop(&mut self, now: Instant) {
        if self.stop_deadline.is_none() {
            self.stop_deadline = Some(now + self.settings.drain_timeout);
            let all: Vec<_> = self.partitions.ids().collect();
            self.actions.extend(all.iter().copied().map(Action::Interrupt));
            self.handle_revoked(now, &all);
            // The time for which Kafka keeps the commits should begin now, and not at the last progress.
            for id in all {
                if matches!(self.partitions[id].phase, Phase::Draining { .. }) {
                    self.refresh_commit(id);
                }
            }
        }
    }

    /// Whether a stop has done all that it can.
    pub(crate) fn has_stopped(&self, now: Instant) -> bool {
        let settled = self.gate.jobs_out == 0 && self.writes.is_empty();
        self.assigned == 0 && self.stop_deadline.is_some_and(|deadline| settled || now >= deadline)
    }

    pub(super) fn check_watched(&mut self, now: Instant) {
        for id in std::mem::take(&mut self.watched) {
            self.check_drain(now, id);
            let partition = &mut self.partitions[id];
            partition.catch_up.take_if(|&mut until| partition.tracker.first_unfinished() > Some(until));
            let is_idle = partition.jobs_out == 0 && partition.line.is_empty();
            if is_idle && self.gate.breaker.is_tripped(id) && !self.lanes.has_retry_in(id) {
                self.gate.breaker.forget(id);
            }
            self.update_replay_access(id);
            if self.partitions[id].replays == ReplayAccess::Paused {
                self.watched.insert(id);
            }
        }
    }

    pub(super) fn drain_deadlines(&self) -> impl Iterator<Item = Instant> {
        let stop = self.stop_deadline.filter(|_| self.assigned == 0);
        self.watched.iter().filter_map(|&id| self.partitions[id].deadline()).chain(stop)
    }

    pub(super) fn update_replay_access(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id];
        let access = match partition.phase {
            Phase::Gone | Phase::Restoring => ReplayAccess::Unowned,
            Phase::Active if partition.catch_up.is_none() && !self.gate.breaker.is_tripped(id) => {
                ReplayAccess::Owned
            }
            Phase::Active | Phase::Draining { .. } | Phase::Closing { .. } => ReplayAccess::Paused,
        };
        if std::mem::replace(&mut partition.replays, access) != access {
            self.actions.push_back(Action::Replays(id, access));
        }
    }

    /// Abandons the tasks of these partitions that are not out.
    pub(super) fn sweep(&mut self, ids: &[PartitionId], queues: &[Queue]) {
        let ids: foldhash::HashSet<_> = ids.iter().collect();
        let lanes: Vec<_> =
            self.lanes.open_lanes().filter(|&lane| ids.contains(&self.lanes.partition(lane))).collect();
        for lane in lanes {
            for &queue in queues {
                self.lanes.take_waiting(lane, queue).into_iter().for_each(|task| self.abandon(lane, task));
            }
            self.advance(lane);
        }
    }

    fn halt(&mut self, id: PartitionId) {
        self.gate.breaker.forget(id);
        self.watched.insert(id);
        self.update_replay_access(id);
        self.actions.push_back(Action::Interrupt(id));
    }

    fn check_drain(&mut self, now: Instant, id: PartitionId) {
        let partition = &self.partitions[id];
        if let Phase::Draining { deadline } = partition.phase
            && (partition.jobs_out + partition.writes == 0 || now >= deadline)
        {
            self.partitions[id].phase = Phase::Closing { deadline: self.last_commit_deadline(now, id) };
            self.actions.push_back(Action::Abort(id));
        }
        let Phase::Closing { deadline } = self.partitions[id].phase else { return };
        if self.is_committed(id) {
            self.release(id);
        } else if now >= deadline {
            if self.has_unconfirmed_progress(id) {
                self.notice(Notice::CommitAbandoned(id));
            }
            self.release(id);
        } else if self.partitions[id].needs_commit() {
            self.commit_soon();
        }
    }

    fn last_commit_deadline(&self, now: Instant, id: PartitionId) -> Instant {
        let partition = &self.partitions[id];
        if partition.jobs_out + partition.writes == 0 && !self.has_unconfirmed_progress(id) {
            return now + LAST_REFRESH_TIMEOUT;
        }
        // A commit waits behind a rebalance, so a stop may also spend on it what is left of the drain.
        self.stop_deadline.map_or(now, |deadline| deadline.max(now)) + LAST_COMMIT_TIMEOUT
    }

    fn release(&mut self, id: PartitionId) {
        self.remember_commit(id);
        let partition = &mut self.partitions[id];
        partition.phase = Phase::Gone;
        partition.uncommitted = false;
        partition.stale = false;
        partition.catch_up = None;
        self.assigned -= 1;
        self.actions.push_back(Action::Released(id));
        self.update_replay_access(id);
    }
}
