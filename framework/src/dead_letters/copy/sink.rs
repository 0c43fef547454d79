//! Writes records to the copy topic.

use super::format::{CopyRecord, Layout};
use crate::{Message, Producer, SendError};

#[derive(Clone, Debug)]
pub(super) struct Sink {
    pub(super) topic: String,
    pub(super) layout: Layout,
    pub(super) producer: Producer,
}

impl Sink {
    pub(super) async fn send<'a>(
        &self,
        records: &'a [CopyRecord],
    ) -> Result<Vec<i64>, (&'a CopyRecord, SendError)> {
        let mut deliveries = Vec::new();
        for record in records {
            let message =
                Message::to(&self.topic).partition(self.layout.home(record.source())).key(record.key());
            let message = record.value().into_iter().fold(message, Message::value);
            deliveries.push(self.producer.enqueue(message).await.map_err(|error| (record, error))?);
        }
        let mut offsets = Vec::new();
        for (record, delivery) in records.iter().zip(deliveries) {
            offsets.push(delivery.await.map_err(|error| (record, error))?.offset);
        }
        Ok(offsets)
    }
}
