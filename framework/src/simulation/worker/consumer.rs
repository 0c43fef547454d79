//! A model of librdkafka's consumer: it reports rebalances, and reads the partitions that it is given.

use std::time::Instant;

use super::name;
use crate::engine::{Fetched, PartitionId, Rebalance};
use crate::model::{Commit, LogId};
use crate::simulation::history::{Fact, Pid};
use crate::simulation::log::Log;
use crate::simulation::outside::Outside;

pub(in crate::simulation) struct Consumer {
    pid: Pid,
    /// Counts the consumers of this process. An answer for an earlier one is dropped.
    pub(in crate::simulation) number: usize,
    /// Until then, it does not hear that the group has evicted it.
    pub(in crate::simulation) deaf_until: Instant,
    pub(super) is_subscribed: bool,
    pub(super) awaits_answer: bool,
    /// By the partition's number.
    pub(super) readers: Vec<Option<Reader>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reader {
    pub(super) id: PartitionId,
    /// It reads nothing of a topic that has replaced this one.
    log: LogId,
    position: i64,
    leader_epoch: i32,
    at_end: bool,
}

impl Reader {
    pub(super) fn new(id: PartitionId, log: LogId, start: Option<&Commit>) -> Self {
        let (position, leader_epoch) = start.map_or((0, -1), |start| (start.offset, start.leader_epoch));
        Self { id, log, position, leader_epoch, at_end: false }
    }

    fn has_news(&self, log: &Log) -> bool {
        let caught_up = self.at_end && self.position == log.end && self.leader_epoch == log.leader_epoch();
        self.log == log.id && !caught_up
    }
}

impl Consumer {
    pub(super) fn new(outside: &Outside, pid: Pid, number: usize) -> Self {
        let readers = vec![None; outside.plan.partitions];
        Self { pid, number, deaf_until: outside.now, is_subscribed: false, awaits_answer: false, readers }
    }

    /// The number of a partition that it reads.
    pub(super) fn number_of(&self, id: PartitionId) -> Option<usize> {
        self.readers.iter().position(|reader| reader.is_some_and(|reader| reader.id == id))
    }

    pub(super) fn has_records(&self, outside: &Outside, partition: usize) -> bool {
        self.readers[partition].is_some_and(|reader| reader.has_news(&outside.logs[partition]))
    }

    /// When it will next hear from the group.
    pub(super) fn next_news(&self, outside: &Outside) -> Option<Instant> {
        (self.is_subscribed && !self.awaits_answer && outside.group.has_news_for(self.pid))
            .then_some(self.deaf_until)
    }

    pub(super) fn next_rebalance(&mut self, outside: &mut Outside) -> Option<Rebalance> {
        self.next_news(outside).filter(|&at| at <= outside.now)?;
        let names = |partitions: Vec<usize>| partitions.into_iter().map(name).collect();
        let (revoked, offered) = (outside.group.revoked_from(self.pid), outside.group.offered_to(self.pid));
        let rebalance = if !outside.group.has(self.pid) {
            let held: Vec<_> = (0..self.readers.len()).filter(|&it| self.readers[it].is_some()).collect();
            if held.is_empty() {
                outside.group.join(self.pid, &mut outside.rng);
                return None;
            }
            held.iter().for_each(|&partition| outside.note_unclean(partition));
            Rebalance::Lose(names(held))
        } else if !revoked.is_empty() {
            Rebalance::Revoke(names(revoked))
        } else {
            for &partition in &offered {
                outside.group.take(self.pid, partition);
                outside.note(Fact::Assigned { pid: self.pid, partition });
            }
            Rebalance::Assign(names(offered))
        };
        self.awaits_answer = true;
        Some(rebalance)
    }

    pub(super) fn read(&mut self, outside: &Outside, partition: usize, limit: usize) -> Vec<Fetched> {
        let (reader, log) =
            (self.readers[partition].as_mut().expect("it has records"), &outside.logs[partition]);
        reader.position = log.validate(reader.position, reader.leader_epoch);
        let unread = log.from(reader.position);
        let mut fetched = Vec::new();
        for logged in unread.iter().take(limit) {
            fetched.push(Fetched::Record(outside.records[logged.serial].0.clone()));
            reader.position = logged.offset + 1;
            reader.leader_epoch = logged.leader_epoch;
        }
        reader.at_end = unread.len() < limit;
        if reader.at_end {
            fetched.push(Fetched::End(log.end));
            reader.position = log.end;
            reader.leader_epoch = log.leader_epoch();
        }
        fetched
    }
}
