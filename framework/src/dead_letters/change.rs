//! The answer to a repair, for each entry.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::RecordId;

/// What a request did to one entry, or would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The entry.
    pub id: RecordId,
    /// What happened.
    #[serde(default)]
    pub outcome: Outcome,
    /// The handler's calls so far. More than this means that the replay has run.
    #[serde(default)]
    pub attempts: u32,
    /// When a scheduled entry is due.
    pub due_at: Option<Timestamp>,
    /// How many held records a discard lets go.
    #[serde(default)]
    pub releases: u64,
}

impl Change {
    pub(crate) fn new(id: RecordId, outcome: Outcome, attempts: u32) -> Self {
        Self { id, outcome, attempts, due_at: None, releases: 0 }
    }
}

/// What a request did to one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It will be replayed.
    Scheduled,
    /// It runs when the earlier records of its key have left.
    Held,
    /// It was removed.
    Discarded,
    /// It was added.
    Imported,
    /// Nothing: the store has it already.
    Present,
    /// Nothing: the store has no room for it.
    Full,
    /// Nothing: it is being replayed, and did not come back within a second. Ask again.
    Running,
    /// Nothing: it left the store, or the filter's state, meanwhile.
    Gone,
    /// Nothing: another worker has its partition, and with it that part of the topic copy.
    Elsewhere,
    /// An outcome of a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A time beyond the calendar's range stands at its edge.
pub(super) fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(if millis < 0 { Timestamp::MIN } else { Timestamp::MAX })
}
