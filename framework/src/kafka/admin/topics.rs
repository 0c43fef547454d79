use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::{sleep, timeout};

use super::call::{Fault, Place};
use super::requests::Isolation;
use super::{Admin, NewTopic, RETRY_PAUSE, Topic, TopicConfig, TopicDetails, requests};
use crate::Error;
use crate::model::check_topic_name;

/// librdkafka's limits.
const MAX_PARTITIONS: u32 = 100_000;
const MAX_REPLICATION: u16 = 10_000;

/// How long a change that the controller has accepted is given to reach the brokers.
const PROPAGATION: Duration = Duration::from_secs(5);

/// What an offset look-up asks for in place of a time.
const FIRST: i64 = -2;
pub(super) const END: i64 = -1;

/// Something known of each partition, by its topic and number.
pub(super) type ByPartition<T> = BTreeMap<(String, i32), T>;

impl Admin {
    /// Creates a topic, and waits until it can be used. If it exists, the error is [`AlreadyExists`](crate::ErrorKind::AlreadyExists).
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<(), Error> {
        check_topic_name(&topic.name)?;
        check_partition_count(topic.partitions)?;
        if topic.replication.is_some_and(|copies| !(1..=MAX_REPLICATION).contains(&copies)) {
            return Err(Error::config("the replication must be from 1 to the number of brokers"));
        }
        let doing = format!("create the topic {}", topic.name);
        self.change(&doing, |client| requests::create_topic(client, topic, false)).await?;
        self.await_partitions(&topic.name, topic.partitions).await;
        Ok(())
    }

    /// Asks whether the cluster would create a topic, and creates nothing.
    pub(crate) async fn check_new_topic(&self, topic: &NewTopic) -> Result<(), Error> {
        let doing = format!("create the topic {}", topic.name);
        self.ask(&doing, |client| requests::create_topic(client, topic, true)).await
    }

    /// Adds partitions until the topic has `total`. Most keys then go to another partition than before.
    pub async fn add_partitions(&self, topic: &str, total: u32) -> Result<(), Error> {
        check_topic_name(topic)?;
        check_partition_count(total)?;
        let doing = format!("add partitions to the topic {topic}");
        self.change(&doing, |client| requests::grow_topic(client, topic, total)).await?;
        self.await_partitions(topic, total).await;
        Ok(())
    }

