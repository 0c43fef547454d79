use std::time::{Duration, Instant};

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::Delivery;
use super::prelude::*;
use crate::Commit;
use crate::groups::Caller;

/// Like Apache Kafka, this checks neither that the member owns the partition nor that the offset rises.
impl Serve for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=8;
    const LAYOUT: Field = Struct(&[
        Name,
        Fixed(4),
        Name,
        Since(7, &Name),
        Until(4, &Fixed(8)),
        Array(&Struct(&[Name, Array(&Struct(&[Fixed(12), Since(6, &Fixed(4)), Text]))])),
    ]);
    type Reply = OffsetCommitResponse;

    async fn serve(self, cx: &mut Context<'_>) -> Self::Reply {
        cx.delivery = Delivery::OnceDurable;
        let caller = Caller::new(
            &self.member_id,
            self.group_instance_id.as_deref(),
            self.generation_id_or_member_epoch,
        );
        // Held to the end, so that no eviction comes between the check and the commit.
        let mut groups = cx.node.groups.lock();
        let mut store = cx.node.store.lock();
        let mut quota = cx.node.commit_quota.lock();
        let mut throttle = Duration::ZERO;
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|partition| {
                let committed = cx.attempt(|| {
                    store.log(&topic.name, partition.partition_index)?;
                    let now = Instant::now();
                    groups.admit_commit(&self.group_id, caller, now)?;
                    let metadata = partition.committed_metadata.unwrap_or_default().to_string();
                    cx.node.config.policy.check_offset_metadata(&metadata)?;
                    if let Err(wait) =
                        quota.admit(&self.group_id, &topic.name, partition.partition_index, now)
                    {
                        throttle = throttle.max(wait);
                        return Err(ErrorCode::ThrottlingQuotaExceeded.into());
                    }
                    store.commit(Commit {
                        group: self.group_id.to_string(),
                        topic: topic.name.to_string(),
                        partition: partition.partition_index,
                        offset: partition.committed_offset,
                        leader_epoch: partition.committed_leader_epoch,
                        metadata,
                        client_id: format!("{:.255}", cx.client_id),
                    })
                });
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(committed.code())
            });
            OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        let topics = topics.collect();
        let throttle_ms = throttle.as_nanos().div_ceil(1_000_000) as i32;
        OffsetCommitResponse::default().with_topics(topics).with_throttle_time_ms(throttle_ms)
    }
}
