//! The bytes by which a key or a value names its schema: at its start, or in a header.

use std::fmt;

use super::Problem;
use crate::Record;

/// No schema nests its messages deeper.
const MAX_INDEXES: i64 = 100;

#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Key,
    Value,
}

impl Part {
    pub(super) fn of(self, record: &Record) -> Option<&[u8]> {
        match self {
            Self::Key => record.key(),
            Self::Value => record.value(),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    pub(super) fn header(self, record: &Record) -> Option<&[u8]> {
        record.header(match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SchemaId {
    Number(u32),
    Guid(u128),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => {
                let hex = format!("{guid:032x}");
                f.write_str(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
            }
        }
    }
}

pub(super) struct Frame<'a> {
    pub(super) id: SchemaId,
    /// The whole key or value.
    bytes: &'a [u8],
    /// What follows the id, where that is.
    after_id: &'a [u8],
    is_in_header: bool,
}

impl<'a> Frame<'a> {
    pub(super) fn of(bytes: &'a [u8], record: &'a Record, part: Part) -> Result<Self, Problem> {
        let header = part.header(record);
        let (id, after_id) = split_id(header.unwrap_or(bytes)).ok_or_else(|| {
            Problem::Malformed("it names no schema, so none of the registry's serializers wrote it".into())
        })?;
        Ok(Self { id, bytes, after_id, is_in_header: header.is_some() })
    }

    /// For any format but Protobuf.
    pub(super) fn data(&self) -> &'a [u8] {
        if self.is_in_header { self.bytes } else { self.after_id }
    }

    /// For Protobuf: the path to the message among those of its file, and the data.
    pub(super) fn indexes_and_data(&self) -> Result<(Vec<usize>, &'a [u8]), Problem> {
        let mut rest = self.after_id;
        let mut take = || {
            let zigzag = prost::encoding::decode_varint(&mut rest).ok().filter(|zigzag| zigzag % 2 == 0)?;
            i64::try_from(zigzag / 2).ok()
        };
        let indexes = match take() {
            Some(0) => Some(vec![0]),
            Some(count @ 1..=MAX_INDEXES) => (0..count).map(|_| take()?.try_into().ok()).collect(),
            _ => None,
        };
        let indexes =
            indexes.ok_or_else(|| Problem::Malformed("its Protobuf message indexes are damaged".into()))?;
        Ok((indexes, if self.is_in_header { self.bytes } else { rest }))
    }

    /// The same frame, with `new` in place of `data`.
    pub(super) fn replace(&self, data: &[u8], new: &[u8]) -> Vec<u8> {
        [&self.bytes[..self.bytes.len() - data.len()], new].concat()
    }
}

fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => {
            let (id, rest) = rest.split_first_chunk()?;
            Some((SchemaId::Number(i32::from_be_bytes(*id).try_into().ok()?), rest))
        }
        (1, rest) => {
            rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(u128::from_be_bytes(*guid)), rest))
        }
        _ => None,
    }
}
