//! Where a segment's bytes are: the only part of a log that differs between memory and disk.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::Disk;
use crate::error::Result;

/// A file or directory of the data directory.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) disk: Arc<Disk>,
    pub(crate) path: PathBuf,
}

impl Place {
    pub(crate) fn join(&self, name: impl ToString) -> Self {
        Self { disk: self.disk.clone(), path: self.path.join(name.to_string()) }
    }
}

pub(super) enum Data {
    /// Each batch with its position.
    Memory(Vec<(u64, Bytes)>),
    File(Place),
}

impl Data {
    pub(super) fn append(&mut self, position: u64, batch: Bytes) -> Result<()> {
        match self {
            Self::Memory(batches) => batches.push((position, batch)),
            Self::File(Place { disk, path }) => disk.append(path, position, &batch)?,
        }
        Ok(())
    }

    /// Adds whole batches to `pieces`. From memory, nothing is copied.
    pub(super) fn read(&self, range: Range<u64>, pieces: &mut Vec<Bytes>) -> Result<()> {
        match self {
            Self::Memory(batches) => {
                let batches = &batches[before(batches, range.start)..before(batches, range.end)];
                pieces.extend(batches.iter().map(|(_, batch)| batch.clone()));
            }
            Self::File(_) => pieces.push(self.read_batch(range.start, (range.end - range.start) as usize)?),
        }
        Ok(())
    }

    /// The first `size` bytes of the batch at a position.
    pub(super) fn read_batch(&self, position: u64, size: usize) -> Result<Bytes> {
        match self {
            Self::Memory(batches) => Ok(batches[before(batches, position)].1.slice(..size)),
            Self::File(Place { disk, path }) => disk.read(path, position, size),
        }
    }

    pub(super) fn truncate(&mut self, size: u64) -> Result<()> {
        match self {
            Self::Memory(batches) => batches.truncate(before(batches, size)),
            Self::File(Place { disk, path }) => disk.truncate(path, size)?,
        }
        Ok(())
    }
}

/// How many batches start before a position.
fn before(batches: &[(u64, Bytes)], position: u64) -> usize {
    batches.partition_point(|&(start, _)| start < position)
}
