//! The embedded broker, as librdkafka's producers and consumers meet it.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use pawl_broker::{Api, Broker, Config, ErrorCode, Fault};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const TOPIC: &str = "orders";
const PATIENCE: Duration = Duration::from_secs(60);
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

#[test]
fn records_come_back_as_sent_with_every_codec() {
    let broker = broker_with(CODECS.len() as i32);
    for (codec, partition) in CODECS.into_iter().zip(0..) {
        produce(&broker, &[("compression.type", codec)], (0..500).map(|n| (partition, n)));
    }
    let records = take(&member(&broker, "readers", &[]), 2500);
    for partition in 0..5 {
        let read: Vec<_> =
            records.iter().filter(|r| r.partition == partition).map(|r| (r.offset, r.value)).collect();
        assert_eq!(read, (0..500).map(|n| (n, n)).collect::<Vec<_>>());
    }
}

#[test]
fn two_groups_each_get_every_record() {
    let broker = broker_with(3);
    produce(&broker, &[], (0..300).map(|n| (n as i32 % 3, n)));
    for group in ["billing", "shipping"] {
        assert_eq!(values(&take(&member(&broker, group, &[]), 300)), (0..300).collect());
    }
}

#[test]
fn two_members_of_one_group_share_the_records() {
    for strategy in ["range", "cooperative-sticky"] {
        let broker = broker_with(4);
        let members =
            [(); 2].map(|()| member(&broker, "billing", &[("partition.assignment.strategy", strategy)]));
        poll_until(&members, |_| shares(&broker, "billing") == [2, 2]);

        produce(&broker, &[], (0..400).map(|n| (n as i32 % 4, n)));
        let [first, second] = members.each_ref().map(|member| values(&take(member, 200)));
        assert_eq!(&first | &second, (0..400).collect());

        let [stays, leaves] = members;
        drop(leaves);
        poll_until(&[stays], |_| shares(&broker, "billing") == [4]);
    }
}

#[test]
fn a_group_resumes_at_its_commit_and_an_observer_sees_each_in_order() {
    let broker = broker_with(1);
    let (seen, observed) = mpsc::channel();
    broker.on_commit(move |commit| seen.send((commit.offset, commit.metadata.clone())).unwrap());
    produce(&broker, &[], (0..10).map(|n| (0, n)));

    let first = member(&broker, "billing", &[]);
    take(&first, 10);
    commit(&first, 3, "three").unwrap();
    commit(&first, 7, "seven").unwrap();
    drop(first);

    assert_eq!(observed.try_iter().collect::<Vec<_>>(), [(3, "three".into()), (7, "seven".into())]);
    assert_eq!(broker.committed("billing", TOPIC, 0).unwrap().metadata, "seven");
    assert_eq!(values(&take(&member(&broker, "billing", &[]), 3)), (7..10).collect());
}

#[test]
fn a_long_poll_ends_when_a_record_arrives() {
    let broker = broker_with(1);
    let fetches = broker.inject(Fault::delay(Api::Fetch, Duration::ZERO));
    let consumer = [member(&broker, "billing", &[("fetch.wait.max.ms", "55000")])];
    poll_until(&consumer, |_| fetches.hits() > 0);

    let waiting_since = Instant::now();
    produce(&broker, &[], [(0, 1)]);
    take(&consumer[0], 1);
    assert!(waiting_since.elapsed() < Duration::from_secs(50), "the fetch ran to its time-out");
}

#[test]
fn an_idempotent_producer_whose_replies_are_lost_writes_each_record_once() {
    let broker = broker_with(1);
    let lost = broker.inject(Fault::drop_reply(Api::Produce).times(3));
    produce(
        &broker,
        &[("enable.idempotence", "true"), ("batch.num.messages", "10")],
        (0..100).map(|n| (0, n)),
    );
    assert_eq!(lost.hits(), 3);
    assert_eq!(broker.end_offset(TOPIC, 0).unwrap(), 100);
}

#[test]
fn a_dropped_reply_was_applied_and_a_dropped_request_was_not() {
    for (fault, copies) in [(Fault::drop_reply(Api::Produce), 2), (Fault::drop_request(Api::Produce), 1)] {
        let broker = broker_with(1);
        let dropped = broker.inject(fault.times(1));
        produce(&broker, &[], [(0, 1)]);
        assert_eq!((dropped.hits(), broker.end_offset(TOPIC, 0).unwrap()), (1, copies));
    }
}

#[test]
fn an_injected_error_hits_only_its_client_and_ends_with_its_guard() {
    let broker = broker_with(1);
    let [victim, bystander] = ["victim", "bystander"]
        .map(|id| client::<BaseConsumer>(&broker, &[("group.id", id), ("client.id", id)]));
    let fault =
        broker.inject(Fault::fail(Api::OffsetCommit, ErrorCode::GroupAuthorizationFailed).client("victim"));

    commit(&bystander, 1, "").unwrap();
    assert_eq!(
        commit(&victim, 1, ""),
        Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::GroupAuthorizationFailed))
    );
    assert_eq!(broker.committed("victim", TOPIC, 0), None);
    drop(fault);
    commit(&victim, 1, "").unwrap();
}

