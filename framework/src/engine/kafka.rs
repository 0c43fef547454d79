//! What Kafka tells the session.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::model::{Commit, CommitOutcome, Error, LogId, Record, TopicPartition};

/// The most records in one read.
pub(crate) const MAX_READ: usize = 256;

#[derive(Debug)]
pub(crate) enum Fetched {
    Record(Record),
    /// The reader has caught up, at this offset.
    End(i64),
    /// Retention deleted these offsets before they were read.
    Missed(Range<i64>),
    /// librdkafka may skip what it cannot read, so nothing after this may count.
    Unreadable(Error),
}

/// The records of a partition that the session has not read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    /// Those that the consumer has. Until the first read after a start or a pause, it may count one too many.
    pub(crate) queued: usize,
    /// All of them, as of the last fetch. Gaps in the log count too.
    pub(crate) lag: u64,
}

/// Where a partition starts and ends, as last seen.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    pub(crate) start: Option<i64>,
    pub(crate) end: Option<i64>,
    /// Where its first open transaction begins.
    pub(crate) open_transaction: Option<i64>,
    /// Since when its leader has owed an answer, or it has had none.
    pub(crate) unanswered_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FetchSizes {
    /// The most that one answer may have, before decompression.
    pub(crate) wire_bytes: usize,
    /// A partition that has this many queued is left out of the next fetch.
    pub(crate) queued_records: usize,
    /// How long the broker may wait for records.
    pub(crate) wait: Duration,
}

/// Until it is answered, the group waits and no partition is fetched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rebalance {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
    /// The group has already given these to somebody else.
    Lose(Vec<TopicPartition>),
}

/// Where newly assigned partitions stand.
#[derive(Debug, Default)]
pub(crate) struct Starts {
    pub(crate) commits: Vec<(TopicPartition, Option<Commit>)>,
    pub(crate) logs: HashMap<String, LogId>,
    pub(crate) cluster_id: String,
}

/// The broker's answer to a commit.
#[derive(Debug)]
pub(crate) struct Committed {
    pub(crate) outcomes: Vec<(TopicPartition, CommitOutcome)>,
    pub(crate) error: Option<Error>,
    /// Whether the error is one that any rebalance brings.
    pub(crate) rebalancing: bool,
    /// Whether no commit will ever pass, as when the user lacks the permission.
    pub(crate) hopeless: bool,
}

/// What librdkafka does not tell by itself.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// `None` for a topic that does not exist. One that the broker gave no clear answer on is left out.
    pub(crate) topics: BTreeMap<String, Option<Shape>>,
    /// How the listing for the patterns went, if one was asked for.
    pub(crate) listing: Option<Result<(), Error>>,
    /// If they were asked for. A group that is rebalancing has none.
    pub(crate) members: Option<Members>,
    pub(crate) cluster_id: String,
}

/// Each member's partitions, by the member's id.
pub(crate) type Members = BTreeMap<String, Vec<(String, i32)>>;

/// What a topic's assignment depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) log: LogId,
    pub(crate) partitions: usize,
}

/// Why a worker is out of its group for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Absence {
    SessionExpired,
    /// Under the consumer protocol, a static member cannot take over from one that still has a session.
    InstanceIdInUse,
}

impl Absence {
    pub(crate) fn explain(self) -> &'static str {
        match self {
            Self::SessionExpired => "the worker's session has expired, and it has not rejoined its group yet",
            Self::InstanceIdInUse => {
                "the group still has a member with this group.instance.id, as it does after a kill; waiting for its \
                 session to end"
            }
        }
    }
}
