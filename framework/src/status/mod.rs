//! What a running worker tells of itself.
//!
//! The reader may be of another release than the worker. So in JSON, a field may be missing unless it says what its
//! object is about, and unknown fields and states are no error.

mod condition;
mod tenants;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::condition::{Condition, ConditionKind};
pub use self::tenants::{TenantState, TenantStatus, Tenants};

/// A worker at one moment. See [`Handle::status`](crate::Handle::status).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// The consumer group.
    pub group: String,
    /// How it fares, in a word and a sentence.
    pub condition: Condition,
    /// The unfinished records, here and in Kafka, that nothing but a lack of time keeps from running.
    ///
    /// Unlike the lag, it leaves out what has finished behind a slow record, and what waits for a retry, a breaker, a stuck
    /// record or an operator.
    pub runnable_records: u64,
    /// Whether it has been behind for some time, for a reason that sharing its partitions with another worker would mend.
    pub more_workers_would_help: bool,
    /// Whether an operator has paused it.
    pub paused: bool,
    /// Whether it is draining in order to stop.
    pub stopping: bool,
    /// Whether the circuit breaker is open.
    pub outage: bool,
    /// Whether records run alone, in search of one that kills the process.
    pub isolating: bool,
    /// Whether the last commit failed.
    pub commits_failing: bool,
    /// Whether a record waits for room in the dead-letter store.
    pub store_full: bool,
    /// The most calls that may run at once.
    pub concurrency: usize,
    /// With `adaptive.enabled`, how many of those may now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptive_limit: Option<usize>,
    /// The most records that may start in a second.
    pub rate_limit: Option<f64>,
    /// The calls that are running.
    pub running: usize,
    /// The records that have been read and are not finished.
    pub buffered_records: usize,
    /// Their charge against `max_buffered_bytes`.
    pub buffered_bytes: usize,
    /// What has happened since it started.
    pub counts: Counts,
    /// What its store holds.
    pub dead_letters: DeadLetterCounts,
    /// The partitions that it owns, in order.
    pub partitions: Vec<PartitionStatus>,
    /// Its tenants, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenants: Option<Tenants>,
}

impl Status {
    /// The topics of its partitions.
    pub(crate) fn topics(&self) -> Vec<String> {
        self.partitions.chunk_by(|a, b| a.topic == b.topic).map(|same| same[0].topic.clone()).collect()
    }
}

/// What has happened since a worker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Counts {
    /// Records read that needed handling.
    pub received: u64,
    /// Records that succeeded without ever being stored.
    pub succeeded: u64,
    /// Failed calls that were to be retried from memory.
    pub retried: u64,
    /// Records that failed and were stored.
    pub parked: u64,
    /// Records stored behind a dead letter of their key.
    pub held: u64,
    /// Records stored with no failure: a tenant's backlog, and those that the handler put off for long.
    #[serde(skip_serializing_if = "is_zero")]
    pub deferred: u64,
    /// Records that succeeded and left a tenant's backlog.
    #[serde(skip_serializing_if = "is_zero")]
    pub deferred_succeeded: u64,
    /// Other entries that succeeded and left the store.
    pub replayed: u64,
    /// Replays that failed.
    pub replays_failed: u64,
    /// Times that an entry was left to an operator.
    pub exhausted: u64,
    /// Offsets that retention deleted before they were read.
    pub missed: u64,
    /// Commits that the broker accepted.
    pub commits: u64,
    /// Commits that it refused or never answered.
    pub commits_failed: u64,
    /// Assignments and revocations.
    pub rebalances: u64,
}

/// The entries in a dead-letter store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeadLetterCounts {
    /// A replay is scheduled.
    pub waiting: u64,
    /// Behind an earlier record of their key.
    pub held: u64,
    /// Only an operator moves them.
    pub exhausted: u64,
    /// In tenants' backlogs. These are no dead letters.
    #[serde(skip_serializing_if = "is_zero")]
    pub deferred: u64,
    /// The charge of them all against `dead_letters.max_bytes`.
    pub bytes: u64,
}

impl DeadLetterCounts {
    /// The dead letters in any state, which leaves out what is deferred.
    pub fn total(&self) -> u64 {
        self.waiting + self.held + self.exhausted
    }
}

/// One partition that a worker owns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// What the worker does with it.
    #[serde(default)]
    pub state: PartitionState,
    /// The offset that the group has for it.
    pub committed: Option<i64>,
    /// Its first offset, as last seen.
    pub start: Option<i64>,
    /// Its end offset, as last seen. The worker asks every few seconds, even if it does not fetch.
    pub end: Option<i64>,
    /// The record that holds its commit back.
    pub oldest: Option<Unfinished>,
}

impl PartitionStatus {
    /// The offsets between the commit and the end. Those that retention has deleted do not count.
    pub fn lag(&self) -> Option<u64> {
        let from = self.committed.or(self.oldest.as_ref().map(|oldest| oldest.offset)).max(self.start)?;
        Some((self.end? - from).max(0) as u64)
    }
}

/// What a worker does with a partition that it owns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PartitionState {
    /// It loads the partition's dead letters.
    Restoring,
    /// It handles records.
    Active,
    /// The circuit breaker lets only probes through.
    Tripped,
    /// It finishes what has started, to hand the partition over.
    Draining,
    /// A state of a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A record that has been read and is not finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// Its offset.
    pub offset: i64,
    /// How long ago it was read.
    #[serde(default)]
    pub age: Duration,
    /// How many calls for it have failed.
    #[serde(default)]
    pub attempts: u32,
    /// The last one's error.
    pub error: Option<String>,
    /// Whether its own calls have hung or failed for long. A record that is old only from waiting its turn is not stuck.
    #[serde(default)]
    pub stuck: bool,
}

/// What only tenants bring is left out of the JSON without them.
pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}
