//! Turns librdkafka's rebalance callback into an event, to be answered later.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr;

use super::{Client, offsets};
use crate::engine::Rebalance;
use crate::kafka::client::Context;

#[derive(Default)]
pub(super) struct Rebalances {
    /// The first is the one being answered.
    pub(super) unanswered: Mutex<VecDeque<Rebalance>>,
    /// Once the driver has gone, rebalances are answered on the spot.
    pub(super) closing: AtomicBool,
}

/// Answers with no offsets, for a consumer that will read nothing more.
pub(super) fn dismiss(client: &Client, rebalance: &Rebalance) {
    // The close goes on whether or not the answer is still wanted.
    let _ = match rebalance {
        Rebalance::Assign(partitions) => assign(client, &offsets::list(partitions)),
        Rebalance::Revoke(partitions) | Rebalance::Lose(partitions) => {
            unassign(client, &offsets::list(partitions))
        }
    };
}

pub(super) fn assign(client: &Client, list: &TopicPartitionList) -> KafkaResult<()> {
    if is_cooperative(client) { client.incremental_assign(list) } else { client.assign(list) }
}

pub(super) fn unassign(client: &Client, list: &TopicPartitionList) -> KafkaResult<()> {
    if is_cooperative(client) { client.incremental_unassign(list) } else { client.unassign() }
}

fn is_cooperative(client: &Client) -> bool {
    matches!(client.rebalance_protocol(), RebalanceProtocol::Cooperative)
}

impl ConsumerContext for Context<Rebalances> {
    fn rebalance(&self, client: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        // SAFETY: the list is valid during the callback.
        let partitions =
            unsafe { offsets::read(list.ptr()) }.into_iter().map(|listed| listed.partition).collect();
        let rebalance = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(partitions),
            _ if client.assignment_lost() => Rebalance::Lose(partitions),
            _ => Rebalance::Revoke(partitions),
        };
        if self.events.closing.load(Ordering::Acquire) {
            dismiss(client, &rebalance);
        } else {
            self.events.unanswered.lock().push_back(rebalance);
        }
    }
}
