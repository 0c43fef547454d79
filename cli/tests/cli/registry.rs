//! Records in Schema Registry's framing, with a stand-in for the registry.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use pawl::config::RegistrySettings;
use pawl::registry::Registry;
use pawl::{Failure, Record};
use pawl_tests::wait_for;
use serde_json::{Value, json};

use crate::forwarder::{Endpoint, Post, Site};

const ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}"#;
const GUID: &str = "00000000-0000-0000-0000-000000000007";
const SHOP: &str = r#"syntax = "proto3"; import "money.proto"; import "confluent/meta.proto";
    message Other {} message Shop { message Order { Money total = 1 [(confluent.field_meta) = { doc: "gross" }]; } }"#;

/// While `trouble` is not 0, it answers with that status.
fn registry(trouble: Arc<AtomicU16>) -> Endpoint {
    Endpoint::start(move |request| {
        let reference = json!({"name": "money.proto", "subject": "shop/money", "version": 2});
        let answer = match request.target.trim_start_matches("GET /orders/") {
            "schemas/ids/1" | "schemas/ids/4" | "subjects/orders-value/versions/latest" => {
                json!({"id": 1, "schema": ORDER})
            }
            "schemas/ids/2" => json!({"schemaType": "PROTOBUF", "schema": SHOP, "references": [reference]}),
            "schemas/ids/3" => json!({"schemaType": "JSON", "schema": "{}"}),
            "schemas/ids/5" => json!({"schemaType": "PROTOBUF", "schema": "message A {".repeat(50_000)}),
            // It has been deleted softly, as old versions are.
            "subjects/shop%2Fmoney/versions/2?deleted=true" => {
                json!({"schema": "syntax = 'proto3'; message Money { int64 whole_cents = 1; }"})
            }
            path if path.ends_with(GUID) => json!({"schema": ORDER}),
            "subjects" => json!([]),
            path if path.contains("guids") => return (StatusCode::NOT_FOUND, String::new()),
            _ => return (StatusCode::NOT_FOUND, json!({"error_code": 40403}).to_string()),
        };
        (StatusCode::from_u16(trouble.load(Ordering::Relaxed)).unwrap_or(StatusCode::OK), answer.to_string())
    })
}

fn site(registry: &Endpoint, settings: &str) -> Site {
    Site::new(&format!(
        "forward.decode = 'registry'\nregistry = {{ url = '{}', token = 't' }}\n{settings}",
        registry.url()
    ))
}

fn framed(id: u8, data: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, id], data].concat()
}

impl Site {
    fn produce_bytes(&self, values: &[Vec<u8>]) {
        let line = |value| format!("{}\n", json!({ "value_base64": BASE64_STANDARD.encode(value) }));
        self.kafka.pipe(String::from_iter(values.iter().map(line)), "produce orders --json").ok();
    }
}

#[tokio::test]
async fn keys_and_values_of_each_format_decode_and_a_schema_is_fetched_once() {
    #[derive(prost::Message)]
    struct Order {
        #[prost(message, tag = 1)]
        total: Option<i64>,
    }
    let server = tokio::task::spawn_blocking(|| registry(Arc::default())).await.unwrap();
    let registry = Registry::new(&RegistrySettings::new(server.url())).unwrap();
    let record = |value: &[u8]| Record::builder("orders").value(value);
    let guid = [&[1][..], &7_u128.to_be_bytes()].concat();
    let protobuf = record(&framed(2, &[4, 2, 0, 0x0a, 2, 8, 5])).key(framed(3, b"[7]")).build();

    let many = futures_util::future::join_all((0..100).map(|_| registry.value::<Value>(&protobuf))).await;
    assert!(many.into_iter().all(|value| value.unwrap() == Some(json!({"total": {"whole_cents": 5}}))));
    assert_eq!(server.posts().len(), 2);
    assert_eq!(registry.protobuf().value::<Order>(&protobuf).await.unwrap().unwrap().total, Some(5));
    assert_eq!(registry.key(&protobuf).await.unwrap(), Some([7]));
    for avro in [
        record(&framed(1, &[10])),
        record(&[&guid[..], &[10]].concat()),
        record(&[10]).header("__value_schema_id", &guid),
    ] {
        assert_eq!(registry.value(&avro.build()).await.unwrap(), Some(json!({"cents": 5})));
    }
    assert!(registry.value::<Value>(&Record::builder("orders").build()).await.unwrap().is_none());

    for (value, is_permanent, cause) in [
        (b"{}".to_vec(), true, "names no schema"),
        (vec![0, 0xff, 0, 0, 0], true, "names no schema"),
        (framed(1, &[]), true, "in `cents`, the data is cut short"),
        (framed(2, &[0xfe, 0xff, 0xff, 0x7f]), true, "indexes are damaged"),
        (framed(2, &[2, 8]), true, "no message at its indexes"),
        (framed(5, &[0]), false, "levels deep"),
        (framed(9, &[]), false, "the registry has no schema 9"),
        ([&[1][..], &[9; 16]].concat(), false, "the registry has no schema 09090909"),
    ] {
        let failure = Failure::from(registry.value::<Value>(&record(&value).build()).await.unwrap_err());
        assert!(failure.is_permanent() == is_permanent && failure.to_string().contains(cause), "{failure:?}");
    }
    tokio::task::spawn_blocking(|| drop(server)).await.unwrap();
}

