//! Topics, and the changes to their logs that go through the journal.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Change, Store};
use crate::ErrorCode::{
    InvalidPartitions, InvalidTopicException, PolicyViolation, TopicAlreadyExists, UnknownTopicId,
    UnknownTopicOrPartition,
};
use crate::clock::now_ms;
use crate::error::{Error, Result};
use crate::limits;
use crate::log::{Batch, Log, Marks};
use crate::settings::Settings;

pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) settings: Settings,
    pub(crate) logs: Vec<Log>,
}

/// Names a topic's directory, so that no text from a client ever becomes a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct TopicId(pub(crate) Uuid);

/// Where a batch went.
pub(crate) struct Appended {
    pub(crate) base_offset: i64,
    pub(crate) append_time: Option<i64>,
    pub(crate) start_offset: i64,
}

impl Store {
    pub(crate) fn topics(&self) -> impl Iterator<Item = (&str, &Topic)> {
        self.topics.iter().map(|(name, topic)| (name.as_str(), topic))
    }

    pub(crate) fn topic(&self, name: &str) -> Result<&Topic> {
        self.topics
            .get(name)
            .ok_or_else(|| Error::refused(UnknownTopicOrPartition, format!("there is no topic {name:?}")))
    }

    pub(crate) fn topic_name(&self, id: Uuid) -> Result<&str> {
        Ok(self.topic_names.get(&TopicId(id)).ok_or(UnknownTopicId)?)
    }

    pub(crate) fn log(&self, topic: &str, partition: i32) -> Result<&Log> {
        self.topic(topic)?.logs.get(partition as usize).ok_or_else(|| no_partition(topic, partition))
    }

    pub(super) fn log_mut(&mut self, topic: &str, partition: i32) -> Result<(&mut Log, &Settings)> {
        let found =
            self.topics.get_mut(topic).and_then(|t| Some((t.logs.get_mut(partition as usize)?, &t.settings)));
        found.ok_or_else(|| no_partition(topic, partition))
    }

    pub(crate) fn check_new_topic(&self, name: &str, partitions: i32) -> Result<()> {
        check_name(name)?;
        if self.topics.contains_key(name) {
            return Err(Error::refused(TopicAlreadyExists, format!("topic {name:?} already exists")));
        }
        let is_separator = |byte| byte == b'.' || byte == b'_';
        let alike = |(a, b)| a == b || (is_separator(a) && is_separator(b));
        if let Some(twin) = self
            .topics
            .keys()
            .find(|other| other.len() == name.len() && other.bytes().zip(name.bytes()).all(alike))
        {
            let message = format!("{name:?} collides with {twin:?}: Kafka does not tell '.' from '_'");
            return Err(Error::refused(InvalidTopicException, message));
        }
        self.check_growth(0, partitions)
    }

    pub(crate) fn create_topic(&mut self, name: &str, partitions: i32, settings: Settings) -> Result<Uuid> {
        self.check_new_topic(name, partitions)?;
        let id = TopicId(Uuid::new_v4());
        self.record_durably(Change::Topic {
            name: name.to_owned(),
            id,
            partitions: partitions as usize,
            settings,
        })?;
        Ok(id.0)
    }

    pub(crate) fn check_growth(&self, current: usize, total: i32) -> Result<()> {
        if i64::from(total) <= current as i64 {
            let message = format!("the number of partitions must be more than {current}, not {total}");
            return Err(Error::refused(InvalidPartitions, message));
        }
        let all =
            self.topics.values().map(|topic| topic.logs.len()).sum::<usize>() - current + total as usize;
        if all > limits::PARTITIONS {
            let message = format!("that would make {all} partitions; the limit is {}", limits::PARTITIONS);
            return Err(Error::refused(PolicyViolation, message));
        }
        Ok(())
    }

    pub(crate) fn grow_topic(&mut self, name: &str, total: i32) -> Result<()> {
        let Topic { id, settings, logs } = self.topic(name)?;
        self.check_growth(logs.len(), total)?;
        let (id, settings) = (*id, settings.clone());
        self.record_durably(Change::Topic { name: name.to_owned(), id, partitions: total as usize, settings })
    }

    pub(crate) fn configure_topic(&mut self, name: &str, settings: Settings) -> Result<()> {
        let Topic { id, logs, .. } = self.topic(name)?;
        self.record_durably(Change::Topic {
            name: name.to_owned(),
            id: *id,
            partitions: logs.len(),
            settings,
        })
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> Result<Uuid> {
        let id = self.topic(name)?.id;
        self.record_durably(Change::DeleteTopic { name: name.to_owned(), id })?;
        self.remove_topic_files(id)?;
        Ok(id.0)
    }

    /// Checks and appends a producer's batch. It is written but not synced.
    pub(crate) fn append(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<Appended> {
        self.reserve_memory(batch.len() as u64)?;
        let (log, settings) = self.log_mut(topic, partition)?;
        let batch = Batch::admit(batch, settings, now_ms())?;
        let base_offset = log.append(&batch, settings)?;
        Ok(Appended {
            base_offset,
            append_time: batch.header.append_time(),
            start_offset: log.start_offset(),
        })
    }

    pub(crate) fn delete_records(&mut self, topic: &str, partition: i32, before: i64) -> Result<()> {
        let log = self.log(topic, partition)?;
        if (0..=log.start_offset()).contains(&before) {
            return Ok(());
        }
        log.check_offset(before)?;
        self.set_marks(topic, partition, log.marks.with_start(before))?.remove_deleted_segments()
    }

    pub(crate) fn truncate(&mut self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let log = self.log(topic, partition)?;
        log.check_offset(offset)?;
        self.set_marks(topic, partition, log.marks.with_new_epoch(offset))?.truncate(offset)?;
        self.sync()
    }

    fn set_marks(&mut self, topic: &str, partition: i32, marks: Marks) -> Result<&mut Log> {
        self.record_durably(Change::Marks { topic: topic.to_owned(), partition, marks })?;
        Ok(self.log_mut(topic, partition)?.0)
    }

    fn reserve_memory(&mut self, bytes: u64) -> Result<()> {
        let Some(limit) = self.memory_limit else { return Ok(()) };
        // The tally only rises, so what deletions have freed is counted when it matters.
        if self.memory_tally + bytes > limit {
            self.memory_tally = self.topics.values().flat_map(|topic| &topic.logs).map(Log::size).sum();
        }
        if self.memory_tally + bytes > limit {
            let mend = "give it a data directory, or delete records";
            let message = format!("the broker keeps at most {limit} bytes of records in memory; {mend}");
            return Err(Error::refused(PolicyViolation, message));
        }
        self.memory_tally += bytes;
        Ok(())
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(is_allowed) && name != "." && name != ".." {
        return Ok(());
    }
    let message = format!("{name:?} is no topic name: use 1 to 249 ASCII letters, digits, '.', '_' and '-'");
    Err(Error::refused(InvalidTopicException, message))
}

fn no_partition(topic: &str, partition: i32) -> Error {
    Error::refused(UnknownTopicOrPartition, format!("there is no partition {partition} of topic {topic:?}"))
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

impl From<TopicId> for String {
    fn from(id: TopicId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for TopicId {
    type Error = uuid::Error;

    fn try_from(text: String) -> Result<Self, uuid::Error> {
        text.parse().map(Self)
    }
}
