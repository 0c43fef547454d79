//! Every open connection swallows its bytes, as after a firewall has lost its state. New connections work.

use pawl_tests::{Act, Input, Kafka, Scenario};

use crate::scenarios::parked::{copy_topic, hopeless, wait_for_entries};

#[test]
fn with_default_settings_silent_connections_are_replaced_before_the_session_ends() {
    let (kafka, proxy) = Kafka::proxied();
    let s = Scenario::new(kafka, 2);
    s.set("dead_letters.topic", copy_topic(&s));
    for property in ["session.timeout.ms", "heartbeat.interval.ms", "reconnect.backoff.max.ms"] {
        s.set(&format!("kafka.{property}"), "");
    }
    s.produce(hopeless(2, 2));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    let rebalances = a.wait_to_own(2).counts.rebalances;

    proxy.silence();
    s.produce(hopeless(2, 2));
    s.wait_for_the_end();
    wait_for_entries(&a, 4);
    assert_eq!(a.wait_to_own(2).counts.rebalances, rebalances);
}

#[test]
fn a_worker_takes_over_a_partition_and_its_entries_after_its_connections_fell_silent() {
    let (kafka, proxy) = Kafka::proxied();
    let s = Scenario::new(kafka, 2);
    s.set("dead_letters.topic", copy_topic(&s)).produce(hopeless(4, 2));
    let [a, b] = ["a", "b"].map(|name| s.worker(name).spawn());
    for worker in [&a, &b] {
        worker.wait_to_own(1);
        wait_for_entries(worker, 2);
    }
    s.wait_for_the_end();

    a.disturb();
    proxy.silence();
    b.kill();
    s.produce(hopeless(4, 2));
    wait_for_entries(&a, 8);
}

#[test]
fn a_join_may_outlast_the_commits_that_time_out_behind_it() {
    let s = Scenario::new(Kafka::embedded(), 2);
    s.set("kafka.socket.timeout.ms", 2000).set("concurrency", 2);
    let a = s.worker("a").start();
    let dead = s.worker("dead").set("kafka.session.timeout.ms", 20_000).spawn();
    a.wait_to_own(1);
    dead.wait_to_own(1);
    dead.kill();

    // The group waits a whole session for the dead member, while `a` finishes records and commits them.
    let newcomer = s.worker("newcomer").start();
    s.produce((0..200).map(|n| Input::new(Act::Sleep(100)).partition(n % 2).key(n)));
    newcomer.wait_to_own(1);
    a.wait_to_log("raise socket.timeout.ms");
    s.wait_for_the_end();
    assert!((0..200).all(|serial| s.calls(serial).len() == 1));
}
