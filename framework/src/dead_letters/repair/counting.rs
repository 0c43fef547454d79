//! Counts entries in groups: from the running counts where those can answer, and otherwise by a scan.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::reading::{Direction, Effort, Selection};
use super::{Data, Filter};
use crate::dead_letters::Store;
use crate::dead_letters::counts::Sum;
use crate::dead_letters::format::{Stage, State};
use crate::{Error, RecordId, TopicPartition};

/// Values beyond this many are counted together.
const MAX_GROUPS: usize = 10_000;
/// Values are told apart by this many of their first bytes.
const MAX_VALUE_BYTES: usize = 256;

/// Asks for counts of dead letters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Count {
    /// Which.
    pub filter: Filter,
    /// What those of one group share.
    pub by: GroupBy,
}

impl Count {
    /// Counts what the filter matches.
    pub fn new(filter: Filter, by: GroupBy) -> Self {
        Self { filter, by }
    }
}

/// What dead letters are grouped by. As text it is `error`, `tenant`, `topic` or `header:NAME`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum GroupBy {
    /// The kind of their last error.
    #[default]
    Error,
    /// Their topic.
    Topic,
    /// The value of their last header of this name.
    Header(String),
    /// Their tenant. This also counts deferred records.
    Tenant,
}

impl FromStr for GroupBy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (word, name) = text.split_once(':').unwrap_or((text, ""));
        match (word.to_lowercase().as_str(), name) {
            ("error", "") => Ok(Self::Error),
            ("tenant", "") => Ok(Self::Tenant),
            ("topic", "") => Ok(Self::Topic),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.into())),
            _ => {
                Err(Error::config("dead letters are grouped by `error`, `tenant`, `topic` or `header:NAME`"))
            }
        }
    }
}

impl TryFrom<String> for GroupBy {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error => f.write_str("error"),
            Self::Tenant => f.write_str("tenant"),
            Self::Topic => f.write_str("topic"),
            Self::Header(name) => write!(f, "header:{name}"),
        }
    }
}

impl From<GroupBy> for String {
    fn from(by: GroupBy) -> Self {
        by.to_string()
    }
}

/// Counts of dead letters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// The groups, the largest first.
    pub groups: Vec<StatsGroup>,
}

/// The dead letters whose last errors are of one kind, or that share another [value](GroupBy).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StatsGroup {
    /// The error, with `#` for each word that holds a digit. [`Filter::kind`] takes it. Empty under other groupings.
    pub error: String,
    /// Under those, the tenant, the topic or the first 256 bytes of the header. `None` for records without that header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Data>,
    /// Whether it stands for all values beyond a worker's first 10,000.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub others: bool,
    /// How many are waiting.
    pub waiting: u64,
    /// How many are held.
    pub held: u64,
    /// How many are exhausted.
    pub exhausted: u64,
    /// How many are deferred, if those were asked for.
    #[serde(skip_serializing_if = "crate::status::is_zero")]
    pub deferred: u64,
    /// Their charge against `dead_letters.max_bytes`.
    pub bytes: u64,
}

impl Stats {
    /// The entries in all groups.
    pub fn total(&self) -> u64 {
        self.groups.iter().map(StatsGroup::total).sum()
    }
}

/// Adds up the groups that stand for the same, as from several workers.
impl FromIterator<StatsGroup> for Stats {
    fn from_iter<I: IntoIterator<Item = StatsGroup>>(groups: I) -> Self {
        let mut sums = Sums::default();
        for group in groups {
            sums.add(group);
        }
        let mut groups = Vec::from_iter(sums.0.into_values());
        groups.sort_by_key(|group| std::cmp::Reverse(group.total()));
        Self { groups }
    }
}

impl StatsGroup {
    /// The entries in any state.
    pub fn total(&self) -> u64 {
        self.waiting + self.held + self.exhausted + self.deferred
    }

    fn of(stage: Stage, sum: Sum) -> Self {
        let count = |wanted| if stage == wanted { sum.entries } else { 0 };
        let [waiting, held, exhausted, deferred] =
            [Stage::Waiting, Stage::Held, Stage::Exhausted, Stage::Deferred].map(count);
        Self { waiting, held, exhausted, deferred, bytes: sum.bytes, ..Self::default() }
    }

    fn name(&self) -> GroupName {
        (self.others, self.error.clone(), self.value.as_ref().map(|value| value.0.clone()))
    }
}

type GroupName = (bool, String, Option<Vec<u8>>);

