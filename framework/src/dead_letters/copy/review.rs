//! Judges whether a copy topic will keep what it is given, as well as the consumed topics keep their records.

use std::collections::BTreeMap;

use crate::admin::{Admin, Topic, TopicConfig};
use crate::{Error, ErrorKind};

/// What an entry may add to its record: its state, its errors and its key.
const ENTRY_OVERHEAD: u64 = 16 << 10;
/// Kafka's default for `delete.retention.ms`.
const ONE_DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// Kafka's default for `max.message.bytes`.
const DEFAULT_MESSAGE_BYTES: u64 = 1_048_588;

/// One sentence, with its mend, for each way in which the copy is unfit now.
#[allow(dead_code)]
pub(super) async fn weaknesses(admin: &Admin, copy: &Topic, sources: &[Topic]) -> Result<Vec<String>, Error> {
    let needs = Needs::of(admin, sources).await?;
    let has = Traits::of(admin, copy).await?;
    let all = has.unusable(&needs).into_iter().chain(has.fragile(&needs));
    Ok(all.map(|why| format!("dead_letters.topic {} {why}", copy.name)).collect())
}

/// The most that any consumed topic asks of the copy.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Needs {
    pub(super) replicas: usize,
    pub(super) min_in_sync: u64,
    pub(super) largest_record: u64,
}

impl Needs {
    pub(super) async fn of(admin: &Admin, sources: &[Topic]) -> Result<Self, Error> {
        let mut needs = Self::default();
        for source in sources {
            match Traits::of(admin, source).await {
                Ok(source) => needs.include(&source),
                // It was deleted a moment ago.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(needs)
    }

    fn include(&mut self, source: &Traits) {
        self.replicas = self.replicas.max(source.replicas);
        self.min_in_sync = self.min_in_sync.max(source.min_in_sync);
        self.largest_record = self.largest_record.max(source.max_message_bytes);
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
