//! Pawl's admin client, producer and logins, on Apache Kafka.

mod copy;
mod login;
mod producer;

use std::time::{Duration, SystemTime};

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use pawl::admin::{Admin, GroupState, NewTopic, Position, Reset};
use pawl::{Connection, Error, ErrorKind, Message, Producer};
use pawl_tests::apache::{self, Cluster, SCRIPT, output_of, text};
use pawl_tests::wait_for;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

const POLL: Duration = Duration::from_millis(50);

#[tokio::test]
async fn a_topic_can_be_used_as_soon_as_each_change_returns() {
    let (admin, producer) = with_topic(NewTopic::new("admin-life", 2).config("retention.ms", "600000")).await;
    for _ in 0..3 {
        producer.send(Message::to("admin-life").partition(1).value("v")).await.unwrap();
    }
    admin.delete_records("admin-life", 1, 2).await.unwrap();
    admin.add_partitions("admin-life", 3).await.unwrap();

    let details = admin.describe_topic("admin-life").await.unwrap();
    assert_eq!(Vec::from_iter(details.offsets), [(0, 0..0), (1, 2..3), (2, 0..0)]);
    let partition = &details.topic.partitions[2];
    assert_eq!((partition.leader, &partition.replicas, &partition.in_sync), (Some(1), &vec![1], &vec![1]));
    let own = details.configs.iter().filter(|(_, config)| !config.inherited);
    assert_eq!(
        Vec::from_iter(own.map(|(name, config)| (&**name, &*config.value))),
        [("retention.ms", "600000")]
    );
    assert_eq!(details.configs["cleanup.policy"].value, "delete");
    assert!(admin.list_topics().await.unwrap().contains(&details.topic));

    let mut tool = std::process::Command::new(SCRIPT);
    tool.args(["tool", "TopicCommand", "--describe", "--topic", "admin-life", "--bootstrap-server"]);
    let by_kafka = output_of(tool.arg(Cluster::shared().bootstrap()));
    assert!(by_kafka.contains(&format!("TopicId: {}", details.topic.id.unwrap())), "{by_kafka}");

    admin.delete_topic("admin-life").await.unwrap();
    assert_fails(admin.topic("admin-life").await, ErrorKind::NotFound, "admin-life");
    admin.create_topic(&NewTopic::new("admin-life", 1)).await.unwrap();
    let twice = admin.topics(&["admin-life", "admin-life"]).await.unwrap();
    assert!(twice.len() == 2 && twice[1].id != details.topic.id);
}

#[tokio::test]
async fn every_broker_knows_of_a_change_to_a_topic_as_soon_as_it_returns() {
    let cluster = Cluster::three_nodes();
    let admin = Admin::connect(&Connection::new(cluster.bootstrap())).await.unwrap();
    let mut nodes =
        Vec::from_iter(cluster.nodes().iter().map(|node| apache::Connection::open(node).unwrap()));
    let mut partitions_by_node = |name: &str| {
        let topic = MetadataRequestTopic::default().with_name(Some(text(name)));
        let request = MetadataRequest::default().with_topics(Some(vec![topic]));
        Vec::from_iter(
            nodes.iter_mut().map(|node| node.call(12, &request).unwrap().topics[0].partitions.len()),
        )
    };

    // A broker is behind the others only now and then.
    for name in (0..5).map(|round| format!("spreading-{round}")) {
        admin.create_topic(&NewTopic::new(&name, 1)).await.unwrap();
        assert_eq!(partitions_by_node(&name), [1; 3], "{name}");
        admin.add_partitions(&name, 2).await.unwrap();
        assert_eq!(partitions_by_node(&name), [2; 3], "{name}");
        admin.delete_topic(&name).await.unwrap();
        assert_eq!(partitions_by_node(&name), [0; 3], "{name}");
    }
}

#[tokio::test]
async fn what_kafka_refuses_comes_back_with_its_kind_and_reason() {
    use ErrorKind::{AlreadyExists, Kafka, NotFound};
    let topic = NewTopic::new("admin-refusals", 2);
    let (admin, _) = with_topic(topic.clone()).await;
    let absent = NewTopic::new("absent", 1);

    assert_fails(admin.create_topic(&topic).await, AlreadyExists, "exists already");
    assert_fails(admin.create_topic(&absent.clone().replication(2)).await, Kafka, "only 1 broker");
    assert_fails(admin.create_topic(&absent.config("no.such", "1")).await, Kafka, "no.such");
    assert_fails(admin.add_partitions("admin-refusals", 1).await, Kafka, "has 2 partition");
    assert_fails(admin.delete_records("admin-refusals", 0, 5).await, Kafka, "past the end");
    assert_fails(admin.delete_records("admin-refusals", 2, 0).await, NotFound, "0 to 1, not 2");
    assert_fails(admin.topics(&["admin-refusals", "absent"]).await, NotFound, "topic absent");
    assert_fails(admin.topic_configs("absent").await, NotFound, "topic absent");
    assert_fails(admin.add_partitions("absent", 2).await, NotFound, "topic absent");
    assert_fails(admin.delete_topic("absent").await, NotFound, "topic absent");
    assert_fails(admin.describe_group("absent").await, NotFound, "group absent");
    assert_fails(admin.delete_group("absent").await, NotFound, "group absent");
}

