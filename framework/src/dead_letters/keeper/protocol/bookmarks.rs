//! A bookmark says that the disk has a partition's entries as the copy had them at some offset. A restore then reads
//! only from there.
//!
//! A partition's first change in a round deletes its bookmark, and it is written again once Kafka has the round. So
//! no crash leaves a bookmark beside a change that the copy may lack.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

use super::Now;
use crate::dead_letters::keeper::ledger::Ledger;
use crate::dead_letters::keys::Table;
use crate::{Error, TopicPartition};

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Bookmark {
    /// The first offset of the copy that may have news.
    #[prost(int64, tag = 1)]
    pub(super) position: i64,
    /// The epoch under which this disk's worker owned the partition.
    #[prost(uint64, tag = 2)]
    pub(super) epoch: u64,
    /// When the copy ended at that position. A purge has begun if there is none.
    #[prost(int64, optional, tag = 3)]
    pub(super) at: Option<i64>,
    /// Whether the partition has moved away, so that its entries are only kept in case it comes back.
    #[prost(bool, tag = 4)]
    pub(super) is_shelved: bool,
}

impl Bookmark {
    /// Whether Kafka still has every tombstone that was written since, with half of their life to spare.
    pub(super) fn is_usable(&self, now: Now, tombstones_last: Duration) -> bool {
        let age = self.at.and_then(|at| u64::try_from(now.millis.checked_sub(at)?).ok());
        age.is_some_and(|age| Duration::from_millis(age) < tombstones_last / 2)
    }
}

/// The store's table of them, which also keeps shelved entries out of the counts.
#[derive(Debug, Default)]
pub(super) struct Bookmarks(BTreeMap<TopicPartition, Bookmark>);

impl Bookmarks {
    pub(super) fn load(ledger: &Ledger) -> Result<Self, Error> {
        let bookmarks = Self(ledger.entries.by_partition(Table::Bookmarks)?);
        for partition in bookmarks.shelved() {
            ledger.entries.counts.lock().set_hidden(&partition, true);
        }
        Ok(bookmarks)
    }

    pub(super) fn get(&self, partition: &TopicPartition) -> Option<Bookmark> {
        self.0.get(partition).copied()
    }

    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        self.0.keys().cloned().collect()
    }

    pub(super) fn is_shelved(&self, partition: &TopicPartition) -> bool {
        self.get(partition).is_some_and(|bookmark| bookmark.is_shelved)
    }

    pub(super) fn shelved(&self) -> Vec<TopicPartition> {
        self.0.keys().filter(|partition| self.is_shelved(partition)).cloned().collect()
    }

    pub(super) fn set(
        &mut self,
        ledger: &mut Ledger,
        partition: &TopicPartition,
        bookmark: Option<Bookmark>,
    ) -> Result<(), Error> {
        if self.get(partition) == bookmark {
            return Ok(());
        }
        match bookmark {
            Some(bookmark) => self.0.insert(partition.clone(), bookmark),
            None => self.0.remove(partition),
        };
        ledger.entries.counts.lock().set_hidden(partition, self.is_shelved(partition));
        let key = Table::Bookmarks.key().partition(partition);
        ledger.write(vec![(key.into(), bookmark.map(|bookmark| bookmark.encode_to_vec()))])
    }
}

#[cfg(test)]
impl crate::dead_letters::Entries {
    pub(crate) fn is_shelved(&self, partition: &TopicPartition) -> bool {
        let bookmark = self.read::<Bookmark>(Table::Bookmarks.key().partition(partition)).unwrap();
        bookmark.is_some_and(|bookmark| bookmark.is_shelved)
    }
}
