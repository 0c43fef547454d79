//! Opens sled, and makes sure that it has recovered everything.
//!
//! sled starts from a snapshot of where each page is, replays the log that follows, and wipes what it could not
//! use. A damaged page of the snapshot gives an error when it is read. Damage in the replayed part gives none,
//! so only an audit of every row finds it.

use std::fs;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use sled::Db;

use super::checkpoint::{Checkpoint, Stamp};
use super::{CACHE_BYTES, Fault, SEGMENT_BYTES, TABLES, patiently, sync_path, unless_missing};

pub(in crate::dead_letters) const TRIAL: &str = "trial";

#[derive(Clone, Copy, Debug)]
pub(in crate::dead_letters) struct AuditLimits {
    /// Up to this size, the audit runs on a copy, so that sled cannot make any damage worse.
    pub(in crate::dead_letters) trial_bytes: u64,
    /// sled looks for ever for a page that is lost. An audit that reads no row for this long has met one.
    pub(in crate::dead_letters) stall_seconds: u32,
}

pub(in crate::dead_letters) const AUDIT_LIMITS: AuditLimits =
    AuditLimits { trial_bytes: 128 << 20, stall_seconds: 30 };

pub(super) fn open(store: &Path, checkpoint: &Checkpoint, limits: AuditLimits) -> Result<(Db, Stamp), Fault> {
    let AuditLimits { trial_bytes, stall_seconds } = limits;
    let tables = store.join(TABLES);
    if checkpoint.syncs == 0 {
        // Whatever is there was left by a crash in the store's first moment.
        unless_missing(fs::remove_dir_all(&tables))?;
        return Ok((start(&tables)?, Stamp::default()));
    }
    // A process that was killed may have left writes in the page cache alone, and sled will build on them.
    sync_path(&tables.join("db"))?;
    let is_audited = fs::metadata(tables.join("db"))?.len() <= trial_bytes
        && passes_trial(store, checkpoint, stall_seconds)?;

    let replayed_from = snapshot_position(&tables)?.min(checkpoint.snapshot);
    let db = start(&tables)?;
    // Within its last segment's worth of log sled stops at damage instead of skipping it, and the checkpoint shows that.
    let is_short = snapshot_position(&tables)?.saturating_sub(replayed_from) < SEGMENT_BYTES;
    if !is_audited && !is_short {
        tracing::info!(store = %store.display(), "checking the dead-letter store");
    }
    let stamp = check(&db, checkpoint.syncs, !is_audited && !is_short, stall_seconds)?;
    Ok((db, stamp))
}

/// The position in the log up to which sled's snapshot reaches.
pub(super) fn snapshot_position(tables: &Path) -> io::Result<u64> {
    let mut newest = 0;
    for file in fs::read_dir(tables)? {
        let name = file?.file_name();
        let position =
            name.to_str().and_then(|name| u64::from_str_radix(name.strip_prefix("snap.")?, 16).ok());
        newest = newest.max(position.unwrap_or(0));
    }
    Ok(newest)
}

/// False if the disk has no room for a copy, which must not keep an operator from emptying the store.
fn passes_trial(store: &Path, checkpoint: &Checkpoint, stall_seconds: u32) -> Result<bool, Fault> {
    let trial = Scratch(store.join(TRIAL));
    unless_missing(fs::remove_dir_all(&trial.0))?;
    if copy_directory(&store.join(TABLES), &trial.0).is_err() {
        return Ok(false);
    }
    match start(&trial.0).and_then(|db| check(&db, checkpoint.syncs, true, stall_seconds)) {
        Err(Fault::Disk(error)) if error.kind() == io::ErrorKind::StorageFull => Ok(false),
        checked => checked.map(|_| true),
    }
}

pub(super) fn start(tables: &Path) -> Result<Db, Fault> {
    fs::create_dir_all(tables)?;
    // sled would take a snapshot that a crash left half written for a damaged one.
    for file in fs::read_dir(tables)? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    // Without its own flusher, sled moves data only when it is used, and our sync follows.
    let config = sled::Config::new()
        .path(tables)
        .cache_capacity(CACHE_BYTES)
        .segment_size(SEGMENT_BYTES as usize)
        .flush_every_ms(None);
    let open = || patiently(|| config.open(), |error| error.to_string().contains("acquire lock"));
    Ok(panic::catch_unwind(AssertUnwindSafe(open)).map_err(|_| tangled())??)
}

/// Reads on a thread that can be left behind.
pub(super) fn check(db: &Db, syncs: u64, audit: bool, stall_seconds: u32) -> Result<Stamp, Fault> {
    let (sender, outcome) = mpsc::channel();
    let moved = Arc::new(AtomicBool::new(false));
    let (db, progress) = (db.clone(), moved.clone());
    thread::Builder::new().name("pawl-audit".into()).spawn(move || {
        let stamp = verify(&db, syncs, audit, &progress);
        drop(db);
        _ = sender.send(stamp);
    })?;
    // Counted in steps, so that a process that was frozen loses only one.
    let mut stalled = 0;
    while stalled < stall_seconds {
        match outcome.recv_timeout(Duration::from_secs(1)) {
            Ok(stamp) => return stamp,
            Err(RecvTimeoutError::Disconnected) => return Err(tangled()),
            Err(RecvTimeoutError::Timeout) => {}
        }
        let has_moved = moved.swap(false, Ordering::Relaxed);
        stalled = if has_moved { 0 } else { stalled + 1 };
    }
    Err(Fault::Damage(format!(
        "no row could be read for {stall_seconds} seconds, unless its disk stood still"
    )))
}

fn verify(db: &Db, syncs: u64, audit: bool, moved: &AtomicBool) -> Result<Stamp, Fault> {
    let stamp = db.get(Stamp::KEY)?.and_then(|stamp| Stamp::decode(&stamp)).unwrap_or_default();
    if stamp.syncs < syncs {
        return Err(Fault::Damage(format!("only {} of its {syncs} writes are there", stamp.syncs)));
    }
    if audit {
        let mut found = Stamp { digest: 0, ..stamp };
        for row in db.iter() {
            let (key, value) = row?;
            if key != Stamp::KEY {
                found.replace(&key, None, Some(&value));
            }
            // A shard of sled's cache evicts on every 64th access, and iterating makes only one for each page.
            db.contains_key(key)?;
            moved.store(true, Ordering::Relaxed);
        }
        if found != stamp {
            return Err(Fault::Damage("its rows do not match their checksum".into()));
        }
    }
    Ok(stamp)
}

fn tangled() -> Fault {
    Fault::Damage("its pages do not fit together".into())
}

pub(in crate::dead_letters) fn copy_directory(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_directory(&from, &to)? } else { _ = fs::copy(from, to)? }
    }
    Ok(())
}

/// A directory that is removed when this is dropped.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}
