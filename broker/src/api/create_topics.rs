use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, CreateTopicsResponse};
use uuid::Uuid;

use super::describe_configs;
use super::prelude::*;
use crate::node::NODE_ID;
use crate::settings::Settings;

/// Leaves the number of partitions or replicas to the broker.
const DEFAULT: i32 = -1;

impl Serve for CreateTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=7;
    const LAYOUT: Field = Struct(&[
        Array(&Struct(&[
            Name,
            Fixed(6),
            Array(&Struct(&[Fixed(4), Array(&Fixed(4))])),
            Array(&Struct(&[Name, Text])),
        ])),
        Fixed(5),
    ]);
    type Reply = CreateTopicsResponse;

    async fn serve(self, cx: &mut Context<'_>) -> Self::Reply {
        let repeated = repeated(self.topics.iter().map(|topic| topic.name.clone()));
        let results = distinct(self.topics, |topic| topic.name.clone()).map(|topic| {
            let created = cx.attempt(|| match repeated.contains(&topic.name) {
                true => Err(Error::refused(ErrorCode::InvalidRequest, "the request names the topic twice")),
                false => create(&topic, self.validate_only, cx),
            });
            let (code, message) = (created.code(), created.message());
            created
                .unwrap_or_default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(message)
        });
        CreateTopicsResponse::default().with_topics(results.collect())
    }
}

fn create(topic: &CreatableTopic, validate_only: bool, cx: &Context<'_>) -> Result<CreatableTopicResult> {
    let mut store = cx.node.store.lock();
    store.check_new_topic(&topic.name, 1)?;
    for config in &topic.configs {
        cx.node.config.policy.check_topic_setting(&config.name, config.value.as_deref())?;
    }
    let overrides =
        topic.configs.iter().map(|config| (config.name.as_str(), config.value.as_deref().unwrap_or("")));
    let settings = Settings::new(overrides)?;
    let partitions = count_partitions(topic, cx.node.config.default_partitions)?;
    store.check_growth(0, partitions)?;

    let configs = describe_configs::entries(&settings).map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.name)
            .with_value(entry.value)
            .with_config_source(entry.config_source)
    });
    let configs = Some(configs.collect());
    let id =
        if validate_only { Uuid::nil() } else { store.create_topic(&topic.name, partitions, settings)? };
    Ok(CreatableTopicResult::default()
        .with_topic_id(id)
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs))
}

fn count_partitions(topic: &CreatableTopic, default: i32) -> Result<i32> {
    let replicas = i32::from(topic.replication_factor);
    if topic.assignments.is_empty() {
        if replicas != DEFAULT && replicas != 1 {
            let message =
                format!("this broker is a single node, so the replication factor must be 1, not {replicas}");
            return Err(Error::refused(ErrorCode::InvalidReplicationFactor, message));
        }
        return Ok(if topic.num_partitions == DEFAULT { default } else { topic.num_partitions });
    }
    if topic.num_partitions != DEFAULT || replicas != DEFAULT {
        let message = "give either assignments, or the numbers of partitions and replicas";
        return Err(Error::refused(ErrorCode::InvalidRequest, message));
    }
    let mut indexes: Vec<_> = topic.assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    if !indexes.iter().copied().eq(0..indexes.len() as i32) {
        return Err(Error::refused(
            ErrorCode::InvalidReplicaAssignment,
            "partitions are numbered from 0, with no gap",
        ));
    }
    topic.assignments.iter().try_for_each(|assignment| check_replicas(&assignment.broker_ids))?;
    Ok(indexes.len() as i32)
}

pub(super) fn check_replicas(brokers: &[BrokerId]) -> Result<()> {
    if brokers == [BrokerId(NODE_ID)] {
        return Ok(());
    }
    Err(Error::refused(ErrorCode::InvalidReplicaAssignment, format!("the only broker is {NODE_ID}")))
}
