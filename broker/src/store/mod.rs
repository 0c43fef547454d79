//! Everything that outlasts a restart: topics, their logs and committed offsets.
//!
//! Records go to the logs. Every other change is written to the journal and then applied, by the same
//! code that replays the journal at start.

mod cleaner;
mod commits;
mod journal;
mod topics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use uuid::Uuid;

pub(crate) use self::cleaner::{Urgency, clean};
pub use self::commits::Commit;
use self::commits::{Commits, Observer};
use self::journal::{Change, Journal};
pub(crate) use self::topics::{Topic, TopicId, check_name};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::log::{Log, Marks, Place};

const JOURNAL_FILE: &str = "journal";
const TOPICS_DIRECTORY: &str = "topics";
/// Producer ids are reserved this many at a time, so that few of them cost a sync.
const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Default)]
pub(crate) struct Store {
    /// The data directory; `None` in memory.
    root: Option<Place>,
    journal: Option<Journal>,
    cluster_id: String,
    topics: BTreeMap<String, Topic>,
    topic_names: HashMap<TopicId, String>,
    commits: Commits,
    observers: Vec<Observer>,
    free_producer_ids: std::ops::Range<i64>,
    memory_limit: Option<u64>,
    memory_tally: u64,
}

impl Store {
    pub(crate) fn open(disk: Option<Arc<Disk>>, memory_limit: u64) -> Result<Self> {
        let mut store = Self { cluster_id: BASE64_URL_SAFE_NO_PAD.encode(Uuid::new_v4()), ..Self::default() };
        match disk {
            Some(disk) => store.recover(Place { path: disk.root().to_owned(), disk })?,
            None => store.memory_limit = Some(memory_limit),
        }
        Ok(store)
    }

    pub(crate) fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub(crate) fn new_producer_id(&mut self) -> Result<i64> {
        if let Some(id) = self.free_producer_ids.next() {
            return Ok(id);
        }
        let first = self.free_producer_ids.end;
        self.record_durably(Change::ProducerIds { below: first + PRODUCER_ID_BLOCK })?;
        self.free_producer_ids.start = first + 1;
        Ok(first)
    }

    /// Syncs everything, and saves what makes the next start quick.
    pub(crate) fn checkpoint(&mut self) -> Result<()> {
        self.sync()?;
        self.topics.values_mut().flat_map(|topic| &mut topic.logs).try_for_each(Log::checkpoint)
    }

    fn recover(&mut self, root: Place) -> Result<()> {
        let file = root.join(JOURNAL_FILE);
        let changes = Journal::read(&file)?;
        if changes.is_empty() && root.join(TOPICS_DIRECTORY).path.exists() {
            let problem =
                "it is missing or empty, though there are topics; restore it, or use another directory";
            return Err(Error::unreadable(&file.path, problem));
        }
        self.root = Some(root);
        for change in changes {
            if let Change::DeleteTopic { id, .. } = change {
                self.remove_topic_files(id)?;
            }
            self.apply(change);
        }
        for log in self.topics.values_mut().flat_map(|topic| &mut topic.logs) {
            log.recover()?;
            // A power cut can take records that a consumer has seen but no producer was promised.
            // The new epoch lets that consumer notice.
            log.marks = log.marks.with_new_epoch(log.end_offset());
        }
        self.journal = Some(Journal::write(file, self.as_changes())?);
        Ok(())
    }

    fn record_durably(&mut self, change: Change) -> Result<()> {
        self.record(change)?;
        self.sync()
    }

    fn record(&mut self, change: Change) -> Result<()> {
        if let Some(file) = self.journal.as_ref().and_then(Journal::overgrown) {
            self.journal = Some(Journal::write(file, self.as_changes())?);
        }
        if let Some(journal) = &mut self.journal {
            journal.append(&change)?;
        }
        self.apply(change);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.root.as_ref().map_or(Ok(()), |Place { disk, .. }| disk.sync(disk.ticket()))
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Cluster { id } => self.cluster_id = id,
            Change::ProducerIds { below } => self.free_producer_ids = below..below,
            Change::Topic { name, id, partitions, settings } => {
                let directory = self.topic_directory(id);
                let mut logs = self.topics.remove(&name).map(|topic| topic.logs).unwrap_or_default();
                logs.extend(
                    (logs.len()..partitions).map(|n| Log::new(directory.as_ref().map(|d| d.join(n)))),
                );
                self.topic_names.insert(id, name.clone());
                self.topics.insert(name, Topic { id, settings, logs });
            }
            Change::DeleteTopic { name, id } => {
                self.topics.remove(&name);
                self.topic_names.remove(&id);
                self.commits.remove_topic(&name);
            }
            Change::Marks { topic, partition, marks } => {
                if let Ok((log, _)) = self.log_mut(&topic, partition) {
                    log.marks = marks;
                }
            }
            Change::Commit(commit) => self.commits.insert(commit),
            Change::DeleteCommit { group, topic, partition } => self.commits.remove(&group, topic, partition),
            Change::DeleteGroup { group } => self.commits.remove_group(&group),
        }
    }

    /// The fewest changes that lead to the present state.
    fn as_changes(&self) -> impl Iterator<Item = Change> {
        let topics = self.topics.iter().flat_map(|(name, Topic { id, settings, logs })| {
            let topic = Change::Topic {
                name: name.clone(),
                id: *id,
                partitions: logs.len(),
                settings: settings.clone(),
            };
            let marks = logs.iter().zip(0..).filter(|(log, _)| log.marks != Marks::default()).map(
                |(log, partition)| Change::Marks { topic: name.clone(), partition, marks: log.marks.clone() },
            );
            std::iter::once(topic).chain(marks)
        });
        [
            Change::Cluster { id: self.cluster_id.clone() },
            Change::ProducerIds { below: self.free_producer_ids.end },
        ]
        .into_iter()
        .chain(topics)
        .chain(self.commits.all().cloned().map(Change::Commit))
    }

    fn remove_topic_files(&self, id: TopicId) -> Result<()> {
        self.topic_directory(id).map_or(Ok(()), |Place { disk, path }| disk.remove(&path))
    }

    fn topic_directory(&self, id: TopicId) -> Option<Place> {
        self.root.as_ref().map(|root| root.join(TOPICS_DIRECTORY).join(id))
    }
}
