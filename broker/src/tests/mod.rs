//! Tests of the whole broker that need no Kafka client, and what they share.

mod cleanup;
mod model;
mod recovery;
mod sockets;

use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::clock::now_ms;
use crate::error::Result;
use crate::log::{Batch, Header, Limit};
use crate::{Broker, Commit, Config, Error, ErrorCode};

const TOPIC: &str = "t";

/// A record's key, and its value unless it is a tombstone.
type Pair<'a> = (&'a str, Option<&'a str>);

/// A record as a consumer sees it: offset, key and timestamp.
type Seen = (i64, String, i64);

fn plain() -> Header {
    let now = now_ms();
    Header { producer_id: -1, base_timestamp: now, max_timestamp: now, ..Header::default() }
}

/// Each record is a millisecond later than the one before it.
fn batch(header: Header, records: &[Pair<'_>]) -> Batch {
    let put_sized = |bytes: &mut Vec<u8>, field: Option<&[u8]>| {
        put_unsigned_varint(bytes, field.map_or(1, |field| 2 * field.len() as u64));
        bytes.extend(field.unwrap_or_default());
    };
    let mut encoded = Vec::new();
    for ((key, value), delta) in records.iter().zip(0..) {
        let mut record = vec![0];
        put_unsigned_varint(&mut record, 2 * delta);
        put_unsigned_varint(&mut record, 2 * delta);
        put_sized(&mut record, Some(key.as_bytes()));
        put_sized(&mut record, value.map(str::as_bytes));
        record.push(0);
        put_sized(&mut encoded, Some(&record));
    }
    let count = records.len() as i32;
    Batch::build(Header { count, last_offset_delta: count - 1, ..header }, &encoded).unwrap()
}

pub(crate) fn put_unsigned_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

pub(crate) fn mutate(mut bytes: Vec<u8>, rng: &mut Rng) -> Vec<u8> {
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes.insert(at, rng.u8(..)),
        _ => bytes[at..].iter_mut().zip([0x7f, 0xff, 0xff, 0xff]).for_each(|(byte, huge)| *byte = huge),
    }
    bytes
}

fn open(directory: &Path) -> Result<Broker> {
    Broker::start(Config::default().data_dir(directory))
}

fn with_topic(config: Config, settings: &[(&str, &str)]) -> Broker {
    let broker = Broker::start(config).unwrap();
    broker.create_topic_with(TOPIC, 1, settings).unwrap();
    broker
}

fn append(broker: &Broker, batch: Batch) -> Result<i64> {
    broker.node.store.lock().append(TOPIC, 0, batch.bytes).map(|appended| appended.base_offset)
}

/// Appends one batch for each key, of a size that takes a small segment to itself.
fn append_large(broker: &Broker, header: Header, keys: &[&str]) {
    for key in keys {
        append(broker, batch(header, &[(key, Some(&"x".repeat(900)))])).unwrap();
    }
}

fn commit(broker: &Broker, offset: i64, metadata: &str) {
    let (group, topic, metadata, client_id) = ("g".into(), TOPIC.into(), metadata.into(), "test".into());
    let commit = Commit { group, topic, partition: 0, offset, leader_epoch: 0, metadata, client_id };
    broker.node.store.lock().commit(commit).unwrap();
}

/// Reads to the end of the log, as a consumer with this fetch size would.
fn consume(broker: &Broker, mut offset: i64, bytes: usize) -> Vec<Seen> {
    let store = broker.node.store.lock();
    let log = store.log(TOPIC, 0).unwrap();
    let mut seen = Vec::new();
    loop {
        let fetched = log.read(offset, Limit { bytes, at_least_one: true }).unwrap().concat();
        let mut rest = &fetched[..];
        let Some(first) = Header::parse(rest) else { return seen };
        assert!(fetched.len() <= bytes.max(first.size));
        while let Some(header) = Header::parse(rest) {
            let batch = Batch::parse(rest.split_off(..header.size).unwrap().to_vec().into()).unwrap();
            let visit = batch.for_each_record(|record| {
                if record.offset >= offset {
                    let key = String::from_utf8_lossy(record.key.unwrap_or_default());
                    seen.push((record.offset, key.into_owned(), record.timestamp));
                }
            });
            visit.unwrap();
            offset = header.next_offset();
        }
        assert!(rest.is_empty());
    }
}

fn keys(broker: &Broker) -> Vec<String> {
    let start = broker.start_offset(TOPIC, 0).unwrap();
    consume(broker, start, 1 << 20).into_iter().map(|(_, key, _)| key).collect()
}

fn refusal<T>(outcome: Result<T>) -> Option<ErrorCode> {
    outcome.err().as_ref().map(Error::report)
}

/// Every file under a directory whose name ends so, in order.
fn files(directory: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path, ending) } else { vec![path] }).collect();
    found.retain(|path| path.to_string_lossy().ends_with(ending));
    found.sort();
    found
}
