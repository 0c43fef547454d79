//! The record that a handler sees.

mod builder;
mod headers;
mod id;

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Deserialize;

pub use self::builder::RecordBuilder;
pub use self::headers::{Header, Headers};
pub use self::id::{ParseRecordIdError, RecordId, TopicPartition};
use super::failure::{self, Permanent};
use crate::model::Signal;

/// One Kafka record, and what Pawl knows about this delivery of it.
///
/// A record is owned and cheap to clone. Its `Debug` output gives its position and sizes, never its contents.
#[derive(Clone)]
pub struct Record {
    /// Topic, key, value and headers, end to end: one allocation for each record.
    bytes: Arc<[u8]>,
    topic_len: u16,
    key_len: Length,
    value_len: Length,
    position: Position,
    /// Set once an operator has corrected the value, which must not change the id.
    digest: Option<NonZeroU64>,
    attempt: u32,
    replay: bool,
    pub(crate) signal: Option<Arc<Signal>>,
}

impl Record {
    /// Starts a record for a handler's unit test.
    pub fn builder(topic: &str) -> RecordBuilder {
        RecordBuilder::new(topic)
    }

    /// The topic that the record came from.
    pub fn topic(&self) -> &str {
        // These bytes were copied from a `str`.
        str::from_utf8(&self.bytes[..self.key_start()]).unwrap_or_default()
    }

    /// The partition that the record came from.
    pub fn partition(&self) -> i32 {
        self.position.partition
    }

    /// The record's place in its partition.
    pub fn offset(&self) -> i64 {
        self.position.offset
    }

    /// When the record was produced or appended, as its topic is set up. `None` if it has no timestamp.
    pub fn timestamp(&self) -> Option<SystemTime> {
        let millis = u64::try_from(self.position.timestamp).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
    }

    /// The key. An empty key is a key; `None` is the lack of one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key_len.slice(&self.bytes[self.key_start()..])
    }

    /// The value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.value_len.slice(&self.bytes[self.value_start()..])
    }

    /// Decodes the value as JSON. A tombstone reads as `null`, so `json::<Option<T>>()` gives `None` for one.
    ///
    /// # Errors
    ///
    /// A value that does not decode never will, so the error is [`Permanent`]. It gives the kind of mistake
    /// and its position, and quotes none of the value.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Permanent> {
        let Some(value) = self.value() else {
            return serde_json::from_str("null")
                .map_err(|_| Permanent::new("the record is a tombstone; decode an Option to accept one"));
        };
        failure::decode_json(value)
    }

    /// Every header, in order. Names may repeat.
    pub fn headers(&self) -> Headers<'_> {
        Headers { rest: &self.bytes[self.value_start() + self.value_len.bytes()..] }
    }

    /// The value of the last header of this name, if there is one and its value is not null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|header| header.name() == name.as_bytes()).last()?.value()
    }

    /// An id that is the same on every delivery of this record: a ready-made idempotency key.
    pub fn id(&self) -> RecordId {
        let digest =
            self.digest.unwrap_or_else(|| id::digest(self.position.timestamp, self.key(), self.value()));
        RecordId::new(TopicPartition::new(self.topic(), self.partition()), self.offset(), digest)
    }

    /// Which call of the handler this is for the record, from 1. Retries and replays count.
    ///
    /// The count of a record that was never parked starts again after a restart or a rebalance, so 1 does not
    /// prove that the record is new.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the record comes from the dead-letter store: it failed before or, on attempt 1, was held behind
    /// an earlier record of its key or deferred.
    pub fn is_replay(&self) -> bool {
        self.replay
    }

    /// Whether Pawl has asked this call to end. See [`cancelled`](Self::cancelled).
    pub fn is_cancelled(&self) -> bool {
        self.signal.as_ref().is_some_and(|signal| signal.is_raised())
    }

    /// Resolves when Pawl asks this call to end: it has timed out, its partition is being revoked, or the
    /// worker is stopping.
    ///
    /// In a revocation or a stop the call still has `drain_timeout`. It can succeed as usual, or return any
    /// error to leave the record for the next owner, which costs no attempt.
    pub async fn cancelled(&self) {
        match &self.signal {
            Some(signal) => signal.raised().await,
            None => std::future::pending().await,
        }
    }

    /// Copies a record's parts. `scratch` saves an allocation when it is reused.
    pub(crate) fn assemble<'a>(
        scratch: &mut Vec<u8>,
        topic: &str,
        position: Position,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Self {
        let topic = &topic[..topic.floor_char_boundary(u16::MAX.into())];
        scratch.clear();
        scratch.extend_from_slice(topic.as_bytes());
        scratch.extend_from_slice(key.unwrap_or_default());
        scratch.extend_from_slice(value.unwrap_or_default());
        headers.into_iter().for_each(|header| header.append_to(scratch));
        Self {
            bytes: Arc::from(&scratch[..]),
            topic_len: topic.len() as u16,
            key_len: Length::of(key),
            value_len: Length::of(value),
            position,
            digest: None,
            attempt: 1,
            replay: false,
            signal: None,
        }
    }

    /// The same record, under the same id, with another value.
    pub(crate) fn with_value(&self, value: Option<&[u8]>) -> Self {
        let changed =
            Self::assemble(&mut Vec::new(), self.topic(), self.position, self.key(), value, self.headers());
        Self { digest: Some(self.id().digest()), ..changed }
    }

    pub(crate) fn set_delivery(&mut self, attempt: u32, replay: bool) {
        self.attempt = attempt;
        self.replay = replay;
    }

    pub(crate) fn position(&self) -> Position {
        self.position
    }

    /// The bytes that the record keeps alive.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Shared by a record's clones, and by no other record that is alive.
    pub(crate) fn address(&self) -> usize {
        self.bytes.as_ptr().addr()
    }

    fn key_start(&self) -> usize {
        self.topic_len.into()
    }

    fn value_start(&self) -> usize {
        self.key_start() + self.key_len.bytes()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("key_len", &self.key().map(<[u8]>::len))
            .field("value_len", &self.value().map(<[u8]>::len))
            .field("attempt", &self.attempt)
            .field("replay", &self.replay)
            .finish_non_exhaustive()
    }
}

