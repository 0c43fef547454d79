//! Each condition comes when it should, and no false one comes on the way.

use super::rig::{Answer, Rig, Seen, millis};
use super::*;
use crate::Status;
use crate::status::ConditionKind::{self, *};

const GOOD: Answer = (millis(10), None);
const HANG: Answer = (Duration::from_secs(3600), None);

/// Serves for this many seconds, with a Kafka that answers. Returns the kinds in their order, and the last status.
fn watch(
    rig: &mut Rig,
    seconds: u32,
    mut handler: impl FnMut(Seen) -> Answer,
) -> (Vec<ConditionKind>, Status) {
    let mut kinds = Vec::new();
    for _ in 0..seconds * 4 {
        rig.bench.outside.extent.end = Some(rig.produced());
        rig.serve(millis(250), &mut handler);
        rig.bench.handle(Event::Surveyed(Ok(Survey::default())));
        kinds.push(rig.status().condition.kind);
    }
    kinds.dedup();
    (kinds, rig.status())
}

fn backlog(partitions: usize, keys: u64, records: i64, settings: Settings) -> Rig {
    let mut rig = Rig::new(partitions, keys, settings);
    rig.records = records;
    rig
}

#[test]
fn a_backlog_is_caught_up_and_another_worker_would_help_meanwhile() {
    let mut rig = backlog(2, 0, 2000, Settings::for_tests());
    let (kinds, status) = watch(&mut rig, 20, |_| (SECONDS, None));
    assert_eq!((kinds, status.more_workers_would_help), (vec![CatchingUp], true));
    assert!(status.condition.message.contains("in about 4"), "{}", status.condition);
    let (kinds, status) = watch(&mut rig, 60, |_| (SECONDS, None));
    assert_eq!(
        (kinds, status.runnable_records, status.more_workers_would_help),
        (vec![CatchingUp, KeepingUp], 0, false)
    );
}

#[test]
fn more_records_than_a_rate_limit_allows_fall_behind_and_no_worker_would_help() {
    let mut rig = Rig::new(2, 0, Settings { rate_limit: Some(10.0), ..Settings::for_tests() });
    rig.gap = millis(10);
    let (kinds, status) = watch(&mut rig, 30, |_| GOOD);
    assert_eq!((kinds, status.more_workers_would_help), (vec![CatchingUp, FallingBehind], false));
    assert!(status.condition.message.contains("rate limit"), "{}", status.condition);
}

#[test]
fn a_long_line_on_few_keys_is_a_hot_key_and_no_record_is_blamed() {
    let mut rig = backlog(1, 10, 1500, Settings::for_tests());
    let (kinds, status) = watch(&mut rig, 40, |_| (millis(500), None));
    assert_eq!((kinds, status.more_workers_would_help), (vec![CatchingUp, HotKey], false));
    assert!(status.condition.message.contains("only 10 of 64 calls"), "{}", status.condition);
    assert!(!status.partitions[0].oldest.as_ref().unwrap().stuck);
}

#[test]
fn a_record_that_hangs_is_stuck_under_a_rate_limit_too_and_what_passed_it_is_no_work() {
    for rate_limit in [None, Some(1000.0)] {
        let mut rig = backlog(1, 0, 500, Settings { rate_limit, ..Settings::for_tests() });
        let (kinds, status) = watch(&mut rig, 12, |seen| if seen.offset == 3 { HANG } else { GOOD });
        assert_eq!(kinds[kinds.len() - 2..], [KeepingUp, StuckRecord]);
        assert!(status.condition.message.starts_with("orders:0:3 "), "{}", status.condition);
        assert_eq!((status.partitions[0].lag(), status.runnable_records), (Some(497), 0));
        assert!(status.partitions[0].oldest.as_ref().unwrap().stuck);
    }
}

#[test]
fn no_other_worker_would_help_while_every_call_hangs() {
    let (_, status) = watch(&mut backlog(2, 0, 5000, Settings::for_tests()), 15, |_| HANG);
    assert_eq!((status.condition.kind, status.more_workers_would_help), (StuckRecord, false));
}

#[test]
fn a_record_that_keeps_timing_out_stays_stuck_between_its_calls() {
    let mut rig = backlog(1, 0, 1, Settings::for_tests());
    let (kinds, _) = watch(&mut rig, 70, |_| (20 * SECONDS, Some(Next::TimedOut)));
    assert_eq!(kinds, [KeepingUp, StuckRecord]);
}

