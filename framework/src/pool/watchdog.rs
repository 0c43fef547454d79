//! Finds calls that block their thread, which no time-out can end.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use super::Pool;
use crate::engine::Event;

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

impl Pool {
    /// A call that has outlived its time-out and its grace, and cannot be dropped.
    pub(crate) fn find_blocked(&mut self, now: Instant) -> Option<Event> {
        let gap = now.saturating_duration_since(self.last_watched).min(LONGEST_GAP);
        self.last_watched = now;
        let limit = self.shared.timeout + self.shared.timeout.clamp(MIN_GRACE, MAX_GRACE);
        let mut blocked = None;
        for known in &mut self.shared.state.lock().slots {
            let Some((_, partition)) = known.job else { continue };
            let (call, (watched_call, age)) = (known.link.watch.calls.load(Relaxed), known.watched);
            let age = if call == watched_call { age + gap } else { Duration::ZERO };
            known.watched = (call, age);
            if let Some(offset) = known.link.watch.blocking_at().filter(|_| age > limit) {
                blocked = Some(Event::Blocked { partition, offset, age });
            }
        }
        blocked
    }
}
