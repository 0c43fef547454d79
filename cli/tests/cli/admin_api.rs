//! A worker's HTTP routes, as a browser, a script and Kubernetes use them.

use std::io::{Read, Write};
use std::net::TcpStream;

use pawl::ops::MAX_REQUEST_BYTES;
use pawl_tests::wait_for;
use serde_json::{Value, json};

use crate::service::{Service, TOKEN, produce};
use crate::support::{Kafka, Outcome, command};

/// The status and the body of the answer, or `None` if the connection is closed without one.
fn try_send(url: &str, request: &str, headers: &[&str], body: &str) -> Option<(u16, String)> {
    let host = url.trim_start_matches("http://");
    let length = format!("Content-Length: {}", body.len());
    let length = (!body.is_empty()).then_some(length.as_str());
    let headers: String =
        headers.iter().copied().chain(length).map(|header| format!("{header}\r\n")).collect();
    let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
    let request = format!("{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{headers}\r\n{body}");
    stream.write_all(request.as_bytes()).ok()?;
    _ = stream.read_to_string(&mut answer);
    Some((answer.get(9..12)?.parse().unwrap(), answer.split_once("\r\n\r\n")?.1.into()))
}

fn get(service: &Service, path: &str) -> (u16, String) {
    try_send(&service.url(), &format!("GET {path}"), &[], "").unwrap()
}

fn post(service: &Service, headers: &[&str], request: &Value) -> (u16, String) {
    try_send(&service.url(), "POST /api", headers, &request.to_string()).unwrap()
}

fn bearer() -> String {
    format!("Authorization: Bearer {TOKEN}")
}

#[test]
fn payloads_and_changes_need_the_token_and_the_same_origin() {
    let kafka = Kafka::start(1);
    produce(&kafka, "a=bad secret");
    let service = Service::start(&kafka, |config| config);
    service.wait_for_entries(1);
    let (token, own_origin) = (&*bearer(), &*format!("Origin: {}", service.url()));
    let refused: [(&[&str], u16); 7] = [
        (&[], 401),
        (&["Authorization: Bearer "], 401),
        (&[&token[..token.len() - 1]], 401),
        (&[&token.replace("Bearer", "Basic")], 401),
        (&[token, "Origin: http://other.example"], 403),
        (&[token, "Origin: null"], 403),
        (&[token, own_origin, "Sec-Fetch-Site: cross-site"], 403),
    ];
    for (headers, status) in refused {
        for request in [json!({"op": "export"}), json!({"op": "discard", "filter": {"all": true}})] {
            let answer = post(&service, headers, &request);
            assert!(answer.0 == status && !answer.1.contains("secret"), "{headers:?}: {answer:?}");
        }
    }
    let behind_a_proxy = [token, "Origin: https://ops.example", "Sec-Fetch-Site: same-origin"];
    for headers in [&[token][..], &[token, own_origin], &behind_a_proxy] {
        assert!(post(&service, headers, &json!({"op": "export"})).1.contains("bad secret"), "{headers:?}");
    }
}

#[test]
fn a_worker_with_no_token_refuses_the_api_and_says_how_to_mend_that() {
    let kafka = Kafka::start(1);
    let mut service = Service::new(&kafka, |config| config);
    service.config.http.token = None;
    service.launch();
    let (status, body) = post(&service, &[&bearer()], &json!({"op": "pause"}));
    assert!(status == 403 && body.contains("set http.token"), "{body}");
    assert_eq!(get(&service, "/healthz"), (200, "ok\n".into()));
}

#[test]
fn a_mistaken_or_oversized_request_is_refused_and_changes_nothing() {
    let kafka = Kafka::start(1);
    produce(&kafka, "a=bad");
    let service = Service::start(&kafka, |config| config);
    service.wait_for_entries(1);
    let ids = Vec::from_iter((0..1001).map(|offset| format!("orders:0:{offset}:0123456789abcdef")));
    for (request, message) in [
        (json!({"op": "discard"}), "set `all`"),
        (json!({"op": "discard", "filter": {"ids": []}}), "set `all`"),
        (json!({"op": "discard", "filter": {"all": true, "topics": "other"}}), "unknown field `topics`"),
        (json!({"op": "discard", "filter": {"all": true}, "dryrun": true}), "unknown field `dryrun`"),
        (
            json!({"op": "replay", "filter": {"ids": [service.id(0)]}, "correction": {}}),
            "missing field `value`",
        ),
        (json!({"op": "discard", "filter": {"state": "exausted"}}), "exhausted"),
        (json!({"op": "find", "ids": ids}), "at most 1000"),
        (json!("discard"), "cannot read the request"),
    ] {
        let (status, body) = post(&service, &[&bearer()], &request);
        assert!(status == 400 && body.contains(message), "{request}: {status} {body}");
    }
    let length = format!("Content-Length: {}", MAX_REQUEST_BYTES + 1);
    assert_eq!(try_send(&service.url(), "POST /api", &[&bearer(), &length], "").unwrap().0, 413);
    assert_eq!(service.status().dead_letters.exhausted, 1);
}

