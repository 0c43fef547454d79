//! A connection to the broker under comparison, and the requests that every chapter needs.

use std::fmt::Display;
use std::io;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU32, Ordering};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, CreateTopicsRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use pawl_tests::apache::{Connection, text};
use pawl_tests::wait_for;

use super::records::LATEST;

pub const OK: &str = "ok";
pub const TIMEOUT_MS: i32 = 60_000;

/// The versions that are compared. A request has the newest, unless [`Peer::oldest_plus`] says otherwise.
pub const VERSIONS: [(ApiKey, RangeInclusive<i16>); 23] = [
    (ApiKey::ApiVersions, 0..=4),
    (ApiKey::CreatePartitions, 0..=3),
    (ApiKey::CreateTopics, 2..=7),
    (ApiKey::DeleteGroups, 0..=2),
    (ApiKey::DeleteRecords, 0..=2),
    (ApiKey::DeleteTopics, 1..=6),
    (ApiKey::DescribeConfigs, 1..=4),
    (ApiKey::DescribeGroups, 0..=5),
    (ApiKey::Fetch, 4..=12),
    (ApiKey::FindCoordinator, 0..=3),
    (ApiKey::Heartbeat, 0..=4),
    (ApiKey::IncrementalAlterConfigs, 0..=1),
    (ApiKey::InitProducerId, 0..=4),
    (ApiKey::JoinGroup, 0..=9),
    (ApiKey::LeaveGroup, 0..=5),
    (ApiKey::ListGroups, 0..=5),
    (ApiKey::ListOffsets, 1..=7),
    (ApiKey::Metadata, 0..=12),
    (ApiKey::OffsetCommit, 2..=8),
    (ApiKey::OffsetFetch, 1..=7),
    (ApiKey::OffsetForLeaderEpoch, 2..=4),
    (ApiKey::Produce, 3..=9),
    (ApiKey::SyncGroup, 0..=5),
];

pub struct Peer {
    address: String,
    pub connection: Connection,
    /// How far above its oldest version each request is sent, at most.
    pub oldest_plus: i16,
}

impl Peer {
    pub fn connect(address: &str) -> Self {
        Self { address: address.to_owned(), connection: Connection::open(address).unwrap(), oldest_plus: 100 }
    }

    /// Another connection to the same broker.
    pub fn another(&self) -> Self {
        Self { oldest_plus: self.oldest_plus, ..Self::connect(&self.address) }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn version<R: Request>(&self) -> i16 {
        let (_, versions) = VERSIONS.iter().find(|(key, _)| *key as i16 == R::KEY).unwrap();
        (versions.start() + self.oldest_plus).min(*versions.end())
    }

    pub fn send<R: Request>(&mut self, request: &R) {
        self.connection.send(self.version::<R>(), request).unwrap();
    }

    pub fn receive<R: Request>(&mut self) -> io::Result<R::Response> {
        self.connection.receive(self.version::<R>())
    }

    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.send(request);
        self.receive::<R>().unwrap_or_else(|error| panic!("{}: {error}", std::any::type_name::<R>()))
    }

    /// Sends a request and describes its response, or the lack of one.
    pub fn ask<R: Request>(&mut self, request: &R, describe: impl FnOnce(R::Response) -> String) -> String {
        self.send(request);
        self.receive::<R>().map(describe).unwrap_or_else(|error| {
            *self = self.another();
            match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => "hung up".to_owned(),
                _ => error.to_string(),
            }
        })
    }

    /// Creates a topic that keeps records of any age, and waits until it can be used.
    pub fn prepare_topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        let topic = new_topic(name, partitions, &[configs, &[("retention.ms", "-1")]].concat());
        let request = CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic]);
        assert_eq!(error(self.call(&request).topics[0].error_code), OK);
        for partition in 0..partitions {
            wait_for("a leader", || self.list_offset(name, partition, LATEST).starts_with(OK).then_some(()));
        }
    }

    /// Waits until every admin change so far has taken effect.
    ///
    /// Apache Kafka applies them in order, but several at a time: hence a second marker after the first.
    pub fn settle(&mut self) {
        static MARKERS: AtomicU32 = AtomicU32::new(0);
        for _ in 0..2 {
            self.prepare_topic(
                &format!("conformance-marker-{}", MARKERS.fetch_add(1, Ordering::Relaxed)),
                1,
                &[],
            );
        }
    }

    pub fn metadata(&mut self, topics: &[&str]) -> MetadataResponse {
        let topics = topics.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.collect()))
            .with_allow_auto_topic_creation(self.version::<MetadataRequest>() < 4);
        self.call(&request)
    }
}

pub fn new_topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(key, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.iter().map(config).collect())
}

/// The name of an error code.
pub fn error(code: i16) -> String {
    ResponseError::try_from_code(code).map_or(OK.to_owned(), |error| format!("{error:?}"))
}

/// The name of an error code and, only if all is well, the details.
pub fn outcome(code: i16, details: impl Display) -> String {
    if code == 0 { format!("{OK}, {details}") } else { error(code) }
}

/// Joins answers whose order the protocol leaves open.
pub fn sorted(answers: impl IntoIterator<Item = String>) -> String {
    let mut answers: Vec<_> = answers.into_iter().collect();
    answers.sort();
    format!("[{}]", answers.join("; "))
}
