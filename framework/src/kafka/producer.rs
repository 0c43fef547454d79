mod message;
mod refused;
mod trace;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;
use tokio::sync::{Mutex, oneshot};

pub use self::message::Message;
pub(crate) use self::refused::Refused;
use super::client::{self, Context};
use super::polled::{self, PolledClient, Sent, Undelivered};
use super::role::Role;
use crate::{Connection, Error, ErrorKind, Permanent};

const DEFAULTS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // The Java client's choice, so that a key lands in the same partition whoever sends it.
    ("partitioner", "murmur2_random"),
    // Both end well within the default `handler_timeout`, so that a handler learns the real cause.
    ("delivery.timeout.ms", "30000"),
    ("topic.metadata.propagation.max.ms", "10000"),
    // What a broker admits unless told otherwise.
    ("message.max.bytes", "1048588"),
    (QUEUE_KIB, "65536"),
];
const QUEUE_KIB: &str = "queue.buffering.max.kbytes";

/// librdkafka gives no sign when its queue has room again.
const FULL_QUEUE_PAUSE: Duration = Duration::from_millis(2);

/// Writes records to Kafka. Clones are cheap, and share one client and its batches.
///
/// A handler that awaits its sends finishes only once every in-sync replica has its outputs:
///
/// ```no_run
/// # async fn example(connection: pawl::Connection) -> Result<(), pawl::Error> {
/// let producer = pawl::Producer::new(&connection)?;
/// let sent = producer.send(pawl::Message::to("invoices").key("customer-7").value("{}")).await?;
/// println!("partition {}, offset {}", sent.partition, sent.offset);
/// # Ok(()) }
/// ```
///
/// The client's own retries neither repeat nor reorder records, and a key goes to the partition that the Java
/// client would choose. A send that is cancelled or that timed out may still have been written.
///
/// Dropping the producer never blocks. Sends that are still awaited go on; the others may be abandoned.
#[derive(Clone)]
pub struct Producer(Arc<Shared>);

struct Shared {
    connection: Connection,
    config: ClientConfig,
    queue_bytes: usize,
    /// The lock is fair, so sends that wait for room keep their order.
    client: Mutex<PolledClient>,
}

impl Producer {
    /// Checks the settings and starts connecting in the background.
    pub fn new(connection: &Connection) -> Result<Self, Error> {
        Self::open(connection, Role::Producer, &[])
    }

    /// `settings` go on top of a producer's defaults, and `[kafka]` only says how to reach the brokers.
    pub(crate) fn for_dead_letters(
        connection: &Connection,
        settings: &[(&str, &str)],
    ) -> Result<Self, Error> {
        Self::open(connection, Role::Copy, settings)
    }

    fn open(connection: &Connection, role: Role, settings: &[(&str, &str)]) -> Result<Self, Error> {
        connection.validate_for_use()?;
        let config = client::settings(connection, role, &[DEFAULTS, settings].concat());
        let queue_kib = config.get(QUEUE_KIB).and_then(|kib| kib.parse().ok()).unwrap_or(usize::MAX);
        let client = Mutex::new(polled::open(&config, Context::new(connection))?);
        let queue_bytes = queue_kib.saturating_mul(1024);
        Ok(Self(Arc::new(Shared { connection: connection.clone(), config, queue_bytes, client })))
    }

    /// Sends a message, and waits until Kafka has acknowledged it: by default, for at most 30 seconds.
    ///
    /// Sends that run at once reach each partition in the order in which they were first polled.
    pub async fn send(&self, message: Message) -> Result<Sent, SendError> {
        self.enqueue(message).await?.await
    }

    /// Waits only for room in the queue, which holds 64 MiB or 100,000 messages by default.
    ///
    /// Use it to have many messages on their way, in order, and await their acknowledgements later.
    pub async fn enqueue(&self, message: Message) -> Result<Delivery, SendError> {
        let (report, answer) = oneshot::channel();
        let mut record = message.to_record(report).map_err(|error| SendError::judged(error, false))?;
        // A task that has used up its budget would otherwise yield first, and lose its place in the line.
        let mut client = tokio::task::unconstrained(self.0.client.lock()).await;
        while let Err((error, returned)) = client.send(record) {
            record = returned;
            match error.rdkafka_error_code().unwrap_or(Code::Unknown) {
                Code::QueueFull if record.payload.map_or(0, <[u8]>::len) > self.0.queue_bytes => {
                    return Err(SendError::of_code(&client, &message.topic, Code::MessageSizeTooLarge, true));
                }
                Code::QueueFull => tokio::time::sleep(FULL_QUEUE_PAUSE).await,
                // Such a client has failed all that it held, and will never send again.
                Code::Fatal => {
                    *client = polled::open(&self.0.config, Context::new(&self.0.connection))
                        .map_err(|error| SendError::judged(error, true))?;
                }
                code => return Err(SendError::of_code(&client, &message.topic, code, true)),
            }
        }
        Ok(Delivery { answer, client: client.clone(), topic: message.topic })
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.0.connection).finish()
    }
}

