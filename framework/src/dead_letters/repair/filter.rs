use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::letter::MAX_ERROR_BYTES;
use super::{Data, EntryState, check_page};
use crate::dead_letters::counts::{Group, error_kind};
use crate::dead_letters::format::{Body, Stage, State};
use crate::model::tenant_name;
use crate::{Error, RecordId, TopicPartition};

/// Chooses dead letters: those that meet every condition that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Filter {
    /// Any of these.
    pub ids: BTreeSet<RecordId>,
    /// Of this topic.
    pub topic: Option<String>,
    /// Of this partition.
    pub partition: Option<i32>,
    /// At this offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
    /// With this key.
    pub key: Option<Data>,
    /// With a key that starts with these bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_prefix: Option<Data>,
    /// With each of these values in its last header of that name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Data>,
    /// With a later record of the same key held behind it. Discarding these keeps only the newest of each key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    /// Of this tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// In this state.
    pub state: Option<EntryState>,
    /// Takes in deferred records. Without this only their state or their ids match them, since they are no dead letters.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deferred_too: bool,
    /// With this text, in any letter case, in the last error or in its kind.
    pub error: Option<String>,
    /// Of exactly this kind of error, as [`StatsGroup::error`](super::StatsGroup::error) gives it.
    pub kind: Option<String>,
    /// Parked at this time or later.
    pub since: Option<Timestamp>,
    /// Parked before this time.
    pub until: Option<Timestamp>,
    /// Allows a change with no condition, which is otherwise taken for a mistake.
    pub all: bool,
}

impl Filter {
    /// Every dead letter.
    pub fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    /// These dead letters. With no ids, a change is refused.
    pub fn ids(ids: impl IntoIterator<Item = RecordId>) -> Self {
        Self { ids: ids.into_iter().collect(), ..Self::default() }
    }

    /// Whether it has no condition. An empty `error` or `key_prefix` is none, since every error or key has it.
    pub fn is_empty(&self) -> bool {
        let error = self.error.clone().filter(|text| text.trim().is_empty());
        let key_prefix = self.key_prefix.clone().filter(|prefix| prefix.0.is_empty());
        *self == Self { all: self.all, deferred_too: self.deferred_too, error, key_prefix, ..Self::default() }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        check_page(self.ids.len(), "ids")?;
        check_page(self.headers.len(), "headers")?;
        self.state.map(EntryState::stage).transpose()?;
        let mut texts = [&self.topic, &self.tenant, &self.error, &self.kind].into_iter().flatten();
        if texts.any(|text| text.len() > MAX_ERROR_BYTES) {
            return Err(Error::config(
                "a filter's topic, tenant, error or kind is longer than 16 KiB; shorten it",
            ));
        }
        Ok(())
    }

    pub(super) fn check_for_change(&self) -> Result<(), Error> {
        self.check()?;
        if self.is_empty() && !self.all {
            return Err(Error::config("the filter has no condition; set `all` to change every dead letter"));
        }
        Ok(())
    }

    /// Whether the running counts can answer for it.
    pub(super) fn follows_groups(&self) -> bool {
        self.ids.is_empty()
            && self.offset.is_none()
            && self.key.is_none()
            && self.tenant.is_none()
            && !self.reads_many_bodies()
            && self.error.is_none()
            && self.since.is_none()
            && self.until.is_none()
    }

    /// A whole key is found by its hash, and so needs only the bodies that match.
    pub(super) fn reads_many_bodies(&self) -> bool {
        self.key_prefix.is_some() || !self.headers.is_empty() || self.superseded
    }

    pub(super) fn admits_body(&self, body: &Body) -> bool {
        let key = body.key.as_ref();
        self.key.as_ref().is_none_or(|wanted| key == Some(&wanted.0))
            && self.key_prefix.as_ref().is_none_or(|prefix| key.is_some_and(|key| key.starts_with(&prefix.0)))
            && self.headers.iter().all(|(name, value)| body.header(name) == Some(&value.0))
    }

    pub(super) fn admits_group(&self, group: &Group) -> bool {
        self.admits_partition(&group.partition)
            && self.admits_stage(group.stage)
            && self.kind.as_deref().is_none_or(|kind| *kind == *group.error)
    }

    /// Checks all but the kind, which the running counts decide, and what takes the body.
    pub(super) fn admits(&self, id: &RecordId, state: &State) -> bool {
        let holds = |text: &str, part: &str| text.to_lowercase().contains(&part.to_lowercase());
        (self.ids.is_empty() || self.ids.contains(id))
            && self.admits_partition(id.source())
            && self.offset.is_none_or(|offset| offset == id.offset())
            && self.admits_stage(state.stage())
            && self.tenant.as_ref().is_none_or(|name| tenant_name(name.as_bytes()) == state.tenant())
            && self.key.as_ref().is_none_or(|key| state.key_hash == Some(xxh3_64(&key.0)))
            && self.since.is_none_or(|since| state.parked_at >= since.as_millisecond())
            && self.until.is_none_or(|until| state.parked_at < until.as_millisecond())
            && self.error.as_deref().is_none_or(|part| {
                holds(&state.last_error, part)
                    || part.contains('#') && holds(&error_kind(&state.last_error), part)
            })
    }

    /// Whether any entry of the partition can match.
    pub(super) fn touches(&self, source: &TopicPartition) -> bool {
        self.admits_partition(source)
            && (self.ids.is_empty() || self.ids.iter().any(|id| id.source() == source))
    }

    fn admits_stage(&self, stage: Stage) -> bool {
        let is_in_sight = stage != Stage::Deferred || self.deferred_too || !self.ids.is_empty();
        self.state.map_or(is_in_sight, |wanted| wanted == stage.into())
    }

    fn admits_partition(&self, source: &TopicPartition) -> bool {
        self.topic.as_deref().is_none_or(|topic| topic == source.topic())
            && self.partition.is_none_or(|partition| partition == source.partition())
    }
}
