//! Which records of the copy count, when owners' writes have crossed.
//!
//! An owner that was frozen may wake and write after its successor's fence. Its epoch is part of each key, so
//! such a write can never compact away a newer one. For each entry the highest epoch wins, and within an
//! epoch the last write. Where that leaves doubt, the entry stays: a repeat is better than a loss.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::RecordId;

/// A late write cannot bring back an entry that was removed up to this many removals before it.
const REMEMBERED_REMOVALS: usize = 20_000;

/// What has been read of one partition's copy.
#[derive(Debug, Default)]
pub(super) struct History {
    fence: u64,
    highest: u64,
    removed: BTreeMap<RecordId, u64>,
    removal_order: VecDeque<RecordId>,
    /// Keys that have a value which does not count, and should get a tombstone.
    dead_keys: BTreeSet<(RecordId, u64)>,
}

impl History {
    /// For a read that starts behind the fence of this epoch.
    pub(super) fn after(epoch: u64) -> Self {
        Self { fence: epoch, highest: epoch, ..Self::default() }
    }

    /// Whether an owner wrote under this epoch after another had fenced it.
    pub(super) fn is_late(&self, epoch: u64) -> bool {
        epoch < self.fence
    }

    pub(super) fn highest_epoch(&self) -> u64 {
        self.highest
    }

    pub(super) fn note_fence(&mut self, epoch: u64) {
        self.fence = self.fence.max(epoch);
        self.highest = self.highest.max(epoch);
    }

    /// Whether a version of an entry replaces the `current` one, if any. `parked` marks its first version.
    pub(super) fn accepts_entry(
        &mut self,
        id: &RecordId,
        epoch: u64,
        parked: bool,
        current: Option<u64>,
    ) -> bool {
        self.highest = self.highest.max(epoch);
        let key = (id.clone(), epoch);
        // A fenced owner cannot have committed past the record, so its successor has read it from the log.
        let parked_late = parked && epoch < self.fence && current != Some(epoch);
        let outranked = current.max(self.removed.get(id).copied()) > Some(epoch);
        if parked_late || outranked || (epoch < self.fence && self.dead_keys.contains(&key)) {
            self.dead_keys.insert(key);
            return false;
        }
        self.dead_keys.remove(&key);
        self.supersede(id, epoch, current);
        true
    }

    /// Whether a tombstone removes the `current` version of an entry.
    pub(super) fn accepts_removal(&mut self, id: &RecordId, epoch: u64, current: Option<u64>) -> bool {
        self.highest = self.highest.max(epoch);
        self.dead_keys.remove(&(id.clone(), epoch));
        if current > Some(epoch) {
            return false;
        }
        self.supersede(id, epoch, current);
        self.remember_removal(id, epoch);
        current.is_some()
    }

    /// Notes that an accepted version is of no use after all.
    pub(super) fn note_dead_key(&mut self, id: &RecordId, epoch: u64) {
        self.dead_keys.insert((id.clone(), epoch));
    }

    pub(super) fn take_dead_keys(&mut self) -> impl Iterator<Item = (RecordId, u64)> + use<> {
        std::mem::take(&mut self.dead_keys).into_iter()
    }

    fn supersede(&mut self, id: &RecordId, epoch: u64, current: Option<u64>) {
        self.dead_keys
            .extend(current.filter(|&current| current < epoch).map(|current| (id.clone(), current)));
    }

    fn remember_removal(&mut self, id: &RecordId, epoch: u64) {
        let newest = self.removed.entry(id.clone()).or_insert_with(|| {
            self.removal_order.push_back(id.clone());
            epoch
        });
        *newest = epoch.max(*newest);
        if self.removal_order.len() > REMEMBERED_REMOVALS
            && let Some(oldest) = self.removal_order.pop_front()
        {
            self.removed.remove(&oldest);
        }
    }
}
