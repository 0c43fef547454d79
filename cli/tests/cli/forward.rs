//! `pawl forward`: what it sends, and what it makes of the answers.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use crate::forwarder::{Endpoint, Post, Site};
use crate::support::{Outcome, pawl};

const QUICK_RETRIES: &str = "retry = { attempts = 2, initial = '1ms' }\nbreaker.enabled = false";

/// Answers with the status that the record's value names.
fn as_told(post: &Post) -> StatusCode {
    post.text().parse().unwrap()
}

#[test]
fn each_record_is_posted_byte_for_byte_with_its_position_and_key() {
    let site = Site::new("ordering = 'partition'\nforward.headers.Content-Type = 'application/json'");
    let records = r#"{"key": "a/b é\r\n", "value_base64": "/wAK"}
        {"key": "", "value": ""}
        {"value": null}"#;
    site.kafka.pipe(records, "produce orders --json").ok();
    let endpoint = Endpoint::start(|_| StatusCode::NO_CONTENT);
    let worker = site.spawn(site.command(&endpoint.url()).env("PAWL_FORWARD__HEADERS__X_API_KEY", "k1"));
    site.wait_for_commit(3);
    worker.stop();

    let posts = endpoint.posts();
    let column = |name| Vec::from_iter(posts.iter().map(|post| post.header(name)));
    assert_eq!(Vec::from_iter(posts.iter().map(|post| &post.body[..])), [&b"\xff\0\n"[..], b"", b""]);
    assert_eq!(column("pawl-key"), [Some("a%2Fb%20%C3%A9%0D%0A"), Some(""), None]);
    assert_eq!(column("pawl-tombstone"), [None, None, Some("true")]);
    assert_eq!(column("pawl-offset"), ["0", "1", "2"].map(Some));
    assert_eq!(column("content-length"), ["3", "0", "0"].map(Some));
    for (name, value) in [
        ("pawl-topic", "orders"),
        ("pawl-partition", "0"),
        ("pawl-attempt", "1"),
        ("content-type", "application/json"),
        ("x-api-key", "k1"),
    ] {
        assert_eq!(column(name), [Some(value); 3], "{name}");
    }
    assert_eq!(posts[0].target, "POST /orders");
}

