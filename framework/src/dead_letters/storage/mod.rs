//! The tables on disk, in format 2.
//!
//! All rows are in sled, packed into [`blocks`], and one atomic batch for each sync decides what the store holds.
//! A body's row only points into the [`records`] files. sled would write those bytes several times over, read them
//! all at each opening, and never let go of them.
//!
//! A sync makes the records durable first, then the index, and only then deletes the files that it has emptied. So
//! after a crash every row finds its record.

mod block;
mod blocks;
mod first_format;
mod frames;
mod index;
mod records;
mod salvage;
#[cfg(test)]
mod tests;
mod tidying;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;

use self::blocks::Blocks;
pub(super) use self::first_format::FirstFormat;
use self::frames::Place;
use self::index::{Index, cannot_write};
use self::records::{RECORDS, RecordFiles, Usage};
pub(super) use self::salvage::{Gathered, Parts};
use super::disk::{AuditLimits, Fault, sync_path, unless_missing};
use super::format;
use super::keys::{self, Table};
use super::tables::{Batch, Row, Rows, Tables};
use crate::Error;

/// Writes are synced unasked once so many blocks have changed, which bounds their memory.
const MAX_CHANGED_BLOCKS: usize = 2048;
/// Likewise for records, which bounds the time of a sync.
const MAX_UNSYNCED_BYTES: usize = 32 << 20;

#[derive(Debug)]
pub(super) struct Storage {
    store: PathBuf,
    /// Never held during a write to the disk, so that no reader waits for one.
    blocks: Mutex<Blocks>,
    writer: Mutex<Writer>,
    /// Last, so that it is released after sled has closed.
    _lock: Arc<File>,
}

#[derive(Debug)]
struct Writer {
    files: RecordFiles,
    index: Index,
    /// During a scrub, the files that it has yet to empty. After those it rewrites the index.
    scrub: Option<BTreeSet<u32>>,
    /// What tidying leaves free on the disk.
    spare_bytes: u64,
    small_index_bytes: u64,
}

impl Storage {
    /// Makes empty tables, in place of any that were never finished.
    pub(super) fn create(store: &Path, lock: Arc<File>, limits: AuditLimits) -> Result<Self, Error> {
        Self::remove(store).map_err(|error| cannot_write(store, error))?;
        Self::start(store, Index::create(store, limits)?, lock, limits)
    }

    pub(super) fn open(store: &Path, lock: Arc<File>, limits: AuditLimits) -> Result<Self, Error> {
        Self::start(store, Index::open(store, limits)?, lock, limits)
    }

    /// Whether a directory may hold anything that was stored in this format.
    pub(super) fn was_used(store: &Path) -> bool {
        let has_records = records::list(&store.join(RECORDS)).map(|files| !files.is_empty());
        [has_records, index::was_used(store)]
            .into_iter()
            .any(|found| found.unwrap_or_else(|error| error.kind() != io::ErrorKind::NotFound))
    }

    /// Deletes the files of this format.
    pub(super) fn remove(store: &Path) -> io::Result<()> {
        unless_missing(fs::remove_file(store.join(index::CURRENT)))?;
        for number in index::list(store)? {
            fs::remove_dir_all(index::directory(store, number))?;
        }
        unless_missing(fs::remove_dir_all(store.join(RECORDS)))
    }

    fn start(store: &Path, index: Index, lock: Arc<File>, limits: AuditLimits) -> Result<Self, Error> {
        let blocks = Mutex::new(Blocks::new(index.disk.clone()));
        let usage = Scan { blocks: &blocks, keys: Table::Files.key().all() }.map(|row| {
            let (key, value) = row?;
            Ok((keys::file_in(&key)?, format::decode::<Usage>(&value)?))
        });
        let usage = usage.collect::<Result<BTreeMap<_, _>, Error>>()?;
        let files = RecordFiles::check(store, usage).map_err(|fault| fault.explain("open", store))?;
        let is_small = files.live_bytes() <= limits.trial_bytes;
        let writer = Mutex::new(Writer {
            files,
            index,
            scrub: None,
            spare_bytes: tidying::SPARE_BYTES,
            small_index_bytes: tidying::SMALL_INDEX_BYTES,
        });
        let storage = Self { store: store.into(), blocks, writer, _lock: lock };
        if is_small {
            storage.audit_records()?;
        }
        // Only a store that has proved sound is changed.
        storage.clear_leftovers().map_err(|error| cannot_write(store, error))?;
        Ok(storage)
    }

    fn audit_records(&self) -> Result<(), Error> {
        let mut live = BTreeMap::<u32, Vec<Place>>::new();
        for row in self.scan(Table::Bodies.key().all()) {
            let place: Place = format::decode(&row?.1)?;
            live.entry(place.file).or_default().push(place);
        }
        let check = |number, places: Vec<Place>| -> Result<(), Fault> {
            let bytes = fs::read(self.writer.lock().files.path(number))?;
            let is_whole = |place: &Place| {
                let rest = bytes.get(place.offset as usize..).unwrap_or_default();
                frames::decode(number, place.offset, rest).is_some()
            };
            places.iter().all(is_whole).then_some(()).ok_or_else(records::broken_record)
        };
        live.into_iter()
            .try_for_each(|(number, places)| check(number, places))
            .map_err(|fault| fault.explain("open", &self.store))
    }

