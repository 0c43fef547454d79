//! What the session asks of the dead-letter store, and what the store tells it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::LaneKey;
use crate::model::{Commit, Error, LogId, Record, RecordId, Tenant, TopicPartition};

#[derive(Debug)]
pub(crate) enum StoreRequest {
    /// Make this change durable, and answer with [`StoreEvent::Written`].
    Write {
        ticket: Ticket,
        record: Record,
        lane: Option<LaneKey>,
        tenant: Option<Tenant>,
        change: EntryChange,
    },
    /// Durably note that this record is about to run alone, and answer with [`StoreEvent::Marked`].
    Mark(RecordId),
    /// The record's call is over, and the process lives.
    Unmark(RecordId),
    /// Whether the worker holds records back on purpose. A crash with no progress then says little about them.
    HoldingBack(bool),
    /// A tenant has been resumed, so a backlog that rests may be wanted now.
    EndRests,
    /// Whether the store may hand out this partition's entries.
    Replays(TopicPartition, ReplayAccess),
    /// How many entries may be out at once, apart from those that follow another.
    ReplayLimit(usize),
    /// The partition will be read from `start`, or from its beginning.
    Assign {
        assignment: Assignment,
        start: Option<i64>,
        log: LogId,
    },
    Release(TopicPartition, Departure),
    /// Keep this commit of the group's, in case Kafka loses it.
    Remember(TopicPartition, LogId, Commit),
    /// The group accepted a commit sent at this time.
    Confirmed(Instant),
}

/// All that went before an event is durable.
#[derive(Debug)]
pub(crate) enum StoreEvent {
    Written {
        ticket: Ticket,
        durable: bool,
    },
    Marked {
        deaths: u32,
    },
    Due {
        record: Record,
        lane: Option<LaneKey>,
        due: Due,
    },
    /// Lanes that have got their first entry (true) or lost their last (false).
    Blocked(Vec<(u64, bool)>),
    /// Likewise for their deferred entries.
    Deferred(Vec<(u64, bool)>),
    /// Whether deferred entries have taken all the room that they may.
    FullOfDeferred(bool),
    Restored(Assignment, Restored),
    /// A restore waits for proof of membership.
    WantsCommit,
    /// A new copy has got the entries of every partition that the worker owns. So many others are on this disk alone.
    CopyRewritten {
        left_out: u64,
    },
    /// Entries are exhausted, and their notices wait.
    Exhausted(u64),
    /// The store has no room to park this record, or with `None` has room again.
    Full(Option<RecordId>),
    /// The store takes no more changes.
    Failed(Error),
}

/// Names one assignment of a partition, so that late answers about an earlier one are ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assignment {
    pub(crate) partition: TopicPartition,
    pub(crate) number: u64,
}

/// Why a partition is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Departure {
    /// It goes to another worker, and with it the entries that the copy has.
    Moved,
    /// The worker stops. The entries stay, for an operator to look at.
    Stopped,
    /// The worker fails because of one of the partition's records, which counts as a crash.
    Failed,
}

/// Pairs a write to the store with its acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(pub(super) usize);

/// What the store knows about an entry that is due.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Due {
    /// The calls before this one.
    pub(crate) calls: u32,
    /// Which replay this is. Zero for a record that was only held, and has never failed.
    pub(crate) replay: u32,
    /// If the process has repeatedly died while this entry was out: how often, beyond what makes it a suspect.
    pub(crate) suspect: Option<u32>,
    /// Whether it is from a tenant's backlog.
    pub(crate) deferred: bool,
    /// Whether only its partition's owner may run it.
    pub(crate) needs_owner: bool,
    /// Whether it comes ahead of its turn, and may run only if the entry of its lane that came before it succeeds.
    pub(crate) follows: bool,
    /// Whether the store holds more of its lane than it has handed out.
    pub(crate) more_held: bool,
}

/// What the store knows about a partition that has just been assigned.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Restored {
    /// The highest offset at or beyond the commit that has an entry.
    pub(crate) parked_until: Option<i64>,
    pub(crate) has_deferred: bool,
    /// The crashes beyond those that make suspects.
    pub(crate) further_crashes: u32,
    /// How many records, from the commit on, must run alone because one of them keeps killing the process.
    pub(crate) suspects: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum EntryChange {
    /// Store a record that failed, or update its entry if it is `stored` already. Without a delay it is exhausted.
    Park { stored: bool, calls: u32, errors: Errors, delay: Option<Duration> },
    /// Store a record behind the entries of its lane.
    Hold,
    /// Store a record in its tenant's backlog.
    Defer,
    /// Store a record that the handler has put off, or put its entry off, after this many failed calls in all.
    Postpone { stored: bool, calls: u32, delay: Duration },
    /// The entry's replay succeeded.
    Remove,
    /// Take an entry back without an outcome, after this many calls in all, and let it rest before it goes out again.
    Return { calls: u32, rest: Duration },
}

#[derive(Clone, Debug)]
pub(crate) struct Errors {
    pub(crate) first: Arc<str>,
    pub(crate) last: Arc<str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReplayAccess {
    /// Only entries that do not need their partition's owner.
    #[default]
    Unowned,
    Owned,
    Paused,
}

#[cfg(test)]
impl Ticket {
    pub(crate) fn for_tests() -> Self {
        Self(0)
    }
}
