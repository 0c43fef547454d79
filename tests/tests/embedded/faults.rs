//! Scenarios that need the embedded broker's fault hooks, or its files.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pawl_broker::{Api, Broker, ErrorCode, Fault, FaultGuard};
use pawl_tests::{Act, Input, Kafka, Promise, Scenario, Switch};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::scenarios::crashes::restartable;
use crate::scenarios::lifecycle::refusal;
use crate::scenarios::{acting, one_among, passing, scenario, under_load};

#[test]
fn refused_commits_are_visible_and_catch_up_unprompted() {
    let s = scenario(1);
    let refusing = s.broker().inject(Fault::fail(Api::OffsetCommit, ErrorCode::UnknownServerError));
    s.produce(passing(100, 1));
    let a = s.worker("a").start();
    // With the delays between them, this many take about five seconds.
    a.wait_until("failed commits", |status| status.commits_failing && status.counts.commits_failed >= 11);
    assert!(a.log().contains("a commit failed") && s.committed(0).is_none());
    drop(refusing);
    a.wait_until("the commit", |status| {
        !status.commits_failing && status.partitions[0].committed == Some(100)
    });
}

#[test]
fn accepted_offsets_never_fall_however_late_the_commits_are() {
    let s = scenario(1);
    let late = |n: u64| Fault::delay(Api::OffsetCommit, Duration::from_millis(n * 7 % 23)).times(1);
    let faults =
        (0..200).map(|n| if n % 25 == 9 { Fault::drop_reply(Api::OffsetCommit).times(1) } else { late(n) });
    let _faults: Vec<_> = faults.map(|fault| s.broker().inject(fault)).collect();
    s.produce(acting(5000, 1, |n| Act::Sleep(n as u64 * 13 % 29)));
    s.worker("a").set("commit.every", 1).set("concurrency", 32).start();
    let commits = s.finish().commits;
    assert!(commits.len() > 10 && commits.is_sorted_by_key(|commit| commit.offset));
}

#[test]
fn a_commit_that_librdkafka_sends_again_after_a_rebalance_costs_no_partition() {
    let s = scenario(1);
    // A whole rebalance fits between the commit's two tries.
    let a = s.worker("a").set("kafka.retry.backoff.ms", 4000).set("kafka.retry.backoff.max.ms", 4000).start();
    a.wait_to_own(1);
    let loading = Fault::fail(Api::OffsetCommit, ErrorCode::CoordinatorLoadInProgress);
    let loading = s.broker().inject(loading.times(1));
    s.produce(passing(1, 1));
    s.wait_for("the first try", || (loading.hits() == 1).then_some(()));
    s.worker("newcomer").start();
    s.wait_for_the_end();
    assert_eq!(s.calls(0).len(), 1);
}

#[test]
fn a_broker_that_refuses_the_map_gets_plain_commits() {
    let s = scenario(1);
    let _refusing =
        s.broker().inject(Fault::fail(Api::OffsetCommit, ErrorCode::OffsetMetadataTooLarge).times(2));
    s.produce(one_among(100, 3, Act::Hold));
    let a = s.worker("a").start();
    let commit = s.wait_for_commit(0, |commit| commit.offset == 3);
    assert_eq!((commit.log, commit.marked), (None, vec![]));
    a.wait_to_log("offset.metadata.max.bytes");
    s.switch(Switch::Released, true);
}

#[test]
fn a_kill_between_parking_and_the_commit_leaves_one_entry() {
    let s = restartable(1);
    let refusing = s.broker().inject(Fault::fail(Api::OffsetCommit, ErrorCode::UnknownServerError));
    s.produce(one_among(10, 3, Act::Permanent));
    let a = s.worker("a").spawn();
    a.wait_until("the parking", |status| status.counts.parked == 1);
    a.kill();
    drop(refusing);
    assert_eq!(s.committed(0), None);

    s.worker("a").spawn();
    s.wait_for_the_end();
    assert_eq!(s.calls(3).len(), 1);
    assert_eq!(s.finish().parked, [3]);
}

#[test]
fn an_evicted_worker_drops_its_calls_and_rejoins() {
    let s = scenario(1);
    s.produce(one_among(100, 3, Act::Hold));
    let a = s.worker("a").set("drain_timeout", "2m").start();
    s.wait_for_commit(0, |commit| commit.covers(99));
    a.disturb();
    s.broker().evict(s.group(), &s.broker().members(s.group())[0].id).unwrap();
    a.wait_to_log("the group has dropped this worker");
    s.wait_for_calls(3, 2);
    s.switch(Switch::Released, true);
}

