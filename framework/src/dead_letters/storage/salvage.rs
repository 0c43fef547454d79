//! Gathers what can still be read of a damaged store, in either format.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::block::Block;
use super::first_format::PIECE_NUMBER_BYTES;
use super::records::{self, RECORDS};
use super::{FirstFormat, frames, index};
use crate::dead_letters::disk::{Fault, copy_readable_parts, read_what_is_left};
use crate::dead_letters::keys::{self, Table};
use crate::dead_letters::tables::Row;
use crate::{Error, RecordId};

/// The states and the bodies, in a plain file. A thread that is stuck in a damaged sled blocks every sled's batches.
#[derive(Debug)]
pub(in crate::dead_letters) struct Gathered {
    pub(in crate::dead_letters) entries: BTreeMap<RecordId, Parts>,
    /// Whether the states are known to be all there. A body without one is then of an entry that has left.
    pub(in crate::dead_letters) has_every_state: bool,
    store: PathBuf,
    file: File,
    len: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::dead_letters) struct Parts {
    pub(in crate::dead_letters) state: Option<Span>,
    pub(in crate::dead_letters) body: Option<Span>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::dead_letters) struct Span {
    offset: u64,
    len: usize,
}

impl Gathered {
    /// Only reads the store, and writes to `scratch`.
    pub(in crate::dead_letters) fn read_store(store: &Path, scratch: &Path) -> Result<Self, Error> {
        let file = File::create_new(scratch.join("gathered")).map_err(|error| cannot_copy(store, error))?;
        let mut gathered =
            Self { entries: BTreeMap::new(), has_every_state: false, store: store.into(), file, len: 0 };
        // Any files of format 2 beside those of format 1 are from a move that was cut short, and may be out of date.
        if FirstFormat::exists(store) {
            gathered.has_every_state = gathered.add_first_format(scratch)?;
            if !gathered.has_every_state {
                gathered.add_second_format(scratch)?;
            }
        } else {
            gathered.has_every_state = gathered.add_second_format(scratch)?;
        }
        Ok(gathered)
    }

    pub(in crate::dead_letters) fn read(&self, span: Span) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; span.len];
        self.file.read_exact_at(&mut bytes, span.offset).map_err(|error| cannot_copy(&self.store, error))?;
        Ok(bytes)
    }

    fn add_second_format(&mut self, scratch: &Path) -> Result<bool, Error> {
        let store = self.store.clone();
        let mut indexes = index::list(&store).unwrap_or_default();
        if let Some(current) = index::current(&store).ok().filter(|current| indexes.contains(current)) {
            indexes = vec![current];
        }
        let mut is_whole = indexes.len() == 1;
        for number in indexes {
            let blocks = vec![1]..vec![u8::MAX, 0];
            is_whole &= read_what_is_left(
                &index::directory(&store, number),
                scratch,
                [blocks],
                &mut |(_, packed)| {
                    let block = Block::unpack(&packed).unwrap_or_default();
                    let rows = (0..block.len()).filter_map(|at| block.row(at));
                    rows.filter(|(key, _)| Table::States.has(key))
                        .try_for_each(|(key, state)| self.add(key, state))
                },
            )?;
        }
        // In the order in which they were written, so that a correction replaces its original.
        for (number, path) in records::list(&store.join(RECORDS)).unwrap_or_default() {
            let mut bytes = Vec::new();
            copy_readable_parts(&path, &mut bytes).map_err(|error| cannot_copy(&store, error))?;
            frames::all(number, &bytes).try_for_each(|frame| self.add(frame.key, frame.body))?;
        }
        Ok(is_whole)
    }

    fn add_first_format(&mut self, scratch: &Path) -> Result<bool, Error> {
        let mut body: Option<Row> = None;
        let tables = [Table::States, Table::Bodies].map(|table| table.key().all());
        let is_whole = read_what_is_left(&self.store.clone(), scratch, tables, &mut |(mut key, value)| {
            if Table::States.has(&key) {
                return self.add(&key, &value);
            }
            let number = key.split_off(key.len().saturating_sub(PIECE_NUMBER_BYTES));
            if number == [0; PIECE_NUMBER_BYTES] {
                return body.replace((key, value)).map_or(Ok(()), |(key, bytes)| self.add(&key, &bytes));
            }
            if let Some((_, bytes)) = body.as_mut().filter(|(joined, _)| *joined == key) {
                bytes.extend(value);
            }
            Ok(())
        })?;
        body.map_or(Ok(()), |(key, bytes)| self.add(&key, &bytes))?;
        Ok(is_whole)
    }

    fn add(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        let Ok(id) = keys::id_in(key) else { return Ok(()) };
        self.file.write_all_at(value, self.len).map_err(|error| cannot_copy(&self.store, error))?;
        let parts = self.entries.entry(id).or_default();
        let part = if Table::States.has(key) { &mut parts.state } else { &mut parts.body };
        *part = Some(Span { offset: self.len, len: value.len() });
        self.len += value.len() as u64;
        Ok(())
    }
}

fn cannot_copy(store: &Path, error: std::io::Error) -> Error {
    Fault::Disk(error).explain("copy", store)
}
