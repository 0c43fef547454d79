use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{DeliveryResult, Message as _};
use rdkafka::producer::{BaseProducer, Producer as _, ProducerContext};
use tokio::sync::oneshot;

use super::client::Context;
use crate::Error;
use crate::runtime::spawn_thread;

/// How long a broker is given to say why a send timed out. No send is reported meanwhile.
const INQUIRY_TIMEOUT: Duration = Duration::from_secs(1);
/// After an inquiry that got no answer, none is made for this long.
const INQUIRY_PAUSE: Duration = Duration::from_secs(10);

/// A client that joins no group, with a thread that serves its events. It can produce and administer.
///
/// Closing a client can take as long as a DNS look-up. That thread does it, so dropping this never blocks.
pub(super) type PolledClient = Arc<BaseProducer<Reporter>>;

pub(super) fn open(config: &ClientConfig, context: Reporter) -> Result<PolledClient, Error> {
    let explainer = Reporter::quiet(context.connection());
    let client = config.create_with_context(context).map_err(|error| explainer.explain("connect", error))?;
    let client = Arc::new(client);
    let poller = Poller { client: Arc::clone(&client), unanswered: None };
    spawn_thread("pawl-client", move || poller.run())?;
    Ok(client)
}

/// Takes the outcome of one send. Nobody listens if the send was cancelled.
pub(super) type Report = oneshot::Sender<Result<Sent, Undelivered>>;

/// Where Kafka put a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The partition.
    pub partition: i32,
    /// The offset in it. Negative if a retry found the message written already, and the broker did not say where.
    pub offset: i64,
}

pub(super) struct Undelivered {
    pub(super) code: Code,
    /// Whether the message was surely the only one in its batch, and so the cause of a refusal.
    pub(super) alone: bool,
}

/// Passes on the outcome of each send.
type Reporter = Context<Failures>;

/// The sends that failed during the current poll, by topic and partition. A batch never spans two polls.
type Failures = Mutex<HashMap<(String, i32), Vec<(Code, Report)>>>;

struct Poller {
    client: PolledClient,
    /// When an inquiry last got no answer.
    unanswered: Option<Instant>,
}

impl Poller {
    /// Runs until nobody else has the client.
    fn run(mut self) {
        while Arc::strong_count(&self.client) > 1 {
            super::login::pass_on_token(self.client.client());
            self.client.poll(Duration::from_millis(100));
            self.report_failures();
        }
    }

    fn report_failures(&mut self) {
        let all = std::mem::take(&mut *self.client.context().events.lock());
        for ((topic, partition), failures) in all {
            let alone = failures.len() == 1;
            let has_timed_out = failures.iter().any(|(code, _)| *code == Code::MessageTimedOut);
            let cause = has_timed_out.then(|| self.cause_of_time_out(&topic, partition)).flatten();
            for (code, report) in failures {
                _ = report.send(Err(Undelivered { code: cause.unwrap_or(code), alone }));
            }
        }
    }

    /// librdkafka gives a missing topic some seconds to appear. A send that times out sooner looks like an outage.
    fn cause_of_time_out(&mut self, topic: &str, partition: i32) -> Option<Code> {
        if self.unanswered.is_some_and(|at| at.elapsed() < INQUIRY_PAUSE) {
            return None;
        }
        let Ok(metadata) = self.client.client().fetch_metadata(Some(topic), INQUIRY_TIMEOUT) else {
            self.unanswered = Some(Instant::now());
            return None;
        };
        let topic = metadata.topics().first()?;
        match topic.error().map(Code::from) {
            Some(code @ (Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed)) => Some(code),
            None if partition >= topic.partitions().len() as i32 => Some(Code::UnknownPartition),
            _ => None,
        }
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = Box<Report>;

    fn delivery(&self, result: &DeliveryResult<'_>, report: Box<Report>) {
        match result {
            Ok(message) => {
                _ = report.send(Ok(Sent { partition: message.partition(), offset: message.offset() }))
            }
            Err((error, message)) => {
                let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
                let partition = (message.topic().into(), message.partition());
                self.events.lock().entry(partition).or_default().push((code, *report));
            }
        }
    }
}
