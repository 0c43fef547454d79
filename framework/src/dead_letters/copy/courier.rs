//! Carries out the keeper's reads, writes and checks of the copy.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::reader::Reader;
use super::sink::{Sink, Unsent};
use super::topic::Verdict;
use super::{CopyId, CopyRecord, CopyTopic, OpenCopy};
use crate::dead_letters::keeper::{Assignment, Request};
use crate::dead_letters::store::Inbox;
use crate::{Error, ErrorKind, TopicPartition};

const RESEND_PAUSE: Duration = Duration::from_secs(2);
/// One broker can know that the copy was deleted this much earlier than another.
const DOUBT: Duration = Duration::from_secs(4);

/// Serves one life of the copy topic. Dropping it ends its reads and writes.
#[derive(Debug)]
pub(in crate::dead_letters) struct Courier {
    topic: CopyTopic,
    id: CopyId,
    sink: Sink,
    reader: Reader,
    mail: Mail,
    /// A failure that the copy's deletion would explain, and when it came.
    doubt: Option<(Error, Instant)>,
    sending: JoinSet<()>,
    checking: JoinSet<()>,
    _reviewing: JoinSet<()>,
}

/// What a courier's tasks and its reader have to tell, by way of the writer's queue.
#[derive(Debug)]
pub(in crate::dead_letters) struct News {
    /// Counts the couriers of this store, so that late news about an earlier copy is ignored.
    courier: u64,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Answer(Request),
    Failure(Error),
    Verdict(Result<Verdict, Error>),
}

#[derive(Clone, Debug)]
pub(super) struct Mail {
    pub(super) inbox: Inbox,
    courier: u64,
}

impl Courier {
    pub(in crate::dead_letters) fn start(copy: OpenCopy, inbox: Inbox) -> Result<Self, Error> {
        Self::with_mail(copy, Mail { inbox, courier: 0 })
    }

    pub(in crate::dead_letters) fn read(&self, assignment: Assignment, from: i64) {
        self.reader.read(assignment, from);
    }

    pub(in crate::dead_letters) fn produce(&mut self, records: Vec<CopyRecord>) {
        let (sink, mail) = (self.sink.clone(), self.mail.clone());
        let send = async move {
            match sink.send(&records).await {
                Ok(offsets) => mail.answer(Request::Produced(offsets)),
                // Kafka may be down for any time, and parking waits for it. A refusal ends the worker.
                Err(Unsent::ForNow(error)) => {
                    tracing::warn!(%error, "parking and replaying wait until the topic copy can be written");
                    tokio::time::sleep(RESEND_PAUSE).await;
                    mail.answer(Request::Unsent(records));
                }
                Err(Unsent::ForGood(error)) => mail.fail(error),
            }
        };
        // The keeper sends one batch at a time, so the last task is over.
        self.sending = JoinSet::new();
        self.sending.spawn_on(send, &self.topic.runtime);
    }

    pub(in crate::dead_letters) fn check(&mut self, partitions: BTreeSet<TopicPartition>) {
        self.topic.note_sources(&partitions);
        let (topic, id, mail) = (self.topic.clone(), self.id.clone(), self.mail.clone());
        let check = async move { mail.send(Content::Verdict(topic.check(&id, &partitions).await)) };
        // The keeper asks for one check at a time.
        self.checking = JoinSet::new();
        self.checking.spawn_on(check, &self.topic.runtime);
    }

    /// Returns what the news is to the keeper, if anything. An error ends the store.
    pub(in crate::dead_letters) fn hear(&mut self, news: News) -> Result<Option<Request>, Error> {
        if news.courier != self.mail.courier {
            return Ok(None);
        }
        match news.content {
            Content::Answer(request) => Ok(Some(request)),
            Content::Failure(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Kafka) => {
                self.doubt.get_or_insert((error, Instant::now()));
                Ok(None)
            }
            Content::Failure(error) => Err(error),
            Content::Verdict(verdict) => self.take_verdict(verdict?).map(Some),
        }
    }

    fn take_verdict(&mut self, verdict: Verdict) -> Result<Request, Error> {
        match verdict {
            Verdict::Same { missing, offsets } => {
                if let Some((error, _)) = self.doubt.as_ref().filter(|(_, since)| since.elapsed() >= DOUBT) {
                    return Err(error.clone());
                }
                self.id.update(offsets.clone());
                Ok(Request::SameCopy { missing, offsets })
            }
            Verdict::New(copy) => {
                tracing::error!(
                    topic = self.topic.name,
                    "the topic copy was deleted or replaced, or has lost records; writing it again from this disk. \
                     Dead letters that were on no worker's disk are lost"
                );
                let rules = copy.rules.clone();
                *self = Self::with_mail(*copy, Mail { courier: self.mail.courier + 1, ..self.mail.clone() })?;
                Ok(Request::NewCopy(rules))
            }
        }
    }

    fn with_mail(OpenCopy { topic, rules, client }: OpenCopy, mail: Mail) -> Result<Self, Error> {
        let reader = Reader::start(client.scanner, client.sink.layout.clone(), mail.clone())?;
        let mut reviewing = JoinSet::new();
        reviewing.spawn_on(topic.clone().review_for_ever(), &topic.runtime);
        Ok(Self {
            topic,
            id: rules.id,
            sink: client.sink,
            reader,
            mail,
            doubt: None,
            sending: JoinSet::new(),
            checking: JoinSet::new(),
            _reviewing: reviewing,
        })
    }
}

impl Mail {
    pub(super) fn answer(&self, request: Request) {
        self.send(Content::Answer(request));
    }

    pub(super) fn fail(&self, error: Error) {
        self.send(Content::Failure(error));
    }

    fn send(&self, content: Content) {
        self.inbox.tell(News { courier: self.courier, content });
    }
}
