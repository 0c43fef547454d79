//! Buffers that large reads take turns with. A fresh one costs more in page faults than the read itself.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

const POOLED_SIZES: RangeInclusive<usize> = 64 << 10..=2 << 20;
const SPARE_BUFFERS: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

impl Buffers {
    /// `fill` must overwrite all of its `size` bytes.
    pub(super) fn filled<E>(
        &self,
        size: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Bytes, E> {
        let is_pooled = POOLED_SIZES.contains(&size);
        let spare = if is_pooled { self.0.lock().pop() } else { None };
        let mut buffer = spare.filter(|spare| spare.len() >= size).unwrap_or_else(|| vec![0; size]);
        fill(&mut buffer[..size])?;
        Ok(if is_pooled {
            Bytes::from_owner(Loan { buffer, home: self.clone() }).slice(..size)
        } else {
            buffer.into()
        })
    }
}

struct Loan {
    buffer: Vec<u8>,
    home: Buffers,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut spares = self.home.0.lock();
        if spares.len() < SPARE_BUFFERS {
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}
