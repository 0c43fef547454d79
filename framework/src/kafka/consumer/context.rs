//! Turns librdkafka's rebalance callback into an event, to be answered later.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::{Client, offsets};
use crate::Connection;
use crate::engine::Rebalance;
use crate::kafka::client::Context;

pub(super) struct GroupContext {
    pub(super) base: Context,
    /// The first is the one being answered.
    pub(super) rebalances: Mutex<VecDeque<Rebalance>>,
    /// Once the driver has gone, rebalances are answered on the spot.
    pub(super) closing: AtomicBool,
}

impl GroupContext {
    pub(super) fn new(connection: &Connection) -> Self {
        Self { base: Context::new(connection), rebalances: Mutex::default(), closing: AtomicBool::new(false) }
    }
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

impl ConsumerContext for GroupContext {
    fn rebalance(&self, client: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        // SAFETY: the list is valid during the callback.
        let partitions =
            unsafe { offsets::read(list.ptr()) }.into_iter().map(|listed| listed.partition).collect();
        let rebalance = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(partitions),
            _ if client.assignment_lost() => Rebalance::Lose(partitions),
            _ => Rebalance::Revoke(partitions),
        };
        if self.closing.load(Ordering::Acquire) {
            dismiss(client, &rebalance);
        } else {
            self.rebalances.lock().push_back(rebalance);
        }
    }
}

impl ClientContext for GroupContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = <Context>::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // A fatal error is also returned by the next poll, and the worker may get past it.
        let level = if facility == "FATAL" { RDKafkaLogLevel::Debug } else { level };
        self.base.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.base.error(error, reason);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.base.stats_raw(statistics);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.base.generate_oauth_token(config)
    }
}
