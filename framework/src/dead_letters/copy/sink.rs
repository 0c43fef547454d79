//! Writes records to the copy topic, in a way that its broker takes.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use prost::Message as _;

use super::format::{CopyRecord, LAYOUT_KEY, Layout};
use crate::kafka::Refused;
use crate::{Connection, Error, ErrorKind, Message, Producer, SendError};

/// From the cheapest to the strongest. librdkafka allocates 3.5 MiB for each batch of zstd, after which glibc
/// returns little to the system, so a stronger codec is used only once a broker has refused a write.
const CODECS: &[&str] = if cfg!(feature = "zstd") { &["lz4", "zstd", "gzip"] } else { &["lz4", "gzip"] };
/// librdkafka's default for `batch.size`.
const LARGEST_BATCH: u64 = 1_000_000;
/// Below this, records are sent one by one.
const SMALLEST_BATCH: u64 = 16 << 10;

#[derive(Clone, Debug)]
pub(super) struct Sink {
    pub(super) topic: String,
    pub(super) layout: Layout,
    pub(super) max_message_bytes: u64,
    connection: Connection,
    writer: Arc<Mutex<Writer>>,
}

#[derive(Clone, Debug)]
struct Writer {
    packing: Packing,
    producer: Producer,
}

/// Why records were not all written. Some of them may have been.
#[derive(Debug)]
pub(super) enum Unsent {
    /// The same records may get through later.
    ForNow(Error),
    /// Sending them again is of no use. The kind is [`ErrorKind::NotFound`] if the topic is missing.
    ForGood(Error),
}

impl Sink {
    pub(super) fn open(
        connection: &Connection,
        topic: &str,
        layout: Layout,
        max_message_bytes: u64,
    ) -> Result<Self, Error> {
        let writer = Arc::new(Mutex::new(Writer::open(connection, Packing::within(max_message_bytes))?));
        Ok(Self { topic: topic.into(), layout, max_message_bytes, connection: connection.clone(), writer })
    }

    /// Writes the records in order, and gives their offsets.
    pub(super) async fn send(&self, records: &[CopyRecord]) -> Result<Vec<i64>, Unsent> {
        let message = |record: &CopyRecord| {
            let home = self.layout.home(record.source());
            let message = Message::to(&self.topic).partition(home).key(record.key());
            match record.value() {
                Some(value) => message.value(value),
                None => message,
            }
        };
        let written = self.write(records.iter().map(message)).await;
        written.map_err(|(index, error)| self.judge(&records[index].key(), error))
    }

    pub(super) async fn send_layout(&self) -> Result<(), Unsent> {
        let message =
            Message::to(&self.topic).partition(0).key(LAYOUT_KEY).value(self.layout.encode_to_vec());
        let written = self.write([message].into_iter()).await;
        written.map(drop).map_err(|(_, error)| self.judge("the layout", error))
    }

    /// A failure comes with the index of its message.
    async fn write(&self, messages: impl Iterator<Item = Message>) -> Result<Vec<i64>, (usize, SendError)> {
        let producer = self.writer.lock().producer.clone();
        let (mut deliveries, mut unqueued) = (Vec::new(), None);
        for message in messages {
            match producer.enqueue(message).await {
                Ok(delivery) => deliveries.push(delivery),
                Err(error) => {
                    unqueued = Some(Err(error));
                    break;
                }
            }
        }
        // All are awaited even after a failure. One left in this producer could land after the next one's writes.
        let mut outcomes = join_all(deliveries).await;
        outcomes.extend(unqueued);
        let offsets = outcomes.into_iter().map(|outcome| outcome.map(|sent| sent.offset));
        offsets.enumerate().map(|(index, offset)| offset.map_err(|error| (index, error))).collect()
    }

