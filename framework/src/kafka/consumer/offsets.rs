//! Lists of partitions with what the safe API leaves out: leader epochs, and metadata that is not UTF-8.
#![allow(unsafe_code)]

use std::ffi::CStr;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList, bindings as sys};

use crate::TopicPartition;
use crate::model::Commit;

/// One element of a list that librdkafka has filled in.
pub(super) struct Listed {
    pub(super) partition: TopicPartition,
    pub(super) commit: Option<Commit>,
    pub(super) error: Code,
}

pub(super) fn list<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(partition.topic(), partition.partition());
    }
    list
}

/// Without a commit, a partition is listed at its beginning.
pub(super) fn list_at<'a>(
    positions: impl IntoIterator<Item = (&'a TopicPartition, Option<&'a Commit>)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, commit) in positions {
        let mut element = list.add_partition(partition.topic(), partition.partition());
        // Only a negative offset is refused, and `read` lets none through.
        let _ = element.set_offset(commit.map_or(Offset::Beginning, |commit| Offset::Offset(commit.offset)));
        let Some(commit) = commit else { continue };
        if !commit.metadata.is_empty() {
            element.set_metadata(&commit.metadata);
        }
        // SAFETY: the list owns `cnt` elements, of which one was just added.
        unsafe {
            let list = &*list.ptr();
            sys::rd_kafka_topic_partition_set_leader_epoch(
                list.elems.add(list.cnt as usize - 1),
                commit.leader_epoch,
            );
        }
    }
    list
}

/// # Safety
///
/// `list` must be null or valid.
pub(super) unsafe fn read(list: *const sys::rd_kafka_topic_partition_list_t) -> Vec<Listed> {
    // SAFETY: a valid list has `cnt` elements. Each has a topic name, and `metadata_size` bytes of metadata.
    unsafe {
        let Some(list) = list.as_ref() else { return Vec::new() };
        let elements = (0..list.cnt as usize).map(|index| &*list.elems.add(index));
        let listed = elements.map(|element| {
            let metadata = super::bytes(element.metadata, element.metadata_size).unwrap_or_default();
            let commit = (element.offset >= 0).then(|| Commit {
                offset: element.offset,
                leader_epoch: sys::rd_kafka_topic_partition_get_leader_epoch(element),
                metadata: String::from_utf8_lossy(metadata).into_owned(),
            });
            let partition =
                TopicPartition::new(&CStr::from_ptr(element.topic).to_string_lossy(), element.partition);
            Listed { partition, commit, error: element.err.into() }
        });
        listed.collect()
    }
}
