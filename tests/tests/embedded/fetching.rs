//! How a worker fetches from a broker that is far away, or has nothing to send.

use std::time::{Duration, Instant};

use pawl_broker::{Api, Fault};
use pawl_tests::{Act, Input, Kafka, Scenario};

use crate::scenarios::{passing, scenario};

#[test]
fn every_partition_is_served_though_its_batches_are_too_large_for_a_fetch() {
    const PARTITIONS: usize = 60;
    const BATCHES: usize = 12;
    let (kafka, proxy) = Kafka::proxied();
    let s = Scenario::new(kafka, PARTITIONS);
    let mut padding = vec![0; 64 << 10];
    fastrand::fill(&mut padding);
    for _ in 0..BATCHES {
        s.produce(
            (0..PARTITIONS).map(|partition| Input::new(Act::Pass).partition(partition).padding(&padding)),
        );
    }
    s.set("kafka.max.partition.fetch.bytes", 8 << 10).set("max_buffered_bytes", "64KiB");
    proxy.delay(Duration::from_millis(100));
    s.worker("a").start();

    // A fetch brings one batch, so all can have had one after 60 fetches.
    for partition in 0..PARTITIONS {
        s.wait_for("a call", || {
            (!s.calls(partition).is_empty() || s.successes() > 4 * PARTITIONS).then_some(())
        });
        assert!(
            !s.calls(partition).is_empty(),
            "partition {partition} has waited while others had four turns"
        );
    }
    proxy.delay(Duration::ZERO);
}

#[test]
fn an_idle_worker_leaves_each_fetch_at_the_broker_for_long() {
    let s = scenario(2);
    s.produce(passing(2, 2));
    s.worker("a").start();
    s.wait_for_successes(2);
    let fetches = s.broker().inject(Fault::delay(Api::Fetch, Duration::ZERO));
    // The short fetches that follow an assignment are fewer than this.
    s.wait_for("the first fetches", || (fetches.hits() > 45).then_some(()));
    let (since, before) = (Instant::now(), fetches.hits());
    s.wait_for("more fetches", || (fetches.hits() > before + 4).then_some(()));
    assert!(since.elapsed() > Duration::from_secs(1), "{:?}", since.elapsed());
}
