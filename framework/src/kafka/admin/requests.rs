//! Each admin request, with the function that reads its answer.
//!
//! All of this is sound for the same two reasons. librdkafka copies a request's arguments before it returns, and
//! whatever an answer's getters return lives as long as its event, which outlives the reader.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use super::call::{Call, Fault, Owned, Place, c_string, check, check_error, items, only, text};
use super::types::{
    Group, GroupState, GroupSummary, Member, NewTopic, Partition, Topic, TopicConfig, TopicId,
};
use crate::kafka::polled::PolledClient;

type Started<'a, T> = Result<Call<'a, T>, Fault>;
type Event = *const sys::rd_kafka_event_t;

/// Blocks until a broker answers. Only for a new client: librdkafka asks about every topic that it knows, and lets
/// the broker create them. With none, the request needs no permission either.
pub(super) fn first_metadata(client: &PolledClient, timeout: Duration) -> Result<(), Fault> {
    let (native, millis) = (client.client().native_ptr(), timeout.as_millis() as c_int);
    let mut metadata = ptr::null();
    // SAFETY: the client is alive. On success the metadata is ours to destroy.
    unsafe {
        check(sys::rd_kafka_metadata(native, 0, ptr::null_mut(), &mut metadata, millis), ptr::null())?;
        sys::rd_kafka_metadata_destroy(metadata);
    }
    Ok(())
}

pub(super) fn create_topic<'a>(client: &'a PolledClient, topic: &NewTopic, dry_run: bool) -> Started<'a, ()> {
    let name = c_string(&topic.name)?;
    let replication = topic.replication.map_or(-1, c_int::from);
    // SAFETY: see the top of this file.
    unsafe {
        let new = sys::rd_kafka_NewTopic_new(
            name.as_ptr(),
            topic.partitions as c_int,
            replication,
            ptr::null_mut(),
            0,
        );
        let new = Owned::new(new, sys::rd_kafka_NewTopic_destroy)?;
        for (name, value) in &topic.configs {
            let (name, value) = (c_string(name)?, c_string(value)?);
            check(sys::rd_kafka_NewTopic_set_config(new.get(), name.as_ptr(), value.as_ptr()), ptr::null())?;
        }
        let read = |event| read_topic_result(items(sys::rd_kafka_CreateTopics_result_topics, event));
        Call::start(client, read, |native, options, queue| {
            sys::rd_kafka_AdminOptions_set_validate_only(options, dry_run.into(), ptr::null_mut(), 0);
            sys::rd_kafka_CreateTopics(native, &mut new.get(), 1, options, queue)
        })
    }
}

pub(super) fn delete_topic<'a>(client: &'a PolledClient, topic: &str) -> Started<'a, ()> {
    let name = c_string(topic)?;
    // SAFETY: see the top of this file.
    unsafe {
        let doomed =
            Owned::new(sys::rd_kafka_DeleteTopic_new(name.as_ptr()), sys::rd_kafka_DeleteTopic_destroy)?;
        let read = |event| read_topic_result(items(sys::rd_kafka_DeleteTopics_result_topics, event));
        Call::start(client, read, |native, options, queue| {
            sys::rd_kafka_DeleteTopics(native, &mut doomed.get(), 1, options, queue)
        })
    }
}

pub(super) fn grow_topic<'a>(client: &'a PolledClient, topic: &str, partitions: u32) -> Started<'a, ()> {
    let name = c_string(topic)?;
    // SAFETY: see the top of this file.
    unsafe {
        let new = sys::rd_kafka_NewPartitions_new(name.as_ptr(), partitions as usize, ptr::null_mut(), 0);
        let new = Owned::new(new, sys::rd_kafka_NewPartitions_destroy)?;
        let read = |event| read_topic_result(items(sys::rd_kafka_CreatePartitions_result_topics, event));
        Call::start(client, read, |native, options, queue| {
            sys::rd_kafka_CreatePartitions(native, &mut new.get(), 1, options, queue)
        })
    }
}

unsafe fn read_topic_result(results: &[*const sys::rd_kafka_topic_result_t]) -> Result<(), Fault> {
    let result = only(results)?;
    // SAFETY: see the top of this file.
    unsafe {
        check(sys::rd_kafka_topic_result_error(result), sys::rd_kafka_topic_result_error_string(result))
    }
}

