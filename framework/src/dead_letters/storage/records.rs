//! The files that hold the records' bytes. They are only appended to, and deleted whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::frames::{self, Place};
use crate::dead_letters::disk::{Fault, sync_path};

pub(super) const RECORDS: &str = "records";
/// A file ends with the record that takes it past this size. Moving one out takes about 50 ms.
pub(super) const FILE_BYTES: u32 = 16 << 20;
/// Below this, the open file stays though all its records have left, since a new one costs two more syncs.
const MAX_SPENT_BYTES: u32 = 256 << 10;

/// What the index notes of a file.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Usage {
    #[prost(uint32, tag = 1)]
    pub(super) len: u32,
    /// The bytes of the frames that a row of the index points to.
    #[prost(uint32, tag = 2)]
    pub(super) live: u32,
}

impl Usage {
    fn waste(self) -> u32 {
        self.len - self.live
    }
}

#[derive(Debug)]
pub(super) struct RecordFiles {
    directory: PathBuf,
    usage: BTreeMap<u32, Usage>,
    /// The files whose usage the index has yet to learn.
    changed: BTreeSet<u32>,
    /// The file that is appended to.
    open: Option<(u32, File)>,
    /// No number is used twice in a process, so a reader finds the file that it was pointed to, or none.
    next_number: u32,
    unsynced_bytes: usize,
    has_new_file: bool,
    /// Where the first frame since the last sync was to go.
    unsynced_from: Option<(u32, u32)>,
}

