//! Ids that librdkafka remembers. It hands out copies, which rdkafka's own wrapper never frees.
#![allow(unsafe_code)]

use std::ffi::c_char;

use rdkafka::client::Client;
use rdkafka::util::cstr_to_owned;
use rdkafka::{ClientContext, bindings as sys};

/// The id in the latest answer about brokers or topics, or an empty one.
pub(super) fn cluster_id(client: &Client<impl ClientContext>) -> String {
    // SAFETY: the client is alive, and the text is ours to free.
    unsafe { take_text(client, sys::rd_kafka_clusterid(client.native_ptr(), 0)) }
}

/// The id that a consumer has in its group, or an empty one.
pub(super) fn member_id(client: &Client<impl ClientContext>) -> String {
    // SAFETY: the client is alive, and the text is ours to free.
    unsafe { take_text(client, sys::rd_kafka_memberid(client.native_ptr())) }
}

/// # Safety
///
/// `text` must be null, or a C string that this client allocated and nothing else frees.
unsafe fn take_text(client: &Client<impl ClientContext>, text: *mut c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: as the caller has promised. It is copied before it is freed.
    unsafe {
        let copy = cstr_to_owned(text);
        sys::rd_kafka_mem_free(client.native_ptr(), text.cast());
        copy
    }
}