    /// Deletes a topic with all its records.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        check_topic_name(topic)?;
        self.change(&format!("delete the topic {topic}"), |client| requests::delete_topic(client, topic))
            .await?;
        self.await_partitions(topic, 0).await;
        Ok(())
    }

    /// Deletes the records of one partition whose offsets are below `before`.
    pub async fn delete_records(&self, topic: &str, partition: i32, before: i64) -> Result<(), Error> {
        if before < 0 {
            return Err(Error::config("the offset must not be negative"));
        }
        // librdkafka would wait for a missing partition to get a leader.
        self.topic(topic).await?.check_has(partition)?;
        let doing = format!("delete records from partition {partition} of the topic {topic}");
        let before = [Place::new(topic, partition, before)];
        self.change(&doing, |client| requests::delete_records(client, &before)).await
    }

    /// Every topic that this user may see, internal ones included, by name.
    pub async fn list_topics(&self) -> Result<Vec<Topic>, Error> {
        self.existing_topics(&self.topic_names().await?).await
    }

    /// A topic's id and partitions, in one request.
    pub async fn topic(&self, name: &str) -> Result<Topic, Error> {
        Ok(self.topics(&[name]).await?.remove(0))
    }

    /// The ids and partitions of several topics, in the order given, in one request. Each must exist.
    pub async fn topics(&self, names: &[impl AsRef<str>]) -> Result<Vec<Topic>, Error> {
        let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        names.iter().try_for_each(|name| check_topic_name(name))?;
        let found = self.look_up(&names).await?;
        let missing = Err(Fault::new(Code::UnknownTopicOrPartition, ""));
        let topic = |name: &&str| match found.get(*name).unwrap_or(&missing) {
            Ok(topic) => Ok(topic.clone()),
            Err(fault) => Err(self.explain(&format!("use the topic {name}"), fault)),
        };
        names.iter().map(topic).collect()
    }

    /// Every setting of a topic, by name.
    pub async fn topic_configs(&self, topic: &str) -> Result<BTreeMap<String, TopicConfig>, Error> {
        check_topic_name(topic)?;
        let doing = format!("read the settings of the topic {topic}");
        self.ask(&doing, |client| requests::topic_configs(client, topic)).await
    }

    /// A topic with its offsets and settings.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicDetails, Error> {
        let topic = self.topic(name).await?;
        let (offsets, configs) =
            tokio::try_join!(self.offset_ranges(std::slice::from_ref(&topic)), self.topic_configs(name))?;
        let offsets = offsets.into_iter().map(|((_, partition), range)| (partition, range)).collect();
        Ok(TopicDetails { topic, offsets, configs })
    }

    /// Leaves out the topics that do not exist, or that this user may not see.
    pub(crate) async fn existing_topics(&self, names: &[String]) -> Result<Vec<Topic>, Error> {
        Ok(self.look_up(names).await?.into_values().filter_map(Result::ok).collect())
    }

    /// The end offset of every partition of these topics that has a leader.
    pub(crate) async fn ends_of(&self, names: &[String]) -> Result<ByPartition<i64>, Error> {
        self.offsets_at(&self.existing_topics(names).await?, END).await
    }

    /// The first and the end offset of every partition that has a leader.
    pub(crate) async fn offset_ranges(&self, topics: &[Topic]) -> Result<ByPartition<Range<i64>>, Error> {
        // In this order, so that no range can end before it starts.
        let firsts = self.offsets_at(topics, FIRST).await?;
        let ends = self.offsets_at(topics, END).await?;
        let range = |(key, first)| ends.get(&key).map(|&end| (key, first..end));
        Ok(firsts.into_iter().filter_map(range).collect())
    }

    /// For every partition that has a leader, where its first open transaction begins, or else its end.
    pub(crate) async fn stable_ends(&self, topics: &[Topic]) -> Result<ByPartition<i64>, Error> {
        self.list_offsets(topics, END, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED).await
    }

    /// For every partition that has a leader, the first offset at or after a time, or -1 if there is none.
    pub(super) async fn offsets_at(&self, topics: &[Topic], millis: i64) -> Result<ByPartition<i64>, Error> {
        self.list_offsets(topics, millis, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED).await
    }

    async fn list_offsets(
        &self,
        topics: &[Topic],
        millis: i64,
        isolation: Isolation,
    ) -> Result<ByPartition<i64>, Error> {
        let mut places = Vec::new();
        for topic in topics {
            let led = topic.partitions.iter().filter(|partition| partition.leader.is_some());
            places.extend(led.map(|partition| Place::new(&topic.name, partition.id, millis)));
        }
        if places.is_empty() {
            return Ok(ByPartition::new());
        }
        let found =
            self.ask("look up offsets", |client| requests::list_offsets(client, &places, isolation)).await?;
        Ok(found.into_iter().map(|place| ((place.topic, place.partition), place.offset)).collect())
    }

    pub(super) async fn look_up(&self, names: &[impl AsRef<str>]) -> Result<requests::Topics, Error> {
        let distinct = Vec::from_iter(BTreeSet::from_iter(names.iter().map(AsRef::as_ref)));
        if distinct.is_empty() {
            return Ok(requests::Topics::new());
        }
        self.ask("look up topics", |client| requests::describe_topics(client, &distinct, None)).await
    }

    /// Waits a little for every broker to show `count` partitions, since the next client may ask any of them. The
    /// change is made, whether they do or not.
    async fn await_partitions(&self, topic: &str, count: u32) {
        let on_every_broker = async {
            let brokers = self.broker_ids().await.unwrap_or_default();
            join_all(brokers.into_iter().map(|broker| self.await_partitions_on(broker, topic, count))).await;
        };
        let _ = timeout(PROPAGATION, on_every_broker).await;
    }

    async fn await_partitions_on(&self, broker: i32, topic: &str, count: u32) {
        let ask = async || requests::describe_topics(&self.client, &[topic], Some(broker))?.answer().await;
        while let Ok(mut answer) = ask().await {
            let shown = match answer.remove(topic) {
                Some(Ok(topic)) => {
                    topic.partitions.iter().filter(|partition| partition.leader.is_some()).count()
                }
                Some(Err(fault)) if fault.code == Code::UnknownTopicOrPartition => 0,
                _ => return,
            };
            if shown == count as usize {
                return;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

fn check_partition_count(count: u32) -> Result<(), Error> {
    match count {
        1..=MAX_PARTITIONS => Ok(()),
        _ => Err(Error::config(format!("a topic has from 1 to {MAX_PARTITIONS} partitions, not {count}"))),
    }
}