    fn clear_leftovers(&self) -> io::Result<()> {
        let writer = &mut *self.writer.lock();
        writer.files.resume()?;
        sync_path(&self.store)
    }

    /// Readers see all of the batch or none.
    fn write(&self, writer: &mut Writer, mut batch: Batch) -> Result<(), Error> {
        for (key, value) in batch.iter_mut().filter(|(key, _)| Table::Bodies.has(key)) {
            if let Some(body) = value {
                let place =
                    writer.files.append(key, body).map_err(|error| cannot_write(&self.store, error))?;
                *body = place.encode_to_vec();
            }
        }
        let mut blocks = self.blocks.lock();
        for (key, value) in batch {
            let old = blocks.put(&key, value.as_deref())?;
            if let Some(old) = old.filter(|_| Table::Bodies.has(&key)) {
                writer.files.release(format::decode(&old)?);
            }
        }
        Ok(())
    }

    fn commit(&self, writer: &mut Writer) -> Result<(), Error> {
        let files = writer.files.sync().map_err(|error| cannot_write(&self.store, error))?;
        let row = |&(number, usage): &(u32, Option<Usage>)| {
            (keys::file(number), usage.map(|it| it.encode_to_vec()))
        };
        self.write(writer, files.iter().map(row).collect())?;
        let changes = self.blocks.lock().changes();
        if changes.is_empty() {
            return Ok(());
        }
        let packed = changes.into_iter().map(|(key, block)| (key, block.map(|block| block.pack())));
        writer.index.write(packed.collect())?;
        self.blocks.lock().note_synced();
        for (number, _) in files.into_iter().filter(|(_, usage)| usage.is_none()) {
            fs::remove_file(writer.files.path(number)).map_err(|error| cannot_write(&self.store, error))?;
        }
        Ok(())
    }

    fn place_of(&self, key: &[u8]) -> Result<Option<Place>, Error> {
        self.blocks.lock().get(key)?.map(|place| format::decode(&place)).transpose()
    }
}

impl Tables for Storage {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        if !Table::Bodies.has(key) {
            return self.blocks.lock().get(key);
        }
        while let Some(place) = self.place_of(key)? {
            match records::read(&self.store, place) {
                Ok(body) => return Ok(Some(body)),
                // The writer has moved or removed it meanwhile, and deleted its file.
                Err(_) if self.place_of(key)? != Some(place) => {}
                Err(fault) => return Err(fault.explain("read", &self.store)),
            }
        }
        Ok(None)
    }

    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
        Box::new(Scan { blocks: &self.blocks, keys })
    }

    fn apply(&self, batch: Batch) -> Result<(), Error> {
        let writer = &mut *self.writer.lock();
        self.write(writer, batch)?;
        let is_due = writer.files.unsynced_bytes() >= MAX_UNSYNCED_BYTES
            || self.blocks.lock().changed() >= MAX_CHANGED_BLOCKS;
        if is_due { self.commit(writer) } else { Ok(()) }
    }

    fn sync(&self) -> Result<(), Error> {
        self.commit(&mut self.writer.lock())
    }

    fn check_scrub(&self) -> Result<(), Error> {
        self.check_room_to_scrub(&self.writer.lock())
    }

    fn begin_scrub(&self) -> Result<(), Error> {
        let writer = &mut *self.writer.lock();
        // What an earlier scrub has copied so far may hold rows that have left since.
        let ready = writer.files.close_file().and_then(|()| writer.index.remove_others());
        ready.map_err(|error| cannot_write(&self.store, error))?;
        writer.scrub = Some(writer.files.with_waste().collect());
        Ok(())
    }

    fn is_scrubbing(&self) -> bool {
        self.writer.lock().scrub.is_some()
    }

    fn tidy(&self) -> Result<bool, Error> {
        self.take_a_step(&mut self.writer.lock())
    }
}

/// Looks each row up anew, so it holds no lock between two, and costs nothing for the rows that it never reaches.
struct Scan<'a> {
    blocks: &'a Mutex<Blocks>,
    /// What has not been passed yet.
    keys: Range<Vec<u8>>,
}

impl Iterator for Scan<'_> {
    type Item = Result<Row, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.blocks.lock().first(&self.keys).transpose()?;
        Some(row.inspect(|(key, _)| self.keys.start = keys::just_after(key)))
    }
}

impl DoubleEndedIterator for Scan<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let row = self.blocks.lock().last(&self.keys).transpose()?;
        Some(row.inspect(|(key, _)| self.keys.end = key.clone()))
    }
}
