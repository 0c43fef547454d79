//! `dead_letters.publish_to`, and `pawl dlq import --from-topic`.

use pawl_broker::{Api, ErrorCode, Fault};
use pawl_tests::wait_for;
use rdkafka::Message;
use rdkafka::message::Headers;

use crate::forwarder::{Endpoint, Site};
use crate::support::Outcome;

const RECORDS: &str = r#"{"key_base64": "/w==", "value_base64": "AP8=", "headers": [["a", "1"], ["a", null]], "timestamp": 1700000000000}
    {"value": null}"#;

fn site(settings: &str) -> Site {
    let site = Site::new(&format!("dead_letters.publish_to = 'dlt'\n{settings}"));
    site.kafka.broker.create_topic("dlt", 1).unwrap();
    site
}

impl Site {
    fn wait_to_publish(&self, records: i64) {
        wait_for("the published records", || {
            (self.kafka.broker.end_offset("dlt", 0).unwrap() >= records).then_some(())
        });
    }

    fn import(&self, options: &[&str]) -> Outcome {
        self.pawl(
            &[
                &["dlq", "import", "--from-topic", "dlt", "--brokers", &self.kafka.broker.bootstrap()],
                options,
            ]
            .concat(),
        )
    }
}

#[test]
fn a_record_is_published_byte_for_byte_once_and_stays() {
    let (site, endpoint) = (site(""), Endpoint::refusing());
    site.kafka.pipe(RECORDS, "produce orders --json").ok();
    let worker = site.forward(&endpoint);
    site.wait_for_commit(2);
    wait_for("the marks", || {
        site.entries().iter().all(|entry| entry["published_at"].is_string()).then_some(())
    });
    worker.stop();
    let worker = site.forward(&endpoint);
    site.produce("third");
    site.wait_to_publish(3);
    worker.stop();

    let published = site.kafka.records_of("dlt", 0);
    assert_eq!(published.len(), 3);
    let first = published.iter().find(|record| record.key() == Some(b"\xff")).unwrap();
    let headers = Vec::from_iter(first.headers().unwrap().iter().map(|header| (header.key, header.value)));
    let expected: [(_, Option<&[u8]>); 6] = [
        ("a", Some(b"1")),
        ("a", None),
        ("kafka_dlt-original-topic", Some(b"orders")),
        ("kafka_dlt-original-partition", Some(&[0; 4])),
        ("kafka_dlt-original-offset", Some(&[0; 8])),
        ("kafka_dlt-original-timestamp", Some(&1_700_000_000_000_i64.to_be_bytes())),
    ];
    assert_eq!((first.payload(), &headers[..6]), (Some(&b"\0\xff"[..]), &expected[..]));
    assert!(published.iter().any(|record| record.payload().is_none()));
}

#[test]
fn what_leaves_for_the_topic_comes_back_as_it_was_and_only_once() {
    for dialect in ["spring", "connect"] {
        let (endpoint, webhook) = (Endpoint::refusing(), Endpoint::start(|_| ()));
        let site = site(&format!(
            "dead_letters.publish_headers = '{dialect}'\ndead_letters.publish_removes = true\nnotify.url = '{}'",
            webhook.url()
        ));
        site.kafka.pipe(RECORDS, "produce orders --json").ok();
        let _worker = site.forward(&endpoint);
        site.wait_to_publish(2);
        wait_for("an empty store", || site.entries().is_empty().then_some(()));
        wait_for("the notice", || webhook.posts().pop());

        assert_eq!(site.import(&[]).ok(), "Imported 2 dead letters.\n");
        let letters = site.pawl(&["dlq", "show", "--all", "--json"]).json();
        let key_of = |offset| {
            endpoint.posts().into_iter().find(|post| post.header("pawl-offset") == Some(offset)).unwrap()
        };
        assert_eq!(letters[0]["id"], key_of("0").header("idempotency-key").unwrap());
        assert_eq!(
            letters[0]["headers"].to_string(),
            r#"[{"name":"a","value":"1"},{"name":"a","value":null}]"#
        );
        assert_eq!(
            (&letters[1]["error"], &letters[1]["value"]),
            (&"the endpoint answered 422".into(), &().into())
        );

        // One fails again, which is news, and the other is dealt with.
        site.pawl(&["dlq", "discard", "--yes", letters[1]["id"].as_str().unwrap()]).ok();
        site.pawl(&["dlq", "replay", "--all", "--no-wait"]).ok();
        site.wait_to_publish(3);
        wait_for("an empty store", || site.entries().is_empty().then_some(()));
        assert_eq!(site.import(&["--json"]).ok(), "{\"imported\":1,\"present\":2}\n");
    }
}

