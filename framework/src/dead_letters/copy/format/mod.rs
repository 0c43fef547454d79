//! The records of the copy topic, in version 1.
//!
//! | Key | Value |
//! |---|---|
//! | `layout` | [`Layout`], first in partition 0 |
//! | `fence/<topic>:<partition>` | the epoch of that partition's owner, in decimal |
//! | `source/<topic>:<partition>` | the id that its topic had then, in hexadecimal or 0, a space, and the owner's group |
//! | `erasure/<topic>:<partition>` | a tombstone, which follows those of entries that an operator has erased |
//! | `entry/<id>/<epoch>` | [`CopiedEntry`], or a tombstone |
//! | `entry/<topic>:<partition>:0:0000000000000001/<epoch>` | a tombstone, which [reserves](CopyRecord::reservation) the epoch |

#[cfg(test)]
mod tests;

use std::num::NonZeroU64;

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::dead_letters::format::{Body, State};
use crate::model::LogId;
use crate::{RecordId, TopicPartition};

pub(super) const FORMAT_VERSION: u32 = 1;
pub(super) const LAYOUT_KEY: &[u8] = b"layout";

/// Written once, so that adding partitions to the copy topic moves no entry out of sight.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Layout {
    #[prost(uint32, tag = 1)]
    pub(super) format: u32,
    #[prost(string, tag = 2)]
    pub(super) group: String,
    #[prost(uint32, tag = 3)]
    pub(super) partitions: u32,
}

impl Layout {
    /// The partition of the copy that has all the records of a source partition.
    pub(super) fn home(&self, source: &TopicPartition) -> i32 {
        let spread = (xxh3_64(source.topic().as_bytes()) >> 32) + source.partition() as u64;
        (spread % u64::from(self.partitions.max(1))) as i32
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CopyRecord {
    /// A new owner announces its epoch. A parking of a lower epoch that lands after this does not count.
    Fence {
        partition: TopicPartition,
        epoch: u64,
    },
    /// This group has consumed this life of the partition's topic.
    Source {
        partition: TopicPartition,
        log: LogId,
        group: String,
    },
    /// Whoever has read the removed entries before this must scrub its disk. Kafka removes it a day after them.
    Erasure(TopicPartition),
    Entry {
        id: RecordId,
        epoch: u64,
        entry: Option<Box<CopiedEntry>>,
    },
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CopiedEntry {
    #[prost(message, optional, tag = 1)]
    pub(crate) state: Option<State>,
    #[prost(message, optional, tag = 2)]
    pub(crate) body: Option<Body>,
    /// Whether this is the write that parks the record, which the commit has not passed yet.
    #[prost(bool, tag = 3)]
    pub(crate) parked: bool,
}

impl CopyRecord {
    /// Makes every later owner take a higher epoch, and unlike a fence does no harm if it lands late. It is the
    /// tombstone of an entry that does not exist, which every version of Pawl reads that way, and which Kafka removes.
    pub(crate) fn reservation(partition: &TopicPartition, epoch: u64) -> Self {
        Self::Entry { id: RecordId::new(partition.clone(), 0, NonZeroU64::MIN), epoch, entry: None }
    }

    pub(crate) fn is_reservation(&self) -> bool {
        matches!(self, Self::Entry { id, epoch, entry: None } if *self == Self::reservation(id.source(), *epoch))
    }

    pub(crate) fn source(&self) -> &TopicPartition {
        match self {
            Self::Fence { partition, .. } | Self::Source { partition, .. } | Self::Erasure(partition) => {
                partition
            }
            Self::Entry { id, .. } => id.source(),
        }
    }

    pub(crate) fn key(&self) -> String {
        match self {
            Self::Fence { partition, .. } => format!("fence/{partition}"),
            Self::Source { partition, .. } => format!("source/{partition}"),
            Self::Erasure(partition) => format!("erasure/{partition}"),
            Self::Entry { id, epoch, .. } => format!("entry/{id}/{epoch}"),
        }
    }

    pub(crate) fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Fence { epoch, .. } => Some(epoch.to_string().into()),
            Self::Source { log, group, .. } => Some(format!("{:x} {group}", log.0).into()),
            Self::Erasure(_) => None,
            Self::Entry { entry, .. } => entry.as_ref().map(|entry| entry.encode_to_vec()),
        }
    }

    /// `Ok(None)` for a key of another kind, which a later version may add.
    pub(crate) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, Undecodable> {
        let record = if let Some(name) = key.strip_prefix(b"fence/") {
            Self::decode_fence(name, value)
        } else if let Some(name) = key.strip_prefix(b"source/") {
            Self::decode_source(name, value)
        } else if let Some(name) = key.strip_prefix(b"erasure/") {
            parse_partition(name).map(Self::Erasure)
        } else if let Some(name) = key.strip_prefix(b"entry/") {
            Self::decode_entry(name, value)
        } else {
            return Ok(None);
        };
        record.map(Some).ok_or(Undecodable)
    }

    fn decode_fence(name: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let partition = parse_partition(name)?;
        Some(Self::Fence { partition, epoch: parse_epoch(str::from_utf8(value.unwrap_or(b"0")).ok()?)? })
    }

    fn decode_source(name: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let (log, group) = str::from_utf8(value.unwrap_or(b"0 ")).ok()?.split_once(' ')?;
        let log = LogId(u128::from_str_radix(log, 16).ok()?);
        Some(Self::Source { partition: parse_partition(name)?, log, group: group.into() })
    }

    fn decode_entry(name: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let (id, epoch) = str::from_utf8(name).ok()?.split_once('/')?;
        let id: RecordId = id.parse().ok()?;
        let entry = value.map(CopiedEntry::decode).transpose().ok()?;
        if let Some(CopiedEntry { state, body, .. }) = &entry {
            // A replay finds its entry by the id that its record gives.
            (body.as_ref()?.original(&id, state.as_ref()?).id() == id).then_some(())?;
        }
        Some(Self::Entry { id, epoch: parse_epoch(epoch)?, entry: entry.map(Box::new) })
    }
}

#[derive(Debug)]
pub(crate) struct Undecodable;

fn parse_partition(name: &[u8]) -> Option<TopicPartition> {
    let (topic, partition) = str::from_utf8(name).ok()?.split_once(':')?;
    Some(TopicPartition::new(topic, partition.parse().ok()?))
}

/// Refuses an epoch above `i64::MAX`, so that later owners can add to it without an overflow.
fn parse_epoch(text: &str) -> Option<u64> {
    text.parse::<i64>().ok()?.try_into().ok()
}
