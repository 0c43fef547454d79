//! The store's directory: who may open it, and whose it is.
//!
//! | File | Holds |
//! |---|---|
//! | `store.json` | the format version and the owner, checked before anything else is touched |
//! | `lock` | nothing; locked by the process that has the store open |
//! | `current` | the name of the index in use |
//! | `index-N/` | the sled database in `tables/`, and in `seal` how many writes it must hold |
//! | `records/` | the records' bytes |
//! | `admin.sock` | a running worker's admin socket |
//!
//! Format 1 has `tables/` and `seal` in place of the index and the records. Rewriting `store.json` is the one step
//! that moves a store from that to format 2, so a crash leaves it whole in either.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::{AUDIT_LIMITS, patiently, replace_file, sync_path};
use super::format::MEND_DAMAGE;
use super::storage::{FirstFormat, Storage};
use super::tables::Tables;
use crate::{Error, ErrorKind};

const FIRST_VERSION: u32 = 1;
const FORMAT_VERSION: u32 = 2;
const LOCK: &str = "lock";
const MANIFEST: &str = "store.json";

/// Whose store it is, and the settings that a command on a stopped store must follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) cluster: String,
    pub(crate) group: String,
    pub(crate) strict: bool,
    pub(crate) max_bytes: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Manifest<T> {
    format: u32,
    #[serde(flatten)]
    owner: T,
}

/// An open store's directory. It stays locked until this is dropped.
#[derive(Debug)]
pub(crate) struct Directory {
    pub(super) path: PathBuf,
    lock: Arc<File>,
    /// `None` for a new store.
    found: Option<Manifest<Owner>>,
    /// The worker that has claimed it. This is written once the tables have proved sound, so that a damaged store stays
    /// as it is.
    claimant: Option<Owner>,
}

impl Directory {
    /// Opens a worker's store, creating it if need be. Only `adopt` takes over one of another owner.
    pub(crate) fn claim(path: &Path, owner: &Owner, adopt: bool) -> Result<Self, Error> {
        // Dead letters are payloads, so only their owner may read them.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(|error| cannot_open(path, &error))?;
        // Not even the lock is added to a store that is refused.
        read_manifest(path)?;
        let directory = Self::lock(path)?;
        if let Some(earlier) = directory.found.as_ref().filter(|_| !adopt) {
            check_owner(path, &earlier.owner, owner)?;
        }
        Ok(Self { claimant: Some(owner.clone()), ..directory })
    }

    /// Opens a stopped worker's store, for an operator.
    pub(crate) fn visit(path: &Path) -> Result<(Self, Owner), Error> {
        read_manifest(path)?.ok_or_else(|| no_store(path))?;
        let directory = Self::lock(path)?;
        let owner = directory.found.as_ref().ok_or_else(|| no_store(path))?.owner.clone();
        Ok((directory, owner))
    }

    /// Keeps workers out of a store that may be damaged, and changes nothing in it.
    pub(super) fn guard(path: &Path) -> Result<Option<File>, Error> {
        if ![MANIFEST, LOCK].iter().any(|name| path.join(name).exists()) && !has_entries(path) {
            return Err(no_store(path));
        }
        let manifest = fs::read(path.join(MANIFEST)).unwrap_or_default();
        if let Ok(Manifest { format, .. }) = serde_json::from_slice::<Manifest<serde_json::Value>>(&manifest)
        {
            check_not_newer(path, format)?;
        }
        File::open(path.join(LOCK)).ok().map(|lock| take_lock(path, lock)).transpose()
    }

    /// The tables keep the lock for as long as anybody reads them.
    pub(crate) fn into_tables(self) -> Result<Arc<dyn Tables>, Error> {
        match self.found.as_ref().map(|manifest| manifest.format) {
            None => self.settle(Storage::create(&self.path, self.lock.clone(), AUDIT_LIMITS)?),
            Some(FIRST_VERSION) if self.claimant.is_some() => self.migrate(),
            Some(FIRST_VERSION) => Ok(Arc::new(self.open_first_format()?)),
            Some(_) => self.settle(Storage::open(&self.path, self.lock.clone(), AUDIT_LIMITS)?),
        }
    }

    fn migrate(&self) -> Result<Arc<dyn Tables>, Error> {
        let (old, store) = (self.open_first_format()?, self.path.display());
        tracing::info!(%store, "moving the dead-letter store to format {FORMAT_VERSION}");
        let copied = Storage::create(&self.path, self.lock.clone(), AUDIT_LIMITS)
            .and_then(|new| old.copy_to(&new).map(|()| new));
        // A full disk may have ended sled's use of the old tables too, so they are opened anew if they are needed.
        drop(old);
        match copied {
            Ok(new) => {
                let tables = self.settle(new)?;
                tracing::info!(%store, "the dead-letter store has format {FORMAT_VERSION}");
                Ok(tables)
            }
            Err(error) => {
                tracing::warn!(%error, "the dead-letter store stays in format 1, which is slower; each start tries again");
                let old = self.open_first_format()?;
                self.write_manifest(FIRST_VERSION)?;
                Ok(Arc::new(old))
            }
        }
    }