/// Each topic by its name, or why it cannot be described.
pub(super) type Topics = BTreeMap<String, Result<Topic, Fault>>;

/// The names must be distinct.
pub(super) fn describe_topics<'a>(
    client: &'a PolledClient,
    topics: &[&str],
    broker: Option<i32>,
) -> Started<'a, Topics> {
    let names = topics.iter().map(|name| c_string(name)).collect::<Result<Vec<_>, _>>()?;
    let mut names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: see the top of this file.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let topics = Owned::new(topics, sys::rd_kafka_TopicCollection_destroy)?;
        let read = |event| {
            let topics = items(sys::rd_kafka_DescribeTopics_result_topics, event).iter();
            Ok(topics
                .map(|&topic| (text(sys::rd_kafka_TopicDescription_name(topic)), read_topic(topic)))
                .collect())
        };
        Call::start(client, read, |native, options, queue| {
            send_to(options, broker);
            sys::rd_kafka_DescribeTopics(native, topics.get(), options, queue)
        })
    }
}

unsafe fn read_topic(topic: *const sys::rd_kafka_TopicDescription_t) -> Result<Topic, Fault> {
    // SAFETY: see the top of this file.
    unsafe {
        check_error(sys::rd_kafka_TopicDescription_error(topic))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let partitions = items(sys::rd_kafka_TopicDescription_partitions, topic);
        let mut partitions: Vec<_> = partitions.iter().map(|&partition| read_partition(partition)).collect();
        partitions.sort_by_key(|partition| partition.id);
        Ok(Topic {
            name: text(sys::rd_kafka_TopicDescription_name(topic)),
            id: TopicId::from_halves(
                sys::rd_kafka_Uuid_most_significant_bits(id),
                sys::rd_kafka_Uuid_least_significant_bits(id),
            ),
            internal: sys::rd_kafka_TopicDescription_is_internal(topic) != 0,
            partitions,
        })
    }
}

unsafe fn read_partition(partition: *const sys::rd_kafka_TopicPartitionInfo_t) -> Partition {
    // SAFETY: see the top of this file.
    unsafe {
        let id_of =
            |node: &*const sys::rd_kafka_Node_t| (!node.is_null()).then(|| sys::rd_kafka_Node_id(*node));
        let ids_of = |nodes| items(nodes, partition).iter().filter_map(id_of).collect();
        Partition {
            id: sys::rd_kafka_TopicPartitionInfo_partition(partition),
            leader: id_of(&sys::rd_kafka_TopicPartitionInfo_leader(partition)).filter(|&id| id >= 0),
            replicas: ids_of(sys::rd_kafka_TopicPartitionInfo_replicas),
            in_sync: ids_of(sys::rd_kafka_TopicPartitionInfo_isr),
        }
    }
}

pub(super) fn topic_configs<'a>(
    client: &'a PolledClient,
    topic: &str,
) -> Started<'a, BTreeMap<String, TopicConfig>> {
    let name = c_string(topic)?;
    // SAFETY: see the top of this file.
    unsafe {
        let resource = sys::rd_kafka_ConfigResource_new(
            sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
            name.as_ptr(),
        );
        let resource = Owned::new(resource, sys::rd_kafka_ConfigResource_destroy)?;
        Call::start(client, read_configs, |native, options, queue| {
            sys::rd_kafka_DescribeConfigs(native, &mut resource.get(), 1, options, queue)
        })
    }
}

unsafe fn read_configs(event: Event) -> Result<BTreeMap<String, TopicConfig>, Fault> {
    let own = sys::rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG;
    // SAFETY: see the top of this file.
    unsafe {
        let resource = only(items(sys::rd_kafka_DescribeConfigs_result_resources, event))?;
        check(
            sys::rd_kafka_ConfigResource_error(resource),
            sys::rd_kafka_ConfigResource_error_string(resource),
        )?;
        let configs = items(sys::rd_kafka_ConfigResource_configs, resource).iter().map(|&entry| {
            let value = text(sys::rd_kafka_ConfigEntry_value(entry));
            let inherited = sys::rd_kafka_ConfigEntry_source(entry) != own;
            (text(sys::rd_kafka_ConfigEntry_name(entry)), TopicConfig { value, inherited })
        });
        Ok(configs.collect())
    }
}

pub(super) type Isolation = sys::rd_kafka_IsolationLevel_t;

