//! The data directory: its lock, a small cache of open files, and syncs that writers share.

mod buffers;

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use self::buffers::Buffers;
use crate::error::{At, Error, Result};

const FORMAT_FILE: &str = "format";
const FORMAT: &str = "pawl-broker 1";
/// However many partitions there are, no more files than this stay open.
const OPEN_FILES: usize = 64;

/// Stands for every write made before it was taken.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ticket(u64);

pub(crate) struct Disk {
    root: PathBuf,
    lock: File,
    /// Most recently used first.
    open_files: Mutex<VecDeque<(PathBuf, Arc<File>)>>,
    buffers: Buffers,
    dirty: Mutex<Dirty>,
    synced: AtomicU64,
    syncing: Mutex<()>,
    /// A failed sync may have thrown pages away, so nothing is written or vouched for after it.
    failure: OnceLock<(PathBuf, String)>,
}

#[derive(Default)]
struct Dirty {
    paths: BTreeSet<PathBuf>,
    writes: u64,
}

impl Disk {
    pub(crate) fn open(root: &Path) -> Result<Self> {
        let root = &std::path::absolute(root).at(root)?;
        let new_directories = root.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(root).at(root)?;
        let path = root.join(FORMAT_FILE);
        let lock = File::options().read(true).append(true).create(true).open(&path).at(&path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Locked(root.clone())),
            Err(TryLockError::Error(error)) => return Err(error).at(&path),
        }
        let disk = Self {
            root: root.clone(),
            lock,
            open_files: Mutex::default(),
            buffers: Buffers::default(),
            dirty: Mutex::default(),
            synced: AtomicU64::new(0),
            syncing: Mutex::new(()),
            failure: OnceLock::new(),
        };

        let mut mark = Vec::new();
        (&disk.lock).take(64).read_to_end(&mut mark).at(&path)?;
        if mark.is_empty() {
            (&disk.lock).write_all(format!("{FORMAT}\n").as_bytes()).at(&path)?;
            path.ancestors().take(new_directories + 2).for_each(|path| disk.mark_dirty(path));
        } else if mark.trim_ascii() != FORMAT.as_bytes() {
            let found = String::from_utf8_lossy(mark.trim_ascii());
            let mend = "use the version of Pawl that wrote it, or another directory";
            return Err(Error::unreadable(&path, format!("its format is {found:?}, not {FORMAT:?}; {mend}")));
        }
        Ok(disk)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Makes an empty file, and the directories above it.
    pub(crate) fn create(&self, path: &Path) -> Result<()> {
        self.close(path);
        fs::create_dir_all(parent(path)).at(parent(path))?;
        File::create(path).at(path)?;
        path.ancestors()
            .take_while(|path| path.starts_with(&self.root))
            .for_each(|path| self.mark_dirty(path));
        Ok(())
    }

    /// Writes at the end of a file, which is at `position`. On failure the file is as it was.
    pub(crate) fn append(&self, path: &Path, position: u64, bytes: &[u8]) -> Result<()> {
        self.check_health()?;
        let file = self.file(path)?;
        let written = file.write_all_at(bytes, position);
        if written.is_err() {
            file.set_len(position).map_err(|error| self.fail(path, &error))?;
        }
        self.mark_dirty(path);
        written.at(path)
    }

    pub(crate) fn read(&self, path: &Path, position: u64, size: usize) -> Result<Bytes> {
        let file = self.file(path)?;
        self.buffers.filled(size, |buffer| file.read_exact_at(buffer, position)).at(path)
    }

    pub(crate) fn truncate(&self, path: &Path, size: u64) -> Result<()> {
        self.file(path)?.set_len(size).at(path)?;
        self.mark_dirty(path);
        Ok(())
    }

