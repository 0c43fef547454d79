//! What goes into the keeper and what comes out.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use super::Keeper;
use crate::dead_letters::copy::{CopyId, CopyOffsets, CopyRecord};
use crate::engine::{Assignment, StoreEvent, StoreRequest};
use crate::{Error, TopicPartition};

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

#[derive(Debug)]
pub(crate) enum Request {
    Session(StoreRequest),
    /// Records of the copy, in answer to [`Output::Read`].
    Page(Assignment, Vec<CopyRecord>),
    /// The read has reached the copy's end, at this offset.
    ReadEnd(Assignment, i64),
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

impl From<StoreRequest> for Request {
    fn from(request: StoreRequest) -> Self {
        Self::Session(request)
    }
}

#[derive(Debug)]
pub(crate) enum Output {
    Event(StoreEvent),
    /// Append these to the copy, in order, and answer with [`Request::Produced`].
    Produce(Vec<CopyRecord>),
    /// Read the partition's records in the copy, from this offset to the end.
    Read(Assignment, i64),
    /// Find out whether the copy is still the same one, and which of these partitions exist.
    Check(BTreeSet<TopicPartition>),
    /// A visit's changes are durable, or never will be.
    Reply(Reply, Result<(), Error>),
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
