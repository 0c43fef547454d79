//! Tasks go to the store, and the store answers.

use std::time::Duration;

use super::Session;
use crate::config::Ordering;
use crate::engine::lanes::Queue;
use crate::engine::task::Task;
use crate::engine::{EntryChange, LaneId, LaneKey, StoreRequest, Ticket};

/// A round of the store.
pub(super) const ENOUGH_WRITES: usize = 8192;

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
    /// Lets go of a task with no outcome. A fresh record stays unfinished, and an entry returns to the store.
    pub(super) fn abandon(&mut self, lane: LaneId, task: Task) {
        self.give_back(lane, task, Duration::ZERO);
    }

    /// Abandons a task. If it is an entry, the store keeps it for this long.
    pub(super) fn give_back(&mut self, lane: LaneId, task: Task, rest: Duration) {
        if task.is_fresh() {
            self.dismiss(self.lanes.partition(lane), task);
        } else {
            let calls = task.calls;
            self.write(lane, task, EntryChange::Return { calls, rest });
        }
    }

    /// Gives back an entry, and keeps those before it in its lane. The caller must give back all that are behind it.
    pub(super) fn give_back_follower(&mut self, lane: LaneId, task: Task) {
        let (change, setback) = (EntryChange::Return { calls: task.calls, rest: Duration::ZERO }, task.key);
        self.send_write(lane, task, change, setback);
    }

    pub(super) fn write(&mut self, lane: LaneId, task: Task, change: EntryChange) {
        let is_setback = match change {
            EntryChange::Remove => false,
            EntryChange::Return { .. } if task.is_deferred() => true,
            _ => task.precedes_deferred || (self.settings.is_strict() && !task.is_fresh()),
        };
        let (setback, precedes_deferred) = (task.key.filter(|_| is_setback), task.precedes_deferred);
        self.send_write(lane, task, change, setback);
        if setback.is_some() {
            // The entries that came behind it must not overtake it.
            for task in self.lanes.take_waiting(lane, Queue::Stored) {
                self.abandon(lane, task);
            }
        }
        // Nor must the rest of its job, which would not wait for the store's answer.
        if precedes_deferred {
            let tasks = self.lanes.tasks_mut(lane, Queue::Fresh);
            let rest = tasks.iter().take_while(|task| task.precedes_deferred).count();
            for task in Vec::from_iter(tasks.drain(..rest)) {
                self.write(lane, task, EntryChange::Defer);
            }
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
        self.lanes.end_write(lane, is_barrier(&task, &change));
        if durable {
            match change {
                EntryChange::Park { .. } if task.replay() > 0 => self.counts.replays_failed += 1,
                EntryChange::Park { .. } => self.counts.parked += 1,
                EntryChange::Hold => self.counts.held += 1,
                EntryChange::Defer | EntryChange::Postpone { stored: false, .. } => self.counts.deferred += 1,
                EntryChange::Remove if task.is_deferred() => self.counts.deferred_succeeded += 1,
                EntryChange::Remove => self.counts.replayed += 1,
                EntryChange::Postpone { .. } | EntryChange::Return { .. } => {}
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

    fn send_write(&mut self, lane: LaneId, task: Task, change: EntryChange, setback: Option<LaneKey>) {
        if let Some(key) = setback {
            *self.store.setbacks.entry(key).or_default() += 1;
        }
        let partition = &mut self.partitions[self.lanes.partition(lane)];
        partition.writes += 1;
        self.lanes.begin_write(lane, is_barrier(&task, &change));
        let (record, tenant) = (task.record.clone(), self.scheduler.tenant_name(task.flow).cloned());
        // An entry is stored under its key's lane whatever the ordering, which a later run may change.
        let stored_lane = match self.settings.ordering {
            Ordering::Key | Ordering::StrictKey => self.lanes.key(lane),
            Ordering::None | Ordering::Partition => partition.key_lane(&record, self.sorters.lane.as_ref()),
        };
        let ticket =
            Ticket(self.store.writes.insert(PendingWrite { lane, task, change: change.clone(), setback }));
        self.ask_store(StoreRequest::Write { ticket, record, lane: stored_lane, tenant, change });
    }
}

/// Like a fresh record, a deferred one lets the next of its lane start only once it is durably parked.
fn is_barrier(task: &Task, change: &EntryChange) -> bool {
    task.is_deferred() && matches!(change, EntryChange::Park { .. } | EntryChange::Postpone { .. })
}