impl RecordFiles {
    /// Takes what the index says. It changes nothing.
    pub(super) fn check(store: &Path, usage: BTreeMap<u32, Usage>) -> Result<Self, Fault> {
        let directory = store.join(RECORDS);
        for (&number, usage) in &usage {
            if fs::metadata(path_of(&directory, number))?.len() < usage.len.into() {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
        let next_number = usage.keys().next_back().map_or(1, |last| last + 1);
        let changed = BTreeSet::new();
        Ok(Self {
            directory,
            usage,
            changed,
            open: None,
            next_number,
            unsynced_bytes: 0,
            has_new_file: false,
            unsynced_from: None,
        })
    }

    /// Drops what a crash left after the last sync, and goes on in the last file.
    pub(super) fn resume(&mut self) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        for (number, path) in list(&self.directory)? {
            match self.usage.get(&number) {
                None => fs::remove_file(path)?,
                Some(usage) if fs::metadata(&path)?.len() > usage.len.into() => {
                    File::options().write(true).open(path)?.set_len(usage.len.into())?
                }
                Some(_) => {}
            }
        }
        if let Some(&last) = self.usage.keys().next_back() {
            self.open = Some((last, File::options().write(true).open(self.path(last))?));
        }
        Ok(())
    }

    pub(super) fn append(&mut self, key: &[u8], body: &[u8]) -> io::Result<Place> {
        if self.open.as_ref().is_none_or(|(number, _)| self.usage[number].len >= FILE_BYTES) {
            self.start_file()?;
        }
        let (number, file) = self.open.as_ref().expect("a file was started");
        let usage = self.usage.get_mut(number).expect("the open file is listed");
        let frame = frames::encode(*number, usage.len, key, body);
        self.unsynced_from.get_or_insert((*number, usage.len));
        file.write_all_at(&frame, usage.len.into())?;
        let place = Place { file: *number, offset: usage.len, len: frame.len() as u32 };
        usage.len += place.len;
        usage.live += place.len;
        self.changed.insert(place.file);
        self.unsynced_bytes += frame.len();
        Ok(place)
    }

    /// No row points to the frame any more.
    pub(super) fn release(&mut self, place: Place) {
        if let Some(usage) = self.usage.get_mut(&place.file) {
            usage.live = usage.live.saturating_sub(place.len);
            self.changed.insert(place.file);
        }
    }

    /// Appends no more to the open file, so that it can be emptied.
    pub(super) fn close_file(&mut self) -> io::Result<()> {
        let Some((number, file)) = self.open.take() else { return Ok(()) };
        self.changed.insert(number);
        file.sync_data()
    }

    pub(super) fn unsynced_bytes(&self) -> usize {
        self.unsynced_bytes
    }

    /// Makes all frames durable. Returns the changes for the index, in which a file with no usage is to be deleted.
    pub(super) fn sync(&mut self) -> io::Result<Vec<(u32, Option<Usage>)>> {
        let is_spent = |usage: Usage| usage.live == 0 && usage.len >= MAX_SPENT_BYTES;
        match &self.open {
            Some((number, _)) if is_spent(self.usage[number]) => self.close_file()?,
            Some((_, file)) if self.unsynced_bytes > 0 => file.sync_data()?,
            _ => {}
        }
        if self.has_new_file {
            sync_path(&self.directory)?;
        }
        self.unsynced_bytes = 0;
        self.has_new_file = false;
        self.unsynced_from = None;
        let mut changes = Vec::new();
        for number in std::mem::take(&mut self.changed) {
            if self.usage[&number].live == 0 && !self.is_open(number) {
                self.usage.remove(&number);
            }
            changes.push((number, self.usage.get(&number).copied()));
        }
        Ok(changes)
    }

    pub(super) fn path(&self, number: u32) -> PathBuf {
        path_of(&self.directory, number)
    }

    pub(super) fn usage(&self, number: u32) -> Option<Usage> {
        self.usage.get(&number).copied()
    }

    pub(super) fn live_bytes(&self) -> u64 {
        self.usage.values().map(|usage| u64::from(usage.live)).sum()
    }

    /// The files that hold any byte of a record that has left.
    pub(super) fn with_waste(&self) -> impl Iterator<Item = u32> {
        self.usage.iter().filter(|(_, usage)| usage.waste() > 0).map(|(&number, _)| number)
    }

    /// The file to empty next, if the waste exceeds half of what is live and two files. A backlog that drains in its
    /// order leaves less than that, and so is never moved.
    pub(super) fn most_wasteful(&self) -> Option<u32> {
        let waste: u64 = self.usage.values().map(|usage| u64::from(usage.waste())).sum();
        if waste <= self.live_bytes() / 2 + 2 * u64::from(FILE_BYTES) {
            return None;
        }
        self.with_waste()
            .filter(|&number| !self.is_open(number))
            .max_by_key(|number| self.usage[number].waste())
    }

    fn is_open(&self, number: u32) -> bool {
        self.open.as_ref().is_some_and(|(open, _)| *open == number)
    }

    fn start_file(&mut self) -> io::Result<()> {
        self.close_file()?;
        let number = self.next_number;
        self.open = Some((number, File::create(self.path(number))?));
        self.usage.insert(number, Usage::default());
        self.next_number += 1;
        self.has_new_file = true;
        Ok(())
    }
}

/// Frames that were never synced may have filled the disk, and the next opening needs some room before it drops them.
impl Drop for RecordFiles {
    fn drop(&mut self) {
        let Some((first, len)) = self.unsynced_from else { return };
        for &number in self.usage.range(first..).map(|(number, _)| number) {
            let len = if number == first { len } else { 0 };
            _ = File::options().write(true).open(self.path(number)).and_then(|file| file.set_len(len.into()));
        }
    }
}

/// The body of a frame. Any thread may call this, since a frame never changes.
pub(super) fn read(store: &Path, place: Place) -> Result<Vec<u8>, Fault> {
    let mut bytes = vec![0; place.len as usize];
    File::open(path_of(&store.join(RECORDS), place.file))?.read_exact_at(&mut bytes, place.offset.into())?;
    let frame = frames::decode(place.file, place.offset, &bytes).ok_or_else(broken_record)?;
    let body_start = bytes.len() - frame.body.len();
    bytes.drain(..body_start);
    Ok(bytes)
}

pub(super) fn broken_record() -> Fault {
    Fault::Damage("a record does not match its checksum".into())
}

/// The files of records in a directory, by their numbers.
pub(super) fn list(directory: &Path) -> io::Result<BTreeMap<u32, PathBuf>> {
    let mut files = BTreeMap::new();
    for file in fs::read_dir(directory)? {
        let file = file?;
        let number = file.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        files.extend(number.map(|number| (number, file.path())));
    }
    Ok(files)
}

fn path_of(directory: &Path, number: u32) -> PathBuf {
    directory.join(format!("{number:010}"))
}
