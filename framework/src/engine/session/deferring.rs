//! A tenant's excess goes to the store, so that the records behind it can be read and the commit can go on.
//!
//! The store hands deferred records back in their order. Until a key's last has finished, its later ones wait.

use std::time::{Duration, Instant};

use super::Session;
use super::writes::ENOUGH_WRITES;
use crate::engine::lanes::Queue;
use crate::engine::partitions::Phase;
use crate::engine::task::Task;
use crate::engine::{EntryChange, LaneId, PartitionId};

/// A record that has waited this long holds the commit back for no good reason.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// An entry that has waited this long makes room for those of other tenants.
const LONGEST_STORED_WAIT: Duration = Duration::from_secs(30);

impl Session {
    /// Takes a lane that a record has just joined.
    pub(super) fn defer_if_crowded(&mut self, now: Instant, lane: LaneId) {
        let budget = self.settings.max_buffered_bytes;
        // The rest of the room is for records on their way to the store, and for the other tenants.
        let is_crowded = self.buffered_bytes > budget / 8
            && self.partitions[self.lanes.partition(lane)].buffered_bytes > self.buffer_share() / 4;
        if !self.may_defer() || !is_crowded || self.lanes.is_convoy(lane) {
            return;
        }
        let flow = self.lanes.tasks(lane, Queue::Fresh).back().expect("a record has just joined").flow;
        if self.scheduler.has_excess(flow, budget / 16) && self.scheduler.is_slow(now, flow) {
            self.defer_waiting(lane, true);
        }
    }

    /// Looks at every lane, for what no event tells: records that have waited for long.
    pub(super) fn sweep(&mut self, now: Instant) {
        let before = self.store.writes.len();
        for lane in Vec::from_iter(self.lanes.open_lanes()) {
            if self.scheduler.has_tenants() && !self.lanes.is_convoy(lane) {
                self.return_stale_entries(now, lane);
                if self.store.writes.len() < before + ENOUGH_WRITES {
                    self.defer_if_stale(now, lane);
                }
            }
            // An operator may have discarded what it was behind.
            self.advance(lane);
        }
        if self.scheduler.has_tenants() {
            self.clear_lines();
        }
    }

    /// After a crash, records are read again that come before deferred ones of their key. The store hands nothing out
    /// until those are finished, so they take their places there.
    pub(super) fn defer_what_entries_wait_for(&mut self, lane: LaneId) {
        let until = self.partitions[self.lanes.partition(lane)].catch_up;
        let is_awaited = |task: &mut Task| Some(task.record.offset()) <= until;
        while let Some(task) = self.lanes.tasks_mut(lane, Queue::Fresh).pop_front_if(is_awaited) {
            self.write(lane, task, EntryChange::Defer);
        }
    }

    /// Whether slots are free, and a backlog that cannot be deferred keeps a partition from being read.
    pub(super) fn is_backlog_in_kafka(&self) -> bool {
        let is_blocked = |id| self.partitions[id].phase == Phase::Active && self.is_starved_of_room(id);
        !self.may_defer() && self.partitions.ids().any(is_blocked)
    }

    fn may_defer(&self) -> bool {
        self.settings.defers && !self.store.is_full_of_deferred
    }

    fn is_starved_of_room(&self, id: PartitionId) -> bool {
        self.room(id) == 0 && self.scheduler.has_room_in_line(id)
    }

    fn defer_if_stale(&mut self, now: Instant, lane: LaneId) {
        let id = self.lanes.partition(lane);
        let Some(first) = self.lanes.tasks(lane, Queue::Fresh).front() else { return };
        // The store takes these whether it has room or not, since its entries wait for them.
        let is_awaited = self.settings.defers && Some(first.record.offset()) <= self.partitions[id].catch_up;
        if !(self.may_defer() || is_awaited) || !self.may_run(now, id, first) {
            return;
        }
        let (is_stale, is_in_the_way) = (now >= first.arrived + LONGEST_WAIT, self.is_starved_of_room(id));
        if is_awaited && is_stale && first.was_tried() {
            // It may never succeed, and every backlog of the partition waits for it.
            self.defer_waiting(lane, false);
        } else if self.scheduler.is_troubled(now, first.flow) && (is_stale || is_in_the_way) {
            // The store forgets attempts, and a record that times out among sound ones of its tenant is to spend them.
            // That is not worth keeping the other tenants' records unread for.
            let keeps_attempts = !is_in_the_way
                && !self.scheduler.is_tripped(first.flow)
                && self.scheduler.rest(now, first.flow, true).is_none();
            self.defer_waiting(lane, keeps_attempts);
        } else if is_stale && self.scheduler.has_room_in_line(id) && self.scheduler.is_slow(now, first.flow) {
            self.defer_waiting(lane, true);
        }
    }

    /// Defers the lane's fresh tasks, but for those that are out and, with `keeps_attempts`, one that has been tried.
    fn defer_waiting(&mut self, lane: LaneId, keeps_attempts: bool) {
        let tasks = self.lanes.tasks(lane, Queue::Fresh);
        let preceding = tasks.iter().take_while(|task| task.precedes_deferred).count();
        // Behind entries of its lane, a backoff or an error is not its own turn's.
        let has_turn = preceding > 0 || !self.lanes.has_entries(lane);
        let was_tried = has_turn && (self.lanes.is_backing_off(lane) || tasks[0].errors.is_some());
        let kept = self.lanes.out_of(lane, Queue::Fresh).max(usize::from(keeps_attempts && was_tried));
        let deferred =
            self.lanes.take_after(lane, Queue::Fresh, if kept > 0 { kept.max(preceding) } else { 0 });
        if !deferred.is_empty() {
            for task in self.lanes.tasks_mut(lane, Queue::Fresh) {
                task.precedes_deferred = true;
            }
        }
        for task in deferred {
            self.write(lane, task, EntryChange::Defer);
        }
    }

    fn return_stale_entries(&mut self, now: Instant, lane: LaneId) {
        let Some(first) = self.lanes.tasks(lane, Queue::Stored).front() else { return };
        let is_stale = first.is_deferred() && now >= first.arrived + LONGEST_STORED_WAIT;
        let is_being_retried = first.was_tried() && !self.scheduler.is_tripped(first.flow);
        let rest = self.scheduler.rest(now, first.flow, first.is_deferred());
        if rest.is_none() && is_stale && is_being_retried {
            // It stays, since the store would forget its attempts. The rest of its key makes room for other keys.
            let kept = self.lanes.out_of(lane, Queue::Stored).max(1);
            for task in self.lanes.take_after(lane, Queue::Stored, kept) {
                self.give_back_follower(lane, task);
            }
        } else if rest.is_some() || is_stale {
            for task in self.lanes.take_waiting(lane, Queue::Stored) {
                self.give_back(lane, task, rest.unwrap_or_default());
            }
        }
    }
}
