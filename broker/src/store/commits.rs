//! The offsets that groups have committed.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Change, Store};
use crate::error::{Error, Result};
use crate::{ErrorCode, limits};

/// A group's committed position in one partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Commit {
    /// The group's id.
    pub group: String,
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The offset at which the group goes on.
    pub offset: i64,
    /// The leader epoch that came with the offset, or -1.
    pub leader_epoch: i32,
    /// The text that came with the offset.
    pub metadata: String,
    /// The `client.id` of the client that committed.
    pub client_id: String,
}

pub(super) type Observer = Box<dyn FnMut(&Commit) + Send>;

/// By group, and then by topic and partition.
#[derive(Default)]
pub(super) struct Commits {
    groups: BTreeMap<String, BTreeMap<(String, i32), Kept>>,
    count: usize,
}

struct Kept {
    commit: Commit,
    /// When it was made, or read from the journal.
    since: Instant,
}

impl Commits {
    pub(super) fn all(&self) -> impl Iterator<Item = &Commit> {
        self.groups.values().flat_map(BTreeMap::values).map(|kept| &kept.commit)
    }

    pub(super) fn insert(&mut self, commit: Commit) {
        let group = self.groups.entry(commit.group.clone()).or_default();
        let key = (commit.topic.clone(), commit.partition);
        let replaced = group.insert(key, Kept { commit, since: Instant::now() });
        self.count += usize::from(replaced.is_none());
    }

    pub(super) fn remove(&mut self, group: &str, topic: String, partition: i32) {
        let removed = self.groups.get_mut(group).and_then(|commits| commits.remove(&(topic, partition)));
        self.count -= usize::from(removed.is_some());
    }

    pub(super) fn remove_group(&mut self, group: &str) {
        self.count -= self.groups.remove(group).map_or(0, |commits| commits.len());
    }

    pub(super) fn remove_topic(&mut self, name: &str) {
        self.groups.retain(|_, commits| {
            self.count -= commits.extract_if(.., |(topic, _), _| topic == name).count();
            !commits.is_empty()
        });
    }
}

/// These changes are written but not synced: the reply to the client waits for that.
impl Store {
    pub(crate) fn groups(&self) -> impl Iterator<Item = &str> {
        self.commits.groups.keys().map(String::as_str)
    }

    /// In order of topic and partition.
    pub(crate) fn commits(&self, group: &str) -> impl Iterator<Item = &Commit> {
        self.commits.groups.get(group).into_iter().flat_map(BTreeMap::values).map(|kept| &kept.commit)
    }

    pub(crate) fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<&Commit> {
        self.commits.groups.get(group)?.get(&(topic.to_owned(), partition)).map(|kept| &kept.commit)
    }

    pub(crate) fn commit(&mut self, commit: Commit) -> Result<()> {
        if commit.metadata.encode_utf16().count() > limits::COMMIT_METADATA_CHARS {
            return Err(ErrorCode::OffsetMetadataTooLarge.into());
        }
        if self.commits.count >= limits::COMMITTED_OFFSETS
            && self.committed(&commit.group, &commit.topic, commit.partition).is_none()
        {
            return Err(Error::refused(ErrorCode::InvalidCommitOffsetSize, "too many committed offsets"));
        }
        self.record(Change::Commit(commit.clone()))?;
        self.observers.iter_mut().for_each(|observer| observer(&commit));
        Ok(())
    }

    pub(crate) fn delete_commit(&mut self, group: &str, topic: &str, partition: i32) -> Result<()> {
        self.record(Change::DeleteCommit { group: group.to_owned(), topic: topic.to_owned(), partition })
    }

    /// Deletes each commit of the group for which `has_expired` holds, given its topic and its time.
    pub(crate) fn expire_commits(
        &mut self,
        group: &str,
        has_expired: impl Fn(&str, Instant) -> bool,
    ) -> Result<()> {
        let Some(commits) = self.commits.groups.get(group) else { return Ok(()) };
        let expired = commits.iter().filter(|((topic, _), kept)| has_expired(topic, kept.since));
        let expired: Vec<_> = expired.map(|(key, _)| key.clone()).collect();
        if expired.len() == commits.len() {
            return self.delete_group(group);
        }
        expired.iter().try_for_each(|(topic, partition)| self.delete_commit(group, topic, *partition))
    }

    pub(crate) fn delete_group(&mut self, group: &str) -> Result<()> {
        self.record(Change::DeleteGroup { group: group.to_owned() })
    }

    pub(crate) fn observe_commits(&mut self, observer: Observer) {
        self.observers.push(observer);
    }
}