#[test]
fn a_registry_in_trouble_parks_nothing_even_while_other_records_succeed() {
    let trouble = Arc::new(AtomicU16::new(0));
    let (registry, endpoint) = (registry(trouble.clone()), Endpoint::start(|_| ()));
    let site = site(&registry, "retry.attempts = 1");
    site.produce_bytes(&[framed(1, &[2])]);
    let worker = site.forward(&endpoint);
    site.wait_for_commit(1);
    for status in [401, 404, 429, 503] {
        trouble.store(status, Ordering::Relaxed);
        let (asked, posted) = (registry.posts().len(), endpoint.posts().len());
        site.produce_bytes(&[framed(4, &[4]), framed(1, &[2])]);
        wait_for("two tries", || {
            (registry.posts().len() > asked + 1 && endpoint.posts().len() > posted).then_some(())
        });
    }
    assert!(site.entries().is_empty() && site.committed() == 1);
    trouble.store(0, Ordering::Relaxed);
    site.wait_for_commit(9);
    assert!(worker.stop().contains("the schema registry answered 401; check"));
    let last = endpoint.posts().pop().unwrap();
    assert_eq!((last.text(), last.header("content-type")), (r#"{"cents":2}"#, Some("application/json")));
    assert_eq!((site.entries().len(), registry.posts()[0].header("authorization")), (0, Some("Bearer t")));
}

#[test]
fn a_dead_letter_is_shown_and_corrected_as_json_by_the_worker_or_by_the_command() {
    let registry = registry(Arc::default());
    let endpoint =
        Endpoint::start(
            |post| if post.text().contains('-') { StatusCode::BAD_REQUEST } else { StatusCode::OK },
        );
    let site = site(&registry, "");
    site.produce_bytes(&[
        framed(1, &[9]),
        framed(2, &[4, 2, 0, 0x0a, 11, 8, 255, 255, 255, 255, 255, 255, 255, 255, 255, 1]),
        b"junk".to_vec(),
    ]);
    let worker = site.forward(&endpoint);
    site.wait_for_commit(3);
    let ids = Vec::from_iter(site.entries().iter().map(|entry| entry["id"].as_str().unwrap().to_owned()));
    let correct =
        |index: usize, json| site.pawl(&["dlq", "replay", &ids[index], "--from-json", "--value", json]);

    assert!(site.pawl(&["dlq", "show", &ids[0]]).ok().contains(r#""cents": -5"#));
    correct(0, r#"{"cents": "five"}"#).fails(2, "in `cents`, the value is no Long");
    correct(0, r#"{"cents": 9007199254740993}"#).ok();
    correct(2, r#"{"cents": 3}"#).ok();
    worker.stop();

    correct(1, "{}").fails(2, "--config FILE or PAWL_REGISTRY__URL");
    let config = site.path("worker.toml");
    let config = ["--config", config.to_str().unwrap()];
    site.pawl(
        &[
            &["dlq", "replay", &ids[1], "--from-json", "--value", r#"{"total": {"whole_cents": 1}}"#],
            &config[..],
        ]
        .concat(),
    )
    .ok();
    let decoded =
        &site.pawl(&[&["dlq", "show", "--all", "--json"], &config[..]].concat()).json()[0]["decoded"];
    assert_eq!(
        [&decoded["value"], &decoded["correction"]],
        [-1, 1].map(|cents| json!({"total": {"whole_cents": cents}})).each_ref()
    );
    let posts = endpoint.posts();
    assert_eq!([posts[2].text(), posts[3].text()], [r#"{"cents":9007199254740993}"#, r#"{"cents":3}"#]);
}

#[test]
fn consume_shows_what_decodes_as_json_and_keeps_the_bytes_of_all() {
    let server = registry(Arc::default());
    let site = site(&server, "");
    site.produce_bytes(&[framed(1, &[4]), framed(9, &[4]), b"plain".into()]);
    let consume = |options: &str| {
        site.kafka.pawl(&format!("consume orders {options}--config {}", site.path("worker.toml").display()))
    };
    assert!(consume("").rows()[0].ends_with(r#"{"cents":2}"#));
    let records = consume("--json ").json();
    assert_eq!(
        (&records[0]["decoded_value"], &records[0]["value"]),
        (&json!({"cents": 2}), &json!("\0\0\0\0\u{1}\u{4}"))
    );
    assert!(
        records[1]["decode_error"].is_string() && records[2].get("decode_error").is_none(),
        "{records:?}"
    );
}

#[test]
fn a_json_value_keeps_every_digit_when_it_is_posted_shown_and_corrected() {
    let (registry, endpoint) = (registry(Arc::default()), Endpoint::refusing());
    let site = site(&registry, "");
    let (written, corrected) = ("{\n\t\"sum\": 12345678901234567.89\n}", "[0.10000000000000000001]");
    site.produce_bytes(&[framed(3, written.as_bytes())]);
    let _worker = site.forward(&endpoint);
    site.wait_for_commit(1);
    let id = site.entries()[0]["id"].as_str().unwrap().to_owned();
    site.pawl(&["dlq", "replay", &id, "--from-json", "--value", corrected, "--no-wait"]).ok();
    wait_for("the replay", || (endpoint.posts().len() == 2).then_some(()));
    assert_eq!(Vec::from_iter(endpoint.posts().iter().map(Post::text)), [written, corrected]);

    let consume = format!("consume orders --json --config {}", site.path("worker.toml").display());
    for shown in [site.pawl(&["dlq", "show", &id, "--json"]), site.kafka.pawl(&consume)] {
        assert!(shown.stdout.contains(r#"value":{"sum": 12345678901234567.89}"#), "{shown:?}");
        assert_eq!(shown.json().len(), 1);
    }
}
