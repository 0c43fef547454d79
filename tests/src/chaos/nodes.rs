//! The faults of the brokers.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::messages::FindCoordinatorRequest;
use pawl::admin::Partition;

use super::Fault;
use crate::apache::{Cluster, Connection, text};
use crate::{Kafka, Scenario, wait_for};

/// The embedded broker, or the nodes of a cluster.
pub(super) struct Nodes<'a>(pub(super) &'a Scenario);

impl Nodes<'_> {
    /// Returns the node that is now down. The embedded broker has no other to stand in, so it is back at once.
    pub(super) fn harm(&self, fault: Fault, rng: &mut Rng) -> Option<i32> {
        if let Some(broker) = self.0.kafka().broker() {
            broker.stop();
            thread::sleep(Duration::from_millis(rng.u64(..1500)));
            broker.restart().unwrap();
            return None;
        }
        let partitions = self.wait_for_partitions("three copies", |partition| partition.in_sync.len() == 3);
        let leader = partitions[rng.usize(..partitions.len())].leader.unwrap();
        let node = if fault == Fault::KillCoordinator { self.coordinator() } else { leader };
        match fault {
            Fault::RestartBroker => self.cluster().stop_node(node),
            _ => self.cluster().kill_node(node),
        }
        self.wait_for_partitions("new leaders", |partition| partition.leader != Some(node));
        Some(node)
    }

    pub(super) fn start(&self, node: i32) {
        self.cluster().start_node(node);
    }

    pub(super) fn delete_topic(&self, topic: &str) {
        match self.0.kafka().broker() {
            // The scenario's admin client reaches this one through the proxy, which may have silenced it.
            Some(broker) => broker.delete_topic(topic).unwrap(),
            None => self.0.block_on(self.0.admin().delete_topic(topic)).unwrap(),
        }
    }

    fn wait_for_partitions(&self, what: &str, condition: impl Fn(&Partition) -> bool) -> Vec<Partition> {
        wait_for(what, || {
            let partitions = self.0.block_on(self.0.admin().topic(self.0.topic())).ok()?.partitions;
            partitions.iter().all(|it| it.leader.is_some() && condition(it)).then_some(partitions)
        })
    }

    fn coordinator(&self) -> i32 {
        let request = FindCoordinatorRequest::default().with_key(text(self.0.group()));
        wait_for("the group's coordinator", || {
            let answer = Connection::open(&self.cluster().nodes()[0]).ok()?.call(3, &request).ok()?;
            (answer.error_code == 0).then_some(answer.node_id.0)
        })
    }

    fn cluster(&self) -> &Cluster {
        let Kafka::Cluster(cluster) = self.0.kafka() else { unreachable!("only a cluster has nodes") };
        cluster
    }
}
