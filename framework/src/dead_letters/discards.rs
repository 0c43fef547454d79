//! Which entries were discarded lately. An entry that has left the store would otherwise pass for one that succeeded.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use crate::RecordId;

const REMEMBERED: usize = 100_000;

/// Holds hashes of ids, which keeps it to about 2 MiB. Once `newer` is full, it takes the place of `older`.
#[derive(Debug, Default)]
pub(super) struct Discards {
    hasher: RandomState,
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Discards {
    pub(super) fn remember(&mut self, id: &RecordId) {
        if self.newer.len() == REMEMBERED {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(self.hasher.hash_one(id));
    }

    /// For an entry that is back, as after an import.
    pub(super) fn forget(&mut self, id: &RecordId) {
        let hash = self.hasher.hash_one(id);
        self.newer.remove(&hash);
        self.older.remove(&hash);
    }

    pub(super) fn contains(&self, id: &RecordId) -> bool {
        let hash = self.hasher.hash_one(id);
        self.newer.contains(&hash) || self.older.contains(&hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    #[test]
    fn the_latest_discards_are_remembered_and_the_oldest_make_room() {
        let id = |offset: usize| Record::builder("orders").offset(offset as i64).build().id();
        let mut discards = Discards::default();
        (0..=2 * REMEMBERED).for_each(|offset| discards.remember(&id(offset)));
        let kept = [REMEMBERED - 1, REMEMBERED, 2 * REMEMBERED].map(|offset| discards.contains(&id(offset)));
        assert_eq!(kept, [false, true, true]);
    }
}
