//! What an operator asks of a store, and is told.
//!
//! The two may be of different releases. A request refuses unknown fields, so that none is silently ignored, and a
//! new one must be left out unless it is used. An answer passes over unknown fields, and may lack all but those that
//! say what it is about.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Correction, Data, Filter};
use crate::dead_letters::change::time;
use crate::dead_letters::format::{Stage, State};
use crate::{Error, RecordId};

/// A dead letter, without its value and headers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// The record's id.
    pub id: RecordId,
    /// The record's topic.
    pub topic: String,
    /// The record's partition.
    pub partition: i32,
    /// The record's offset.
    pub offset: i64,
    /// The record's key.
    pub key: Option<Data>,
    /// The record's tenant, if its worker had tenants. Records with none have the empty name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Where it stands.
    #[serde(default)]
    pub state: EntryState,
    /// Whether it is being replayed now.
    #[serde(default)]
    pub running: bool,
    /// How often the handler has been called for it.
    #[serde(default)]
    pub attempts: u32,
    /// How many of those calls were replays.
    #[serde(default)]
    pub replays: u32,
    /// Its last error. Empty for a record that was only held.
    #[serde(default)]
    pub error: String,
    /// When it entered the store.
    #[serde(default)]
    pub parked_at: Timestamp,
    /// When it last failed.
    pub failed_at: Option<Timestamp>,
    /// When it will be replayed, if it is waiting.
    pub due_at: Option<Timestamp>,
    /// When `dead_letters.publish_to` got it, since it was last exhausted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published_at: Option<Timestamp>,
    /// The first entry of its key, if it is held.
    pub behind: Option<RecordId>,
    /// Whether replays get an operator's value.
    #[serde(default)]
    pub corrected: bool,
    /// The stored record's size in bytes.
    #[serde(default)]
    pub size: u64,
}

impl Entry {
    pub(super) fn new(id: &RecordId, state: &State, key: Option<Vec<u8>>, behind: Option<RecordId>) -> Self {
        Self {
            id: id.clone(),
            topic: id.source().topic().into(),
            partition: id.source().partition(),
            offset: id.offset(),
            key: key.map(Data),
            tenant: state.tenant.clone(),
            state: state.stage().into(),
            running: state.out,
            attempts: state.calls,
            replays: state.replays,
            error: state.last_error.clone(),
            parked_at: time(state.parked_at),
            failed_at: state.failed_at.map(time),
            due_at: (state.stage() == Stage::Waiting).then(|| time(state.due_at)),
            published_at: state.published_at.map(time),
            behind,
            corrected: state.corrected,
            size: state.size,
        }
    }
}

/// Where a dead letter stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryState {
    /// A replay is scheduled.
    Waiting,
    /// It is behind an earlier record of its key.
    Held,
    /// Only an operator moves it.
    Exhausted,
    /// It is in its tenant's backlog, and is no dead letter.
    Deferred = 4,
    /// A state of a later release.
    #[default]
    #[serde(other)]
    Unknown = 3,
}

impl std::fmt::Display for EntryState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl From<Stage> for EntryState {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Waiting => Self::Waiting,
            Stage::Held => Self::Held,
            Stage::Exhausted => Self::Exhausted,
            Stage::Deferred => Self::Deferred,
        }
    }
}

impl EntryState {
    pub(super) fn stage(self) -> Result<Stage, Error> {
        match self {
            Self::Waiting => Ok(Stage::Waiting),
            Self::Held => Ok(Stage::Held),
            Self::Exhausted => Ok(Stage::Exhausted),
            Self::Deferred => Ok(Stage::Deferred),
            Self::Unknown => {
                Err(Error::config("`state` must be `waiting`, `held`, `exhausted` or `deferred`"))
            }
        }
    }
}

/// One part of a long answer. A page may be short, or empty, and still not be the last.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// What it holds.
    #[serde(default = "Vec::new")]
    pub items: Vec<T>,
    /// The `cursor` for the next page, unless this is the last.
    pub next: Option<RecordId>,
}

/// What has become of some entries. Those that are in no list have succeeded, unless they were discarded long ago.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Found {
    /// Those that are still here.
    pub entries: Vec<Entry>,
    /// Those whose partition, and its part of the topic copy, another worker has.
    pub elsewhere: Vec<RecordId>,
    /// Those that were discarded. A worker remembers its last 100,000 discards, until it ends.
    pub discarded: Vec<RecordId>,
}

/// Schedules a page of dead letters for a replay.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Replay {
    /// Which.
    pub filter: Filter,
    /// The last page's `next`.
    pub cursor: Option<RecordId>,
    /// Changes nothing, and tells what would happen.
    pub dry_run: bool,
    /// Spaces their due times, to this many a second.
    pub rate: Option<f64>,
    /// The due time of the last page's last entry, from which `rate` goes on.
    pub after: Option<Timestamp>,
    /// A value for replays to get instead of the original, which is kept. The filter must name one id.
    pub correction: Option<Correction>,
}

impl Replay {
    /// Replays what the filter matches, at once and as it is.
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    pub(crate) fn check_rate(&self) -> Result<(), Error> {
        const ONE_A_DAY: f64 = 1.0 / 86_400.0;
        if self.rate.is_some_and(|rate| !(ONE_A_DAY..=f64::MAX).contains(&rate)) {
            return Err(Error::config(
                "the rate must be a number of records a second, and at least one a day",
            ));
        }
        Ok(())
    }
}

/// Removes a page of dead letters for good. Their bytes stay in the store's files until a [`Scrub`](super::Scrub).
///
/// Pages run from the last entry to the first, so that no held record is released only to be discarded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Discard {
    /// Which.
    pub filter: Filter,
    /// The last page's `next`.
    pub cursor: Option<RecordId>,
    /// Changes nothing, and tells what would happen.
    pub dry_run: bool,
}

impl Discard {
    /// Discards what the filter matches.
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }
}
