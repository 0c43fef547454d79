//! What a group commits, and the ids that tie a commit to its topic and its cluster.

use super::Error;

/// Names one life of a topic: re-creating the topic changes it. Zero if the cluster has no topic ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogId(pub(crate) u128);

impl LogId {
    /// Whether both are known and are not the same.
    pub(crate) fn differs_from(self, other: Self) -> bool {
        self != other && self != Self::default() && other != Self::default()
    }
}

/// Tells clusters apart, in few enough bytes for a commit's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClusterId(pub(crate) u32);

impl ClusterId {
    /// `None` for a cluster that gives no id.
    pub(crate) fn of(id: &str) -> Option<Self> {
        (!id.is_empty()).then(|| Self(crc32c::crc32c(id.as_bytes())))
    }
}

/// Offsets and dead letters mean nothing on another cluster. An empty id is one that is not known.
pub(crate) fn check_same_cluster(expected: &str, found: &str) -> Result<(), Error> {
    if found == expected || found.is_empty() || expected.is_empty() {
        return Ok(());
    }
    Err(Error::config(format!(
        "`brokers` led to the cluster {expected} at the start, and now leads to the cluster {found}; point it back, or \
         to move, check the group's offsets there and restart with dead_letters.adopt = true"
    )))
}

/// A partition's offset as the group stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    /// The first unfinished record.
    pub(crate) offset: i64,
    /// The leader epoch of the record before it, by which a reader notices truncation. -1 if unknown.
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
}

impl Commit {
    /// The offset alone.
    pub(crate) fn plain(offset: i64) -> Self {
        Self { offset, leader_epoch: -1, metadata: String::new() }
    }
}

/// The broker's answer for one partition of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CommitOutcome {
    Accepted,
    MetadataRefused,
    /// The broker wants fewer commits.
    Throttled,
    Failed,
}
