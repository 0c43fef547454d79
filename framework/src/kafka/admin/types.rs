//! Topics and groups, as requests take them and answers give them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

use crate::model::LogId;
use crate::{Error, ErrorKind};

/// A topic to be created.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    pub(super) name: String,
    pub(super) partitions: u32,
    pub(super) replication: Option<u16>,
    pub(super) configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// A topic with the cluster's default replication and settings.
    pub fn new(name: impl Into<String>, partitions: u32) -> Self {
        Self { name: name.into(), partitions, replication: None, configs: BTreeMap::new() }
    }

    /// Sets how many brokers keep a copy of each partition.
    pub fn replication(self, copies: u16) -> Self {
        Self { replication: Some(copies), ..self }
    }

    /// Sets one of Kafka's topic settings, such as `cleanup.policy`.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(name.into(), value.into());
        self
    }
}

/// A topic and its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Tells it from an earlier topic of that name. Brokers older than Kafka 2.8 give none.
    pub id: Option<TopicId>,
    /// Whether Kafka keeps it for its own use.
    pub internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<Partition>,
}

impl Topic {
    pub(crate) fn log(&self) -> LogId {
        self.id.map_or_else(LogId::default, |id| LogId(id.as_u128()))
    }

    pub(super) fn check_has(&self, partition: i32) -> Result<(), Error> {
        if self.partitions.iter().any(|existing| existing.id == partition) {
            return Ok(());
        }
        let (name, last) = (&self.name, self.partitions.len().saturating_sub(1));
        Err(Error::new(
            ErrorKind::NotFound,
            format!("the topic {name} has partitions 0 to {last}, not {partition}"),
        ))
    }
}

/// Which brokers keep a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// Its number.
    pub id: i32,
    /// The broker that leads it, unless it is offline.
    pub leader: Option<i32>,
    /// The brokers that keep a copy.
    pub replicas: Vec<i32>,
    /// Those whose copy is up to date.
    pub in_sync: Vec<i32>,
}

/// All that [`Admin::describe_topic`](super::Admin::describe_topic) finds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDetails {
    /// The topic and its partitions.
    pub topic: Topic,
    /// From the first offset to the end, for each partition that has a leader.
    pub offsets: BTreeMap<i32, Range<i64>>,
    /// Every setting, by name.
    pub configs: BTreeMap<String, TopicConfig>,
}

/// One setting of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicConfig {
    /// The value in force.
    pub value: String,
    /// Whether it comes from the broker's settings or Kafka's defaults, and not from the topic's own.
    pub inherited: bool,
}

/// The id that a topic gets when it is created. It prints as Kafka's own tools print it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicId(u128);

impl TopicId {
    /// The id as a number, which is never 0.
    pub fn as_u128(self) -> u128 {
        self.0
    }

    pub(super) fn from_halves(high: i64, low: i64) -> Option<Self> {
        let id = u128::from(high.cast_unsigned()) << 64 | u128::from(low.cast_unsigned());
        (id != 0).then_some(Self(id))
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE64_URL_SAFE_NO_PAD.encode(self.0.to_be_bytes()))
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TopicId({self})")
    }
}

/// One line of [`Admin::list_groups`](super::Admin::list_groups).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Its name.
    pub name: String,
    /// What it is doing.
    pub state: GroupState,
}

/// A consumer group and its progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Its name.
    pub name: String,
    /// What it is doing.
    pub state: GroupState,
    /// Its members, by id.
    pub members: Vec<Member>,
    /// The partitions of its topics, in order.
    pub partitions: Vec<GroupPartition>,
}

impl Group {
    /// The sum of [`GroupPartition::lag`], over the partitions for which it is known.
    pub fn lag(&self) -> u64 {
        self.partitions.iter().filter_map(GroupPartition::lag).sum()
    }
}

/// What a group is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// Its members are dividing the partitions.
    Rebalancing,
    /// Each member has its share.
    Stable,
    /// The broker did not say, or named a state that librdkafka does not know.
    Unknown,
}

impl fmt::Display for GroupState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Empty => "empty",
            Self::Rebalancing => "rebalancing",
            Self::Stable => "stable",
            Self::Unknown => "unknown",
        })
    }
}

/// One consumer in a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The id that it has while it stays in the group.
    pub id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The address that it connects from.
    pub host: String,
    /// The topic and number of each partition that it owns, in order.
    pub assignment: Vec<(String, i32)>,
}

/// A group's progress on one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupPartition {
    /// The topic.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The first offset that the group has not finished, if it has committed.
    pub committed: Option<i64>,
    /// What came with the commit. A Pawl worker keeps its completion map here.
    pub metadata: Vec<u8>,
    /// From the partition's first offset to its end, unless it is offline or gone.
    pub offsets: Option<Range<i64>>,
    /// The id of the member that owns it.
    pub member: Option<String>,
}

impl GroupPartition {
    /// The offsets from the commit to the end, as Kafka's own tools count them. Unknown without a commit.
    pub fn lag(&self) -> Option<u64> {
        Some(self.offsets.as_ref()?.end.saturating_sub(self.committed?).max(0).cast_unsigned())
    }
}
