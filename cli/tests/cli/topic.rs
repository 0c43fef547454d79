use serde_json::json;

use crate::support::{Kafka, Outcome, command, pawl, words};

#[test]
fn a_topic_is_created_listed_described_grown_and_deleted() {
    let kafka = Kafka::start(1);
    kafka.pawl("topic create audit --partitions 2 --set retention.ms=60000").ok();
    assert_eq!(kafka.pawl("topic list").rows(), ["TOPIC PARTITIONS REPLICATION", "audit 2 1", "orders 1 1"]);

    kafka.pipe("a\nb\nc", "produce audit --partition 1").ok();
    kafka.broker.delete_records("audit", 1, 1).unwrap();
    let described = kafka.pawl("topic describe audit --json").json().remove(0);
    let partition = &described["partitions"][1];
    assert_eq!((&partition["first"], &partition["end"]), (&json!(1), &json!(3)));
    assert_eq!(partition["replicas"], json!([partition["leader"]]));
    assert_eq!(described["settings"]["retention.ms"], "60000");
    let rows = kafka.pawl("topic describe audit").rows();
    assert!(rows[0].contains(described["id"].as_str().unwrap()) && rows[4].ends_with(" 1 3"), "{rows:?}");
    assert_eq!(rows[6..], ["SETTING VALUE", "retention.ms 60000"]);

    kafka.pawl("topic grow audit --partitions 5 --yes").ok();
    assert_eq!(kafka.pawl("topic list --json").json()[0]["partitions"], 5);
    kafka.pawl("topic delete audit --yes").ok();
    assert_eq!(kafka.pawl("topic list --json").json().len(), 1);
}

#[test]
fn growing_a_topic_warns_of_overtaking_even_if_it_does_not_ask() {
    let grown = Kafka::start(1).pawl("topic grow orders --partitions 2 --yes");
    assert!(grown.stderr.contains("overtake") && grown.stderr.contains("held"), "{grown:?}");
    grown.ok();
}

#[test]
fn each_mistake_gets_one_plain_line_and_changes_nothing() {
    let kafka = Kafka::start(2);
    for (line, code, message) in [
        ("topic create orders --partitions 1", 1, "cannot create the topic orders: it exists already"),
        ("topic create a/b --partitions 1", 2, "\"a/b\" is not a topic name"),
        ("topic create a --partitions 0", 2, "from 1 to 100000 partitions"),
        ("topic create a --partitions 1 --replication 3", 1, "cannot create the topic a: "),
        ("topic create a --partitions 1 --set retention.mss=1", 1, "retention.mss"),
        ("topic describe nothing", 1, "the topic nothing: it does not exist"),
        ("topic delete nothing --yes", 1, "the topic nothing: it does not exist"),
        ("topic delete orders", 2, "add --yes"),
        ("topic grow orders --partitions 3", 2, "add --yes"),
        ("topic grow orders --partitions 1 --yes", 1, "cannot add partitions to the topic orders: "),
    ] {
        kafka.pawl(line).fails(code, message);
    }
    kafka.pawl("topic create orders --partitions 1 --if-missing").ok();
    assert_eq!(kafka.pawl("topic list").rows()[1..], ["orders 2 1"]);
}

#[test]
fn the_cluster_comes_from_an_option_the_environment_or_a_file() {
    let (kafka, other) = (Kafka::start(1), Kafka::start(7));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("brokers = \"{}\"", kafka.broker.bootstrap())).unwrap();
    let list = format!("topic list --config {}", file.path().display());

    assert_eq!(pawl(&words(&list)).rows()[1], "orders 1 1");
    assert_eq!(other.pawl(&list).rows()[1], "orders 7 1");
    let mut in_environment = command(&words(&list));
    in_environment.env("PAWL_BROKERS", other.broker.bootstrap()).env("PAWL_SERVICE_PORT", "80");
    let outcome = Outcome::of(&mut in_environment, b"");
    assert!(outcome.stderr.contains("ignoring the variable PAWL_SERVICE_PORT"), "{outcome:?}");
    assert_eq!(outcome.rows()[1], "orders 7 1");

    pawl(&["topic", "list"]).fails(2, "--brokers HOST:PORT or --config FILE");
    std::fs::write(&file, "broker = \"x\"").unwrap();
    pawl(&words(&list)).fails(2, "line 1: unknown setting `broker`; did you mean `brokers`?");
}

#[test]
fn an_unreachable_broker_gets_one_plain_line() {
    let kafka = Kafka::start(1);
    kafka.broker.stop();
    kafka.pawl("topic list").fails(1, &format!("Kafka at {} is unreachable", kafka.broker.bootstrap()));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let kafka = Kafka::start(1);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = kafka.command("topic list").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
