//! One admin request to librdkafka, awaited without a thread, and the helpers that read its answer.
//!
//! rdkafka's own admin client lacks topic ids, offset look-ups and nearly everything about groups.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;
use rdkafka::util::cstr_to_owned;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Notify;

use crate::kafka::polled::PolledClient;

pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

/// How long the controller may take over a change, so that its answer still comes within [`TIMEOUT`].
const OPERATION_TIMEOUT: Duration = Duration::from_secs(12);

/// Why a request, or one part of it, failed.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) code: Code,
    pub(super) detail: String,
}

impl Fault {
    pub(super) fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into() }
    }
}

/// Reads the event that answers a request. Every pointer that it gets from the event lives as long as the event.
pub(super) type Reader<T> = unsafe fn(*const sys::rd_kafka_event_t) -> Result<T, Fault>;

/// A request on its way. Dropping it abandons the answer.
pub(super) struct Call<'a, T> {
    queue: Owned<sys::rd_kafka_queue_t>,
    answered: Arc<Notify>,
    read: Reader<T>,
    /// The queue must be destroyed before its client.
    client: PhantomData<&'a PolledClient>,
}

// SAFETY: librdkafka's queues may be used from any thread, and no `T` is stored.
unsafe impl<T> Send for Call<'_, T> {}

impl<'a, T> Call<'a, T> {
    /// Has `send` make a request with the given client, options and queue for the answer.
    ///
    /// # Safety
    ///
    /// `read` must be for the kind of request that `send` makes.
    pub(super) unsafe fn start(
        client: &'a PolledClient,
        read: Reader<T>,
        send: impl FnOnce(*mut sys::rd_kafka_t, *mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Self, Fault> {
        let native = client.client().native_ptr();
        // SAFETY: the client is alive, each object goes with its own destructor, and an error text of no length
        // is never written. `answered` outlives the callback, which `drop` removes.
        unsafe {
            let options =
                sys::rd_kafka_AdminOptions_new(native, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy)?;
            let millis = |timeout: Duration| timeout.as_millis() as c_int;
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options.get(),
                millis(TIMEOUT),
                ptr::null_mut(),
                0,
            );
            sys::rd_kafka_AdminOptions_set_operation_timeout(
                options.get(),
                millis(OPERATION_TIMEOUT),
                ptr::null_mut(),
                0,
            );

            let queue = Owned::new(sys::rd_kafka_queue_new(native), sys::rd_kafka_queue_destroy)?;
            let call = Self { queue, answered: Arc::default(), read, client: PhantomData };
            let answered = Arc::as_ptr(&call.answered).cast_mut().cast();
            sys::rd_kafka_queue_cb_event_enable(call.queue.get(), Some(wake), answered);
            send(native, options.get(), call.queue.get());
            Ok(call)
        }
    }

    /// librdkafka always answers, if only with a time-out.
    pub(super) async fn answer(self) -> Result<T, Fault> {
        loop {
            if let Some(answer) = self.try_answer() {
                return answer;
            }
            self.answered.notified().await;
        }
    }

    fn try_answer(&self) -> Option<Result<T, Fault>> {
        // SAFETY: only the answer to this call's request comes to its queue, and `read` is for that request.
        unsafe {
            let event =
                Owned::new(sys::rd_kafka_queue_poll(self.queue.get(), 0), sys::rd_kafka_event_destroy)
                    .ok()?;
            let whole =
                check(sys::rd_kafka_event_error(event.get()), sys::rd_kafka_event_error_string(event.get()));
            Some(whole.and_then(|()| (self.read)(event.get())))
        }
    }
}

impl<T> Drop for Call<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the queue is alive. This takes the lock under which `wake` runs, so none runs afterwards.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.queue.get(), None, ptr::null_mut()) }
    }
}

unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, answered: *mut c_void) {
    // SAFETY: this is the `Notify` of a call that has not been dropped.
    unsafe { &*answered.cast::<Notify>() }.notify_one();
}

