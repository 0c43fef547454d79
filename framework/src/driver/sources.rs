//! The driver's side of each partition: its name, its lanes and its reader.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::rota::Turn;
use crate::config::Ordering;
use crate::engine::{Arrival, Commit, LaneKey, PartitionId};
use crate::kafka::Reader;
use crate::{Record, TopicPartition};

/// Gives a user's lane key to the hash function, so that the key need not be allocated.
pub(crate) type LaneKeyFn = Box<dyn Fn(&Record, &dyn Fn(&[u8]) -> u64) -> Option<u64> + Send>;

pub(super) struct Sources {
    all: Vec<Source>,
    ids: HashMap<TopicPartition, PartitionId>,
    ordering: Ordering,
    lane_key: Option<LaneKeyFn>,
    first: usize,
}

pub(super) struct Source {
    pub(super) name: TopicPartition,
    /// Stored lanes depend on how this is derived: that must never change.
    seed: u64,
    /// Counts the assignments that the store has been told of.
    pub(super) tenure: u64,
    /// While librdkafka has the partition assigned.
    pub(super) feed: Option<Feed>,
}

pub(super) struct Feed {
    pub(super) reader: Reader,
    pub(super) turn: Turn,
    pub(super) assigned: Instant,
    /// The commit that the reader started from, until its first record shows that the log has not been cut.
    pub(super) start: Option<Commit>,
    /// Whether reading began at the beginning, wherever that is, and nothing has come yet.
    pub(super) from_beginning: bool,
    /// Records up to here may have entries in the store.
    pub(super) parked_until: Option<i64>,
    /// The size of the largest record in the last read that brought any.
    pub(super) largest: usize,
    /// The offset and leader epoch of the last record in the last read.
    pub(super) last_read: Option<(i64, i32)>,
}

impl Sources {
    pub(super) fn new(ordering: Ordering, lane_key: Option<LaneKeyFn>) -> Self {
        Self { all: Vec::new(), ids: HashMap::new(), ordering, lane_key, first: 0 }
    }

    pub(super) fn id(&mut self, name: &TopicPartition) -> PartitionId {
        *self.ids.entry(name.clone()).or_insert_with(|| {
            let seed = xxh3_64_with_seed(name.topic().as_bytes(), name.partition() as u64);
            self.all.push(Source { name: name.clone(), seed, tenure: 0, feed: None });
            PartitionId(self.all.len() - 1)
        })
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        (0..self.all.len()).map(PartitionId)
    }

    /// Every id, starting one further on each time, which shares out the last of the buffer's room.
    pub(super) fn ids_in_turn(&mut self) -> impl Iterator<Item = PartitionId> + use<> {
        self.first = (self.first + 1) % self.all.len().max(1);
        self.ids().skip(self.first).chain(self.ids().take(self.first))
    }

    pub(super) fn feeds(&self) -> impl Iterator<Item = (PartitionId, &Feed)> {
        self.ids().zip(&self.all).filter_map(|(id, source)| Some((id, source.feed.as_ref()?)))
    }

    /// The partitions that librdkafka has assigned.
    pub(super) fn fed_ids(&self) -> Vec<PartitionId> {
        self.feeds().map(|(id, _)| id).collect()
    }

    pub(super) fn names(&self, ids: &[PartitionId]) -> Vec<TopicPartition> {
        ids.iter().map(|&id| self[id].name.clone()).collect()
    }

    /// Puts a record in its lane. An entry from the store brings the key lane that it was parked under.
    pub(super) fn arrival(
        &self,
        partition: PartitionId,
        record: Record,
        stored: Option<LaneKey>,
    ) -> Arrival<Record> {
        let lane = match self.ordering {
            Ordering::None => None,
            Ordering::Partition => Some(LaneKey(self[partition].seed)),
            Ordering::Key | Ordering::StrictKey => stored.or_else(|| self.key_lane(partition, &record)),
        };
        Arrival { size: record.size(), record, partition, lane }
    }

    /// The lane that an entry is stored under is its key's, whatever the ordering, which may change.
    pub(super) fn stored_lane(&mut self, record: &Record, lane: Option<LaneKey>) -> Option<LaneKey> {
        if matches!(self.ordering, Ordering::Key | Ordering::StrictKey) {
            return lane;
        }
        let partition = self.id(&TopicPartition::new(record.topic(), record.partition()));
        self.key_lane(partition, record)
    }

    fn key_lane(&self, partition: PartitionId, record: &Record) -> Option<LaneKey> {
        let seed = self[partition].seed;
        let hash = |key: &[u8]| xxh3_64_with_seed(key, seed);
        // A record that makes the user's function panic must still be handled, and its own key is the best guess.
        let custom = self
            .lane_key
            .as_ref()
            .and_then(|key| panic::catch_unwind(AssertUnwindSafe(|| key(record, &hash))).ok());
        custom.unwrap_or_else(|| record.key().map(hash)).map(LaneKey)
    }
}

impl Feed {
    pub(super) fn new(reader: Reader, start: Option<Commit>, now: Instant) -> Self {
        let from_beginning = start.is_none();
        Self {
            reader,
            turn: Turn::new(now),
            assigned: now,
            start,
            from_beginning,
            parked_until: None,
            largest: usize::MAX,
            last_read: None,
        }
    }
}

impl Index<PartitionId> for Sources {
    type Output = Source;

    fn index(&self, id: PartitionId) -> &Source {
        &self.all[id.0]
    }
}

impl IndexMut<PartitionId> for Sources {
    fn index_mut(&mut self, id: PartitionId) -> &mut Source {
        &mut self.all[id.0]
    }
}
