//! One partition of the source topic: records, gaps, leader epochs and truncation.

use super::history::Serial;
use crate::engine::CompletionMap;
use crate::model::{Commit, LogId};

#[derive(Debug)]
pub(super) struct Log {
    pub(super) id: LogId,
    pub(super) records: Vec<Logged>,
    pub(super) end: i64,
    /// Where each leader epoch began.
    epochs: Vec<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Logged {
    pub(super) serial: Serial,
    pub(super) offset: i64,
    pub(super) leader_epoch: i32,
}

impl Log {
    pub(super) fn new(id: LogId) -> Self {
        Self { id, records: Vec::new(), end: 0, epochs: vec![0] }
    }

    pub(super) fn leader_epoch(&self) -> i32 {
        self.epochs.len() as i32 - 1
    }

    /// Appends a record, and then `gap` offsets that hold none.
    pub(super) fn append(&mut self, serial: Serial, gap: i64) -> Logged {
        let logged = Logged { serial, offset: self.end, leader_epoch: self.leader_epoch() };
        self.records.push(logged);
        self.end += 1 + gap;
        logged
    }

    /// Elects a leader that has only the first `kept` records. Returns the others.
    pub(super) fn elect(&mut self, kept: usize) -> Vec<Logged> {
        let lost = self.records.split_off(kept);
        self.end = lost.first().map_or(self.end, |first| first.offset);
        self.epochs.iter_mut().for_each(|start| *start = self.end.min(*start));
        self.epochs.push(self.end);
        lost
    }

    /// Where a reader goes on, given its position and the leader epoch of the record before that.
    pub(super) fn validate(&self, offset: i64, leader_epoch: i32) -> i64 {
        let epoch_end = usize::try_from(leader_epoch).ok().and_then(|epoch| self.epochs.get(epoch + 1));
        match epoch_end {
            Some(&end) => offset.min(end),
            None if offset > self.end => 0,
            None => offset,
        }
    }

    pub(super) fn from(&self, offset: i64) -> &[Logged] {
        &self.records[self.records.partition_point(|record| record.offset < offset)..]
    }

    /// The records that a commit declares finished.
    pub(super) fn passed_by(&self, commit: &Commit) -> Vec<Serial> {
        let map = CompletionMap::decode(&commit.metadata, commit.offset);
        if map.as_ref().is_some_and(|map| map.log != self.id) {
            return Vec::new();
        }
        let start = self.validate(commit.offset, commit.leader_epoch);
        let is_marked = |record: &Logged| {
            map.as_ref().is_some_and(|map| {
                record.leader_epoch <= map.leader_epoch
                    && map.finished.iter().any(|range| range.contains(&record.offset))
            })
        };
        let passed = self.records.iter().filter(|record| record.offset < start || is_marked(record));
        passed.map(|record| record.serial).collect()
    }
}
