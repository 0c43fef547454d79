//! Retention, compaction and the limits on what is kept.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::*;
use crate::limits;

const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "1024");
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

#[test]
fn old_segments_are_deleted_in_the_background() {
    let directory = tempfile::tempdir().unwrap();
    let config = Config::default().data_dir(directory.path()).cleanup_interval(Duration::from_millis(5));
    let broker = with_topic(config, &[SMALL_SEGMENTS]);
    append_large(&broker, Header { base_timestamp: 1, ..plain() }, &["old", "old"]);
    append_large(&broker, plain(), &["new"]);

    pawl_waiting::wait_for("the deletion", || (keys(&broker) == ["new"]).then_some(()));
    assert_eq!(files(directory.path(), ".log").len(), 1);
}

#[test]
fn compaction_in_the_background_never_hides_the_latest_record_of_a_key() {
    let directory = tempfile::tempdir().unwrap();
    let config = Config::default().data_dir(directory.path()).cleanup_interval(Duration::ZERO);
    let broker = with_topic(config, &[COMPACT, SMALL_SEGMENTS, ("min.cleanable.dirty.ratio", "0")]);
    let mut rng = Rng::with_seed(1);
    let (mut latest, mut superseded) = (HashMap::new(), 0);

    let deadline = Instant::now() + Duration::from_secs(120);
    while superseded < 500 {
        assert!(Instant::now() < deadline);
        let key = rng.u8(..20).to_string();
        let offset = append(&broker, batch(plain(), &[(&key, Some("value"))])).unwrap();
        latest.insert(key, offset);

        let records = consume(&broker, 0, 1 << 20);
        superseded = offset + 1 - records.len() as i64;
        assert_eq!(
            records.into_iter().map(|(offset, key, _)| (key, offset)).collect::<HashMap<_, _>>(),
            latest
        );
    }
}

#[test]
fn retention_by_size_keeps_at_least_that_size() {
    let broker = with_topic(Config::default(), &[SMALL_SEGMENTS, ("retention.bytes", "1500")]);
    append_large(&broker, plain(), &["a", "b", "c", "d"]);
    broker.compact(TOPIC).unwrap();
    assert_eq!(keys(&broker), ["c", "d"]);
}

#[test]
fn a_tombstone_outlives_its_value_by_the_delete_retention() {
    for (retention_ms, finally) in [("0", &["kept"][..]), ("3600000", &["kept", "gone"])] {
        let broker = with_topic(Config::default(), &[COMPACT, ("delete.retention.ms", retention_ms)]);
        append_large(&broker, plain(), &["gone", "kept"]);
        append(&broker, batch(Header { base_timestamp: 1, ..plain() }, &[("gone", None)])).unwrap();

        broker.compact(TOPIC).unwrap();
        assert_eq!(keys(&broker), ["kept", "gone"]);
        broker.compact(TOPIC).unwrap();
        assert_eq!(keys(&broker), finally);
        assert_eq!(broker.end_offset(TOPIC, 0).unwrap(), 3);
    }
}

#[test]
fn compaction_spares_records_younger_than_the_lag() {
    let broker =
        with_topic(Config::default(), &[COMPACT, SMALL_SEGMENTS, ("min.compaction.lag.ms", "3600000")]);
    append_large(&broker, Header { base_timestamp: 1, ..plain() }, &["old", "old"]);
    append_large(&broker, plain(), &["new", "new"]);
    broker.compact(TOPIC).unwrap();
    assert_eq!(keys(&broker), ["old", "new", "new"]);
}

#[test]
fn a_repeat_is_recognised_after_its_original_was_compacted_or_deleted() {
    let broker = with_topic(Config::default(), &[COMPACT]);
    let original = batch(Header { producer_id: 7, ..plain() }, &[("a", Some("1"))]);
    append(&broker, original.clone()).unwrap();
    append_large(&broker, plain(), &["a"]);

    broker.compact(TOPIC).unwrap();
    assert_eq!(append(&broker, original.clone()).unwrap(), 0);
    broker.delete_records(TOPIC, 0, 2).unwrap();
    assert_eq!(append(&broker, original).unwrap(), 0);
}

#[test]
fn memory_past_the_limit_is_refused_until_records_are_deleted() {
    let broker = with_topic(Config::default().max_memory_bytes(2000), &[]);
    append_large(&broker, plain(), &["a", "b"]);
    let next = batch(plain(), &[("c", Some("1"))]);
    assert_eq!(refusal(append(&broker, next.clone())), Some(ErrorCode::PolicyViolation));
    broker.delete_records(TOPIC, 0, 2).unwrap();
    assert_eq!(append(&broker, next).unwrap(), 2);
}

#[test]
fn partitions_past_the_limit_are_refused() {
    let broker = with_topic(Config::default(), &[]);
    assert_eq!(refusal(broker.create_topic("huge", i32::MAX)), Some(ErrorCode::PolicyViolation));
    broker.add_partitions(TOPIC, limits::PARTITIONS as i32).unwrap();
    assert_eq!(refusal(broker.create_topic("one-more", 1)), Some(ErrorCode::PolicyViolation));
}

#[test]
fn a_small_batch_that_decompresses_past_the_limit_is_refused() {
    let zstd = Header { attributes: 4, count: 1, ..plain() };
    let bomb = Batch::build(zstd, &vec![0; limits::DECOMPRESSED_BYTES + 1]).unwrap();
    assert!(bomb.bytes.len() < 100_000);
    assert_eq!(refusal(append(&with_topic(Config::default(), &[]), bomb)), Some(ErrorCode::MessageTooLarge));
}

#[test]
fn compaction_waits_for_no_ratio_beyond_the_longest_lag() {
    let config = Config::default().cleanup_interval(Duration::from_millis(5));
    let settings = [COMPACT, ("min.cleanable.dirty.ratio", "1"), ("max.compaction.lag.ms", "20")];
    let broker = with_topic(config, &settings);
    // The first pass finds all of the log new. Each later one finds only a part.
    for _ in 0..3 {
        append_large(&broker, plain(), &["a", "a"]);
        pawl_waiting::wait_for("the compaction", || (keys(&broker) == ["a"]).then_some(()));
    }
}
