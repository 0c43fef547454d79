//! `pawl consume`, and the dumps that `pawl produce --json` loads.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::Kafka;

const RECORDS: &str = r#"
    {"key": "a", "value": "one\u001b[2J\n", "timestamp": "2026-03-01T09:00:00Z", "headers": [["h", "1"], ["h", null]]}
    {"key_base64": "/w==", "value_base64": "AP8=", "timestamp": "2026-03-01T10:00:00.5Z", "headers_base64": {"h": "/g=="}}
    {"key": "", "value": null, "timestamp": "2026-03-01T11:00:00Z"}
    {"value": {"n": 1.10}, "timestamp": "2026-03-01T12:00:00Z"}
"#;

fn filled() -> Kafka {
    let kafka = Kafka::start(1);
    kafka.pipe(RECORDS, "produce orders --json").ok();
    kafka
}

#[test]
fn each_record_is_one_line_that_cannot_steer_the_terminal_and_no_group_is_joined() {
    let kafka = filled();
    assert_eq!(
        kafka.pawl("consume orders").rows(),
        [
            r"orders:0:0 2026-03-01T09:00:00.000Z a one\u{1b}[2J\n [h: 1] [h: null]",
            "orders:0:1 2026-03-01T10:00:00.500Z base64 /w== base64 AP8= [h: base64 /g==]",
            "orders:0:2 2026-03-01T11:00:00.000Z (a tombstone)",
            r#"orders:0:3 2026-03-01T12:00:00.000Z - {"n": 1.10}"#,
        ]
    );
    assert_eq!(kafka.pawl("group list --json").ok(), "");
}

#[test]
fn offsets_times_and_a_limit_choose_the_records() {
    let kafka = filled();
    for (options, offsets) in [
        ("--from 1 --until 3", &[1, 2][..]),
        ("--from -1", &[3]),
        ("--from 2026-03-01T09:30Z --until 2026-03-01T11:00Z", &[1]),
        ("--from LATEST", &[]),
        ("--partition 0 --limit 2", &[0, 1]),
    ] {
        let records = kafka.pawl(&format!("consume orders --json {options}")).json();
        assert_eq!(
            Vec::from_iter(records.iter().map(|record| record["offset"].as_i64().unwrap())),
            offsets,
            "{options}"
        );
    }
    kafka.pawl("consume order").fails(1, "it does not exist");
    kafka.pawl("consume orders --partition 1").fails(1, "partition");
    assert_eq!(kafka.pawl("consume orders --from yesterday").code, Some(2));
}

#[test]
fn following_prints_new_records_as_they_come() {
    let kafka = filled();
    let mut following =
        kafka.command("consume orders --from -1 --follow --limit 2").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(following.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().starts_with("orders:0:3"));
    kafka.pipe("new", "produce orders").ok();
    assert!(lines.next().unwrap().unwrap().ends_with("new"));
    assert!(following.wait().unwrap().success());
}

#[test]
fn its_json_makes_the_same_records_again() {
    let (kafka, other) = (filled(), Kafka::start(1));
    other.pipe(kafka.pawl("consume orders --json").ok(), "produce orders --json").ok();
    assert_eq!(other.pawl("consume orders").ok(), kafka.pawl("consume orders").ok());
}

#[test]
fn a_dumped_record_of_the_time_0_loads() {
    let dump = r#"{"topic":"old","partition":0,"offset":4,"timestamp":"1970-01-01T00:00:00Z","value":"v"}"#;
    let kafka = Kafka::start(1);
    kafka.pipe(dump, "produce orders --json").ok();
    assert_eq!(kafka.pawl("consume orders --json").json()[0]["value"], "v");
}

#[test]
fn the_dumps_of_kcat_and_rpk_load_and_one_with_no_values_does_not() {
    let kafka = Kafka::start(1);
    let dumps = r#"{"topic":"old","partition":7,"offset":4,"tstype":"create","ts":1000,"broker":1,"headers":["a","1","b",null],"key":"k","payload":"v"}
{
  "topic": "old",
  "key": "gone",
  "headers": [
    {
      "key": "a",
      "value": "1"
    }
  ],
  "timestamp": 1772323200000,
  "partition": 0,
  "offset": 5
}
"#;
    kafka.pipe(dumps, "produce orders --json").fails(1, "--repartition");
    kafka.pipe(dumps, "produce orders --json --repartition").ok();
    assert_eq!(
        kafka.pawl("consume orders").rows(),
        [
            "orders:0:0 1970-01-01T00:00:01.000Z k v [a: 1] [b: null]",
            "orders:0:1 2026-03-01T00:00:00.000Z gone (a tombstone) [a: 1]"
        ]
    );
    let only_sizes = r#"{"topic":"old","value_size":3,"timestamp":1,"partition":0,"offset":0}"#;
    kafka.pipe(only_sizes, "produce orders --json").fails(1, "without --meta-only");
    kafka.pipe("{\n\"value\": 1", "produce orders --json").fails(1, "line 1: the object that begins here");
}
