//! What this user may do, found out without doing it.
#![allow(unsafe_code)]

use rdkafka::bindings as sys;

use super::call::{Call, Fault, Owned, Place, c_string, check_error, items, only};
use super::{Admin, Topic, is_not_found, requests};
use crate::Error;
use crate::kafka::polled::PolledClient;

/// An operation on a topic, by its name in Kafka's ACLs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    Read,
    Write,
    DescribeConfigs,
}

impl Admin {
    /// Those of the rights that this user lacks on a topic, or `None` if the cluster does not tell.
    pub(crate) async fn missing_rights(
        &self,
        topic: &str,
        wanted: &[Right],
    ) -> Result<Option<Vec<Right>>, Error> {
        let granted =
            self.ask(&format!("use the topic {topic}"), |client| granted_rights(client, topic)).await?;
        Ok(granted.map(|granted| wanted.iter().copied().filter(|right| !granted.contains(right)).collect()))
    }

    /// Fails unless this user may commit for the group, as joining it needs too.
    ///
    /// Kafka tells the rights only on a group that exists. So this commits for a partition that the topic lacks, which
    /// the broker refuses only after it has checked them.
    pub(crate) async fn check_may_commit(&self, group: &str, readable: &Topic) -> Result<(), Error> {
        let nowhere = [Place::new(&readable.name, i32::MAX, 0)];
        match self
            .ask(&format!("use the group {group}"), |client| requests::commit(client, group, &nowhere))
            .await
        {
            refused if is_not_found(&refused) => Ok(()),
            outcome => outcome,
        }
    }
}

fn granted_rights<'a>(client: &'a PolledClient, topic: &str) -> Result<Call<'a, Option<Vec<Right>>>, Fault> {
    let name = c_string(topic)?;
    // SAFETY: librdkafka copies the arguments, and `read_rights` is for this request.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let topics = Owned::new(topics, sys::rd_kafka_TopicCollection_destroy)?;
        Call::start(client, read_rights, |native, options, queue| {
            sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            sys::rd_kafka_DescribeTopics(native, topics.get(), options, queue)
        })
    }
}

unsafe fn read_rights(event: *const sys::rd_kafka_event_t) -> Result<Option<Vec<Right>>, Fault> {
    use sys::rd_kafka_AclOperation_t::*;
    // SAFETY: what the getters return lives as long as the event. The operations are null, or as many as their count.
    let operations = unsafe {
        let topic = only(items(sys::rd_kafka_DescribeTopics_result_topics, event))?;
        check_error(sys::rd_kafka_TopicDescription_error(topic))?;
        let mut count = 0;
        let first = sys::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        (!first.is_null() && count > 0).then(|| std::slice::from_raw_parts(first, count))
    };
    let right = |operation: &_| match operation {
        RD_KAFKA_ACL_OPERATION_READ => Some(Right::Read),
        RD_KAFKA_ACL_OPERATION_WRITE => Some(Right::Write),
        RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS => Some(Right::DescribeConfigs),
        _ => None,
    };
    Ok(operations.map(|operations| operations.iter().filter_map(right).collect()))
}
