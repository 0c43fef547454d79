//! A bounded run reads each partition only up to an end that was fixed at its start.

use super::Session;
use crate::engine::{Fetched, PartitionId};

impl Session {
    /// The offset before which the run stops reading the partition. `None` unless the run is bounded.
    pub(super) fn end_of_run(&self, id: PartitionId) -> Option<i64> {
        // A partition that was created after the start has nothing for this run.
        let end = self.settings.ends.as_ref()?.get(self.partitions.name(id)).copied().unwrap_or(0);
        // An earlier owner may have stored records from beyond the end. Their entries wait until the reader is there.
        Some(self.partitions[id].catch_up.map_or(end, |until| end.max(until + 1)))
    }

    /// A commit beyond the end may be from before the log was cut. Only a first read shows that.
    pub(super) fn has_read_to_its_end(&self, id: PartitionId) -> bool {
        let partition = &self.partitions[id];
        self.end_of_run(id).is_some_and(|end| {
            partition.tracker.next() >= Some(end)
                && partition.fetching.as_ref().is_none_or(|fetching| !fetching.is_new)
        })
    }

    /// What the session should take an item for. To it, the log ends where the run does.
    pub(super) fn within_run(&self, id: PartitionId, item: Fetched) -> Option<Fetched> {
        let Some(end) = self.end_of_run(id) else { return Some(item) };
        let next = self.partitions[id].tracker.next();
        let is_beyond = match &item {
            Fetched::Record(record) => record.offset() >= end,
            Fetched::End(offset) => *offset > end && Some(*offset) >= next,
            Fetched::Missed(_) | Fetched::Unreadable(_) => false,
        };
        if is_beyond { (next < Some(end)).then_some(Fetched::End(end)) } else { Some(item) }
    }

    /// The run ends when the group has these commits, so they do not wait for `commit.interval`.
    pub(super) fn commit_finished_partitions(&mut self) {
        let is_finished = |id| {
            let partition = &self.partitions[id];
            partition.uncommitted
                && self.end_of_run(id).is_some_and(|end| partition.tracker.first_unfinished() >= Some(end))
        };
        if self.partitions.ids().any(is_finished) {
            self.commit_soon();
        }
    }
}