#[test]
fn neither_an_outage_nor_a_record_that_is_too_large_keeps_the_others_from_the_topic() {
    let (site, endpoint) = (
        Site::new("dead_letters.publish_to = 'dlt'\ndead_letters.publish_removes = true"),
        Endpoint::refusing(),
    );
    site.kafka.pawl("topic create dlt --partitions 1 --set max.message.bytes=50000").ok();
    site.produce(format!("{}\nsecond\nthird", "x".repeat(60_000)));
    let refusals = site.kafka.broker.inject(Fault::fail(Api::Produce, ErrorCode::TopicAuthorizationFailed));
    let worker = site.forward(&endpoint);
    worker.wait_to_log("was not published");
    site.wait_for_commit(3);
    assert_eq!(site.entries().len(), 3);
    drop(refusals);
    wait_for("the small records to leave", || (site.entries().len() == 1).then_some(()));
    assert_eq!((site.entries()[0]["offset"].as_i64(), site.kafka.records_of("dlt", 0).len()), (Some(0), 2));
}

#[test]
fn an_entry_that_an_import_found_in_the_store_does_not_leave_it_for_the_topic() {
    let (site, endpoint) = (site("dead_letters.publish_removes = true"), Endpoint::refusing());
    site.produce("order");
    let lost_answers = site.kafka.broker.inject(Fault::drop_reply(Api::Produce));
    let _worker = site.forward(&endpoint);
    site.wait_to_publish(1);
    assert!(site.import(&[]).ok().contains("already there"));
    drop(lost_answers);
    wait_for("the mark", || {
        site.entries().iter().all(|entry| entry["published_at"].is_string()).then_some(())
    });
    assert_eq!(site.entries().len(), 1);
}

#[test]
fn a_missing_topic_is_refused_at_the_start() {
    let site = Site::new("dead_letters.publish_to = 'dlt'");
    Outcome::of(&mut site.command("http://127.0.0.1:1"), b"").fails(1, "check dead_letters.publish_to");
}

#[test]
fn an_import_takes_one_groups_records_and_tells_of_strays() {
    let site = site("");
    site.forward(&Endpoint::refusing()).wait_to_log("starting;");
    let line = |group: &str, offset: u8| {
        let origin = format!(
            r#""__connect.errors.topic": "orders", "__connect.errors.partition": "0", "__connect.errors.offset": "{offset}""#
        );
        format!(r#"{{"value": "v", "headers": {{{origin}, "__connect.errors.connector.name": "{group}"}}}}"#)
    };
    site.kafka.pipe(format!("{}\n{{\"value\": \"stray\"}}", line("billing", 5)), "produce dlt --json").ok();
    site.import(&[]).fails(1, "left out 1 record of the topic, such as dlt:0:1: its headers do not say");
    site.kafka.pipe(line("shipping", 6), "produce dlt --json").ok();
    site.import(&[]).fails(1, "both billing and shipping; choose one");
    site.import(&["--group", "shiping"])
        .fails(1, "none of the topic's 3 records failed in the group shiping");
    site.import(&["--group", "shipping"]).ok();
    assert_eq!(Vec::from_iter(site.entries().iter().map(|entry| entry["offset"].clone())), [5, 6]);
}

#[test]
fn what_a_fleet_had_at_one_import_does_not_come_back_at_the_next() {
    let (site, endpoint) = (site("http = { listen = '127.0.0.1:0', token = 't' }"), Endpoint::refusing());
    site.produce("order");
    let worker = site.forward(&endpoint);
    site.wait_to_publish(1);
    let url = worker.log().split_once("url=").unwrap().1.split_whitespace().next().unwrap().to_owned();
    std::fs::write(site.path("token"), "t").unwrap();
    let import =
        format!("dlq import --from-topic dlt --worker {url} --token-file {}", site.path("token").display());
    site.kafka.pawl(&import).ok();
    site.pawl(&["dlq", "discard", "--all", "--yes"]).ok();
    site.kafka.pawl(&import).ok();
    assert_eq!(site.entries().len(), 0);
}
