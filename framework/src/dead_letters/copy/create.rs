//! Creates a copy topic, with as much of its tuning as the cluster allows.

use std::fmt;

use super::compaction::MAX_LAG;
use super::review::{Needs, ONE_DAY_MS};
use crate::admin::{Admin, NewTopic, Topic};
use crate::{Error, ErrorKind};

/// A new copy topic gets a partition for each source partition, up to this many.
const MAX_PARTITIONS: usize = 32;
/// A source limits its records once they are compressed, and a corrected entry has two values. So a new copy
/// topic gets more than it is required to have.
const HEADROOM: u64 = 8;
/// The most that several managed services allow for `max.message.bytes`.
const MANAGED_LIMIT: u64 = 8 << 20;
const SEGMENT_AGE_MS: u64 = 60_000;

/// It is as good if another worker creates it at the same time.
pub(super) async fn create(admin: &Admin, name: &str, sources: &[Topic], needs: &Needs) -> Result<(), Error> {
    let partitions =
        sources.iter().map(|topic| topic.partitions.len()).sum::<usize>().clamp(1, MAX_PARTITIONS);
    match create_tuned(admin, name, partitions as u32, needs).await {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            let needed = needs.largest_entry();
            let mend =
                format!("create it with cleanup.policy=compact and max.message.bytes={needed} or more");
            Err(Error::new(
                error.kind(),
                format!("dead_letters.topic is missing, and Pawl {error}; or {mend}"),
            ))
        }
        _ => Ok(()),
    }
}

async fn create_tuned(admin: &Admin, name: &str, partitions: u32, needs: &Needs) -> Result<(), Error> {
    let plain = NewTopic::new(name, partitions).config("cleanup.policy", "compact");
    let wishes = wishes(needs);
    let best = wishes.iter().fold(plain.clone(), |topic, choices| choices[0].put_on(topic));
    match admin.create_topic(&best).await {
        Err(error) if is_refusal(&error) => {}
        created => return created,
    }
    // A refusal need not say which setting it is for, so ask about each.
    let (mut allowed, mut given_up) = (plain, Vec::new());
    for choices in wishes {
        for setting in choices {
            let wider = setting.put_on(allowed.clone());
            match admin.check_new_topic(&wider).await {
                Ok(()) => {
                    allowed = wider;
                    break;
                }
                Err(error) if is_refusal(&error) => given_up.push((setting, error)),
                Err(error) => return Err(error),
            }
        }
    }
    admin.create_topic(&allowed).await?;
    for (setting, error) in given_up {
        tracing::warn!(%error, "created dead_letters.topic {name} without {setting}, which the cluster refuses");
    }
    Ok(())
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Kafka | ErrorKind::Config)
}

/// For each setting, its values from the best to the least. What the cluster's default will do for is left out.
fn wishes(needs: &Needs) -> Vec<Vec<Setting>> {
    let mut wishes = Vec::new();
    if needs.replicas > 1 {
        wishes.push(vec![Setting::Replicas(needs.replicas.try_into().unwrap_or(u16::MAX))]);
    }
    if needs.min_in_sync > 1 {
        wishes.push(vec![Setting::Config("min.insync.replicas", needs.min_in_sync)]);
    }
    if needs.forgets_removals_early {
        wishes.push(vec![Setting::Config("delete.retention.ms", ONE_DAY_MS)]);
    }
    let bytes = |name, bytes: u64| Setting::Config(name, bytes.min(i32::MAX as u64));
    let roomy = HEADROOM * needs.largest_record.max(1 << 20);
    let mut limits = vec![roomy, MANAGED_LIMIT, needs.largest_entry()];
    limits.retain(|&limit| limit >= needs.largest_entry());
    limits.dedup();
    wishes.push(limits.into_iter().map(|limit| bytes("max.message.bytes", limit)).collect());
    // A restore reads all that is not compacted yet, and the active segment never is.
    wishes.push(vec![bytes("segment.bytes", (64 << 20).max(2 * roomy))]);
    wishes.push(vec![Setting::Config("segment.ms", SEGMENT_AGE_MS)]);
    wishes.push(vec![Setting::Config("max.compaction.lag.ms", MAX_LAG.as_millis() as u64)]);
    wishes
}

#[derive(Clone, Copy, Debug)]
enum Setting {
    Replicas(u16),
    Config(&'static str, u64),
}

impl Setting {
    fn put_on(self, topic: NewTopic) -> NewTopic {
        match self {
            Self::Replicas(copies) => topic.replication(copies),
            Self::Config(name, value) => topic.config(name, value.to_string()),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replicas(copies) => write!(f, "a replication factor of {copies}"),
            Self::Config(name, value) => write!(f, "{name}={value}"),
        }
    }
}
