//! The keys of the store's tables. Each starts with its table's letter, and numbers are big-endian, so that
//! the order of the bytes is the order of the fields.

use std::num::NonZeroU64;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::format::{Stage, State, damaged};
use crate::{Error, RecordId, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Table {
    /// id → the entry's state
    States = b'e',
    /// id → the entry's body
    Bodies = b'r',
    /// partition, due time, offset, digest → nothing, for each waiting entry that is not out
    Due = b'd',
    /// id → nothing, for each entry that is out
    Out = b'o',
    /// lane, topic's life, leader epoch, offset, digest → id, for each entry that has a place in its lane
    Lanes = b'l',
    /// The same, for each deferred entry that has a lane
    DeferredLanes = b'u',
    /// partition, tenant's hash, topic's life, leader epoch, offset, digest → nothing, for each deferred entry
    Backlogs = b'q',
    /// id → nothing, for each entry that was removed here but not yet from the topic copy
    Removed = b'x',
    /// id → a notice for the log and the callback
    Untold = b'n',
    /// id → a notice for the webhook
    Unposted = b'p',
    /// id → the time of the latest record of a dead-letter topic that was imported as it. It outlasts the entry.
    Imported = b'i',
    /// partition → its crashes without progress
    Watches = b'w',
    /// id → how often the process died while the record ran alone
    Deaths = b'k',
    /// partition → the group's last commit that this store knows of
    Commits = b'c',
    /// partition → how far this disk has followed the topic copy
    Bookmarks = b'b',
    /// number → how much of that file of records is in use. Only the storage reads and writes it.
    Files = b'f',
    /// name → a fact about the whole store
    Facts = b'm',
}

#[derive(Clone, Debug)]
pub(crate) struct Key(Vec<u8>);

impl Table {
    pub(crate) fn key(self) -> Key {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(self as u8);
        Key(bytes)
    }

    pub(crate) fn of(self, id: &RecordId) -> Vec<u8> {
        self.key().partition(id.source()).place(id).into()
    }

    pub(super) fn has(self, key: &[u8]) -> bool {
        key.first() == Some(&(self as u8))
    }

    /// The range that holds nothing but the id's key.
    pub(super) fn only(self, id: &RecordId) -> Range<Vec<u8>> {
        Key(self.of(id)).all()
    }
}

impl Key {
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub(crate) fn partition(self, partition: &TopicPartition) -> Self {
        self.bytes(partition.topic().as_bytes()).bytes(&[0]).bytes(&partition.partition().to_be_bytes())
    }

    pub(crate) fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    pub(crate) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Every key that starts with this one.
    pub(crate) fn all(self) -> Range<Vec<u8>> {
        let mut end = self.0.clone();
        // The table's letter is never 0xff.
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(byte) = end.last_mut() {
            *byte += 1;
        }
        self.0..end
    }

    /// Sorts the records of a lane into the order in which they were written.
    fn order(self, id: &RecordId, state: &State) -> Self {
        let leader_epoch = u64::from(state.leader_epoch.saturating_add(1) as u32);
        self.number(u64::from(state.topic_life) << 32 | leader_epoch).place(id)
    }

    fn place(self, id: &RecordId) -> Self {
        self.number(id.offset() as u64).number(id.digest().get())
    }
}

impl From<Key> for Vec<u8> {
    fn from(key: Key) -> Self {
        key.0
    }
}

/// The part of `keys` that follows `key`.
pub(crate) fn after(keys: Range<Vec<u8>>, key: Vec<u8>) -> Range<Vec<u8>> {
    let key = just_after(&key);
    key.clamp(keys.start, keys.end.clone())..keys.end
}

/// The least key that is greater than this one.
pub(super) fn just_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// The part of `keys` that comes before `key`.
pub(super) fn before(keys: Range<Vec<u8>>, key: Vec<u8>) -> Range<Vec<u8>> {
    keys.start.clone()..key.clamp(keys.start, keys.end)
}

pub(super) fn file(number: u32) -> Vec<u8> {
    Table::Files.key().number(number.into()).into()
}

pub(super) fn due(id: &RecordId, due_at: i64) -> Vec<u8> {
    Table::Due.key().partition(id.source()).number(due_at.max(0) as u64).place(id).into()
}

/// The entry's key in one of the two tables of lanes.
pub(super) fn lane_place(table: Table, id: &RecordId, lane: u64, state: &State) -> Vec<u8> {
    table.key().number(lane).order(id, state).into()
}

/// Names the deferred entries of one tenant in one partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BacklogId {
    pub(super) partition: TopicPartition,
    tenant_hash: u64,
}

impl BacklogId {
    pub(super) fn of(id: &RecordId, state: &State) -> Option<Self> {
        let tenant_hash = || xxh3_64(state.backlog_tenant().as_bytes());
        (state.stage() == Stage::Deferred)
            .then(|| Self { partition: id.source().clone(), tenant_hash: tenant_hash() })
    }

    pub(super) fn in_key(key: &[u8]) -> Result<Self, Error> {
        Ok(Self { partition: partition_in(key)?, tenant_hash: lane_in(key)? })
    }

    pub(super) fn keys(&self) -> Range<Vec<u8>> {
        self.key().all()
    }

    pub(super) fn place(&self, id: &RecordId, state: &State) -> Vec<u8> {
        self.key().order(id, state).into()
    }

    fn key(&self) -> Key {
        Table::Backlogs.key().partition(&self.partition).number(self.tenant_hash)
    }
}

/// The id in a key that starts with a partition and ends with an offset and a digest.
pub(crate) fn id_in(key: &[u8]) -> Result<RecordId, Error> {
    let source = partition_in(key)?;
    let parse = || {
        let digest = NonZeroU64::new(number_before(key, 0)?)?;
        Some(RecordId::new(source, number_before(key, 8)? as i64, digest))
    };
    parse().ok_or_else(|| damaged("a key is cut short"))
}

/// The partition with which a key starts.
pub(super) fn partition_in(key: &[u8]) -> Result<TopicPartition, Error> {
    let parse = || {
        let (topic, rest) = key.get(1..)?.split_at(key[1..].iter().position(|&byte| byte == 0)?);
        Some(TopicPartition::new(str::from_utf8(topic).ok()?, i32::from_be_bytes(*rest[1..].first_chunk()?)))
    };
    parse().ok_or_else(|| damaged("a key is cut short"))
}

pub(super) fn due_time_in(key: &[u8]) -> Result<i64, Error> {
    Ok(number_before(key, 16).ok_or_else(|| damaged("a key is cut short"))? as i64)
}

pub(super) fn file_in(key: &[u8]) -> Result<u32, Error> {
    Ok(number_before(key, 0).ok_or_else(|| damaged("a key is cut short"))? as u32)
}

pub(super) fn lane_in(key: &[u8]) -> Result<u64, Error> {
    number_before(key, 24).ok_or_else(|| damaged("a key is cut short"))
}

/// The number that ends `tail` bytes before the key does.
fn number_before(key: &[u8], tail: usize) -> Option<u64> {
    Some(u64::from_be_bytes(*key[..key.len().checked_sub(tail)?].last_chunk()?))
}