#[test]
fn a_held_request_is_served_when_its_guard_is_dropped() {
    let broker = broker_with(1);
    let hold = broker.inject(Fault::hold(Api::Produce));
    std::thread::scope(|scope| {
        scope.spawn(|| produce(&broker, &[], [(0, 1)]));
        poll_until(&[], |_| hold.hits() == 1);
        assert_eq!(broker.end_offset(TOPIC, 0).unwrap(), 0);
        drop(hold);
    });
    assert_eq!(broker.end_offset(TOPIC, 0).unwrap(), 1);
}

#[test]
fn an_evicted_member_joins_again_under_a_new_id() {
    let broker = broker_with(1);
    let consumer = [member(&broker, "billing", &[])];
    poll_until(&consumer, |_| shares(&broker, "billing") == [1]);
    let evicted = broker.members("billing").remove(0).id;

    broker.evict("billing", &evicted).unwrap();
    poll_until(&consumer, |_| shares(&broker, "billing") == [1]);
    assert_ne!(broker.members("billing")[0].id, evicted);
}

#[test]
fn a_member_whose_heartbeats_stop_loses_its_seat() {
    let broker = broker_with(1);
    let consumer = [member(&broker, "billing", &[("session.timeout.ms", "500")])];
    poll_until(&consumer, |_| shares(&broker, "billing") == [1]);
    let _silence = broker.inject(Fault::hold(Api::Heartbeat));
    poll_until(&[], |_| broker.members("billing").is_empty());
}

#[test]
fn a_static_member_that_restarts_gets_its_partitions_back_without_a_rebalance() {
    let broker = broker_with(4);
    let start = |id| member(&broker, "billing", &[("group.instance.id", id), ("client.id", id)]);
    let members = [start("stays"), start("restarts")];
    poll_until(&members, |_| members.iter().all(|member| member.assignment().unwrap().count() == 2));

    let joins = broker.inject(Fault::delay(Api::JoinGroup, Duration::ZERO).client("stays"));
    let [stays, restarts] = members;
    drop(restarts);
    let members = [stays, start("restarts")];
    poll_until(&members, |_| members[1].assignment().unwrap().count() == 2);
    assert_eq!(joins.hits(), 0);
}

#[test]
fn a_consumer_notices_truncation_and_reads_the_new_records() {
    let broker = broker_with(1);
    produce(&broker, &[("compression.type", "lz4")], (0..500).map(|n| (0, n)));
    let consumer = member(&broker, "billing", &[]);
    take(&consumer, 500);

    // The log is as long as ever when the consumer next looks: only the epoch can tell it.
    let hold = broker.inject(Fault::hold(Api::Fetch));
    poll_until(&[], |_| hold.hits() > 0);
    broker.truncate(TOPIC, 0, 150).unwrap();
    produce(&broker, &[], (1150..1500).map(|n| (0, n)));
    drop(hold);

    assert_eq!(values(&take(&consumer, 350)), (1150..1500).collect());
    assert_eq!(values(&take(&member(&broker, "audit", &[]), 500)), (0..150).chain(1150..1500).collect());
}

#[test]
fn clients_carry_on_after_a_restart_on_the_same_port() {
    let broker = broker_with(1);
    produce(&broker, &[], (0..5).map(|n| (0, n)));
    let consumer = member(&broker, "billing", &[]);
    take(&consumer, 5);

    broker.stop();
    assert!(std::net::TcpStream::connect(broker.address()).is_err());
    broker.restart().unwrap();
    produce(&broker, &[], (5..10).map(|n| (0, n)));
    assert_eq!(values(&take(&consumer, 5)), (5..10).collect());
}

#[test]
fn compaction_leaves_the_last_record_of_each_key_in_every_codec() {
    let directory = tempfile::tempdir().unwrap();
    let broker = Broker::start(Config::default().data_dir(directory.path())).unwrap();
    broker.create_topic_with(TOPIC, 5, &[("cleanup.policy", "compact")]).unwrap();
    for (codec, partition) in CODECS.into_iter().zip(0..) {
        produce(&broker, &[("compression.type", codec)], (0..250).map(|n| (partition, n)));
    }
    broker.compact(TOPIC).unwrap();

    let records = take(&member(&broker, "readers", &[]), 500);
    assert!(records.iter().all(|record| record.offset == record.value));
    assert_eq!(values(&records), (150..250).collect());
}

#[test]
fn a_consumer_starts_after_deleted_records() {
    let broker = broker_with(1);
    produce(&broker, &[], (0..100).map(|n| (0, n)));
    broker.delete_records(TOPIC, 0, 60).unwrap();
    assert_eq!(values(&take(&member(&broker, "billing", &[]), 40)), (60..100).collect());
}

#[test]
fn a_topic_is_created_on_first_use_only_if_that_is_turned_on() {
    for enabled in [false, true] {
        let broker = Broker::start(Config::default().auto_create_topics(enabled)).unwrap();
        let producer: ThreadedProducer<DefaultProducerContext> = client(&broker, &[]);
        producer.client().fetch_metadata(Some(TOPIC), PATIENCE).unwrap();
        assert_eq!(broker.end_offset(TOPIC, 0).is_ok(), enabled);
    }
}

