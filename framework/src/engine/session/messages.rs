//! What goes into the session, what comes out, and what it may ask.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Command;
use crate::engine::{
    Absence, Backlog, Committed, Extent, FetchSizes, LaneId, PartitionId, Rebalance, Starts, StoreEvent,
    StoreRequest, Survey,
};
use crate::model::{Commit, Error, LogId, RecordId, Tenant, TopicPartition};
use crate::status::DeadLetterCounts;

#[derive(Debug)]
pub(crate) enum Event {
    Stop,
    Failed(Error),
    Command(Command),
    Store(StoreEvent),
    /// The next one comes only after [`Action::Assign`] or [`Action::Unassign`].
    Rebalance(Rebalance),
    LookedUp(u64, Starts),
    HookEnded,
    Committed(Committed),
    Surveyed(Result<Survey, Error>),
    /// With an absence, a new consumer can get past the error.
    ConsumerFailed(Error, Option<Absence>),
    /// A call has outlived its time-out, and cannot be dropped.
    Blocked {
        partition: PartitionId,
        offset: i64,
        age: Duration,
    },
}

#[derive(Debug)]
pub(crate) enum Action {
    /// With no topics, leave the group.
    Subscribe(Vec<String>),
    /// Run the assignment hook, read the partitions' commits, and answer with [`Event::LookedUp`] and this number.
    LookUp(u64, Vec<TopicPartition>),
    /// End the look-up and its hook, if one is under way.
    CancelLookUp,
    /// Answer the rebalance, and read each partition from its commit or its beginning.
    Assign(Vec<(PartitionId, TopicPartition, Option<Commit>)>),
    /// Run the revocation hook, and answer with [`Event::HookEnded`].
    RunRevokedHook(Vec<TopicPartition>),
    /// Answer the rebalance.
    Unassign(Vec<PartitionId>, Vec<TopicPartition>),
    /// Drop the consumer with its partitions, and open another.
    ReplaceConsumer,
    /// Answer with [`Event::Committed`].
    Commit(Vec<(TopicPartition, Commit)>),
    /// Answer with [`Event::Surveyed`].
    Survey {
        topics: Vec<String>,
        list_patterns: bool,
        list_members: bool,
    },
    SizeFetches(FetchSizes),
    /// Stop fetching, and drop what is queued.
    PauseFetching(Vec<PartitionId>),
    ResumeFetching(Vec<PartitionId>),
    /// The topic was re-created, so read the partition from its beginning.
    ReadAnew(PartitionId),
    /// The log was cut, and the reader has fallen back. Keep it from returning to its old position.
    KeepPosition(PartitionId),

    Store(StoreRequest),
    /// Wake the notifiers, since entries are exhausted.
    Notify,

    /// Start no further call of any job that is out.
    Recall,
    /// As `Recall` for one partition, and ask its running calls to end.
    Interrupt(PartitionId),
    /// Drop the partition's running calls.
    Abort(PartitionId),
    AbortLane(LaneId),
    SetConcurrency(usize),
}

/// What the consumer knows, with no wait for the network.
pub(crate) trait ConsumerFacts {
    /// Whether the consumer may have records of the partition waiting.
    fn has_records(&self, partition: PartitionId) -> bool;
    fn backlog(&self, partition: PartitionId) -> Backlog;
    /// Whether the consumer has yet to start fetching the partitions that it was last given.
    fn is_starting_partitions(&self) -> bool;
    /// Whether the group has admitted the consumer.
    fn is_member(&self) -> bool;
    /// Under the classic protocol, this is empty once the consumer has left the group or lost its session.
    fn member_id(&self) -> String;
    /// The cluster that the consumer last heard from. Empty if that is not known.
    fn cluster_id(&self) -> String;
    /// What has lately kept it from its brokers, if anything.
    fn trouble(&self) -> Option<String>;
}

/// Questions that are answered from this process's own memory or disk.
pub(crate) trait Surroundings {
    fn consumer(&self) -> &impl ConsumerFacts;
    fn has_entry(&self, record: &RecordId) -> Result<bool, Error>;
    /// The last commit that the store was told to remember, if it is for this life of the topic.
    fn remembered_commit(&self, partition: &TopicPartition, log: LogId) -> Result<Option<Commit>, Error>;
    fn extent(&self, partition: &TopicPartition) -> Extent;
    fn dead_letters(&self) -> DeadLetterCounts;
    /// How many records each tenant has deferred.
    fn backlogs(&self) -> BTreeMap<Tenant, u64>;
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) failure: Option<Error>,
    /// The partitions for which the revocation hook has not run.
    pub(crate) owed_a_hook: Vec<TopicPartition>,
}