/// An object of librdkafka's, destroyed when this is dropped.
pub(super) struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// A null `object` is how librdkafka's constructors refuse their arguments.
    ///
    /// # Safety
    ///
    /// Nothing else may own `object`, and `destroy` must be its destructor.
    pub(super) unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Self, Fault> {
        let object = NonNull::new(object).ok_or_else(|| Fault::new(Code::InvalidArgument, ""))?;
        Ok(Self { object, destroy })
    }

    pub(super) fn get(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.get()) }
    }
}

/// A place in a partition, as requests and answers list them.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) metadata: Vec<u8>,
}

impl Place {
    pub(super) fn new(topic: &str, partition: i32, offset: i64) -> Self {
        Self { topic: topic.to_owned(), partition, offset, metadata: Vec::new() }
    }

    /// # Safety
    ///
    /// `element` must come from librdkafka.
    pub(super) unsafe fn read(element: &sys::rd_kafka_topic_partition_t) -> Result<Self, Fault> {
        // SAFETY: its topic is a C string, and its metadata is null or has the stated size.
        unsafe {
            check(element.err, ptr::null())?;
            let metadata = slice(element.metadata.cast::<u8>(), element.metadata_size).to_vec();
            Ok(Self {
                topic: text(element.topic),
                partition: element.partition,
                offset: element.offset,
                metadata,
            })
        }
    }

    /// # Safety
    ///
    /// `list` must be null or alive.
    pub(super) unsafe fn read_all(
        list: *const sys::rd_kafka_topic_partition_list_t,
    ) -> Result<Vec<Self>, Fault> {
        // SAFETY: a list has `cnt` elements.
        unsafe {
            let elements = list.as_ref().map_or(&[][..], |list| slice(list.elems, list.cnt as usize));
            elements.iter().map(|element| Self::read(element)).collect()
        }
    }

    pub(super) fn list(places: &[Self]) -> Result<TopicPartitionList, Fault> {
        let mut list = TopicPartitionList::with_capacity(places.len());
        for Self { topic, partition, offset, .. } in places {
            c_string(topic)?;
            // `add_partition_offset` searches the list each time.
            let added = list.add_partition(topic, *partition).set_offset(Offset::from_raw(*offset));
            added.map_err(|_| Fault::new(Code::InvalidArgument, "an offset must not be negative"))?;
        }
        Ok(list)
    }
}

pub(super) fn c_string(text: &str) -> Result<CString, Fault> {
    CString::new(text).map_err(|_| Fault::new(Code::InvalidArgument, "a name or value holds a NUL character"))
}

/// The items that one of librdkafka's "array and count" getters returns.
///
/// # Safety
///
/// `owner` must be alive for `'a`.
pub(super) unsafe fn items<'a, O, T>(
    get: unsafe extern "C" fn(*const O, *mut usize) -> *mut *const T,
    owner: *const O,
) -> &'a [*const T] {
    let mut count = 0;
    // SAFETY: the getter sets the count of the array that it returns, which `owner` owns.
    unsafe {
        let first = get(owner, &raw mut count);
        slice(first, count)
    }
}

/// The one item that answers a request about one topic or group.
pub(super) fn only<T>(items: &[*const T]) -> Result<*const T, Fault> {
    items.first().copied().ok_or_else(|| Fault::new(Code::BadMessage, "the broker's answer was empty"))
}

/// # Safety
///
/// `text` must be null or a C string.
pub(super) unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: promised by the caller.
    unsafe { cstr_to_owned(text) }
}

/// # Safety
///
/// `detail` must be null or a C string.
pub(super) unsafe fn check(code: sys::rd_kafka_resp_err_t, detail: *const c_char) -> Result<(), Fault> {
    match Code::from(code) {
        Code::NoError => Ok(()),
        // SAFETY: promised by the caller.
        code => Err(Fault::new(code, unsafe { text(detail) })),
    }
}

/// # Safety
///
/// `error` must be null or alive.
pub(super) unsafe fn check_error(error: *const sys::rd_kafka_error_t) -> Result<(), Fault> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: promised by the caller.
    unsafe { check(sys::rd_kafka_error_code(error), sys::rd_kafka_error_string(error)) }
}

/// # Safety
///
/// `first` must be null, or point to `count` items that live for `'a`.
unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: promised by the caller.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
