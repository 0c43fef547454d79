//! What users write under `[kafka]` is obeyed or refused, and never gets in the way of Pawl's own settings.

use pawl::admin::Admin;
use pawl::config::Sources;
use pawl::{Connection, Error, ErrorKind, Message, Producer};
use pawl_tests::Kafka;

use crate::scenarios::parked::{copied, hopeless};

#[test]
fn a_number_with_a_unit_or_any_other_tail_is_refused() {
    for (name, value) in [
        ("socket.timeout.ms", "60s"),
        ("socket.timeout.ms", "60,000"),
        ("socket.timeout.ms", "60 000"),
        ("socket.timeout.ms", "60_000"),
        ("socket.timeout.ms", "60.5"),
        ("socket.timeout.ms", "4294967356"),
        ("topic.message.timeout.ms", "30s"),
        ("queue.buffering.max.ms", "1s"),
        ("linger.ms", "nan"),
        ("max.in.flight", "6x"),
        ("batch.size", "1MB"),
        ("message.max.bytes", "5MB"),
    ] {
        let variable = format!("PAWL_KAFKA__{}", name.replace('.', "_"));
        let loaded = Sources::default().with_variables([("PAWL_BROKERS", "127.0.0.1:1"), (&variable, value)]);
        assert_refused(loaded.connection(), "whole number");
        assert_refused(Producer::new(&Connection::new("127.0.0.1:1").with(name, value)), name);
    }
}

#[test]
fn pawl_and_librdkafka_read_a_value_alike() {
    for (name, written, read) in [
        ("session.timeout.ms", " 6000 ", "6000"),
        ("session.timeout.ms", "06000", "6000"),
        ("session.timeout.ms", "6e3", "6000"),
        ("session.timeout.ms", "0x1770", "6000"),
        ("linger.ms", "0.50", "0.5"),
        ("group.protocol", " consumer ", "consumer"),
        ("client.id", "007", "007"),
    ] {
        let builder = pawl::Config::builder().brokers("127.0.0.1:1").group("g").topics(["t"]);
        assert_eq!(builder.kafka(name, written).build().unwrap().kafka.get(name), Some(read));
    }
}

#[test]
fn a_default_gives_way_to_a_property_that_librdkafka_would_refuse_beside_it() {
    for (name, value) in [
        ("message.max.bytes", 5_242_880),
        ("message.max.bytes", 1_000_000_000),
        ("fetch.max.bytes", 50_000),
        ("receive.message.max.bytes", 500_000),
        ("reconnect.backoff.ms", 11_000),
        ("linger.ms", 60_000),
        ("delivery.timeout.ms", 1),
    ] {
        let s = copied(1);
        s.produce(hopeless(1, 1));
        let a = s.worker("a").set("kafka.reconnect.backoff.max.ms", "").set(&format!("kafka.{name}"), value);
        Producer::new(&a.config().connection()).unwrap();
        a.start();
        assert_eq!(s.finish().parked.len(), 1, "{name}");
    }
}

#[tokio::test]
async fn a_login_that_cannot_work_names_the_setting_to_change() {
    let at = |brokers: &str| Connection::new(brokers);
    let sasl = at("127.0.0.1:1").with("security.protocol", "SASL_PLAINTEXT");
    for (connection, mend) in [
        (at("SASL_SSL://127.0.0.1:1"), "set security.protocol = \"SASL_SSL\""),
        (at("plaintext://127.0.0.1:1").with("security.protocol", "SSL"), "security.protocol = \"PLAINTEXT\""),
        (sasl.clone(), "set sasl.mechanism"),
        (sasl.with("sasl.mechanism", "GSSAPI"), "set sasl.mechanism"),
    ] {
        assert_refused(Admin::connect(&connection).await, mend);
        assert_refused(Producer::new(&connection), mend);
    }
}

#[tokio::test]
async fn a_send_to_a_missing_topic_says_so_however_short_its_time_out() {
    let kafka = Kafka::embedded();
    for millis in ["100", "2000"] {
        let connection = Connection::new(kafka.bootstrap()).with("delivery.timeout.ms", millis);
        let error = Producer::new(&connection).unwrap().send(Message::to("absent")).await.unwrap_err();
        assert!(error.is_retriable() && error.to_string().contains("does not exist"), "{error}");
        assert_eq!(error.kind(), ErrorKind::NotFound);
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains(text), "{error}");
}
