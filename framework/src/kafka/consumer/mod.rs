//! The worker's consumer. Nothing here blocks on the network, except where it says so.
#![allow(unsafe_code)]

mod commits;
mod context;
mod headers;
mod membership;
mod offsets;
mod queue;
mod reader;

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{TopicPartitionList, bindings as sys};

pub(crate) use self::commits::Commits;
use self::context::GroupContext;
pub(crate) use self::context::Rebalance;
pub(crate) use self::membership::Absence;
use self::queue::Queue;
pub(crate) use self::reader::{Fetched, MAX_BATCH, Reader};
use super::client;
use super::role::Role;
use crate::model::Commit;
use crate::runtime::{Bell, spawn_thread};
use crate::{Config, Error, ErrorKind, TopicPartition};

type Client = BaseConsumer<GroupContext>;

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
    // Prefetching is limited for each partition, since each has a queue of its own.
    ("queued.min.messages", "8000"),
    ("queued.max.messages.kbytes", "1024"),
    ("max.partition.fetch.bytes", "131072"),
    ("fetch.max.bytes", "2097152"),
    // A partition whose queue was full waits for both of these before it is fetched again.
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "50"),
];

const BLOCKING_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Consumer {
    main: Queue,
    /// librdkafka reports a commit's result only on a queue that the commit names.
    commits: Queue,
    client: Arc<Client>,
    group: String,
    bell: Bell,
}

impl Consumer {
    pub(crate) fn open(config: &Config, bell: &Bell) -> Result<Self, Error> {
        let connection = config.connection();
        let defaults = [&[("group.id", &*config.group)], CONSUMER_DEFAULTS].concat();
        let client: Arc<Client> = client::settings(&connection, Role::Consumer, &defaults)
            .create_with_context::<_, Client>(GroupContext::new(&connection))
            .map_err(|error| <client::Context>::quiet(&connection).explain("open the consumer", error))?
            .into();
        let native = client.client().native_ptr();
        // SAFETY: both handles are new, and of this client.
        let queues = unsafe {
            let main = Queue::adopt(sys::rd_kafka_queue_get_consumer(native), &client, bell);
            main.zip(Queue::adopt(sys::rd_kafka_queue_new(native), &client, bell))
        };
        let (main, commits) =
            queues.ok_or_else(|| Error::new(ErrorKind::Internal, "librdkafka has no consumer queue"))?;
        Ok(Self { main, commits, client, group: config.group.clone(), bell: bell.clone() })
    }

    /// Serves librdkafka's events, and shows the group that the worker is alive. Without `force`, that is
    /// skipped while there are none.
    pub(crate) fn poll(&self, force: bool) -> Result<(), Error> {
        let mut force = force;
        while std::mem::take(&mut force) || self.main.is_rung() {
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

    /// The rebalance that waits for an answer.
    pub(crate) fn rebalance(&self) -> Option<Rebalance> {
        self.client.context().rebalances.lock().front().cloned()
    }

    /// Returns once librdkafka's main thread has finished what it is doing.
    pub(crate) fn await_main_thread(&self) {
        let _ = self.client.assignment();
    }

    /// Answers [`Rebalance::Assign`], with the commit from which to read each partition.
    pub(crate) fn assign(&self, starts: &[(TopicPartition, Option<Commit>)]) -> Result<Vec<Reader>, Error> {
        let readers = starts.iter().map(|(partition, _)| Reader::split(&self.client, partition, &self.bell));
        let readers = readers.collect::<Result<_, _>>()?;
        self.client.context().rebalances.lock().pop_front();
        let list = self.positions(starts.iter().map(|(partition, start)| (partition, start.as_ref())));
        context::assign(&self.client, &list).map_err(|error| self.explain("take partitions of", error))?;
        Ok(readers)
    }

    /// Answers [`Rebalance::Revoke`] or [`Rebalance::Lose`].
    pub(crate) fn unassign(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        self.client.context().rebalances.lock().pop_front();
        context::unassign(&self.client, &offsets::list(partitions))
            .map_err(|error| self.explain("give partitions back to", error))
    }

    /// Stops or resumes fetching. A pause drops what was prefetched, and outlives the assignment.
    pub(crate) fn set_paused<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        paused: bool,
    ) {
        let list = offsets::list(partitions);
        if list.count() > 0 {
            // The only error is for a partition that no longer exists.
            let _ = if paused { self.client.pause(&list) } else { self.client.resume(&list) };
        }
    }

    /// Reads on from a commit or from the beginning. Given a leader epoch, librdkafka first asks the leader
    /// whether the log was cut below the offset, and goes back if so. Returns whether the seek was taken.
    pub(crate) fn seek(&self, partition: &TopicPartition, to: Option<&Commit>) -> bool {
        // This waits for librdkafka's main thread, and not for a broker.
        let sought = self.client.seek_partitions(self.positions([(partition, to)]), BLOCKING_TIMEOUT);
        sought.is_ok_and(|list| list.elements().iter().all(|element| element.error().is_ok()))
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

    /// librdkafka takes "the beginning" from its last fetch, which may have been of an earlier topic of the same
    /// name. Offset 0 skips nothing, and if that is gone it asks the broker.
    fn positions<'a>(
        &self,
        starts: impl IntoIterator<Item = (&'a TopicPartition, Option<&'a Commit>)>,
    ) -> TopicPartitionList {
        static ZERO: Commit = Commit { offset: 0, leader_epoch: -1, metadata: String::new() };
        offsets::list_at(starts.into_iter().map(|(partition, start)| {
            let was_trimmed = || cached_watermarks(&self.client, partition).is_some_and(|log| log.start > 0);
            (partition, start.or_else(|| was_trimmed().then_some(&ZERO)))
        }))
    }

    fn explain(&self, doing: &str, error: KafkaError) -> Error {
        self.client.context().base.explain(&format!("{doing} the group {}", self.group), error)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        // The close waits for the answer to any rebalance.
        let context = self.client.context();
        context.closing.store(true, Ordering::Release);
        let unanswered = std::mem::take(&mut *context.rebalances.lock());
        unanswered.iter().for_each(|rebalance| rebalance.dismiss(&self.client));
    }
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
