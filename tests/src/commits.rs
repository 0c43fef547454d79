//! The group's commits, as the broker has them.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Buf;
use parking_lot::Mutex;
use pawl::TopicPartition;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::journal::Journal;
use crate::{Event, Kafka};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(30);
/// The limit is 4,096 characters, and a mark may take a few dozen.
const FULL_METADATA: usize = 4050;

/// A commit that the broker accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// What it is for.
    pub partition: TopicPartition,
    /// The first record that is not finished.
    pub offset: i64,
    /// The offsets that its completion map marks as finished.
    pub marked: Vec<Range<i64>>,
    /// Whether its completion map is so near the limit that it may have left marks out.
    pub is_full: bool,
    /// The topic id that its completion map is tied to, if it has one.
    pub log: Option<u128>,
    /// The name of the worker that sent it. Only the embedded broker tells.
    pub worker: Option<String>,
}

impl Commit {
    /// Reads the completion map by its documented format, and not with the worker's own decoder.
    fn new(partition: TopicPartition, offset: i64, metadata: &str, worker: Option<String>) -> Self {
        let is_full = metadata.len() > FULL_METADATA;
        let mut commit = Self { partition, offset, marked: Vec::new(), is_full, log: None, worker };
        let Some(map) = metadata.strip_prefix("pawl1:") else { return commit };
        let map = URL_SAFE_NO_PAD.decode(map).unwrap();
        commit.log = Some((&map[..]).get_u128());
        let runs = &map[20..map.len() - 4];
        let mut bits = (0..runs.len() * 8).map(|bit| i64::from(runs[bit / 8] >> (7 - bit % 8) & 1));
        let mut position = offset;
        let mut next_edge = || {
            let digits = bits.position(|bit| bit == 1)?;
            position += bits.by_ref().take(digits).fold(1, |number, bit| 2 * number + bit) - 1;
            Some(position)
        };
        commit.marked = std::iter::from_fn(|| Some(next_edge()?..next_edge()?)).collect();
        commit
    }

    /// Whether it says that this offset is finished.
    pub fn covers(&self, offset: i64) -> bool {
        offset < self.offset || self.marked.iter().any(|range| range.contains(&offset))
    }

    pub(crate) fn is_for(&self, log: u128) -> bool {
        self.log.is_none_or(|own| own == log)
    }
}

#[derive(Debug)]
pub(crate) struct Commits {
    pub(crate) all: Mutex<Vec<Commit>>,
    /// The partitions to sample.
    pub(crate) partitions: Mutex<Vec<TopicPartition>>,
    journal: Journal,
}

impl Commits {
    /// Journals the group's commits until the result is dropped.
    pub(crate) fn watch(kafka: &Kafka, group: &str, journal: Journal) -> Arc<Self> {
        let commits = Arc::new(Self { all: Mutex::default(), partitions: Mutex::default(), journal });
        let (weak, group) = (Arc::downgrade(&commits), group.to_owned());
        if let Some(broker) = kafka.broker() {
            broker.on_commit(move |commit| {
                let Some(commits) = weak.upgrade().filter(|_| commit.group == group) else { return };
                let partition = TopicPartition::new(&commit.topic, commit.partition);
                commits.note(Commit::new(
                    partition,
                    commit.offset,
                    &commit.metadata,
                    Some(commit.client_id.clone()),
                ));
            });
        } else {
            let client = kafka.client().set("group.id", group).clone();
            thread::spawn(move || sample(&client, &weak));
        }
        commits
    }

    pub(crate) fn last(&self, partition: &TopicPartition) -> Option<Commit> {
        self.all.lock().iter().rfind(|commit| commit.partition == *partition).cloned()
    }

    fn note(&self, commit: Commit) {
        let mut all = self.all.lock();
        self.journal.append(Event::Commit(all.len()));
        all.push(commit);
    }
}

fn sample(client: &ClientConfig, commits: &Weak<Commits>) {
    let consumer: BaseConsumer = client.create().unwrap();
    while let Some(commits) = commits.upgrade() {
        let mut list = TopicPartitionList::new();
        for partition in commits.partitions.lock().iter() {
            list.add_partition(partition.topic(), partition.partition());
        }
        // While the coordinator is away there is nothing to see.
        let answer =
            (list.count() > 0).then(|| consumer.committed_offsets(list, Duration::from_secs(2)).ok());
        for element in answer.flatten().iter().flat_map(TopicPartitionList::elements) {
            let Offset::Offset(offset) = element.offset() else { continue };
            let partition = TopicPartition::new(element.topic(), element.partition());
            let commit = Commit::new(partition, offset, element.metadata(), None);
            if commits.last(&commit.partition).as_ref() != Some(&commit) {
                commits.note(commit);
            }
        }
        while consumer.poll(Duration::ZERO).is_some() {}
        thread::sleep(SAMPLE_INTERVAL);
    }
}