#[derive(Default)]
struct Sums(BTreeMap<GroupName, StatsGroup>);

impl Sums {
    fn add(&mut self, group: StatsGroup) {
        let Some(sum) = self.0.get_mut(&group.name()) else {
            self.0.insert(group.name(), group);
            return;
        };
        sum.waiting += group.waiting;
        sum.held += group.held;
        sum.exhausted += group.exhausted;
        sum.deferred += group.deferred;
        sum.bytes += group.bytes;
    }

    fn add_within_limit(&mut self, group: StatsGroup) {
        let fits = self.0.len() < MAX_GROUPS || self.0.contains_key(&group.name());
        self.add(if fits { group } else { StatsGroup { value: None, others: true, ..group } });
    }
}

impl Store {
    pub(crate) async fn count(&self, Count { mut filter, by }: Count) -> Result<Stats, Error> {
        filter.deferred_too |= by == GroupBy::Tenant;
        let (mut sums, mut cursor) = (Sums::default(), None);
        loop {
            let by = by.clone();
            let count = move |selection: &Selection| selection.count_page(&by, cursor, sums);
            (sums, cursor) = self.select(filter.clone(), count).await?;
            if cursor.is_none() {
                return Ok(sums.0.into_values().collect());
            }
        }
    }
}

impl Selection {
    /// Adds a page of the entries for which the running counts cannot answer and, after the last, those counts.
    fn count_page(
        &self,
        by: &GroupBy,
        cursor: Option<RecordId>,
        mut sums: Sums,
    ) -> Result<(Sums, Option<RecordId>), Error> {
        let reads_bodies = matches!(by, GroupBy::Header(_));
        let is_counted = |partition: &TopicPartition| {
            matches!(by, GroupBy::Error | GroupBy::Topic)
                && self.filter.follows_groups()
                && self.scope.covers(partition)
        };
        let mut partitions = self.partitions();
        partitions.retain(|partition| !is_counted(partition));
        let mut effort = Effort::new(reads_bodies || self.filter.reads_many_bodies());
        for entry in self.candidates(partitions, Direction::Forward, cursor) {
            let (id, state) = entry?;
            if self.matches(&id, &state)? {
                sums.add_within_limit(self.group_of(by, &id, &state)?);
            }
            if effort.is_spent_after(&state) {
                return Ok((sums, Some(id)));
            }
        }
        let running = self.store.entries().counts.lock().clone();
        for (group, &sum) in running.groups() {
            if is_counted(&group.partition) && self.filter.admits_group(group) {
                let counts = StatsGroup::of(group.stage, sum);
                sums.add_within_limit(match by {
                    GroupBy::Error => StatsGroup { error: group.error.to_string(), ..counts },
                    _ => StatsGroup { value: Some(group.partition.topic().into()), ..counts },
                });
            }
        }
        Ok((sums, None))
    }

    fn group_of(&self, by: &GroupBy, id: &RecordId, state: &State) -> Result<StatsGroup, Error> {
        let (entries, mut group) = (self.store.entries(), StatsGroup::of(state.stage(), Sum::of(state)));
        match by {
            GroupBy::Error => group.error = entries.counts.lock().kind_of(&state.last_error).to_string(),
            GroupBy::Topic => group.value = Some(id.source().topic().into()),
            GroupBy::Tenant => {
                group.value = state.tenant.as_deref().filter(|name| !name.is_empty()).map(Into::into)
            }
            GroupBy::Header(name) => {
                let whole = entries.whole(id, state.clone())?;
                let value = whole.as_ref().and_then(|(_, body)| body.header(name));
                group.value = value.map(|value| value[..value.len().min(MAX_VALUE_BYTES)].into());
            }
        }
        Ok(group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_values_take_bounded_room_and_still_add_up() {
        let mut sums = Sums::default();
        for value in (0..MAX_GROUPS + 50).chain([7]) {
            sums.add_within_limit(StatsGroup {
                value: Some(value.to_string().into()),
                held: 1,
                ..StatsGroup::default()
            });
        }
        let stats = Stats::from_iter(sums.0.into_values());
        assert_eq!((stats.groups.len(), stats.total()), (MAX_GROUPS + 1, MAX_GROUPS as u64 + 51));
        assert_eq!((stats.groups[0].others, stats.groups[0].held), (true, 50));
        assert_eq!((stats.groups[1].value.clone(), stats.groups[1].held), (Some("7".into()), 2));
    }
}
