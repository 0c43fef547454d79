//! Where a group starts that Kafka has no commits for. It may be new, or its commits may have expired.

use std::collections::BTreeMap;

use crate::admin::{Admin, Position, Reset, Topic};
use crate::config::Start;
use crate::dead_letters::copy::CopyTopic;
use crate::dead_letters::{LastCommit, Store};
use crate::engine::LogId;
use crate::{Config, Error, ErrorKind, TopicPartition};

/// What the store and the copy know of the group's past.
#[derive(Debug, Default)]
struct Past {
    commits: BTreeMap<TopicPartition, LastCommit>,
    /// The partitions that the group has consumed, with their topics' ids at the time, if those are known.
    consumed: Vec<(TopicPartition, LogId)>,
}

/// Gives a new group its starting point, and refuses an old one whose place nobody knows.
pub(super) async fn prepare(
    config: &Config,
    admin: &Admin,
    topics: &[Topic],
    store: &Store,
    copy: Option<&CopyTopic>,
) -> Result<(), Error> {
    let group = &config.group;
    if topics.is_empty() || !is_blank(admin, group).await? {
        return Ok(());
    }
    let past = Past::read(config, store, copy).await?;
    if past.consumed.is_empty() {
        return if config.start == Start::Latest {
            commit_the_ends(admin, group, topics).await
        } else {
            Ok(())
        };
    }
    let lost = topics
        .iter()
        .filter(|topic| past.has_lost_its_place(&topic.name, log_of(topic), topic.partitions.len()));
    let lost: Vec<_> = lost.map(|topic| &*topic.name).collect();
    // What the copy shows may be the work of another worker, which has started the group a moment ago.
    if lost.is_empty() || !is_blank(admin, group).await? {
        return Ok(());
    }
    Err(Error::config(format!(
        "the group {group} has run before, but its commits have expired or were deleted, and this worker's store does \
         not know where every partition stood; choose where to go on with `pawl group reset {group} --create --topic \
         {} --execute`, adding --to-time and a time before its workers stopped, --to-earliest or --to-latest",
        lost.join(",")
    )))
}

impl Past {
    async fn read(config: &Config, store: &Store, copy: Option<&CopyTopic>) -> Result<Self, Error> {
        let commits = store.entries().last_commits(&config.group)?;
        let mut consumed: Vec<_> =
            commits.iter().map(|(partition, last)| (partition.clone(), last.log())).collect();
        // A store that an earlier release wrote has only these. Under `earliest`, a start at 0 shows no commit.
        for (partition, start) in store.entries().last_starts()? {
            let had_commit = start > 0 || config.start == Start::Latest;
            if had_commit && !commits.contains_key(&partition) && !config.dead_letters.adopt {
                consumed.push((partition, LogId::default()));
            }
        }
        if let Some(copy) = copy {
            let survey = copy.survey().await?;
            if survey.group.is_none_or(|group| group == config.group) {
                consumed.extend(survey.consumed);
            }
        }
        Ok(Self { commits, consumed })
    }

    /// Whether the group has consumed this life of the topic, and the store cannot say how far in every partition.
    fn has_lost_its_place(&self, topic: &str, log: LogId, partitions: usize) -> bool {
        let was_consumed = self
            .consumed
            .iter()
            .any(|(partition, seen)| partition.topic() == topic && !seen.differs_from(log));
        let is_known = |number| {
            let last = self.commits.get(&TopicPartition::new(topic, number as i32));
            last.is_some_and(|last| last.for_log(log).is_some())
        };
        was_consumed && !(0..partitions).all(is_known)
    }
}

fn log_of(topic: &Topic) -> LogId {
    LogId(topic.id.map_or(0, |id| id.as_u128()))
}

/// Commits before the group has members. Any partition that has no commit after this is newer than the group, and
/// is read from its beginning.
async fn commit_the_ends(admin: &Admin, group: &str, topics: &[Topic]) -> Result<(), Error> {
    let reset = Reset::to(Position::Latest).topics(topics.iter().map(|topic| &topic.name)).create_group(true);
    let commit = async {
        let plan = admin.plan_reset(group, &reset).await?;
        if is_blank(admin, group).await? {
            admin.apply_reset(&plan).await?;
            tracing::info!(group, "the group is new, so it starts at the end of its topics");
        }
        Ok(())
    };
    match commit.await {
        // If the group is no longer new, another worker has got there first, which is as good.
        Err(error) if is_blank(admin, group).await? => Err(error),
        _ => Ok(()),
    }
}

/// Whether Kafka has neither members nor commits for the group.
async fn is_blank(admin: &Admin, group: &str) -> Result<bool, Error> {
    match admin.describe_group(group).await {
        Ok(group) => Ok(group.members.is_empty()
            && group.partitions.iter().all(|partition| partition.committed.is_none())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Commit;

    const LOG: LogId = LogId(1);

    /// The store has commits for these partitions of `orders`.
    fn past(log: LogId, partitions: &[i32]) -> Past {
        let names = partitions.iter().map(|&number| TopicPartition::new("orders", number));
        let last = LastCommit::new("billing", log, Commit::plain(5));
        Past {
            commits: names.clone().map(|name| (name, last.clone())).collect(),
            consumed: names.map(|name| (name, log)).collect(),
        }
    }

    #[test]
    fn the_place_is_lost_if_one_partition_of_a_consumed_topic_is_unknown() {
        assert!(!past(LOG, &[0, 1]).has_lost_its_place("orders", LOG, 2));
        assert!(past(LOG, &[0]).has_lost_its_place("orders", LOG, 2));
    }

    #[test]
    fn a_topic_that_is_new_or_was_created_again_has_no_place_to_lose() {
        assert!(!past(LOG, &[0]).has_lost_its_place("refunds", LOG, 2));
        assert!(!past(LOG, &[0]).has_lost_its_place("orders", LogId(2), 2));
    }

    #[test]
    fn without_topic_ids_no_remembered_commit_is_trusted() {
        assert!(past(LogId::default(), &[0]).has_lost_its_place("orders", LogId::default(), 1));
    }
}
