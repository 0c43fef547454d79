//! The store's directory: who may open it, and whose it is.
//!
//! | File | Holds |
//! |---|---|
//! | `store.json` | the format version and the owner, checked before anything else is touched |
//! | `lock` | nothing; locked by the process that has the store open |
//! | `tables/` | the sled database |
//! | `seal` | how many writes the tables must hold |
//! | `trial/` | for a moment, a copy of the tables that is being checked |
//! | `admin.sock` | a running worker's admin socket |

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::{AUDIT_LIMITS, Checkpoint, Disk, TABLES, patiently, sync_path};
use super::tables::Tables;
use crate::{Error, ErrorKind};

const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "store.json";

/// Whose store it is, and the settings that a command on a stopped store must follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) cluster: String,
    pub(crate) group: String,
    pub(crate) strict: bool,
    pub(crate) max_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    format: u32,
    #[serde(flatten)]
    owner: T,
}

/// An open store's directory. It stays locked until this is dropped.
#[derive(Debug)]
pub(crate) struct Directory {
    pub(super) path: PathBuf,
    lock: File,
    /// Written once the tables have proved sound, so that a damaged store stays as it is.
    new_owner: Option<Owner>,
}

impl Directory {
    /// Opens a worker's store, creating it if need be. Only `adopt` takes over one of another owner.
    pub(crate) fn claim(path: &Path, owner: &Owner, adopt: bool) -> Result<Self, Error> {
        let fail = |error| cannot_open(path, &error);
        // Dead letters are payloads, so only their owner may read them.
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(fail)?;
        // Not even the lock is added to a store that is refused.
        read_manifest(path)?;
        let mut directory = Self::lock(path)?;
        match read_manifest(path)? {
            None => Checkpoint::create(path)
                .and_then(|()| write_manifest(&directory.path, owner))
                .map_err(fail)?,
            Some(earlier) if earlier == *owner => {}
            Some(earlier) => {
                if !adopt {
                    check_owner(path, &earlier, owner)?;
                }
                directory.new_owner = Some(owner.clone());
            }
        }
        Ok(directory)
    }

    /// Opens a stopped worker's store, for an operator.
    pub(crate) fn visit(path: &Path) -> Result<(Self, Owner), Error> {
        let missing = format!(
            "there is no dead-letter store at {}; give the directory that the worker's dead_letters.path names",
            path.display()
        );
        let owner = read_manifest(path)?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing))?;
        Ok((Self::lock(path)?, owner))
    }

    /// The tables keep the lock for as long as anybody reads them.
    pub(crate) fn into_tables(self) -> Result<Arc<dyn Tables>, Error> {
        let disk = Disk::open(&self.path, self.lock, AUDIT_LIMITS)?;
        if let Some(owner) = &self.new_owner {
            write_manifest(&self.path, owner).map_err(|error| cannot_open(&self.path, &error))?;
        }
        Ok(Arc::new(disk))
    }

    fn lock(path: &Path) -> Result<Self, Error> {
        let fail = |error| cannot_open(path, &error);
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(fail)?;
        match patiently(|| lock.try_lock(), |error| matches!(error, TryLockError::WouldBlock)) {
            Ok(()) => Ok(Self { path: path.canonicalize().map_err(fail)?, lock, new_owner: None }),
            Err(TryLockError::Error(error)) => Err(fail(error)),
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
}

fn write_manifest(path: &Path, owner: &Owner) -> io::Result<()> {
    let draft = path.join("store.json.new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{}", serde_json::to_string_pretty(&Manifest { format: FORMAT_VERSION, owner })?)?;
    file.sync_all()?;
    fs::rename(draft, path.join(MANIFEST))?;
    // The directory may be new, and so may its parents. One that we cannot read was not made by us.
    sync_path(path)?;
    path.ancestors().skip(1).for_each(|parent| drop(sync_path(parent)));
    Ok(())
}

fn read_manifest(path: &Path) -> Result<Option<Owner>, Error> {
    let damaged = |why: &dyn std::fmt::Display| {
        let mend = "restore it from a backup, or move the store aside";
        refuse(path, format!("its {MANIFEST} is damaged ({why}); {mend}"))
    };
    let text = match fs::read(path.join(MANIFEST)) {
        Ok(text) => text,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(cannot_open(path, &error)),
        Err(error) if path.join(TABLES).exists() => return Err(damaged(&error)),
        Err(_) => return Ok(None),
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&text);
    let Manifest { format, owner: fields } =
        serde_json::from_str::<Manifest<serde_json::Value>>(&text).map_err(|error| damaged(&error))?;
    if format > FORMAT_VERSION {
        let why = format!(
            "it has format {format}, and this version of Pawl knows format {FORMAT_VERSION}; use the newer Pawl that wrote it"
        );
        return Err(refuse(path, why));
    }
    if format < FORMAT_VERSION {
        return Err(damaged(&format_args!("there is no format {format}")));
    }
    serde_json::from_value(fields).map(Some).map_err(|error| damaged(&error))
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
