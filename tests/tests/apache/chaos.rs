//! The runs that take real time.

use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use pawl::Connection;
use pawl::admin::Admin;
use pawl_tests::apache::Cluster;
use pawl_tests::chaos::{Chaos, Fault};
use pawl_tests::{Kafka, Scenario};

use crate::scenarios::parked::outages;

#[test]
fn a_short_chaos_run_on_three_nodes_breaks_no_promise() {
    let report =
        Chaos::parse_from(["pawl-chaos", "--records=20000", "--faults=20", "--tenants"]).run().unwrap();
    assert!(report.passed(), "{report}");
    // Otherwise it has shown less than it claims.
    assert!(report.faults.len() == Fault::KINDS && report.faults_under_load >= 10, "{report}");
    assert!(report.discarded > 0 && report.parked > report.discarded, "{report}");
}

#[test]
fn a_total_outage_of_a_minute_parks_at_most_ten_records() {
    outages::a_total_outage_parks_at_most_ten_records(Duration::from_secs(60));
}

/// A worker asks its admin client about each partition that it is given, and starts none until it has the answer.
#[test]
fn admin_clients_are_answered_while_a_node_is_down() {
    let cluster = Arc::new(Cluster::three_nodes());
    let s = Scenario::new(Kafka::Cluster(cluster.clone()), 1);
    // Kafka names a node at random as each client's controller.
    let connect = |_| s.block_on(Admin::connect(&Connection::new(cluster.bootstrap()))).unwrap();
    let admins = Vec::from_iter((0..16).map(connect));
    cluster.kill_node(1);
    for admin in &admins {
        s.block_on(admin.topic(s.topic())).unwrap();
    }
}
