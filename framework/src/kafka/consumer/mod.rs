//! The worker's consumer. Nothing here blocks on the network, except where it says so.
#![allow(unsafe_code)]

mod commits;
mod context;
mod headers;
mod membership;
mod offsets;
mod partition_queue;
mod queue;
mod reader;
mod sizing;

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{TopicPartitionList, bindings as sys};

pub(crate) use self::commits::Commits;
use self::context::Rebalances;
use self::partition_queue::PartitionQueue;
pub(super) use self::partition_queue::copy_record;
use self::queue::Queue;
use self::reader::Reader;
use super::client;
use super::role::Role;
use crate::engine::{Fetched, PartitionId, Rebalance};
use crate::model::Commit;
use crate::runtime::{DriverWaker, spawn_thread};
use crate::{Config, Error, ErrorKind, TopicPartition};

type Client = BaseConsumer<client::Context<Rebalances>>;

/// What a worker's consumer sets, unless `[kafka]` says otherwise. The first group cannot be overridden.
pub const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    // The end of a partition lies beyond its last record when a transaction's marker follows that.
    ("enable.partition.eof", "true"),
    //
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    // A partition whose queue was full is fetched again this soon after it has room.
    ("fetch.queue.backoff.ms", "2"),
    // The limits on prefetching apply to each partition. The session keeps them within its budget by the next three,
    // which it changes as it runs.
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "8000"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.wait.max.ms", "500"),
];

const BLOCKING_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Consumer {
    main: Queue,
    /// librdkafka reports a commit's result only on a queue that the commit names.
    commits: Queue,
    client: Arc<Client>,
    /// By [`PartitionId`].
    readers: Vec<Option<Reader>>,
    group: String,
    partition_wire_bytes: usize,
    waker: DriverWaker,
    /// Whether the session has been told of the rebalance that waits for an answer.
    is_rebalance_told: bool,
    is_committing: bool,
    /// librdkafka starts new partitions only once the commit in flight is answered.
    starts_are_deferred: bool,
    scratch: Vec<u8>,
}

impl Consumer {
    pub(crate) fn open(
        config: &Config,
        partition_wire_bytes: usize,
        waker: &DriverWaker,
    ) -> Result<Self, Error> {
        let connection = config.connection();
        let partition_fetch = partition_wire_bytes.to_string();
        let chosen = [("group.id", &*config.group), ("max.partition.fetch.bytes", &partition_fetch)];
        let defaults = [&chosen, CONSUMER_DEFAULTS].concat();
        let client: Arc<Client> = client::settings(&connection, Role::Consumer, &defaults)
            .create_with_context::<_, Client>(client::Context::new(&connection))
            .map_err(|error| <client::Context>::quiet(&connection).explain("open the consumer", error))?
            .into();
        let native = client.client().native_ptr();
        // SAFETY: both handles are new, and of this client.
        let queues = unsafe {
            let main = Queue::adopt(sys::rd_kafka_queue_get_consumer(native), &client, waker);
            main.zip(Queue::adopt(sys::rd_kafka_queue_new(native), &client, waker))
        };
        let (main, commits) =
            queues.ok_or_else(|| Error::new(ErrorKind::Internal, "librdkafka has no consumer queue"))?;
        Ok(Self {
            main,
            commits,
            client,
            readers: Vec::new(),
            group: config.group.clone(),
            partition_wire_bytes,
            waker: waker.clone(),
            is_rebalance_told: false,
            is_committing: false,
            starts_are_deferred: false,
            scratch: Vec::new(),
        })
    }

    /// Puts a new consumer in its place, and does not wait for the old one to leave.
    pub(crate) fn replace(&mut self, config: &Config) -> Result<(), Error> {
        let new = Self::open(config, self.partition_wire_bytes, &self.waker)?;
        std::mem::replace(self, new).close(Duration::ZERO);
        Ok(())
    }

