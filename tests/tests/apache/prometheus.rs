//! Prometheus's own checker accepts the metrics, the alert rules and the dashboard's queries.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use pawl_tests::apache::output_of;
use pawl_tests::{Act, Kafka, Scenario};
use serde_json::{Value, json};

use crate::scenarios::one_among;

#[test]
fn promtool_accepts_the_metrics() {
    let s = Scenario::new(Kafka::embedded(), 1);
    s.produce(one_among(5, 1, Act::Permanent));
    let a = s.worker("a").listening().spawn();
    let metrics = s.wait_for_metric(&a, "pawl_handler_duration_seconds_count", "", |calls| calls == 5.0);
    let file = s.directory().join("metrics");
    fs::write(&file, metrics).unwrap();
    output_of(promtool().args(["check", "metrics"]).stdin(File::open(file).unwrap()));
}

#[test]
fn promtool_accepts_the_alert_rules_and_they_tell_stuck_from_busy() {
    output_of(promtool().args(["check", "rules", "--lint-fatal", "alerts.yml"]));
    output_of(promtool().args(["test", "rules", "alerts.test.yml"]));
}

#[test]
fn promtool_accepts_the_dashboards_queries() {
    let dashboard: Value = serde_json::from_str(include_str!("../../../deploy/dashboard.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(index, target): (usize, &Value)| json!({ "record": format!("query{index}"), "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "1m") });
    let rules = json!({ "groups": [{ "name": "dashboard", "rules": Vec::from_iter(targets.enumerate().map(rule)) }] });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, rules.to_string()).unwrap();
    output_of(promtool().args(["check", "rules"]).arg(file.path()));
}

#[test]
fn the_autoscalers_query_grows_only_for_workers_that_want_help_and_shrinks_for_idle_ones() {
    let query = include_str!("../../../deploy/kubernetes/keda.yaml").split_once("query: |").unwrap().1;
    let case = |(running, wants_help, workers): (u8, u8, f64)| {
        let values =
            [("running_calls", running), ("concurrency", 64), ("more_workers_would_help", wants_help)];
        let of = |pod| {
            values.map(|(name, value)| json!({"series": format!("pawl_{name}{{group='billing',pod='{pod}'}}"), "values": format!("{value}x5")}))
        };
        let expected =
            json!({"expr": query, "eval_time": "5m", "exp_samples": [{"labels": "{}", "value": workers}]});
        json!({"interval": "1m", "input_series": (["a", "b"].map(of).concat()), "promql_expr_test": [expected]})
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let cases = [(64, 1, 4.0), (2, 1, 4.0), (64, 0, 2.0), (16, 0, 0.625)].map(case);
    fs::write(&file, json!({ "tests": cases }).to_string()).unwrap();
    output_of(promtool().args(["test", "rules"]).arg(file.path()));
}

fn promtool() -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut command = Command::new(root.join("target/promtool"));
    command.current_dir(root.join("deploy"));
    command
}
