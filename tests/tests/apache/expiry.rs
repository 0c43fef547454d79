//! Apache Kafka lets the commits of a group expire. A minute is the shortest time that it can be told to keep them.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pawl::admin::{Position, Reset};
use pawl_tests::apache::Cluster;
use pawl_tests::{Kafka, Scenario, Worker};

use crate::scenarios::passing;

/// The cases share a cluster, and their minute.
#[test]
fn commits_that_expire_cost_no_record_and_repeat_none() {
    let options = ["--set=offsets.retention.minutes=1", "--set=offsets.retention.check.interval.ms=500"];
    let kafka = Kafka::Cluster(Arc::new(Cluster::start(&options)));
    thread::scope(|scope| {
        scope.spawn(|| stay_away_until_the_commits_expire(&Scenario::new(kafka.clone(), 1)));
        for start in ["latest", "earliest"] {
            let s = Scenario::new(kafka.clone(), 1);
            scope.spawn(move || idle_and_restart_on_a_new_disk(s.set("start", start)));
        }
    });
}

fn stay_away_until_the_commits_expire(s: &Scenario) {
    handle_five(s.set("start", "latest")).stop();
    s.produce(passing(5, 1));
    wait_to_expire(s, s.group());
    s.worker("a").start();
    s.wait_for_successes(10);
}

/// Under this protocol a commit's age counts from when it was made, and not from when the group became empty.
fn idle_and_restart_on_a_new_disk(s: &Scenario) {
    s.set("kafka.group.protocol", "consumer");
    s.set("kafka.session.timeout.ms", "").set("kafka.heartbeat.interval.ms", "");
    let a = handle_five(s);
    // The witness's commit is younger than the last progress, so by its expiry that would have expired too.
    wait_to_expire(s, &commit_for_a_witness(s));
    a.stop();
    s.produce(passing(2, 1));
    // Kafka has looked for expired commits many times over when this is done.
    let idle = Instant::now();
    s.wait_for("Kafka's checks", || (idle.elapsed() > Duration::from_secs(4)).then_some(()));
    s.worker("b").start();
    s.wait_for_successes(7);
}

fn handle_five(s: &Scenario) -> Worker {
    let worker = s.worker("a").start();
    worker.wait_to_own(1);
    s.produce(passing(5, 1));
    s.wait_for_the_end();
    worker
}

fn commit_for_a_witness(s: &Scenario) -> String {
    let witness = format!("{}-witness", s.group());
    let reset = Reset::to(Position::Latest).topics([s.topic()]).create_group(true);
    let plan = s.block_on(s.admin().plan_reset(&witness, &reset)).unwrap();
    s.block_on(s.admin().apply_reset(&plan)).unwrap();
    witness
}

fn wait_to_expire(s: &Scenario, group: &str) {
    let has_commits = || {
        let described = s.block_on(s.admin().describe_group(group));
        described.is_ok_and(|group| group.partitions.iter().any(|partition| partition.committed.is_some()))
    };
    let what = format!("the commits of {group} to expire");
    pawl_waiting::wait_within(Duration::from_mins(3), &what, || (!has_commits()).then_some(()));
}