/// Where and when a record was written. As in Kafka's protocol, -1 stands for an unknown epoch or time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) timestamp: i64,
}

/// The length of a field that may be null. Kafka's own lengths have 31 bits.
#[derive(Clone, Copy)]
struct Length(u32);

impl Length {
    const NULL: u32 = u32::MAX;

    fn of(field: Option<&[u8]>) -> Self {
        Self(field.map_or(Self::NULL, |bytes| bytes.len() as u32))
    }

    fn bytes(self) -> usize {
        if self.0 == Self::NULL { 0 } else { self.0 as usize }
    }

    fn slice(self, from: &[u8]) -> Option<&[u8]> {
        (self.0 != Self::NULL).then(|| &from[..self.bytes()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_empty_fields_stay_distinct() {
        let null = Record::builder("t").null_header("h").build();
        let empty = Record::builder("t").key("").value("").header("h", "").build();
        assert_eq!((null.key(), null.value(), null.header("h")), (None, None, None));
        assert_eq!(
            (empty.key(), empty.value(), empty.header("h")),
            (Some(&b""[..]), Some(&b""[..]), Some(&b""[..]))
        );
        assert_ne!(null.id(), empty.id());
    }

    #[test]
    fn repeated_and_binary_header_names_keep_their_order() {
        let record = Record::builder("t").header("a", "1").header(b"\xff", "2").header("a", "3").build();
        let names: Vec<_> = record.headers().map(|header| header.name()).collect();
        assert_eq!(names, [&b"a"[..], b"\xff", b"a"]);
        assert_eq!(record.header("a"), Some(&b"3"[..]));
    }

    #[test]
    fn the_builder_sets_the_time_and_the_delivery() {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1234);
        let record = Record::builder("t").timestamp(time).attempt(3).replay(true).cancelled(true).build();
        assert_eq!(
            (record.timestamp(), record.attempt(), record.is_replay(), record.is_cancelled()),
            (Some(time), 3, true, true)
        );
    }

    #[test]
    fn a_corrected_value_keeps_the_id() {
        let record = Record::builder("t").key("k").value("wrong").build();
        let corrected = record.with_value(Some(b"right"));
        assert_eq!((corrected.id(), corrected.value()), (record.id(), Some(&b"right"[..])));
    }

    #[test]
    fn a_tombstone_is_none_only_for_an_option() {
        let tombstone = Record::builder("t").build();
        assert_eq!(tombstone.json::<Option<u32>>().unwrap(), None);
        assert!(tombstone.json::<u32>().unwrap_err().to_string().contains("tombstone"));
    }

    #[test]
    fn neither_debug_nor_a_decode_error_quotes_the_contents() {
        let record = Record::builder("t").key("4111").value(r#""4111""#).build();
        let error = record.json::<u32>().unwrap_err().to_string();
        assert!(error.contains("line 1") && error.contains("expected u32"), "{error}");
        assert!(!format!("{record:?} {error}").contains("4111"));
    }
}
