//! Records go to the store for an operator's sake.

use std::sync::Arc;
use std::time::Instant;

use super::lanes::Queue;
use super::task::{Origin, Task};
use super::{Engine, EntryChange, Errors, LaneId, PartitionId};

const REASON: &str = "parked by an operator";

#[derive(Debug)]
pub(crate) enum Parking<R> {
    /// It is on its way to the store, exhausted. The commit passes it once that is durable.
    Writing(R),
    /// Its lane's job must end first, so that no call of the lane overlaps with the next.
    Running(LaneId),
    /// It is finished, has not been read, or is not the first of its lane.
    Absent,
}

impl<R: Clone> Engine<R> {
    /// `interrupted` says that a call was ended for this, which no report counts.
    pub(crate) fn park(
        &mut self,
        now: Instant,
        id: PartitionId,
        offset: i64,
        interrupted: bool,
    ) -> Parking<R> {
        let is_wanted = |task: &Task<R>| {
            matches!(task.origin, Origin::Log { claim, .. } if claim.offset == offset)
                && self.may_run(now, id, task)
        };
        let lane = self.lanes.open_lanes().find(|&lane| {
            self.lanes.partition(lane) == id
                && self.lanes.tasks(lane, Queue::Fresh).front().is_some_and(is_wanted)
        });
        let Some(lane) = lane else { return Parking::Absent };

        if !self.lanes.is_out(lane) {
            self.disband(now, lane);
        }
        let mut waiting = self.lanes.take_waiting(lane, Queue::Fresh);
        let tasks = self.lanes.tasks_mut(lane, Queue::Fresh);
        let first = if tasks.is_empty() { waiting.pop_front() } else { None };
        tasks.append(&mut waiting);
        let Some(task) = first else { return Parking::Running(lane) };

        let errors = match task.errors.as_deref() {
            Some(Errors { first, last }) => {
                Errors { first: first.clone(), last: format!("{REASON}: {last}").into() }
            }
            None => Errors { first: Arc::from(REASON), last: Arc::from(REASON) },
        };
        let (record, calls) = (task.record.clone(), task.calls.saturating_add(interrupted.into()));
        self.write(lane, task, EntryChange::Park { stored: false, calls, errors, delay: None });
        Parking::Writing(record)
    }

    /// During a pause, gives back the entries whose replays have not begun, since nobody can change one that is
    /// out. They trickle in after the pause, from the pool's queue and from the store, so this is called often.
    pub(crate) fn return_paused_replays(&mut self) {
        if self.gate.paused {
            self.sweep(&self.partitions.ids().collect::<Vec<_>>(), &[Queue::Stored]);
        }
    }
}
