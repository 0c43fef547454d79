//! What is finished in one partition, and so what may be committed.

mod map;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

pub(crate) use self::map::CompletionMap;
use crate::model::{ClusterId, Commit, LogId};

/// librdkafka hands out its latest records again when it pauses a partition in the middle of a read. That
/// never reaches further back than this.
const REREAD_DISTANCE: i64 = 4096;

impl Commit {
    /// Whether it was made on another cluster and copied to this one, as for a failover.
    pub(crate) fn is_from_elsewhere(&self, cluster: Option<ClusterId>) -> bool {
        let made_on = CompletionMap::decode(&self.metadata, self.offset).and_then(|map| map.cluster);
        made_on.zip(cluster).is_some_and(|(made_on, cluster)| made_on != cluster)
    }
}

/// What the tracker makes of a record that has just been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sighting {
    /// It must be handled, and then [finished](Tracker::finish).
    New(Claim),
    /// It is being handled, or is finished.
    Known,
}

/// The right to finish one offset, which lapses if the log is cut below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) offset: i64,
    rewinds_before: u32,
}

/// Follows one partition through one assignment.
///
/// It stores only what is unfinished. Any other offset below `next` is finished or holds no record, so
/// neither gaps in the log nor the records behind a stuck one cost memory.
#[derive(Debug)]
pub(crate) struct Tracker {
    log: LogId,
    /// The first offset that has not been read. Unknown until a partition without a commit is first read.
    next: Option<i64>,
    /// For each block of 64 offsets that has any, a bit for each unfinished record.
    unfinished: BTreeMap<i64, u64>,
    /// Ranges at or beyond `next` that an earlier owner finished.
    inherited: VecDeque<Range<i64>>,
    inherited_epoch: i32,
    /// The offsets at which leader epochs began, in order.
    epochs: Vec<(i64, i32)>,
    /// The offsets at which the log was found cut, in order of time.
    rewinds: Vec<i64>,
}

impl Default for Tracker {
    fn default() -> Self {
        Self::resume(None, LogId::default())
    }
}

impl Tracker {
    /// Picks up from the group's commit. Without one, or with one for an earlier topic of the same name,
    /// the partition is read from its beginning.
    pub(crate) fn resume(commit: Option<&Commit>, log: LogId) -> Self {
        let mut tracker = Self {
            log,
            next: None,
            unfinished: BTreeMap::new(),
            inherited: VecDeque::new(),
            inherited_epoch: -1,
            epochs: Vec::new(),
            rewinds: Vec::new(),
        };
        let Some(commit) = commit else { return tracker };
        match CompletionMap::decode(&commit.metadata, commit.offset) {
            Some(map) if map.log.differs_from(log) => return tracker,
            Some(map) if map.log == log => {
                tracker.inherited = map.finished.into();
                tracker.inherited_epoch = map.leader_epoch;
            }
            _ => {}
        }
        tracker.next = Some(commit.offset);
        tracker.epochs.push((commit.offset - 1, commit.leader_epoch));
        tracker
    }

    /// Notes a record. Records come in the order of the log; one that comes from further back means that
    /// the log was cut and written again.
    pub(crate) fn see(&mut self, offset: i64, leader_epoch: i32) -> Sighting {
        if let Some(next) = self.next.filter(|&next| offset < next) {
            if self.is_reread(offset, leader_epoch, next) {
                return Sighting::Known;
            }
            self.rewind(offset);
        }
        if self.epochs.last().is_none_or(|&(_, last)| last != leader_epoch) {
            self.begin_epoch(offset, leader_epoch);
        }
        self.advance(offset);
        self.next = Some(offset + 1);
        if self.inherited.front().is_some_and(|finished| finished.contains(&offset)) {
            return Sighting::Known;
        }
        *self.unfinished.entry(offset >> 6).or_default() |= 1 << (offset & 63);
        Sighting::New(Claim { offset, rewinds_before: self.rewinds.len() as u32 })
    }

    /// Notes that the log ends at `end`, which may lie beyond its last record: transaction markers, aborted
    /// records and compaction all leave offsets that hold nothing.
    pub(crate) fn see_end(&mut self, end: i64) {
        if self.next.is_some_and(|next| end < next) {
            self.rewind(end);
        }
        self.advance(end);
        // Marks beyond the end can only belong to records that the log has lost.
        self.inherited.clear();
    }

