//! One record in a file.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 2 | `MARK`, by which a reader finds the next frame after damage |
//! | 8 | the XXH3 of the rest, seeded with the frame's place, so that a frame inside a record is taken for none |
//! | 2, 4 | the lengths of the key and the body, big-endian |
//! | the rest | the key of the body's row, and the body |

use xxhash_rust::xxh3::xxh3_64_with_seed;

const MARK: [u8; 2] = [0xf7, 0x9a];
const CHECKED_FROM: usize = MARK.len() + 8;

/// Where a frame lies. It is the value of the body's row in the index.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Place {
    #[prost(uint32, tag = 1)]
    pub(super) file: u32,
    #[prost(uint32, tag = 2)]
    pub(super) offset: u32,
    #[prost(uint32, tag = 3)]
    pub(super) len: u32,
}

#[derive(Debug)]
pub(super) struct Frame<'a> {
    pub(super) place: Place,
    pub(super) key: &'a [u8],
    pub(super) body: &'a [u8],
}

pub(super) fn encode(file: u32, offset: u32, key: &[u8], body: &[u8]) -> Vec<u8> {
    let (key_len, body_len) = ((key.len() as u16).to_be_bytes(), (body.len() as u32).to_be_bytes());
    let mut frame = [&MARK[..], &[0; 8], &key_len, &body_len, key, body].concat();
    let checksum = checksum(file, offset, &frame[CHECKED_FROM..]);
    frame[MARK.len()..CHECKED_FROM].copy_from_slice(&checksum);
    frame
}

/// The frame with which the bytes start, if it is whole and was written at that place.
pub(super) fn decode(file: u32, offset: u32, bytes: &[u8]) -> Option<Frame<'_>> {
    let (expected, rest) = bytes.strip_prefix(&MARK)?.split_first_chunk::<8>()?;
    let (key_len, rest) = rest.split_first_chunk()?;
    let (body_len, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u16::from_be_bytes(*key_len).into())?;
    let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*body_len) as usize)?;
    let len = bytes.len() - rest.len();
    let is_whole = checksum(file, offset, &bytes[CHECKED_FROM..len]) == *expected;
    is_whole.then_some(Frame { place: Place { file, offset, len: len as u32 }, key, body })
}

/// Every whole frame of a file, whatever lies between them.
pub(super) fn all(file: u32, bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let frame = (from..bytes.len()).find_map(|offset| decode(file, offset as u32, &bytes[offset..]))?;
        from = frame.place.offset as usize + frame.place.len as usize;
        Some(frame)
    })
}

fn checksum(file: u32, offset: u32, bytes: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(bytes, u64::from(file) << 32 | u64::from(offset)).to_be_bytes()
}
