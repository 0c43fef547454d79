//! What `/metrics` tells, and that the alert rules, the dashboard and the docs agree with it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use pawl::admin::NewTopic;
use pawl_tests::{Act, Input, Switch};

use crate::scenarios::{acting, one_among, passing, scenario};

#[test]
fn metrics_count_each_outcome_and_call_and_show_the_record_that_holds_the_commit_back() {
    let s = scenario(1);
    let acts = [Act::Pass, Act::Pass, Act::Hold, Act::Fail(1), Act::Permanent, Act::Sleep(300)];
    s.produce(acting(acts.len(), 1, |n| acts[n]));
    let a = s.worker("a").listening().spawn();
    let expect = |name, label, wanted: f64| s.wait_for_metric(&a, name, label, |value| value == wanted);
    expect("pawl_records_total", r#"outcome="succeeded""#, 4.0);
    expect("pawl_records_total", r#"outcome="parked""#, 1.0);
    expect("pawl_retries_total", "", 1.0);
    expect("pawl_dead_letters", r#"state="exhausted""#, 1.0);
    expect("pawl_running_calls", "", 1.0);
    expect("pawl_partition_lag", r#"partition="0""#, 4.0);
    expect("pawl_handler_duration_seconds_count", "", 6.0);
    s.wait_for_metric(&a, "pawl_handler_duration_seconds_sum", "", |seconds| seconds >= 0.3);
    s.wait_for_metric(&a, "pawl_partition_oldest_age_seconds", "", |seconds| seconds >= 0.3);

    s.switch(Switch::Released, true);
    expect("pawl_partition_lag", "", 0.0);
    expect("pawl_partition_oldest_age_seconds", "", 0.0);
}

#[test]
fn the_lag_grows_while_the_partition_is_not_fetched() {
    let s = scenario(1);
    let held = || (0..2000).map(|_| Input::new(Act::Hold).key("one").padding(&[b'.'; 1000]));
    s.produce(held());
    let a = s.worker("a").set("max_buffered_bytes", "16KiB").set("kafka.queued.max.messages.kbytes", 1);
    let a = a.listening().spawn();
    s.wait_for_metric(&a, "pawl_running_calls", "", |calls| calls == 1.0);
    s.produce(held());
    s.wait_for_metric(&a, "pawl_partition_lag", "", |lag| lag == 4000.0);
    s.switch(Switch::Released, true);
}

#[test]
fn the_series_of_a_partition_that_has_left_go_to_zero() {
    let s = scenario(2);
    s.set("drain_timeout", "10ms");
    s.produce(acting(2, 2, |_| Act::Hold));
    let a = s.worker("a").listening().spawn();
    a.disturb();
    s.wait_for_metric(&a, "pawl_partition_lag", "", |lag| lag == 2.0);
    s.worker("b").start().wait_to_own(1);
    s.wait_for_metric(&a, "pawl_partitions", "", |owned| owned == 1.0);
    s.wait_for_metric(&a, "pawl_partition_lag", "", |lag| lag == 1.0);
    s.switch(Switch::Released, true);
}

/// No other test may give this process a recorder.
#[test]
fn a_worker_installs_no_recorder_and_metrics_says_so_until_it_is_given_a_source() {
    let s = scenario(1);
    s.produce(passing(1, 1));
    let a = s.worker("a").listening().start();
    s.wait_for_the_end();
    let (status, text) = s.get(&a, "/metrics");
    assert!(status == 501 && text.contains("pawl::telemetry::init"), "{status} {text}");
    pawl::telemetry::serve_metrics_from(|| "mine 1\n".into()).unwrap();
    assert_eq!(s.get(&a, "/metrics"), (200, "mine 1\n".into()));
}

#[test]
fn the_rules_dashboard_and_docs_name_only_metrics_that_exist_and_the_reference_has_them_all() {
    let s = scenario(1);
    s.set("tenants.from", "key-prefix:/")
        .set("adaptive.enabled", true)
        .set("dead_letters.single_worker", true);
    s.block_on(s.admin().create_topic(&NewTopic::new("dlt", 1))).unwrap();
    s.set("dead_letters.publish_to", "dlt");
    s.produce(one_among(2, 0, Act::Permanent).chain((0..200).map(|_| Input::new(Act::Hold).key("acme/1"))));
    let a = s.worker("a").set("max_buffered_bytes", "16KiB").listening().spawn();
    s.wait_for_metric(&a, "pawl_deferred_records", "", |records| records > 100.0);
    s.wait_for_metric(&a, "pawl_tenant_failing", r#"tenant="acme""#, |failing| failing == 1.0);
    s.switch(Switch::Released, true);
    s.wait_for_metric(&a, "pawl_deferred_total", r#"outcome="succeeded""#, |records| records > 100.0);
    s.wait_for_metric(&a, "pawl_dead_letters_published_total", "", |records| records == 1.0);
    s.wait_for_metric(&a, "pawl_partition_lag", "", |_| true);
    let served = s.wait_for_metric(&a, "pawl_handler_duration_seconds_count", "", |calls| calls > 0.0);
    let (served, root) = (names_in(&served), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let named_in = |file: &Path| names_in(&fs::read_to_string(root.join(file)).unwrap());

    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let monitoring = ["deploy/alerts.yml", "deploy/dashboard.json"].map(Into::into);
    for file in docs.filter(|path| path.is_file()).chain(monitoring) {
        // These are crates.
        let named = &named_in(&file) - &names_in("pawl_broker pawl_kafka pawl_tests");
        assert_eq!(&named - &served, BTreeSet::new(), "{} names metrics that do not exist", file.display());
    }
    assert_eq!(
        &served - &named_in(Path::new("docs/metrics.md")),
        BTreeSet::new(),
        "these are not in the docs"
    );
}

fn names_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("pawl_")).map(String::from).collect()
}
