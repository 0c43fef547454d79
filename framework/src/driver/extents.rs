//! Where each partition starts and ends. The consumer learns that only by fetching, which stops just when the lag matters.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::admin::Admin;
use crate::engine::Extent;
use crate::{Error, TopicPartition};

/// Clones share the answers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extents(Arc<Mutex<HashMap<TopicPartition, Extent>>>);

impl Extents {
    pub(super) fn of(&self, partition: &TopicPartition) -> Extent {
        self.0.lock().get(partition).copied().unwrap_or_default()
    }

    /// On an error, the old answers stand. Without lag, no open transaction is in the way.
    pub(super) async fn refresh(&self, admin: &Admin, topics: &[String], has_lag: bool) -> Result<(), Error> {
        let topics = admin.existing_topics(topics).await?;
        let ranges = admin.offset_ranges(&topics).await?;
        // After the ends, so that one below its end is a transaction's, and not merely older.
        let stable_ends = admin.stable_ends(if has_lag { &topics } else { &[] }).await?;
        let extents = ranges.into_iter().map(|(key, offsets)| {
            let open_transaction = stable_ends.get(&key).copied().filter(|&stable| stable < offsets.end);
            (
                TopicPartition::new(&key.0, key.1),
                Extent {
                    start: Some(offsets.start),
                    end: Some(offsets.end),
                    open_transaction,
                    unanswered_since: None,
                },
            )
        });
        *self.0.lock() = extents.collect();
        Ok(())
    }
}