    pub(crate) fn finish(&mut self, claim: Claim) {
        if self.rewinds[claim.rewinds_before as usize..].iter().any(|&cut| cut <= claim.offset) {
            return;
        }
        self.keep_in_block(claim.offset >> 6, !(1 << (claim.offset & 63)));
    }

    /// The offset that is ready to be committed.
    pub(crate) fn first_unfinished(&self) -> Option<i64> {
        self.unfinished_offsets().next().or(self.next)
    }

    pub(crate) fn next(&self) -> Option<i64> {
        self.next
    }

    pub(crate) fn log(&self) -> LogId {
        self.log
    }

    /// How often the log was found cut.
    pub(crate) fn rewinds(&self) -> usize {
        self.rewinds.len()
    }

    /// What is ready to be committed, with at most `metadata_limit` characters of completion map.
    pub(crate) fn commit(&self, cluster: Option<ClusterId>, metadata_limit: usize) -> Option<Commit> {
        let offset = self.first_unfinished()?;
        let newest_epoch = self.epochs.last().map_or(-1, |&(_, epoch)| epoch).max(self.inherited_epoch);
        let finished = self.finished_ranges();
        let metadata =
            CompletionMap::encode(offset, cluster, self.log, newest_epoch, finished, metadata_limit);
        Some(Commit { offset, leader_epoch: self.epoch_at(offset - 1).unwrap_or(-1), metadata })
    }

    fn is_reread(&self, offset: i64, leader_epoch: i32, next: i64) -> bool {
        // A re-created topic looks the same, and is only told apart by its id.
        self.log != LogId::default()
            && next - offset <= REREAD_DISTANCE
            && leader_epoch >= 0
            && self.epoch_at(offset) == Some(leader_epoch)
    }

    fn rewind(&mut self, offset: i64) {
        self.unfinished.split_off(&((offset >> 6) + 1));
        self.keep_in_block(offset >> 6, (1 << (offset & 63)) - 1);
        // A commit without an epoch would hide a second cut. One that this cut removed serves as well as the
        // true one, since the broker answers for it with the offset of the cut.
        if let Some((start, _)) = self.epochs.first_mut().filter(|_| offset > 0) {
            *start = (*start).min(offset - 1);
        }
        self.epochs.retain(|&(start, _)| start < offset);
        self.inherited.clear();
        self.inherited_epoch = -1;
        self.next = Some(offset);
        self.rewinds.push(offset);
    }

    fn begin_epoch(&mut self, offset: i64, leader_epoch: i32) {
        // The marks were made on records up to an older epoch, so the log beyond here is not the one marked.
        if leader_epoch > self.inherited_epoch {
            self.inherited.clear();
        }
        let committable = self.first_unfinished().unwrap_or(offset);
        let passed = self.epochs.partition_point(|&(start, _)| start < committable - REREAD_DISTANCE);
        self.epochs.drain(..passed.saturating_sub(1));
        self.epochs.push((offset, leader_epoch));
    }

    fn advance(&mut self, to: i64) {
        self.next = Some(to);
        while self.inherited.pop_front_if(|finished| finished.end <= to).is_some() {}
    }

    fn keep_in_block(&mut self, block: i64, mask: u64) {
        if let Some(bits) = self.unfinished.get_mut(&block) {
            *bits &= mask;
            if *bits == 0 {
                self.unfinished.remove(&block);
            }
        }
    }

    fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.epochs.iter().rev().find(|&&(start, _)| start <= offset).map(|&(_, epoch)| epoch)
    }

    fn unfinished_offsets(&self) -> impl Iterator<Item = i64> {
        self.unfinished.iter().flat_map(|(&block, &bits)| {
            std::iter::successors(Some(bits), |bits| Some(bits & (bits - 1)).filter(|&rest| rest != 0))
                .map(move |bits| (block << 6) + i64::from(bits.trailing_zeros()))
        })
    }

    /// The finished ranges beyond the first unfinished record, in order. Some are empty, and some touch.
    fn finished_ranges(&self) -> impl Iterator<Item = Range<i64>> {
        let next = self.next.unwrap_or_default();
        let ends = self.unfinished_offsets().skip(1).chain([next]);
        let read = self.unfinished_offsets().zip(ends).map(|(hole, end)| hole + 1..end);
        read.chain(self.inherited.iter().map(move |finished| finished.start.max(next)..finished.end))
    }
}
