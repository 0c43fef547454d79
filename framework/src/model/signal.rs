use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use tokio::sync::Notify;

/// How the pool ends a call. A slot uses one signal for call after call, until it is raised.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    aborted: AtomicBool,
    slot: AtomicWaker,
    holds: AtomicUsize,
    changed: Notify,
}

/// Keeps a call's slot and lane while work that cannot be dropped goes on elsewhere.
#[derive(Debug)]
pub(crate) struct Hold(Arc<Signal>);

impl Signal {
    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Acquire)
    }

    pub(crate) async fn raised(&self) {
        self.wait_until(|| self.is_raised()).await;
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        self.holds.fetch_add(1, Ordering::AcqRel);
        Hold(self.clone())
    }

    /// Asks the call to end.
    pub(crate) fn raise(&self) {
        self.raised.store(true, Ordering::Release);
        self.changed.notify_waiters();
    }

    /// Tells the slot to drop the call.
    pub(crate) fn abort(&self) {
        self.raise();
        self.aborted.store(true, Ordering::Release);
        self.slot.wake();
    }

    pub(crate) fn poll_aborted(&self, cx: &Context<'_>) -> Poll<()> {
        self.slot.register(cx.waker());
        if self.aborted.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.holds.load(Ordering::Acquire) > 0
    }

    pub(crate) async fn released(&self) {
        self.wait_until(|| !self.is_held()).await;
    }

    async fn wait_until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Ordering::AcqRel);
        self.0.changed.notify_waiters();
    }
}
