//! An operator sees, pauses, tunes, lists and replays one tenant.

use pawl::Status;
use pawl::config::{ConfigBuilder, Field};
use serde_json::json;

use crate::service::{Service, column, produce};
use crate::support::Kafka;

fn with_tenants(config: ConfigBuilder) -> ConfigBuilder {
    config.tenants_from(Field::KeyPrefix("/".into())).single_worker(true)
}

#[test]
fn status_shows_a_tenant_s_state_and_limits_and_keeps_its_name_text() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, with_tenants);
    service.pawl("pause --tenant Acme").ok();
    service.pawl("tune --tenant slow --concurrency 1 --rate 50").ok();
    produce(&kafka, "Acme/1=fine\nacme/1=fine\nslow/1=hang\nslow/2=fine\n\x1b[2J/1=fine");
    let is_settled =
        |status: &Status| status.counts.succeeded == 2 && status.tenants.as_ref().unwrap().failing == 1;
    service.wait_until("a tenant that hangs", is_settled);

    let rows = service.pawl("status").rows();
    for start in [
        "Tenants 1 paused, 1 failing, 2 busy; 0",
        "Acme paused 0 1 ",
        "slow failing 1 2 0 0 0 1 call, 50/s",
        "?[2J~",
    ] {
        assert!(rows.iter().any(|row| row.starts_with(start)), "{start} in {rows:?}");
    }
    let status = &service.pawl("resume --tenant Acme --json").json()[0];
    assert_eq!((&status["tenants"]["paused"], &status["concurrency"]), (&json!(0), &json!(64)));
    service.wait_until("its record", |status| status.counts.succeeded == 3);
}

#[test]
fn one_tenant_s_dead_letters_are_listed_counted_and_replayed() {
    let kafka = Kafka::start(1);
    produce(&kafka, "a/1=bad\na/2=bad\nb/1=bad");
    let service = Service::start(&kafka, with_tenants);
    service.wait_for_entries(3);
    assert_eq!(column(&service.pawl("dlq list --tenant a --json").json(), "key"), json!(["a/1", "a/2"]));
    let stats = &service.pawl("dlq stats --by tenant --json").json()[0];
    assert_eq!(column(stats["groups"].as_array().unwrap(), "value"), json!(["a", "b"]));
    service.till.mend();
    service.pawl("dlq replay --tenant a").ok();
    assert_eq!(column(&service.pawl("dlq list --json").json(), "tenant"), json!(["b"]));
}

#[test]
fn deferred_records_outlast_a_discard_of_all_and_move_with_an_export() {
    let kafka = Kafka::start(1);
    let mut service = Service::start(&kafka, |config| with_tenants(config).max_buffered_bytes(8 << 10));
    service.pawl("pause --tenant a").ok();
    produce(&kafka, String::from_iter((0..100).map(|n| format!("a/1={n}\n"))));
    service.wait_until("the deferral", |status| status.dead_letters.deferred == 100);
    service.stop();
    service.pawl("dlq discard --all --yes").ok();
    service.pawl(&format!("dlq export --output {}", service.path("letters").display())).ok();
    assert_eq!(service.pawl("dlq discard --state deferred --yes --json").json().len(), 100);
    service.pawl(&format!("dlq import {}", service.path("letters").display())).ok();

    service.launch();
    service.wait_until("the backlog", |status| status.counts.deferred_succeeded == 100);
    assert_eq!(service.till.succeeded(), Vec::from_iter((0..100).map(|n| n.to_string())));
}

#[test]
fn a_worker_without_tenants_refuses_to_pause_one() {
    let kafka = Kafka::start(1);
    let service = Service::start(&kafka, |config| config);
    service.pawl("pause --tenant a").fails(2, "the worker has no tenants");
    assert!(!service.status().paused);
}