#[test]
fn connections_beyond_the_limit_are_closed_and_silent_ones_lose_their_places() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, |config| config);
    let url = service.url();
    let connect = |_| TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let _silent: Vec<_> = (0..128).map(connect).collect();
    assert_eq!(try_send(&url, "GET /healthz", &[], ""), None);
    assert_eq!(wait_for("a free place", || try_send(&url, "GET /healthz", &[], "")).0, 200);
}

#[test]
fn a_worker_without_kafka_is_alive_and_says_why_it_is_not_ready() {
    let kafka = Kafka::start(1);
    let mut service = Service::new(&kafka, |config| config);
    let held = kafka.broker.inject(pawl_broker::Fault::hold(pawl_broker::Api::Metadata));
    service.launch();
    let (status, why) = get(&service, "/readyz");
    assert!(status == 503 && why.contains("starting"), "{why}");
    assert_eq!(get(&service, "/healthz").0, 200);
    drop(held);
    wait_for("readiness", || (get(&service, "/readyz").0 == 200).then_some(()));

    produce(&kafka, "a=hang");
    wait_for("the call", || service.till.started().pop());
    kafka.broker.stop();
    service.till.mend();
    wait_for("the success", || service.till.succeeded().pop());
    assert_eq!(get(&service, "/healthz").0, 200);
    assert_eq!(service.pawl("status --json").json()[0]["partitions"][0]["end"], 1);
}

#[test]
fn a_blocked_runtime_fails_liveness_and_status_still_names_the_record() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, |config| config);
    produce(&kafka, "a=block");
    wait_for("the call", || service.till.started().pop());
    let (status, why) = get(&service, "/healthz");
    assert!(status == 503 && why.contains("the runtime that handlers run on"), "{why}");
    assert_eq!(service.pawl("status --json").json()[0]["partitions"][0]["oldest"]["offset"], 0);
    service.till.mend();
    assert_eq!(get(&service, "/healthz").0, 200);
}

#[test]
fn a_stuck_loop_fails_liveness() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, |config| config);
    produce(&kafka, "a=stall");
    let (_, why) =
        wait_for("the failure", || Some(get(&service, "/healthz")).filter(|answer| answer.0 == 503));
    assert!(why.contains("the worker's loop"), "{why}");
}

#[test]
fn the_routes_can_be_nested_in_a_router_of_the_users() {
    let kafka = Kafka::start(1);
    let mut service = Service::new(&kafka, |config| config);
    service.config.http.listen = None;
    service.launch();
    service.wait_until("the worker to join", |status| status.counts.rebalances > 0);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = axum::Router::new().nest("/ops/pawl", pawl::ops::router(service.handle())).with_state(7);
    runtime.spawn(async { axum::serve(listener, app).await });

    assert_eq!(try_send(&url, "GET /ops/pawl/healthz", &[], "").unwrap().0, 200);
    let pause =
        |url: &str| Outcome::of(command(&["pause", "--worker", url]).env("PAWL_HTTP__TOKEN", TOKEN), b"");
    assert!(pause(&url).stderr.contains("check the address and any prefix"));
    pause(&format!("{url}/ops/pawl")).ok();
    assert!(service.status().paused);

    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, format!("{TOKEN}\r\n")).unwrap();
    let mut resume = command(&["resume", "--worker", &format!("{url}/ops/pawl")]);
    Outcome::of(resume.env("PAWL_HTTP__TOKEN_FILE", token_file.path()), b"").ok();
    assert!(!service.status().paused);
    service.stop();
    assert_eq!(
        try_send(&url, "GET /ops/pawl/healthz", &[], ""),
        Some((503, "the worker has ended\n".into()))
    );
}

#[test]
fn an_address_that_is_taken_is_refused_before_the_group_is_joined() {
    let kafka = Kafka::start(1);
    let first = Service::start(&kafka, |config| config);
    let site =
        crate::forwarder::Site::new(&format!("http.listen = '{}'", first.handle().http_address().unwrap()));
    Outcome::of(&mut site.command(&first.url()), b"").fails(2, "choose another http.listen");
}
