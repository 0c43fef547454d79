//! Compaction keeps the last record of each key.
//!
//! A pass first notes the last offset of each key in the part of the log that is new since the previous
//! pass. It then copies the closed segments without the records that those supersede, merging small
//! segments on the way. It takes the log's lock for one batch at a time, so clients are served meanwhile.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::MappedMutexGuard;

use super::Log;
use super::batch::Batch;
use super::producers::Producers;
use super::records::Record;
use super::segment::Segment;
use crate::error::Result;
use crate::settings::Settings;

pub(super) const SCRATCH_FILE: &str = "compacting.tmp";
/// When the noted keys fill this, the pass stops there and another follows.
const KEY_MAP_BYTES: usize = 64 << 20;
const KEY_OVERHEAD_BYTES: usize = 64;

/// How far a log has been compacted. After a restart this starts afresh, which only keeps records longer.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    clean_until: i64,
    /// The tombstones before this offset had outlived their keys' values by this time.
    tombstones: Option<(i64, i64)>,
}

/// Compacts a log if enough of it is new, or if tombstones have expired.
///
/// `lock` refuses once the log is gone or has been cut, which ends the pass.
pub(crate) fn compact<'a>(
    lock: impl Fn() -> Result<MappedMutexGuard<'a, Log>>,
    settings: &Settings,
    min_dirty_ratio: f64,
    now_ms: i64,
) -> Result<()> {
    let (mut progress, end, dirty_ratio) = lock().map(|log| {
        let (end, dirty_ratio) = log.cleanable(settings, now_ms);
        (log.compaction, end, dirty_ratio)
    })?;
    let mut expired =
        progress.tombstones.take_if(|(_, since)| now_ms - *since >= settings.delete_retention_ms);
    while expired.is_some() || (progress.clean_until < end && dirty_ratio >= min_dirty_ratio) {
        let mut pass = Pass {
            lock: &lock,
            last_offsets: HashMap::new(),
            drop_tombstones_before: expired.take().map_or(0, |(offset, _)| offset),
            kept_tombstones: false,
        };
        progress.clean_until = pass.note_keys(progress.clean_until..end)?;
        let runs = lock()?.runs_before(progress.clean_until, settings.segment_bytes);
        runs.into_iter().try_for_each(|run| pass.rewrite(run))?;
        if pass.kept_tombstones {
            progress.tombstones.get_or_insert((progress.clean_until, now_ms));
        }
        lock()?.compaction = progress;
    }
    Ok(())
}

struct Pass<'a, 'log> {
    lock: &'a dyn Fn() -> Result<MappedMutexGuard<'log, Log>>,
    last_offsets: HashMap<Box<[u8]>, i64>,
    drop_tombstones_before: i64,
    kept_tombstones: bool,
}

impl Pass<'_, '_> {
    /// Returns the offset that it got to.
    fn note_keys(&mut self, mut dirty: Range<i64>) -> Result<i64> {
        let mut bytes = 0;
        while let Some(batch) = self.next_batch(&mut dirty)? {
            batch.for_each_record(|record| {
                if let Some(key) = record.key
                    && self.last_offsets.insert(key.into(), record.offset).is_none()
                {
                    bytes += key.len() + KEY_OVERHEAD_BYTES;
                }
            })?;
            if bytes > KEY_MAP_BYTES {
                return Ok(dirty.start);
            }
        }
        Ok(dirty.start.max(dirty.end))
    }

    /// Replaces the segments that span `run` with one.
    fn rewrite(&mut self, run: Range<i64>) -> Result<()> {
        let scratch = (self.lock)()?.file(SCRATCH_FILE);
        let mut merged = Segment::create(scratch.clone(), run.start)?;
        let mut rest = run.clone();
        while let Some(batch) = self.next_batch(&mut rest)? {
            let batch = batch.retain(|record| self.keeps(record))?;
            // The last batch stays even if empty: it takes consumers, and recovery, to the end of the run.
            if batch.header.count > 0 || rest.is_empty() {
                merged.append(batch)?;
            }
        }
        if let Some(scratch) = scratch {
            scratch.disk.sync_file(&scratch.path)?;
        }
        (self.lock)()?.replace(run, merged)
    }

    fn keeps(&mut self, record: &Record<'_>) -> bool {
        let last = record.key.and_then(|key| self.last_offsets.get(key));
        let superseded = last.is_some_and(|&last| last > record.offset);
        let expired = record.is_tombstone && record.offset < self.drop_tombstones_before;
        self.kept_tombstones |= record.is_tombstone && !superseded && !expired;
        !superseded && !expired
    }

    fn next_batch(&self, offsets: &mut Range<i64>) -> Result<Option<Batch>> {
        let log = (self.lock)()?;
        let next =
            log.segments_from(offsets.start).iter().find_map(|s| s.batch_from(offsets.start).transpose());
        let batch = next.transpose()?.filter(|batch| batch.header.base_offset < offsets.end);
        Ok(batch.inspect(|batch| offsets.start = batch.header.next_offset()))
    }
}

impl Log {
    /// Where the part that may be compacted ends, and the share of it that no pass has seen. That share counts as all of
    /// it once a segment has waited for `max.compaction.lag.ms`.
    fn cleanable(&self, settings: &Settings, now_ms: i64) -> (i64, f64) {
        let lag = settings.min_compaction_lag_ms;
        let old_enough = |segment: &&Segment| lag == 0 || segment.index.max_timestamp <= now_ms - lag;
        let (mut end, mut total, mut dirty, mut is_overdue) = (0, 0, 0, false);
        for Segment { index, .. } in self.closed_segments().iter().take_while(old_enough) {
            end = index.next_offset;
            total += index.size;
            if end > self.compaction.clean_until {
                dirty += index.size;
                is_overdue |= now_ms.saturating_sub(index.max_timestamp) >= settings.max_compaction_lag_ms;
            }
        }
        (end, if is_overdue { 1.0 } else { dirty as f64 / total.max(1) as f64 })
    }

    /// The offsets of neighbouring segments that together fit in one.
    fn runs_before(&self, end: i64, segment_bytes: u64) -> Vec<Range<i64>> {
        let mut runs: Vec<Range<i64>> = Vec::new();
        let mut size = 0;
        for Segment { base_offset, index, .. } in
            self.closed_segments().iter().filter(|s| s.base_offset < end)
        {
            size += index.size;
            match runs.last_mut() {
                Some(run) if size <= segment_bytes => run.end = index.next_offset,
                _ => {
                    runs.push(*base_offset..index.next_offset);
                    size = index.size;
                }
            }
        }
        runs.retain(|run| !run.is_empty());
        runs
    }

    fn replace(&mut self, run: Range<i64>, mut merged: Segment) -> Result<()> {
        let position = |offset| self.segments.partition_point(|segment| segment.base_offset < offset);
        let (first, end) = (position(run.start), position(run.end));
        // A producer is remembered even if all of its records were superseded.
        merged.index.producers = Producers::default();
        self.segments[first..end].iter().for_each(|old| merged.index.producers.absorb(&old.index.producers));
        merged.supplant(&mut self.segments[first])?;
        self.segments[first] = merged;
        self.segments.drain(first + 1..end).try_for_each(|mut old| old.remove())?;
        self.segments[first].seal()
    }

    fn closed_segments(&self) -> &[Segment] {
        self.segments.split_last().map_or(&[], |(_active, closed)| closed)
    }
}