/// A new leader serves fetches before it knows that the last acknowledged records are safe, so what they
/// show as the end may lack dead letters. It refuses to list offsets meanwhile.
#[test]
fn a_restore_waits_until_the_leader_of_the_copy_knows_its_end() {
    let s = scenario(1);
    s.set("dead_letters.topic", "copy").produce(one_among(10, 3, Act::Permanent));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    let unsure = s.broker().inject(Fault::fail(Api::ListOffsets, ErrorCode::OffsetNotAvailable));
    a.disturb();
    s.broker().evict(s.group(), &s.broker().members(s.group())[0].id).unwrap();
    a.wait_until("the assignment", |status| status.counts.rebalances == 3 && status.partitions.len() == 1);
    s.produce(passing(1, 1));
    s.wait_for("the restore to ask again", || (unsure.hits() >= 3 || !s.calls(10).is_empty()).then_some(()));
    assert_eq!(s.calls(10), []);
}

#[test]
fn a_worker_outlives_restarts_of_the_broker() {
    let s = scenario(4);
    s.worker("a").start();
    under_load(&s, 4, || {
        for _ in 0..3 {
            s.broker().restart().unwrap();
            s.wait_for_successes(s.successes() + 600);
        }
    });
}

#[test]
fn a_stop_with_kafka_down_takes_at_most_five_seconds_beyond_the_drain() {
    let s = scenario(1);
    s.waive(Promise::Live).produce(one_among(10, 3, Act::Hang));
    let a = s.worker("a").set("drain_timeout", "500ms").set("commit.interval", "1h").spawn();
    s.wait_for_successes(9);
    s.broker().stop();
    let asked = Instant::now();
    a.stop();
    assert!(asked.elapsed() < Duration::from_millis(5500), "it took {:?}", asked.elapsed());
    assert!(a.log().contains("some records will repeat"));
}

/// A commit waits behind the request to join, until the slowest member's next heartbeat has told it to join too.
#[test]
fn a_stop_during_a_slow_rebalance_still_commits() {
    let s = scenario(1);
    s.produce(passing(10, 1));
    let a = s.worker("a").set("commit.interval", "1h").set("drain_timeout", "2m").start();
    s.wait_for_successes(10);
    let joining =
        s.broker().inject(Fault::delay(Api::JoinGroup, Duration::from_secs(4)).client("a").times(1));
    s.worker("b").start();
    s.wait_for("the rebalance", || (joining.hits() > 0).then_some(()));
    a.stop();
    assert_eq!(s.committed(0).map(|commit| commit.offset), Some(10));
}

#[test]
fn a_worker_stops_at_any_step_of_joining() {
    for api in [Api::FindCoordinator, Api::JoinGroup, Api::SyncGroup, Api::OffsetFetch, Api::ListOffsets] {
        let s = scenario(1);
        let unanswered = s.broker().inject(Fault::hold(api));
        let a = s.worker("a").start();
        s.wait_for("the request", || (unanswered.hits() > 0).then_some(()));
        a.stop();
    }
}

#[test]
fn new_partitions_wait_until_their_commits_can_be_read() {
    let s = scenario(1);
    s.produce(passing(10, 1));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    a.stop();
    let _failing = s.broker().inject(Fault::fail(Api::OffsetFetch, ErrorCode::UnknownServerError).times(3));
    s.produce(passing(10, 1));
    s.worker("a").start().wait_to_log("until their commits can be read");
}

#[test]
fn an_unreachable_broker_gets_one_plain_message() {
    let s = scenario(1);
    s.broker().stop();
    let error = refusal(&s.worker("a").spawn(), 1);
    assert!(error.contains(&s.kafka().bootstrap()) && error.contains("refused"), "{error}");
}

#[test]
fn a_gap_of_a_million_offsets_costs_no_memory() {
    let s = scenario(1);
    s.recreate_topic(1, &[("cleanup.policy", "compact")]);
    let producer: BaseProducer =
        s.kafka().client().set("queue.buffering.max.messages", "2000000").create().unwrap();
    let mut end = 0;
    for (offset, key) in [(0, "a"), (1, "b"), (5, "c"), (1_000_000, "filler")] {
        (end..offset)
            .for_each(|_| producer.send(BaseRecord::to(s.topic()).key("filler").payload("")).unwrap());
        producer.flush(Duration::from_secs(60)).unwrap();
        s.produce([Input::new(if offset == 0 { Act::Hold } else { Act::Pass }).key(key)]);
        end = offset + 1;
    }
    s.broker().compact(s.topic()).unwrap();

    let a = s.worker("a").set("max_buffered_bytes", "8KiB").start();
    assert_eq!(s.wait_for_commit(0, |commit| commit.covers(1_000_000)).marked.len(), 1);
    s.switch(Switch::Released, true);
    a.wait_until("no lag", |status| status.counts.received == 4 && status.partitions[0].lag() == Some(0));
}

