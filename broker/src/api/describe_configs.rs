use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::prelude::*;
use crate::Config;
use crate::node::NODE_ID;
use crate::settings::{KNOWN, Kind, Settings};
use crate::store;

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;

// Where a value comes from.
const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

impl Serve for DescribeConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;
    const LAYOUT: Field =
        Struct(&[Array(&Struct(&[Fixed(1), Name, Array(&Name)])), Fixed(1), Since(3, &Fixed(1))]);
    type Reply = DescribeConfigsResponse;

    async fn serve(self, cx: &mut Context<'_>) -> Self::Reply {
        let store = cx.node.store.lock();
        let resources =
            distinct(self.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
        let results = resources.map(|resource| {
            let name = resource.resource_name;
            let found = cx.attempt(|| match resource.resource_type {
                TOPIC => store::check_name(&name)
                    .and(store.topic(&name))
                    .map(|topic| entries(&topic.settings).collect()),
                // The empty name asks what was changed for all brokers at run time, and nothing can be.
                BROKER if name.is_empty() => Ok(Vec::new()),
                BROKER if name.parse() == Ok(NODE_ID) => Ok(broker_entries(&cx.node.config)),
                _ => Err(Error::refused(
                    ErrorCode::InvalidRequest,
                    format!("only topics and broker {NODE_ID} have settings"),
                )),
            });
            let reply = DescribeConfigsResult::default()
                .with_error_code(found.code())
                .with_error_message(found.message());
            let mut configs = found.unwrap_or_default();
            if let Some(keys) = resource.configuration_keys.filter(|keys| !keys.is_empty()) {
                configs.retain(|entry| keys.contains(&entry.name));
            }
            reply.with_resource_type(resource.resource_type).with_resource_name(name).with_configs(configs)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

pub(super) fn entries(settings: &Settings) -> impl Iterator<Item = Entry> {
    KNOWN.iter().map(|&(name, _, kind)| {
        let source = if settings.overrides.contains_key(name) { SET_ON_TOPIC } else { DEFAULT };
        entry(name, settings.get(name), kind).with_config_source(source)
    })
}

fn broker_entries(config: &Config) -> Vec<Entry> {
    let entries = [
        entry("auto.create.topics.enable", config.auto_create_topics, Kind::Boolean),
        entry("default.replication.factor", 1, Kind::Int(1)),
        entry("group.min.session.timeout.ms", config.min_session_timeout.as_millis(), Kind::Int(0)),
        entry("max.connections", config.max_connections, Kind::Int(0)),
        entry("num.partitions", config.default_partitions, Kind::Int(1)),
    ];
    entries.map(|entry| entry.with_config_source(SET_AT_START).with_read_only(true)).into()
}

fn entry(name: &'static str, value: impl ToString, kind: Kind) -> Entry {
    let config_type = match kind {
        Kind::Boolean => 1,
        Kind::Choice(_) => 2,
        Kind::Int(_) => 3,
        Kind::Long(_) => 5,
        Kind::Ratio => 6,
        Kind::Choices(_) => 7,
    };
    let entry = Entry::default().with_name(name.into()).with_value(Some(value.to_string().into()));
    entry.with_config_type(config_type).with_documentation(None)
}
