//! The completion map: the records finished beyond a committed offset, as that commit's metadata.
//!
//! It is `pawl1:` and then, in URL-safe base64 without padding:
//!
//! | Bytes | Field |
//! |---|---|
//! | 16 | the topic's id, or zeros |
//! | 4 | the newest leader epoch among the records read |
//! | any | run lengths from the committed offset on, unfinished and finished by turns, each plus one in Elias gamma code, then zero bits to a whole byte |
//! | 13 | in version 2 only: eight zero bytes, the byte 2, and the CRC-32C of the cluster's id |
//! | 4 | CRC-32C of the committed offset (8 bytes) and all of the above |
//!
//! Numbers are big-endian. Gamma code suits both a few holes far apart and a dense scatter of them.
//!
//! No gamma code starts with 64 zeros, so a reader of version 1 stops there, and understands the rest of version 2.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::{ClusterId, LogId};

const VERSION_MARK: &str = "pawl1:";
const HEADER_BYTES: usize = 16 + 4;
const CHECKSUM_BYTES: usize = 4;
const VERSION_2_MARK: [u8; 9] = [0, 0, 0, 0, 0, 0, 0, 0, 2];
const CLUSTER_BYTES: usize = VERSION_2_MARK.len() + 4;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CompletionMap {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) log: LogId,
    pub(crate) leader_epoch: i32,
    pub(crate) finished: Vec<Range<i64>>,
}

impl CompletionMap {
    /// What brokers accept by default (`offset.metadata.max.bytes`).
    pub(crate) const MAX_LEN: usize = 4096;
    /// Enough to name the log, and for no marks.
    pub(crate) const MIN_LEN: usize = VERSION_MARK.len() + (HEADER_BYTES + CHECKSUM_BYTES) * 4 / 3;

    /// Encodes as many of the `finished` ranges, which come in order, as fit in `limit` characters.
    pub(crate) fn encode(
        offset: i64,
        cluster: Option<ClusterId>,
        log: LogId,
        leader_epoch: i32,
        finished: impl Iterator<Item = Range<i64>>,
        limit: usize,
    ) -> String {
        let Some(spare) = limit.checked_sub(Self::MIN_LEN) else { return String::new() };
        let mut runs = BitWriter::after([&log.0.to_be_bytes()[..], &leader_epoch.to_be_bytes()].concat());
        let spare_bytes = spare * 3 / 4;
        let cluster = cluster.filter(|_| spare_bytes >= CLUSTER_BYTES);
        let mut bits_left = (spare_bytes - cluster.map_or(0, |_| CLUSTER_BYTES)) * 8;
        let mut position = offset;
        for range in finished.filter(|range| !range.is_empty()) {
            let codes = [range.start - position, range.end - range.start].map(|run| run as u64 + 1);
            let Some(left) = bits_left.checked_sub(codes.map(gamma_bits).iter().sum()) else { break };
            codes.into_iter().for_each(|code| runs.write_gamma(code));
            (bits_left, position) = (left, range.end);
        }
        let mut bytes = runs.bytes;
        if let Some(ClusterId(cluster)) = cluster {
            bytes.extend(VERSION_2_MARK);
            bytes.extend(cluster.to_be_bytes());
        }
        bytes.extend(checksum(offset, &bytes));
        let mut text = VERSION_MARK.to_owned();
        BASE64.encode_string(bytes, &mut text);
        text
    }

    /// `None` for metadata that is foreign, damaged, or written for another offset.
    pub(crate) fn decode(metadata: &str, offset: i64) -> Option<Self> {
        let bytes = BASE64.decode(metadata.strip_prefix(VERSION_MARK)?).ok()?;
        let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| **sum == checksum(offset, body))?;
        let (log, body) = body.split_first_chunk()?;
        let (leader_epoch, runs) = body.split_first_chunk()?;

        let mut bits = runs.iter().flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1 == 1));
        let mut finished = Vec::new();
        let mut position = offset;
        while let Some(hole) = read_gamma(&mut bits) {
            let start = position.checked_add_unsigned(hole - 1)?;
            position = start.checked_add_unsigned(read_gamma(&mut bits)? - 1)?;
            finished.push(start..position);
        }
        // Version 1 has no bits left by now.
        let trailer = bits.next().and(runs.split_last_chunk());
        let cluster = trailer.filter(|(before, _)| before.ends_with(&VERSION_2_MARK));
        Some(Self {
            cluster: cluster.map(|(_, cluster)| ClusterId(u32::from_be_bytes(*cluster))),
            log: LogId(u128::from_be_bytes(*log)),
            leader_epoch: i32::from_be_bytes(*leader_epoch),
            finished,
        })
    }
}

fn checksum(offset: i64, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    crc32c::crc32c_append(crc32c::crc32c(&offset.to_be_bytes()), body).to_be_bytes()
}

/// A number's gamma code is its binary digits, after as many zeros less one.
fn gamma_bits(number: u64) -> usize {
    2 * number.ilog2() as usize + 1
}

fn read_gamma(bits: &mut impl Iterator<Item = bool>) -> Option<u64> {
    let zeros = bits.take(64).position(|bit| bit)?;
    (0..zeros).try_fold(1, |number, _| Some(number << 1 | u64::from(bits.next()?)))
}

struct BitWriter {
    bytes: Vec<u8>,
    free_bits: u32,
}

impl BitWriter {
    fn after(bytes: Vec<u8>) -> Self {
        Self { bytes, free_bits: 0 }
    }

    fn write_gamma(&mut self, number: u64) {
        for digit in (0..gamma_bits(number) as u32).rev() {
            if self.free_bits == 0 {
                self.bytes.push(0);
                self.free_bits = 8;
            }
            self.free_bits -= 1;
            let last = self.bytes.len() - 1;
            self.bytes[last] |= (number.unbounded_shr(digit) as u8 & 1) << self.free_bits;
        }
    }
}
