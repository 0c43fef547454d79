//! librdkafka's queues, each with a flag that says when it is worth reading.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::bindings as sys;

use super::Client;
use crate::runtime::DriverWaker;

pub(super) struct Queue {
    raw: NonNull<sys::rd_kafka_queue_t>,
    flag: Arc<Flag>,
    /// A queue must be destroyed before its client.
    _client: Arc<Client>,
}

struct Flag {
    is_up: AtomicBool,
    waker: DriverWaker,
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
        waker: &DriverWaker,
    ) -> Option<Self> {
        let flag = Arc::new(Flag { is_up: AtomicBool::new(true), waker: waker.clone() });
        let queue = Self { raw: NonNull::new(raw)?, flag, _client: client.clone() };
        // SAFETY: the flag lives until `drop` has removed the callback.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(raw, Some(raise), Arc::as_ptr(&queue.flag).cast_mut().cast())
        };
        Some(queue)
    }

    pub(super) fn raw(&self) -> *mut sys::rd_kafka_queue_t {
        self.raw.as_ptr()
    }

    pub(super) fn len(&self) -> usize {
        // SAFETY: the handle is valid for as long as `self` is.
        unsafe { sys::rd_kafka_queue_length(self.raw()) }
    }

    /// Whether the queue may hold something.
    pub(super) fn has_news(&self) -> bool {
        self.flag.is_up.load(Ordering::Acquire)
    }

    /// Lets `read` take from the queue if its flag is up. librdkafka calls back only when an empty queue fills, so
    /// the flag stays up while anything is left.
    pub(super) fn serve<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        if !self.has_news() {
            return None;
        }
        let read = read();
        self.flag.is_up.store(false, Ordering::SeqCst);
        if self.len() > 0 {
            self.flag.is_up.store(true, Ordering::Release);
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

unsafe extern "C" fn raise(_: *mut sys::rd_kafka_t, flag: *mut c_void) {
    // SAFETY: `adopt` gave this pointer, and it outlives the callback.
    let flag = unsafe { &*flag.cast::<Flag>() };
    flag.is_up.store(true, Ordering::Release);
    flag.waker.wake();
}
