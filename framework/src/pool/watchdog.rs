//! Finds calls that block their thread, which no time-out can end.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use crate::engine::{Event, PartitionId};

/// A longer gap between checks means that the whole process was frozen, which is no call's fault.
const LONGEST_GAP: Duration = Duration::from_secs(1);
const MIN_GRACE: Duration = Duration::from_secs(5);
const MAX_GRACE: Duration = Duration::from_secs(30);

/// What a slot shows of its call. Only the slot writes it.
#[derive(Debug, Default)]
pub(super) struct CallWatch {
    calls: AtomicU64,
    offset: AtomicI64,
    /// Whether the user's code is running, and so cannot be dropped.
    blocking: AtomicBool,
}

impl CallWatch {
    pub(super) fn begin(&self, offset: i64) {
        self.offset.store(offset, Relaxed);
        self.calls.store(self.calls.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn set_blocking(&self, blocking: bool) {
        self.blocking.store(blocking, Relaxed);
    }

    /// The offset of the record, if its call cannot be dropped now.
    pub(super) fn blocking_at(&self) -> Option<i64> {
        self.blocking.load(Relaxed).then(|| self.offset.load(Relaxed))
    }

    pub(super) fn while_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        self.set_blocking(true);
        let result = work();
        self.set_blocking(false);
        result
    }
}

#[derive(Debug)]
pub(super) struct Watchdog {
    limit: Duration,
    last_check: Option<Instant>,
    /// By slot and call, how long each has been seen running.
    ages: HashMap<(usize, u64), Duration>,
}

impl Watchdog {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { limit: timeout + timeout.clamp(MIN_GRACE, MAX_GRACE), last_check: None, ages: HashMap::new() }
    }

    pub(super) fn check<'a>(
        &mut self,
        now: Instant,
        slots: impl Iterator<Item = (usize, PartitionId, &'a CallWatch)>,
    ) -> Option<Event> {
        let gap = self.last_check.replace(now).map_or(Duration::ZERO, |last| (now - last).min(LONGEST_GAP));
        let earlier = std::mem::take(&mut self.ages);
        let mut blocked = None;
        for (slot, partition, watch) in slots {
            let call = (slot, watch.calls.load(Relaxed));
            let age = earlier.get(&call).map_or(Duration::ZERO, |&age| age + gap);
            self.ages.insert(call, age);
            if let Some(offset) = watch.blocking_at().filter(|_| age > self.limit) {
                blocked = Some(Event::Blocked { partition, offset, age });
            }
        }
        blocked
    }
}