#[test]
fn marks_on_records_that_truncation_removed_do_not_hide_their_successors() {
    let s = scenario(1);
    s.set("drain_timeout", "0s").produce(one_among(501, 100, Act::Hold));
    let a = s.worker("a").start();
    s.wait_for_commit(0, |commit| commit.offset == 100 && (101..=500).all(|offset| commit.covers(offset)));
    a.stop();
    s.broker().truncate(s.topic(), 0, 150).unwrap();
    s.produce(passing(351, 1));
    s.switch(Switch::Released, true);
    s.worker("a").start();
    s.wait_for_successes(501 + 351);
}

#[test]
fn a_log_that_is_truncated_under_a_worker_is_read_again_from_the_cut() {
    for refill in [20, 700] {
        let s = scenario(1);
        s.produce(passing(500, 1));
        let a = s.worker("a").start();
        s.wait_for_the_end();
        s.broker().truncate(s.topic(), 0, 150).unwrap();
        s.produce(passing(refill, 1));
        s.wait_for_successes(500 + refill);
        s.wait_for_commit(0, |commit| commit.offset == 150 + refill as i64);
        assert!(a.log().contains("the log was truncated"));
    }
}

#[test]
fn a_log_that_was_truncated_below_the_commit_between_runs_is_read_again_from_the_cut() {
    for refill in [20, 350, 700] {
        let s = scenario(1);
        s.produce(passing(500, 1));
        let a = s.worker("a").start();
        s.wait_for_the_end();
        a.stop();
        s.broker().truncate(s.topic(), 0, 150).unwrap();
        s.produce(passing(refill, 1));
        s.worker("a").start();
        s.wait_for_successes(500 + refill);
        s.wait_for_commit(0, |commit| commit.offset == 150 + refill as i64);
    }
}

#[test]
fn a_second_truncation_with_no_record_in_between_is_noticed_too() {
    let s = scenario(1);
    s.produce(passing(500, 1));
    s.worker("a").start();
    s.wait_for_the_end();
    s.broker().truncate(s.topic(), 0, 150).unwrap();
    s.wait_for_commit(0, |commit| commit.offset == 150);
    let deaf = stop_fetches(&s);
    s.broker().truncate(s.topic(), 0, 100).unwrap();
    s.produce(passing(100, 1));
    drop(deaf);
    s.wait_for_commit(0, |commit| commit.offset == 200);
}

#[test]
fn a_re_created_topic_is_not_read_from_where_the_old_one_began() {
    let s = scenario(1);
    s.produce(passing(500, 1));
    s.broker().delete_records(s.topic(), 0, 400).unwrap();
    s.excuse(0..400);
    let a = s.worker("a").start();
    s.wait_for_the_end();
    let deaf = stop_fetches(&s);
    s.recreate_topic(1, &[]);
    s.produce(passing(1000, 1));
    a.wait_to_log("the topic was re-created");
    drop(deaf);
}

fn stop_fetches(s: &Scenario) -> FaultGuard {
    let guard = s.broker().inject(Fault::hold(Api::Fetch));
    s.wait_for("a fetch", || (guard.hits() > 0).then_some(()));
    guard
}

#[test]
fn a_damaged_batch_stops_the_worker_and_is_not_skipped() {
    // Without checksums, the damage shows when the batch is decompressed.
    for check_crcs in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let config = pawl_broker::Config::default().data_dir(directory.path());
        let s = Scenario::new(Kafka::Embedded(Arc::new(Broker::start(config).unwrap())), 1);
        s.waive(Promise::Live).produce(passing(100, 1));
        let topic = fs::read_dir(directory.path().join("topics")).unwrap().next().unwrap().unwrap().path();
        let segment = fs::File::options().write(true).open(topic.join("0/00000000000000000000.log")).unwrap();
        let second_batch = segment.metadata().unwrap().len();
        s.produce([Input::new(Act::Pass).padding(&[b'x'; 1000])]);
        s.produce(passing(100, 1));
        segment.write_all_at(b"rust", second_batch + 61).unwrap();

        let (code, error) = s.worker("a").set("kafka.check.crcs", check_crcs).start().wait_to_fail();
        assert!(code == 1 && error.contains(&format!("{}:0 at offset 100", s.topic())), "{error}");
        assert!(s.finish().starts().all(|(_, call)| call.record < 100));
    }
}

#[test]
fn a_worker_whose_group_protocol_the_broker_lacks_says_so() {
    let s = scenario(1);
    s.set("kafka.session.timeout.ms", "").set("kafka.heartbeat.interval.ms", "");
    let a = s.worker("a").set("kafka.group.protocol", "consumer").start();
    a.wait_to_log("has not joined its group");
    assert!(a.log().contains("needs Apache Kafka 4.0"));
}