    fn open_first_format(&self) -> Result<FirstFormat, Error> {
        // First, since an unfinished move may have filled the disk, and sled writes as it opens.
        if FirstFormat::exists(&self.path) {
            Storage::remove(&self.path).map_err(|error| cannot_open(&self.path, &error))?;
        }
        FirstFormat::open(&self.path, self.lock.clone(), AUDIT_LIMITS)
    }

    /// Makes these tables the store.
    fn settle(&self, storage: Storage) -> Result<Arc<dyn Tables>, Error> {
        self.write_manifest(FORMAT_VERSION)?;
        FirstFormat::remove(&self.path).map_err(|error| cannot_open(&self.path, &error))?;
        Ok(Arc::new(storage))
    }

    fn write_manifest(&self, format: u32) -> Result<(), Error> {
        let manifest = self.claimant.clone().map(|owner| Manifest { format, owner });
        if manifest.is_none() || manifest == self.found {
            return Ok(());
        }
        let write = || replace_file(&self.path, MANIFEST, &(serde_json::to_string_pretty(&manifest)? + "\n"));
        write().map_err(|error| cannot_open(&self.path, &error))?;
        // The directory may be new, and so may its parents. One that we cannot read was not made by us.
        self.path.ancestors().skip(1).for_each(|parent| drop(sync_path(parent)));
        Ok(())
    }

    fn lock(path: &Path) -> Result<Self, Error> {
        let fail = |error| cannot_open(path, &error);
        let lock =
            take_lock(path, File::options().create(true).append(true).open(path.join(LOCK)).map_err(fail)?)?;
        let found = read_manifest(path)?;
        Ok(Self { path: path.canonicalize().map_err(fail)?, lock: Arc::new(lock), found, claimant: None })
    }
}

fn take_lock(path: &Path, lock: File) -> Result<File, Error> {
    match patiently(|| lock.try_lock(), |error| matches!(error, TryLockError::WouldBlock)) {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(error)) => Err(cannot_open(path, &error)),
        Err(TryLockError::WouldBlock) => Err(Error::new(
            ErrorKind::Store,
            format!(
                "the dead-letter store at {} is locked by another worker or command; stop that one, or give \
                 each worker a dead_letters.path of its own",
                path.display()
            ),
        )),
    }
}

/// A new store gets its manifest before its first entry, so one that has entries and no manifest is damaged.
fn has_entries(path: &Path) -> bool {
    FirstFormat::exists(path) || Storage::was_used(path)
}

fn read_manifest(path: &Path) -> Result<Option<Manifest<Owner>>, Error> {
    let damaged = |why: &dyn std::fmt::Display| {
        refuse(path, format!("its {MANIFEST} is damaged ({why}); {MEND_DAMAGE}"))
    };
    let text = match fs::read(path.join(MANIFEST)) {
        Ok(text) => text,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(cannot_open(path, &error)),
        Err(error) if has_entries(path) => return Err(damaged(&error)),
        Err(_) => return Ok(None),
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&text);
    let Manifest { format, owner: fields } =
        serde_json::from_str::<Manifest<serde_json::Value>>(&text).map_err(|error| damaged(&error))?;
    check_not_newer(path, format)?;
    if format < FIRST_VERSION {
        return Err(damaged(&format_args!("there is no format {format}")));
    }
    let owner = serde_json::from_value(fields).map_err(|error| damaged(&error))?;
    Ok(Some(Manifest { format, owner }))
}

fn check_not_newer(path: &Path, format: u32) -> Result<(), Error> {
    if format > FORMAT_VERSION {
        let why = format!(
            "it has format {format}, and this version of Pawl knows format {FORMAT_VERSION}; use the newer Pawl that wrote it"
        );
        return Err(refuse(path, why));
    }
    Ok(())
}

fn no_store(path: &Path) -> Error {
    let message = format!(
        "there is no dead-letter store at {}; give the directory that the worker's dead_letters.path names",
        path.display()
    );
    Error::new(ErrorKind::NotFound, message)
}

fn check_owner(path: &Path, earlier: &Owner, now: &Owner) -> Result<(), Error> {
    let (what, theirs, ours) = if earlier.group != now.group {
        ("group", &earlier.group, &now.group)
    } else if earlier.cluster != now.cluster {
        ("cluster", &earlier.cluster, &now.cluster)
    } else {
        return Ok(());
    };
    Err(Error::config(format!(
        "the dead-letter store at {} belongs to the {what} {theirs}, not {ours}; choose another dead_letters.path, \
         or set dead_letters.adopt = true to take its entries over",
        path.display()
    )))
}

fn cannot_open(path: &Path, error: &io::Error) -> Error {
    refuse(path, format!("{error}; check dead_letters.path"))
}

fn refuse(path: &Path, why: String) -> Error {
    Error::new(ErrorKind::Store, format!("cannot open the dead-letter store at {}: {why}", path.display()))
}
