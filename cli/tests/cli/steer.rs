//! `pawl status`, `pause`, `resume`, `tune`, `park` and `completions`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use pawl::Status;
use pawl_tests::wait_for;
use serde_json::json;

use crate::service::{Service, column, produce, strict};
use crate::support::{Kafka, pawl};

const HOUR: Duration = Duration::from_hours(1);

fn has_committed(offset: i64) -> impl Fn(&Status) -> bool {
    move |status| status.partitions.first().is_some_and(|partition| partition.committed == Some(offset))
}

#[test]
fn status_names_the_record_that_holds_the_commit_back_and_park_lets_the_commit_pass() {
    let kafka = Kafka::start(1);
    produce(&kafka, "a=fine\nb=flaky \x1b[2J\nb=next\nc=fine");
    let service = Service::start(&kafka, |config| config.retry(5, HOUR, HOUR));
    service.wait_until("the failure", |status| status.counts.retried == 1 && has_committed(1)(status));
    let partition = &service.pawl("status --json").json()[0]["partitions"][0];
    assert_eq!((&partition["lag"], &partition["oldest"]["offset"]), (&json!(3), &json!(1)));
    let rows = service.pawl("status").rows();
    let is_its_row = |row: &String| row.starts_with("orders:0 active 1 4 3 orders:0:1 ");
    assert!(rows.iter().any(|row| is_its_row(row) && row.ends_with(r"s 1 flaky \u{1b}[2J")), "{rows:?}");

    for (record, message) in
        [("0:0", "has finished"), ("0:2", "not the first"), ("7:1", "no worker that answered")]
    {
        service.pawl(&format!("park orders:{record}")).fails(1, message);
    }
    let entry = &service.pawl("park orders:0:1 --json").json()[0];
    assert_eq!((&entry["state"], &entry["attempts"]), (&json!("exhausted"), &json!(1)));
    assert_eq!(entry["error"], "parked by an operator: flaky \x1b[2J");
    service.wait_until("the commit", has_committed(4));
    assert_eq!(service.till.succeeded(), ["fine", "fine", "next"]);
}

#[test]
fn parking_a_running_record_ends_only_its_call_and_holds_its_key() {
    let kafka = Kafka::start(1);
    produce(&kafka, "a=hang\na=next\nb=hang too");
    let service = Service::start(&kafka, strict);
    wait_for("both calls", || (service.till.started().len() == 2).then_some(()));
    service.pawl("park orders:0:0").ok();
    service.wait_until("the commit", has_committed(2));
    let entries = service.pawl("dlq list --json").json();
    assert_eq!(
        (column(&entries, "state"), column(&entries, "attempts")),
        (json!(["exhausted", "held"]), json!([1, 0]))
    );
    assert_eq!((service.status().running, service.till.started().len()), (1, 2));

    service.till.mend();
    service.pawl("dlq replay --all").ok();
    assert!(service.till.succeeded().iter().filter(|value| *value != "hang too").eq(["hang", "next"]));
}

#[test]
fn the_lag_counts_records_that_the_worker_has_no_room_to_fetch() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, |config| config.max_buffered_bytes(1 << 20));
    let large = format!("a=hang{}\n", "x".repeat(100_000));
    for end in [200, 400] {
        produce(&kafka, large.repeat(200));
        wait_for("the call", || service.till.started().pop());
        assert_eq!(service.pawl("status --json").json()[0]["lag"], end);
    }
}

#[test]
fn a_worker_is_paused_and_tuned_with_no_rebalance() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, |config| config);
    let rebalances = service.status().counts.rebalances;
    service.pawl("pause").ok();
    produce(&kafka, "a=hang\nb=hang\nc=hang");
    service.wait_until("the records", |status| status.buffered_records == 3);
    assert!(
        service.till.started().is_empty() && service.pawl("status").ok().contains("Condition     paused: ")
    );

    let tuned = service.pawl("tune --concurrency 2 --rate 500").ok();
    assert!(tuned.starts_with("Concurrency 2, at most 500 records a second"), "{tuned}");
    service.pawl("tune --concurrency 9 --rate 0").fails(2, "rate_limit");
    let status = &service.pawl("tune --rate none --json").json()[0];
    assert_eq!((&status["concurrency"], &status["rate_limit"]), (&json!(2), &json!(null)));
    service.pawl("resume").ok();
    service.wait_until("two calls", |status| status.running == 2);
    assert_eq!(service.status().counts.rebalances, rebalances);
}

#[test]
fn watching_goes_on_until_its_reader_has_gone() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, |config| config);
    let mut watch = service.command("status --watch --json").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(watch.stdout.take().unwrap()).lines().take(2).count(), 2);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = pawl(&["completions", shell]).ok();
        assert!(script.contains("discard") && script.contains("token-file"), "{shell}");
    }
}
