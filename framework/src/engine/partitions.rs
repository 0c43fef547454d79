//! Every partition that the worker has met: its name, its lanes' keys, and where it stands.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fetching::Fetching;
use super::offsets::Tracker;
use super::{LaneId, LaneKey, PartitionId, ReplayAccess};
use crate::config::Field;
use crate::model::{Commit, Record, TopicPartition};

/// Gives a user's lane key to the hash function, so that the key need not be allocated.
pub(crate) type LaneKeyFn = Box<dyn Fn(&Record, &dyn Fn(&[u8]) -> u64) -> Option<u64> + Send>;

/// Gives a record's tenant, if it has one, to a function that looks it up.
pub(crate) type TenantFn = Box<dyn Fn(&Record, &mut dyn FnMut(&[u8])) + Send>;

/// The user's functions that say where a record belongs.
#[derive(Default)]
pub(crate) struct Sorters {
    pub(crate) lane: Option<LaneKeyFn>,
    pub(crate) tenant: Option<TenantFn>,
}

impl Sorters {
    /// Takes from the settings whatever no function was given for.
    pub(crate) fn or_fields(self, lane: Option<Field>, tenant: Option<Field>) -> Self {
        let by_lane = |field: Field| -> LaneKeyFn {
            Box::new(move |record, hash| field.of(record).map(|key| hash(&key)))
        };
        let by_tenant = |field: Field| -> TenantFn {
            Box::new(move |record, look_up| {
                if let Some(name) = field.of(record) {
                    look_up(&name);
                }
            })
        };
        Self { lane: self.lane.or(lane.map(by_lane)), tenant: self.tenant.or(tenant.map(by_tenant)) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// Not assigned. Entries in a local store may still be replayed.
    #[default]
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

#[derive(Debug, Default)]
pub(super) struct Partition {
    lane_seed: u64,
    pub(super) phase: Phase,
    /// Counts its assignments. An outcome or an answer from an earlier one changes nothing.
    pub(super) assignment: u64,
    /// For as long as the consumer has the partition, which is until the revocation is answered.
    pub(super) fetching: Option<Fetching>,
    pub(super) tracker: Tracker,
    /// Whether the tracker has changed since a commit was last sent.
    pub(super) uncommitted: bool,
    /// Whether it is to be committed even so, to keep its commit from expiring.
    pub(super) stale: bool,
    /// The commit that the group has.
    pub(super) accepted: Option<Commit>,
    /// The commit that the store was last given in this assignment.
    pub(super) remembered: Option<Commit>,
    /// Changes that the store has not acknowledged.
    pub(super) writes: usize,
    /// The lanes that go on once a commit that has not been sent yet is accepted.
    pub(super) awaiting_commit: Vec<LaneId>,
    pub(super) jobs: usize,
    pub(super) tasks: usize,
    pub(super) buffered_bytes: usize,
    /// How many of the next records must run alone.
    pub(super) suspects: u64,
    /// Records up to here may have entries in the store.
    pub(super) parked_until: Option<i64>,
    /// Under strict order, or with deferred records, the store waits until every record up to here is committed. A crash
    /// may have left earlier records of their keys to be read again, and those must run first.
    pub(super) catch_up: Option<i64>,
    /// What the store was last told.
    pub(super) replays: ReplayAccess,
}

impl Partition {
    pub(super) fn is_assigned(&self) -> bool {
        self.phase != Phase::Gone
    }

    /// Whether it is assigned, and not being given up.
    pub(super) fn is_staying(&self) -> bool {
        matches!(self.phase, Phase::Restoring | Phase::Active)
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

    /// The one lane of the ordering `partition`.
    pub(super) fn whole_lane(&self) -> LaneKey {
        LaneKey(self.lane_seed)
    }

    pub(super) fn key_lane(&self, record: &Record, custom: Option<&LaneKeyFn>) -> Option<LaneKey> {
        let hash = |key: &[u8]| xxh3_64_with_seed(key, self.lane_seed);
        // A record that makes the user's function panic must still be handled, and its own key is the best guess.
        let custom = custom.and_then(|key| panic::catch_unwind(AssertUnwindSafe(|| key(record, &hash))).ok());
        custom.unwrap_or_else(|| record.key().map(hash)).map(LaneKey)
    }
}

impl LaneKey {
    /// The lane of a record's own key.
    pub(crate) fn of(partition: &TopicPartition, key: &[u8]) -> Self {
        Self(xxh3_64_with_seed(key, lane_seed(partition)))
    }
}

/// Stored lanes depend on this function: it must never change.
fn lane_seed(partition: &TopicPartition) -> u64 {
    xxh3_64_with_seed(partition.topic().as_bytes(), partition.partition() as u64)
}

#[derive(Debug, Default)]
pub(super) struct Partitions {
    all: Vec<Partition>,
    names: Vec<TopicPartition>,
    ids: HashMap<TopicPartition, PartitionId>,
    /// How many are not `Gone`.
    pub(super) assigned: usize,
}

impl Partitions {
    pub(super) fn meet(&mut self, name: &TopicPartition) -> PartitionId {
        *self.ids.entry(name.clone()).or_insert_with(|| {
            self.all.push(Partition { lane_seed: lane_seed(name), ..Partition::default() });
            self.names.push(name.clone());
            PartitionId(self.all.len() - 1)
        })
    }

    pub(super) fn find(&self, name: &TopicPartition) -> Option<PartitionId> {
        self.ids.get(name).copied()
    }

    pub(super) fn name(&self, id: PartitionId) -> &TopicPartition {
        &self.names[id.0]
    }

    pub(super) fn names(&self, ids: &[PartitionId]) -> Vec<TopicPartition> {
        ids.iter().map(|&id| self.name(id).clone()).collect()
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = PartitionId> + use<> {
        (0..self.all.len()).map(PartitionId)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (PartitionId, &mut Partition)> {
        self.ids().zip(&mut self.all)
    }

    /// Those that the consumer has.
    pub(super) fn fetched(&self) -> Vec<PartitionId> {
        self.ids().filter(|&id| self[id].fetching.is_some()).collect()
    }
}

impl Index<PartitionId> for Partitions {
    type Output = Partition;

    fn index(&self, id: PartitionId) -> &Partition {
        &self.all[id.0]
    }
}

impl IndexMut<PartitionId> for Partitions {
    fn index_mut(&mut self, id: PartitionId) -> &mut Partition {
        &mut self.all[id.0]
    }
}
