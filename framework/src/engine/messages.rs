//! What goes into the engine and what comes out. `R` is a record, which the engine never looks into.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::store::{EntryChange, ReplayAccess, Ticket};
use crate::config::{Config, Ordering, Schedule};
use crate::model::{ClusterId, Commit, Failed, LogId};

const MAX_LEASE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    /// The most records in one call of the handler.
    pub(crate) batch: usize,
    pub(crate) rate_limit: Option<f64>,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) drain_timeout: Duration,
    pub(crate) commit_every: u64,
    pub(crate) commit_interval: Duration,
    pub(crate) retry: Schedule,
    pub(crate) replay: Schedule,
    pub(crate) breaker: bool,
    /// Whether a lane with a dead letter stores its later records behind it.
    pub(crate) strict: bool,
    /// With the topic copy: for how long an accepted commit vouches that the worker still owns its partitions.
    pub(crate) lease: Option<Duration>,
    /// Known once the worker has connected.
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) seed: u64,
}

impl Settings {
    pub(crate) fn new(config: &Config, batch: usize) -> Self {
        // Well inside the time after which the group gives a silent member's partitions away.
        let session = config.kafka.get("session.timeout.ms").and_then(|millis| millis.parse().ok());
        let lease = session.map_or(MAX_LEASE, |millis| (Duration::from_millis(millis) / 2).min(MAX_LEASE));
        Self {
            concurrency: config.concurrency,
            batch,
            rate_limit: config.rate_limit,
            max_buffered_bytes: config.max_buffered_bytes.try_into().unwrap_or(usize::MAX),
            drain_timeout: config.drain_timeout,
            commit_every: config.commit.every,
            commit_interval: config.commit.interval,
            retry: config.retry,
            replay: config.replay,
            breaker: config.breaker.enabled,
            strict: config.ordering == Ordering::StrictKey,
            lease: config.dead_letters.topic.is_some().then_some(lease),
            cluster: None,
            seed: fastrand::u64(..),
        }
    }
}

/// The driver numbers partitions from zero as it meets them, and never reuses a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PartitionId(pub(crate) usize);

/// A hash of what records must share to wait for each other. A collision only adds order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneKey(pub(crate) u64);

/// Names a lane for as long as it has work. A lane has at most one job out, so this names the job too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(pub(super) usize);

/// A record from Kafka or from the store.
#[derive(Debug)]
pub(crate) struct Arrival<R> {
    pub(crate) record: R,
    pub(crate) partition: PartitionId,
    pub(crate) lane: Option<LaneKey>,
    pub(crate) size: usize,
}

/// Where a record lies in its partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    /// Whether the store has an entry for it already, which finishes it without a call.
    pub(crate) parked: bool,
}

/// Records of one lane, to be called in order until one fails.
#[derive(Debug)]
pub(crate) struct Job<R> {
    pub(crate) lane: LaneId,
    pub(crate) partition: PartitionId,
    pub(crate) calls: SmallVec<[Call<R>; 1]>,
    /// A suspect or a probe, which must not wait for a batch nor share one.
    pub(crate) alone: bool,
    /// Whether its records are of many lanes. It then reports before its end only when a call takes its time,
    /// and with that report gives up every record after that call's.
    pub(crate) convoy: bool,
}

#[derive(Debug)]
pub(crate) struct Call<R> {
    pub(crate) record: R,
    pub(crate) attempt: u32,
    pub(crate) replay: bool,
    /// Whether a failure would park the record. A batch is split before that happens.
    pub(crate) last_chance: bool,
}

/// A job's progress since its last report.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) lane: LaneId,
    pub(crate) succeeded: usize,
    /// Whether none of those calls waited, and they took next to no time.
    pub(crate) instant: bool,
    pub(crate) end: Option<End>,
}

impl Report {
    /// For a job of which nothing has run.
    pub(crate) fn returned(lane: LaneId) -> Self {
        Self { lane, succeeded: 0, instant: false, end: Some(End::Returned) }
    }
}

#[derive(Debug)]
pub(crate) enum End {
    /// Any record that is left has no outcome: it was not started, or was cancelled.
    Returned,
    /// The record after those that succeeded failed, and the rest were not started.
    Failed(Failed),
    /// As `Failed`, but the call had other records too, and any of them may be to blame.
    FailedTogether(Failed),
}

#[derive(Debug)]
pub(crate) enum Action<R> {
    /// Send this commit, and bring the answer to `handle_committed`.
    Commit(Vec<(PartitionId, Commit)>),
    /// The group accepted a commit sent at this time, so the worker was a member then.
    Confirmed(Instant),
    /// Have the store keep this commit of the group's, in case Kafka loses it.
    Remember(PartitionId, LogId, Commit),
    /// Make this change durable, and then bring the ticket to `handle_written`.
    Write {
        ticket: Ticket,
        record: R,
        lane: Option<LaneKey>,
        change: EntryChange,
    },
    /// Durably note that this record is about to run alone, and bring its deaths so far to `handle_marked`.
    Mark(R),
    /// The record's call is over, and the process lives.
    Unmark(R),
    /// Tell the store whether it may hand out this partition's entries.
    Replays(PartitionId, ReplayAccess),
    /// Tell the store how many entries may be out at once.
    ReplayLimit(usize),
    /// Start no further call of any job that is out.
    Recall,
    /// As `Recall` for one partition, and ask its running calls to end.
    Interrupt(PartitionId),
    /// Drop the partition's running calls.
    Abort(PartitionId),
    /// The engine is done with the partition, and will commit nothing more for it.
    Released(PartitionId),
    Notice(Notice<R>),
}

/// Something that an operator may want to know.
#[derive(Debug)]
pub(crate) enum Notice<R> {
    Retrying {
        record: R,
        attempt: u32,
        error: Arc<str>,
        delay: Duration,
    },
    /// The breaker has been open for long enough to be no accident.
    Outage {
        partitions: usize,
    },
    OutageOver,
    LogCut {
        partition: PartitionId,
        offset: i64,
    },
    /// The partition was given up before its last commit was accepted.
    CommitAbandoned(PartitionId),
    /// From now on a commit's metadata has at most this many characters.
    MetadataRefused {
        limit: usize,
    },
    CommitsThrottled,
}