#[test]
fn a_transactional_producer_is_refused_for_good() {
    let broker = broker_with(1);
    let producer: ThreadedProducer<DefaultProducerContext> =
        client(&broker, &[("transactional.id", "payments")]);
    let refusal = producer.init_transactions(PATIENCE).unwrap_err();
    assert_eq!(refusal.rdkafka_error_code(), Some(RDKafkaErrorCode::TransactionalIdAuthorizationFailed));
}

#[tokio::test]
async fn a_broker_starts_and_stops_inside_a_runtime() {
    let broker = broker_with(1);
    let address = broker.address();
    tokio::net::TcpStream::connect(address).await.unwrap();
    broker.restart().unwrap();
    tokio::net::TcpStream::connect(address).await.unwrap();
}

#[test]
fn offsets_expire_only_once_no_member_reads_their_topic() {
    let config = Config::default().offsets_retention(Duration::from_millis(300));
    let broker = Broker::start(config.cleanup_interval(Duration::from_millis(10))).unwrap();
    for topic in [TOPIC, "unread"] {
        broker.create_topic(topic, 1).unwrap();
    }
    let members = [member(&broker, "billing", &[])];
    poll_until(&members, |_| members[0].assignment().unwrap().count() == 1);
    commit(&members[0], 3, "").unwrap();
    let mut unread = TopicPartitionList::new();
    unread.add_partition_offset("unread", 0, Offset::Offset(5)).unwrap();
    members[0].commit(&unread, CommitMode::Sync).unwrap();

    poll_until(&members, |_| broker.committed("billing", "unread", 0).is_none());
    assert_eq!(broker.committed("billing", TOPIC, 0).unwrap().offset, 3);

    drop(members);
    let observer: BaseConsumer = client(&broker, &[]);
    poll_until(&[], |_| observer.fetch_group_list(None, PATIENCE).unwrap().groups().is_empty());
    assert_eq!(broker.committed("billing", TOPIC, 0), None);
}

struct Read {
    partition: i32,
    offset: i64,
    value: i64,
}

fn broker_with(partitions: i32) -> Broker {
    let broker = Broker::start(Config::default()).unwrap();
    broker.create_topic(TOPIC, partitions).unwrap();
    broker
}

fn client<T: rdkafka::config::FromClientConfig>(broker: &Broker, settings: &[(&str, &str)]) -> T {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.bootstrap());
    config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    config.create().unwrap()
}

/// Sends each number to its partition, keyed by its last two digits.
fn produce(broker: &Broker, settings: &[(&str, &str)], records: impl IntoIterator<Item = (i32, i64)>) {
    let producer: ThreadedProducer<DefaultProducerContext> = client(broker, settings);
    for (partition, n) in records {
        let (key, value) = ((n % 100).to_string(), format!("{n:050}"));
        producer.send(BaseRecord::to(TOPIC).partition(partition).key(&key).payload(&value)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn member(broker: &Broker, group: &str, settings: &[(&str, &str)]) -> BaseConsumer {
    let defaults = [
        ("group.id", group),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.commit", "false"),
        ("heartbeat.interval.ms", "50"),
        ("fetch.wait.max.ms", "50"),
        ("check.crcs", "true"),
    ];
    let consumer: BaseConsumer = client(broker, &[&defaults, settings].concat());
    consumer.subscribe(&[TOPIC]).unwrap();
    consumer
}

fn commit(consumer: &BaseConsumer, offset: i64, metadata: &str) -> KafkaResult<()> {
    let mut offsets = TopicPartitionList::new();
    let mut partition = offsets.add_partition(TOPIC, 0);
    partition.set_offset(Offset::Offset(offset))?;
    partition.set_metadata(metadata);
    consumer.commit(&offsets, CommitMode::Sync)
}

fn take(consumer: &BaseConsumer, count: usize) -> Vec<Read> {
    poll_until(std::slice::from_ref(consumer), |records| records.len() >= count)
}

#[track_caller]
fn poll_until(consumers: &[BaseConsumer], done: impl Fn(&[Read]) -> bool) -> Vec<Read> {
    let deadline = Instant::now() + PATIENCE;
    let mut records = Vec::new();
    while !done(&records) {
        assert!(Instant::now() < deadline, "gave up after {} records", records.len());
        let before = records.len();
        for message in consumers.iter().filter_map(|consumer| consumer.poll(Duration::ZERO)?.ok()) {
            let value = message.payload_view::<str>().unwrap().unwrap().parse().unwrap();
            records.push(Read { partition: message.partition(), offset: message.offset(), value });
        }
        if records.len() == before {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    records
}

fn values(records: &[Read]) -> BTreeSet<i64> {
    records.iter().map(|record| record.value).collect()
}

/// How many partitions each member has.
fn shares(broker: &Broker, group: &str) -> Vec<usize> {
    broker.members(group).iter().map(|member| member.partitions.len()).collect()
}
