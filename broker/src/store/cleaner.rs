//! Applies a topic's `cleanup.policy`.

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::{Store, Topic};
use crate::ErrorCode;
use crate::clock::now_ms;
use crate::error::{Error, Result};
use crate::log;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Urgency {
    /// As `segment.ms` and `min.cleanable.dirty.ratio` say.
    WhenDue,
    /// Everything that the policy allows, up to the newest record.
    Now,
}

/// Cleans every partition, even if one fails. It takes the lock only for short steps.
pub(crate) fn clean(
    store: &Mutex<Store>,
    topic: &str,
    urgency: Urgency,
    stop: &CancellationToken,
) -> Result<()> {
    let partitions = store.lock().topic(topic)?.logs.len() as i32;
    let mut outcome = Ok(());
    for partition in (0..partitions).take_while(|_| !stop.is_cancelled()) {
        outcome = outcome.and(clean_partition(store, topic, partition, urgency, stop));
    }
    outcome
}

fn clean_partition(
    store: &Mutex<Store>,
    topic: &str,
    partition: i32,
    urgency: Urgency,
    stop: &CancellationToken,
) -> Result<()> {
    let now_ms = now_ms();
    let mut locked = store.lock();
    let (log, settings) = locked.log_mut(topic, partition)?;
    let settings = settings.clone();
    let (roll_by, min_dirty_ratio) = match urgency {
        Urgency::WhenDue if settings.compact => {
            (now_ms - settings.segment_ms.min(settings.max_compaction_lag_ms), settings.min_dirty_ratio)
        }
        Urgency::WhenDue => (now_ms - settings.segment_ms, settings.min_dirty_ratio),
        Urgency::Now => (i64::MAX, 0.0),
    };
    log.roll_if_opened_by(roll_by)?;
    if settings.delete {
        let start = log.retained_from(&settings, now_ms);
        locked.delete_records(topic, partition, start)?;
    }
    if !settings.compact {
        return Ok(());
    }

    // Whatever takes records from a log changes its marks, or its topic's id.
    let identity = |topic: &Topic| Some((topic.id, topic.logs.get(partition as usize)?.marks.clone()));
    let original = identity(locked.topic(topic)?);
    drop(locked);
    let lock = || {
        let log = MutexGuard::try_map(store.lock(), |store| {
            let topic = store.topics.get_mut(topic).filter(|topic| identity(topic) == original)?;
            topic.logs.get_mut(partition as usize).filter(|_| !stop.is_cancelled())
        });
        log.map_err(|_| Error::refused(ErrorCode::OperationNotAttempted, "the log changed during compaction"))
    };
    log::compact(lock, &settings, min_dirty_ratio, now_ms)
}
