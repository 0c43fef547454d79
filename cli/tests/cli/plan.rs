use std::process::Stdio;

use pawl_broker::{Api, ErrorCode, Fault};
use pawl_tests::wait_for;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Kafka, pawl, words};

fn plan(options: &str) -> Value {
    pawl(&words(&format!("plan --json {options}"))).json().remove(0)
}

fn assert_no_scratch_topic(kafka: &Kafka) {
    assert_eq!(kafka.pawl("topic list").rows()[1..], ["orders 1 1"]);
}

#[test]
fn the_slower_rate_decides_the_partitions() {
    for (rates, partitions) in [
        ("-t 100MB/s -p 10MB/s -c 20MB/s", 10),
        ("-t 100MB/s -p 20MB/s -c 30MB/s", 5),
        ("-t 100MB/s -p 50MB/s -c 30MB/s", 4),
        ("-t 1Gbit/s -p 5k/s -c 1GB/s --record-size 1KB", 25),
        ("-t 1.1/s -p 0.1/s -c 1/s", 11),
        ("-t 2M/day -p 1000 -c 1000", 1),
    ] {
        assert_eq!(plan(rates)["partitions"], partitions, "{rates}");
    }
}

#[test]
fn workers_memory_and_files_follow_from_the_partitions() {
    let options = "-t 100MB/s -p 10MB/s -c 20MB/s --record-size 2KB --handler-time 20ms --workers 4 --nodes 4 \
                   --retention 1h --segment-size 1GB --open-files 800";
    let figures = plan(options);
    for (name, figure) in [
        ("most_workers", 10),
        ("concurrency", 1000),
        ("concurrency_per_worker", 250),
        ("worker_fetch_bytes", 3 << 20),
        ("broker_replica_bytes", 8 << 20),
        ("segments_per_partition", 36),
        ("broker_open_files", 8 * 36 * 3),
    ] {
        assert_eq!(figures[name], json!(figure), "{name}");
    }
    let text = |options: &str| pawl(&words(&format!("plan {options}"))).ok();
    assert!(text(options).contains("would run out of open files"));
    assert!(!text(&options.replace("800", "864")).contains("would run out of open files"));
    assert!(
        text(&options.replace("--workers 4", "--workers 12"))
            .contains("2 of the 12 workers would get no partition")
    );
}

#[test]
fn figures_that_do_not_fit_together_are_refused() {
    for (options, message) in [
        ("-t 5k", "--measure"),
        ("-t 5k -p 1MB/s -c 1MB/s", "add --record-size"),
        ("-t 5MB/s -p 1MB/s -c 1MB/s --handler-time 1s", "add --record-size"),
        ("-t 5k -p 1k -c 1k --replication 3", "needs --nodes 3"),
    ] {
        pawl(&words(&format!("plan {options}"))).fails(2, message);
    }
    assert_eq!(pawl(&words("plan -t 5k -p 0 -c 1k")).code, Some(2));
}

#[test]
fn measuring_writes_and_reads_a_scratch_topic_and_removes_it() {
    let kafka = Kafka::start(1);
    let requests =
        [Api::Produce, Api::Fetch].map(|api| kafka.broker.inject(Fault::delay(api, Default::default())));
    let figures = kafka.pawl("plan -t 10GB/s --measure --json").json().remove(0);

    let needed = |rate: &str| (1e10 / figures[rate]["bytes"].as_f64().unwrap()).ceil();
    assert_eq!(figures["partitions"].as_f64(), Some(needed("produce_rate").max(needed("consume_rate"))));
    assert!(requests.iter().all(|requests| requests.hits() > 1));
    assert_no_scratch_topic(&kafka);
    assert_eq!(kafka.pawl("group list --json").ok(), "");
}

#[test]
fn the_scratch_topic_is_removed_after_a_failure_or_a_signal() {
    let kafka = Kafka::start(1);
    let refusal = kafka.broker.inject(Fault::fail(Api::Produce, ErrorCode::TopicAuthorizationFailed));
    assert_eq!(kafka.pawl("plan -t 5k --measure").code, Some(1));
    assert_no_scratch_topic(&kafka);
    drop(refusal);

    for signal in [Signal::INT, Signal::TERM] {
        let held = kafka.broker.inject(Fault::hold(Api::Produce));
        let mut child = kafka.command("plan -t 5k --measure").stderr(Stdio::null()).spawn().unwrap();
        wait_for("the first send", || (held.hits() > 0).then_some(()));
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(1));
        assert_no_scratch_topic(&kafka);
    }
}
