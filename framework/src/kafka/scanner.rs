//! Reads chosen partitions of one topic to their end, outside any group.
//!
//! A scan first seeks to the end, to learn where that is, and only then reads. A new leader serves fetches while its
//! high watermark is still below records that were acknowledged, so a scan that only fetched would stop short of
//! those. A seek asks the leader for its end, which it refuses to name until it has caught up.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{self, Context};
use super::consumer::{cached_watermarks, is_unreadable};
use super::role::Role;
use crate::{Connection, Error, TopicPartition};

/// A seek waits for librdkafka's main thread, and not for a broker.
const SEEK_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Scanner {
    consumer: BaseConsumer<Context>,
    topic: String,
    scans: HashMap<i32, Scan>,
    /// A scan that ended with the record that was last returned.
    ended: Option<i32>,
}

struct Scan {
    next: i64,
    /// Where it stops, once that is known. Others may go on writing.
    end: Option<i64>,
}

#[derive(Debug)]
pub(crate) enum Scanned {
    Record {
        partition: i32,
        offset: i64,
        key: Vec<u8>,
        value: Option<Vec<u8>>,
    },
    /// Everything below this offset has been read, and the scan has stopped.
    End {
        partition: i32,
        offset: i64,
    },
}

impl Scanner {
    /// librdkafka wants a group even to assign by hand. The scanner neither joins it nor commits.
    pub(crate) fn open(connection: &Connection, group: &str, topic: &str) -> Result<Self, Error> {
        let own = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "earliest"),
            ("check.crcs", "true"),
            ("fetch.min.bytes", "1"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "1"),
            // One fetch is in flight to a broker, so from 20 ms away this brings 100 MB a second.
            ("max.partition.fetch.bytes", "2097152"),
            ("fetch.max.bytes", "2097152"),
            ("queued.min.messages", "20000"),
            ("queued.max.messages.kbytes", "4096"),
            // Whatever was written must be readable. This also bounds a batch of zstd once it is decompressed.
            ("receive.message.max.bytes", "2147483647"),
        ];
        let consumer = client::settings(connection, Role::Copy, &own)
            .create_with_context(Context::quiet(connection))
            .map_err(|error| <Context>::quiet(connection).explain("open a reader", error))?;
        Ok(Self { consumer, topic: topic.into(), scans: HashMap::new(), ended: None })
    }

    pub(crate) fn topic(&self) -> &str {
        &self.topic
    }

    pub(crate) fn start(&mut self, partition: i32, from: i64) -> Result<(), Error> {
        self.scans.insert(partition, Scan { next: from, end: None });
        self.consumer
            .incremental_assign(&self.list(partition, Offset::End)?)
            .map_err(|error| self.explain(error))
    }

    pub(crate) fn stop(&mut self, partition: i32) -> Result<(), Error> {
        self.ended.take_if(|ended| *ended == partition);
        if self.scans.remove(&partition).is_none() {
            return Ok(());
        }
        self.consumer
            .incremental_unassign(&self.list(partition, Offset::Invalid)?)
            .map_err(|error| self.explain(error))
    }

    pub(crate) fn poll(&mut self, timeout: Duration) -> Result<Option<Scanned>, Error> {
        if let Some(partition) = self.ended {
            let offset = self.scans[&partition].next;
            self.stop(partition)?;
            return Ok(Some(Scanned::End { partition, offset }));
        }
        super::login::pass_on_token(self.consumer.client());
        match self.consumer.poll(timeout) {
            Some(Ok(message)) => {
                let (partition, offset) = (message.partition(), message.offset());
                let Some(scan) = self.scans.get_mut(&partition) else { return Ok(None) };
                let Some(end) = scan.end else {
                    drop(message);
                    return self.read_up_to(partition, offset).map(|()| None);
                };
                scan.next = offset + 1;
                self.ended = (end <= scan.next).then_some(partition);
                let (key, value) =
                    (message.key().unwrap_or_default().into(), message.payload().map(Into::into));
                Ok(Some(Scanned::Record { partition, offset, key, value }))
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => self.catch_up(partition).map(|()| None),
            Some(Err(error)) if error.rdkafka_error_code().is_some_and(ends_the_scan) => {
                Err(self.explain(error))
            }
            Some(Err(_)) | None => Ok(None),
        }
    }

    /// A scan churns through large buffers on several threads, and glibc would keep each thread's peak for ever.
    #[allow(unsafe_code)]
    pub(crate) fn release_memory(&self) {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            // SAFETY: this is glibc's signature, and the call touches no memory that is in use.
            unsafe extern "C" {
                safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
            }
            malloc_trim(0);
        }
    }

    /// Why a scan gets no answer.
    pub(crate) fn explain_silence(&self) -> Error {
        self.explain(KafkaError::MessageConsumption(Code::OperationTimedOut))
    }

    /// The consumer has reached the partition's high watermark.
    fn catch_up(&mut self, partition: i32) -> Result<(), Error> {
        let Some(scan) = self.scans.get_mut(&partition) else { return Ok(()) };
        let log = cached_watermarks(&self.consumer, &TopicPartition::new(&self.topic, partition));
        match (scan.end, log.map(|log| log.end)) {
            (None, Some(high)) => self.read_up_to(partition, high),
            (Some(end), Some(high)) if end <= high => {
                self.ended = Some(partition);
                Ok(())
            }
            // The leader has changed during the scan, so ask the new one.
            _ => {
                scan.end = None;
                self.seek(partition, Offset::End)
            }
        }
    }

    fn read_up_to(&mut self, partition: i32, end: i64) -> Result<(), Error> {
        let scan = self.scans.get_mut(&partition).expect("the caller has found it");
        scan.end = Some(end);
        match scan.next {
            next if end <= next => self.ended = Some(partition),
            0 => self.seek(partition, Offset::Beginning)?,
            next => self.seek(partition, Offset::Offset(next))?,
        }
        Ok(())
    }

    fn seek(&self, partition: i32, to: Offset) -> Result<(), Error> {
        self.consumer.seek(&self.topic, partition, to, SEEK_TIMEOUT).map_err(|error| self.explain(error))
    }

    fn list(&self, partition: i32, offset: Offset) -> Result<TopicPartitionList, Error> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, partition, offset).map_err(|error| self.explain(error))?;
        Ok(list)
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.consumer.context().explain(&format!("read the topic {}", self.topic), error)
    }
}

pub(super) fn ends_the_scan(code: Code) -> bool {
    is_unreadable(code)
        || matches!(code, Code::UnknownPartition | Code::UnknownTopic | Code::UnknownTopicOrPartition)
}

impl fmt::Debug for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scanner").field("topic", &self.topic).finish_non_exhaustive()
    }
}