/// A message in the producer's queue. It resolves once Kafka has acknowledged the message.
#[must_use = "a message is safe only once this has resolved"]
pub struct Delivery {
    answer: oneshot::Receiver<Result<Sent, Undelivered>>,
    client: PolledClient,
    topic: String,
}

impl Future for Delivery {
    type Output = Result<Sent, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        let lost = Undelivered { code: Code::Unknown, alone: true };
        let answer = ready!(Pin::new(&mut self.answer).poll(context)).unwrap_or(Err(lost));
        Poll::Ready(answer.map_err(|Undelivered { code, alone }| SendError {
            refused: Refused::of(code, alone),
            ..SendError::of_code(&self.client, &self.topic, code, alone)
        }))
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("topic", &self.topic).finish_non_exhaustive()
    }
}

/// Why a message was not acknowledged.
///
/// In a handler, `?` does the right thing: the failure is [`Permanent`] unless the error
/// [`is_retriable`](Self::is_retriable).
#[derive(Clone, Debug)]
pub struct SendError {
    error: Error,
    permanent: Option<Arc<Permanent>>,
    refused: Option<Refused>,
}

impl SendError {
    /// Whether the same message may get through later.
    ///
    /// It is false when the message itself is at fault: it is too large, say, or lacks the key that a compacted
    /// topic needs. Kafka refuses a whole batch for one such record, so a message that may have shared its batch
    /// counts as retriable. So does any other: an outage, a missing topic and a missing permission can be mended.
    pub fn is_retriable(&self) -> bool {
        self.permanent.is_none()
    }

    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// Why the broker will refuse the same batch again, if it will.
    pub(crate) fn refused(&self) -> Option<Refused> {
        self.refused
    }

    /// Unless the message was `alone` in its batch, another one may have caused the refusal.
    fn of_code(client: &PolledClient, topic: &str, code: Code, alone: bool) -> Self {
        let explain = |code, detail: &str| {
            client.context().explain_code(&format!("send to the topic {topic}"), code, detail)
        };
        // A client that has died purges its queue, which says nothing of why, and is no fault of the message.
        if matches!(code, Code::PurgeQueue | Code::PurgeInflight | Code::Fatal)
            && let Some((cause, reason)) = client.client().fatal_error()
        {
            let is_denied = cause == Code::ClusterAuthorizationFailed;
            let detail = if is_denied { "this user may write to no topic" } else { &reason };
            return Self::judged(explain(cause, detail), true);
        }
        let (retriable, detail) = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge if !alone => (
                true,
                "its batch is too large; set message.max.bytes under [kafka] to the topic's max.message.bytes",
            ),
            Code::InvalidRecord | Code::InvalidTimestamp if !alone => {
                (true, "the broker refuses a record in its batch, for its timestamp or for lack of a key")
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => (
                false,
                "the record is too large; make it smaller, or raise message.max.bytes under [kafka] and the topic's \
                 max.message.bytes",
            ),
            Code::InvalidRecord => (false, "the broker refuses the record; a compacted topic needs a key"),
            Code::InvalidTimestamp => (false, "the record's timestamp is further off than the topic allows"),
            Code::UnsupportedCompressionType => {
                (true, "the broker refuses the codec; set another compression.type under [kafka]")
            }
            Code::InvalidTopic => (false, "clients may not write to it"),
            Code::UnknownTopic | Code::UnknownTopicOrPartition => {
                (true, "it does not exist; create it first")
            }
            Code::UnknownPartition => (true, "it has no such partition"),
            _ => (true, ""),
        };
        Self::judged(explain(code, detail), retriable)
    }

    fn judged(error: Error, retriable: bool) -> Self {
        Self {
            permanent: (!retriable).then(|| Arc::new(Permanent::new(error.clone()))),
            error,
            refused: None,
        }
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for SendError {
    /// The mark of permanence, without `Permanent`'s own link, which would only repeat the text.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.permanent.as_deref()?.source()
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        error.error
    }
}

#[cfg(test)]
mod tests;
