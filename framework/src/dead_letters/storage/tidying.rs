//! Frees the space of removed records and rows, and scrubs the files. Both first take some space, and wait while there is none.

use std::fs;

use super::index::cannot_write;
use super::records::{self, FILE_BYTES, RECORDS};
use super::{Storage, Writer, frames};
use crate::dead_letters::disk::{Fault, sync_path};
use crate::{Error, ErrorKind};

/// Room for a file of records, and for the parking that goes on meanwhile.
pub(super) const SPARE_BYTES: u64 = 4 * FILE_BYTES as u64;

/// An index up to this size is never rewritten for its size.
pub(super) const SMALL_INDEX_BYTES: u64 = 32 << 20;

impl Storage {
    /// Returns whether there was a step to take.
    pub(super) fn take_a_step(&self, writer: &mut Writer) -> Result<bool, Error> {
        let file = match &writer.scrub {
            Some(files) => files.first().copied(),
            None => writer.files.most_wasteful(),
        };
        match file {
            Some(_) if self.free_bytes()? < writer.spare_bytes => return Ok(false),
            Some(number) => self.empty_file(writer, number)?,
            None if writer.scrub.is_none() && !self.is_index_bloated(writer)? => return Ok(false),
            None if self.check_room_to_scrub(writer).is_ok() => self.rewrite_index(writer)?,
            None => {
                if writer.index.is_rewriting() {
                    writer.index.remove_others().map_err(|error| cannot_write(&self.store, error))?;
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn check_room_to_scrub(&self, writer: &Writer) -> Result<(), Error> {
        let index = writer.index.disk.file_bytes().map_err(|error| cannot_write(&self.store, error))?;
        let needed = writer.spare_bytes.saturating_add(if writer.index.is_rewriting() { 0 } else { index });
        if self.free_bytes()? < needed {
            let (store, mib) = (self.store.display(), needed.div_ceil(1 << 20));
            let message =
                format!("erasing needs {mib} MiB free on the disk of {store}; make room, and try again");
            return Err(Error::new(ErrorKind::Store, message));
        }
        Ok(())
    }

    /// sled's file grows to several times what it holds, and does not shrink. Each rewrite waits until it has doubled since the
    /// last, so they take a fixed share of all writing.
    fn is_index_bloated(&self, writer: &Writer) -> Result<bool, Error> {
        let bytes = writer.index.disk.file_bytes().map_err(|error| cannot_write(&self.store, error))?;
        let enough = writer.small_index_bytes.max(2 * writer.index.rewritten_bytes);
        Ok(writer.index.is_rewriting() || (bytes > enough && bytes > writer.files.live_bytes() / 4))
    }

    fn free_bytes(&self) -> Result<u64, Error> {
        let disk =
            rustix::fs::statvfs(&self.store).map_err(|error| cannot_write(&self.store, error.into()))?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Moves the records that are left in a file to the open one, and deletes it.
    fn empty_file(&self, writer: &mut Writer, number: u32) -> Result<(), Error> {
        let is_live = |writer: &Writer| writer.files.usage(number).is_some_and(|usage| usage.live > 0);
        if is_live(writer) {
            let bytes = fs::read(writer.files.path(number));
            let bytes = bytes.map_err(|error| Fault::from(error).explain("read", &self.store))?;
            for frame in frames::all(number, &bytes) {
                if self.place_of(frame.key)? == Some(frame.place) {
                    self.write(writer, vec![(frame.key.into(), Some(frame.body.into()))])?;
                }
            }
        }
        if is_live(writer) {
            return Err(records::broken_record().explain("read", &self.store));
        }
        if let Some(files) = &mut writer.scrub {
            files.remove(&number);
        }
        self.commit(writer)
    }

    fn rewrite_index(&self, writer: &mut Writer) -> Result<(), Error> {
        self.commit(writer)?;
        if writer.index.rewrite_some()? {
            let old = std::mem::replace(&mut self.blocks.lock().disk, writer.index.disk.clone());
            // sled writes as it closes, so that happens only once the blocks are unlocked.
            drop(old);
            let removed = writer.index.remove_others().and_then(|()| sync_path(&self.store.join(RECORDS)));
            removed.map_err(|error| cannot_write(&self.store, error))?;
            writer.scrub = None;
        }
        Ok(())
    }
}
