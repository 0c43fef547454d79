//! Reads one partition, and hides the ways in which librdkafka loses its place.

use super::partition_queue::PartitionQueue;
use crate::engine::{Backlog, Fetched};
use crate::model::Commit;

pub(super) struct Reader {
    pub(super) queue: PartitionQueue,
    pub(super) is_paused: bool,
    /// The commit that it started from, until its first record shows that the log has not been cut.
    start: Option<Commit>,
    /// The offset that should come next. Unknown at the beginning of the log, wherever that is.
    next: Option<i64>,
    /// The leader epoch of the last thing read, if that was a record.
    last_epoch: Option<i32>,
    /// Whether it must go back to the beginning before it reads on.
    pub(super) must_restart: bool,
    /// What came although the partition was paused.
    early: Vec<Fetched>,
}

impl Reader {
    pub(super) fn new(queue: PartitionQueue, start: Option<Commit>) -> Self {
        let next = start.as_ref().map(|start| start.offset);
        Self {
            queue,
            is_paused: false,
            start,
            next,
            last_epoch: None,
            must_restart: false,
            early: Vec::new(),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.must_restart && (self.queue.is_ready() || !self.early.is_empty())
    }

    pub(super) fn backlog(&self) -> Backlog {
        let lag =
            self.queue.watermarks().map_or(0, |log| log.end - self.next.unwrap_or(log.start).max(log.start));
        let queued = self.queue.len() + self.early.len();
        Backlog { queued, lag: lag.max(0).cast_unsigned().max(queued as u64) }
    }

    /// Fills `into`, which must be empty, with up to about `limit` records. It does not block.
    pub(super) fn read(&mut self, limit: usize, scratch: &mut Vec<u8>, into: &mut Vec<Fetched>) {
        into.append(&mut self.early);
        self.queue.read(limit, scratch, into);
        if into.first().is_some_and(|first| self.asks_for_validation(first)) {
            into.clear();
        }
        let mut missed = Vec::new();
        for item in into.iter() {
            let (offset, next, epoch) = match item {
                Fetched::Record(record) => {
                    (record.offset(), record.offset() + 1, Some(record.position().leader_epoch))
                }
                Fetched::End(end) => (*end, *end, None),
                Fetched::Missed(_) | Fetched::Unreadable(_) => break,
            };
            missed.extend(self.missed_before(offset));
            self.next = Some(next);
            self.last_epoch = epoch;
        }
        into.splice(..0, missed);
    }

    /// A pause only marks what was prefetched as outdated. librdkafka frees it when the queue is next read.
    pub(super) fn drop_prefetch(&mut self, scratch: &mut Vec<u8>) {
        self.queue.read(1, scratch, &mut self.early);
    }

    /// Goes back to the beginning. If librdkafka does not take the seek, the consumer tries again at its next tick.
    pub(super) fn restart(&mut self) {
        self.must_restart = !self.queue.seek(None);
        self.start = None;
        self.next = None;
        self.early.clear();
    }

    /// After falling back by itself in a log that was cut, librdkafka could still resume from a pause at its old
    /// position. A seek makes it forget that.
    pub(super) fn keep_position(&self) {
        let Some(offset) = self.next else { return };
        let leader_epoch = match self.last_epoch {
            Some(leader_epoch) => leader_epoch,
            None if self.queue.watermarks().is_some_and(|log| offset <= log.start) => -1,
            // It was told where the cut is, and has sought. A seek with no epoch would hide the next cut from it.
            None => return,
        };
        self.queue.seek(Some(&Commit { leader_epoch, ..Commit::plain(offset) }));
    }

    /// The log may have been cut below the commit since that was made, and librdkafka checks that only on a
    /// seek. So seek, unless the first thing that comes shows the log to be whole.
    fn asks_for_validation(&mut self, first: &Fetched) -> bool {
        let Some(start) = self.start.take().filter(|start| start.leader_epoch >= 0) else { return false };
        let (offset, leader_epoch) = match first {
            Fetched::Record(record) => (record.offset(), Some(record.position().leader_epoch)),
            Fetched::End(end) => (*end, None),
            Fetched::Missed(_) | Fetched::Unreadable(_) => return false,
        };
        let is_in_doubt = if offset < start.offset {
            // librdkafka has fallen back to the beginning. That is right for a topic that was re-created, which
            // only the commit's completion map can rule out.
            !start.metadata.is_empty()
        } else {
            leader_epoch != Some(start.leader_epoch)
        };
        is_in_doubt && self.queue.seek(Some(&start))
    }

    /// Most gaps are compaction or transactions. One that ends at the start of the log is retention.
    fn missed_before(&self, found: i64) -> Option<Fetched> {
        let expected = self.next.filter(|&expected| expected < found)?;
        let log_start = self.queue.watermarks()?.start.min(found);
        (expected < log_start).then_some(Fetched::Missed(expected..log_start))
    }
}

#[cfg(test)]
mod tests {
    use pawl_broker::Broker;
    use rdkafka::consumer::Consumer as _;

    use super::super::{Consumer, positions};
    use super::*;
    use crate::engine::{ConsumerFacts, PartitionId};
    use crate::runtime::DriverWaker;
    use crate::{Config, TopicPartition};

    #[test]
    fn a_refused_restart_gives_nothing_to_read_until_a_tick_has_made_it() {
        let broker = Broker::start(pawl_broker::Config::default()).unwrap();
        broker.create_topic("orders", 1).unwrap();
        let config = Config::builder().brokers(broker.bootstrap()).group("billing").topics(["orders"]);
        let waker = DriverWaker::default();
        let mut consumer = Consumer::open(&config.build().unwrap(), 1 << 20, &waker).unwrap();
        let (id, name) = (PartitionId(0), TopicPartition::new("orders", 0));
        let queue = PartitionQueue::split(&consumer.client, &name, &waker).unwrap();
        consumer.readers.push(Some(Reader::new(queue, None)));

        // librdkafka refuses to seek in a partition that it does not fetch yet.
        consumer.read_anew(id);
        assert!(!consumer.has_records(id));
        consumer.client.assign(&positions(&consumer.client, [(&name, None)])).unwrap();
        pawl_waiting::wait_for("the restart", || {
            consumer.poll(true).unwrap();
            consumer.has_records(id).then_some(())
        });
    }
}
