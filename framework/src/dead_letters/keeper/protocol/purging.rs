//! Entries that the copy has leave the disk: when their partition moves away, and before it is restored.
//!
//! That cannot be undone, and the copy may have been deleted a moment ago. So each purge waits for a check of the
//! copy that was asked for after it. The same check finds orphans: partitions that no longer exist, whose entries no
//! next owner will come for. Those stay, and an operator can still repair them.

use std::collections::{BTreeMap, BTreeSet};

use crate::dead_letters::keeper::ledger::{CHORE_SIZE, Edit, Ledger};
use crate::{Error, RecordId, TopicPartition};

#[derive(Debug, Default)]
pub(super) struct Purges(BTreeMap<TopicPartition, Purge>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Purge {
    Unchecked,
    Checking,
    /// It goes on if the partition comes to exist again.
    Orphaned,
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
        self.0.values().any(|purge| matches!(purge, Purge::Running { .. }))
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
                *purge = if is_orphan(partition) { Purge::Orphaned } else { Purge::Running { last: None } };
            }
        }
    }

    /// The check has found another copy, so what was checked before no longer counts.
    pub(super) fn check_again(&mut self) {
        self.0.values_mut().for_each(|purge| *purge = Purge::Unchecked);
    }

    /// Takes each purge that has passed its check a step further.
    pub(super) fn run(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let running = self.0.iter().filter_map(|(partition, purge)| match purge {
            Purge::Running { last } => Some((partition.clone(), last.clone())),
            _ => None,
        });
        for (partition, last) in running.collect::<Vec<_>>() {
            let mut chunk = ledger.next_chunk(&partition, last.as_ref())?;
            for (id, state) in chunk.iter().filter(|(_, state)| !state.is_ahead_of_copy()) {
                ledger.apply(Edit::remove(id, state))?;
            }
            if chunk.len() == CHORE_SIZE {
                self.0.insert(partition, Purge::Running { last: chunk.pop().map(|(id, _)| id) });
            } else {
                self.0.remove(&partition);
            }
        }
        Ok(())
    }
}
