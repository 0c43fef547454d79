//! The records of one partition.

mod batch;
mod codec;
mod compaction;
mod data;
mod marks;
mod producers;
mod records;
mod segment;

use std::{fs, io};

use bytes::Bytes;

pub(crate) use self::batch::Batch;
pub(crate) use self::batch::Header;
pub(crate) use self::compaction::compact;
pub(crate) use self::data::Place;
pub(crate) use self::marks::Marks;
use self::producers::Producers;
pub(crate) use self::records::unsigned_varint;
pub(crate) use self::segment::Limit;
use self::segment::Segment;
use crate::ErrorCode;
use crate::error::{At, Error, Result};
use crate::settings::Settings;

/// A clean stop saves the index of an open segment from this size on; a smaller one is quick to rebuild.
const WORTH_AN_INDEX_BYTES: u64 = 256 << 10;

pub(crate) struct Log {
    /// `None` in memory. The directory is made with the first record, so an empty partition costs nothing.
    directory: Option<Place>,
    /// Oldest first; only the last one grows.
    segments: Vec<Segment>,
    pub(crate) marks: Marks,
    /// From deleted segments, so that a repeat is still recognised.
    earlier_producers: Producers,
    compaction: compaction::Progress,
}

impl Log {
    pub(crate) fn new(directory: Option<Place>) -> Self {
        Self {
            directory,
            segments: Vec::new(),
            marks: Marks::default(),
            earlier_producers: Producers::default(),
            compaction: Default::default(),
        }
    }

    /// Opens the segments in the log's directory, and finishes whatever a crash interrupted.
    pub(crate) fn recover(&mut self) -> Result<()> {
        let Some(directory) = self.directory.clone() else { return Ok(()) };
        let entries = match fs::read_dir(&directory.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries.at(&directory.path)?,
        };
        let mut base_offsets = Vec::new();
        for entry in entries {
            base_offsets.extend(entry.at(&directory.path)?.file_name().to_str().and_then(base_offset_of));
        }
        base_offsets.sort_unstable();
        for &base_offset in &base_offsets {
            let is_last = base_offsets.last() == Some(&base_offset);
            let mut segment = Segment::open(directory.join(file_name(base_offset)), base_offset, is_last)?;
            match self.segments.last_mut() {
                Some(previous) if base_offset < previous.index.next_offset => {
                    // Compaction merged it into the previous one, and was interrupted before removing it.
                    if is_last {
                        let problem = "its offsets overlap the segment before it; restore both from a backup";
                        return Err(Error::unreadable(&directory.join(file_name(base_offset)).path, problem));
                    }
                    segment.remove()?;
                    continue;
                }
                Some(previous) => previous.seal()?,
                None => {}
            }
            self.segments.push(segment);
        }
        directory.disk.remove(&directory.join(compaction::SCRATCH_FILE).path)?;
        self.remove_deleted_segments()
    }

    pub(crate) fn start_offset(&self) -> i64 {
        self.marks.start_offset
    }

    pub(crate) fn end_offset(&self) -> i64 {
        self.segments.last().map_or(self.start_offset(), |segment| segment.index.next_offset)
    }

