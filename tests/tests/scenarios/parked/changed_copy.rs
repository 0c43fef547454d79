//! People delete the copy, cut it short, change its settings, and delete the topics that its entries are of.

use std::fs;

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use pawl::ops::Filter;
use pawl_tests::apache::{Connection, text};
use pawl_tests::{Act, Input, Promise, Scenario, Switch, Worker};

use super::{copied, copy_topic, hopeless, replace_disk, replay, wait_for_entries};

const TOPIC_RESOURCE: i8 = 2;
const WHOLE_AGAIN: &str = "the topic copy is whole again";

#[test]
fn a_worker_that_loses_its_partitions_keeps_the_entries_of_a_deleted_copy() {
    let s = strict(2);
    let a = s.worker("a").set("kafka.session.timeout.ms", 2000).spawn();
    hold_keys(&s, &a);

    a.freeze();
    delete_topic(&s, &copy_topic(&s));
    s.wait_for("the eviction", || {
        s.block_on(s.admin().describe_group(s.group())).ok().filter(|group| group.members.is_empty())
    });
    s.produce(behind_each_key());
    a.thaw();
    s.wait_for_the_end();
    assert_eq!((s.dead_letters("a").len(), s.successes()), (440, 0));
    mend_from_the_copy(&s, &a, 440);
}

#[test]
fn a_deleted_copy_is_written_again_from_the_disks_with_no_rebalance() {
    let s = strict(2);
    let [a, b] = ["a", "b"].map(|name| s.worker(name).start());
    a.wait_to_own(1);
    b.wait_to_own(1);
    s.produce(held_keys());
    s.wait_for_the_end();
    let rebalances = a.fresh_status().counts.rebalances;

    delete_topic(&s, &copy_topic(&s));
    s.produce(behind_each_key());
    a.wait_to_log(WHOLE_AGAIN);
    b.wait_to_log(WHOLE_AGAIN);
    s.wait_for_the_end();
    assert_eq!(a.fresh_status().counts.rebalances, rebalances);
    b.stop();
    fs::remove_dir_all(s.store("b")).unwrap();
    mend_from_the_copy(&s, &a, 440);
}

#[test]
fn a_copy_that_lost_records_to_another_policy_is_reported_and_written_again() {
    let s = strict(2);
    let a = s.worker("a").start();
    hold_keys(&s, &a);
    set_policy(&s, "compact,delete");
    a.wait_to_log("set cleanup.policy=compact");

    delete_all_records(&s);
    a.wait_to_log(WHOLE_AGAIN);

    a.stop();
    delete_all_records(&s);
    set_policy(&s, "compact");
    let a = s.worker("a").start();
    a.wait_to_own(2);
    mend_from_the_copy(&s, &a, 400);
}

#[test]
fn the_entries_of_a_deleted_topic_stay_in_reach_of_their_worker() {
    let (s, a) = parked_and_deleted();
    s.wait_for("the entries", || (s.dead_letters("a").len() == 6).then_some(()));
    s.switch(Switch::Mended, true);
    replay(&s, "a", Filter::all());
    s.wait_for_successes(6);
    wait_for_entries(&a, 0);
}

#[test]
fn the_entries_of_a_deleted_topic_are_drained_from_the_copy_alone() {
    let (s, a) = parked_and_deleted();
    a.stop();
    fs::remove_dir_all(s.store("a")).unwrap();
    let drain = |name| s.worker(name).set("dead_letters.drain_only", true).start();

    let drainer = drain("b");
    wait_for_entries(&drainer, 6);
    s.switch(Switch::Mended, true);
    replay(&s, "b", Filter::all());
    drainer.wait_to_stop();
    assert_eq!(s.successes(), 6);
    // They have left the copy too, or this one would wait for an operator.
    drain("c").wait_to_stop();
}

fn strict(partitions: usize) -> Scenario {
    let s = copied(partitions);
    s.set("ordering", "strict-key");
    s
}

/// 40 records that are exhausted at once, and 9 more of each of their keys.
fn held_keys() -> impl Iterator<Item = Input> {
    hopeless(40, 2).chain((0..9).flat_map(|_| behind_each_key()))
}

fn behind_each_key() -> impl Iterator<Item = Input> {
    (0..40).map(|key| Input::new(Act::Pass).partition(key % 2).key(key))
}

fn hold_keys(s: &Scenario, worker: &Worker) {
    s.produce(held_keys());
    s.wait_for_the_end();
    wait_for_entries(worker, 400);
}

/// Shows that the copy has every entry.
fn mend_from_the_copy(s: &Scenario, a: &Worker, count: usize) {
    replace_disk(s, "a", a, 2);
    assert_eq!(s.dead_letters("a").len(), count);
    s.switch(Switch::Mended, true);
    replay(s, "a", Filter::all());
    s.wait_for_successes(count);
}

fn parked_and_deleted() -> (Scenario, Worker) {
    let s = strict(2);
    s.set("kafka.topic.metadata.refresh.interval.ms", 200);
    s.set("kafka.topic.metadata.propagation.max.ms", 200);
    s.produce(hopeless(6, 2));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    // Kafka deletes the commits with the topic.
    s.waive(Promise::Live);
    delete_topic(&s, s.topic());
    a.wait_to_own(0);
    (s, a)
}

fn delete_topic(s: &Scenario, name: &str) {
    s.block_on(s.admin().delete_topic(name)).unwrap();
}

fn delete_all_records(s: &Scenario) {
    for (partition, offsets) in s.block_on(s.admin().describe_topic(&copy_topic(s))).unwrap().offsets {
        s.block_on(s.admin().delete_records(&copy_topic(s), partition, offsets.end)).unwrap();
    }
}

fn set_policy(s: &Scenario, policy: &str) {
    let copy = copy_topic(s);
    let change = AlterableConfig::default().with_name(text("cleanup.policy")).with_value(Some(text(policy)));
    let topic = AlterConfigsResource::default().with_resource_type(TOPIC_RESOURCE);
    let topic = topic.with_resource_name(text(&copy)).with_configs(vec![change]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic]);
    Connection::open(&s.kafka().bootstrap()).unwrap().call(1, &request).unwrap();
    s.wait_for("the new policy", || {
        let settings = s.block_on(s.admin().topic_configs(&copy)).unwrap();
        (settings["cleanup.policy"].value == policy).then_some(())
    });
}
