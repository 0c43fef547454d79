//! How a worker fetches from a broker that is far away, or has nothing to send.

use std::time::{Duration, Instant};

use pawl::Status;
use pawl_broker::{Api, Fault, FaultGuard};
use pawl_tests::{Act, Input, Kafka, Scenario};

use crate::scenarios::{passing, scenario};

#[test]
fn every_partition_is_served_though_its_batches_are_too_large_for_a_fetch() {
    const PARTITIONS: usize = 60;
    const BATCH_RECORDS: usize = 64;
    let (kafka, proxy) = Kafka::proxied();
    let s = Scenario::new(kafka, PARTITIONS);
    let mut padding = vec![0; 1 << 10];
    for _ in 0..4 {
        s.produce((0..PARTITIONS * BATCH_RECORDS).map(|n| {
            // Random, so that compression does not make a batch fit.
            fastrand::fill(&mut padding);
            Input::new(Act::Pass).partition(n % PARTITIONS).key(n).padding(&padding)
        }));
    }
    s.set("kafka.max.partition.fetch.bytes", 8 << 10).set("max_buffered_bytes", "64KiB");
    proxy.delay(Duration::from_millis(100));
    // Far slower than the fetches, so that queues stand full while some partitions have had nothing.
    let a = s.worker("a").set("rate_limit", 30).start();

    for partition in 0..PARTITIONS {
        let is_served = || !s.calls(partition).is_empty();
        s.wait_for("a call", || (is_served() || s.successes() > 15 * PARTITIONS).then_some(()));
        assert!(is_served(), "partition {partition} has waited while the others had 15 calls each");
    }
    proxy.delay(Duration::ZERO);
    s.block_on(a.handle().set_rate_limit(None)).unwrap();
}

#[test]
fn an_idle_worker_leaves_each_fetch_at_the_broker_for_long() {
    let s = scenario(2);
    s.produce(passing(2, 2));
    s.worker("a").start();
    s.wait_for_successes(2);
    let fetches = wait_for_long_fetches(&s);
    let (since, before) = (Instant::now(), fetches.hits());
    s.wait_for("more fetches", || (fetches.hits() > before + 4).then_some(()));
    assert!(since.elapsed() > Duration::from_secs(1), "{:?}", since.elapsed());
}

#[test]
fn a_commit_whose_connection_breaks_beside_long_fetches_is_repeated_without_a_rebalance() {
    for users_backoff in ["", "100"] {
        let s = scenario(1);
        let a = s.worker("a").set("kafka.retry.backoff.ms", users_backoff).start();
        a.wait_to_own(1);
        drop(wait_for_long_fetches(&s));
        let dropping = s.broker().inject(Fault::drop_reply(Api::OffsetCommit).times(1));
        s.produce(passing(1, 1));
        s.wait_for("the broken connection", || (dropping.hits() == 1).then_some(()));
        let is_committed = |status: &Status| status.partitions.iter().any(|it| it.committed == Some(1));
        let counts = a.wait_until("the commit", is_committed).counts;
        assert_eq!((counts.rebalances, counts.commits_failed), (1, 0));
    }
}

/// Returns what counts the fetches.
fn wait_for_long_fetches(s: &Scenario) -> FaultGuard {
    let fetches = s.broker().inject(Fault::delay(Api::Fetch, Duration::ZERO));
    // The short fetches that follow an assignment are fewer than this.
    s.wait_for("the first fetches", || (fetches.hits() > 45).then_some(()));
    fetches
}
