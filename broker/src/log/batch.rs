//! Record batches in Kafka's format 2. They are kept as bytes, and served as they came.

use std::io;

use bytes::{Buf, BufMut, Bytes};

use super::codec::Codec;
use super::records::Record;
use crate::ErrorCode::{CorruptMessage, InvalidRecord, MessageTooLarge, UnsupportedCompressionType};
use crate::error::{Error, Result};
use crate::settings::Settings;

const MAGIC: u8 = 2;
/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
/// The checksum covers everything from here on.
const CHECKED_FROM: usize = 21;

const CODEC_BITS: i16 = 0b111;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub(crate) struct Header {
    pub(crate) base_offset: i64,
    /// Of the whole batch, header included.
    pub(crate) size: usize,
    pub(crate) leader_epoch: i32,
    pub(crate) crc: u32,
    pub(crate) attributes: i16,
    pub(crate) last_offset_delta: i32,
    pub(crate) base_timestamp: i64,
    pub(crate) max_timestamp: i64,
    pub(crate) producer_id: i64,
    pub(crate) producer_epoch: i16,
    pub(crate) base_sequence: i32,
    pub(crate) count: i32,
}

impl Header {
    pub(crate) const BYTES: usize = 61;

    /// `None` unless `bytes` start with something that can be a header.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.get(..Self::BYTES)?;
        let base_offset = bytes.get_i64();
        let size = PREFIX_BYTES + usize::try_from(bytes.get_i32()).ok()?;
        let leader_epoch = bytes.get_i32();
        let magic = bytes.get_u8();
        let header = Self {
            base_offset,
            size,
            leader_epoch,
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            count: bytes.get_i32(),
        };
        let offsets_fit = header.last_offset_delta >= 0 && base_offset < i64::MAX / 2;
        (magic == MAGIC && size >= Self::BYTES && offsets_fit).then_some(header)
    }

    /// The offset after the batch's last.
    pub(crate) fn next_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta) + 1
    }

    /// When the batch was appended, if that time overrides its records' own.
    pub(crate) fn append_time(&self) -> Option<i64> {
        (self.attributes & LOG_APPEND_TIME != 0).then_some(self.max_timestamp)
    }

    /// The codec as clients name it, if the id is known.
    pub(crate) fn codec_name(&self) -> Option<&'static str> {
        codec(self).ok().map(Codec::name)
    }

    fn write(&self, mut bytes: &mut [u8]) {
        bytes.put_i64(self.base_offset);
        bytes.put_i32((self.size - PREFIX_BYTES) as i32);
        bytes.put_i32(self.leader_epoch);
        bytes.put_u8(MAGIC);
        bytes.put_u32(self.crc);
        bytes.put_i16(self.attributes);
        bytes.put_i32(self.last_offset_delta);
        bytes.put_i64(self.base_timestamp);
        bytes.put_i64(self.max_timestamp);
        bytes.put_i64(self.producer_id);
        bytes.put_i16(self.producer_epoch);
        bytes.put_i32(self.base_sequence);
        bytes.put_i32(self.count);
    }
}

/// A whole batch whose checksum is right.
#[derive(Debug, Clone)]
pub(crate) struct Batch {
    pub(crate) header: Header,
    pub(crate) bytes: Bytes,
}

impl Batch {
    pub(crate) fn parse(bytes: Bytes) -> Result<Self> {
        let header = Header::parse(&bytes).filter(|header| header.size == bytes.len());
        let header = header
            .ok_or_else(|| Error::refused(InvalidRecord, "expected exactly one record batch of format 2"))?;
        if header.crc != checksum(&bytes) {
            return Err(Error::refused(CorruptMessage, "the batch fails its checksum"));
        }
        Ok(Self { header, bytes })
    }

    /// Builds a batch around encoded records, with the codec that the header names.
    pub(crate) fn build(header: Header, records: &[u8]) -> Result<Self> {
        let records = codec(&header)?.compress(records).map_err(undecodable)?;
        let bytes = [&[0; Header::BYTES][..], &records].concat();
        Ok(Self::seal(Header { size: bytes.len(), ..header }, bytes))
    }

