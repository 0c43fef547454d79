//! What the tables must hold. sled cannot be asked: it skips whatever it cannot read in its log, without a word.
//!
//! The [`Stamp`] is a row, so it is as old as the rows that sled recovers, and shows whether any are missing.
//! The [`Checkpoint`] is a file beside them, and shows whether that is too old.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Fault;

pub(in crate::dead_letters) const SEAL: &str = "seal";

/// Written with each batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) syncs: u64,
    /// The sum of the hashes of all other rows.
    pub(super) digest: u64,
}

impl Stamp {
    /// Before every table.
    pub(super) const KEY: &[u8] = &[0];

    pub(super) fn replace(&mut self, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) {
        let hash = |value: Option<&[u8]>| value.map_or(0, |value| xxh3_64_with_seed(value, xxh3_64(key)));
        self.digest = self.digest.wrapping_sub(hash(old)).wrapping_add(hash(new));
    }

    pub(super) fn encode(self) -> [u8; 24] {
        encode([self.syncs, self.digest])
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        decode(bytes).map(|[syncs, digest]| Self { syncs, digest })
    }
}

/// Written after each sync, so a crash or a power cut can leave it behind the tables but never ahead of them.
/// It fits in one sector, and so is never torn.
#[derive(Debug)]
pub(in crate::dead_letters) struct Checkpoint {
    file: File,
    /// Zero until the store has been opened once.
    pub(super) syncs: u64,
    /// How far sled's log is known to have been recovered in full.
    pub(super) snapshot: u64,
}

impl Checkpoint {
    /// The first file of a new store. One that is there, and was ever written, stays.
    pub(in crate::dead_letters) fn create(directory: &Path) -> io::Result<()> {
        if Self::open(directory).is_ok() {
            return Ok(());
        }
        let mut checkpoint = Self { file: File::create(directory.join(SEAL))?, syncs: 0, snapshot: 0 };
        checkpoint.advance(0)?;
        checkpoint.sync()?;
        super::sync_path(directory)
    }

    pub(super) fn open(directory: &Path) -> Result<Self, Fault> {
        let file = File::options().read(true).write(true).open(directory.join(SEAL))?;
        let mut bytes = [0; 24];
        file.read_exact_at(&mut bytes, 0)?;
        let [syncs, snapshot] = decode(&bytes).ok_or_else(|| Fault::Damage("its seal is broken".into()))?;
        Ok(Self { file, syncs, snapshot })
    }

    /// Opens nothing for writing.
    pub(in crate::dead_letters) fn syncs_in(directory: &Path) -> Option<u64> {
        decode(&std::fs::read(directory.join(SEAL)).ok()?).map(|[syncs, _]| syncs)
    }

    pub(super) fn advance(&mut self, syncs: u64) -> io::Result<()> {
        self.syncs = syncs;
        self.file.write_all_at(&encode([syncs, self.snapshot]), 0)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }
}

/// Two numbers and their checksum.
fn encode(numbers: [u64; 2]) -> [u8; 24] {
    let mut bytes = [0; 24];
    let (body, checksum) = bytes.split_at_mut(16);
    body.copy_from_slice(numbers.map(u64::to_be_bytes).as_flattened());
    checksum.copy_from_slice(&xxh3_64(body).to_be_bytes());
    bytes
}

fn decode(bytes: &[u8]) -> Option<[u64; 2]> {
    let numbers = bytes.as_chunks().0.first_chunk()?.map(u64::from_be_bytes);
    (encode(numbers) == bytes).then_some(numbers)
}
