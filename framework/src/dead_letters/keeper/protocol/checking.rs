//! People delete the copy, or cut it short. The keeper has it checked now and then, and fills a new one from its disk.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use prost::Message;

use super::restoring::Restore;
use super::{CopyProtocol, Ledger, Now, Output};
use crate::dead_letters::copy::{CopyId, CopyOffsets, CopyRequest, CopyRules};
use crate::dead_letters::format;
use crate::{Error, TopicPartition};

const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// The names of the store's facts about the copy that it last used.
const TOPIC: &str = "copy";
const OFFSETS: &str = "copy offsets";
const LIMIT: &str = "copy limit";

#[derive(Debug, Default)]
pub(super) struct Checks {
    last_asked: Option<Instant>,
    is_under_way: bool,
    /// An answer that the next poll acts on.
    pub(super) new_copy: Option<CopyRules>,
    /// Whether a check has found offsets that the store has yet to note.
    offsets_moved: bool,
    /// Whether a new copy still lacks entries of the owned partitions.
    is_rewriting: bool,
    /// The highest epoch that this keeper has taken.
    pub(super) highest_epoch: u64,
    /// A write that was meant for an earlier copy can land in this one. Epochs start above this, to outrank it.
    pub(super) epoch_floor: u64,
}

impl CopyProtocol {
    /// Compares the copy with the one that the store last used. If it is the same, it is the truth, and what the
    /// last run left of it is shelved or dropped.
    pub(super) fn adopt_copy(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        // Only a worker knows whether there is a copy, so a command goes by what the last one noted.
        if self.consuming || self.rules.is_some() {
            let limit = self.rules.as_ref().map(|copy| copy.max_message_bytes.encode_to_vec());
            ledger.set_fact(LIMIT, limit)?;
        }
        self.size_limit = ledger.fact(LIMIT)?.map(|bytes| format::decode(&bytes)).transpose()?;

        let Some(id) = self.rules.as_ref().map(|copy| copy.id.clone()) else {
            return self.drop_shelved(ledger);
        };
        if Self::last_copy(ledger)?.is_some_and(|last| !id.has_all_of(&last)) {
            self.forget_what_was_copied(ledger)?;
        }
        ledger.set_fact(TOPIC, Some(id.topic.into_bytes()))?;
        ledger.set_fact(OFFSETS, Some(id.offsets.encode_to_vec()))?;
        for (group, _) in ledger.entries.counts.lock().groups() {
            self.purges.request(group.partition.clone());
        }
        for partition in self.bookmarks.partitions() {
            self.purges.request(partition);
        }
        Ok(())
    }

    /// When the next check is due, unless a purge asks for it sooner.
    pub(crate) fn next_check(&self) -> Option<Instant> {
        let copy = self.rules.as_ref().filter(|_| !self.checks.is_under_way)?;
        let interval = if self.consuming { CHECK_INTERVAL } else { copy.lease / 4 };
        let last_asked = self.checks.last_asked?;
        Some(if self.purges.wants_check() { last_asked } else { last_asked + interval })
    }

    pub(crate) fn check_if_due(&mut self, now: Now) {
        let is_first = self.rules.is_some() && self.checks.last_asked.is_none();
        if is_first || self.next_check().is_some_and(|due| due <= now.instant) {
            self.checks.last_asked = Some(now.instant);
            self.checks.is_under_way = true;
            let mut partitions = self.purges.begin_check();
            partitions.extend(self.owned.keys().cloned());
            self.outputs.push_back(Output::Copy(CopyRequest::Check(partitions)));
        }
    }

