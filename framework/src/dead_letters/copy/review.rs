//! Judges whether a copy topic will keep what it is given, as well as the consumed topics keep their records.

use std::collections::BTreeMap;

use super::{Compaction, CopyTopic};
use crate::admin::{Admin, Topic, TopicConfig};
use crate::{Error, ErrorKind};

/// What an entry may add to its record: its state, its errors and its key.
const ENTRY_OVERHEAD: u64 = 16 << 10;
/// Kafka's default for `delete.retention.ms`.
pub(super) const ONE_DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// Kafka's default for `max.message.bytes`.
const DEFAULT_MESSAGE_BYTES: u64 = 1_048_588;

impl CopyTopic {
    /// One sentence, with its mend, for each way in which the copy is unfit now.
    pub(super) async fn weaknesses(&self) -> Result<Vec<String>, Error> {
        let copy = self.admin.topic(&self.name).await?;
        let needs = Needs::of(&self.admin, &self.sources().await?).await?;
        let has = Traits::of(&self.admin, &copy).await?;
        let all = has.unusable(&needs).into_iter().chain(has.fragile(&needs));
        Ok(all.map(|why| format!("dead_letters.topic {} {why}", copy.name)).collect())
    }
}

/// The most that any consumed topic asks of the copy.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Needs {
    pub(super) replicas: usize,
    pub(super) min_in_sync: u64,
    pub(super) largest_record: u64,
    /// Whether `delete.retention.ms` is short on any of them, and so perhaps by the cluster's default.
    pub(super) forgets_removals_early: bool,
}

impl Needs {
    pub(super) async fn of(admin: &Admin, sources: &[Topic]) -> Result<Self, Error> {
        let mut needs = Self::default();
        for source in sources {
            match Traits::of(admin, source).await {
                Ok(source) => needs.include(&source),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    // A deleted topic needs nothing. A new one, which that broker has not heard of yet, does.
                    if !admin.existing_topics(std::slice::from_ref(&source.name)).await?.is_empty() {
                        return Err(error);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(needs)
    }

    fn include(&mut self, source: &Traits) {
        self.replicas = self.replicas.max(source.replicas);
        self.min_in_sync = self.min_in_sync.max(source.min_in_sync);
        self.largest_record = self.largest_record.max(source.max_message_bytes);
        self.forgets_removals_early |= source.delete_retention_ms < ONE_DAY_MS;
    }

    pub(super) fn largest_entry(&self) -> u64 {
        self.largest_record + ENTRY_OVERHEAD
    }
}

/// What matters here about one topic.
#[derive(Clone, Debug)]
pub(super) struct Traits {
    policy: String,
    /// Of its weakest partition.
    replicas: usize,
    min_in_sync: u64,
    delete_retention_ms: u64,
    pub(super) max_message_bytes: u64,
    pub(super) compaction: Compaction,
}

impl Traits {
    pub(super) async fn of(admin: &Admin, topic: &Topic) -> Result<Self, Error> {
        let replicas = topic.partitions.iter().map(|partition| partition.replicas.len()).min();
        Ok(Self::new(replicas.unwrap_or(0), &admin.topic_configs(&topic.name).await?))
    }

    fn new(replicas: usize, settings: &BTreeMap<String, TopicConfig>) -> Self {
        let text = |name: &str| settings.get(name).map(|setting| setting.value.trim());
        let number = |name: &str| text(name).and_then(|value| value.parse::<u64>().ok());
        Self {
            policy: text("cleanup.policy").unwrap_or("delete").to_owned(),
            replicas,
            // A topic may inherit a minimum above its replicas, which protects no more than they do.
            min_in_sync: number("min.insync.replicas").unwrap_or(1).min(replicas as u64),
            delete_retention_ms: number("delete.retention.ms").unwrap_or(ONE_DAY_MS),
            max_message_bytes: number("max.message.bytes").unwrap_or(DEFAULT_MESSAGE_BYTES),
            compaction: Compaction::new(number),
        }
    }

    /// What makes a copy lose or refuse entries in ordinary running. Each text follows the topic's name.
    pub(super) fn unusable(&self, needs: &Needs) -> Vec<String> {
        let mut found = Vec::new();
        if self.policy != "compact" {
            found.push(format!(
                "has cleanup.policy={}, which deletes dead letters by age or size; set cleanup.policy=compact on \
                 it, or name another topic",
                self.policy
            ));
        }
        if self.max_message_bytes < needs.largest_entry() {
            found.push(format!(
                "has max.message.bytes={}, too little for the largest records of the consumed topics; raise it \
                 to {} or more",
                self.max_message_bytes,
                needs.largest_entry()
            ));
        }
        found
    }

    /// What makes a copy go wrong only once a broker fails, or a worker has been away.
    fn fragile(&self, needs: &Needs) -> Vec<String> {
        let mut found = Vec::new();
        if self.replicas < needs.replicas {
            found.push(format!(
                "has a replication factor of {}, so it can lose dead letters to a failure that the consumed topics \
                 survive; reassign its partitions to {} replicas",
                self.replicas, needs.replicas
            ));
        }
        if self.min_in_sync < needs.min_in_sync {
            found.push(format!(
                "acknowledges a write with fewer replicas in sync ({}) than the consumed topics do; set \
                 min.insync.replicas={} on it",
                self.min_in_sync, needs.min_in_sync
            ));
        }
        if self.delete_retention_ms < ONE_DAY_MS {
            found.push(format!(
                "has delete.retention.ms={}, so a worker that reads it late can miss a removal and bring the entry \
                 back; raise it to {ONE_DAY_MS} or more",
                self.delete_retention_ms
            ));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(replicas: usize, settings: &[(&str, &str)]) -> Traits {
        let setting = |&(name, value): &(&str, &str)| {
            (name.into(), TopicConfig { value: value.into(), inherited: false })
        };
        Traits::new(replicas, &settings.iter().map(setting).collect())
    }

    #[test]
    fn each_weakness_is_told_alone_with_its_mend() {
        let mut needs = Needs::default();
        needs.include(&topic(3, &[("min.insync.replicas", "2")]));
        needs.include(&topic(1, &[("min.insync.replicas", "3"), ("max.message.bytes", "2000000")]));
        let fit =
            [("cleanup.policy", "compact"), ("min.insync.replicas", "2"), ("max.message.bytes", "2016384")];
        let review = |replicas, change: &[(&str, &str)]| {
            let copy = topic(replicas, &[&fit, change].concat());
            [copy.unusable(&needs), copy.fragile(&needs)].concat()
        };
        assert_eq!(review(3, &[]), [""; 0]);
        for (found, mend) in [
            (review(2, &[]), "to 3 replicas"),
            (review(3, &[("min.insync.replicas", "1")]), "set min.insync.replicas=2"),
            (review(3, &[("cleanup.policy", "compact,delete")]), "set cleanup.policy=compact"),
            (review(3, &[("delete.retention.ms", "60000")]), "to 86400000 or more"),
            (review(3, &[("max.message.bytes", "2016383")]), "to 2016384 or more"),
        ] {
            assert!(found.len() == 1 && found[0].contains(mend), "{found:?}");
        }
    }
}
