use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::Delivery;
use super::prelude::*;

impl Serve for ProduceRequest {
    const VERSIONS: RangeInclusive<i16> = 3..=11;
    const LAYOUT: Field =
        Struct(&[Name, Fixed(6), Array(&Struct(&[Name, Array(&Struct(&[Fixed(4), Blob]))]))]);
    type Reply = ProduceResponse;

    async fn serve(self, cx: &mut Context<'_>) -> Self::Reply {
        let mut any_failed = false;
        let topics = self.topic_data.into_iter().map(|topic| {
            let partitions = topic.partition_data.into_iter().map(|partition| {
                let appended = cx.attempt(|| {
                    if !(-1..=1).contains(&self.acks) {
                        return Err(ErrorCode::InvalidRequiredAcks.into());
                    }
                    let batch = partition.records.unwrap_or_default();
                    cx.node.config.policy.check_batch(&batch)?;
                    cx.node.change_logs(|store| store.append(&topic.name, partition.index, batch))
                });
                any_failed |= appended.is_err();
                let reply = PartitionProduceResponse::default()
                    .with_index(partition.index)
                    .with_error_code(appended.code())
                    .with_error_message(appended.message());
                match appended {
                    Ok(appended) => reply
                        .with_base_offset(appended.base_offset)
                        .with_log_append_time_ms(appended.append_time.unwrap_or(-1))
                        .with_log_start_offset(appended.start_offset),
                    Err(_) => reply.with_base_offset(-1),
                }
            });
            TopicProduceResponse::default()
                .with_partition_responses(partitions.collect())
                .with_name(topic.name)
        });
        let reply = ProduceResponse::default().with_responses(topics.collect());
        cx.delivery = match self.acks {
            -1 => Delivery::OnceDurable,
            // Hanging up is the only way to tell a producer that expects no reply.
            0 if any_failed => Delivery::HangUp,
            0 => Delivery::Never,
            _ => Delivery::Now,
        };
        reply
    }
}