#[test]
fn the_status_decides_between_success_retry_and_giving_up_and_no_redirect_is_followed() {
    let site = Site::new(QUICK_RETRIES);
    site.produce("200\n299\n400\n413\n422\n301\n307\n401\n404\n429\n503");
    let endpoint = Endpoint::start(|post| (as_told(post), [("location", "/elsewhere")]));
    let worker = site.forward(&endpoint);
    site.wait_for_commit(11);
    worker.stop();

    let (entries, posts) = (site.entries(), endpoint.posts());
    let fates =
        entries.iter().map(|entry| format!("{} {} {}", entry["error"], entry["state"], entry["attempts"]));
    let permanent = [400, 413, 422].map(|code| format!(r#""the endpoint answered {code}" "exhausted" 1"#));
    let retried =
        [301, 307, 401, 404, 429, 503].map(|code| format!(r#""the endpoint answered {code}" "waiting" 2"#));
    assert_eq!(Vec::from_iter(fates), [&permanent[..], &retried].concat());
    assert!(posts.iter().all(|post| post.target == "POST /orders"));

    let calls = posts.iter().filter(|post| post.text() == "503");
    let calls = calls.map(|post| (post.header("pawl-attempt"), post.header("idempotency-key")));
    let id = entries[8]["id"].as_str();
    assert_eq!(Vec::from_iter(calls), [(Some("1"), id), (Some("2"), id)]);
}

#[test]
fn a_415_for_every_record_is_an_outage_that_names_the_mend() {
    let site = Site::new("");
    site.produce("{}\n".repeat(300));
    let endpoint = Endpoint::start(|post| match post.header("content-type") {
        Some("application/json") => StatusCode::OK,
        _ => StatusCode::UNSUPPORTED_MEDIA_TYPE,
    });
    let worker = site.forward(&endpoint);
    worker.wait_to_log("the circuit breaker has opened");
    assert!(worker.stop().contains("Content-Type"));

    site.configure("forward.headers.Content-Type = 'application/json'");
    let worker = site.forward(&endpoint);
    site.wait_for_commit(300);
    worker.stop();
    assert_eq!(site.entries().len(), 0);
}

#[test]
fn a_415_among_successes_parks_its_record_at_once() {
    let site = Site::new("ordering = 'partition'");
    site.produce("200\n415\n200\n415");
    let endpoint = Endpoint::start(as_told);
    let _worker = site.forward(&endpoint);
    site.wait_for_commit(4);
    let fates = site.entries().into_iter().map(|entry| format!("{} {}", entry["state"], entry["attempts"]));
    assert_eq!(Vec::from_iter(fates), [r#""exhausted" 1"#; 2]);
}

#[test]
fn a_header_is_sent_as_utf_8() {
    let site = Site::new("forward.headers.X-Office = 'Zürich'");
    site.produce("order");
    let endpoint = Endpoint::start(|_| ());
    let _worker = site.forward(&endpoint);
    site.wait_for_commit(1);
    assert_eq!(endpoint.posts()[0].headers["x-office"].as_bytes(), "Zürich".as_bytes());
}

#[test]
fn a_long_retry_after_parks_the_record_until_then() {
    let site = Site::new("");
    let in_an_hour = SystemTime::now() + Duration::from_hours(1);
    site.produce(format!("3600\n{}", httpdate::fmt_http_date(in_an_hour)));
    let endpoint =
        Endpoint::start(|post| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", post.text().to_owned())]));
    let worker = site.forward(&endpoint);
    site.wait_for_commit(2);
    worker.stop();

    assert_eq!(endpoint.posts().len(), 2);
    let is_due_then = site.entries().into_iter().map(|entry| {
        let due: Timestamp = entry["due_at"].as_str().unwrap().parse().unwrap();
        (-2..600).contains(&due.duration_since(in_an_hour.try_into().unwrap()).as_secs())
    });
    assert_eq!(Vec::from_iter(is_due_then), [true, true]);
}

#[test]
fn secrets_and_answers_reach_neither_the_log_nor_the_store() {
    let site = Site::new(&format!("{QUICK_RETRIES}\nforward.headers.X-Token = 'hunter2'"));
    let endpoint = Endpoint::start(|post| (as_told(post), "card hunter2 is bad"));
    // Bound but not listening, it refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();

    for (address, end) in [(endpoint.address, 2), (closed.local_addr().unwrap(), 4)] {
        site.produce("422\n503");
        let url = format!("http://user:hunter2@{address}/hunter2?token=hunter2");
        let worker = site.spawn(site.command(&url).env("RUST_LOG", "trace"));
        site.wait_for_commit(end);
        assert!(!worker.stop().contains("hunter2"));
    }
    let entries = site.entries();
    assert!(
        entries[3]["error"]
            .as_str()
            .unwrap()
            .starts_with("cannot connect to the endpoint: Connection refused")
    );
    assert!(!format!("{entries:?}").contains("hunter2"));
}

#[test]
fn an_answer_that_never_ends_still_counts() {
    let site = Site::new("handler_timeout = '10m'");
    site.produce("0\n1000000");
    let endpoint = Endpoint::start(|post| {
        let chunks = stream::repeat(Ok::<_, Infallible>(&[0; 1024][..])).take(post.text().parse().unwrap());
        Body::from_stream(chunks.chain(stream::pending()))
    });
    let worker = site.forward(&endpoint);
    site.wait_for_commit(2);
    worker.stop();
    assert_eq!((endpoint.posts().len(), site.entries().len()), (2, 0));
}

#[test]
fn an_endpoint_on_this_machine_is_not_reached_through_a_proxy() {
    let site = Site::new("");
    site.produce("order");
    let [endpoint, proxy] = [(); 2].map(|()| Endpoint::start(|_| ()));
    let mut command = site.command(&endpoint.url());
    command.envs(["http_proxy", "HTTP_PROXY"].map(|name| (name, format!("http://{}", proxy.address))));
    let _worker = site.spawn(command.env_remove("no_proxy").env_remove("NO_PROXY"));
    site.wait_for_commit(1);
    assert_eq!((endpoint.posts().len(), proxy.posts().len()), (1, 0));
}

#[test]
fn bad_settings_are_refused_without_quoting_their_values() {
    let (site, endpoint) = (Site::new(""), Endpoint::start(|_| ()));
    let good = endpoint.url();
    for (url, settings, message) in [
        ("hunter2/orders", "", "must read like https://"),
        (&good.replace("http", "hunter2"), "", "must read like https://"),
        (&good, "forward.headers.'a b' = 'hunter2'", "`a b` is no header's name"),
        (&good, "forward.headers.token = \"hunter2\\nx\"", "`token` has a line break"),
        (&good, "forward.headers.Pawl-Key = 'hunter2'", "`pawl-key` is Pawl's to set"),
        (&good, "forward.token = 'hunter2'", "unknown setting `forward.token`"),
    ] {
        site.configure(settings);
        let outcome = Outcome::of(&mut site.command(url), b"");
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
        outcome.fails(2, message);
    }
    pawl(&["forward"]).fails(2, "--url");
}

#[test]
fn a_record_sets_only_the_headers_that_it_is_allowed_to() {
    let site = Site::new(
        "ordering = 'partition'\nforward.send_key = false\nforward.headers.X-Api-Key = 'mine'\n\
         forward.pass_headers = ['tenant', 'X-Api-Key', 'x_api_key', 'authorization']",
    );
    let records = r#"{"key": "k", "value": 1, "headers": {"tenant": "old", "tenant": "acme", "other": "x", "X-Api-Key": "x", "x_api_key": "x", "authorization": "x", "pawl-key": "x"}}
        {"value": 2, "headers": {"tenant": "a\r\nother: x"}}"#;
    site.kafka.pipe(records, "produce orders --json").ok();
    let endpoint = Endpoint::start(|_| ());
    Outcome::of(site.command(&endpoint.url().replace("//", "//user:secret@")).arg("--until-caught-up"), b"")
        .ok();

    let posts = endpoint.posts();
    assert_eq!(Vec::from_iter(posts.iter().map(|post| post.header("tenant"))), [Some("acme"), None]);
    assert!(posts.iter().all(|post| post.headers.values().all(|value| value != "x")), "{posts:?}");
    assert_eq!(
        (posts[0].header("x-api-key"), posts[0].header("pawl-key"), site.committed()),
        (Some("mine"), None, 2)
    );

    for (name, why) in [
        ("Pawl_Key", "is Pawl's"),
        ("Host", "is Pawl's"),
        ("x-*", "is a pattern"),
        ("a:b", "is no header's name"),
    ] {
        Outcome::of(
            site.command(&endpoint.url()).env("PAWL_FORWARD__PASS_HEADERS", format!("tenant,{name}")),
            b"",
        )
        .fails(2, why);
    }
}

#[test]
fn a_range_of_time_is_posted_without_a_commit_by_the_group() {
    let site = Site::new("ordering = 'partition'");
    let line = |hour| format!("{{\"value\": {hour}, \"timestamp\": \"2026-03-01T{hour}:00:00Z\"}}\n");
    site.kafka.pipe(String::from_iter((10..15).map(line)), "produce orders --json").ok();
    let endpoint = Endpoint::start(|_| ());
    let run = Outcome::of(
        site.command(&endpoint.url()).args(["--from", "2026-03-01T10:30Z", "--until", "2026-03-01T13:00Z"]),
        b"",
    );
    assert!(run.stderr.contains("--from 2026-03-01T10:30:00Z --until 2026-03-01T13:00:00Z"), "{run:?}");
    run.ok();
    assert_eq!(
        (Vec::from_iter(endpoint.posts().iter().map(Post::text)), site.committed()),
        (vec!["11", "12"], 0)
    );
}
