//! Runs that end by themselves: when they have caught up, or are through a range of time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::admin::{Admin, Position, Reset, Topic};
use crate::config::Live;
use crate::dead_letters::Store;
use crate::ops::{Client, Entry, EntryState, Filter, Query};
use crate::status::{ConditionKind, PartitionState, PartitionStatus};
use crate::{Config, Error, Handle, Status, TopicPartition};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bounds {
    CaughtUp,
    Between(SystemTime, SystemTime),
}

/// How far the group must get, in each partition.
#[derive(Debug)]
pub(super) struct Goal {
    group: String,
    pub(super) ends: HashMap<TopicPartition, i64>,
}

impl Bounds {
    /// A range gets a group and a store of its own, so that the live workers notice nothing.
    pub(super) fn fit(self, config: &mut Config) -> Result<(), Error> {
        if config.dead_letters.drain_only {
            return Err(Error::config(
                "a worker with dead_letters.drain_only reads no records; unset that for a bounded run",
            ));
        }
        let Self::Between(from, until) = self else { return Ok(()) };
        if from >= until {
            return Err(Error::config("the range of time is empty; its start must come before its end"));
        }
        let millis = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let suffix = format!(".range-{}-{}", millis(from), millis(until));
        config.live =
            Some(Live { group: config.group.clone(), copy_topic: config.dead_letters.topic.take() });
        config.group += &suffix;
        // Collecting the components drops a slash at the end.
        config.dead_letters.path = PathBuf::from_iter(config.dead_letters.path.components());
        config.dead_letters.path.as_mut_os_string().push(&suffix);
        // A store that seemed empty would be deleted, with its undelivered notices.
        config.dead_letters.publish_removes = false;
        config.dead_letters.single_worker = true;
        config.http.listen = None;
        Ok(())
    }

    /// Fixes the ends. A range's group that is new also gets its start; one that was cut short goes on.
    pub(super) async fn begin(
        self,
        admin: &Admin,
        group: &str,
        topics: &[Topic],
        store: &Store,
    ) -> Result<Goal, Error> {
        let until = match self {
            Self::CaughtUp => Position::Latest,
            Self::Between(from, until) => {
                if !topics.is_empty()
                    && admin.is_blank_group(group, admin.find_coordinator(group).await).await?
                {
                    check_is_empty(store)?;
                    let reset =
                        Reset::to(Position::Time(from)).topics(topics.iter().map(|topic| &topic.name));
                    admin.apply_reset(&admin.plan_reset(group, &reset.create_group(true)).await?).await?;
                }
                Position::Time(until)
            }
        };
        let ends = admin.offsets_of(topics, until).await?;
        // What lies behind an open transaction is left to the next run. A range has none, so it waits.
        let stable_ends = admin.stable_ends(if self == Self::CaughtUp { topics } else { &[] }).await?;
        let ends = ends.into_iter().map(|(key, end)| {
            (TopicPartition::new(&key.0, key.1), end.min(stable_ends.get(&key).copied().unwrap_or(end)))
        });
        Ok(Goal { group: group.to_owned(), ends: ends.collect() })
    }

    /// Removes what a range that is through has no more use for, so that the same range can be run again.
    pub(super) async fn clear_up(self, admin: &Admin, group: &str, empty_store: Option<PathBuf>) {
        if self == Self::CaughtUp {
            return;
        }
        if let Err(error) = admin.delete_group(group).await {
            tracing::warn!(%error, "the range's group is left; until it is deleted, the same range does not run again");
        }
        if let Some(path) = empty_store
            && let Err(error) = tokio::fs::remove_dir_all(&path).await
        {
            tracing::warn!(%error, store = %path.display(), "the range's empty store is left");
        }
    }
}

impl Goal {
    /// Resolves once the goal is reached, and never if the worker ends first.
    pub(super) async fn reached(&self, worker: &Handle, admin: &Admin) {
        while let Ok(status) = worker.status().await {
            // Kafka may be away for any time.
            if self.is_own_part_done(&status)
                && !self.has_entries_to_run(worker, &status).await.unwrap_or(true)
                && self.is_group_done(admin).await.unwrap_or(false)
            {
                return tracing::info!("all records up to the ends of this run are finished");
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        std::future::pending().await
    }

    fn is_own_part_done(&self, status: &Status) -> bool {
        let is_done = |partition: &PartitionStatus| {
            let end = self.ends.get(&TopicPartition::new(&partition.topic, partition.partition));
            let is_at_end =
                partition.committed.max(partition.start) >= end.copied() || partition.lag() == Some(0);
            is_at_end && partition.state != PartitionState::Restoring
        };
        // While it is starting, it has yet to learn of its partitions and their deferred records.
        (status.condition.kind != ConditionKind::Starting || self.ends.is_empty())
            && status.partitions.iter().all(is_done)
    }

    /// The commit has passed the deferred records, but they have not run. And a run that has little to read would
    /// otherwise end before its replays had begun, every time. Entries of other topics may never get their turn.
    async fn has_entries_to_run(&self, worker: &Handle, before: &Status) -> Result<bool, Error> {
        let is_to_run = |entry: &Entry| {
            let is_due = entry.state == EntryState::Deferred || entry.due_at <= Some(jiff::Timestamp::now());
            entry.running || (is_due && self.ends.contains_key(entry.id.source()))
        };
        let client = Client::new(worker.clone());
        for state in [EntryState::Deferred, EntryState::Waiting] {
            let mut query = Query::new(Filter { state: Some(state), ..Filter::default() });
            loop {
                let page = client.list(&mut query).await?;
                if page.items.iter().any(is_to_run) {
                    return Ok(true);
                } else if page.next.is_none() {
                    break;
                }
            }
        }
        // A list is no snapshot. While a key's entries leave one by one, it can miss the one whose turn it is.
        Ok(worker.status().await?.dead_letters != before.dead_letters)
    }

    /// A partition on its way between two workers is the part of neither, so each waits for the whole group.
    async fn is_group_done(&self, admin: &Admin) -> Result<bool, Error> {
        if self.ends.is_empty() {
            return Ok(true);
        }
        let group = admin.describe_group(&self.group).await?;
        let names: Vec<_> = self.ends.keys().map(|partition| partition.topic().to_owned()).collect();
        let offsets = admin.offset_ranges(&admin.existing_topics(&names).await?).await?;
        let missing = admin.topics_or_missing(&names).await?;
        let commits: HashMap<_, _> =
            group.partitions.iter().map(|it| ((&*it.topic, it.partition), it.committed)).collect();
        Ok(self.ends.iter().all(|(partition, &end)| {
            let (topic, number) = (partition.topic(), partition.partition());
            // A topic may have been deleted, cut or trimmed since the start.
            match offsets.get(&(topic.to_owned(), number)) {
                Some(offsets) => {
                    let commit =
                        commits.get(&(topic, number)).copied().flatten().unwrap_or(0).max(offsets.start);
                    (end.min(offsets.end)..=offsets.end).contains(&commit)
                }
                None => matches!(missing.get(topic), Some(None)),
            }
        }))
    }
}

/// A record that has an entry is not called when it is read again, so a new run would pass it over.
fn check_is_empty(store: &Store) -> Result<(), Error> {
    if store.counts().total() + store.counts().deferred == 0 {
        return Ok(());
    }
    Err(Error::config(format!(
        "this range has run before, and left dead letters in {}; drain or discard those first",
        store.path().display()
    )))
}
