use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::Xxh3Default;

use crate::model::check_topic_name;

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    topic: Arc<str>,
    partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.topic, self.partition)
    }
}

/// Names a record, and its dead letter if it is parked.
///
/// It reads `topic:partition:offset:digest`, as in `orders:3:1042:9f2c1a7b5e0d4c68`. The digest covers the
/// timestamp, key and value, so records at one offset of a topic that was re-created have different ids.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId {
    source: TopicPartition,
    offset: i64,
    digest: NonZeroU64,
}

impl RecordId {
    /// The record's topic and partition.
    pub fn source(&self) -> &TopicPartition {
        &self.source
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    pub(crate) fn new(source: TopicPartition, offset: i64, digest: NonZeroU64) -> Self {
        Self { source, offset, digest }
    }

    pub(crate) fn digest(&self) -> NonZeroU64 {
        self.digest
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{:016x}", self.source, self.offset, self.digest)
    }
}

impl fmt::Debug for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text is not a [`RecordId`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("an id reads topic:partition:offset:digest, as in orders:3:1042:9f2c1a7b5e0d4c68")]
#[non_exhaustive]
pub struct ParseRecordIdError;

impl FromStr for RecordId {
    type Err = ParseRecordIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [topic, partition, offset, digest] = text.trim().splitn(4, ':').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            check_topic_name(topic).ok()?;
            let partition = partition.parse().ok().filter(|&partition| partition >= 0)?;
            let offset = offset.parse().ok().filter(|&offset| offset >= 0)?;
            let digest = u64::from_str_radix(digest, 16).ok().filter(|_| digest.len() == 16)?;
            Some(Self::new(TopicPartition::new(topic, partition), offset, NonZeroU64::new(digest)?))
        };
        parse().ok_or(ParseRecordIdError)
    }
}

impl Serialize for RecordId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RecordId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Stored ids depend on this function: it must never change.
pub(super) fn digest(timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> NonZeroU64 {
    let mut hasher = Xxh3Default::new();
    hasher.update(&timestamp.to_be_bytes());
    for field in [key, value] {
        hasher.update(&field.map_or(-1, |bytes| bytes.len() as i64).to_be_bytes());
        hasher.update(field.unwrap_or_default());
    }
    NonZeroU64::new(hasher.digest()).unwrap_or(NonZeroU64::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    #[test]
    fn an_id_survives_its_text() {
        let id = Record::builder("a.b-c").partition(3).offset(1042).key("k").value("v").build().id();
        assert_eq!(id.to_string().parse::<RecordId>().unwrap(), id);
        assert_eq!(id.to_string().len(), "a.b-c:3:1042:".len() + 16);
    }

    #[test]
    fn text_that_is_cut_short_or_out_of_range_is_no_id() {
        for text in [
            "",
            "orders",
            "orders:3:1042",
            "orders:3:1042:9f2c",
            "orders:-1:0:9f2c1a7b5e0d4c68",
            "a b:0:0:9f2c1a7b5e0d4c68",
        ] {
            assert!(text.parse::<RecordId>().is_err(), "{text}");
        }
    }
}
