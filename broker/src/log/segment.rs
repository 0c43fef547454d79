//! A run of batches, and a sparse index into it.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Header};
use super::data::{Data, Place};
use super::producers::Producers;
use crate::clock::now_ms;
use crate::error::{At, Error, Result};
use crate::line;

/// A look-up reads the headers in at most this many bytes.
const INDEX_INTERVAL: u64 = 8 << 10;

pub(super) struct Segment {
    pub(super) base_offset: i64,
    pub(super) opened_ms: i64,
    pub(super) index: Index,
    data: Data,
    index_is_saved: bool,
}

/// All that is known about a segment. It can be rebuilt from the batches, and is saved to spare that.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) size: u64,
    pub(super) next_offset: i64,
    pub(super) max_timestamp: i64,
    pub(super) producers: Producers,
    entries: Vec<Entry>,
}

/// A batch's base offset, its position, and the latest timestamp before it.
#[derive(Debug, Serialize, Deserialize)]
struct Entry(i64, u64, i64);

impl Index {
    fn new(next_offset: i64) -> Self {
        Self { size: 0, next_offset, max_timestamp: -1, producers: Producers::default(), entries: Vec::new() }
    }

    fn note(&mut self, batch: &Header) {
        if self.entries.last().is_none_or(|Entry(_, position, _)| self.size - position >= INDEX_INTERVAL) {
            self.entries.push(Entry(batch.base_offset, self.size, self.max_timestamp));
        }
        self.size += batch.size as u64;
        self.next_offset = batch.next_offset();
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp);
        self.producers.note(batch);
    }

    /// The position of the last entry that is `early`.
    fn floor(&self, early: impl Fn(&Entry) -> bool) -> u64 {
        self.entries[..self.entries.partition_point(early)]
            .last()
            .map_or(0, |&Entry(_, position, _)| position)
    }
}

impl Segment {
    /// An empty segment, in memory if there is no file for it.
    pub(super) fn create(file: Option<Place>, base_offset: i64) -> Result<Self> {
        if let Some(Place { disk, path }) = &file {
            disk.remove(&index_path(path))?;
            disk.create(path)?;
        }
        Ok(Self::over(file.map_or(Data::Memory(Vec::new()), Data::File), base_offset))
    }

    /// Opens a file. Only a log's last segment can have been torn by a crash, so only that is repaired.
    pub(super) fn open(file: Place, base_offset: i64, is_last: bool) -> Result<Self> {
        let Place { disk, path } = file.clone();
        let size = fs::metadata(&path).at(&path)?.len();
        let mut segment = Self::over(Data::File(file), base_offset);
        let saved = fs::read(index_path(&path)).ok().and_then(|text| line::decode::<Index>(&text));
        if let Some(index) = saved.filter(|index| index.size == size) {
            return Ok(Self { index, index_is_saved: true, ..segment });
        }

        segment.reindex(size)?;
        let sound = segment.index.size;
        if sound < size && !is_last {
            let mend = "restore it from a backup, or move it away to go on without its records";
            return Err(Error::unreadable(&path, format!("it is damaged at byte {sound}; {mend}")));
        }
        disk.remove(&index_path(&path))?;
        if sound < size {
            disk.cut_torn_tail(&path, sound)?;
        }
        // After a crash of the process alone, the file may be whole and yet not on the disk.
        disk.mark_dirty(&path);
        Ok(segment)
    }

    fn over(data: Data, base_offset: i64) -> Self {
        Self { base_offset, opened_ms: now_ms(), index: Index::new(base_offset), data, index_is_saved: false }
    }

    pub(super) fn append(&mut self, batch: Batch) -> Result<()> {
        self.data.append(self.index.size, batch.bytes)?;
        self.index.note(&batch.header);
        self.index_is_saved = false;
        Ok(())
    }

    /// Adds to `pieces` the whole batches from the one with `offset` on that fit in `limit`, and returns
    /// their size and whether they reach the segment's end.
    pub(super) fn read(&self, offset: i64, limit: Limit, pieces: &mut Vec<Bytes>) -> Result<(usize, bool)> {
        let Some((start, first)) = self.find_offset(offset)? else { return Ok((0, true)) };
        let bound = start + limit.bytes.max(if limit.at_least_one { first.size } else { 0 }) as u64;
        let from = self.index.floor(|&Entry(_, position, _)| position <= bound).max(start);
        let end = match bound < self.index.size {
            true => self.find(from, |position, batch| position + batch.size as u64 > bound)?,
            false => None,
        };
        let end = end.map_or(self.index.size, |(position, _)| position);
        if end > start {
            self.data.read(start..end, pieces)?;
        }
        Ok(((end - start) as usize, end == self.index.size))
    }

