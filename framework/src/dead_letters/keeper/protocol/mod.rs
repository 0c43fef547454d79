//! The topic copy's protocol: when a worker may write to the copy, and what it takes from it.
//!
//! - [`outbox`] sends each round's changes, while the worker holds the lease.
//! - [`restoring`] rebuilds a partition for a new owner, and fences the owners before it.
//! - [`following`] keeps the owner's place in the copy, and [`bookmarks`] let the next restore start there.
//! - [`checking`] notices that the copy was deleted, and [`purging`] drops from the disk what the copy has.
//!
//! Without a copy it has no partitions and asks for nothing. It then only notes which changes a copy has missed.

mod bookmarks;
mod checking;
mod following;
mod history;
mod outbox;
mod purging;
mod restoring;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use self::bookmarks::Bookmarks;
use self::checking::Checks;
use self::following::Following;
use self::outbox::Outbox;
use self::purging::Purges;
use self::restoring::Restore;
use super::ledger::Ledger;
use super::{Assignment, Now, Output, Rules, Scope};
use crate::dead_letters::copy::{CopyAnswer, CopyRecord, CopyRules};
use crate::dead_letters::format::State;
use crate::model::LogId;
use crate::{Error, RecordId, TopicPartition};

#[derive(Debug, Default)]
pub(super) struct CopyProtocol {
    rules: Option<CopyRules>,
    group: String,
    strict: bool,
    consuming: bool,
    /// The copy's `max.message.bytes`, which a stopped store knows from its last run.
    pub(super) size_limit: Option<u64>,
    owned: BTreeMap<TopicPartition, Claim>,
    /// Answers to reads, which wait for the next round.
    reads: VecDeque<CopyAnswer>,
    outbox: Outbox,
    checks: Checks,
    purges: Purges,
    bookmarks: Bookmarks,
    /// The owned partitions whose bookmarks are missing, or have moved.
    unmarked: BTreeSet<TopicPartition>,
    next_follow: Option<Instant>,
    /// These never wait for the round's end, since the round may be waiting for their answers.
    outputs: VecDeque<Output>,
}

/// How far this worker has got in becoming a partition's one writer in the copy.
#[derive(Debug)]
struct Claim {
    assignment: Assignment,
    start: Option<i64>,
    log: LogId,
    /// The epoch under which it writes to the copy, once its fence stands.
    epoch: Option<u64>,
    restore: Option<Restore>,
    /// Its place in the copy, from the same time on.
    following: Option<Following>,
    /// Whether its records already run, and the restore is only to fill a new copy.
    is_rewriting: bool,
}

impl CopyProtocol {
    pub(super) fn open(ledger: &mut Ledger, rules: &Rules) -> Result<Self, Error> {
        let Rules { group, strict, consuming, copy, .. } = rules.clone();
        let bookmarks = Bookmarks::load(ledger)?;
        let mut protocol = Self { rules: copy, group, strict, consuming, bookmarks, ..Self::default() };
        protocol.adopt_copy(ledger)?;
        Ok(protocol)
    }

    /// Starts to restore a partition, if there is a copy.
    pub(super) fn attach(&mut self, assignment: Assignment, start: Option<i64>, log: LogId) {
        if self.rules.is_some() {
            let (partition, restore) = (assignment.partition.clone(), Some(Restore::default()));
            self.purges.request(partition.clone());
            self.owned.insert(
                partition,
                Claim { assignment, start, log, epoch: None, restore, following: None, is_rewriting: false },
            );
        }
    }

    /// Drops from the disk what the copy has of a partition that has gone to another worker.
    pub(super) fn note_moved(&mut self, partition: &TopicPartition) {
        if self.rules.is_some() {
            self.purges.request(partition.clone());
        }
    }

    /// Returns the partitions that the keeper must release, since they may have another owner now.
    pub(super) fn hear(&mut self, ledger: &mut Ledger, answer: CopyAnswer) -> Vec<TopicPartition> {
        match answer {
            CopyAnswer::Produced(offsets) => self.outbox.acknowledge(offsets),
            CopyAnswer::Unsent(records) => self.resend(records),
            CopyAnswer::Page(..) | CopyAnswer::ReadPaused(_) | CopyAnswer::ReadEnd(..) => {
                self.reads.push_back(answer)
            }
            CopyAnswer::SameCopy { missing, offsets } => {
                return self.note_same_copy(ledger, &missing, offsets);
            }
            CopyAnswer::NewCopy(copy) => self.checks.new_copy = Some(copy),
        }
        Vec::new()
    }

    /// Tells whoever restores these partitions before Kafka has compacted them to scrub its own disk too.
    pub(super) fn announce_erasure(&mut self) {
        let fenced = self.owned.iter().filter(|(_, claim)| claim.epoch.is_some());
        self.outbox.extras.extend(fenced.map(|(partition, _)| CopyRecord::Erasure(partition.clone())));
    }

    pub(super) fn keeps_removed_entries_for(&self) -> Option<Duration> {
        self.rules.as_ref()?.compaction.keeps_removed_entries_for()
    }

    pub(super) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// The group has accepted a commit that was sent at this time, which renews the lease.
    pub(super) fn confirm(&mut self, sent: Instant) {
        self.outbox.confirmed = Some(sent);
    }

    /// Whether another round would get further without an answer from Kafka.
    pub(super) fn has_work(&self) -> bool {
        !self.reads.is_empty() || self.purges.has_work() || self.can_restore()
    }

    /// Whether a restore or a purge is changing the disk.
    pub(super) fn is_rebuilding(&self) -> bool {
        self.purges.has_work() || self.owned.values().any(|claim| claim.restore.is_some())
    }

    /// Whether this worker answers for the entry. One that the copy has belongs to its partition's owner, if there
    /// can be one.
    pub(super) fn may_change(&self, id: &RecordId, state: &State) -> bool {
        self.rules.is_none()
            || state.copy_epoch.is_none()
            || self.epoch(id.source()).is_some()
            || self.is_orphan(id.source())
    }

    pub(super) fn scope(&self) -> Scope {
        let fenced = self.owned.keys().filter(|partition| self.epoch(partition).is_some());
        Scope {
            covered: self.rules.is_some().then(|| fenced.chain(self.purges.orphans()).cloned().collect()),
            restoring: self.owned.keys().filter(|partition| self.is_restoring(partition)).cloned().collect(),
        }
    }

    pub(super) fn is_attached(&self, partition: &TopicPartition) -> bool {
        self.owned.contains_key(partition)
    }

    pub(super) fn is_restoring(&self, partition: &TopicPartition) -> bool {
        self.owned.get(partition).is_some_and(|owned| owned.restore.is_some())
    }

    /// Whether the partition's changes have yet to reach a new copy, which gets them with its upload.
    pub(super) fn is_rewriting(&self, partition: &TopicPartition) -> bool {
        self.owned.get(partition).is_some_and(|owned| owned.is_rewriting)
    }

    pub(super) fn is_shelved(&self, partition: &TopicPartition) -> bool {
        self.bookmarks.is_shelved(partition)
    }

    pub(super) fn is_orphan(&self, partition: &TopicPartition) -> bool {
        self.purges.is_orphan(partition)
    }

    fn epoch(&self, partition: &TopicPartition) -> Option<u64> {
        self.owned.get(partition)?.epoch
    }
}
