//! Where a group starts that Kafka has no commits for. It may be new, or its commits may have expired.

use std::collections::BTreeMap;

use crate::admin::{Admin, Position, Reset, Topic};
use crate::config::Start;
use crate::dead_letters::copy::CopyTopic;
use crate::dead_letters::{LastCommit, Store};
use crate::model::LogId;
use crate::{Config, Error, ErrorKind, TopicPartition};

/// What the store and the copy know of the group's past.
#[derive(Debug)]
struct Past {
    start: Start,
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
    let past = Past::of_store(config, store)?;
    match config.start {
        _ if topics.is_empty() => Ok(()),
        Start::Latest => check_group(config, admin, topics, past, copy).await,
        Start::Earliest if copy.is_none() && past.lost_topics(topics).is_empty() => Ok(()),
        Start::Earliest => match check_group(config, admin, topics, past, copy).await {
            // Without the check, `earliest` at worst reads records again, which is not worth a failed start.
            Err(error) if error.kind() != ErrorKind::Config => {
                tracing::warn!(%error, "starting without knowing whether the group still has its commits");
                Ok(())
            }
            checked => checked,
        },
    }
}

async fn check_group(
    config: &Config,
    admin: &Admin,
    topics: &[Topic],
    mut past: Past,
    copy: Option<&CopyTopic>,
) -> Result<(), Error> {
    let group = &config.group;
    let coordinator = admin.find_coordinator(group).await;
    // With no coordinator, `earliest` skips the check. `latest` must learn whether to commit the ends, so it waits.
    if coordinator.is_none() && config.start == Start::Earliest
        || !admin.is_blank_group(group, coordinator).await?
    {
        return Ok(());
    }
    if let Some(copy) = copy {
        past.consumed.extend(copy.summarize().await?.consumed);
    }
    if past.consumed.is_empty() && config.start == Start::Latest {
        return commit_the_ends(admin, group, topics, coordinator).await;
    }
    let lost = past.lost_topics(topics);
    // What the copy shows may be the work of another worker, which has started the group a moment ago.
    if lost.is_empty() || !admin.is_blank_group(group, coordinator).await? {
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
    fn of_store(config: &Config, store: &Store) -> Result<Self, Error> {
        let commits = store.entries().last_commits(&config.group)?;
        let mut consumed: Vec<_> =
            commits.iter().map(|(partition, last)| (partition.clone(), last.log())).collect();
        // A store that an earlier release wrote has only these.
        if config.start == Start::Latest && !config.dead_letters.adopt {
            consumed
                .extend(store.entries().watched_partitions()?.map(|partition| (partition, LogId::default())));
        }
        Ok(Self { commits, consumed, start: config.start })
    }

    fn lost_topics<'a>(&self, topics: &'a [Topic]) -> Vec<&'a str> {
        let is_lost =
            |topic: &&Topic| self.has_lost_its_place(&topic.name, topic.log(), topic.partitions.len());
        topics.iter().filter(is_lost).map(|topic| &*topic.name).collect()
    }

    /// Whether the group has consumed this life of the topic, and the store cannot say how far in every partition.
    fn has_lost_its_place(&self, topic: &str, log: LogId, partitions: usize) -> bool {
        let seen =
            self.consumed.iter().filter(|(partition, _)| partition.topic() == topic).map(|&(_, seen)| seen);
        let (unknown, known): (Vec<_>, Vec<_>) = seen.partition(|&seen| seen == LogId::default());
        // With no id to go by, the topic may have been created again. `earliest` then reads it, as it always has.
        let may_be_the_same = known.is_empty() && !unknown.is_empty() && self.start == Start::Latest;
        let was_consumed = known.contains(&log) || may_be_the_same;
        let is_known = |number| {
            let last = self.commits.get(&TopicPartition::new(topic, number as i32));
            last.is_some_and(|last| last.for_log(log).is_some())
        };
        was_consumed && !(0..partitions).all(is_known)
    }
}

/// Commits before the group has members. Any partition that has no commit after this is newer than the group, and
/// is read from its beginning.
async fn commit_the_ends(
    admin: &Admin,
    group: &str,
    topics: &[Topic],
    coordinator: Option<i32>,
) -> Result<(), Error> {
    let reset = Reset::to(Position::Latest).topics(topics.iter().map(|topic| &topic.name)).create_group(true);
    let commit = async {
        let plan = admin.plan_reset(group, &reset).await?;
        if admin.is_blank_group(group, coordinator).await? {
            admin.apply_reset(&plan).await?;
            tracing::info!(group, "the group is new, so it starts at the end of its topics");
        }
        Ok(())
    };
    match commit.await {
        // If the group is no longer new, another worker has got there first, which is as good.
        Err(error) if admin.is_blank_group(group, coordinator).await? => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Commit;

    const LOG: LogId = LogId(1);

    /// The store has commits for these partitions of `orders`.
    fn past(log: LogId, partitions: &[i32]) -> Past {
        let names = partitions.iter().map(|&number| TopicPartition::new("orders", number));
        let last = LastCommit::new("billing", log, Commit::plain(5));
        Past {
            start: Start::Latest,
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

    #[test]
    fn a_past_without_a_topic_id_counts_only_under_latest_and_if_there_is_no_other() {
        let mut past = past(LogId::default(), &[0]);
        assert!(past.has_lost_its_place("orders", LOG, 2));
        past.start = Start::Earliest;
        assert!(!past.has_lost_its_place("orders", LOG, 2));
        past.start = Start::Latest;
        past.consumed.push((TopicPartition::new("orders", 1), LogId(2)));
        assert!(!past.has_lost_its_place("orders", LOG, 2));
    }
}
