//! The consumer's place in its group: subscribing, who it is, and why the group may refuse it.
#![allow(unsafe_code)]

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::{Consumer, Reader};
use crate::Error;
use crate::engine::{Absence, Backlog, ConsumerFacts, PartitionId};
use crate::kafka::ids;

impl Consumer {
    /// Takes names, and never patterns. With none, the consumer gives up its partitions and leaves the group, even
    /// as a static member.
    pub(crate) fn subscribe(&self, topics: &[String]) -> Result<(), Error> {
        if topics.is_empty() {
            self.client.unsubscribe();
            return Ok(());
        }
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        self.client.subscribe(&topics).map_err(|error| self.explain("join", error))
    }

    /// If librdkafka has given up for a reason that a new consumer can get past, that reason.
    pub(crate) fn passing_absence(&self) -> Option<Absence> {
        let (code, reason) = self.client.client().fatal_error()?;
        match code {
            Code::UnreleasedInstanceId => Some(Absence::InstanceIdInUse),
            // When its session expires, librdkafka forgets the member id, and then sends a commit that it has held
            // with none. The broker takes that for a second worker. A true second worker fences a member that still
            // has its id, or one that is joining.
            Code::FencedInstanceId if reason.starts_with("OffsetCommit") && self.member_id().is_empty() => {
                Some(Absence::SessionExpired)
            }
            _ => None,
        }
    }

    /// Most errors pass, and have been logged. These would leave the worker idle for ever.
    pub(super) fn check(&self, error: KafkaError) -> Result<(), Error> {
        if let Some((code, reason)) = self.client.client().fatal_error() {
            let doing = format!("stay in the group {}", self.group);
            return Err(with_mend(self.client.context().explain_code(&doing, code, &reason), code));
        }
        match error.rdkafka_error_code() {
            Some(
                code @ (Code::GroupAuthorizationFailed
                | Code::TopicAuthorizationFailed
                | Code::InconsistentGroupProtocol
                | Code::InvalidGroupId
                | Code::InvalidSessionTimeout
                | Code::GroupMaxSizeReached
                | Code::UnsupportedVersion
                | Code::UnsupportedFeature),
            ) => Err(with_mend(self.explain("join", error), code)),
            _ => Ok(()),
        }
    }
}

/// Some of these wait for librdkafka's main thread, but none for a broker.
impl ConsumerFacts for Consumer {
    fn has_records(&self, id: PartitionId) -> bool {
        self.reader(id).is_some_and(Reader::is_ready)
    }

    fn backlog(&self, id: PartitionId) -> Backlog {
        self.reader(id).map(Reader::backlog).unwrap_or_default()
    }

    fn is_starting_partitions(&self) -> bool {
        self.starts_are_deferred
    }

    fn is_member(&self) -> bool {
        // SAFETY: the client is alive, and the metadata is ours, and is read before it is destroyed.
        unsafe {
            let metadata = sys::rd_kafka_consumer_group_metadata(self.client.client().native_ptr());
            if metadata.is_null() {
                return false;
            }
            let generation = sys::rd_kafka_consumer_group_metadata_generation_id(metadata);
            sys::rd_kafka_consumer_group_metadata_destroy(metadata);
            generation > 0
        }
    }

    fn member_id(&self) -> String {
        ids::member_id(self.client.client())
    }

    fn cluster_id(&self) -> String {
        ids::cluster_id(self.client.client())
    }

    fn trouble(&self) -> Option<String> {
        let context = self.client.context();
        context.trouble().map(|trouble| trouble.explain(context.connection()))
    }
}

fn with_mend(error: Error, code: Code) -> Error {
    let mend = match code {
        Code::FencedInstanceId | Code::UnreleasedInstanceId => {
            "give each worker a group.instance.id of its own"
        }
        Code::InconsistentGroupProtocol => {
            "set partition.assignment.strategy under [kafka] to one that the group's other members use, such as \
             \"range\", or stop them first"
        }
        Code::InvalidSessionTimeout => {
            "set session.timeout.ms under [kafka] between the broker's group.min.session.timeout.ms and \
             group.max.session.timeout.ms"
        }
        Code::UnsupportedAssignor => {
            "remove group.remote.assignor under [kafka], or name one of the broker's group.consumer.assignors"
        }
        Code::GroupMaxSizeReached => "run fewer workers, or raise the broker's limit on the size of a group",
        _ => return error,
    };
    Error::new(error.kind(), format!("{error}; {mend}"))
}
