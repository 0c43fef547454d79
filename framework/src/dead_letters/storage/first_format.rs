//! The tables in format 1, where each row is a row of sled, and a body is cut into several.
//!
//! A worker moves such a store to format 2. It stays in use only under a command, which must not lock the store's
//! own worker out, and on a disk that has no room for the move.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::Error;
use crate::dead_letters::disk::{AuditLimits, Disk, SEAL, TABLES, TRIAL, unless_missing};
use crate::dead_letters::format::{self, State, damaged};
use crate::dead_letters::keys::{self, Key, Table};
use crate::dead_letters::tables::{Batch, Rows, Tables};

const PIECE_BYTES: usize = 4096;
/// A piece's key is the body's, and then its number.
pub(super) const PIECE_NUMBER_BYTES: usize = 4;

#[derive(Debug)]
pub(in crate::dead_letters) struct FirstFormat {
    disk: Disk,
    /// Keeps a reader from joining the pieces of two versions of a body.
    pieces: RwLock<()>,
    /// Last, so that it is released after sled has closed.
    _lock: Arc<File>,
}

impl FirstFormat {
    pub(in crate::dead_letters) fn open(
        store: &Path,
        lock: Arc<File>,
        limits: AuditLimits,
    ) -> Result<Self, Error> {
        Ok(Self { disk: Disk::open(store, store, limits)?, pieces: RwLock::default(), _lock: lock })
    }

    pub(in crate::dead_letters) fn exists(store: &Path) -> bool {
        store.join(TABLES).exists()
    }

    /// Deletes the files of this format.
    pub(in crate::dead_letters) fn remove(store: &Path) -> io::Result<()> {
        unless_missing(fs::remove_file(store.join(SEAL)))?;
        unless_missing(fs::remove_dir_all(store.join(TRIAL)))?;
        unless_missing(fs::remove_dir_all(store.join(TABLES)))
    }

    /// Writes every row to other tables, and syncs those.
    pub(in crate::dead_letters) fn copy_to(&self, other: &impl Tables) -> Result<(), Error> {
        let bodies = Table::Bodies.key().all();
        for row in self.disk.scan(vec![1]..bodies.start).chain(self.disk.scan(bodies.end..vec![u8::MAX])) {
            let (key, value) = row?;
            let mut batch = Batch::new();
            if Table::States.has(&key) {
                let id = keys::id_in(&key)?;
                let body = self.get(&Table::Bodies.of(&id))?.unwrap_or_default();
                if body.len() as u64 != format::decode::<State>(&value)?.size {
                    return Err(damaged(format_args!("the record of {id} is missing")));
                }
                batch.push((Table::Bodies.of(&id), Some(body)));
            }
            batch.push((key, Some(value)));
            other.apply(batch)?;
        }
        other.sync()
    }

    fn pieces_of(&self, key: &[u8]) -> Rows<'_> {
        self.disk.scan(Key::from_bytes(key).all())
    }
}

impl Tables for FirstFormat {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        if !Table::Bodies.has(key) {
            return self.disk.get(key);
        }
        let _reading = self.pieces.read();
        let pieces = self.pieces_of(key).map(|row| Ok(row?.1)).collect::<Result<Vec<_>, Error>>()?;
        Ok((!pieces.is_empty()).then(|| pieces.concat()))
    }

    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
        self.disk.scan(keys)
    }

    fn apply(&self, batch: Batch) -> Result<(), Error> {
        let mut rows = Batch::new();
        for (key, value) in batch {
            if !Table::Bodies.has(&key) {
                rows.push((key, value));
                continue;
            }
            for old in self.pieces_of(&key) {
                rows.push((old?.0, None));
            }
            for (piece, number) in value.unwrap_or_default().chunks(PIECE_BYTES).zip(0_u32..) {
                rows.push(([&key[..], &number.to_be_bytes()].concat(), Some(piece.into())));
            }
        }
        let _writing = self.pieces.write();
        self.disk.apply(rows)
    }

    fn sync(&self) -> Result<(), Error> {
        self.disk.sync()
    }

    fn is_of_first_format(&self) -> bool {
        true
    }

    fn check_scrub(&self) -> Result<(), Error> {
        Err(Error::config(
            "a store of format 1 cannot erase; start a worker on it, with room on the disk, to move it to format 2",
        ))
    }
}
