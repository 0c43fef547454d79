//! What an entry is made of, in the store and in the topic copy.
//!
//! These are Protobuf messages, so that workers of different versions can share a topic. A tag is never
//! reused or given another meaning.

use prost::Message;

use crate::model::{Header, Position};
use crate::{Error, ErrorKind, Record, RecordId};

pub(super) const MEND_DAMAGE: &str =
    "restore it from a backup, or export what is left with `pawl dlq salvage` and move it aside";

/// Where an entry stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Enumeration)]
pub(crate) enum Stage {
    Waiting = 0,
    Held = 1,
    Exhausted = 2,
    /// In a tenant's backlog. Only a worker with tenants writes this, since ba7a83d would take it for `Waiting`.
    Deferred = 3,
}

/// The part of an entry that changes. Times are milliseconds since 1970.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct State {
    #[prost(enumeration = "Stage", tag = 1)]
    pub(crate) stage: i32,
    /// Calls of the handler so far. A replay is counted before it starts.
    #[prost(uint32, tag = 2)]
    pub(crate) calls: u32,
    #[prost(uint32, tag = 3)]
    pub(crate) replays: u32,
    #[prost(int64, tag = 4)]
    pub(crate) parked_at: i64,
    /// The time of the last failure. A record that was only held has none.
    #[prost(int64, optional, tag = 5)]
    pub(crate) failed_at: Option<i64>,
    #[prost(int64, tag = 6)]
    pub(crate) due_at: i64,
    #[prost(string, tag = 7)]
    pub(crate) first_error: String,
    #[prost(string, tag = 8)]
    pub(crate) last_error: String,

    /// The hash of the record's key, or of the lane key that the user computes.
    #[prost(fixed64, optional, tag = 9)]
    pub(crate) lane: Option<u64>,
    /// Whether it has a place in its lane's order, which is by the topic's life, leader epoch and offset.
    #[prost(bool, tag = 10)]
    pub(crate) ordered: bool,
    /// Rises within a lane each time that the topic is re-created.
    #[prost(uint32, tag = 11)]
    pub(crate) topic_life: u32,
    #[prost(sint32, tag = 12)]
    pub(crate) leader_epoch: i32,
    /// Half of the topic's id, or zero.
    #[prost(fixed64, tag = 13)]
    pub(crate) log: u64,

    /// The length of the encoded body.
    #[prost(uint64, tag = 14)]
    pub(crate) size: u64,
    /// Lets a search by key skip bodies.
    #[prost(fixed64, optional, tag = 15)]
    pub(crate) key_hash: Option<u64>,
    #[prost(bool, tag = 16)]
    pub(crate) corrected: bool,

    /// Whether it has been handed out for a replay.
    #[prost(bool, tag = 17)]
    pub(crate) out: bool,
    /// How often in a row it was handed out and never came back.
    #[prost(uint32, tag = 18)]
    pub(crate) unreturned: u32,

    /// The owner's epoch under which the topic copy has it.
    #[prost(uint64, optional, tag = 19)]
    pub(crate) copy_epoch: Option<u64>,
    /// Whether it has changed here while the copy could not be written. With no epoch, it has replaced an entry
    /// that the copy still has.
    #[prost(bool, tag = 20)]
    pub(crate) unsynced: bool,

    /// None if the worker that stored it had no tenants.
    #[prost(string, optional, tag = 21)]
    pub(crate) tenant: Option<String>,
    /// The tenant in whose backlog it waits instead of its own, behind a record of the same key.
    #[prost(string, optional, tag = 22)]
    pub(crate) behind: Option<String>,

    /// When a dead-letter topic got it, since it was last exhausted. A worker that drops this only causes a repeat.
    #[prost(int64, optional, tag = 23)]
    pub(crate) published_at: Option<i64>,
}

impl State {
    /// A new entry for a record.
    pub(crate) fn new(record: &Record, lane: Option<u64>, stage: Stage, now: i64) -> Self {
        Self {
            stage: stage.into(),
            parked_at: now,
            lane,
            leader_epoch: record.position().leader_epoch,
            key_hash: record.key().map(xxhash_rust::xxh3::xxh3_64),
            ..Self::default()
        }
    }

