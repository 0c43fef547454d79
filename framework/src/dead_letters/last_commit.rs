//! The store's note of where the group stands, for the day on which Kafka has let its commits expire.

use std::collections::BTreeMap;

use prost::Message;

use super::entries::Entries;
use super::keys::Table;
use super::tables::Batch;
use crate::model::{Commit, LogId};
use crate::{Error, TopicPartition};

/// A commit that the group once had. Later owners may have gone further, so starting here may repeat records.
/// It skips none that were not handled, but it knows nothing of a reset that came after it.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct LastCommit {
    /// A store can be adopted by another group, which has handled none of these records.
    #[prost(string, tag = 1)]
    group: String,
    #[prost(fixed64, tag = 2)]
    log_high: u64,
    #[prost(fixed64, tag = 3)]
    log_low: u64,
    #[prost(int64, tag = 4)]
    offset: i64,
    #[prost(sint32, tag = 5)]
    leader_epoch: i32,
    #[prost(string, tag = 6)]
    metadata: String,
}

impl LastCommit {
    pub(crate) fn new(group: &str, log: LogId, commit: Commit) -> Self {
        let Commit { offset, leader_epoch, metadata } = commit;
        Self {
            group: group.into(),
            log_high: (log.0 >> 64) as u64,
            log_low: log.0 as u64,
            offset,
            leader_epoch,
            metadata,
        }
    }

    pub(crate) fn log(&self) -> LogId {
        LogId(u128::from(self.log_high) << 64 | u128::from(self.log_low))
    }

    /// The commit, if it is certainly for this life of the topic. In another it would skip records.
    pub(crate) fn for_log(&self, log: LogId) -> Option<Commit> {
        let is_same = log == self.log() && log != LogId::default();
        is_same.then(|| Commit {
            offset: self.offset,
            leader_epoch: self.leader_epoch,
            metadata: self.metadata.clone(),
        })
    }

    pub(super) fn row(&self, partition: &TopicPartition) -> Batch {
        vec![(Table::Commits.key().partition(partition).into(), Some(self.encode_to_vec()))]
    }
}

impl Entries {
    pub(crate) fn last_commit(
        &self,
        group: &str,
        partition: &TopicPartition,
    ) -> Result<Option<LastCommit>, Error> {
        let last = self.read::<LastCommit>(Table::Commits.key().partition(partition))?;
        Ok(last.filter(|last| last.group == group))
    }

    pub(crate) fn last_commits(&self, group: &str) -> Result<BTreeMap<TopicPartition, LastCommit>, Error> {
        let mut commits = self.by_partition::<LastCommit>(Table::Commits)?;
        commits.retain(|_, last| last.group == group);
        Ok(commits)
    }
}
