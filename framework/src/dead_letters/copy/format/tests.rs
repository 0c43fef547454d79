//! Each sample is a record of the copy: its key, a line feed, and its value.

use proptest::prelude::*;

use super::*;
use crate::Record;
use crate::dead_letters::Stage;

const LAYOUT: &[u8] = include_bytes!("../../../../samples/copy-1/layout");
const FENCE: &[u8] = include_bytes!("../../../../samples/copy-1/fence");
const SOURCE: &[u8] = include_bytes!("../../../../samples/copy-1/source");
const ENTRY: &[u8] = include_bytes!("../../../../samples/copy-1/entry");
const DEFERRED_ENTRY: &[u8] = include_bytes!("../../../../samples/copy-1/deferred-entry");

fn split(sample: &[u8]) -> (&[u8], &[u8]) {
    let end = sample.iter().position(|&byte| byte == b'\n').unwrap();
    (&sample[..end], &sample[end + 1..])
}

fn open(sample: &[u8]) -> CopyRecord {
    let (key, value) = split(sample);
    let record = CopyRecord::decode(key, Some(value)).unwrap().unwrap();
    assert_eq!((record.key().as_bytes(), record.value().as_deref()), (key, Some(value)));
    record
}

#[test]
fn the_layout_of_version_1_opens_and_gives_each_partition_the_same_home() {
    let (key, value) = split(LAYOUT);
    let layout = Layout::decode(value).unwrap();
    assert_eq!((key, &layout), (LAYOUT_KEY, &Layout { format: 1, group: "billing".into(), partitions: 12 }));
    assert_eq!([0, 3].map(|partition| layout.home(&TopicPartition::new("orders", partition))), [9, 0]);
}

#[test]
fn the_fence_of_version_1_opens() {
    assert_eq!(open(FENCE), CopyRecord::Fence { partition: TopicPartition::new("orders", 3), epoch: 5 });
}

#[test]
fn the_source_of_version_1_opens() {
    let (partition, log) =
        (TopicPartition::new("orders", 3), LogId(0x0123_4567_89ab_cdef_0011_2233_4455_6677));
    assert_eq!(open(SOURCE), CopyRecord::Source { partition, log, group: "billing".into() });
}

#[test]
fn the_erasure_of_version_1_opens() {
    let record = CopyRecord::decode(b"erasure/orders:3", None).unwrap().unwrap();
    assert_eq!(record, CopyRecord::Erasure(TopicPartition::new("orders", 3)));
    assert_eq!((&*record.key(), record.value()), ("erasure/orders:3", None));
}

#[test]
fn the_entry_of_version_1_opens() {
    let CopyRecord::Entry { id, epoch: 5, entry: Some(entry) } = open(ENTRY) else { panic!("no entry") };
    let CopiedEntry { state: Some(state), body: Some(body), parked: true } = *entry else {
        panic!("not whole")
    };
    assert_eq!((state.stage(), state.calls, state.lane), (Stage::Exhausted, 6, Some(77)));
    assert_eq!((&*state.first_error, &*state.last_error), ("busy", "refused"));
    let record = body.to_record(&id, &state);
    assert_eq!((record.topic(), record.partition(), record.offset()), ("orders", 3, 1042));
    assert_eq!((record.key(), record.value()), (Some(&b"alice"[..]), Some(&b"\x00\xff"[..])));
    assert_eq!(record.header("trace"), Some(&b"1"[..]));
}

#[test]
fn the_deferred_entry_of_version_1_opens() {
    let CopyRecord::Entry { entry: Some(entry), .. } = open(DEFERRED_ENTRY) else { panic!("no entry") };
    let state = entry.state.unwrap();
    assert_eq!((state.stage(), state.tenant(), state.backlog_tenant()), (Stage::Deferred, "acme", "bolt"));
}

#[test]
fn the_digests_that_stored_ids_hold_never_change() {
    let record = || Record::builder("orders").partition(3).offset(1042);
    let records = [record(), record().key("").value(""), record().key("alice").value("250").header("h", "1")];
    assert_eq!(
        records.map(|record| record.build().id().to_string()),
        [
            "orders:3:1042:76fef599e99b44d6",
            "orders:3:1042:3181f511797a926a",
            "orders:3:1042:37a0303746ac6ac8"
        ]
    );
}

proptest! {
    #[test]
    fn no_damage_to_an_entry_causes_a_panic(place in 0..ENTRY.len(), byte: u8, len in 0..2 * ENTRY.len()) {
        let mut input = ENTRY.to_vec();
        input[place] = byte;
        input.truncate(len);
        crate::fuzzing::copy_record(&input);
    }
}
