//! What a running worker asks again and again, since people change a cluster under it.

use std::collections::BTreeMap;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use super::{Admin, Topic, call, requests};
use crate::Error;
use crate::runtime::blocking;

impl Admin {
    /// The name of every topic that this user may see.
    pub(crate) async fn topic_names(&self) -> Result<Vec<String>, Error> {
        let client = self.client.clone();
        blocking("pawl-topics", move || match client.client().fetch_metadata(None, call::TIMEOUT) {
            Ok(metadata) => Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()),
            Err(error) => Err(client.context().explain("list the topics", error)),
        })
        .await
    }

    /// Each of these distinct topics, or `None` if the broker says that this user has no such topic. One with any
    /// other error is left out, since that says nothing about whether it exists.
    pub(crate) async fn topics_or_missing(
        &self,
        names: &[String],
    ) -> Result<BTreeMap<String, Option<Topic>>, Error> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let answers = self.ask("look up topics", |client| requests::describe_topics(client, &names)).await?;
        let known =
            answers.into_iter().filter_map(|(name, answer)| match answer.map_err(|fault| fault.code) {
                Ok(topic) => Some((name, Some(topic))),
                Err(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => Some((name, None)),
                Err(_) => None,
            });
        Ok(known.collect())
    }

    /// Offsets and dead letters mean nothing on another cluster. An empty id is one that is not known.
    pub(crate) fn check_cluster(&self, found: &str) -> Result<(), Error> {
        let expected = self.cluster_id();
        if found == expected || found.is_empty() || expected.is_empty() {
            return Ok(());
        }
        Err(Error::config(format!(
            "`brokers` led to the cluster {expected} at the start, and now leads to the cluster {found}; point it \
             back, or to move, check the group's offsets there and restart with dead_letters.adopt = true"
        )))
    }
}
