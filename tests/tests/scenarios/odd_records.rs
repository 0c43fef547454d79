//! Records that Kafka allows and most clients cannot write.

use std::sync::Arc;

use bytes::BufMut;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use parking_lot::Mutex;
use pawl::{Failure, Handler, Record};
use pawl_tests::Scenario;
use pawl_tests::apache::{Connection, text};

use super::scenario;

type Field = Option<Vec<u8>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Content {
    key: Field,
    value: Field,
    headers: Vec<(Vec<u8>, Field)>,
}

/// Notes what each call sees, and fails all but replays.
struct Witness(Box<dyn Handler>, Mutex<Vec<(bool, i64, Content)>>);

#[pawl::async_trait]
impl Handler for Witness {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        let headers = record.headers().map(|it| (it.name().into(), it.value().map(Vec::from))).collect();
        let content =
            Content { key: record.key().map(Vec::from), value: record.value().map(Vec::from), headers };
        self.1.lock().push((record.is_replay(), record.offset(), content));
        self.0.handle(record).await
    }
}

#[test]
fn a_replay_sees_the_nulls_blanks_and_odd_headers_that_the_first_call_saw() {
    let (null, empty) = (None, Some(Vec::new()));
    let headers =
        [(&b"twice"[..], &null), (b"twice", &empty), (b"\xff\xfe", &Some(vec![0, 255])), (b"", &null)];
    let headers = Vec::from(headers.map(|(name, value)| (name.to_vec(), value.clone())));
    let contents = [(&null, &null), (&null, &empty), (&empty, &null), (&empty, &empty)]
        .map(|(key, value)| Content { key: key.clone(), value: value.clone(), headers: headers.clone() });
    assert_calls_and_replays_see(&contents);
}

#[test]
fn a_record_keeps_more_headers_than_librdkafka_reads() {
    let headers = vec![(b"h".to_vec(), Some(vec![7])); 100_001];
    let contents = [None, Some(vec![1])].map(|value| Content { key: None, value, headers: headers.clone() });
    assert_calls_and_replays_see(&contents);
}

#[test]
fn a_header_keeps_a_name_that_holds_a_nul() {
    let headers = vec![(b"a\0b".to_vec(), None), (b"\0".to_vec(), Some(vec![1]))];
    assert_calls_and_replays_see(&[Content { key: None, value: None, headers }]);
}

fn assert_calls_and_replays_see(contents: &[Content]) {
    let s = scenario(1);
    (0..).zip(contents).for_each(|(offset, content)| write(&s, offset, content));

    s.set("retry.attempts", 1).set("replay.attempts", 1000).switch(pawl_tests::Switch::Outage, true);
    let mut witness = None;
    s.worker("a").start_with(|config, handler| {
        pawl::Worker::new(config, witness.insert(Arc::new(Witness(handler, Mutex::default()))).clone())
    });
    s.wait_for_the_end();
    s.switch(pawl_tests::Switch::Outage, false);
    s.wait_for_successes(contents.len());

    let mut seen = witness.unwrap().1.lock().clone();
    seen.sort();
    seen.dedup();
    let expected =
        [false, true].map(|replay| (0..).zip(contents.to_vec()).map(move |(at, it)| (replay, at, it)));
    assert!(seen.iter().cloned().eq(expected.into_iter().flatten()), "{:.2000}", format!("{seen:?}"));
}

/// Produces a batch of one record.
fn write(s: &Scenario, offset: i64, content: &Content) {
    let timestamp = s.announce(offset, content.key.as_deref());
    let mut record = vec![0; 3]; // attributes, and no distance in time or offset
    put_field(&mut record, content.key.as_deref());
    put_field(&mut record, content.value.as_deref());
    put_varint(&mut record, content.headers.len() as i32);
    for (name, value) in &content.headers {
        put_field(&mut record, Some(name));
        put_field(&mut record, value.as_deref());
    }
    let mut checked = vec![0; 6]; // attributes, and the last offset's distance
    checked.extend([timestamp.to_be_bytes(); 2].as_flattened());
    checked.put_bytes(0xff, 14); // no producer id, epoch or sequence
    checked.put_i32(1);
    put_field(&mut checked, Some(&record));
    let mut batch = vec![0; 8]; // base offset
    batch.put_u32(9 + checked.len() as u32);
    batch.put_i32(-1); // leader epoch
    batch.put_i8(2); // format
    batch.put_u32(crc32c::crc32c(&checked));
    batch.extend(checked);

    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = TopicProduceData::default().with_name(text(s.topic())).with_partition_data(vec![partition]);
    let request =
        ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic]);
    let response = Connection::open(&s.kafka().bootstrap()).unwrap().call(9, &request).unwrap();
    let written = &response.responses[0].partition_responses[0];
    assert_eq!((written.error_code, written.base_offset), (0, offset));
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i32));
    out.extend(field.unwrap_or_default());
}

fn put_varint(out: &mut Vec<u8>, number: i32) {
    let mut rest = (number << 1 ^ number >> 31).cast_unsigned();
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