    /// Moves what follows `sound` to a file beside this one: if it was damage and no torn write,
    /// someone will want it.
    pub(crate) fn cut_torn_tail(&self, path: &Path, sound: u64) -> Result<()> {
        let aside = path.with_added_extension("torn");
        let mut file = File::open(path).at(path)?;
        file.seek(SeekFrom::Start(sound)).at(path)?;
        let size = io::copy(&mut file, &mut File::create(&aside).at(&aside)?).at(&aside)?;
        tracing::warn!("moved {size} bytes of an unfinished or damaged write to {}", aside.display());
        self.truncate(path, sound)
    }

    /// Durably puts a file that has been synced in the place of another.
    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.check_health()?;
        let directory = File::open(parent(to)).at(parent(to))?;
        self.close(from);
        self.close(to);
        fs::rename(from, to).at(to)?;
        directory.sync_all().map_err(|error| self.fail(parent(to), &error))
    }

    /// Removes a file or a whole directory, if it is there.
    pub(crate) fn remove(&self, path: &Path) -> Result<()> {
        self.close(path);
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            removed => removed.at(path)?,
        }
        self.mark_dirty(parent(path));
        Ok(())
    }

    pub(crate) fn mark_dirty(&self, path: &Path) {
        let mut dirty = self.dirty.lock();
        dirty.writes += 1;
        if !dirty.paths.contains(path) {
            dirty.paths.insert(path.to_owned());
        }
    }

    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.dirty.lock().writes)
    }

    /// Waits until the ticket's writes are on the disk.
    pub(crate) async fn synced(self: &Arc<Self>, ticket: Ticket) -> Result<()> {
        if self.covers(ticket) {
            return Ok(());
        }
        let disk = self.clone();
        let synced = tokio::task::spawn_blocking(move || disk.sync(ticket)).await;
        synced.map_err(io::Error::other).at(&self.root)?
    }

    /// Blocks until the ticket's writes are on the disk. Whoever gets to sync does it for all who wait.
    pub(crate) fn sync(&self, ticket: Ticket) -> Result<()> {
        if self.covers(ticket) {
            return Ok(());
        }
        let _syncing = self.syncing.lock();
        if self.covers(ticket) {
            return Ok(());
        }
        let (mut paths, writes) = {
            let mut dirty = self.dirty.lock();
            (std::mem::take(&mut dirty.paths), dirty.writes)
        };
        if let Err(error) = paths.iter().try_for_each(|path| self.sync_file(path)) {
            self.dirty.lock().paths.append(&mut paths);
            return Err(error);
        }
        self.synced.store(writes, Ordering::SeqCst);
        Ok(())
    }

    /// Syncs one file or directory, unless it has been removed.
    pub(crate) fn sync_file(&self, path: &Path) -> Result<()> {
        self.check_health()?;
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => file.at(path)?.sync_all().map_err(|error| self.fail(path, &error)),
        }
    }

    pub(crate) fn covers(&self, ticket: Ticket) -> bool {
        self.synced.load(Ordering::SeqCst) >= ticket.0
    }

    fn fail(&self, path: &Path, error: &io::Error) -> Error {
        let message = format!("{error}; nothing more is written until the broker is started again");
        broken(self.failure.get_or_init(|| (path.to_owned(), message)))
    }

    fn check_health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(broken(failure)))
    }

    fn file(&self, path: &Path) -> Result<Arc<File>> {
        let mut open_files = self.open_files.lock();
        let cached = open_files.iter().position(|(open, _)| open.as_os_str() == path.as_os_str());
        let (path, file) = match cached.and_then(|index| open_files.remove(index)) {
            Some(entry) => entry,
            None => {
                open_files.truncate(OPEN_FILES - 1);
                (path.to_owned(), Arc::new(File::options().read(true).write(true).open(path).at(path)?))
            }
        };
        open_files.push_front((path, file.clone()));
        Ok(file)
    }

    /// Closes a file, or every file under a directory.
    fn close(&self, path: &Path) {
        self.open_files.lock().retain(|(open, _)| !open.starts_with(path));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        let _ = self.lock.unlock();
    }
}

fn broken((path, message): &(PathBuf, String)) -> Error {
    Error::Storage { path: path.clone(), cause: io::Error::other(message.clone()) }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
