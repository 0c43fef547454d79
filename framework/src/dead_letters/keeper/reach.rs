//! Which entries a worker answers for, in a form that other threads can keep.

use std::collections::BTreeSet;

use super::{Keeper, Owned, Request, StoreRequest};
use crate::dead_letters::format::State;
use crate::{RecordId, TopicPartition};

/// [`Keeper::may_change`] at one moment. Without a topic copy, it is everything.
#[derive(Debug, Default)]
pub(crate) struct Reach {
    rebuilt: Option<BTreeSet<TopicPartition>>,
    /// The partitions that are assigned, and whose entries are still coming and going.
    pub(crate) restoring: BTreeSet<TopicPartition>,
}

impl Reach {
    /// Whether the worker answers for every entry of the partition.
    pub(crate) fn covers(&self, partition: &TopicPartition) -> bool {
        self.rebuilt.as_ref().is_none_or(|rebuilt| rebuilt.contains(partition))
    }

    pub(crate) fn includes(&self, id: &RecordId, state: &State) -> bool {
        state.copy_epoch.is_none() || self.covers(id.source())
    }
}

impl Keeper {
    pub(crate) fn reach(&self) -> Reach {
        if self.rules.copy.is_none() {
            return Reach::default();
        }
        let owned = |is_wanted: fn(&Owned) -> bool| {
            self.owned
                .iter()
                .filter(move |(_, owned)| is_wanted(owned))
                .map(|(partition, _)| partition.clone())
        };
        let queued = self.queue.iter().filter_map(|request| match request {
            Request::Session(StoreRequest::Assign { assignment, .. }) => Some(assignment.partition.clone()),
            _ => None,
        });
        Reach {
            rebuilt: Some(
                owned(|owned| owned.epoch.is_some()).chain(self.purges.orphans().cloned()).collect(),
            ),
            restoring: owned(|owned| owned.restore.is_some()).chain(queued).collect(),
        }
    }
}
