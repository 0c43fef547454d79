//! What happened, as seen from outside the workers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Records are numbered as they are produced, over all partitions.
pub(super) type Serial = usize;
/// Each start of a worker is a new process.
pub(super) type Pid = usize;

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) strict: bool,
    /// Whether tenants' troubles were the only faults.
    pub(super) is_neighbourly: bool,
    /// By serial.
    pub(super) records: Vec<Produced>,
    pub(super) facts: Vec<(Duration, Fact)>,
    /// The partitions that had no one owner from the copy's deletion until the new copy was whole. Their entries
    /// may be missed by a later owner, or come back from an earlier one.
    pub(super) unsettled: BTreeSet<usize>,
    /// The notices that were delivered, each as its record and its number of attempts.
    pub(super) told: BTreeSet<(Serial, u32)>,
    pub(super) rare: BTreeMap<Rare, u64>,
}

impl History {
    /// Whether the copy's deletion has waived order and few repeats in the record's partition.
    pub(super) fn is_unsettled(&self, record: Serial) -> bool {
        self.unsettled.contains(&self.records[record].partition)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Produced {
    pub(super) partition: usize,
    pub(super) lane: Option<u64>,
    pub(super) tenant: u64,
    pub(super) at: Duration,
    /// The record before it in its lane.
    pub(super) previous: Option<Serial>,
    /// Whether the log has lost it since, to truncation or to the topic's deletion.
    pub(super) cut: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fact {
    Started {
        pid: Pid,
        record: Serial,
        from_store: bool,
    },
    Ended {
        pid: Pid,
        record: Serial,
        succeeded: bool,
    },
    /// Its entry is on a synced disk or, if there is a copy, in the copy.
    Parked(Serial),
    /// The same for an entry in a backlog, which lets nothing of its lane pass.
    Deferred(Serial),
    Discarded(Serial),
    /// The group accepted a commit, after which a new owner would skip these records.
    Committed {
        partition: usize,
        passed: Vec<Serial>,
    },
    /// A process read the partition's commit, to start from there.
    Assigned {
        pid: Pid,
        partition: usize,
    },
    /// The partition was not handed over cleanly, so records up to this one may repeat: a crash, an eviction,
    /// a drain or a last commit that ran out of time, or a broker that takes no completion map.
    Unclean {
        partition: usize,
        until: Serial,
    },
    /// The log lost its end, and the completion map with it. Or the commit expired.
    Cut {
        partition: usize,
    },
    /// Kafka forgot the group's commits.
    Expired,
    /// A process that had lost the partition ran the record, or wrote its entry so late that compaction could
    /// hide that. The record may take effect out of order.
    Strayed(Serial),
    /// The copy was deleted, and no disk that could still be trusted to keep the record's entry had it.
    Forfeited(Serial),
    Peak {
        gauge: Gauge,
        value: usize,
        bound: usize,
    },
    /// A deadline in the past outlasted polling.
    Spun {
        pid: Pid,
    },
    /// The calm is over, with so many partitions not committed to their end, entries stored and bytes buffered.
    Finished {
        lagging: usize,
        entries: u64,
        buffered: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gauge {
    Calls,
    BufferedBytes,
    ReplaysOut,
    StartsInASecond,
    CallsDuringQuiet,
}

/// Paths that the seeds must reach, or their passing would mean little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rare {
    LateWrite,
    PartialWrite,
    Compaction,
    CopyAdopted,
    Isolation,
    KillerParked,
    KilledByReplay,
    Outage,
    FullStore,
    Hold,
    MarksCommitted,
    MetadataRefused,
    StaleCommit,
    CommitAbandoned,
    LogCut,
    Recreated,
    OutlivedAbort,
    Convoy,
    UnsyncedAtCrash,
    Discard,
    /// An operator found an exhausted entry, whose notice had been delivered.
    Told,
    CommitRemembered,
    /// The new copy was filled with no promise waived.
    CopyRewritten,
    ConsumerReplaced,
    CallEndedToPark,
    BatchSplit,
    /// An entry went out ahead of its turn.
    Follower,
    FollowerGivenBack,
    /// A restore began at a bookmark.
    RestoreResumed,
    Deferral,
    DeferredGivenBack,
    /// A deferred record ran after one of another tenant, in whose backlog it had waited.
    BehindOtherTenant,
    Postponement,
    Quiet,
    AdaptiveLimitMoved,
}

impl Rare {
    pub(super) const ALL: [Self; 35] = [
        Self::LateWrite,
        Self::PartialWrite,
        Self::Compaction,
        Self::CopyAdopted,
        Self::Isolation,
        Self::KillerParked,
        Self::KilledByReplay,
        Self::Outage,
        Self::FullStore,
        Self::Hold,
        Self::MarksCommitted,
        Self::MetadataRefused,
        Self::StaleCommit,
        Self::CommitAbandoned,
        Self::LogCut,
        Self::Recreated,
        Self::OutlivedAbort,
        Self::Convoy,
        Self::UnsyncedAtCrash,
        Self::Discard,
        Self::Told,
        Self::CommitRemembered,
        Self::CopyRewritten,
        Self::ConsumerReplaced,
        Self::CallEndedToPark,
        Self::BatchSplit,
        Self::Follower,
        Self::FollowerGivenBack,
        Self::RestoreResumed,
        Self::Deferral,
        Self::DeferredGivenBack,
        Self::BehindOtherTenant,
        Self::Postponement,
        Self::Quiet,
        Self::AdaptiveLimitMoved,
    ];
}
