use std::process::Command;

use pawl_tests::apache::output_of;

use crate::support::Kafka;

#[test]
fn what_kcat_dumps_loads_as_the_same_records() {
    let (kafka, other) = (Kafka::start(1), Kafka::start(1));
    let records = r#"{"key": "é", "value": "a\n\"b\"", "headers": [["h", "1"], ["h", null]]}
        {"value": null}"#;
    kafka.pipe(records, "produce orders --json").ok();
    let dump = output_of(Command::new("kcat").args([
        "-C",
        "-e",
        "-J",
        "-t",
        "orders",
        "-b",
        &kafka.broker.bootstrap(),
    ]));
    other.pipe(dump, "produce orders --json").ok();
    assert_eq!(other.pawl("consume orders --json").ok(), kafka.pawl("consume orders --json").ok());
}
