//! Which topics a worker reads, while people create, grow and delete them.

use std::collections::BTreeSet;

use pawl::Status;
use pawl_tests::{Promise, Scenario};

use super::{passing, scenario};

#[test]
fn a_pattern_means_what_the_parser_that_checked_it_says() {
    read_by_pattern(&scenario(1));
}

/// POSIX takes `\d` for the letter d, and the consumer protocol's own patterns must match the whole name.
pub fn read_by_pattern(s: &Scenario) {
    let [digit, longer, letter] = ["7", "7-eu", "d"].map(|suffix| format!("{}-{suffix}", s.topic()));
    for topic in [&digit, &longer, &letter] {
        s.create_topic(topic, 1, &[]);
    }
    let a = s.worker("a").set("topics", format!(r"^{}-\d+", s.topic())).start();
    let status = a.wait_until("an assignment", |status| !status.partitions.is_empty());
    assert_eq!(topics_of(&status), [&*digit, &*longer].into());
    s.produce_to(&digit, passing(10, 1));
}

#[test]
fn no_pattern_matches_an_internal_topic() {
    let s = scenario(1);
    // Apache Kafka creates __consumer_offsets for its first group.
    let first = s.worker("a").start();
    first.wait_to_own(1);
    first.stop();
    let a = s.worker("a").set("topics", format!("^(__|{})", s.topic())).start();
    let status = a.wait_until("an assignment", |status| !status.partitions.is_empty());
    assert_eq!(topics_of(&status), [s.topic()].into());
}

#[test]
fn no_pattern_matches_the_workers_own_copy() {
    let s = scenario(1);
    s.set("topics", format!("^{}", s.topic())).set("dead_letters.topic", format!("{}-copy", s.topic()));
    assert_eq!(topics_of(&s.worker("a").start().wait_to_own(1)), [s.topic()].into());
}

#[test]
fn a_pattern_may_match_nothing_at_first_and_in_between() {
    let s = scenario(1);
    let [first, second] = ["1", "2"].map(|suffix| format!("{}-{suffix}", s.topic()));
    s.set("topics", format!("^{}-", s.topic())).set("kafka.topic.metadata.refresh.interval.ms", 200);
    let a = s.worker("a").start();
    a.wait_to_log("no topic matches yet");
    s.create_topic(&first, 1, &[]);
    a.wait_to_own(1);
    a.disturb();
    s.block_on(s.admin().delete_topic(&first)).unwrap();
    a.wait_to_log("a topic that a pattern matched is gone");
    s.create_topic(&second, 2, &[]);
    s.produce_to(&second, passing(10, 2));
}

#[test]
fn a_worker_warns_that_keys_have_moved_when_its_topic_grows() {
    const WARNING: &str = "later records may overtake earlier and held ones";
    let s = scenario(1);
    s.set("kafka.topic.metadata.refresh.interval.ms", 200);
    let ordered = s.worker("a").start();
    let unordered = s.worker("b").set("group", format!("{}-b", s.group())).set("ordering", "none").start();
    ordered.wait_to_own(1);
    unordered.wait_to_own(1);
    s.add_partitions(2);
    ordered.wait_to_log(WARNING);
    unordered.wait_to_log("the topic has grown");
    assert!(!unordered.log().contains(WARNING));
}

#[test]
fn a_named_topic_that_goes_missing_is_logged() {
    let s = scenario(1);
    let a = s.worker("a").start();
    a.wait_to_own(1);
    a.disturb();
    s.block_on(s.admin().delete_topic(s.topic())).unwrap();
    a.wait_to_log("a topic in `topics` does not exist");
    s.create_topic(s.topic(), 1, &[]);
    a.wait_to_log("the topic exists again");
}

#[test]
fn a_topic_that_was_away_during_a_rebalance_gets_owners_again() {
    rebalance_without_the_topic(&scenario(2), "");
}

#[test]
fn a_static_member_takes_up_a_topic_that_was_away_during_a_rebalance() {
    rebalance_without_the_topic(&scenario(2), "a");
}

/// The scenario has two partitions. The worker that stays has this `group.instance.id`, unless it is empty.
pub fn rebalance_without_the_topic(s: &Scenario, instance: &str) {
    s.waive(Promise::Order).waive(Promise::FewRepeats);
    // librdkafka's own refresh mends it only if it happens to fall while the topic is away.
    s.set("kafka.topic.metadata.refresh.interval.ms", 600_000);
    let a = s.worker("a").set("kafka.group.instance.id", instance).start();
    a.wait_to_own(2);
    let b = s.worker("b").start();
    b.wait_to_own(1);
    let before = a.wait_to_own(1).counts.rebalances;

    a.disturb();
    b.disturb();
    s.block_on(s.admin().delete_topic(s.topic())).unwrap();
    b.stop();
    a.wait_until("the rebalance", |status| status.counts.rebalances > before);
    s.create_topic(s.topic(), 2, &[]);
    s.produce(passing(20, 2));
}

fn topics_of(status: &Status) -> BTreeSet<&str> {
    status.partitions.iter().map(|partition| &*partition.topic).collect()
}