#[tokio::test]
async fn a_group_is_described_reset_and_deleted_under_either_protocol() {
    for protocol in ["classic", "consumer"] {
        let name = &format!("admin-{protocol}");
        let (admin, producer) = with_topic(NewTopic::new(name, 1)).await;
        let minute = |minute: u64| SystemTime::now() - Duration::from_mins(60 - minute);
        for at in 0..10 {
            producer.send(Message::to(name).value("v").timestamp(minute(at * 2))).await.unwrap();
        }
        let early = admin
            .plan_reset(name, &Reset::to(Position::Latest).topics([name]).create_group(true))
            .await
            .unwrap();
        let consumer: BaseConsumer =
            consumer_settings(name).set("group.protocol", protocol).create().unwrap();
        consumer.subscribe(&[name]).unwrap();
        wait_for("a record", || consumer.poll(POLL)).unwrap();
        let mut commit = TopicPartitionList::new();
        commit.add_partition_offset(name, 0, Offset::Offset(4)).unwrap();
        commit.find_partition(name, 0).unwrap().set_metadata("marks");
        consumer.commit(&commit, CommitMode::Sync).unwrap();

        let group = admin.describe_group(name).await.unwrap();
        let (member, partition) = (&group.members[0], &group.partitions[0]);
        assert_eq!((group.state, group.lag()), (GroupState::Stable, 6), "{protocol}");
        assert_eq!((partition.committed, &*partition.metadata), (Some(4), &b"marks"[..]));
        assert_eq!(
            (&*member.assignment, partition.member.as_ref()),
            (&[(name.clone(), 0)][..], Some(&member.id))
        );
        assert!(admin.list_groups().await.unwrap().iter().any(|listed| listed.name == *name));
        assert_fails(
            admin.plan_reset(name, &Reset::to(Position::Latest)).await,
            ErrorKind::Kafka,
            "has members",
        );
        assert_fails(admin.apply_reset(&early).await, ErrorKind::Kafka, "has members");
        assert_fails(admin.delete_group(name).await, ErrorKind::Kafka, "has members");

        drop(consumer);
        for (position, offset) in [
            (Position::Shift(-1), 3),
            (Position::Time(minute(11)), 6),
            (Position::Earliest, 0),
            (Position::Time(minute(59)), 10),
        ] {
            admin.apply_reset(&admin.plan_reset(name, &Reset::to(position)).await.unwrap()).await.unwrap();
            let partition = admin.describe_group(name).await.unwrap().partitions.remove(0);
            assert_eq!((partition.committed, partition.metadata), (Some(offset), vec![]), "{position:?}");
        }
        admin.delete_group(name).await.unwrap();
        assert_fails(admin.describe_group(name).await, ErrorKind::NotFound, name);
    }
}

#[tokio::test]
async fn a_partition_with_no_leader_does_not_hide_the_others() {
    let cluster = Cluster::three_nodes();
    let admin = Admin::connect(&Connection::new(cluster.bootstrap())).await.unwrap();
    admin.create_topic(&NewTopic::new("safe", 1)).await.unwrap();
    admin.create_topic(&NewTopic::new("fragile", 3).replication(1)).await.unwrap();
    assert_eq!(admin.topic("safe").await.unwrap().partitions[0].replicas.len(), 3);

    cluster.stop_node(3);
    let details = admin.describe_topic("fragile").await.unwrap();
    let offline =
        Vec::from_iter(details.topic.partitions.iter().filter(|partition| partition.leader.is_none()));
    assert_eq!((offline.len(), &offline[0].replicas, details.offsets.len()), (1, &vec![3], 2));
}

async fn with_topic(topic: NewTopic) -> (Admin, Producer) {
    let connection = Connection::new(Cluster::shared().bootstrap());
    let admin = Admin::connect(&connection).await.unwrap();
    admin.create_topic(&topic).await.unwrap();
    (admin, Producer::new(&connection).unwrap())
}

fn consumer_settings(group: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", Cluster::shared().bootstrap()).set("group.id", group);
    config.set("auto.offset.reset", "earliest").set("enable.auto.commit", "false");
    config
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, impl Into<Error>>, kind: ErrorKind, message: &str) {
    let error = result.map_err(Into::into).unwrap_err();
    println!("{error}");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(message), "{error:?} lacks {message:?}");
}
