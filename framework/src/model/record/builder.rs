use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::{Header, Position, Record};
use crate::model::Signal;

/// Makes a [`Record`] without Kafka, to call a handler with in a unit test.
///
/// ```
/// let record = pawl::Record::builder("orders").key("alice").value(r#"{"cents": 250}"#).build();
/// assert_eq!(record.key(), Some(&b"alice"[..]));
/// ```
#[derive(Clone)]
#[must_use]
pub struct RecordBuilder {
    topic: String,
    position: Position,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    attempt: u32,
    replay: bool,
    cancelled: bool,
}

impl RecordBuilder {
    pub(super) fn new(topic: &str) -> Self {
        let position = Position { partition: 0, offset: 0, leader_epoch: -1, timestamp: -1 };
        Self {
            topic: topic.into(),
            position,
            key: None,
            value: None,
            headers: Vec::new(),
            attempt: 1,
            replay: false,
            cancelled: false,
        }
    }

    /// Default: 0.
    pub fn partition(mut self, partition: i32) -> Self {
        self.position.partition = partition;
        self
    }

    /// Default: 0.
    pub fn offset(mut self, offset: i64) -> Self {
        self.position.offset = offset;
        self
    }

    /// Default: none, which is also what a time before 1970 gives. Kafka keeps whole milliseconds.
    pub fn timestamp(mut self, timestamp: impl Into<SystemTime>) -> Self {
        let age = timestamp.into().duration_since(UNIX_EPOCH);
        self.position.timestamp = age.map_or(-1, |age| age.as_millis().try_into().unwrap_or(i64::MAX));
        self
    }

    /// Default: no key.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.key = Some(key.as_ref().into());
        self
    }

    /// Default: a tombstone.
    pub fn value(mut self, value: impl AsRef<[u8]>) -> Self {
        self.value = Some(value.as_ref().into());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.as_ref().into(), Some(value.as_ref().into())));
        self
    }

    /// Adds a header whose value is null.
    pub fn null_header(mut self, name: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.as_ref().into(), None));
        self
    }

    /// Default: 1.
    pub fn attempt(mut self, attempt: u32) -> Self {
        self.attempt = attempt;
        self
    }

    /// What [`Record::is_replay`] says. Default: false.
    pub fn replay(mut self, replay: bool) -> Self {
        self.replay = replay;
        self
    }

    /// What [`Record::is_cancelled`] says. Default: false.
    pub fn cancelled(mut self, cancelled: bool) -> Self {
        self.cancelled = cancelled;
        self
    }

    /// Makes the record.
    pub fn build(self) -> Record {
        let headers = self.headers.iter().map(|(name, value)| Header::new(name, value.as_deref()));
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        let record = Record::assemble(&mut Vec::new(), &self.topic, self.position, key, value, headers);
        let signal = self.cancelled.then(Arc::<Signal>::default).inspect(|signal| signal.raise());
        Record { attempt: self.attempt, replay: self.replay, signal, ..record }
    }
}

impl fmt::Debug for RecordBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RecordBuilder").field(&self.clone().build()).finish()
    }
}
