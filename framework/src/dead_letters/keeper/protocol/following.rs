//! An owner keeps its place in the copy, for its [bookmark](super::bookmarks).
//!
//! The place moves only past records that are known to be no news to this disk. The owner's own writes move it for
//! nothing, as long as their offsets leave no gap. Other workers may write to the same partition of the copy, so after
//! a gap it reads what lies there.

use std::time::{Duration, Instant};

use super::bookmarks::Bookmark;
use super::{CopyProtocol, Ledger, Now, Output};
use crate::dead_letters::copy::{CopyRecord, CopyRequest};
use crate::{Error, TopicPartition};

/// How often the owner of a partition with a gap reads on.
const READ_INTERVAL: Duration = Duration::from_secs(3);
/// How often it does so anyway, which keeps the bookmark from growing too old.
const IDLE_READ_INTERVAL: Duration = Duration::from_mins(10);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Following {
    position: i64,
    /// When the request was sent that found the copy to end there. Its answer may have waited through a freeze.
    at: i64,
    last_read: Now,
    has_gap: bool,
    is_reading: bool,
    /// Another owner's write lies beyond the position. The next restore starts before it, and takes it in.
    has_met_news: bool,
    /// When to write once more. Kafka closes a segment only at a write, and compacts only closed ones.
    nudge: Option<Instant>,
}

impl Following {
    pub(super) fn new(read: Now, position: i64) -> Self {
        Self {
            position,
            at: read.millis,
            last_read: read,
            has_gap: false,
            is_reading: false,
            has_met_news: false,
            nudge: None,
        }
    }

    fn is_read_due(&self, now: Now) -> bool {
        let interval = if self.has_gap { READ_INTERVAL } else { IDLE_READ_INTERVAL };
        !self.is_reading && !self.has_met_news && now.instant >= self.last_read.instant + interval
    }
}

impl CopyProtocol {
    /// Kafka has a record of this worker's, at this offset.
    pub(super) fn follow_write(&mut self, sent: Now, partition: &TopicPartition, offset: i64) {
        let Some(following) = self.following(partition) else { return };
        if offset == following.position {
            following.position += 1;
            following.at = sent.millis;
        } else {
            following.has_gap = true;
        }
        self.unmarked.insert(partition.clone());
    }

    pub(super) fn plan_nudge(&mut self, now: Now, partition: &TopicPartition) {
        let segment_age = self.rules.as_ref().map_or(Duration::ZERO, |copy| copy.compaction.segment_age);
        if let Some(following) = self.following(partition) {
            following.nudge = Some(now.instant + segment_age);
        }
    }

    pub(super) fn follow_page(
        &mut self,
        ledger: &Ledger,
        partition: &TopicPartition,
        records: &[CopyRecord],
    ) -> Result<(), Error> {
        let Some(own) = self.epoch(partition) else { return Ok(()) };
        let mut has_news = false;
        for record in records {
            has_news |= match record {
                // The owner deletes its predecessors' keys itself. A late tombstone is for a key that is in use.
                CopyRecord::Entry { id, epoch, entry: None } if *epoch < own => {
                    ledger.entries.state(id)?.is_some_and(|state| state.copy_epoch <= Some(*epoch))
                }
                CopyRecord::Entry { epoch, .. } => *epoch != own,
                CopyRecord::Fence { epoch, .. } => *epoch > own,
                CopyRecord::Source { .. } | CopyRecord::Erasure(_) => false,
            };
        }
        if let Some(following) = self.following(partition) {
            following.has_met_news |= has_news;
        }
        Ok(())
    }

    pub(super) fn follow_end(&mut self, partition: &TopicPartition, end: i64) {
        let Some(following) = self.following(partition) else { return };
        following.is_reading = false;
        if !following.has_met_news {
            following.position = following.position.max(end);
            following.at = following.last_read.millis;
            self.unmarked.insert(partition.clone());
        }
    }

    /// Starts the reads and the nudges that are due. The copy's checks see to it that this is called often enough.
    pub(crate) fn follow(&mut self, now: Now) {
        if self.next_follow.is_some_and(|next| now.instant < next) {
            return;
        }
        self.next_follow = Some(now.instant + LOOK_INTERVAL);
        let has_lease = self.has_lease(now);
        for (partition, claim) in self.owned.iter_mut().filter(|(_, claim)| claim.restore.is_none()) {
            let (Some(epoch), Some(following)) = (claim.epoch, &mut claim.following) else { continue };
            if following.is_read_due(now) {
                following.is_reading = true;
                following.has_gap = false;
                following.last_read = now;
                let read = CopyRequest::Read(claim.assignment.clone(), following.position);
                self.outputs.push_back(Output::Copy(read));
            }
            if has_lease && following.nudge.is_some_and(|due| due <= now.instant) {
                following.nudge = None;
                self.outbox.extras.push(CopyRecord::reservation(partition, epoch));
            }
        }
    }

    /// Must be called only while the copy has every change that was made.
    pub(crate) fn store_bookmarks(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        let unmarked = std::mem::take(&mut self.unmarked);
        // An earlier release may open these tables, and would change entries without a thought for bookmarks.
        if ledger.tables.is_of_first_format() {
            return Ok(());
        }
        for partition in unmarked {
            let claim = self.owned.get(&partition).filter(|claim| claim.restore.is_none());
            if let Some((epoch, following)) =
                claim.and_then(|claim| claim.epoch.zip(claim.following.as_ref()))
            {
                let bookmark = Bookmark {
                    position: following.position,
                    epoch,
                    at: Some(following.at),
                    is_shelved: false,
                };
                self.bookmarks.set(ledger, &partition, Some(bookmark))?;
            }
        }
        Ok(())
    }

    fn following(&mut self, partition: &TopicPartition) -> Option<&mut Following> {
        self.owned.get_mut(partition)?.following.as_mut()
    }
}
