//! Filters that look into the records, and other groupings than by error.

use serde_json::json;

use super::parked;
use crate::service::{Service, column, strict};
use crate::support::Kafka;

fn with_headers() -> (Kafka, Service) {
    let kafka = Kafka::start(1);
    for (options, key) in [
        ("--header tenant=acme --header region=eu", "acme/1"),
        ("--header tenant=other --header tenant=acme", "acme/2"),
        ("--header tenant=a=b", "\0\u{1}z"),
        ("--header Tenant=acme", "bolt/1"),
    ] {
        kafka.pipe(format!("{key}=bad"), &format!("produce orders --key-separator = {options}")).ok();
    }
    let service = Service::start(&kafka, strict);
    service.wait_for_entries(4);
    (kafka, service)
}

#[track_caller]
fn assert_refused(service: &Service, line: &str, mend: &str) {
    let outcome = service.pawl(line);
    assert!(outcome.code == Some(2) && outcome.stderr.contains(mend), "{outcome:?}");
}

#[test]
fn headers_and_key_prefixes_choose_entries_and_keys_may_be_binary() {
    let (_kafka, service) = with_headers();
    for (filter, offsets) in [
        ("--header tenant=acme", json!([0, 1])),
        ("--header tenant=acme --header region=eu", json!([0])),
        ("--header tenant=other", json!([])),
        ("--header tenant=a=b", json!([2])),
        ("--key-prefix acme/", json!([0, 1])),
        ("--key-prefix acme/ --header region=eu", json!([0])),
        ("--key-prefix 0001 --key-format hex", json!([2])),
        ("--key 00017A --key-format HEX", json!([2])),
        ("--key AAF6 --key-format base64", json!([2])),
    ] {
        let listed = service.pawl(&format!("dlq list --json {filter}")).json();
        assert_eq!(column(&listed, "offset"), offsets, "{filter}");
        assert_eq!(
            service.pawl(&format!("dlq stats --json {filter}")).json()[0]["total"],
            listed.len(),
            "{filter}"
        );
    }
    for (filter, mend) in [
        ("--header tenant", "NAME=VALUE"),
        ("--header a=1 --header a=2", "give it once"),
        ("--key 0g --key-format hex", "two digits for each byte"),
    ] {
        assert_refused(&service, &format!("dlq list {filter}"), mend);
    }
}

#[test]
fn stats_group_by_a_topic_or_a_header() {
    let (_kafka, service) = with_headers();
    let rows = service.pawl("dlq stats --by header:tenant").rows();
    assert_eq!(
        rows[..4],
        ["ENTRIES WAITING HELD EXHAUSTED VALUE", "2 0 0 2 acme", "1 0 0 1 -", "1 0 0 1 a=b"]
    );
    for (filter, total) in [("--all", 4), ("--key-prefix acme", 2)] {
        let stats = service.pawl(&format!("dlq stats --json --by topic {filter}")).json();
        let group = &stats[0]["groups"][0];
        assert_eq!((&group["value"], &group["exhausted"]), (&json!("orders"), &json!(total)));
    }
    assert_refused(&service, "dlq stats --by colour", "header:NAME");
}

#[test]
fn discarding_what_is_superseded_keeps_the_newest_record_of_each_key() {
    let (_kafka, service) = parked("a=bad 1\nb=bad 1\na=2\nb=2\na=3\na=4\nc=bad 1", 7);
    service.pawl("dlq discard --superseded --state held --yes").ok();
    assert_eq!(column(&service.pawl("dlq list --json").json(), "offset"), json!([0, 1, 3, 5, 6]));

    service.pawl("dlq discard --superseded --key a --yes").ok();
    service.wait_for_entries(3);
    assert_eq!(service.till.succeeded(), ["4"]);
}