const UNANSWERED: (i64, Code) = (sys::RD_KAFKA_OFFSET_INVALID as i64, Code::NoError);

/// Each place's offset is a time in milliseconds, or one of Kafka's codes for the first and the end offset.
pub(super) fn list_offsets<'a>(
    client: &'a PolledClient,
    places: &[Place],
    isolation: Isolation,
) -> Started<'a, Vec<Place>> {
    let list = Place::list(places)?;
    // SAFETY: see the top of this file.
    unsafe {
        let read = |event| {
            let found = items(sys::rd_kafka_ListOffsets_result_infos, event).iter();
            let elements = found.map(|&info| &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info));
            // librdkafka reports no error for the partitions of a leader whose request has failed.
            if elements.clone().any(|element| (element.offset, element.err.into()) == UNANSWERED) {
                return Err(Fault::new(Code::BrokerTransportFailure, "a leader did not answer"));
            }
            elements.map(|element| Place::read(element)).collect()
        };
        Call::start(client, read, |native, options, queue| {
            // It fails only for a level that does not exist.
            sys::rd_kafka_AdminOptions_set_isolation_level(options, isolation);
            sys::rd_kafka_ListOffsets(native, list.ptr(), options, queue)
        })
    }
}

pub(super) fn delete_records<'a>(client: &'a PolledClient, before: &[Place]) -> Started<'a, ()> {
    let list = Place::list(before)?;
    // SAFETY: see the top of this file.
    unsafe {
        let doomed =
            Owned::new(sys::rd_kafka_DeleteRecords_new(list.ptr()), sys::rd_kafka_DeleteRecords_destroy)?;
        let read = |event| Place::read_all(sys::rd_kafka_DeleteRecords_result_offsets(event)).map(drop);
        Call::start(client, read, |native, options, queue| {
            sys::rd_kafka_DeleteRecords(native, &mut doomed.get(), 1, options, queue)
        })
    }
}

pub(super) fn list_groups(client: &PolledClient) -> Started<'_, Vec<GroupSummary>> {
    // SAFETY: see the top of this file.
    unsafe {
        let read = |event| {
            // A list that silently lacked one broker's groups would mislead.
            for &error in items(sys::rd_kafka_ListConsumerGroups_result_errors, event) {
                check_error(error)?;
            }
            let groups = items(sys::rd_kafka_ListConsumerGroups_result_valid, event).iter().map(|&group| {
                let state = group_state(sys::rd_kafka_ConsumerGroupListing_state(group));
                GroupSummary { name: text(sys::rd_kafka_ConsumerGroupListing_group_id(group)), state }
            });
            Ok(groups.collect())
        };
        Call::start(client, read, |native, options, queue| {
            sys::rd_kafka_ListConsumerGroups(native, options, queue)
        })
    }
}

/// The group and its members, without its partitions.
pub(super) fn describe_group<'a>(
    client: &'a PolledClient,
    group: &str,
    broker: Option<i32>,
) -> Started<'a, Group> {
    let name = c_string(group)?;
    // SAFETY: see the top of this file.
    unsafe {
        Call::start(client, read_group, |native, options, queue| {
            send_to(options, broker);
            sys::rd_kafka_DescribeConsumerGroups(native, &mut name.as_ptr(), 1, options, queue)
        })
    }
}

/// Without a broker, librdkafka finds the group's coordinator.
unsafe fn send_to(options: *mut sys::rd_kafka_AdminOptions_t, broker: Option<i32>) {
    if let Some(broker) = broker {
        // SAFETY: the options are alive, and an error text of no length is never written.
        unsafe { sys::rd_kafka_AdminOptions_set_broker(options, broker, std::ptr::null_mut(), 0) };
    }
}

unsafe fn read_group(event: Event) -> Result<Group, Fault> {
    // SAFETY: see the top of this file.
    unsafe {
        let group = only(items(sys::rd_kafka_DescribeConsumerGroups_result_groups, event))?;
        check_error(sys::rd_kafka_ConsumerGroupDescription_error(group))?;
        let state = sys::rd_kafka_ConsumerGroupDescription_state(group);
        if state == sys::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_DEAD {
            return Err(Fault::new(Code::GroupIdNotFound, ""));
        }
        let members = (0..sys::rd_kafka_ConsumerGroupDescription_member_count(group))
            .map(|index| read_member(sys::rd_kafka_ConsumerGroupDescription_member(group, index)));
        Ok(Group {
            name: text(sys::rd_kafka_ConsumerGroupDescription_group_id(group)),
            state: group_state(state),
            members: members.collect::<Result<_, _>>()?,
            partitions: Vec::new(),
        })
    }
}

