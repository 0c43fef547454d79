//! Scenarios that need what only Apache Kafka has: transactions, and the consumer group protocol.

use pawl_tests::Kafka;

use crate::membership::under_the_consumer_protocol;
use crate::scenarios::crashes::freeze_past_the_session;
use crate::scenarios::{members_come_and_go, passing, scenario};

#[test]
fn aborted_records_never_run_and_the_lag_reaches_zero_past_the_markers() {
    let s = scenario(1);
    let a = s.worker("a").start();
    s.transact(true, passing(10, 1));
    let mut aborted = Vec::from_iter(s.transact(false, passing(1000, 1)));
    s.transact(true, passing(10, 1));
    aborted.extend(s.transact(false, passing(10, 1)));
    let end = 1030 + 4;
    a.wait_until("no lag", |status| status.partitions.iter().any(|it| it.committed == Some(end)));
    let history = s.finish();
    assert!(history.starts().all(|(_, call)| !aborted.contains(&call.record)));
}

#[test]
fn rebalances_under_the_consumer_protocol_repeat_nothing() {
    members_come_and_go(&under_the_consumer_protocol(Kafka::Apache, 6));
}

#[test]
fn under_the_consumer_protocol_a_frozen_worker_rejoins() {
    freeze_past_the_session(&under_the_consumer_protocol(Kafka::Apache, 1));
}

#[test]
fn under_the_consumer_protocol_a_spare_worker_counts_as_joined() {
    let s = under_the_consumer_protocol(Kafka::Apache, 1);
    s.worker("a").start().wait_to_own(1);
    let b = s.worker("b").start();
    b.wait_to_log("this worker has no partition");
    assert!(b.fresh_status().counts.rebalances > 0, "it would never be ready");
}