    pub(super) fn note_same_copy(
        &mut self,
        ledger: &mut Ledger,
        missing: &BTreeSet<TopicPartition>,
        offsets: CopyOffsets,
    ) -> Vec<TopicPartition> {
        self.checks.is_under_way = false;
        if let Some(copy) = self.rules.as_mut().filter(|copy| copy.id.offsets != offsets) {
            copy.id.update(offsets);
            self.checks.offsets_moved = true;
        }
        // Shelved entries have had another owner, which is the one that keeps them.
        self.purges.end_check(|partition| {
            missing.contains(partition)
                && !self.owned.contains_key(partition)
                && !self.bookmarks.is_shelved(partition)
        });
        for orphan in self.purges.orphans() {
            // Its entries were passed over while they seemed to be another worker's.
            ledger.next_due.insert(orphan.clone(), 0);
        }
        if self.consuming { Vec::new() } else { self.renew_claim_to_orphans(missing) }
    }

    /// Lets the next start notice if the copy has lost its end meanwhile.
    pub(crate) fn store_copy_offsets(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let Some(copy) = self.rules.as_ref().filter(|_| self.checks.offsets_moved) else {
            return Ok(());
        };
        self.checks.offsets_moved = false;
        ledger.set_fact(OFFSETS, Some(copy.id.offsets.encode_to_vec()))
    }

    /// Starts again on a copy that a check has found: every owned partition is restored anew, which uploads it.
    pub(crate) fn take_new_copy(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let Some(copy) = self.checks.new_copy.take() else { return Ok(()) };
        self.checks.is_under_way = false;
        self.checks.is_rewriting = true;
        self.checks.epoch_floor = self.checks.highest_epoch;
        self.rules = Some(copy);
        self.forget_what_was_copied(ledger)?;
        // Otherwise `adopt_copy` would find the old copy noted, and rewrite every entry a second time.
        ledger.set_fact(TOPIC, None)?;
        self.outbox.abandon(ledger)?;
        self.reads.clear();
        for owned in self.owned.values_mut() {
            owned.is_rewriting |= owned.restore.is_none();
            owned.restore = Some(Restore::default());
            owned.epoch = None;
            owned.following = None;
        }
        self.purges.check_again();
        self.adopt_copy(ledger)
    }

    /// Answers once for each new copy, when it has got the entries of every owned partition: with the number of
    /// entries on this disk that are of other partitions, and so were left out.
    pub(crate) fn poll_rewritten(&mut self, ledger: &Ledger) -> Option<u64> {
        if !self.checks.is_rewriting || self.owned.values().any(|owned| owned.restore.is_some()) {
            return None;
        }
        self.checks.is_rewriting = false;
        let counts = ledger.entries.counts.lock();
        let unowned = counts.groups().filter(|(group, _)| !self.owned.contains_key(&group.partition));
        Some(unowned.map(|(_, sum)| sum.entries).sum())
    }

    /// A worker that only drains has no group to vouch for it. It owns partitions that do not exist, and so have
    /// no other owner, for as long as checks find that to be so. Returns those that exist again.
    fn renew_claim_to_orphans(&mut self, missing: &BTreeSet<TopicPartition>) -> Vec<TopicPartition> {
        // One whose purge is pending may have come after the check began, and has written nothing yet.
        let reborn = self
            .owned
            .keys()
            .filter(|partition| !missing.contains(partition) && !self.purges.is_pending(partition));
        self.outbox.confirmed = self.checks.last_asked;
        reborn.cloned().collect()
    }

    fn last_copy(ledger: &Ledger) -> Result<Option<CopyId>, Error> {
        let Some(topic) = ledger.fact(TOPIC)? else { return Ok(None) };
        let offsets = format::decode(&ledger.fact(OFFSETS)?.unwrap_or_default())?;
        Ok(Some(CopyId { topic: String::from_utf8_lossy(&topic).into(), offsets }))
    }

    /// Makes the disk the truth. The new copy may have some entries even so, which is why removals must reach it.
    fn forget_what_was_copied(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        self.drop_bookmarks(ledger)?;
        let mut floor = self.checks.epoch_floor;
        ledger.rewrite_all(|state| {
            floor = floor.max(state.copy_epoch.unwrap_or(0));
            state.copy_epoch = None;
            state.unsynced = true;
        })?;
        self.checks.epoch_floor = floor;
        Ok(())
    }
}
