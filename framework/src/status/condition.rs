//! How a worker fares, in a word and a sentence.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most urgent thing that is true of a worker. The command, the page, the probes and a metric all show this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Condition {
    /// For programs.
    pub kind: ConditionKind,
    /// For people. It may name a record's position and a tenant, but holds no handler's error and no record's contents.
    pub message: String,
}

impl Condition {
    pub(crate) fn new(kind: ConditionKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)
    }
}

/// The kinds of [`Condition`], the most urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConditionKind {
    /// It finishes the calls that have started, and commits.
    Stopping,
    /// Kafka has not answered for some seconds.
    KafkaUnreachable,
    /// A record waits for room in the dead-letter store.
    StoreFull,
    /// Kafka refuses its commits, or leaves them unanswered.
    CommitsFailing,
    /// It connects, joins or rejoins its group, or loads the dead letters of new partitions.
    Starting,
    /// An operator has paused it.
    Paused,
    /// A circuit breaker is open: that of a partition, or those of all tenants.
    Outage,
    /// Records run alone, in search of one that kills the process.
    Isolating,
    /// The group has given it no partition.
    NoPartitions,
    /// The calls of some tenants fail or hang.
    TenantOutage,
    /// One record hangs or keeps failing, and holds its partition's commit back.
    StuckRecord,
    /// A producer's transaction stays open, and no record behind it can be read.
    OpenTransaction,
    /// Records wait for earlier ones of their key, while calls are free.
    HotKey,
    /// It has a backlog that does not shrink.
    FallingBehind,
    /// It has a backlog that is new, or shrinks.
    CatchingUp,
    /// What waits to run is less than five seconds of work.
    KeepingUp,
    /// The worker is of another release, which gives no condition or a new kind.
    #[default]
    #[serde(other)]
    Unknown,
}

impl ConditionKind {
    pub(crate) const ALL: [Self; 16] = [
        Self::Stopping,
        Self::KafkaUnreachable,
        Self::StoreFull,
        Self::CommitsFailing,
        Self::Starting,
        Self::Paused,
        Self::Outage,
        Self::Isolating,
        Self::NoPartitions,
        Self::TenantOutage,
        Self::StuckRecord,
        Self::OpenTransaction,
        Self::HotKey,
        Self::FallingBehind,
        Self::CatchingUp,
        Self::KeepingUp,
    ];

    /// Whether `/readyz` answers 200. A pause is no fault, and nor is a backlog.
    pub fn is_ready(self) -> bool {
        use ConditionKind::{CommitsFailing, KafkaUnreachable, Outage, Starting, Stopping, StoreFull};
        !matches!(self, Stopping | KafkaUnreachable | StoreFull | CommitsFailing | Starting | Outage)
    }
}

impl fmt::Display for ConditionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
