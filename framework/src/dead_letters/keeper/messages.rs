//! What goes into the keeper and what comes out.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use super::Keeper;
use crate::dead_letters::LastCommit;
use crate::dead_letters::copy::{CopyId, CopyOffsets, CopyRecord};
use crate::engine::{Change, Due, LaneKey, LogId, ReplayAccess, Restored, Ticket};
use crate::{Error, Record, RecordId, TopicPartition};

/// The rules by which a store is kept.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) group: String,
    pub(crate) strict: bool,
    pub(crate) max_bytes: u64,
    /// The most bytes of entries that are out at once.
    pub(crate) max_replay_bytes: u64,
    /// How many records run alone after the first crashes. It doubles with each further one.
    pub(crate) suspects: u64,
    /// Whether exhausted entries are also queued for a webhook.
    pub(crate) webhook: bool,
    /// Whether a worker consumes for this store. If not, nobody owns a partition and no entry waits for that.
    pub(crate) consuming: bool,
    pub(crate) copy: Option<CopyRules>,
}

#[derive(Clone, Debug)]
pub(crate) struct CopyRules {
    pub(crate) id: CopyId,
    /// For how long an accepted commit allows writes to the copy.
    pub(crate) lease: Duration,
    /// The topic's `max.message.bytes`.
    pub(crate) max_message_bytes: u64,
}

/// One moment, on the clock for leases and on the calendar for due times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) millis: i64,
}

impl Now {
    pub(crate) fn read() -> Self {
        Self { instant: Instant::now(), millis: jiff::Timestamp::now().as_millisecond() }
    }
}

/// Names one assignment of a partition, so that late answers about an earlier one are ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tenure {
    pub(crate) partition: TopicPartition,
    pub(crate) number: u64,
}

#[derive(Debug)]
pub(crate) enum Request {
    Write {
        ticket: Ticket,
        record: Record,
        lane: Option<LaneKey>,
        change: Change,
    },
    Mark(RecordId),
    Unmark(RecordId),
    Replays(TopicPartition, ReplayAccess),
    ReplayLimit(usize),
    /// The partition will be read from `start`, or from its beginning.
    Assign {
        tenure: Tenure,
        start: Option<i64>,
        log: LogId,
    },
    Release(TopicPartition, Parting),
    Remember(TopicPartition, LastCommit),
    /// The group accepted a commit sent at this time.
    Confirmed(Instant),
    /// Records of the copy, in answer to [`Output::Read`].
    Page(Tenure, Vec<CopyRecord>),
    /// The read has reached the copy's end, at this offset.
    ReadEnd(Tenure, i64),
    /// Kafka has acknowledged every record of [`Output::Produce`], at these offsets.
    Produced(Vec<i64>),
    /// Some records of [`Output::Produce`] may not have arrived. Here they all are, to be sent again.
    Unsent(Vec<CopyRecord>),
    /// Answers [`Output::Check`]: the copy is the same one, and these of the partitions do not exist.
    SameCopy {
        missing: BTreeSet<TopicPartition>,
        offsets: CopyOffsets,
    },
    /// Answers [`Output::Check`]: this is the copy now, and no earlier read or write will be answered.
    NewCopy(CopyRules),
    Visit(Visit),
}

/// Why a partition is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    /// It goes to another worker, and with it the entries that the copy has.
    Moved,
    /// The worker stops. The entries stay, for an operator to look at.
    Stopped,
    /// The worker fails because of one of the partition's records, which counts as a crash.
    Failed,
}

#[derive(Debug)]
pub(crate) enum Output {
    Event(Event),
    /// Append these to the copy, in order, and answer with [`Request::Produced`].
    Produce(Vec<CopyRecord>),
    /// Read the partition's records in the copy, from this offset to the end.
    Read(Tenure, i64),
    /// Find out whether the copy is still the same one, and which of these partitions exist.
    Check(BTreeSet<TopicPartition>),
    /// A visit's changes are durable, or never will be.
    Reply(Reply, Result<(), Error>),
}

/// News for the driver. All that went before an event is durable.
#[derive(Debug)]
pub(crate) enum Event {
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
    Restored(Tenure, Restored),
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

/// Work that an operator or the notifier does on the writer's thread. Its error ends the store, so only a
/// failure of the tables may be one.
pub(crate) struct Visit(pub(crate) Box<Work>);

type Work = dyn FnOnce(&mut Keeper, Now) -> Result<Reply, Error> + Send;

pub(crate) struct Reply(pub(crate) Box<dyn FnOnce(Result<(), Error>) + Send>);

impl fmt::Debug for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Visit")
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reply")
    }
}
