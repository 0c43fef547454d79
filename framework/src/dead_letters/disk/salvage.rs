//! Reads what sled can still give of tables that [`recovery`] refuses.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use sled::Db;

use super::{Checkpoint, Fault, TABLES, recovery};
use crate::Error;
use crate::dead_letters::tables::Row;
use crate::runtime::spawn_thread;

/// sled looks for ever for a page that is lost. A read that gives no row for this long has met one.
const STALL_SECONDS: u32 = 5;

type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<(), Error>;

/// Gives the readable rows in each range of keys, in their order, and perhaps twice. It works on copies in `scratch`,
/// since opening sled changes its files. Returns whether no row is missing.
pub(in crate::dead_letters) fn read_what_is_left<const N: usize>(
    directory: &Path,
    scratch: &Path,
    ranges: [Range<Vec<u8>>; N],
    visit: Visit,
) -> Result<bool, Error> {
    let syncs = Checkpoint::syncs_in(directory);
    // Without its snapshot and its settings, sled goes by its log alone.
    let choices: [fn(&OsStr) -> bool; 2] =
        [|_| true, |name| name != "conf" && !name.as_encoded_bytes().starts_with(b"snap")];
    for is_wanted in choices {
        let copy = scratch.join(format!("{TABLES}-{:x}", fastrand::u64(..)));
        match copy_tables(&directory.join(TABLES), &copy, is_wanted) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            copied => copied.map_err(|error| Fault::Disk(error).explain("copy", directory))?,
        }
        let db = match recovery::start(&copy) {
            Err(Fault::Disk(error)) if error.raw_os_error().is_some() => {
                return Err(Fault::Disk(error).explain("copy", directory));
            }
            Err(_) => continue,
            Ok(db) => db,
        };
        for keys in &ranges {
            read_around_damage(&db, keys.clone(), visit)?;
        }
        if recovery::check(&db, syncs.unwrap_or(1), true, STALL_SECONDS).is_ok() {
            return Ok(syncs.is_some());
        }
    }
    Ok(false)
}

/// Writes zeros in place of what the disk cannot read.
pub(in crate::dead_letters) fn copy_readable_parts(from: &Path, to: &mut impl Write) -> io::Result<()> {
    let file = File::open(from)?;
    let (len, mut sector) = (file.metadata()?.len(), [0; 4096]);
    for offset in (0..len).step_by(sector.len()) {
        let part = &mut sector[..(len - offset).min(4096) as usize];
        if file.read_exact_at(part, offset).is_err() {
            part.fill(0);
        }
        to.write_all(part)?;
    }
    to.flush()
}

fn copy_tables(from: &Path, to: &Path, is_wanted: fn(&OsStr) -> bool) -> io::Result<()> {
    fs::create_dir(to)?;
    for file in fs::read_dir(from)? {
        let file = file?;
        let (from, to) = (file.path(), to.join(file.file_name()));
        if from.is_dir() {
            copy_tables(&from, &to, is_wanted)?;
        } else if is_wanted(&file.file_name()) {
            copy_readable_parts(&from, &mut BufWriter::new(File::create(to)?))?;
        }
    }
    Ok(())
}

/// No scan gets past a lost page, so what follows one is found from the other end.
fn read_around_damage(db: &Db, keys: Range<Vec<u8>>, visit: Visit) -> Result<(), Error> {
    if read_until_damage(db, keys.clone(), false, visit)? {
        return Ok(());
    }
    let mut start = keys.end.clone();
    read_until_damage(db, keys.clone(), true, &mut |(key, _)| {
        start = key;
        Ok(())
    })?;
    read_until_damage(db, start..keys.end, false, visit).map(drop)
}

/// Reads on a thread that can be left behind. Returns whether it reached the end.
fn read_until_damage(db: &Db, keys: Range<Vec<u8>>, backward: bool, visit: Visit) -> Result<bool, Error> {
    let (db, (sender, rows)) = (db.clone(), mpsc::sync_channel(64));
    spawn_thread("pawl-salvage", move || {
        let mut stored = db.range(keys);
        while let Ok(row) = if backward { stored.next_back() } else { stored.next() }.transpose() {
            let is_end = row.is_none();
            if sender.send(row).is_err() || is_end {
                break;
            }
        }
    })?;
    while let Ok(row) = rows.recv_timeout(Duration::from_secs(STALL_SECONDS.into())) {
        let Some((key, value)) = row else { return Ok(true) };
        visit((key.to_vec(), value.to_vec()))?;
    }
    Ok(false)
}
