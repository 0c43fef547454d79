//! The embedded broker, set up to refuse what a managed service does.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    CreateTopicsRequest, DescribeClusterRequest, IncrementalAlterConfigsRequest, MetadataRequest,
    OffsetCommitRequest,
};
use kafka_protocol::protocol::Request;
use pawl_broker::{Broker, Config, ErrorCode};
use pawl_tests::apache::{Connection, text};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{FutureProducer, FutureRecord};

const TOPIC: &str = "orders";
const REFUSED: [Option<ErrorCode>; 2] = [Some(ErrorCode::PolicyViolation); 2];

#[test]
fn commit_metadata_is_limited_in_bytes() {
    let broker = start(Config::default().max_offset_metadata_bytes(4));
    assert_eq!(commit(&broker, "éé"), (None, 0));
    assert_eq!(commit(&broker, "ééx"), (Some(ErrorCode::OffsetMetadataTooLarge), 0));
    assert_eq!(broker.committed("billing", TOPIC, 0).unwrap().metadata, "éé");
}

#[test]
fn a_throttled_commit_is_not_kept_and_is_told_how_long_to_wait() {
    let broker = start(Config::default().max_commits_per_second(0));
    assert_eq!(commit(&broker, ""), (Some(ErrorCode::ThrottlingQuotaExceeded), 1000));
    assert_eq!(broker.committed("billing", TOPIC, 0), None);
}

#[test]
fn a_refused_topic_setting_can_be_neither_given_nor_altered() {
    let broker =
        start(Config::default().refuse_topic_setting("segment.ms").refuse_topic_setting("retention.ms"));
    assert_eq!(create_and_alter(&broker, "segment.ms", "1000"), REFUSED);
    assert_eq!(create_and_alter(&broker, "retention.ms", "1000"), REFUSED);
    assert_eq!(create_and_alter(&broker, "cleanup.policy", "compact"), [None; 2]);
}

#[tokio::test]
async fn the_cap_on_messages_binds_settings_and_batches() {
    let broker = start(Config::default().max_message_bytes(2000));
    assert_eq!(produce(&broker, "none", 1800).await, None);
    assert_eq!(produce(&broker, "none", 2000).await, Some(RDKafkaErrorCode::MessageSizeTooLarge));
    assert_eq!(create_and_alter(&broker, "max.message.bytes", "2001"), REFUSED);
    assert_eq!(create_and_alter(&broker, "max.message.bytes", "2000"), [None; 2]);
}

#[tokio::test]
async fn only_the_refused_codec_is_refused() {
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    for refused in codecs {
        let broker = start(Config::default().refuse_codec(refused));
        for codec in codecs {
            let expected = (codec == refused).then_some(RDKafkaErrorCode::UnsupportedCompressionType);
            assert_eq!(produce(&broker, codec, 1000).await, expected, "{codec}, with {refused} refused");
        }
    }
    let error = Broker::start(Config::default().refuse_codec("lz5")).unwrap_err();
    assert!(error.to_string().contains("\"lz5\" is no codec"), "{error}");
}

#[test]
fn the_cluster_id_can_be_withheld() {
    let broker = start(Config::default().without_cluster_id());
    assert_eq!(call(&broker, 12, &MetadataRequest::default()).cluster_id, None);
    assert!(call(&broker, 0, &DescribeClusterRequest::default()).cluster_id.is_empty());
}

fn start(config: Config) -> Broker {
    let broker = Broker::start(config).unwrap();
    broker.create_topic(TOPIC, 1).unwrap();
    broker
}

fn call<R: Request>(broker: &Broker, version: i16, request: &R) -> R::Response {
    Connection::open(&broker.bootstrap()).unwrap().call(version, request).unwrap()
}

/// The error, and the milliseconds to wait.
fn commit(broker: &Broker, metadata: &str) -> (Option<ErrorCode>, i32) {
    let partition = OffsetCommitRequestPartition::default().with_committed_metadata(Some(text(metadata)));
    let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(text("billing")).with_topics(vec![topic]);
    let answer = call(broker, 8, &request);
    (ErrorCode::try_from_code(answer.topics[0].partitions[0].error_code), answer.throttle_time_ms)
}

fn create_and_alter(broker: &Broker, name: &str, value: &str) -> [Option<ErrorCode>; 2] {
    let setting = CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let topic =
        CreatableTopic::default().with_name(text("new")).with_num_partitions(1).with_replication_factor(1);
    let create = CreateTopicsRequest::default().with_topics(vec![topic.with_configs(vec![setting])]);

    let change = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let topic = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(TOPIC));
    let alter =
        IncrementalAlterConfigsRequest::default().with_resources(vec![topic.with_configs(vec![change])]);

    let codes =
        [call(broker, 7, &create).topics[0].error_code, call(broker, 1, &alter).responses[0].error_code];
    codes.map(ErrorCode::try_from_code)
}

async fn produce(broker: &Broker, codec: &str, bytes: usize) -> Option<RDKafkaErrorCode> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.bootstrap()).set("compression.type", codec);
    let producer: FutureProducer = config.create().unwrap();
    let sent = producer.send(FutureRecord::<(), _>::to(TOPIC).payload(&vec![0; bytes]), None).await;
    sent.err().map(|(error, _)| error.rdkafka_error_code().unwrap())
}
