//! A fetched record's headers, exactly as they were written.
//!
//! librdkafka's own parser gives up on more than 100,000 headers, and its getter cuts a name at the first NUL.
//! So the headers are read from their bytes, which librdkafka keeps just behind the public part of a message.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::bytes;
use crate::model::Header;

/// The major and minor version of librdkafka from which [`PrivateMessage`] was taken. Compare the two before
/// changing this. Under any other version, librdkafka's parser is used.
const KNOWN_VERSION: c_int = 0x0210;

/// The start of `rd_kafka_msg_t` in `rdkafka_msg.h`, as a consumer uses it.
#[repr(C)]
struct PrivateMessage {
    public: sys::rd_kafka_message_t,
    links: [*const c_void; 2],
    flags: c_int,
    timestamp_type: c_int,
    timestamp: i64,
    parsed_headers: *const c_void,
    status: c_int,
    broker_id: i32,
    /// What follows is in a union with 64-bit numbers.
    alignment: [i64; 0],
    headers_len: i32,
    headers: *const c_void,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Unparsable;

/// # Safety
///
/// `message` must be a record as librdkafka handed it to a consumer, and outlive `'a`.
pub(super) unsafe fn of<'a>(message: *const sys::rd_kafka_message_t) -> Result<Vec<Header<'a>>, Unparsable> {
    // SAFETY: in the known version, every such message is the start of a `PrivateMessage`, whose headers are
    // null or have the stated length, and lie in the buffer that the message keeps alive.
    unsafe {
        if sys::rd_kafka_version() >> 16 != KNOWN_VERSION {
            return parsed_by_librdkafka(message);
        }
        let message = &*message.cast::<PrivateMessage>();
        let len = message.headers_len.try_into().map_err(|_| Unparsable)?;
        parse(bytes(message.headers, len).unwrap_or_default())
    }
}

/// A count, and then a name and a value for each header. Formats before Kafka 0.11 have no bytes at all.
fn parse(mut rest: &[u8]) -> Result<Vec<Header<'_>>, Unparsable> {
    if rest.is_empty() {
        return Ok(Vec::new());
    }
    let count = usize::try_from(take_varint(&mut rest)?).map_err(|_| Unparsable)?;
    let mut headers = Vec::new();
    for _ in 0..count {
        let name = take_field(&mut rest)?.ok_or(Unparsable)?;
        headers.push(Header::new(name, take_field(&mut rest)?));
    }
    Ok(headers)
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Unparsable> {
    let len = match take_varint(rest)? {
        -1 => return Ok(None),
        len => usize::try_from(len).map_err(|_| Unparsable)?,
    };
    rest.split_off(..len).map(Some).ok_or(Unparsable)
}

/// Kafka's signed numbers are those of Protobuf: the lowest bit is the sign.
fn take_varint(rest: &mut &[u8]) -> Result<i64, Unparsable> {
    let zigzag = prost::encoding::decode_varint(rest).map_err(|_| Unparsable)?;
    Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

/// rdkafka's safe API panics on a name that is not UTF-8.
///
/// # Safety
///
/// As for [`of`].
unsafe fn parsed_by_librdkafka<'a>(
    message: *const sys::rd_kafka_message_t,
) -> Result<Vec<Header<'a>>, Unparsable> {
    let mut all = ptr::null_mut();
    // SAFETY: the headers belong to the message, and live as long as it does.
    match unsafe { sys::rd_kafka_message_headers(message, &mut all) }.into() {
        Code::NoError => {}
        Code::NoEnt => return Ok(Vec::new()),
        _ => return Err(Unparsable),
    }
    let header = |index| {
        let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
        // SAFETY: on success the name ends in NUL, and the value is null or has `len` bytes.
        unsafe {
            let code: Code = sys::rd_kafka_header_get_all(all, index, &mut name, &mut value, &mut len).into();
            (code == Code::NoError).then(|| Header::new(CStr::from_ptr(name).to_bytes(), bytes(value, len)))
        }
    };
    Ok((0..).map_while(header).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_read_whole_or_not_at_all() {
        let written = [4, 2, b'a', 1, 0, 4, 0, 9];
        assert_eq!(parse(&written), Ok(vec![Header::new(b"a", None), Header::new(b"", Some(&[0, 9]))]));
        for cut in 1..written.len() {
            assert_eq!(parse(&written[..cut]), Err(Unparsable), "cut at {cut}");
        }
        let (negative_count, null_name, huge_count) = ([1], [2, 1, 1], [0xfe, 0xff, 0xff, 0xff, 0x0f]);
        for malformed in [&negative_count[..], &null_name, &huge_count] {
            assert_eq!(parse(malformed), Err(Unparsable));
        }
    }
}
