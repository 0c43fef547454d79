use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use super::call::Place;
use super::topics::ByPartition;
use super::{Admin, Topic, is_not_found, requests};
use crate::{Error, ErrorKind};

impl Admin {
    /// Works out what a reset would do, and changes nothing. It is refused while the group has members.
    pub async fn plan_reset(&self, group: &str, reset: &Reset) -> Result<ResetPlan, Error> {
        let refused = |kind, why: String| Error::new(kind, format!("cannot reset the group {group}: {why}"));
        let commits = self.commits_of_idle_group(group, reset.create_group).await?;
        let topics = self.topics_to_reset(reset, &commits).await?;
        if topics.is_empty() {
            return Err(refused(ErrorKind::Config, "it has no commits, so name a topic".into()));
        }
        let at_time = self.offsets_if_time(&topics, reset.to).await?;
        let ranges = self.offset_ranges(&topics).await?;

        let mut moves = Vec::new();
        for topic in &topics {
            reset.partitions.iter().try_for_each(|&partition| topic.check_has(partition))?;
            let all = topic.partitions.iter().map(|partition| partition.id);
            for partition in all.filter(|id| reset.partitions.is_empty() || reset.partitions.contains(id)) {
                let key = (topic.name.clone(), partition);
                let lacks = |what| format!("partition {partition} of the topic {} has no {what}", topic.name);
                let range = ranges.get(&key).ok_or_else(|| refused(ErrorKind::Kafka, lacks("leader")))?;
                let from = commits.get(&key).copied();
                let to = reset.to.offset_in(range, at_time.get(&key).copied(), from);
                let to = to.ok_or_else(|| refused(ErrorKind::NotFound, lacks("commit to shift")))?;
                moves.push(Move { topic: key.0, partition, from, to });
            }
        }
        Ok(ResetPlan { group: group.to_owned(), moves })
    }

    /// Commits the planned offsets, which also clears their completion maps. Kafka refuses if a member has joined.
    pub async fn apply_reset(&self, plan: &ResetPlan) -> Result<(), Error> {
        let places: Vec<_> =
            plan.moves.iter().map(|one| Place::new(&one.topic, one.partition, one.to)).collect();
        let doing = format!("reset the group {}", plan.group);
        self.change(&doing, |client| requests::commit(client, &plan.group, &places)).await
    }

    /// Where a position lies in every partition of these topics. A shift counts from the end.
    pub(crate) async fn offsets_of(
        &self,
        topics: &[Topic],
        position: Position,
    ) -> Result<ByPartition<i64>, Error> {
        let at_time = self.offsets_if_time(topics, position).await?;
        let ranges = self.offset_ranges(topics).await?;
        let keys = topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|partition| (topic.name.clone(), partition.id)));
        keys.map(|key| {
            let offset = ranges
                .get(&key)
                .and_then(|range| position.offset_in(range, at_time.get(&key).copied(), Some(range.end)));
            let no_leader =
                || format!("partition {} of the topic {} has no leader; try again once it has", key.1, key.0);
            let offset = offset.ok_or_else(|| Error::new(ErrorKind::Kafka, no_leader()))?;
            Ok((key, offset))
        })
        .collect()
    }

    async fn offsets_if_time(&self, topics: &[Topic], position: Position) -> Result<ByPartition<i64>, Error> {
        match position {
            Position::Time(time) => self.offsets_at(topics, millis(time)).await,
            _ => Ok(ByPartition::new()),
        }
    }

    async fn commits_of_idle_group(&self, name: &str, may_be_new: bool) -> Result<ByPartition<i64>, Error> {
        let group = match self.describe_group(name).await {
            missing if may_be_new && is_not_found(&missing) => return Ok(ByPartition::new()),
            group => group?,
        };
        if !group.members.is_empty() {
            let message = format!("cannot reset the group {name}: it has members; stop its workers first");
            return Err(Error::new(ErrorKind::Kafka, message));
        }
        let committed = group.partitions.into_iter();
        Ok(committed.filter_map(|one| Some(((one.topic, one.partition), one.committed?))).collect())
    }

    async fn topics_to_reset(&self, reset: &Reset, commits: &ByPartition<i64>) -> Result<Vec<Topic>, Error> {
        if reset.topics.is_empty() {
            self.existing_topics(&Vec::from_iter(commits.keys().map(|(topic, _)| topic.clone()))).await
        } else {
            self.topics(&Vec::from_iter(&reset.topics)).await
        }
    }
}

/// Kafka has no time before 1970, and takes negative ones for codes.
fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_millis().try_into().unwrap_or(i64::MAX))
}

/// Where to move a group's commits, for [`Admin::plan_reset`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Reset {
    to: Position,
    topics: BTreeSet<String>,
    partitions: BTreeSet<i32>,
    create_group: bool,
}

impl Reset {
    /// Moves every partition of every topic on which the group has committed.
    pub fn to(position: Position) -> Self {
        Self { to: position, topics: BTreeSet::new(), partitions: BTreeSet::new(), create_group: false }
    }

    /// Moves these topics instead.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.topics.extend(topics.into_iter().map(Into::into));
        self
    }

    /// Moves only these partitions of each topic.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = i32>) -> Self {
        self.partitions.extend(partitions);
        self
    }

    /// Allows a group that does not exist yet, to choose where its first worker starts.
    pub fn create_group(self, create: bool) -> Self {
        Self { create_group: create, ..self }
    }
}

/// A place in each partition. One outside a partition counts as its nearer end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that Kafka still has.
    Earliest,
    /// The end, which skips every record so far.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record whose timestamp is at or after this time, or else the end.
    Time(SystemTime),
    /// This many offsets on from the commit, or back if negative.
    Shift(i64),
}

impl Position {
    /// `at_time` is the broker's answer for a time. `None` for a shift with nothing to count from.
    fn offset_in(self, range: &Range<i64>, at_time: Option<i64>, shift_from: Option<i64>) -> Option<i64> {
        let offset = match self {
            Self::Earliest => range.start,
            Self::Latest => range.end,
            Self::Offset(offset) => offset,
            Self::Time(_) => at_time.filter(|&found| found >= 0).unwrap_or(range.end),
            Self::Shift(by) => shift_from?.saturating_add(by),
        };
        Some(offset.min(range.end).max(range.start))
    }
}

/// What a reset would do, for [`Admin::apply_reset`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResetPlan {
    /// The group.
    pub group: String,
    /// One for each partition, in order.
    pub moves: Vec<Move>,
}

/// The change to one partition's commit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// The topic.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The commit now, if there is one.
    pub from: Option<i64>,
    /// The commit afterwards.
    pub to: i64,
}