    /// The first batch that ends after `offset`.
    pub(super) fn batch_from(&self, offset: i64) -> Result<Option<Batch>> {
        self.find_offset(offset)?.map(|(position, header)| self.batch(position, &header)).transpose()
    }

    /// The first batch that ends after `offset` and reaches `timestamp`.
    pub(super) fn batch_since(&self, timestamp: i64, offset: i64) -> Result<Option<Batch>> {
        if self.index.max_timestamp < timestamp {
            return Ok(None);
        }
        let from = self.index.floor(|&Entry(base, _, latest)| latest < timestamp || base <= offset);
        let found =
            self.find(from, |_, batch| batch.max_timestamp >= timestamp && batch.next_offset() > offset)?;
        found.map(|(position, header)| self.batch(position, &header)).transpose()
    }

    /// Discards the records from `offset` on.
    pub(super) fn truncate(&mut self, offset: i64) -> Result<()> {
        let Some((position, header)) = self.find_offset(offset)? else { return Ok(()) };
        let straddling = self.batch(position, &header)?;
        self.discard_index()?;
        self.data.truncate(position)?;
        self.reindex(position)?;
        if header.base_offset < offset {
            self.append(straddling.before(offset)?)?;
        }
        Ok(())
    }

    /// Syncs the batches, and only then saves the index, which thus vouches for them.
    pub(super) fn seal(&mut self) -> Result<()> {
        if let (Data::File(Place { disk, path }), false) = (&self.data, self.index_is_saved) {
            disk.sync_file(path)?;
            let index_path = index_path(path);
            fs::write(&index_path, line::encode(&self.index)).at(&index_path)?;
        }
        self.index_is_saved = true;
        Ok(())
    }

    /// Takes the place of another segment's file, in one step that a crash cannot split.
    pub(super) fn supplant(&mut self, old: &mut Self) -> Result<()> {
        old.discard_index()?;
        if let (Data::File(new), Data::File(old)) = (&mut self.data, &old.data) {
            new.disk.rename(&new.path, &old.path)?;
            *new = old.clone();
        }
        Ok(())
    }

    pub(super) fn remove(&mut self) -> Result<()> {
        self.discard_index()?;
        match &self.data {
            Data::Memory(_) => Ok(()),
            Data::File(Place { disk, path }) => disk.remove(path),
        }
    }

    fn discard_index(&mut self) -> Result<()> {
        self.index_is_saved = false;
        match &self.data {
            Data::Memory(_) => Ok(()),
            Data::File(Place { disk, path }) => disk.remove(&index_path(path)),
        }
    }

    /// Rebuilds the index from the first `size` bytes, as far as they are sound batches in order.
    fn reindex(&mut self, size: u64) -> Result<()> {
        let mut index = Index::new(self.base_offset);
        while size - index.size >= Header::BYTES as u64
            && let Some(header) = Header::parse(&self.data.read_batch(index.size, Header::BYTES)?)
            && header.base_offset >= index.next_offset
            && header.size as u64 <= size - index.size
            && Batch::parse(self.data.read_batch(index.size, header.size)?).is_ok()
        {
            index.note(&header);
        }
        self.index = index;
        Ok(())
    }

    fn find_offset(&self, offset: i64) -> Result<Option<(u64, Header)>> {
        let from = self.index.floor(|&Entry(base, ..)| base <= offset);
        self.find(from, |_, batch| batch.next_offset() > offset)
    }

    fn find(
        &self,
        mut position: u64,
        wanted: impl Fn(u64, &Header) -> bool,
    ) -> Result<Option<(u64, Header)>> {
        while position < self.index.size {
            let header = Header::parse(&self.data.read_batch(position, Header::BYTES)?)
                .filter(|header| header.size as u64 <= self.index.size - position)
                .ok_or_else(|| self.damaged(position))?;
            if wanted(position, &header) {
                return Ok(Some((position, header)));
            }
            position += header.size as u64;
        }
        Ok(None)
    }

    fn batch(&self, position: u64, header: &Header) -> Result<Batch> {
        Batch::parse(self.data.read_batch(position, header.size)?).map_err(|_| self.damaged(position))
    }

    fn damaged(&self, position: u64) -> Error {
        let path = match &self.data {
            Data::Memory(_) => Path::new("memory"),
            Data::File(file) => &file.path,
        };
        Error::unreadable(path, format!("it is damaged at byte {position}; restore it from a backup"))
    }
}

/// How much a read may return.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) bytes: usize,
    /// Returns the first batch even if it is over the limit, or its consumer would be stuck.
    pub(crate) at_least_one: bool,
}

fn index_path(segment: &Path) -> PathBuf {
    segment.with_added_extension("index")
}
