use std::time::Duration;

use pawl_tests::wait_for;
use rdkafka::consumer::Consumer;
use serde_json::json;

use crate::support::Kafka;

/// Partition 0 has a record for each of the first ten days of March 2026, and `billing` has finished four.
fn with_a_stopped_group() -> Kafka {
    let kafka = Kafka::start(2);
    let day =
        |day| format!("{}\n", json!({ "value": day, "timestamp": format!("2026-03-{day:02}T00:00:00Z") }));
    kafka.pipe(String::from_iter((1..=10).map(day)), "produce orders --json --partition 0").ok();
    kafka.pawl("group reset billing --create --topic orders --partition 0 --to-offset 4 --execute").ok();
    kafka
}

fn committed(kafka: &Kafka) -> Option<i64> {
    kafka.broker.committed("billing", "orders", 0).map(|commit| commit.offset)
}

#[test]
fn describe_shows_the_lag_of_each_partition() {
    let kafka = with_a_stopped_group();
    assert_eq!(kafka.pawl("group list").rows(), ["GROUP STATE", "billing empty"]);
    let rows = kafka.pawl("group describe billing").rows();
    assert_eq!(rows[0], "Group billing, empty, 0 members, lag 6");
    assert_eq!(rows[3..], ["orders 0 4 10 6 -", "orders 1 - 0 - -"]);
    let group = kafka.pawl("group describe billing --json").json().remove(0);
    assert_eq!((&group["lag"], &group["partitions"][0]["committed"]), (&json!(6), &json!(4)));
}

#[test]
fn reset_is_a_dry_run_unless_told_to_execute() {
    let kafka = with_a_stopped_group();
    let rows = kafka.pawl("group reset billing --to-latest").rows();
    assert_eq!((rows[1].as_str(), committed(&kafka)), ("orders 0 4 10 skips 6", Some(4)));
    assert!(rows.last().unwrap().contains("dry run"));

    kafka.pawl("group reset billing --to-latest --execute").ok();
    assert_eq!(committed(&kafka), Some(10));
}

#[test]
fn reset_finds_each_kind_of_position_and_stays_inside_the_partition() {
    let kafka = with_a_stopped_group();
    kafka.broker.delete_records("orders", 0, 2).unwrap();
    for (target, offset) in [
        ("--to-earliest", 2),
        ("--to-offset 7", 7),
        ("--to-offset 0", 2),
        ("--to-offset 99", 10),
        ("--shift 3", 7),
        ("--shift -1", 3),
        ("--shift -9223372036854775808", 2),
        ("--shift 9223372036854775807", 10),
        ("--to-time 2026-03-06T00:00Z", 5),
        ("--to-time 2026-03-06T00:00-01:00", 6),
        ("--to-time 2999-01-01T00:00Z", 10),
        ("--to-time 1900-01-01T00:00Z", 2),
        ("--to-time 36500d", 2),
    ] {
        let moves =
            kafka.pawl(&format!("group reset billing --topic orders --partition 0 --json {target}")).json();
        let expected =
            json!({ "topic": "orders", "partition": 0, "from": 4, "to": offset, "executed": false });
        assert_eq!(moves, [expected], "{target}");
    }
}

#[test]
fn each_mistake_gets_one_plain_line_and_changes_nothing() {
    let kafka = with_a_stopped_group();
    for (line, code, message) in [
        ("group describe biling", 1, "the group biling: it does not exist"),
        ("group delete biling --yes", 1, "the group biling: it does not exist"),
        ("group reset biling --topic orders --to-latest --execute", 1, "the group biling: it does not exist"),
        ("group reset billing --topic order --to-latest --execute", 1, "the topic order: it does not exist"),
        ("group reset billing --topic orders --partition 0,2 --to-latest --execute", 1, "0 to 1, not 2"),
        ("group reset billing --shift 1 --execute", 1, "partition 1 of the topic orders has no commit"),
        ("group delete billing", 2, "add --yes"),
    ] {
        kafka.pawl(line).fails(code, message);
    }
    for target in ["--execute", "--to-latest --to-earliest", "--to-time 2026-03-06"] {
        assert_eq!(kafka.pawl(&format!("group reset billing {target}")).code, Some(2), "{target}");
    }
    assert_eq!(committed(&kafka), Some(4));
}

#[test]
fn a_group_with_members_can_be_neither_reset_nor_deleted() {
    let kafka = with_a_stopped_group();
    let consumer = kafka.consumer("billing");
    consumer.subscribe(&["orders"]).unwrap();
    wait_for("the member's first record", || consumer.poll(Duration::from_millis(50))).unwrap();

    let group = kafka.pawl("group describe billing --json").json().remove(0);
    assert_eq!(group["partitions"][1]["member"].as_str(), Some(group["members"][0]["id"].as_str().unwrap()));
    kafka.pawl("group reset billing --to-latest --execute").fails(1, "stop its workers first");
    kafka.pawl("group delete billing --yes").fails(1, "stop its workers first");
    assert_eq!(committed(&kafka), Some(4));

    drop(consumer);
    wait_for("the member to leave", || kafka.broker.members("billing").is_empty().then_some(()));
    kafka.pawl("group delete billing --yes").ok();
    assert_eq!(committed(&kafka), None);
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let kafka = Kafka::start(1);
    let name = "a\x1b[2J\u{9b}\u{202e}b";
    let reset = kafka.pawl(&format!("group reset {name} --create --topic orders --to-latest --execute")).ok();
    let shown = ["group list", "group list --json", &format!("group describe {name}")]
        .map(|line| kafka.pawl(line).ok());
    for text in shown.iter().chain([&reset]) {
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
    }
    assert_eq!(kafka.pawl("group list --json").json()[0]["name"], name);
}
