//! The process's life in its group.

use std::time::Instant;

use super::{GROUP, Worker, name};
use crate::dead_letters::keeper::{Assignment, StoreRequest};
use crate::engine::{Commit, LogId, PartitionId, Phase};
use crate::simulation::history::{Fact, Rare};
use crate::simulation::log::Log;
use crate::simulation::outside::Outside;

#[derive(Debug)]
pub(super) enum Answering {
    Nothing,
    /// The commits have been read, and reach the driver at this time.
    Assignment(Instant, Vec<(usize, Option<Commit>, LogId)>),
    Revocation(Vec<usize>),
}

/// Where the client reads a partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct Feed {
    log: LogId,
    pub(super) position: i64,
    pub(super) leader_epoch: i32,
    pub(super) at_end: bool,
    pub(super) parked_until: Option<i64>,
}

impl Feed {
    pub(super) fn has_news(&self, log: &Log) -> bool {
        let caught_up = self.at_end && self.position == log.end && self.leader_epoch == log.leader_epoch();
        self.log == log.id && !caught_up
    }
}

impl Worker {
    pub(in crate::simulation) fn is_restoring(&self) -> bool {
        (0..self.feeds.len()).any(|partition| self.engine.phase(PartitionId(partition)) == Phase::Restoring)
    }

    pub(in crate::simulation) fn is_active(&self, partition: usize) -> bool {
        self.engine.phase(PartitionId(partition)) == Phase::Active
    }

    pub(in crate::simulation) fn is_assigned(&self, partition: usize) -> bool {
        self.engine.phase(PartitionId(partition)) != Phase::Gone
    }

    /// Whether Kafka has anything to tell it.
    pub(in crate::simulation) fn has_news(&self, outside: &Outside) -> bool {
        let mut feeds = self.feeds.iter().zip(&outside.logs);
        outside.group.has_news_for(self.pid)
            || feeds.any(|(feed, log)| feed.is_some_and(|feed| feed.log != log.id || feed.has_news(log)))
    }

    pub(super) fn serve_group(&mut self, outside: &mut Outside) {
        if self.engine.is_stopping() {
            return;
        }
        match std::mem::replace(&mut self.answering, Answering::Nothing) {
            Answering::Nothing if outside.now >= self.deaf_until => self.begin_rebalance(outside),
            Answering::Assignment(at, starts) if at <= outside.now => {
                starts
                    .into_iter()
                    .for_each(|(partition, commit, log)| self.open(outside, partition, commit, log));
            }
            Answering::Revocation(partitions) if self.has_released(&partitions) => {
                for partition in partitions {
                    self.feeds[partition] = None;
                    outside.group.give_up(self.pid, partition);
                }
            }
            unchanged => self.answering = unchanged,
        }
        self.restart_recreated(outside);
    }

    pub(super) fn group_deadline(&self, outside: &Outside) -> Option<Instant> {
        match &self.answering {
            _ if self.engine.is_stopping() => None,
            Answering::Nothing => outside.group.has_news_for(self.pid).then_some(self.deaf_until),
            Answering::Assignment(at, _) => Some(*at),
            Answering::Revocation(partitions) => self.has_released(partitions).then_some(outside.now),
        }
    }

    fn begin_rebalance(&mut self, outside: &mut Outside) {
        let ids = |partitions: &[usize]| partitions.iter().copied().map(PartitionId).collect::<Vec<_>>();
        let (revoked, offered) = (outside.group.revoked_from(self.pid), outside.group.offered_to(self.pid));
        if !outside.group.has(self.pid) {
            let held: Vec<_> = (0..self.feeds.len()).filter(|&it| self.feeds[it].is_some()).collect();
            if held.is_empty() {
                return outside.group.join(self.pid, &mut outside.rng);
            }
            held.iter().for_each(|&partition| outside.note_unclean(partition));
            self.engine.handle_lost(&ids(&held));
            self.answering = Answering::Revocation(held);
        } else if !revoked.is_empty() {
            self.engine.handle_revoked(outside.now, &ids(&revoked));
            self.answering = Answering::Revocation(revoked);
        } else if !offered.is_empty() {
            let starts = offered.into_iter().map(|partition| {
                outside.group.take(self.pid, partition);
                outside.note(Fact::Assigned { pid: self.pid, partition });
                (partition, outside.group.commits[partition].clone(), outside.logs[partition].id)
            });
            let starts = starts.collect();
            self.answering = Answering::Assignment(outside.after_latency(), starts);
        }
    }

    fn has_released(&self, partitions: &[usize]) -> bool {
        partitions.iter().all(|&partition| self.engine.phase(PartitionId(partition)) == Phase::Gone)
    }

    fn open(&mut self, outside: &mut Outside, partition: usize, commit: Option<Commit>, log: LogId) {
        if outside.rewriters.remove(&partition).is_some() {
            outside.history.unsettled.insert(partition);
        }
        let commit = commit.or_else(|| {
            let last = self.store.keeper.entries().last_commit(GROUP, &name(partition)).ok()??;
            last.for_log(log).inspect(|_| outside.reach(Rare::CommitRemembered))
        });
        let start = self.engine.handle_assigned(PartitionId(partition), commit.as_ref(), log);
        self.tenures[partition] += 1;
        let tenure = Assignment { partition: name(partition), number: self.tenures[partition] };
        self.store.requests.send(outside.now, StoreRequest::Assign { assignment: tenure, start, log }.into());
        let leader_epoch = commit.filter(|_| start.is_some()).map_or(-1, |commit| commit.leader_epoch);
        self.feeds[partition] =
            Some(Feed { log, position: start.unwrap_or(0), leader_epoch, at_end: false, parked_until: None });
    }

    fn restart_recreated(&mut self, outside: &mut Outside) {
        for partition in 0..self.feeds.len() {
            let (id, log) = (PartitionId(partition), outside.logs[partition].id);
            if self.feeds[partition].is_some_and(|feed| feed.log != log)
                && matches!(self.engine.phase(id), Phase::Restoring | Phase::Active)
            {
                outside.reach(Rare::Recreated);
                self.engine.handle_lost(&[id]);
                self.act(outside);
                self.open(outside, partition, None, log);
            }
        }
    }
}