    fn judge(&self, what: &str, error: SendError) -> Unsent {
        let for_good = |why: &dyn std::fmt::Display| {
            Unsent::ForGood(Error::new(
                error.kind(),
                format!("cannot copy {what} to dead_letters.topic: {why}"),
            ))
        };
        let Some(refused) = error.refused() else {
            let passes =
                error.is_retriable() && !matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound);
            return if passes { Unsent::ForNow(error.into()) } else { for_good(&error) };
        };
        // A send's own advice for a large record names a property that the copy does not take.
        let why = match refused {
            Refused::TooLarge { .. } => {
                format!("it is too large; raise max.message.bytes of the topic {}", self.topic)
            }
            Refused::Codec | Refused::Otherwise => error.to_string(),
        };
        let mut writer = self.writer.lock();
        let Some(packing) = writer.packing.after(refused) else { return for_good(&why) };
        match Writer::open(&self.connection, packing) {
            Ok(reopened) => *writer = reopened,
            Err(error) => return Unsent::ForGood(error),
        }
        let refusal = if refused == Refused::Codec { "for its codec" } else { "as too large" };
        let change = format!(
            "dead_letters.topic {} refused a write {refusal}; going on with compression.type={} and batch.size={}",
            self.topic,
            packing.codec(),
            packing.batch_bytes
        );
        Unsent::ForNow(Error::new(ErrorKind::Kafka, change))
    }
}

impl Writer {
    fn open(connection: &Connection, packing: Packing) -> Result<Self, Error> {
        let batch_bytes = packing.batch_bytes.to_string();
        let settings = [
            ("compression.type", packing.codec()),
            ("batch.size", &batch_bytes),
            // These two count bytes before compression, so only the broker can tell what is too large.
            ("message.max.bytes", "1000000000"),
            ("queue.buffering.max.kbytes", "1048576"),
            ("linger.ms", "1"),
            ("allow.auto.create.topics", "false"),
        ];
        Ok(Self { packing, producer: Producer::for_dead_letters(connection, &settings)? })
    }
}

/// How records are put into batches. Each refusal moves it on, and never back, so refusals come to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Packing {
    /// An index into [`CODECS`]. Past their end, nothing is compressed.
    codec: usize,
    /// Before compression. A larger record gets a batch of its own.
    batch_bytes: u64,
}

impl Packing {
    fn within(max_message_bytes: u64) -> Self {
        Self { codec: 0, batch_bytes: max_message_bytes.clamp(1, LARGEST_BATCH) }
    }

    fn codec(self) -> &'static str {
        CODECS.get(self.codec).copied().unwrap_or("none")
    }

    /// What to try next, if anything.
    fn after(self, refused: Refused) -> Option<Self> {
        let next_codec = Self { codec: self.codec + 1, ..self };
        match refused {
            Refused::Codec => (self.codec < CODECS.len()).then_some(next_codec),
            Refused::TooLarge { alone: false } if self.batch_bytes > 1 => {
                let smaller = self.batch_bytes / 4;
                Some(Self { batch_bytes: if smaller < SMALLEST_BATCH { 1 } else { smaller }, ..self })
            }
            // A smaller batch cannot help. The record may have fitted its source topic only by a stronger codec.
            Refused::TooLarge { .. } => (next_codec.codec < CODECS.len()).then_some(next_codec),
            Refused::Otherwise => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_run_of_refusals_comes_to_an_end() {
        fn longest_run(packing: Packing) -> usize {
            let all = [Refused::Codec, Refused::TooLarge { alone: false }, Refused::TooLarge { alone: true }];
            all.into_iter()
                .filter_map(|refused| packing.after(refused))
                .map(|next| 1 + longest_run(next))
                .max()
                .unwrap_or(0)
        }
        assert_eq!(longest_run(Packing::within(u64::MAX)), 3 + CODECS.len());
    }

    #[test]
    fn a_lone_record_that_is_too_large_gets_a_stronger_codec_in_batches_as_large() {
        let next = Packing::within(500_000).after(Refused::TooLarge { alone: true }).unwrap();
        assert_eq!((next.codec(), next.batch_bytes), (CODECS[1], 500_000));
    }
}