    /// Whether this store knows something of the entry that the topic copy does not.
    pub(crate) fn is_ahead_of_copy(&self) -> bool {
        self.unsynced || self.copy_epoch.is_none()
    }

    /// The lane in whose order it has a place.
    pub(crate) fn ordered_lane(&self) -> Option<u64> {
        self.lane.filter(|_| self.ordered)
    }

    /// The lane in which it is a deferred entry.
    pub(crate) fn deferred_lane(&self) -> Option<u64> {
        self.lane.filter(|_| self.stage() == Stage::Deferred)
    }

    pub(crate) fn backlog_tenant(&self) -> &str {
        self.behind.as_deref().unwrap_or(self.tenant())
    }

    pub(crate) fn is_unpublished(&self) -> bool {
        self.stage() == Stage::Exhausted && self.published_at.is_none()
    }

    /// Whether it waits in another tenant's backlog.
    pub(crate) fn is_guest(&self) -> bool {
        self.backlog_tenant() != self.tenant()
    }

    /// False only if the topic is known to have been re-created between the two.
    pub(crate) fn may_share_log_with(&self, other: &Self) -> bool {
        self.log == other.log || self.log == 0 || other.log == 0
    }

    pub(crate) fn schedule(&mut self, due_at: i64) {
        self.set_stage(Stage::Waiting);
        self.due_at = due_at;
    }
}

/// The record, byte for byte. Its position is in its id.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct Body {
    #[prost(sint64, tag = 1)]
    pub(crate) timestamp: i64,
    #[prost(bytes, optional, tag = 2)]
    pub(crate) key: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = 3)]
    pub(crate) value: Option<Vec<u8>>,
    #[prost(message, repeated, tag = 4)]
    pub(crate) headers: Vec<StoredHeader>,
    /// An operator's value, which replays get instead.
    #[prost(message, optional, tag = 5)]
    pub(crate) correction: Option<Correction>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StoredHeader {
    #[prost(bytes, tag = 1)]
    pub(crate) name: Vec<u8>,
    #[prost(bytes, optional, tag = 2)]
    pub(crate) value: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Correction {
    #[prost(bytes, optional, tag = 1)]
    pub(crate) value: Option<Vec<u8>>,
}

impl Body {
    pub(crate) fn of(record: &Record) -> Self {
        let header = |header: Header| StoredHeader {
            name: header.name().into(),
            value: header.value().map(Into::into),
        };
        Self {
            timestamp: record.position().timestamp,
            key: record.key().map(Into::into),
            value: record.value().map(Into::into),
            headers: record.headers().map(header).collect(),
            correction: None,
        }
    }

    /// The value of the last header of this name, as a handler would find it.
    pub(crate) fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|header| header.name == name.as_bytes())?.value.as_deref()
    }

    /// The record as it was read from Kafka.
    pub(crate) fn original(&self, id: &RecordId, state: &State) -> Record {
        let (source, timestamp) = (id.source(), self.timestamp);
        let position = Position {
            partition: source.partition(),
            offset: id.offset(),
            leader_epoch: state.leader_epoch,
            timestamp,
        };
        let headers = self.headers.iter().map(|header| Header::new(&header.name, header.value.as_deref()));
        Record::assemble(
            &mut Vec::new(),
            source.topic(),
            position,
            self.key.as_deref(),
            self.value.as_deref(),
            headers,
        )
    }

    /// The record as a replay sees it.
    pub(crate) fn to_record(&self, id: &RecordId, state: &State) -> Record {
        let original = self.original(id, state);
        match &self.correction {
            Some(correction) => original.with_value(correction.value.as_deref()),
            None => original,
        }
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Body").field("len", &self.encoded_len()).finish_non_exhaustive()
    }
}

pub(super) fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Error> {
    M::decode(bytes).map_err(damaged)
}

pub(super) fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Store, format!("the dead-letter store is damaged ({why}); {MEND_DAMAGE}"))
}
