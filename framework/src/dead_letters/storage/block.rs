//! Neighbouring rows, packed into what is one row to sled.

use prost::Message;

const GROWTH_BYTES: usize = 1 << 10;

/// Rows in the order of their keys.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Block {
    /// The key of the block before this one. A block has the rows above that, up to its own key.
    #[prost(bytes, tag = 1)]
    pub(super) after: Vec<u8>,
    /// For each row, where in `bytes` its key ends and where its value does.
    #[prost(uint32, repeated, tag = 2)]
    ends: Vec<u32>,
    #[prost(bytes, tag = 3)]
    bytes: Vec<u8>,
}

impl Block {
    pub(super) fn pack(&self) -> Vec<u8> {
        lz4_flex::compress_prepend_size(&self.encode_to_vec())
    }

    pub(super) fn unpack(packed: &[u8]) -> Option<Self> {
        let block = Self::decode(&*lz4_flex::decompress_size_prepended(packed).ok()?).ok()?;
        let is_sound = block.ends.len().is_multiple_of(2)
            && block.ends.is_sorted()
            && block.end_before(block.ends.len()) == block.size();
        is_sound.then_some(block)
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len() / 2
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn row(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let &[key_end, value_end] = self.ends.as_chunks().0.get(index)?;
        let (key_end, value_end) = (key_end as usize, value_end as usize);
        Some((&self.bytes[self.end_before(2 * index)..key_end], &self.bytes[key_end..value_end]))
    }

    /// How many rows come before the key.
    pub(super) fn rank(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.row(middle).is_some_and(|(found, _)| found < key) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.row(self.rank(key)).filter(|&(found, _)| found == key).map(|(_, value)| value)
    }

    /// Writes a row or, with no value, deletes it. Returns the value that it had.
    pub(super) fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<Vec<u8>> {
        let index = self.rank(key);
        let old = self.row(index).filter(|&(found, _)| found == key).map(|(_, old)| old.to_vec());
        if old.is_none() && value.is_none() {
            return None;
        }
        // Doubling would leave half of the cache empty.
        let added = value.map_or(0, |value| key.len() + value.len());
        if self.bytes.capacity() < self.size() + added {
            self.bytes.reserve_exact(added + GROWTH_BYTES);
        }
        let mut later = self.split_off(index + usize::from(old.is_some()));
        self.bytes.truncate(self.end_before(2 * index));
        self.ends.truncate(2 * index);
        for part in value.into_iter().flat_map(|value| [key, value]) {
            self.bytes.extend_from_slice(part);
            self.ends.push(self.bytes.len() as u32);
        }
        self.append(&mut later);
        old
    }

    /// Takes the rows from this index on. The caller gives the new block its `after`.
    pub(super) fn split_off(&mut self, index: usize) -> Self {
        let start = self.end_before(2 * index);
        let ends = self.ends.drain(2 * index..).map(|end| end - start as u32).collect();
        Self { after: Vec::new(), ends, bytes: self.bytes.split_off(start) }
    }

    /// Takes over the rows of the block that follows.
    pub(super) fn append(&mut self, next: &mut Self) {
        let start = self.size() as u32;
        self.ends.extend(next.ends.drain(..).map(|end| end + start));
        self.bytes.append(&mut next.bytes);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    fn end_before(&self, part: usize) -> usize {
        self.ends[..part].last().map_or(0, |&end| end as usize)
    }
}
