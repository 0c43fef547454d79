use std::io::Write;
use std::process::Command;

use pawl::admin::NewTopic;
use pawl::{ErrorKind, Message};
use pawl_tests::apache::{Cluster, SCRIPT, output_of};
use pawl_tests::wait_for;
use rdkafka::Message as _;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, OwnedMessage};

use super::{POLL, assert_fails, consumer_settings, with_topic};

#[tokio::test]
async fn keys_go_to_the_partitions_that_the_java_client_chooses() {
    let (_, producer) = with_topic(NewTopic::new("by-java", 7)).await;
    let mut input = tempfile::NamedTempFile::new().unwrap();
    writeln!(input, "\tthe empty key").unwrap();
    for length in 1..50 {
        writeln!(input, "{}{length}\tv", "é".repeat(length % 7)).unwrap();
    }
    let mut java = Command::new(SCRIPT);
    java.args(["tool", "ConsoleProducer", "--topic", "by-java", "--reader-property", "parse.key=true"]);
    output_of(
        java.arg("--bootstrap-server").arg(Cluster::shared().bootstrap()).stdin(input.reopen().unwrap()),
    );

    for record in read("by-java", 50) {
        let sent = producer.send(Message::to("by-java").key(record.key().unwrap())).await.unwrap();
        assert_eq!(sent.partition, record.partition(), "{:?}", record.key());
    }
}

#[tokio::test]
async fn null_and_empty_parts_stay_distinct() {
    let (_, producer) = with_topic(NewTopic::new("nothings", 1)).await;
    producer.send(Message::to("nothings").null_header("h").header("h", "")).await.unwrap();
    assert_eq!(producer.send(Message::to("nothings").key("").value("")).await.unwrap().offset, 1);

    let records = read("nothings", 2);
    let empty = Some(&b""[..]);
    assert_eq!(
        Vec::from_iter(records.iter().map(|one| (one.key(), one.payload()))),
        [(None, None), (empty, empty)]
    );
    assert_eq!(
        Vec::from_iter(records[0].headers().unwrap().iter().map(|header| header.value)),
        [None, empty]
    );
}

#[tokio::test]
async fn a_refusal_tells_whether_a_retry_can_help() {
    let topic =
        NewTopic::new("picky", 1).config("max.message.bytes", "1000").config("cleanup.policy", "compact");
    let (_, producer) = with_topic(topic).await;
    for (message, retriable, kind, reason) in [
        (Message::to("picky").key("k").value([0; 2000]), false, ErrorKind::Kafka, "too large"),
        (Message::to("picky").value("v"), false, ErrorKind::Kafka, "needs a key"),
        (Message::to("picky").key("k").partition(1), true, ErrorKind::NotFound, "no such partition"),
        (Message::to("never-made").value("v"), true, ErrorKind::NotFound, "does not exist"),
    ] {
        let refused = producer.send(message).await;
        assert_eq!(refused.as_ref().unwrap_err().is_retriable(), retriable, "{refused:?}");
        assert_fails(refused, kind, reason);
    }
    assert_eq!(producer.send(Message::to("picky").key("k")).await.unwrap().offset, 0);
}

#[tokio::test]
async fn a_bad_record_is_not_held_against_those_sent_with_it() {
    let topic =
        NewTopic::new("mixed", 1).config("max.message.bytes", "1000").config("cleanup.policy", "compact");
    let (_, producer) = with_topic(topic).await;
    let good = || Message::to("mixed").key("k").value([0; 400]);
    producer.send(good()).await.unwrap();

    for bad in [good().value([0; 2000]), Message::to("mixed").value("no key")] {
        let (before, bad, after) =
            tokio::join!(producer.send(good()), producer.send(bad), producer.send(good()));
        assert!(bad.is_err());
        for innocent in [before, after] {
            assert!(innocent.as_ref().err().is_none_or(|error| error.is_retriable()), "{innocent:?}");
        }
    }
}

fn read(topic: &str, count: usize) -> Vec<OwnedMessage> {
    let consumer: BaseConsumer = consumer_settings(topic).create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    (0..count).map(|_| wait_for("a record", || consumer.poll(POLL)).unwrap().detach()).collect()
}
