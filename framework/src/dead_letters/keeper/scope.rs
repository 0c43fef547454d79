//! Which entries a worker answers for, in a form that other threads can keep.

use std::collections::BTreeSet;

use crate::dead_letters::format::State;
use crate::{Error, ErrorKind, RecordId, TopicPartition};

/// The entries that the keeper may change, at one moment. Without a topic copy, it is everything.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    pub(super) covered: Option<BTreeSet<TopicPartition>>,
    /// The partitions that are assigned, and whose entries are still coming and going.
    pub(crate) restoring: BTreeSet<TopicPartition>,
}

impl Scope {
    /// Whether the worker answers for every entry of the partition.
    pub(crate) fn covers(&self, partition: &TopicPartition) -> bool {
        self.covered.as_ref().is_none_or(|covered| covered.contains(partition))
    }

    pub(crate) fn includes(&self, id: &RecordId, state: &State) -> bool {
        state.copy_epoch.is_none() || self.covers(id.source())
    }
}

pub(crate) fn still_restoring(partition: &TopicPartition) -> Error {
    let message = format!(
        "{partition} is being restored from the topic copy, so some dead letters are missing; try again shortly"
    );
    Error::new(ErrorKind::Kafka, message)
}
