//! librdkafka's queues, each with a flag that says when it is worth reading.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::bindings as sys;

use super::Client;
use crate::runtime::Bell;

pub(super) struct Queue {
    raw: NonNull<sys::rd_kafka_queue_t>,
    doorbell: Arc<Doorbell>,
    /// A queue must be destroyed before its client.
    _client: Arc<Client>,
}

struct Doorbell {
    rung: AtomicBool,
    bell: Bell,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Queue {}

impl Queue {
    /// # Safety
    ///
    /// `raw` must be null, or a queue handle of `client` that nothing else owns.
    pub(super) unsafe fn adopt(
        raw: *mut sys::rd_kafka_queue_t,
        client: &Arc<Client>,
        bell: &Bell,
    ) -> Option<Self> {
        let doorbell = Arc::new(Doorbell { rung: AtomicBool::new(true), bell: bell.clone() });
        let queue = Self { raw: NonNull::new(raw)?, doorbell, _client: client.clone() };
        // SAFETY: the doorbell lives until `drop` has removed the callback.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(
                raw,
                Some(ring),
                Arc::as_ptr(&queue.doorbell).cast_mut().cast(),
            )
        };
        Some(queue)
    }

    pub(super) fn raw(&self) -> *mut sys::rd_kafka_queue_t {
        self.raw.as_ptr()
    }

    /// Whether the queue may hold something.
    pub(super) fn is_rung(&self) -> bool {
        self.doorbell.rung.load(Ordering::Acquire)
    }

    /// Lets `read` take from the queue if it is rung. librdkafka rings only when an empty queue fills, so
    /// the flag stays up while anything is left.
    pub(super) fn serve<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        if !self.is_rung() {
            return None;
        }
        let read = read();
        self.doorbell.rung.store(false, Ordering::SeqCst);
        // SAFETY: the handle is valid for as long as `self` is.
        if unsafe { sys::rd_kafka_queue_length(self.raw()) } > 0 {
            self.doorbell.rung.store(true, Ordering::Release);
        }
        Some(read)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The callback runs under the queue's lock, which removing it takes, so
        // none is running afterwards.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.raw(), None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.raw());
        }
    }
}

unsafe extern "C" fn ring(_: *mut sys::rd_kafka_t, doorbell: *mut c_void) {
    // SAFETY: `adopt` gave this pointer, and it outlives the callback.
    let doorbell = unsafe { &*doorbell.cast::<Doorbell>() };
    doorbell.rung.store(true, Ordering::Release);
    doorbell.bell.ring();
}
