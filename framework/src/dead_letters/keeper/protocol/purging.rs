//! Entries that the copy has leave the disk: when their partition moves away, and before it is restored in full.
//!
//! That cannot be undone, and the copy may have been deleted a moment ago. So each purge waits for a check of the
//! copy that was asked for after it. The same check finds orphans: partitions that no longer exist, whose entries no
//! next owner will come for. Those stay, and an operator can still repair them.
//!
//! A partition with a [bookmark](super::bookmarks) is shelved first. Its entries then count as gone, but stay on the
//! disk for a while, so that it starts at once if it comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::bookmarks::Bookmark;
use super::{CopyProtocol, Now};
use crate::dead_letters::keeper::ledger::{CHORE_SIZE, Edit, Ledger};
use crate::{Error, RecordId, TopicPartition};

/// Outlasts a rebalance, and the wait of a worker that was killed for its own old session to end.
const SHELF_LIFE: Duration = Duration::from_mins(5);

#[derive(Debug, Default)]
pub(super) struct Purges(BTreeMap<TopicPartition, Purge>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Purge {
    Unchecked,
    Checking,
    /// It goes on if the partition comes to exist again.
    Orphaned,
    Checked,
    Shelved {
        until: Instant,
    },
    Running {
        last: Option<RecordId>,
    },
}

impl Purges {
    pub(super) fn request(&mut self, partition: TopicPartition) {
        self.0.insert(partition, Purge::Unchecked);
    }

    pub(super) fn is_pending(&self, partition: &TopicPartition) -> bool {
        self.0.contains_key(partition)
    }

    pub(super) fn is_orphan(&self, partition: &TopicPartition) -> bool {
        self.0.get(partition) == Some(&Purge::Orphaned)
    }

    pub(super) fn orphans(&self) -> impl Iterator<Item = &TopicPartition> {
        self.0.keys().filter(|partition| self.is_orphan(partition))
    }

    pub(super) fn wants_check(&self) -> bool {
        self.0.values().any(|purge| *purge == Purge::Unchecked)
    }

    pub(super) fn has_work(&self) -> bool {
        self.0.values().any(|purge| matches!(purge, Purge::Checked | Purge::Running { .. }))
    }

    /// Returns the partitions for the check to look up.
    pub(super) fn begin_check(&mut self) -> BTreeSet<TopicPartition> {
        for purge in self.0.values_mut().filter(|purge| **purge == Purge::Unchecked) {
            *purge = Purge::Checking;
        }
        self.0.keys().cloned().collect()
    }

    /// The check has found the same copy.
    pub(super) fn end_check(&mut self, is_orphan: impl Fn(&TopicPartition) -> bool) {
        for (partition, purge) in &mut self.0 {
            if matches!(purge, Purge::Checking | Purge::Orphaned) {
                *purge = if is_orphan(partition) { Purge::Orphaned } else { Purge::Checked };
            }
        }
    }

    /// The check has found another copy, so what was checked before no longer counts.
    pub(super) fn check_again(&mut self) {
        self.0.values_mut().for_each(|purge| *purge = Purge::Unchecked);
    }
}

impl CopyProtocol {
    /// Takes each purge a step further, and asks for the check that new ones wait for. `needs_room` clears the shelf.
    pub(crate) fn purge(&mut self, ledger: &mut Ledger, now: Now, needs_room: bool) -> Result<(), Error> {
        self.check_if_due(now);
        let is_due = |purge: &Purge| match purge {
            Purge::Checked | Purge::Running { .. } => true,
            Purge::Shelved { until } => needs_room || *until <= now.instant,
            Purge::Unchecked | Purge::Checking | Purge::Orphaned => false,
        };
        let due: Vec<_> = self.purges.0.extract_if(.., |_, purge| is_due(purge)).collect();
        for (partition, purge) in due {
            let next = match purge {
                Purge::Checked => self.spare_or_begin_purge(ledger, now, &partition, needs_room)?,
                Purge::Running { last } => self.purge_some(ledger, &partition, last)?,
                _ => Some(self.begin_purge(ledger, &partition)?),
            };
            self.purges.0.extend(next.map(|next| (partition, next)));
        }
        Ok(())
    }

    /// Whether the disk has entries that are only waiting to be dropped.
    pub(crate) fn has_entries_to_purge(&self) -> bool {
        self.purges.0.values().any(|purge| *purge != Purge::Orphaned)
    }

    /// Makes the disk the truth: what was shelved is dropped at once, since other owners may have changed it.
    pub(super) fn drop_bookmarks(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        self.drop_shelved(ledger)?;
        self.bookmarks
            .partitions()
            .iter()
            .try_for_each(|partition| self.bookmarks.set(ledger, partition, None))
    }

    pub(super) fn drop_shelved(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        for partition in self.bookmarks.shelved() {
            let mut purge = Some(self.begin_purge(ledger, &partition)?);
            while let Some(Purge::Running { last }) = purge {
                purge = self.purge_some(ledger, &partition, last)?;
            }
        }
        Ok(())
    }

    fn spare_or_begin_purge(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        partition: &TopicPartition,
        needs_room: bool,
    ) -> Result<Option<Purge>, Error> {
        let tombstones_last =
            self.rules.as_ref().map_or(Duration::ZERO, |copy| copy.compaction.tombstones_last);
        match self.bookmarks.get(partition).filter(|bookmark| bookmark.is_usable(now, tombstones_last)) {
            Some(bookmark) if self.is_restoring(partition) => {
                self.resume(ledger, partition, bookmark)?;
                Ok(None)
            }
            Some(bookmark) if !needs_room => {
                self.bookmarks.set(ledger, partition, Some(Bookmark { is_shelved: true, ..bookmark }))?;
                Ok(Some(Purge::Shelved { until: now.instant + SHELF_LIFE }))
            }
            _ => {
                self.begin_purge(ledger, partition)?;
                self.purge_some(ledger, partition, None)
            }
        }
    }

    /// The bookmark stays to the end, but of no use to a restore, so that shelved entries stay hidden.
    fn begin_purge(&mut self, ledger: &mut Ledger, partition: &TopicPartition) -> Result<Purge, Error> {
        let void = self.bookmarks.get(partition).map(|bookmark| Bookmark { at: None, ..bookmark });
        self.bookmarks.set(ledger, partition, void)?;
        Ok(Purge::Running { last: None })
    }

    fn purge_some(
        &mut self,
        ledger: &mut Ledger,
        partition: &TopicPartition,
        last: Option<RecordId>,
    ) -> Result<Option<Purge>, Error> {
        let mut chunk = ledger.next_chunk(partition, last.as_ref())?;
        for (id, state) in chunk.iter().filter(|(_, state)| !state.is_ahead_of_copy()) {
            ledger.apply(Edit::remove(id, state))?;
        }
        if chunk.len() == CHORE_SIZE {
            return Ok(Some(Purge::Running { last: chunk.pop().map(|(id, _)| id) }));
        }
        self.bookmarks.set(ledger, partition, None)?;
        Ok(None)
    }
}