#[test]
fn calls_that_are_known_to_be_slow_are_not_stuck() {
    let mut rig = backlog(1, 0, 10_000, Settings::for_tests());
    watch(&mut rig, 31, |_| (30 * SECONDS, None));
    let (kinds, _) = watch(&mut rig, 200, |_| (30 * SECONDS, None));
    assert!(!kinds.contains(&StuckRecord), "{kinds:?}");
}

#[test]
fn records_that_wait_for_their_batch_to_fill_are_no_backlog() {
    let tenants = Some(crate::config::Tenants::default());
    let mut rig =
        Rig::new(2, 3, Settings { batch: 1000, linger: 60 * SECONDS, tenants, ..Settings::for_tests() });
    rig.gap = SECONDS;
    assert_eq!(watch(&mut rig, 50, |_| GOOD).0, [KeepingUp]);
}

#[test]
fn an_outage_names_its_partition_unless_every_call_fails_and_blames_no_record_afterwards() {
    for (failing, message) in [(1, "The calls of orders:0 fail"), (2, "Every call fails")] {
        let mut rig = Rig::new(2, 0, Settings::for_tests());
        rig.gap = millis(20);
        let (kinds, status) =
            watch(&mut rig, 20, |seen| (millis(1), (seen.partition < failing).then_some(Next::Retry)));
        assert_eq!((kinds.last(), status.runnable_records < 10), (Some(&Outage), true));
        assert!(status.condition.message.starts_with(message), "{}", status.condition);
        let (kinds, _) = watch(&mut rig, 20, |_| GOOD);
        assert!(!kinds.contains(&StuckRecord) && kinds.ends_with(&[KeepingUp]), "{kinds:?}");
    }
}

#[test]
fn kafka_is_unreachable_within_11_seconds_of_its_last_answer_and_no_longer_than_that_lasts() {
    let mut rig = backlog(1, 0, 0, Settings::for_tests());
    assert_eq!(watch(&mut rig, 2, |_| GOOD).0, [KeepingUp]);
    rig.serve(6 * SECONDS, |_| GOOD);
    assert_eq!(rig.status().condition.kind, KeepingUp);
    rig.serve(5 * SECONDS, |_| GOOD);
    rig.bench.handle(Event::Surveyed(Err(Error::new(ErrorKind::Unreachable, "timed out"))));
    assert_eq!(rig.status().condition.kind, KafkaUnreachable);
    assert_eq!(watch(&mut rig, 1, |_| GOOD).0, [KeepingUp]);
}

#[test]
fn a_partition_is_named_while_its_leader_does_not_answer_though_kafka_does() {
    let mut rig = backlog(1, 0, 0, Settings::for_tests());
    rig.bench.outside.extent.unanswered_since = Some(rig.bench.now);
    assert_eq!(watch(&mut rig, 6, |_| GOOD).0, [KeepingUp]);
    let (_, status) = watch(&mut rig, 2, |_| GOOD);
    assert_eq!(status.condition.kind, KafkaUnreachable);
    assert_eq!(status.condition.message, "orders:0 has had no leader that answers for 8 s.");
    rig.serve(6 * SECONDS, |_| GOOD);
    assert!(rig.status().condition.message.starts_with("Kafka has not answered"));
    rig.bench.outside.extent.unanswered_since = None;
    assert_eq!(watch(&mut rig, 1, |_| GOOD).0, [KeepingUp]);
}

#[test]
fn a_transaction_is_blamed_only_if_the_reader_stands_at_it_for_long() {
    let mut rig = backlog(1, 0, 5, Settings::for_tests());
    rig.bench.outside.extent.open_transaction = Some(9);
    assert_eq!(watch(&mut rig, 15, |_| GOOD).0, [KeepingUp]);
    rig.bench.outside.extent.open_transaction = Some(5);
    assert_eq!(watch(&mut rig, 15, |_| GOOD).0, [KeepingUp, OpenTransaction]);
}

#[test]
fn a_record_that_its_handler_puts_off_is_not_stuck() {
    let mut rig = backlog(1, 0, 1, Settings::for_tests());
    let (kinds, _) = watch(&mut rig, 30, |_| (millis(1), Some(Next::Defer(4 * SECONDS))));
    assert_eq!(kinds, [KeepingUp]);
}
