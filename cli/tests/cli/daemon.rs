//! The logs and metrics of a daemon, and the demo as one.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use axum::http::StatusCode;
use pawl_tests::wait_for;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::forwarder::{Endpoint, Site};
use crate::support::{Outcome, command, pawl};

#[test]
fn an_outage_neither_floods_the_log_nor_puts_a_payload_in_it() {
    for (format, breaker) in [("json", false), ("text", true)] {
        let site = Site::new(&format!(
            "breaker.enabled = {breaker}\nretry = {{ attempts = 3, initial = '1ms', max = '2ms' }}\n\
             replay = {{ attempts = 1, initial = '1ms' }}"
        ));
        site.produce("a secret payload\n".repeat(300));
        let (endpoint, began) =
            (Endpoint::start(|_| (StatusCode::BAD_GATEWAY, "a secret answer")), Instant::now());
        let worker = site.spawn(site.command(&endpoint.url()).env("RUST_LOG_FORMAT", format));
        if breaker {
            worker.wait_to_log("the circuit breaker has opened");
        } else {
            wait_for("every call to fail", || (endpoint.posts().len() >= 4 * 300).then_some(()));
        }
        let log = worker.stop();
        let windows = began.elapsed().as_secs() as usize / 10 + 1;
        assert!(log.lines().count() <= 10 + 25 * windows, "{log}");
        assert!(log.contains("the endpoint answered 502") && !log.contains("secret"), "{log}");
        for line in log.lines() {
            let is_json = serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string());
            assert_eq!(is_json, format == "json", "{line}");
        }
    }
}

#[test]
fn a_wrong_log_setting_is_named() {
    for (name, value) in [("RUST_LOG_FORMAT", "yaml"), ("RUST_LOG", "pawl=loud")] {
        Outcome::of(command(&["forward"]).env(name, value), b"").fails(2, &format!("{name} must be"));
    }
}

#[test]
fn forward_serves_its_metrics() {
    let site = Site::new("http.listen = '127.0.0.1:0'");
    site.produce("one\n");
    let endpoint = Endpoint::refusing();
    let worker = site.forward(&endpoint);
    worker.wait_to_log("/\n");
    let url = format!("{}metrics", url_in(&worker.log()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    wait_for("the parked record to be counted", || {
        let text = runtime.block_on(async { client.get(&url).send().await?.text().await }).unwrap();
        text.contains("outcome=\"parked\"} 1").then_some(())
    });
    worker.stop();
}

#[test]
fn the_demo_serves_at_the_address_that_it_prints_until_it_is_interrupted() {
    let directory = tempfile::tempdir().unwrap();
    let mut demo = command(&["demo", "--serve", "--orders", "100"]);
    let mut demo = demo.env("TMPDIR", directory.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains("http://")).unwrap();
    let checked = std::panic::catch_unwind(|| {
        let (url, token) = url_in(&line).split_once("#token=").unwrap();
        let file = directory.path().join("token");
        std::fs::write(&file, token).unwrap();
        wait_for("more orders than the first", || {
            let status =
                pawl(&["status", "--json", "--worker", url, "--token-file", file.to_str().unwrap()]).json();
            (status[0]["counts"]["succeeded"].as_u64() > Some(100)).then_some(())
        });
    });
    kill_process(Pid::from_child(&demo), Signal::INT).unwrap();
    assert_eq!(demo.wait().unwrap().code(), Some(0));
    checked.unwrap();
}

fn url_in(text: &str) -> &str {
    text[text.find("http://").unwrap()..].split_whitespace().next().unwrap()
}
