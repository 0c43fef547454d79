//! What needs a broker that misbehaves on cue. The rest is tested on Apache Kafka.

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use pawl_broker::{Api, Broker, ErrorCode, Fault};

use super::*;
use pawl_waiting::until;

fn start(properties: &[(&str, &str)]) -> (Broker, Producer) {
    let broker = Broker::start(pawl_broker::Config::default()).unwrap();
    broker.create_topic("out", 1).unwrap();
    let plain = Connection::new(broker.bootstrap());
    let connection = properties.iter().fold(plain, |connection, &(name, value)| connection.with(name, value));
    (broker, Producer::new(&connection).unwrap())
}

fn message() -> Message {
    Message::to("out").value("v")
}

#[tokio::test]
async fn sends_that_wait_for_room_keep_their_order() {
    let (_broker, producer) = start(&[("queue.buffering.max.messages", "50")]);
    let sent = try_join_all((0..2000).map(|_| producer.send(message()))).await.unwrap();
    assert!(sent.iter().map(|sent| sent.offset).eq(0..2000));
}

#[tokio::test]
async fn a_lost_acknowledgement_does_not_repeat_the_record() {
    let (broker, producer) = start(&[]);
    let fault = broker.inject(Fault::drop_reply(Api::Produce).times(1));
    producer.send(message()).await.unwrap();
    assert_eq!((fault.hits(), broker.end_offset("out", 0).unwrap()), (1, 1));
}

#[tokio::test]
async fn a_send_resolves_only_once_acknowledged_and_outlives_its_producer() {
    let (broker, producer) = start(&[]);
    let held = broker.inject(Fault::hold(Api::Produce));
    let mut delivery = producer.enqueue(message()).await.unwrap();
    drop(producer);
    until(async || held.hits() > 0).await;
    assert!((&mut delivery).now_or_never().is_none());
    drop(held);
    assert_eq!(delivery.await.unwrap(), Sent { partition: 0, offset: 0 });
}

#[tokio::test]
async fn an_outage_is_retriable_and_named() {
    let (broker, producer) = start(&[("delivery.timeout.ms", "500")]);
    broker.stop();
    let error = producer.send(message()).await.unwrap_err();
    assert!(error.is_retriable() && error.to_string().contains(&broker.bootstrap()), "{error}");
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(!crate::Failure::from(error).is_permanent());
}

#[tokio::test]
async fn a_message_that_can_never_be_sent_is_refused_at_once() {
    let (_broker, producer) = start(&[(QUEUE_KIB, "1")]);
    for (message, reason) in [
        (message().value([0; 2000]), "too large"),
        (message().value(vec![0; 2 << 20]), "too large"),
        (message().partition(-1), "negative"),
        (message().timestamp(std::time::UNIX_EPOCH), "after 1970"),
        (Message::to("a\0b"), "not a topic name"),
    ] {
        let error = producer.send(message).await.unwrap_err();
        assert!(!error.is_retriable() && error.to_string().contains(reason), "{error}");
        let failure = crate::Failure::from(error.clone());
        assert!(failure.is_permanent() && failure.to_string() == error.to_string(), "{failure:?}");
    }
}

#[tokio::test]
async fn the_producer_recovers_from_an_error_that_is_fatal_to_its_client() {
    let (broker, producer) = start(&[]);
    producer.send(message()).await.unwrap();
    let _fault = broker.inject(Fault::fail(Api::Produce, ErrorCode::OutOfOrderSequenceNumber).times(1));
    assert!(producer.send(message()).await.unwrap_err().is_retriable());
    assert_eq!(producer.send(message()).await.unwrap().offset, 1);
}
