//! Commits on a managed service, on a coordinator that does not answer, and after a failover.

use pawl_broker::{Api, Config, Fault};
use pawl_tests::{Act, Kafka, Promise, Scenario, Switch};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::scenarios::{acting, one_among, passing, scenario};

#[test]
fn the_completion_map_shrinks_to_what_the_broker_takes() {
    let s = Scenario::new(Kafka::embedded_with(Config::default().max_offset_metadata_bytes(1024)), 1);
    s.set("ordering", "none").set("concurrency", 2000).set("commit.every", 1_000_000);
    // Their marks take 2,000 characters, and those of the first 9,000 nearly all of the 1,024.
    s.produce(acting(20_000, 1, |n| if n % 20 == 0 { Act::Hold } else { Act::Pass }));
    let a = s.worker("a").start();
    a.wait_to_log("offset.metadata.max.bytes");
    s.wait_for_successes(19_000);
    let commits = a.fresh_status().counts.commits;
    s.produce(passing(2, 1));
    a.wait_until("another commit", |status| status.counts.commits > commits);
    assert!(s.committed(0).unwrap().covers(8999));
    s.switch(Switch::Released, true);
}

#[test]
fn commits_slow_down_when_they_are_throttled() {
    let s = Scenario::new(Kafka::embedded_with(Config::default().max_commits_per_second(4)), 1);
    s.produce(acting(100_000, 1, |_| Act::Sleep(5)));
    let a = s.worker("a").set("commit.every", 1).set("concurrency", 2).start();
    let before = a.wait_until("12 commits", |status| status.counts.commits >= 12).counts;
    let after = a.wait_until("32 commits", |status| status.counts.commits >= 32).counts;
    assert!(after.commits_failed - before.commits_failed <= 3, "{before:?}\n{after:?}");
    s.waive(Promise::Live);
}

#[test]
fn a_commit_that_stays_unanswered_counts_as_failing() {
    let s = scenario(1);
    let a = s.worker("a").set("kafka.session.timeout.ms", 120_000).start();
    a.wait_to_own(1);
    let silence = s.broker().inject(Fault::hold(Api::OffsetCommit));
    s.produce(passing(1, 1));
    assert_eq!(a.wait_until("the alarm", |status| status.commits_failing).counts.commits_failed, 0);
    drop(silence);
    a.wait_until("the commit", |status| !status.commits_failing);
}

#[test]
fn a_commit_that_is_copied_to_another_cluster_loses_only_its_marks() {
    let records = || one_among(100, 60, Act::Hold);
    let [first, second] = [scenario(1), scenario(1)];
    first.produce(records());
    first.worker("a").start();
    first.wait_for_commit(0, |commit| commit.offset == 60 && commit.covers(99));
    let commit = first.broker().committed(first.group(), first.topic(), 0).unwrap();

    second.produce(records());
    second.excuse(0..60);
    let mut copied = TopicPartitionList::new();
    let mut element = copied.add_partition(second.topic(), 0);
    element.set_offset(Offset::Offset(commit.offset)).unwrap();
    element.set_metadata(&commit.metadata);
    let mirror: BaseConsumer = second.kafka().client().set("group.id", second.group()).create().unwrap();
    mirror.commit(&copied, CommitMode::Sync).unwrap();

    first.switch(Switch::Released, true);
    second.switch(Switch::Released, true);
    second.worker("a").start();
    second.wait_for_the_end();
    assert_eq!((second.successes(), second.calls(0).len()), (40, 0));
}