    /// Checks what a producer sent, down to each record: one bad record would stop every consumer.
    pub(crate) fn admit(bytes: Bytes, settings: &Settings, now_ms: i64) -> Result<Self> {
        let (size, limit) = (bytes.len(), settings.max_message_bytes);
        if size as u64 > limit {
            let message = format!("a batch of {size} bytes is over the topic's max.message.bytes, {limit}");
            return Err(Error::refused(MessageTooLarge, message));
        }
        let batch = Self::parse(bytes)?;
        let header = batch.header;
        let (mut expected, mut in_order) = (0, true);
        let (mut max_timestamp, mut keyed) = (-1, true);
        batch.for_each_record(|record| {
            in_order &= record.offset == expected;
            expected += 1;
            max_timestamp = max_timestamp.max(record.timestamp);
            keyed &= record.key.is_some();
        })?;

        let require =
            |holds, problem: &str| if holds { Ok(()) } else { Err(Error::refused(InvalidRecord, problem)) };
        require(header.attributes & (TRANSACTIONAL | CONTROL) == 0, "this broker has no transactions")?;
        require(
            in_order && expected > 0 && expected == header.next_offset(),
            "the batch's offsets do not count up from 0",
        )?;
        require(header.producer_id < 0 || header.base_sequence >= 0, "the batch has no sequence number")?;
        require(keyed || !settings.compact, "a compacted topic takes no record without a key")?;

        let stamped = match settings.log_append_time {
            true => {
                Header { attributes: header.attributes | LOG_APPEND_TIME, max_timestamp: now_ms, ..header }
            }
            false => Header { attributes: header.attributes & !LOG_APPEND_TIME, max_timestamp, ..header },
        };
        Ok(if stamped == header { batch } else { Self::seal(stamped, batch.bytes.into()) })
    }

    /// Gives the batch its place in a log. Neither field is under the checksum.
    pub(crate) fn place(&self, base_offset: i64, leader_epoch: i32) -> Self {
        let header = Header { base_offset, leader_epoch, ..self.header };
        let mut bytes = self.bytes.to_vec();
        header.write(&mut bytes);
        Self { header, bytes: bytes.into() }
    }

    pub(crate) fn for_each_record(&self, mut visit: impl FnMut(Record<'_>)) -> Result<()> {
        let header = &self.header;
        let plain = codec(header)?.decompress(&self.bytes[Header::BYTES..]).map_err(undecodable)?;
        let malformed = || Error::refused(InvalidRecord, "the batch's records are malformed");
        let append_time = header.append_time();
        let mut rest = &plain[..];
        for _ in 0..header.count {
            let record = Record::take(&mut rest, header.base_offset, header.base_timestamp);
            let record = record.ok_or_else(malformed)?;
            visit(Record { timestamp: append_time.unwrap_or(record.timestamp), ..record });
        }
        if rest.is_empty() { Ok(()) } else { Err(malformed()) }
    }

    /// The batch with only the chosen records. It still spans the same offsets.
    pub(crate) fn retain(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Self> {
        let (mut kept, mut count) = (Vec::new(), 0);
        self.for_each_record(|record| {
            if keep(&record) {
                kept.extend_from_slice(record.encoded);
                count += 1;
            }
        })?;
        match count {
            _ if count == self.header.count => Ok(self.clone()),
            0 => Self::build(
                Header { count, attributes: self.header.attributes & !CODEC_BITS, ..self.header },
                &[],
            ),
            _ => Self::build(Header { count, ..self.header }, &kept),
        }
    }

    /// The part of the batch before an offset that lies inside it.
    pub(crate) fn before(&self, offset: i64) -> Result<Self> {
        let Self { header, bytes } = self.retain(|record| record.offset < offset)?;
        let last_offset_delta = (offset - 1 - header.base_offset) as i32;
        Ok(Self::seal(Header { last_offset_delta, ..header }, bytes.into()))
    }

    fn seal(mut header: Header, mut bytes: Vec<u8>) -> Self {
        header.write(&mut bytes);
        header.crc = checksum(&bytes);
        header.write(&mut bytes);
        Self { header, bytes: bytes.into() }
    }
}

fn checksum(batch: &[u8]) -> u32 {
    crc32c::crc32c(&batch[CHECKED_FROM..])
}

fn codec(header: &Header) -> Result<Codec> {
    let codec = Codec::ALL.get((header.attributes & CODEC_BITS) as usize);
    codec.copied().ok_or_else(|| UnsupportedCompressionType.into())
}

fn undecodable(error: io::Error) -> Error {
    let code = if error.kind() == io::ErrorKind::FileTooLarge { MessageTooLarge } else { InvalidRecord };
    Error::refused(code, format!("the batch cannot be decompressed: {error}"))
}
