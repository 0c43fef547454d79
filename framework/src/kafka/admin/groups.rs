use std::fmt;
use std::ops::Range;

use super::topics::ByPartition;
use super::{Admin, requests};
use crate::Error;

impl Admin {
    /// Every consumer group that this user may see, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupSummary>, Error> {
        let mut groups = self.ask("list the groups", requests::list_groups).await?;
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }

    /// A group's members, and its progress on every topic that it has committed on or been assigned.
    pub async fn describe_group(&self, name: &str) -> Result<Group, Error> {
        check_group_name(name)?;
        let doing = format!("read the group {name}");
        let mut group = self.ask(&doing, |client| requests::describe_group(client, name, None)).await?;
        let commits = self.ask(&doing, |client| requests::commits(client, name, None)).await?;

        let mut partitions = Partitions::default();
        for commit in commits.into_iter().filter(|commit| commit.offset >= 0) {
            let partition = partitions.get(&commit.topic, commit.partition);
            partition.committed = Some(commit.offset);
            partition.metadata = commit.metadata;
        }
        group.members.sort_by(|a, b| a.id.cmp(&b.id));
        for member in &mut group.members {
            member.assignment.sort();
            for (topic, partition) in &member.assignment {
                partitions.get(topic, *partition).member = Some(member.id.clone());
            }
        }
        // The ends are read after the commits, so that no commit seems to be past its end.
        let names: Vec<_> = partitions.0.keys().map(|(topic, _)| topic.clone()).collect();
        let topics = self.existing_topics(&names).await?;
        for ((topic, partition), offsets) in self.offset_ranges(&topics).await? {
            partitions.get(&topic, partition).offsets = Some(offsets);
        }
        group.partitions = partitions.0.into_values().collect();
        Ok(group)
    }

    /// Deletes a group with its commits. Kafka refuses while the group has members.
    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        check_group_name(name)?;
        self.change(&format!("delete the group {name}"), |client| requests::delete_group(client, name)).await
    }
}

/// The protocol gives a name's length in 15 bits.
fn check_group_name(name: &str) -> Result<(), Error> {
    match name.len() {
        1..=32_767 => Ok(()),
        _ => Err(Error::config("a group's name has from 1 to 32,767 bytes")),
    }
}

#[derive(Default)]
struct Partitions(ByPartition<GroupPartition>);

impl Partitions {
    fn get(&mut self, topic: &str, partition: i32) -> &mut GroupPartition {
        self.0.entry((topic.to_owned(), partition)).or_insert_with(|| GroupPartition {
            topic: topic.to_owned(),
            partition,
            committed: None,
            metadata: Vec::new(),
            offsets: None,
            member: None,
        })
    }
}

/// One line of [`Admin::list_groups`].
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
