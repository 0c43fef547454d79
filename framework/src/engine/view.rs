//! What the engine tells of itself. None of this is on the path of a record.

use std::sync::Arc;
use std::time::Instant;

use super::lanes::Queue;
use super::task::{Origin, Task};
use super::{Commit, Counts, Engine, LogId, PartitionId, Phase};

#[derive(Debug)]
pub(crate) struct View {
    pub(crate) counts: Counts,
    pub(crate) paused: bool,
    pub(crate) stopping: bool,
    pub(crate) outage: bool,
    pub(crate) commits_failing: bool,
    pub(crate) concurrency: usize,
    pub(crate) rate_limit: Option<f64>,
    pub(crate) buffered_records: usize,
    pub(crate) buffered_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct PartitionView {
    pub(crate) id: PartitionId,
    pub(crate) phase: Phase,
    pub(crate) tripped: bool,
    pub(crate) committed: Option<i64>,
    /// The record that holds the commit back.
    pub(crate) oldest: Option<Oldest>,
}

#[derive(Debug)]
pub(crate) struct Oldest {
    pub(crate) offset: i64,
    pub(crate) arrived: Instant,
    pub(crate) failed_calls: u32,
    pub(crate) error: Option<Arc<str>>,
}

impl<R: Clone> Engine<R> {
    pub(crate) fn view(&self) -> View {
        View {
            counts: self.counts,
            paused: self.gate.paused,
            stopping: self.is_stopping(),
            outage: self.told.outage,
            commits_failing: self.commits.is_failing(),
            concurrency: self.gate.concurrency,
            rate_limit: self.gate.rate_limit(),
            buffered_records: self.partitions.iter().map(|(_, partition)| partition.tasks).sum(),
            buffered_bytes: self.weight,
        }
    }

    /// The assigned partitions.
    pub(crate) fn partition_views(&self) -> Vec<PartitionView> {
        // The oldest record of a partition is first in its lane, or on its way to the store.
        let firsts = self
            .lanes
            .open_lanes()
            .filter_map(|lane| Some((lane, self.lanes.tasks(lane, Queue::Fresh).front()?)));
        let writing = self.writes.iter().map(|(_, write)| (write.lane, &write.task));
        let mut oldest = foldhash::HashMap::<PartitionId, (i64, &Task<R>)>::default();
        for (lane, task) in firsts.chain(writing) {
            let id = self.lanes.partition(lane);
            if let Origin::Log { claim, epoch } = task.origin
                && epoch == self.partitions[id].epoch
                && oldest.get(&id).is_none_or(|&(offset, _)| claim.offset < offset)
            {
                oldest.insert(id, (claim.offset, task));
            }
        }
        let assigned = self.partitions.iter().filter(|(_, partition)| partition.is_assigned());
        let views = assigned.map(|(id, partition)| PartitionView {
            id,
            phase: partition.phase,
            tripped: self.gate.breaker.is_tripped(id),
            committed: partition.accepted.as_ref().map(|commit| commit.offset),
            oldest: oldest.get(&id).map(|&(offset, task)| Oldest {
                offset,
                arrived: task.arrived,
                failed_calls: task.calls,
                error: task.errors.as_ref().map(|errors| errors.last.clone()),
            }),
        });
        views.collect()
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop_deadline.is_some()
    }

    pub(crate) fn phase(&self, id: PartitionId) -> Phase {
        self.partitions.iter().nth(id.0).map_or(Phase::Gone, |(_, partition)| partition.phase)
    }

    /// The first offset of an assigned partition that has not been read.
    pub(crate) fn next_offset(&self, id: PartitionId) -> Option<i64> {
        self.partitions[id].tracker.next()
    }

    pub(crate) fn is_from_elsewhere(&self, commit: &Commit) -> bool {
        commit.is_from_elsewhere(self.settings.cluster)
    }

    pub(crate) fn log(&self, id: PartitionId) -> LogId {
        self.partitions[id].tracker.log()
    }
}
