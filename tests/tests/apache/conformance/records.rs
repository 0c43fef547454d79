//! The requests that write and read records, with their answers as text.

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    DeleteRecordsRequest, FetchRequest, FetchResponse, InitProducerIdRequest, InitProducerIdResponse,
    ListOffsetsRequest, OffsetForLeaderEpochRequest, ProduceRequest,
};
use pawl_tests::apache::text;
use pawl_tests::wait_for;

use super::batch;
use super::peer::{Peer, TIMEOUT_MS, outcome, sorted};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const NEWEST_RECORD: i64 = -3;
pub const NO_EPOCH: i32 = -1;

impl Peer {
    /// Writes to partition 0.
    pub fn produce(&mut self, topic: &str, records: Vec<u8>) -> String {
        self.produce_as(&produce_request(topic, [(0, records)]))
    }

    pub fn produce_as(&mut self, request: &ProduceRequest) -> String {
        self.ask(request, |response| {
            sorted(response.responses.iter().flat_map(|topic| &topic.partition_responses).map(|answer| {
                let details = format!("offset {}, log start {}", answer.base_offset, answer.log_start_offset);
                format!("{}: {}", answer.index, outcome(answer.error_code, details))
            }))
        })
    }

    pub fn new_producer(&mut self) -> InitProducerIdResponse {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        // Apache Kafka refuses until it has been given its first block of ids.
        wait_for("a producer id", || Some(self.call(&request)).filter(|answer| answer.error_code == 0))
    }

    /// Reads from partition 0.
    pub fn fetch(&mut self, topic: &str, offset: i64) -> String {
        self.fetch_as(&fetch_request(topic, [from(0, offset)]))
    }

    pub fn fetch_as(&mut self, request: &FetchRequest) -> String {
        self.ask(request, describe_fetch)
    }

    pub fn list_offset(&mut self, topic: &str, partition: i32, time: i64) -> String {
        self.list_offsets_as(topic, vec![at_time(partition, time)])
    }

    pub fn list_offsets_as(&mut self, topic: &str, partitions: Vec<ListOffsetsPartition>) -> String {
        let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(partitions);
        self.ask(
            &ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]),
            |response| {
                let found = &response.topics[0].partitions[0];
                let (offset, time, epoch) = (found.offset, found.timestamp, found.leader_epoch);
                outcome(found.error_code, format!("offset {offset}, time {time}, epoch {epoch}"))
            },
        )
    }

    pub fn end_of_epoch(&mut self, topic: &str, partition: i32, epoch: i32, current_epoch: i32) -> String {
        let partition = OffsetForLeaderPartition::default()
            .with_partition(partition)
            .with_leader_epoch(epoch)
            .with_current_leader_epoch(current_epoch);
        let topic = OffsetForLeaderTopic::default().with_topic(text(topic)).with_partitions(vec![partition]);
        let request =
            OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        self.ask(&request, |response| {
            let end = &response.topics[0].partitions[0];
            outcome(end.error_code, format!("epoch {} ends at {}", end.leader_epoch, end.end_offset))
        })
    }

    pub fn delete_records(&mut self, topic: &str, partition: i32, before: i64) -> String {
        let partition = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(before);
        let topic = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        self.ask(
            &DeleteRecordsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic]),
            |response| {
                let answer = &response.topics[0].partitions[0];
                outcome(answer.error_code, format!("log start {}", answer.low_watermark))
            },
        )
    }
}

pub fn produce_request(topic: &str, partitions: impl IntoIterator<Item = (i32, Vec<u8>)>) -> ProduceRequest {
    let partitions = partitions.into_iter().map(|(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(Some(records.into()))
    });
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

/// A fetch that does not wait.
pub fn fetch_request(topic: &str, partitions: impl Into<Vec<FetchPartition>>) -> FetchRequest {
    let topic = FetchTopic::default().with_topic(text(topic)).with_partitions(partitions.into());
    FetchRequest::default().with_topics(vec![topic])
}

pub fn from(partition: i32, offset: i64) -> FetchPartition {
    FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20)
}

pub fn at_time(partition: i32, time: i64) -> ListOffsetsPartition {
    ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time)
}

pub fn describe_fetch(response: FetchResponse) -> String {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions).map(|read| {
        let (start, stable, end) = (read.log_start_offset, read.last_stable_offset, read.high_watermark);
        let batches = read.records.as_deref().map(|bytes| batch::whole_batches(bytes).map(batch::describe));
        let batches = batches.map_or("null".to_owned(), |batches| format!("{:?}", Vec::from_iter(batches)));
        let details = format!("log {start}..{end}, stable {stable}, batches {batches}");
        format!("{}: {}", read.partition_index, outcome(read.error_code, details))
    });
    outcome(response.error_code, sorted(partitions))
}
