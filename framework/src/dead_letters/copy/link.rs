//! Carries out the keeper's reads, writes and checks of the copy.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::sink::{Sink, Unsent};
use super::topic::Verdict;
use super::{CopyAnswer, CopyId, CopyRecord, CopyRequest, CopyTopic, OpenCopy, reader};
use crate::engine::Assignment;
use crate::{Error, ErrorKind, TopicPartition};

const RESEND_PAUSE: Duration = Duration::from_secs(2);
/// One broker can know that the copy was deleted this much earlier than another.
const DOUBT: Duration = Duration::from_secs(4);

/// Serves one life of the copy topic. Dropping it ends its reads and writes.
pub(crate) struct CopyLink {
    topic: CopyTopic,
    id: CopyId,
    sink: Sink,
    reader: mpsc::Sender<(Assignment, i64)>,
    to_writer: LinkSender,
    /// A failure that the copy's deletion would explain, and when it came. It ends the store if checks go on
    /// finding the same copy.
    doubt: Option<(Error, Instant)>,
    tasks: JoinSet<()>,
}

/// What a link's tasks and its reader have to tell, by way of the writer's queue.
#[derive(Debug)]
pub(crate) struct LinkMessage {
    /// Counts the links of this store, so that late news about an earlier copy is ignored.
    link: u64,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Answer(CopyAnswer),
    Failure(Error),
    Verdict(Result<Verdict, Error>),
}

#[derive(Clone)]
pub(super) struct LinkSender {
    deliver: Arc<dyn Fn(LinkMessage) + Send + Sync>,
    link: u64,
}

impl CopyLink {
    /// What is given to `deliver`, on any thread, must come back through [`Self::hear`].
    pub(crate) fn start(
        copy: OpenCopy,
        deliver: impl Fn(LinkMessage) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::with_sender(copy, LinkSender { deliver: Arc::new(deliver), link: 0 })
    }

    pub(crate) fn carry_out(&mut self, request: CopyRequest) {
        match request {
            CopyRequest::Produce(records) => self.produce(records),
            // A reader that is gone has said why.
            CopyRequest::Read(assignment, from) => drop(self.reader.send((assignment, from))),
            CopyRequest::Check(partitions) => self.check(partitions),
        }
    }

    fn produce(&mut self, records: Vec<CopyRecord>) {
        let (sink, to_writer) = (self.sink.clone(), self.to_writer.clone());
        self.spawn(async move {
            match sink.send(&records).await {
                Ok(offsets) => to_writer.answer(CopyAnswer::Produced(offsets)),
                // Kafka may be down for any time, and parking waits for it. A refusal ends the worker.
                Err(Unsent::ForNow(error)) => {
                    tracing::warn!(%error, "parking and replaying wait until the topic copy can be written");
                    tokio::time::sleep(RESEND_PAUSE).await;
                    to_writer.answer(CopyAnswer::Unsent(records));
                }
                Err(Unsent::ForGood(error)) => to_writer.fail(error),
            }
        });
    }

    fn check(&mut self, partitions: BTreeSet<TopicPartition>) {
        self.topic.note_sources(&partitions);
        let (topic, id, to_writer) = (self.topic.clone(), self.id.clone(), self.to_writer.clone());
        self.spawn(async move { to_writer.send(Content::Verdict(topic.check(&id, &partitions).await)) });
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        // A task that has ended stays in the set until it is joined.
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn_on(task, &self.topic.runtime);
    }

    /// Returns what the message is to the keeper, if anything. An error ends the store.
    pub(crate) fn hear(&mut self, message: LinkMessage) -> Result<Option<CopyAnswer>, Error> {
        if message.link != self.to_writer.link {
            return Ok(None);
        }
        match message.content {
            Content::Answer(answer) => Ok(Some(answer)),
            Content::Failure(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Kafka) => {
                self.doubt.get_or_insert((error, Instant::now()));
                Ok(None)
            }
            Content::Failure(error) => Err(error),
            Content::Verdict(verdict) => self.take_verdict(verdict?).map(Some),
        }
    }

    fn take_verdict(&mut self, verdict: Verdict) -> Result<CopyAnswer, Error> {
        match verdict {
            Verdict::Same { missing, offsets } => {
                if let Some((error, _)) = self.doubt.as_ref().filter(|(_, since)| since.elapsed() >= DOUBT) {
                    return Err(error.clone());
                }
                self.id.update(offsets.clone());
                Ok(CopyAnswer::SameCopy { missing, offsets })
            }
            Verdict::New(copy) => {
                tracing::error!(
                    topic = self.topic.name,
                    "the topic copy was deleted or replaced, or has lost records; writing it again from this disk. \
                     Dead letters that were on no worker's disk are lost"
                );
                let rules = copy.rules.clone();
                self.to_writer.link += 1;
                *self = Self::with_sender(*copy, self.to_writer.clone())?;
                Ok(CopyAnswer::NewCopy(rules))
            }
        }
    }

    fn with_sender(copy: OpenCopy, to_writer: LinkSender) -> Result<Self, Error> {
        let OpenCopy { topic, rules, sink, scanner } = copy;
        let reader = reader::start(scanner, sink.layout.clone(), to_writer.clone())?;
        let mut tasks = JoinSet::new();
        tasks.spawn_on(topic.clone().review_for_ever(), &topic.runtime);
        Ok(Self { topic, id: rules.id, sink, reader, to_writer, doubt: None, tasks })
    }
}

impl LinkSender {
    pub(super) fn answer(&self, answer: CopyAnswer) {
        self.send(Content::Answer(answer));
    }

    pub(super) fn fail(&self, error: Error) {
        self.send(Content::Failure(error));
    }

    fn send(&self, content: Content) {
        (self.deliver)(LinkMessage { link: self.link, content });
    }
}
