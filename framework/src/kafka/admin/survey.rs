//! What a running worker asks again and again, since people change a cluster under it.

use std::collections::BTreeMap;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use super::call::Place;
use super::requests::Isolation;
use super::topics::END;
use super::{Admin, Topic, call, requests};
use crate::config::Subscription;
use crate::runtime::blocking;
use crate::{Error, ErrorKind, TopicPartition};

impl Admin {
    /// Each named topic must exist. A pattern may match nothing yet.
    pub(crate) async fn subscribed_topics(&self, subscription: &Subscription) -> Result<Vec<Topic>, Error> {
        let mut topics = self.topics(subscription.names()).await.map_err(suggest_creating)?;
        topics.extend(self.matching_topics(subscription).await?);
        Ok(topics)
    }

    /// The topics that a pattern brings in.
    pub(crate) async fn matching_topics(&self, subscription: &Subscription) -> Result<Vec<Topic>, Error> {
        if !subscription.has_patterns() {
            return Ok(Vec::new());
        }
        let mut names = self.topic_names().await?;
        names.retain(|name| subscription.matches(name));
        let mut topics = self.existing_topics(&names).await?;
        topics.retain(|topic| !topic.internal);
        Ok(topics)
    }

    /// The name of every topic that this user may see.
    pub(crate) async fn topic_names(&self) -> Result<Vec<String>, Error> {
        let client = self.client.clone();
        blocking("pawl-topics", move || match client.client().fetch_metadata(None, call::TIMEOUT) {
            Ok(metadata) => Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()),
            Err(error) => Err(client.context().explain("list the topics", error)),
        })
        .await
    }

    /// Each of these topics, or `None` if the broker says that this user has no such topic. One with any
    /// other error is left out, since that says nothing about whether it exists.
    pub(crate) async fn topics_or_missing(
        &self,
        names: &[String],
    ) -> Result<BTreeMap<String, Option<Topic>>, Error> {
        let answers = self.look_up(names).await?;
        let known =
            answers.into_iter().filter_map(|(name, answer)| match answer.map_err(|fault| fault.code) {
                Ok(topic) => Some((name, Some(topic))),
                Err(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => Some((name, None)),
                Err(_) => None,
            });
        Ok(known.collect())
    }

    /// Asks once. A refusal is an answer too.
    pub(crate) async fn does_leader_answer(&self, partition: &TopicPartition) -> bool {
        let end = [Place::new(partition.topic(), partition.partition(), END)];
        let isolation = Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED;
        let answer = async { requests::list_offsets(&self.client, &end, isolation)?.answer().await };
        // librdkafka's own errors, such as a time-out, have the codes below this one.
        answer.await.err().is_none_or(|fault| fault.code as i32 >= Code::Unknown as i32)
    }
}

fn suggest_creating(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::new(
            error.kind(),
            format!("{error}; check the setting topics, or create it with `pawl topic create`"),
        ),
        _ => error,
    }
}
