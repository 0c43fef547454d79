//! This test counts what the whole process holds, so it has a process to itself.
#![cfg(target_os = "linux")]

use std::net::TcpStream;
use std::time::Duration;

use pawl_broker::{Broker, Config};

#[test]
fn brokers_that_come_and_go_leak_no_thread_and_no_descriptor() {
    let directory = tempfile::tempdir().unwrap();
    let come_and_go = |round| {
        let config = Config::default().cleanup_interval(Duration::ZERO);
        let broker =
            Broker::start(if round % 10 == 0 { config.data_dir(directory.path()) } else { config }).unwrap();
        broker.create_topic(&format!("topic-{round}"), 1).unwrap();
        let _open = TcpStream::connect(broker.address()).unwrap();
        broker.restart().unwrap();
    };
    let count = |what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count();

    let threads = count("task");
    // tokio opens its one signal pipe with the first runtime, and keeps it.
    come_and_go(0);
    let descriptors = count("fd");
    (1..=200).for_each(come_and_go);

    assert_eq!(count("fd"), descriptors);
    // A thread that has been joined is still listed for a moment.
    pawl_waiting::wait_for("its threads to end", || (count("task") == threads).then_some(()));
}