    /// Serves librdkafka's events, and shows the group that the worker is alive. Unless this is a tick, that is
    /// skipped while there are none.
    pub(crate) fn poll(&mut self, is_tick: bool) -> Result<(), Error> {
        super::login::pass_on_token(self.client.client());
        if is_tick {
            self.readers.iter_mut().flatten().filter(|reader| reader.must_restart).for_each(Reader::restart);
        }
        let mut force = is_tick;
        while force || self.main.has_news() {
            force = false;
            let poll = || self.client.poll(Duration::ZERO).map(|event| event.map(drop));
            match self.main.serve(poll).unwrap_or_else(poll) {
                Some(Ok(())) => {
                    return Err(Error::new(ErrorKind::Internal, "a record came by the wrong queue"));
                }
                Some(Err(error)) => self.check(error)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Gives each rebalance once, and the next only after that one is answered.
    pub(crate) fn next_rebalance(&mut self) -> Option<Rebalance> {
        if self.is_rebalance_told {
            return None;
        }
        let rebalance = self.client.context().events.unanswered.lock().front().cloned();
        self.is_rebalance_told = rebalance.is_some();
        rebalance
    }

    /// Answers [`Rebalance::Assign`], with the commit from which to read each partition.
    pub(crate) fn assign(
        &mut self,
        starts: &[(PartitionId, TopicPartition, Option<Commit>)],
    ) -> Result<(), Error> {
        for (id, partition, start) in starts {
            let queue = PartitionQueue::split(&self.client, partition, &self.waker)?;
            self.readers.resize_with(self.readers.len().max(id.0 + 1), || None);
            self.readers[id.0] = Some(Reader::new(queue, start.clone()));
        }
        self.note_answered();
        self.starts_are_deferred = self.is_committing;
        let list =
            positions(&self.client, starts.iter().map(|(_, partition, start)| (partition, start.as_ref())));
        context::assign(&self.client, &list).map_err(|error| self.explain("take partitions of", error))
    }

    /// Answers [`Rebalance::Revoke`] or [`Rebalance::Lose`].
    pub(crate) fn unassign(
        &mut self,
        ids: &[PartitionId],
        partitions: &[TopicPartition],
    ) -> Result<(), Error> {
        // A pause would outlive the assignment.
        let paused = ids.iter().filter(|&&id| self.reader(id).is_some_and(|reader| reader.is_paused));
        self.set_paused(&paused.copied().collect::<Vec<_>>(), false);
        for id in ids {
            self.readers.get_mut(id.0).map(Option::take);
        }
        self.note_answered();
        context::unassign(&self.client, &offsets::list(partitions))
            .map_err(|error| self.explain("give partitions back to", error))
    }

    /// Stops or resumes fetching. A pause drops what was prefetched.
    pub(crate) fn set_paused(&mut self, ids: &[PartitionId], paused: bool) {
        let list = offsets::list(ids.iter().filter_map(|&id| Some(&self.reader(id)?.queue.partition)));
        if list.count() == 0 {
            return;
        }
        // The only error is for a partition that no longer exists.
        let _ = if paused { self.client.pause(&list) } else { self.client.resume(&list) };
        for id in ids {
            let Some(Some(reader)) = self.readers.get_mut(id.0) else { continue };
            reader.is_paused = paused;
            if paused {
                reader.drop_prefetch(&mut self.scratch);
            }
        }
    }

    pub(crate) fn read(&mut self, id: PartitionId, limit: usize, into: &mut Vec<Fetched>) {
        if let Some(Some(reader)) = self.readers.get_mut(id.0)
            && reader.is_ready()
        {
            reader.read(limit, &mut self.scratch, into);
        }
    }

    pub(crate) fn read_anew(&mut self, id: PartitionId) {
        if let Some(Some(reader)) = self.readers.get_mut(id.0) {
            reader.restart();
        }
    }

    pub(crate) fn keep_position(&self, id: PartitionId) {
        if let Some(reader) = self.reader(id) {
            reader.keep_position();
        }
    }

    /// A partition's first and end offsets, as of the last fetch.
    pub(crate) fn watermarks(&self, partition: &TopicPartition) -> Option<Range<i64>> {
        cached_watermarks(&self.client, partition)
    }

    /// Leaves the group. With Kafka down that can take a session time-out, so after `patience` it is left
    /// to finish by itself.
    pub(crate) fn close(self, patience: Duration) {
        let (closed, done) = mpsc::channel::<()>();
        let closing = spawn_thread("pawl-close", move || {
            drop(self);
            drop(closed);
        });
        if closing.is_ok() {
            let _ = done.recv_timeout(patience);
        }
    }

    fn reader(&self, id: PartitionId) -> Option<&Reader> {
        self.readers.get(id.0)?.as_ref()
    }

    fn note_answered(&mut self) {
        self.client.context().events.unanswered.lock().pop_front();
        self.is_rebalance_told = false;
        // Another may be waiting behind it.
        self.waker.wake();
    }

    fn explain(&self, doing: &str, error: KafkaError) -> Error {
        self.client.context().explain(&format!("{doing} the group {}", self.group), error)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.readers.clear();
        // The close waits for the answer to any rebalance.
        let rebalances = &self.client.context().events;
        rebalances.closing.store(true, Ordering::Release);
        let unanswered = std::mem::take(&mut *rebalances.unanswered.lock());
        for rebalance in &unanswered {
            context::dismiss(&self.client, rebalance);
        }
    }
}

/// librdkafka takes "the beginning" from its last fetch, which may have been of an earlier topic of the same
/// name. Offset 0 skips nothing, and if that is gone it asks the broker.
fn positions<'a>(
    client: &Client,
    starts: impl IntoIterator<Item = (&'a TopicPartition, Option<&'a Commit>)>,
) -> TopicPartitionList {
    static ZERO: Commit = Commit { offset: 0, leader_epoch: -1, metadata: String::new() };
    offsets::list_at(starts.into_iter().map(|(partition, start)| {
        let was_trimmed = || cached_watermarks(client, partition).is_some_and(|log| log.start > 0);
        (partition, start.or_else(|| was_trimmed().then_some(&ZERO)))
    }))
}

/// Whether librdkafka skips a batch with this error, or asks for it for ever.
pub(super) fn is_unreadable(code: Code) -> bool {
    matches!(
        code,
        Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented
            | Code::InvalidMessage
            | Code::MessageSizeTooLarge
            | Code::UnsupportedCompressionType
            | Code::TopicAuthorizationFailed
    )
}

/// A partition's first and end offsets, as of the last fetch.
pub(super) fn cached_watermarks<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partition: &TopicPartition,
) -> Option<Range<i64>> {
    let (topic, partition) = (CString::new(partition.topic()).ok()?, partition.partition());
    let (mut low, mut high) = (-1, -1);
    // SAFETY: the client is alive, the name ends in NUL, and the call only writes the two numbers.
    unsafe {
        sys::rd_kafka_get_watermark_offsets(
            consumer.client().native_ptr(),
            topic.as_ptr(),
            partition,
            &mut low,
            &mut high,
        )
    };
    (high >= 0).then_some(low.max(0)..high)
}

/// # Safety
///
/// `data` must be null, or point to `len` bytes that outlive `'a`.
unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller has promised.
    (!data.is_null()).then(|| unsafe { std::slice::from_raw_parts(data.cast(), len) })
}
