//! `pawl check`

use axum::http::StatusCode;

use crate::forwarder::{Endpoint, Site};
use crate::support::{Outcome, pawl};

fn check(site: &Site) -> Outcome {
    pawl(&["check", "--config", site.path("worker.toml").to_str().unwrap()])
}

#[test]
fn a_sound_set_up_passes_and_nothing_is_changed() {
    let site = Site::new("dead_letters.topic = 'billing.pawl'\nforward.url = 'http://127.0.0.1:1'");
    let rows = check(&site).rows();
    assert!(rows.iter().all(|row| row.starts_with("ok ")), "{rows:?}");
    assert_eq!(
        rows[2..],
        [
            "ok topic orders has 1 partition",
            "ok group this user may join billing",
            "ok copy billing.pawl does not exist yet, and a worker may create it"
        ]
    );
    assert_eq!(
        (
            site.kafka.pawl("group list --json").json().len(),
            site.kafka.pawl("topic list --json").json().len()
        ),
        (0, 1)
    );
    assert!(!site.store().exists());
}

#[test]
fn all_that_is_wrong_is_told_in_one_run() {
    let registry = Endpoint::start(|_| StatusCode::UNAUTHORIZED);
    let site = Site::new(&format!(
        "dead_letters.topic = 'plain'\ndead_letters.publish_to = 'missing'\nregistry.url = '{}'",
        registry.url()
    ));
    site.kafka.broker.create_topic("plain", 1).unwrap();
    let failed = check(&site);
    for mend in [
        "set cleanup.policy=compact",
        "missing: it does not exist; check its name",
        "answered 401; check `username`",
    ] {
        assert!(
            failed.stdout.lines().any(|line| line.starts_with("FAILED") && line.contains(mend)),
            "{failed:?}"
        );
    }
    failed.fails(1, "3 checks failed");
}

#[test]
fn another_groups_copy_fails() {
    let site = Site::new("dead_letters.topic = 'billing.pawl'");
    site.produce("order");
    let worker = site.forward(&Endpoint::start(|_| StatusCode::OK));
    worker.wait_to_log("starting;");
    check(&site).ok();
    let mut other = crate::support::command(&["check", "--json", "--config"]);
    let failed = Outcome::of(other.arg(site.path("worker.toml")).env("PAWL_GROUP", "shipping"), b"");
    assert!(
        failed.stdout.contains(
            r#""verdict":"failed","message":"dead_letters.topic billing.pawl belongs to the group billing"#
        ),
        "{failed:?}"
    );
}
