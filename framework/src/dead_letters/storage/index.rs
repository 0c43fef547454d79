//! The sled database that holds the blocks, and its replacement by a new one.
//!
//! sled keeps old values in its file for any time, so only a new database is sure to hold none.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::block::Block;
use super::blocks::LAST_KEY;
use crate::Error;
use crate::dead_letters::disk::{AuditLimits, Checkpoint, Disk, Fault, replace_file, sync_path};
use crate::dead_letters::keys::just_after;
use crate::dead_letters::tables::{Batch, Tables};

/// The file that names the directory of the index.
pub(super) const CURRENT: &str = "current";
const PREFIX: &str = "index-";
/// One for its opening, and one for its first block.
const SYNCS_OF_A_NEW_INDEX: u64 = 2;
/// A step of a rewrite copies this many blocks, which takes about 30 ms.
const STEP_BLOCKS: usize = 1000;

#[derive(Debug)]
pub(super) struct Index {
    pub(super) disk: Arc<Disk>,
    store: PathBuf,
    number: u64,
    limits: AuditLimits,
    rewrite: Option<Rewrite>,
    /// Its size after its last rewrite in this process.
    pub(super) rewritten_bytes: u64,
}

#[derive(Debug)]
struct Rewrite {
    successor: Disk,
    /// The first key that has not been copied.
    next: Vec<u8>,
}

impl Index {
    /// Makes an index with no rows.
    pub(super) fn create(store: &Path, limits: AuditLimits) -> Result<Self, Error> {
        let disk = new_disk(store, 1, limits)?;
        disk.apply(vec![(LAST_KEY.into(), Some(Block::default().pack()))])?;
        make_current(store, 1, &disk)?;
        Ok(Self::on(disk, store, 1, limits))
    }

    pub(super) fn open(store: &Path, limits: AuditLimits) -> Result<Self, Error> {
        let number = current(store).map_err(|fault| fault.explain("open", store))?;
        // First, since an unfinished one may have filled the disk, and sled writes as it opens.
        if Checkpoint::syncs_in(&directory(store, number)).is_some() {
            remove_all_but(store, number).map_err(|error| cannot_write(store, error))?;
        }
        let disk = Disk::open(store, &directory(store, number), limits)?;
        Ok(Self::on(disk, store, number, limits))
    }

    fn on(disk: Disk, store: &Path, number: u64, limits: AuditLimits) -> Self {
        Self { disk: Arc::new(disk), store: store.into(), number, limits, rewrite: None, rewritten_bytes: 0 }
    }

    /// Returns once the batch is durable.
    pub(super) fn write(&mut self, batch: Batch) -> Result<(), Error> {
        if let Some(rewrite) = &self.rewrite {
            rewrite.successor.apply(batch.clone())?;
        }
        self.disk.apply(batch)?;
        self.disk.sync()
    }

    /// Copies some more blocks to a new database. Returns whether that has now taken the place of the old one.
    pub(super) fn rewrite_some(&mut self) -> Result<bool, Error> {
        let Rewrite { successor, next } = match self.rewrite.take() {
            Some(rewrite) => rewrite,
            None => {
                Rewrite { successor: new_disk(&self.store, self.number + 1, self.limits)?, next: vec![1] }
            }
        };
        let blocks = self.disk.scan(next..just_after(&LAST_KEY)).take(STEP_BLOCKS);
        let batch =
            blocks.map(|row| row.map(|(key, block)| (key, Some(block)))).collect::<Result<Batch, _>>()?;
        if let Some(next) = batch.last().map(|(last, _)| just_after(last)) {
            successor.apply(batch)?;
            self.rewrite = Some(Rewrite { successor, next });
            return Ok(false);
        }
        make_current(&self.store, self.number + 1, &successor)?;
        self.rewritten_bytes = successor.file_bytes().map_err(|error| cannot_write(&self.store, error))?;
        self.disk = Arc::new(successor);
        self.number += 1;
        Ok(true)
    }

    pub(super) fn is_rewriting(&self) -> bool {
        self.rewrite.is_some()
    }

    /// Deletes the index that was replaced, or the one that is being written.
    pub(super) fn remove_others(&mut self) -> io::Result<()> {
        self.rewrite = None;
        remove_all_but(&self.store, self.number)
    }
}

/// The next opening would remove an unfinished one too.
impl Drop for Index {
    fn drop(&mut self) {
        if self.is_rewriting() {
            _ = self.remove_others();
        }
    }
}

/// Whether a store has an index that was written to after its creation.
pub(super) fn was_used(store: &Path) -> io::Result<bool> {
    let is_used =
        |number| number > 1 || Checkpoint::syncs_in(&directory(store, number)) > Some(SYNCS_OF_A_NEW_INDEX);
    Ok(list(store)?.into_iter().any(is_used))
}

fn remove_all_but(store: &Path, kept: u64) -> io::Result<()> {
    for number in list(store)?.into_iter().filter(|&number| number != kept) {
        // The file that names the kept one must be durable before another goes.
        sync_path(store)?;
        fs::remove_dir_all(directory(store, number))?;
        sync_path(store)?;
    }
    Ok(())
}

pub(super) fn current(store: &Path) -> Result<u64, Fault> {
    let name = fs::read(store.join(CURRENT))?;
    number_in(String::from_utf8_lossy(&name).trim())
        .ok_or_else(|| Fault::Damage(format!("its file `{CURRENT}` names no index")))
}

/// The numbers of the indexes in a store.
pub(super) fn list(store: &Path) -> io::Result<Vec<u64>> {
    let names = fs::read_dir(store)?.map(|file| Ok(file?.file_name())).collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| number_in(name.to_str()?)).collect())
}

pub(super) fn directory(store: &Path, number: u64) -> PathBuf {
    store.join(format!("{PREFIX}{number}"))
}

fn number_in(name: &str) -> Option<u64> {
    name.strip_prefix(PREFIX)?.parse().ok()
}

fn new_disk(store: &Path, number: u64, limits: AuditLimits) -> Result<Disk, Error> {
    let directory = directory(store, number);
    fs::create_dir(&directory)
        .and_then(|()| Checkpoint::create(&directory))
        .map_err(|error| cannot_write(store, error))?;
    Disk::open(store, &directory, limits)
}

fn make_current(store: &Path, number: u64, disk: &Disk) -> Result<(), Error> {
    disk.sync()?;
    // The directory's own name must be durable before the file that points to it.
    sync_path(store)
        .and_then(|()| replace_file(store, CURRENT, &format!("{PREFIX}{number}\n")))
        .map_err(|error| cannot_write(store, error))
}

pub(super) fn cannot_write(store: &Path, error: io::Error) -> Error {
    Fault::Disk(error).explain("write to", store)
}
