//! Rows in a sled database. The only code that imports sled.
//!
//! Writes wait in memory, and each sync hands them to sled as one batch. sled would write to the disk twice
//! for each small one. It also reuses space as soon as it takes a batch to be durable, which is safe only if a
//! real sync follows every batch. [`checkpoint`] and [`recovery`] notice when the files have lost anything.

mod checkpoint;
mod recovery;
mod salvage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::iter::Fuse;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;
use sled::{Db, IVec};

use self::checkpoint::Stamp;
pub(super) use self::checkpoint::{Checkpoint, SEAL};
#[cfg(test)]
pub(super) use self::recovery::copy_directory;
pub(super) use self::recovery::{AUDIT_LIMITS, AuditLimits, TRIAL};
pub(super) use self::salvage::{copy_readable_parts, read_what_is_left};
use super::format::MEND_DAMAGE;
use super::tables::{Batch, Row, Rows, Tables};
use crate::runtime::spawn_thread;
use crate::{Error, ErrorKind};

pub(super) const TABLES: &str = "tables";
/// sled takes several times its cache in memory.
const CACHE_BYTES: u64 = 4 << 20;
/// Part of the format. It is large enough that no page needs a file of its own.
const SEGMENT_BYTES: u64 = 1 << 20;
/// Writes are synced unasked at this size, since sled keeps all of a batch's garbage until it ends.
const MAX_UNSYNCED_BYTES: usize = 2 << 20;
/// About what that garbage weighs for each row.
const ROW_OVERHEAD: usize = 256;

/// Rows by key. `None` deletes one.
type Changes = BTreeMap<IVec, Option<IVec>>;

#[derive(Debug)]
pub(super) struct Disk {
    db: Arc<Db>,
    /// For messages.
    store: PathBuf,
    directory: PathBuf,
    unsynced: RwLock<Changes>,
    writer: Mutex<Writer>,
}

#[derive(Debug)]
struct Writer {
    unsynced_bytes: usize,
    stamp: Stamp,
    checkpoint: Checkpoint,
    log: File,
    synced_segment: u64,
    synced_blobs: HashSet<OsString>,
}

impl Disk {
    /// Opens the database in `directory`, which is that of the `store` or one within it.
    pub(super) fn open(store: &Path, directory: &Path, limits: AuditLimits) -> Result<Self, Error> {
        let open = || {
            let checkpoint = Checkpoint::open(directory)?;
            let (db, stamp) = recovery::open(directory, &checkpoint, limits)?;
            let log = File::open(directory.join(TABLES).join("db"))?;
            let synced_blobs = HashSet::new();
            let writer =
                Writer { unsynced_bytes: 0, stamp, checkpoint, log, synced_segment: 0, synced_blobs };
            let (unsynced, writer) = (RwLock::default(), Mutex::new(writer));
            Ok(Self { db: Arc::new(db), store: store.into(), directory: directory.into(), unsynced, writer })
        };
        let disk = open().map_err(|fault: Fault| fault.explain("open", store))?;
        let db = Arc::downgrade(&disk.db);
        spawn_thread("pawl-disk", move || wake_on_failure(&db))?;
        disk.settle().map_err(|fault| fault.explain("open", store))?;
        Ok(disk)
    }

    /// What it takes on the disk, short of its snapshot.
    pub(super) fn file_bytes(&self) -> io::Result<u64> {
        Ok(self.writer.lock().log.metadata()?.len())
    }

    /// Makes what was recovered or created durable, and only then vouches for it.
    fn settle(&self) -> Result<(), Fault> {
        let (writer, tables) = (&mut *self.writer.lock(), self.directory.join(TABLES));
        for path in [&tables.join("conf"), &tables, &self.directory] {
            sync_path(path)?;
        }
        writer.checkpoint.snapshot = recovery::snapshot_position(&tables)?;
        self.commit(writer)?;
        Ok(writer.checkpoint.sync()?)
    }

