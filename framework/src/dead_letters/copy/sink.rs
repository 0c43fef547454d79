//! Writes records to the copy topic.

use super::format::{CopyRecord, Layout};
use crate::{Error, ErrorKind, Message, Producer, SendError};

#[derive(Clone, Debug)]
pub(super) struct Sink {
    pub(super) topic: String,
    pub(super) layout: Layout,
    pub(super) producer: Producer,
}

/// Why records were not all written. Some of them may have been.
#[derive(Debug)]
pub(super) enum Unsent {
    /// The same records may get through later.
    ForNow(Error),
    /// Sending them again is of no use. The kind is [`ErrorKind::NotFound`] if the topic is missing.
    ForGood(Error),
}

impl Unsent {
    fn of(record: &CopyRecord, error: SendError) -> Self {
        if error.is_retriable() && !matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound) {
            return Self::ForNow(error.into());
        }
        let message = format!("cannot copy {} to dead_letters.topic: {error}", record.key());
        Self::ForGood(Error::new(error.kind(), message))
    }
}

impl Sink {
    /// Writes the records in order, and gives their offsets.
    pub(super) async fn send(&self, records: &[CopyRecord]) -> Result<Vec<i64>, Unsent> {
        let mut deliveries = Vec::new();
        for record in records {
            let message =
                Message::to(&self.topic).partition(self.layout.home(record.source())).key(record.key());
            let message = record.value().into_iter().fold(message, Message::value);
            deliveries.push(self.producer.enqueue(message).await.map_err(|error| Unsent::of(record, error))?);
        }
        let mut offsets = Vec::new();
        for (record, delivery) in records.iter().zip(deliveries) {
            offsets.push(delivery.await.map_err(|error| Unsent::of(record, error))?.offset);
        }
        Ok(offsets)
    }
}
