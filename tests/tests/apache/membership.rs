//! Membership under `group.protocol = "consumer"`, where the broker keeps the session.

use std::sync::Arc;

use pawl_tests::apache::Cluster;
use pawl_tests::{Act, Kafka, Scenario, Switch};

use crate::scenarios::topics::{read_by_pattern, rebalance_without_the_topic};
use crate::scenarios::{one_among, passing};

#[test]
fn a_pattern_means_the_same_under_the_consumer_protocol() {
    read_by_pattern(&under_the_consumer_protocol(Kafka::Apache, 1));
}

#[test]
fn under_the_consumer_protocol_a_topic_that_was_away_gets_owners_again() {
    rebalance_without_the_topic(&under_the_consumer_protocol(Kafka::Apache, 2), "");
}

#[test]
fn a_static_member_waits_for_the_session_of_its_killed_self() {
    let s = under_the_consumer_protocol(Kafka::Apache, 1);
    s.set("kafka.group.instance.id", "only");
    let killed = s.worker("a").spawn();
    killed.wait_to_own(1);
    killed.kill();

    let a = s.worker("a").listening().spawn();
    s.wait_for("the reason", || a.log().contains("waiting for its session to end").then_some(()));
    let (code, reason) = s.get(&a, "/readyz");
    assert!(code == 503 && reason.contains("group.instance.id"), "{code} {reason}");
    a.wait_to_own(1);
    assert_eq!(s.get(&a, "/readyz").0, 200);
    s.produce(passing(10, 1));
}

#[test]
fn a_member_that_is_cut_off_from_its_coordinator_gives_up_its_partitions() {
    let cluster = Arc::new(Cluster::one_node());
    let s = under_the_consumer_protocol(Kafka::Cluster(cluster.clone()), 1);
    s.set("handler_timeout", "1h").produce(one_among(10, 3, Act::Hold));
    let a = s.worker("a").listening().start();
    s.wait_for_commit(0, |commit| commit.covers(9));
    a.disturb();

    cluster.kill_node(1);
    s.switch(Switch::Released, true);
    a.wait_until("the partition to go", |status| status.partitions.is_empty());
    assert_eq!(s.get(&a, "/readyz").0, 503);
    cluster.start_node(1);
    s.produce(passing(10, 1));
}

pub fn under_the_consumer_protocol(kafka: Kafka, partitions: usize) -> Scenario {
    let s = Scenario::new(kafka, partitions);
    // The broker decides these.
    s.set("kafka.session.timeout.ms", "").set("kafka.heartbeat.interval.ms", "");
    s.set("kafka.group.protocol", "consumer");
    s
}
