use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::trace::{TRACEPARENT, trace_headers};
use crate::kafka::polled::Report;
use crate::model::check_topic_name;
use crate::{Error, Record};

type Outgoing<'a> = BaseRecord<'a, [u8], [u8], Box<Report>>;

/// A record to be sent. With no value it is a tombstone, which is not the same as an empty value.
#[derive(Clone)]
#[must_use]
pub struct Message {
    pub(super) topic: String,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    partition: Option<i32>,
    timestamp: Option<SystemTime>,
}

impl Message {
    /// A message for `topic`, with no key and no value.
    pub fn to(topic: impl Into<String>) -> Self {
        let topic = topic.into();
        Self { topic, key: None, value: None, headers: Vec::new(), partition: None, timestamp: None }
    }

    /// A message with the record's key, value and headers.
    pub(crate) fn copy_of(record: &Record, topic: &str) -> Self {
        let headers = record.headers().map(|header| (header.name().into(), header.value().map(Into::into)));
        let (key, value) = (record.key().map(Into::into), record.value().map(Into::into));
        Self { key, value, headers: headers.collect(), ..Self::to(topic) }
    }

    /// Sets the key, which chooses the partition.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().to_vec()), ..self }
    }

    /// Sets the value.
    pub fn value(self, value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().to_vec()), ..self }
    }

    /// Adds a header. Names may repeat, and their order is kept.
    pub fn header(mut self, name: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into().into_bytes(), Some(value.as_ref().to_vec())));
        self
    }

    /// Adds a header whose value is null.
    pub fn null_header(mut self, name: impl Into<String>) -> Self {
        self.headers.push((name.into().into_bytes(), None));
        self
    }

    /// Carries on the trace of the record that is being handled, and its headers of these `names`. A header that the message
    /// has already stays as it is.
    ///
    /// With the feature `otel`, the parent is the current span if that is exported. Otherwise the record's `traceparent` and
    /// `tracestate` go on unchanged.
    ///
    /// ```
    /// # fn example(record: &pawl::Record) -> pawl::Message {
    /// pawl::Message::to("invoices").value("{}").carry(record, &["tenant", "request-id"])
    /// # }
    /// ```
    pub fn carry(mut self, record: &Record, names: &[&str]) -> Self {
        if !self.has_header(TRACEPARENT) {
            self.headers
                .extend(trace_headers(record).into_iter().map(|(name, value)| (name.into(), Some(value))));
        }
        for name in names {
            if !self.has_header(name) {
                let named = record.headers().filter(|header| header.name() == name.as_bytes());
                self.headers
                    .extend(named.map(|header| (header.name().into(), header.value().map(Into::into))));
            }
        }
        self
    }

    /// Chooses the partition, whatever the key.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the timestamp, which is otherwise the time of sending. Kafka keeps whole milliseconds.
    pub fn timestamp(self, timestamp: impl Into<SystemTime>) -> Self {
        Self { timestamp: Some(timestamp.into()), ..self }
    }

    fn has_header(&self, wanted: &str) -> bool {
        self.headers.iter().any(|(name, _)| name == wanted.as_bytes())
    }

    pub(super) fn to_record(&self, report: Report) -> Result<Outgoing<'_>, Error> {
        check_topic_name(&self.topic)?;
        let refused = |why| Error::config(format!("cannot send to the topic {}: {why}", self.topic));
        // librdkafka would take -1 for "any partition", and a timestamp of 0 for "now".
        if self.partition.is_some_and(i32::is_negative) {
            return Err(refused("the partition must not be negative"));
        }
        let millis = |time: SystemTime| {
            let millis = time.duration_since(UNIX_EPOCH).ok().and_then(|age| age.as_millis().try_into().ok());
            millis
                .filter(|&millis| millis > 0)
                .ok_or_else(|| refused("the timestamp must be after 1970-01-01"))
        };
        let headers = (!self.headers.is_empty()).then(|| {
            self.headers.iter().fold(OwnedHeaders::new_with_capacity(self.headers.len()), with_header)
        });
        Ok(BaseRecord {
            topic: &self.topic,
            partition: self.partition,
            payload: self.value.as_deref(),
            key: self.key.as_deref(),
            timestamp: self.timestamp.map(millis).transpose()?,
            headers,
            delivery_opaque: Box::new(report),
        })
    }
}

/// A name that was copied from a record may not be UTF-8, and rdkafka takes only a `str`.
#[allow(unsafe_code)]
fn with_header(headers: OwnedHeaders, (name, value): &(Vec<u8>, Option<Vec<u8>>)) -> OwnedHeaders {
    // SAFETY: `insert` gives the name's address and length to librdkafka, and never reads it as text.
    headers.insert(Header { key: unsafe { str::from_utf8_unchecked(name) }, value: value.as_deref() })
}

/// Shows sizes, since the bytes are users' data.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .field("key_bytes", &self.key.as_ref().map(Vec::len))
            .field("value_bytes", &self.value.as_ref().map(Vec::len))
            .finish_non_exhaustive()
    }
}