    pub(crate) fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.index.size).sum()
    }

    /// Returns the batch's base offset. A batch that its producer has sent before is not added again.
    pub(crate) fn append(&mut self, batch: &Batch, settings: &Settings) -> Result<i64> {
        let producers = self.segments.iter().rev().map(|segment| &segment.index.producers);
        if let Some(original) =
            producers::find_repeat(producers.chain([&self.earlier_producers]), &batch.header)?
        {
            return Ok(original);
        }
        let base_offset = self.end_offset();
        let batch = batch.place(base_offset, self.marks.leader_epoch());
        let fits = |size| size + batch.header.size as u64 <= settings.segment_bytes;
        match self.segments.last_mut() {
            Some(active) if fits(active.index.size) => active.append(batch)?,
            _ => self.roll_at(base_offset)?.append(batch)?,
        }
        Ok(base_offset)
    }

    /// Whole batches, from the one that holds `offset` or else the next.
    pub(crate) fn read(&self, offset: i64, mut limit: Limit) -> Result<Vec<Bytes>> {
        self.check_offset(offset)?;
        let mut pieces = Vec::new();
        for segment in self.segments_from(offset) {
            let (size, reached_end) = segment.read(offset, limit, &mut pieces)?;
            if !reached_end {
                break;
            }
            limit = Limit {
                bytes: limit.bytes.saturating_sub(size),
                at_least_one: limit.at_least_one && size == 0,
            };
        }
        Ok(pieces)
    }

    /// The offset and timestamp of the first record that is not older than `timestamp`.
    pub(crate) fn find_time(&self, timestamp: i64) -> Result<Option<(i64, i64)>> {
        let mut from = self.start_offset();
        for segment in self.segments_from(from) {
            while let Some(batch) = segment.batch_since(timestamp, from)? {
                let mut found = None;
                batch.for_each_record(|record| {
                    if record.offset >= from && record.timestamp >= timestamp {
                        found.get_or_insert((record.offset, record.timestamp));
                    }
                })?;
                if found.is_some() {
                    return Ok(found);
                }
                from = batch.header.next_offset();
            }
        }
        Ok(None)
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        self.segments.iter().map(|segment| segment.index.max_timestamp).max().unwrap_or(-1)
    }

    pub(crate) fn check_offset(&self, offset: i64) -> Result<()> {
        let (start, end) = (self.start_offset(), self.end_offset());
        if (start..=end).contains(&offset) {
            return Ok(());
        }
        let message = format!("offset {offset} is outside the log, which runs from {start} to {end}");
        Err(Error::refused(ErrorCode::OffsetOutOfRange, message))
    }

    /// Where the log would start if the segments that retention no longer covers were deleted.
    pub(crate) fn retained_from(&self, settings: &Settings, now_ms: i64) -> i64 {
        let mut remaining = self.size();
        let expired = self.segments.iter().take_while(|segment| {
            remaining -= segment.index.size;
            let latest =
                if segment.index.max_timestamp < 0 { segment.opened_ms } else { segment.index.max_timestamp };
            settings.retention_ms.is_some_and(|ms| now_ms.saturating_sub(latest) > ms)
                || settings.retention_bytes.is_some_and(|bytes| remaining >= bytes)
        });
        expired.last().map_or(self.start_offset(), |segment| segment.index.next_offset)
    }

    /// Frees the segments that lie wholly before the start offset.
    pub(crate) fn remove_deleted_segments(&mut self) -> Result<()> {
        let deleted = self.segments.len() - self.segments_from(self.start_offset()).len();
        self.segments.drain(..deleted).try_for_each(|mut segment| {
            self.earlier_producers.absorb(&segment.index.producers);
            segment.remove()
        })
    }

    /// Discards the records from `offset` on, so that the next record gets that offset.
    pub(crate) fn truncate(&mut self, offset: i64) -> Result<()> {
        self.compaction = Default::default();
        while let Some(mut segment) = self.segments.pop_if(|segment| segment.base_offset >= offset) {
            segment.remove()?;
        }
        if let Some(segment) = self.segments.last_mut() {
            segment.truncate(offset)?;
        }
        self.roll_at(offset).map(drop)
    }

    /// Closes the active segment if it has records and was opened at or before this time.
    pub(crate) fn roll_if_opened_by(&mut self, time_ms: i64) -> Result<()> {
        if self.segments.last().is_some_and(|active| active.opened_ms <= time_ms) {
            self.roll_at(self.end_offset())?;
        }
        Ok(())
    }

    /// Saves what makes the next start quick.
    pub(crate) fn checkpoint(&mut self) -> Result<()> {
        let active = self.segments.last_mut().filter(|active| active.index.size >= WORTH_AN_INDEX_BYTES);
        active.map_or(Ok(()), Segment::seal)
    }

    /// An empty active segment that starts at this offset.
    fn roll_at(&mut self, base_offset: i64) -> Result<&mut Segment> {
        if self.segments.last().is_none_or(|active| active.base_offset != base_offset) {
            self.segments.last_mut().map_or(Ok(()), Segment::seal)?;
            self.segments.push(Segment::create(self.file(&file_name(base_offset)), base_offset)?);
        }
        Ok(self.segments.last_mut().expect("there was a segment, or one was added"))
    }

    fn segments_from(&self, offset: i64) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.index.next_offset <= offset)..]
    }

    fn file(&self, name: &str) -> Option<Place> {
        self.directory.as_ref().map(|directory| directory.join(name))
    }
}

fn file_name(base_offset: i64) -> String {
    format!("{base_offset:020}.log")
}

fn base_offset_of(name: &str) -> Option<i64> {
    let base_offset = name.strip_suffix(".log")?.parse().ok()?;
    ((0..i64::MAX / 2).contains(&base_offset) && file_name(base_offset) == name).then_some(base_offset)
}
