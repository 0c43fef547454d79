//! The encoding of journal entries and indexes: a CRC-32C in hex, a space, JSON and a line feed.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(value).expect("stored types have only plain map keys");
    format!("{:08x} {json}\n", crc32c::crc32c(json.as_bytes())).into_bytes()
}

/// `None` if the line is cut short or damaged.
pub(crate) fn decode<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (crc, json) = str::from_utf8(line.trim_ascii_end()).ok()?.split_once(' ')?;
    let is_sound = u32::from_str_radix(crc, 16) == Ok(crc32c::crc32c(json.as_bytes()));
    is_sound.then(|| serde_json::from_str(json).ok())?
}
