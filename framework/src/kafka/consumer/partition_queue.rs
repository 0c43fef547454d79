//! One partition's own queue, read in batches. Leaving it unread is the worker's back-pressure.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;
use rdkafka::{ClientContext as _, bindings as sys};

use super::queue::Queue;
use super::{BLOCKING_TIMEOUT, Client, bytes, cached_watermarks, headers, is_unreadable, positions};
use crate::engine::{Fetched, MAX_READ};
use crate::model::{Commit, Position};
use crate::runtime::DriverWaker;
use crate::{Error, ErrorKind, Record, TopicPartition};

/// Takes from librdkafka's queue, and knows nothing of where it should be.
pub(super) struct PartitionQueue {
    queue: Queue,
    client: Arc<Client>,
    pub(super) partition: TopicPartition,
}

impl PartitionQueue {
    /// Must come before the partition is assigned, so that no record takes the main queue.
    pub(super) fn split(
        client: &Arc<Client>,
        partition: &TopicPartition,
        waker: &DriverWaker,
    ) -> Result<Self, Error> {
        let failed = || Error::new(ErrorKind::Internal, format!("librdkafka has no queue for {partition}"));
        let topic = CString::new(partition.topic()).map_err(|_| failed())?;
        // SAFETY: the client is alive and the name ends in NUL. The handle is new, and is checked for null.
        let queue = unsafe {
            let raw = sys::rd_kafka_queue_get_partition(
                client.client().native_ptr(),
                topic.as_ptr(),
                partition.partition(),
            );
            if !raw.is_null() {
                sys::rd_kafka_queue_forward(raw, ptr::null_mut());
            }
            Queue::adopt(raw, client, waker).ok_or_else(failed)?
        };
        Ok(Self { queue, client: client.clone(), partition: partition.clone() })
    }

    /// Whether anything may be waiting.
    pub(super) fn is_ready(&self) -> bool {
        self.queue.has_news()
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Copies up to `limit` waiting records, without blocking. `scratch` is only there to be reused.
    pub(super) fn read(&self, limit: usize, scratch: &mut Vec<u8>, into: &mut Vec<Fetched>) {
        let mut messages = [ptr::null_mut(); MAX_READ];
        // SAFETY: the array has room for as many pointers as are asked for.
        let consume = || unsafe {
            sys::rd_kafka_consume_batch_queue(self.queue.raw(), 0, messages.as_mut_ptr(), limit.min(MAX_READ))
        };
        let count = self.queue.serve(consume).unwrap_or(0).max(0) as usize;
        for &message in &messages[..count] {
            // SAFETY: each of these messages is valid and ours, and nothing of it is kept.
            unsafe {
                into.extend(self.copy(message, scratch));
                sys::rd_kafka_message_destroy(message);
            }
        }
    }

    /// The partition's first and end offsets, as of the last fetch.
    pub(super) fn watermarks(&self) -> Option<Range<i64>> {
        cached_watermarks(&self.client, &self.partition)
    }

    /// Reads on from a commit or from the beginning. Given a leader epoch, librdkafka first asks the leader
    /// whether the log was cut below the offset, and goes back if so. Returns whether the seek was taken.
    pub(super) fn seek(&self, to: Option<&Commit>) -> bool {
        // This waits for librdkafka's main thread, and not for a broker.
        let sought =
            self.client.seek_partitions(positions(&self.client, [(&self.partition, to)]), BLOCKING_TIMEOUT);
        sought.is_ok_and(|list| list.elements().iter().all(|element| element.error().is_ok()))
    }

    /// # Safety
    ///
    /// The message must have come from librdkafka.
    unsafe fn copy(&self, raw: *const sys::rd_kafka_message_t, scratch: &mut Vec<u8>) -> Option<Fetched> {
        // SAFETY: promised by the caller.
        let message = unsafe { &*raw };
        if message.err != NO_ERROR {
            return self.explain(message.err.into(), message.offset);
        }
        // SAFETY: a message without an error is a record.
        Some(
            unsafe { copy_record(raw, self.partition.topic(), scratch) }
                .map_or_else(Fetched::Unreadable, Fetched::Record),
        )
    }

    fn explain(&self, code: Code, offset: i64) -> Option<Fetched> {
        if code == Code::PartitionEOF {
            return Some(Fetched::End(offset));
        }
        let doing = format!("read {} at offset {offset}", self.partition);
        let error = self.client.context().explain_code(&doing, code, "");
        if is_unreadable(code) {
            return Some(Fetched::Unreadable(error));
        }
        self.client.context().error(KafkaError::MessageConsumption(code), &error.to_string());
        None
    }
}

/// # Safety
///
/// `raw` must be a record as librdkafka handed it to a consumer.
pub(in crate::kafka) unsafe fn copy_record(
    raw: *const sys::rd_kafka_message_t,
    topic: &str,
    scratch: &mut Vec<u8>,
) -> Result<Record, Error> {
    // SAFETY: as the caller has promised. A message owns its key and its payload.
    unsafe {
        let message = &*raw;
        let (partition, offset) = (message.partition, message.offset);
        let headers = headers::of(raw).map_err(|_| {
            let partition = TopicPartition::new(topic, partition);
            let why = "its headers cannot be parsed; to go on without it, move the group's offset past it";
            Error::new(ErrorKind::Kafka, format!("cannot read {partition} at offset {offset}: {why}"))
        })?;
        let position = Position {
            partition,
            offset,
            leader_epoch: sys::rd_kafka_message_leader_epoch(message),
            timestamp: sys::rd_kafka_message_timestamp(message, ptr::null_mut()),
        };
        let (key, value) = (bytes(message.key, message.key_len), bytes(message.payload, message.len));
        Ok(Record::assemble(scratch, topic, position, key, value, headers))
    }
}