unsafe fn read_member(member: *const sys::rd_kafka_MemberDescription_t) -> Result<Member, Fault> {
    // SAFETY: see the top of this file.
    unsafe {
        let assigned =
            sys::rd_kafka_MemberAssignment_partitions(sys::rd_kafka_MemberDescription_assignment(member));
        let instance = text(sys::rd_kafka_MemberDescription_group_instance_id(member));
        Ok(Member {
            id: text(sys::rd_kafka_MemberDescription_consumer_id(member)),
            instance_id: Some(instance).filter(|instance| !instance.is_empty()),
            client_id: text(sys::rd_kafka_MemberDescription_client_id(member)),
            host: text(sys::rd_kafka_MemberDescription_host(member)).trim_start_matches('/').to_owned(),
            assignment: Place::read_all(assigned)?
                .into_iter()
                .map(|place| (place.topic, place.partition))
                .collect(),
        })
    }
}

fn group_state(state: sys::rd_kafka_consumer_group_state_t) -> GroupState {
    use sys::rd_kafka_consumer_group_state_t::*;
    match state {
        RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY => GroupState::Empty,
        RD_KAFKA_CONSUMER_GROUP_STATE_STABLE => GroupState::Stable,
        RD_KAFKA_CONSUMER_GROUP_STATE_PREPARING_REBALANCE
        | RD_KAFKA_CONSUMER_GROUP_STATE_COMPLETING_REBALANCE => GroupState::Rebalancing,
        _ => GroupState::Unknown,
    }
}

pub(super) fn commits<'a>(
    client: &'a PolledClient,
    group: &str,
    broker: Option<i32>,
) -> Started<'a, Vec<Place>> {
    let name = c_string(group)?;
    // SAFETY: see the top of this file. A null list asks for every partition.
    unsafe {
        let wanted = sys::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
        let wanted = Owned::new(wanted, sys::rd_kafka_ListConsumerGroupOffsets_destroy)?;
        let read =
            |event| read_group_result(items(sys::rd_kafka_ListConsumerGroupOffsets_result_groups, event));
        Call::start(client, read, |native, options, queue| {
            send_to(options, broker);
            sys::rd_kafka_ListConsumerGroupOffsets(native, &mut wanted.get(), 1, options, queue)
        })
    }
}

pub(super) fn commit<'a>(client: &'a PolledClient, group: &str, places: &[Place]) -> Started<'a, ()> {
    let (name, list) = (c_string(group)?, Place::list(places)?);
    // SAFETY: see the top of this file.
    unsafe {
        let new = sys::rd_kafka_AlterConsumerGroupOffsets_new(name.as_ptr(), list.ptr());
        let new = Owned::new(new, sys::rd_kafka_AlterConsumerGroupOffsets_destroy)?;
        let read = |event| {
            read_group_result(items(sys::rd_kafka_AlterConsumerGroupOffsets_result_groups, event)).map(drop)
        };
        Call::start(client, read, |native, options, queue| {
            sys::rd_kafka_AlterConsumerGroupOffsets(native, &mut new.get(), 1, options, queue)
        })
    }
}

pub(super) fn delete_group<'a>(client: &'a PolledClient, group: &str) -> Started<'a, ()> {
    let name = c_string(group)?;
    // SAFETY: see the top of this file.
    unsafe {
        let doomed =
            Owned::new(sys::rd_kafka_DeleteGroup_new(name.as_ptr()), sys::rd_kafka_DeleteGroup_destroy)?;
        let read =
            |event| read_group_result(items(sys::rd_kafka_DeleteGroups_result_groups, event)).map(drop);
        Call::start(client, read, |native, options, queue| {
            sys::rd_kafka_DeleteGroups(native, &mut doomed.get(), 1, options, queue)
        })
    }
}

unsafe fn read_group_result(results: &[*const sys::rd_kafka_group_result_t]) -> Result<Vec<Place>, Fault> {
    let result = only(results)?;
    // SAFETY: see the top of this file.
    unsafe {
        check_error(sys::rd_kafka_group_result_error(result))?;
        Place::read_all(sys::rd_kafka_group_result_partitions(result))
    }
}
