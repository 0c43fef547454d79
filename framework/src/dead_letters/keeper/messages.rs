//! What goes into the keeper and what comes out.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::ScrubReport;
use crate::dead_letters::change::Change;
use crate::dead_letters::copy::{CopyRequest, CopyRules};
use crate::dead_letters::format::{Body, Correction, Stage, State};
use crate::dead_letters::notices::{Channel, Exhausted};
use crate::engine::{StoreEvent, StoreRequest};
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
    /// The topic copy, as it is when the store opens.
    pub(crate) copy: Option<CopyRules>,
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

    /// A due time.
    pub(super) fn after(self, delay: Duration) -> i64 {
        self.millis.saturating_add(delay.as_millis() as i64)
    }
}

#[derive(Debug)]
pub(crate) enum Request {
    Session(StoreRequest),
    Command(Command),
}

impl From<StoreRequest> for Request {
    fn from(request: StoreRequest) -> Self {
        Self::Session(request)
    }
}

#[derive(Debug)]
pub(crate) enum Output {
    Event(StoreEvent),
    Copy(CopyRequest),
    /// With an error if its changes will never be durable.
    Answer(Answer, Result<(), Error>),
}

/// What an operator or the notifier asks. It is answered once its changes, and all before them, are durable.
#[derive(Debug)]
pub(crate) enum Command {
    Replay(Targets, ReplayPlan, Reply<Vec<Change>>),
    Discard(Targets, Reply<Vec<Change>>),
    Import(Vec<Import>, Reply<Vec<Change>>),
    /// The first so many notices that wait on a channel.
    ReadNotices(Channel, usize, Reply<Vec<Exhausted>>),
    NoticesDelivered(Channel, Vec<Exhausted>, Reply<()>),
    /// The next exhausted entries that no dead-letter topic has. With `anew`, also those that were given before.
    ReadUnpublished {
        anew: bool,
        reply: Reply<Unpublished>,
    },
    /// The topic has these entries, as they were after so many calls.
    Published {
        entries: Vec<(RecordId, u32)>,
        removes: bool,
        reply: Reply<()>,
    },
    /// Tells how far the erasing of removed records has got. With `starts`, it begins anew first.
    Scrub {
        starts: bool,
        reply: Reply<ScrubReport>,
    },
    /// Changes nothing, and so only waits for the partition's earlier changes.
    Barrier(TopicPartition, Reply<()>),
}

impl Command {
    /// The command fails if one of these goes to another worker before the copy has its changes.
    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        match self {
            Self::Replay(targets, ..) | Self::Discard(targets, _) => {
                targets.changes.iter().map(|change| change.id.source().clone()).collect()
            }
            Self::Import(letters, _) => letters.iter().map(|letter| letter.id.source().clone()).collect(),
            Self::Barrier(partition, _) => vec![partition.clone()],
            Self::ReadNotices(..) | Self::NoticesDelivered(..) | Self::Scrub { .. } => Vec::new(),
            // If the copy misses the change, the next owner publishes the entry again.
            Self::ReadUnpublished { .. } | Self::Published { .. } => Vec::new(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Import {
    pub(crate) id: RecordId,
    pub(crate) state: State,
    pub(crate) body: Body,
    pub(crate) is_from_topic: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Unpublished {
    /// Each record as it was read from Kafka, with what a notice would say of it.
    pub(crate) entries: Vec<(Record, Exhausted)>,
    pub(crate) has_more: bool,
}

/// The entries that a repair is for.
#[derive(Debug)]
pub(crate) struct Targets {
    /// Those whose outcome is `Running` are still to be done. All come back in the answer.
    pub(crate) changes: Vec<Change>,
    /// An entry that is no longer at this stage is left alone.
    pub(crate) stage: Option<Stage>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ReplayPlan {
    pub(crate) dry_run: bool,
    /// The time between two due times, with the fraction that a high rate needs.
    pub(crate) step_millis: f64,
    /// The due time from which the steps go on.
    pub(crate) after: Option<jiff::Timestamp>,
    pub(crate) correction: Option<Correction>,
}

/// Where a command's answer goes. An error there is a refusal, and the store goes on.
pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

#[derive(Debug)]
pub(crate) enum Answer {
    Changes(Reply<Vec<Change>>, Result<Vec<Change>, Error>),
    Notices(Reply<Vec<Exhausted>>, Vec<Exhausted>),
    Unpublished(Reply<Unpublished>, Unpublished),
    Scrub(Reply<ScrubReport>, Result<ScrubReport, Error>),
    Done(Reply<()>),
}

impl Answer {
    /// Whoever asked may have stopped waiting.
    pub(crate) fn send(self, durable: Result<(), Error>) {
        match self {
            Self::Changes(reply, changes) => drop(reply.send(durable.and(changes))),
            Self::Notices(reply, notices) => drop(reply.send(durable.map(|()| notices))),
            Self::Unpublished(reply, page) => drop(reply.send(durable.map(|()| page))),
            Self::Scrub(reply, report) => drop(reply.send(durable.and(report))),
            Self::Done(reply) => drop(reply.send(durable)),
        }
    }
}
