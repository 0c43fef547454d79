//! Where each partition stands: restoring, active, draining or gone.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use super::gate::Pace;
use super::offsets::Tracker;
use super::{LaneId, PartitionId, ReplayAccess};
use crate::model::{Commit, LogId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Not assigned. Entries in a local store may still be replayed.
    Gone,
    /// Assigned, and waiting for its dead letters.
    Restoring,
    Active,
    /// Nothing new starts, and what has started may finish until the deadline.
    Draining {
        deadline: Instant,
    },
    /// Its last commit may be accepted until the deadline.
    Closing {
        deadline: Instant,
    },
}

#[derive(Debug)]
pub(super) struct Partition {
    pub(super) phase: Phase,
    /// Counts assignments. An outcome from an earlier one finishes nothing.
    pub(super) epoch: u32,
    pub(super) tracker: Tracker,
    /// Whether the tracker has changed since a commit was last sent.
    pub(super) uncommitted: bool,
    /// Whether it is to be committed even so, to keep its commit from expiring.
    pub(super) stale: bool,
    /// The commit that the group has.
    pub(super) accepted: Option<Commit>,
    /// The commit that the store was last given in this assignment.
    pub(super) remembered: Option<Commit>,
    /// Lanes in line for a job.
    pub(super) line: VecDeque<LaneId>,
    /// Whether it is among the engine's turns.
    pub(super) has_turn: bool,
    pub(super) pace: Pace,
    pub(super) jobs_out: usize,
    pub(super) writes: usize,
    pub(super) tasks: usize,
    pub(super) weight: usize,
    /// How many of the next records must run alone.
    pub(super) suspects: u64,
    /// Under strict order, replays wait until every record up to here is finished. A crash may have left
    /// earlier records of their keys to be read again, and those must run first.
    pub(super) catch_up: Option<i64>,
    /// What the store was last told.
    pub(super) replays: ReplayAccess,
}

impl Partition {
    pub(super) fn is_assigned(&self) -> bool {
        self.phase != Phase::Gone
    }

    pub(super) fn needs_commit(&self) -> bool {
        self.uncommitted || self.stale
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Draining { deadline } | Phase::Closing { deadline } => Some(deadline),
            Phase::Gone | Phase::Restoring | Phase::Active => None,
        }
    }
}

impl Default for Partition {
    fn default() -> Self {
        Self {
            phase: Phase::Gone,
            epoch: 0,
            tracker: Tracker::resume(None, LogId::default()),
            uncommitted: false,
            stale: false,
            accepted: None,
            remembered: None,
            line: VecDeque::new(),
            has_turn: false,
            pace: Pace::default(),
            jobs_out: 0,
            writes: 0,
            tasks: 0,
            weight: 0,
            suspects: 0,
            catch_up: None,
            replays: ReplayAccess::Unowned,
        }
    }
}

/// Every partition that the worker has met.
#[derive(Debug, Default)]
pub(super) struct Partitions(Vec<Partition>);

impl Partitions {
    pub(super) fn meet(&mut self, id: PartitionId) -> &mut Partition {
        if self.0.len() <= id.0 {
            self.0.resize_with(id.0 + 1, Partition::default);
        }
        &mut self[id]
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        (0..self.0.len()).map(PartitionId)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.ids().zip(&self.0)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (PartitionId, &mut Partition)> {
        self.ids().zip(&mut self.0)
    }
}

impl Index<PartitionId> for Partitions {
    type Output = Partition;

    fn index(&self, id: PartitionId) -> &Partition {
        &self.0[id.0]
    }
}

impl IndexMut<PartitionId> for Partitions {
    fn index_mut(&mut self, id: PartitionId) -> &mut Partition {
        &mut self.0[id.0]
    }
}
