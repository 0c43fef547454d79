use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::prelude::*;
use crate::node::NODE_ID;
use crate::settings::Settings;
use crate::store::{self, Store, Topic};

/// A bit for each operation that a topic's ACL can allow. There are no ACLs here.
const ALL_TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

impl Serve for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=12;
    const LAYOUT: Field = Struct(&[
        Array(&Struct(&[Since(10, &Fixed(16)), Name])),
        Since(4, &Fixed(1)),
        Since(8, &Until(10, &Fixed(1))),
        Since(8, &Fixed(1)),
    ]);
    type Reply = MetadataResponse;

    async fn serve(self, cx: &mut Context<'_>) -> Self::Reply {
        let mut store = cx.node.store.lock();
        let create = self.allow_auto_topic_creation && cx.node.config.auto_create_topics;
        // Version 0 has no null, so there an empty list asks for all topics.
        let asked = self.topics.filter(|topics| cx.version > 0 || !topics.is_empty()).unwrap_or_else(|| {
            store
                .topics()
                .map(|(name, _)| MetadataRequestTopic::default().with_name(Some(text(name))))
                .collect()
        });
        let by_name = asked.into_iter().map(|topic| match store.topic_name(topic.topic_id) {
            Ok(name) => MetadataRequestTopic::default().with_name(Some(text(name))),
            Err(_) => topic,
        });
        let topics = distinct(by_name.collect(), |topic| (topic.name.clone(), topic.topic_id)).map(|asked| {
            let described = cx.attempt(|| {
                let name = asked
                    .name
                    .as_ref()
                    .filter(|_| asked.topic_id.is_nil())
                    .ok_or(ErrorCode::UnknownTopicId)?;
                find(&mut store, name, create.then_some(cx.node.config.default_partitions)).map(describe)
            });
            let described = described.map(|topic| match self.include_topic_authorized_operations {
                true => topic.with_topic_authorized_operations(ALL_TOPIC_OPERATIONS),
                false => topic,
            });
            let code = described.code();
            let reply =
                described.unwrap_or_else(|_| MetadataResponseTopic::default().with_topic_id(asked.topic_id));
            reply
                .with_error_code(code)
                .with_name(asked.name.or_else(|| (cx.version < 12).then(Default::default)))
        });
        let (host, port) = cx.advertised();
        let broker =
            MetadataResponseBroker::default().with_node_id(NODE_ID.into()).with_host(host).with_port(port);
        MetadataResponse::default()
            .with_topics(topics.collect())
            .with_brokers(vec![broker])
            .with_cluster_id(cx.node.config.tells_cluster_id.then(|| text(store.cluster_id())))
            .with_controller_id(NODE_ID.into())
    }
}

fn find<'a>(store: &'a mut Store, name: &str, create_with: Option<i32>) -> Result<&'a Topic> {
    store::check_name(name)?;
    if let Some(partitions) = create_with.filter(|_| store.topic(name).is_err()) {
        store.create_topic(name, partitions, Settings::new([])?)?;
    }
    store.topic(name)
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.logs.iter().zip(0..).map(|(log, index)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(NODE_ID.into())
            .with_leader_epoch(log.marks.leader_epoch())
            .with_replica_nodes(vec![NODE_ID.into()])
            .with_isr_nodes(vec![NODE_ID.into()])
    });
    MetadataResponseTopic::default().with_topic_id(topic.id.0).with_partitions(partitions.collect())
}