    fn commit(&self, writer: &mut Writer) -> Result<(), Fault> {
        let mut batch = sled::Batch::default();
        for (key, value) in self.unsynced.read().iter() {
            writer.stamp.replace(key, self.db.get(key)?.as_deref(), value.as_deref());
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        writer.stamp.syncs += 1;
        batch.insert(Stamp::KEY, &writer.stamp.encode());

        // Reads split and merge pages. A segment that they began must be durable before the next one names it.
        if self.flush()? != writer.synced_segment {
            writer.log.sync_data()?;
        }
        self.db.apply_batch(batch)?;
        writer.synced_segment = self.flush()?;
        self.sync_blobs(&mut writer.synced_blobs)?;
        writer.log.sync_data()?;
        writer.checkpoint.advance(writer.stamp.syncs)?;

        writer.unsynced_bytes = 0;
        self.unsynced.write().clear();
        Ok(())
    }

    /// Hands sled's log to the kernel, which makes nothing durable yet. Returns its last segment's number.
    fn flush(&self) -> Result<u64, Fault> {
        self.db.flush()?;
        Ok(self.db.context.pagecache.log.stable_offset() as u64 / SEGMENT_BYTES)
    }

    /// A page of more than a quarter of a segment gets a file of its own, which sled never syncs.
    fn sync_blobs(&self, synced: &mut HashSet<OsString>) -> io::Result<()> {
        let blobs = self.directory.join(TABLES).join("blobs");
        let names =
            fs::read_dir(&blobs)?.map(|blob| Ok(blob?.file_name())).collect::<io::Result<HashSet<_>>>()?;
        for name in names.difference(synced) {
            unless_missing(sync_path(&blobs.join(name)))?;
        }
        if !names.is_subset(synced) {
            sync_path(&blobs)?;
        }
        *synced = names;
        Ok(())
    }

    fn cannot_read(&self, error: sled::Error) -> Error {
        Fault::from(error).explain("read", &self.store)
    }
}

impl Tables for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let unsynced = self.unsynced.read().get(key).cloned();
        let value = unsynced.map_or_else(|| self.db.get(key), Ok).map_err(|error| self.cannot_read(error))?;
        Ok(value.map(|value| value.to_vec()))
    }

    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
        if keys.is_empty() {
            return Box::new(std::iter::empty());
        }
        let keys = IVec::from(keys.start)..IVec::from(keys.end);
        let near = self
            .unsynced
            .read()
            .range(keys.clone())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        Box::new(Scan { disk: self, near, stored: self.db.range(keys).fuse() })
    }

    fn apply(&self, batch: Batch) -> Result<(), Error> {
        let mut writer = self.writer.lock();
        let mut unsynced = self.unsynced.write();
        for (key, value) in batch {
            writer.unsynced_bytes += ROW_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len);
            unsynced.insert(key.into(), value.map(IVec::from));
        }
        let is_due = writer.unsynced_bytes >= MAX_UNSYNCED_BYTES;
        drop((unsynced, writer));
        if is_due { self.sync() } else { Ok(()) }
    }

    fn sync(&self) -> Result<(), Error> {
        let writer = &mut *self.writer.lock();
        if writer.unsynced_bytes == 0 {
            return Ok(());
        }
        self.commit(writer).map_err(|fault| fault.explain("write to", &self.store))
    }
}

/// sled's rows, with the unsynced changes on top.
struct Scan<'a> {
    disk: &'a Disk,
    /// The changes, and the rows that have been taken from `stored`.
    near: Changes,
    stored: Fuse<sled::Iter>,
}

impl Scan<'_> {
    /// Once sled's next row from one end is in `near`, nothing that sled still has can come before that end.
    fn step(&mut self, forward: bool) -> Option<Result<Row, Error>> {
        loop {
            match if forward { self.stored.next() } else { self.stored.next_back() } {
                Some(Ok((key, value))) => _ = self.near.entry(key).or_insert(Some(value)),
                Some(Err(error)) => return Some(Err(self.disk.cannot_read(error))),
                None => {}
            }
            if let (key, Some(value)) = if forward { self.near.pop_first() } else { self.near.pop_last() }? {
                return Some(Ok((key.to_vec(), value.to_vec())));
            }
        }
    }
}

impl Iterator for Scan<'_> {
    type Item = Result<Row, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(true)
    }
}

impl DoubleEndedIterator for Scan<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(false)
    }
}

/// When one of sled's own threads fails to write, it may leave a `flush` waiting for ever. A second one wakes it.
fn wake_on_failure(db: &Weak<Db>) {
    while let Some(db) = db.upgrade() {
        if db.context.global_error().is_err() {
            _ = db.flush();
        }
        drop(db);
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// What went wrong, by what an operator can do about it.
#[derive(Debug)]
pub(super) enum Fault {
    Disk(io::Error),
    Damage(String),
}

impl Fault {
    pub(super) fn explain(self, verb: &str, store: &Path) -> Error {
        let cause = match self {
            Self::Disk(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) =>
            {
                format!(
                    "{error}; raise `ulimit -n`, or lower `concurrency` if calls open files or connections"
                )
            }
            Self::Disk(error) => format!("{error}; check its disk for space and faults, and start again"),
            Self::Damage(why) => format!("it is damaged ({why}); {MEND_DAMAGE}"),
        };
        Error::new(
            ErrorKind::Store,
            format!("cannot {verb} the dead-letter store at {}: {cause}", store.display()),
        )
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Damage("a file is missing".into()),
            io::ErrorKind::UnexpectedEof => Self::Damage("a file is cut short".into()),
            _ => Self::Disk(error),
        }
    }
}

impl From<sled::Error> for Fault {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => original(error).into(),
            _ => Self::Damage("part of it cannot be decoded".into()),
        }
    }
}

/// sled passes an error between its threads as its `Debug` text, such as `Os { code: 28, kind: StorageFull, .. }`.
fn original(error: io::Error) -> io::Error {
    let text = error.to_string();
    let code = text.split_once("Os { code: ").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
    // A lock that is held is told the same way, but with words of its own before it.
    code.filter(|_| !text.contains("acquire lock")).map_or(error, io::Error::from_raw_os_error)
}

/// Waits a moment for a lock. One that has just been dropped lingers in sled's threads, and in any child
/// process between its fork and its exec.
pub(super) fn patiently<T, E>(
    mut attempt: impl FnMut() -> Result<T, E>,
    is_locked: fn(&E) -> bool,
) -> Result<T, E> {
    let deadline = Instant::now() + Duration::from_secs(2);
    loop {
        match attempt() {
            Err(error) if is_locked(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10))
            }
            result => return result,
        }
    }
}

/// Syncs a file or a directory.
pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// After a crash, the file has its old text or its new one.
pub(super) fn replace_file(directory: &Path, name: &str, text: &str) -> io::Result<()> {
    let draft = directory.join(format!("{name}.new"));
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, directory.join(name))?;
    sync_path(directory)
}

pub(super) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
