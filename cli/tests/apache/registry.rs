//! A real registry, Apicurio, and records from Confluent's Python serializers.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use pawl_tests::apache::output_of;
use pawl_tests::{Host, Proxy, wait_for};
use serde_json::{Value, json};

use crate::forwarder::{Endpoint, Site};

const BASE: &str = "apis/ccompat/v6";
const OUTAGE: Duration = Duration::from_secs(30);

fn start_apicurio(site: &Site) -> (Host, SocketAddr) {
    let mut java = Command::new("java");
    java.args([
        "-Xmx256m",
        "-XX:TieredStopAtLevel=1",
        "-Dquarkus.http.host=127.0.0.1",
        "-Dquarkus.http.port=0",
        "-Dquarkus.log.console.stderr=true",
        "-jar",
    ]);
    java.arg(crate::in_repository("target/apicurio/apicurio-registry-app-2.3.1.Final-runner.jar"));
    let apicurio = Host::process(java.current_dir(site.path("")), &site.path("apicurio.log"));
    let address = wait_for("the registry to listen", || {
        let log = apicurio.log();
        let rest = log.split_once("Listening on: http://")?.1;
        rest.split(|c: char| !c.is_ascii_digit() && !".:".contains(c)).next()?.parse().ok()
    });
    (apicurio, address)
}

#[test]
fn three_formats_decode_through_a_change_of_schema_and_an_outage_parks_nothing() {
    let site = Site::new("");
    let (_apicurio, address) = start_apicurio(&site);
    let proxy = Proxy::start(address);
    site.configure(&format!(
        "forward.decode = 'registry'\nregistry.url = 'http://{}/{BASE}'",
        proxy.address()
    ));
    let produce = |version: &str| {
        let mut producer = crate::python("tests/clients/confluent/produce.py");
        output_of(producer.args([
            &site.kafka.broker.bootstrap(),
            &format!("http://{address}/{BASE}"),
            version,
        ]))
    };
    let endpoint = Endpoint::start(|_| StatusCode::OK);
    let posted = |key: &str| {
        let posts = endpoint.posts().into_iter().filter(|post| post.header("pawl-key") == Some(key));
        Vec::from_iter(posts.map(|post| serde_json::from_slice::<Value>(&post.body).unwrap()))
    };

    produce("1");
    let worker = site.forward(&endpoint);
    site.wait_for_commit(3);
    proxy.refuse(true);
    produce("2");
    // Records of a known schema go on succeeding, so no breaker saves the others.
    let (began, mut sent) = (Instant::now(), 6);
    let known = site.kafka.records(0).into_iter().find_map(|record| {
        let value = rdkafka::Message::payload(&record)?;
        Some(
            json!({ "value_base64": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, value) })
                .to_string(),
        )
    });
    while began.elapsed() < OUTAGE {
        let tries = proxy.connections();
        site.kafka.pipe(known.as_ref().unwrap(), "produce orders --json").ok();
        sent += 1;
        wait_for("another try", || (proxy.connections() > tries).then_some(()));
    }
    assert_eq!((site.committed(), site.entries().len()), (3, 0));
    proxy.refuse(false);
    site.wait_for_commit(sent);
    assert!(worker.stop().contains("the schema registry is unreachable") && site.entries().is_empty());

    let first = json!({"total": {"amount": "12.50"}, "at": "2026-03-01T09:30:00Z", "count": 2});
    let second =
        json!({"total": {"amount": "12.50"}, "at": "2026-03-01T09:30:00Z", "count": 2, "note": "new"});
    assert_eq!(posted("avro"), [first, second]);
    assert_eq!(posted("protobuf"), [json!({"cents": 250}), json!({"cents": 250, "note": "new"})]);
    assert_eq!(posted("json"), [json!({"cents": 250}), json!({"cents": 250, "note": "new"})]);
}
