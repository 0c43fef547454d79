//! Who is told of exhausted records: the log and the webhook.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use axum::http::StatusCode;
use pawl_tests::wait_for;
use serde_json::{Value, json};

use crate::forwarder::{Endpoint, Site};

fn notify(address: SocketAddr) -> String {
    format!("notify.url = 'http://{address}/hunter2?token=hunter2'")
}

fn reports(webhook: &Endpoint) -> Vec<Value> {
    webhook.posts().iter().map(|post| serde_json::from_slice(&post.body).unwrap()).collect()
}

fn wait_for_notices(webhook: &Endpoint, count: u64) -> Vec<Value> {
    let total =
        |reports: &Vec<Value>| reports.iter().map(|report| report["count"].as_u64().unwrap()).sum::<u64>();
    let reports =
        wait_for("the notices", || Some(reports(webhook)).filter(|reports| total(reports) >= count));
    assert_eq!(total(&reports), count);
    reports
}

#[test]
fn a_failed_call_is_made_again_and_holds_no_payload() {
    let calls = Arc::new(AtomicUsize::new(0));
    let webhook = Endpoint::start(move |_| match calls.fetch_add(1, Ordering::SeqCst) {
        0 => (StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]),
        _ => (StatusCode::OK, [("server", "chat")]),
    });
    let (site, endpoint) = (Site::new(&notify(webhook.address)), Endpoint::refusing());
    site.produce("card 4111-1111");
    let worker = site.spawn(site.command(&endpoint.url()).env("RUST_LOG", "trace"));
    let reports = wait_for_notices(&webhook, 2);
    let log = worker.stop();

    let id = site.entries()[0]["id"].clone();
    let expected = json!({
        "version": 1,
        "event": "exhausted",
        "text": "Pawl: 1 record of the group billing is exhausted. See `pawl dlq stats`.",
        "group": "billing",
        "count": 1,
        "errors": [{ "error": "the endpoint answered 422", "count": 1, "sample_ids": [id] }],
        "other_count": 0,
    });
    assert_eq!(reports, [expected.clone(), expected]);
    assert_eq!(webhook.posts()[1].target, "POST /hunter2?token=hunter2");
    assert!(log.contains("it answered 307") && !log.contains("hunter2") && !log.contains("4111-1111"));
    let is_the_event = |line: &&str| line.contains("ERROR") && line.contains(id.as_str().unwrap());
    assert_eq!(log.lines().filter(is_the_event).count(), 1);
}

#[test]
fn ten_thousand_failures_are_a_handful_of_small_calls() {
    let (webhook, endpoint) = (Endpoint::start(|_| ()), Endpoint::refusing());
    let site = Site::new(&notify(webhook.address));
    site.produce("order\n".repeat(10_000));
    let (start, worker) = (Instant::now(), site.forward(&endpoint));
    site.wait_for_commit(10_000);
    let calls = wait_for_notices(&webhook, 10_000).len();
    assert!(calls as u64 <= 1 + start.elapsed().as_secs() / 10, "{calls} calls");
    assert!(webhook.posts().iter().all(|post| post.body.len() < 1000));
    assert!(worker.stop().lines().count() < 1000);
}

#[test]
fn notices_outlast_a_silent_webhook_a_stop_and_a_crash() {
    let (silent, webhook, endpoint) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Endpoint::start(|_| ()), Endpoint::refusing());
    silent.set_nonblocking(true).unwrap();
    let settings = |address| format!("{}\nkafka.'group.instance.id' = 'only'", notify(address));
    let site = Site::new(&settings(silent.local_addr().unwrap()));
    site.produce("first");
    let worker = site.forward(&endpoint);
    let _unanswered = wait_for("a call", || silent.accept().ok());
    assert!(!worker.stop().contains("the webhook failed"), "the stop waited for the call's time-out");

    let worker = site.forward(&endpoint);
    site.produce("second");
    site.wait_for_commit(2);
    drop(worker);

    site.configure(&settings(webhook.address));
    let _worker = site.forward(&endpoint);
    assert_eq!(wait_for_notices(&webhook, 2).len(), 1);
}

#[test]
fn exhausted_records_are_counted_in_the_metrics() {
    let (site, endpoint) = (Site::new("http.listen = '127.0.0.1:0'"), Endpoint::refusing());
    site.produce("first\nsecond");
    let worker = site.forward(&endpoint);
    site.wait_for_commit(2);
    let address = worker.log().split_once("url=http://").unwrap().1.split('/').next().unwrap().to_owned();
    wait_for("the counter and the gauge", || {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let metrics = io::read_to_string(stream).unwrap();
        let is_two = |name| metrics.lines().any(|line| line.contains(name) && line.ends_with(" 2"));
        (is_two("pawl_exhausted_total") && is_two(r#"state="exhausted""#)).then_some(())
    });
}
