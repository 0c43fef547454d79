//! The topic copy that a worker creates, on a cluster whose defaults are weaker than its sources.

use std::sync::Arc;

use pawl::admin::NewTopic;
use pawl_tests::apache::Cluster;
use pawl_tests::{Kafka, Scenario};

use crate::scenarios::parked::copy_topic;

#[test]
fn a_new_copy_is_as_durable_as_its_sources() {
    let cluster = Cluster::start(&[
        "--nodes=3",
        "--set=default.replication.factor=1",
        "--set=min.insync.replicas=1",
        "--set=log.cleaner.delete.retention.ms=1000",
    ]);
    let s = Scenario::new(Kafka::Cluster(Arc::new(cluster)), 1);
    let source = NewTopic::new("payments", 1).replication(3).config("min.insync.replicas", "2");
    s.block_on(s.admin().create_topic(&source)).unwrap();
    s.set("topics", format!("{},payments", s.topic())).set("dead_letters.topic", copy_topic(&s));
    s.worker("a").start().wait_to_own(2);

    let copy = s.block_on(s.admin().describe_topic(&copy_topic(&s))).unwrap();
    assert_eq!(copy.topic.partitions[0].replicas.len(), 3);
    assert_eq!(copy.configs["min.insync.replicas"].value, "2");
    assert_eq!(copy.configs["delete.retention.ms"].value, "86400000");
}
