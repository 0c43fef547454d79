//! One partition of the copy topic. It holds bytes, and compacts them as Kafka does.

use std::collections::BTreeMap;

use crate::RecordId;
use crate::dead_letters::copy::{CopyId, CopyOffsets, CopyRecord};

#[derive(Debug, Default)]
pub(crate) struct CopyLog {
    records: BTreeMap<i64, (String, Option<Vec<u8>>)>,
    pub(crate) end: i64,
    /// The highest epoch that any fence has had.
    pub(crate) fence: u64,
    deletions: u32,
}

impl CopyLog {
    pub(crate) fn id(&self) -> CopyId {
        CopyId { topic: self.deletions.to_string(), offsets: CopyOffsets::default() }
    }

    /// Puts an empty topic in its place.
    pub(crate) fn delete(&mut self) {
        *self = Self { deletions: self.deletions + 1, ..Self::default() };
    }

    /// Whether it has ever been given this entry, unless compaction has removed that since.
    pub(super) fn has_seen(&self, id: &RecordId) -> bool {
        let prefix = format!("entry/{id}/");
        self.records.values().any(|(key, value)| key.starts_with(&prefix) && value.is_some())
    }

    pub(crate) fn append(&mut self, record: &CopyRecord) -> i64 {
        if let CopyRecord::Fence { epoch, .. } = record {
            self.fence = self.fence.max(*epoch);
        }
        self.records.insert(self.end, (record.key(), record.value()));
        self.end += 1;
        self.end - 1
    }

    /// Returns up to `limit` records, and the offset after them.
    pub(crate) fn read(&self, from: i64, limit: usize) -> (Vec<CopyRecord>, i64) {
        let mut rest = self.records.range(from..);
        let decode = |(key, value): &(String, Option<Vec<u8>>)| {
            CopyRecord::decode(key.as_bytes(), value.as_deref()).unwrap().unwrap()
        };
        let page = rest.by_ref().take(limit).map(|(_, record)| decode(record)).collect();
        (page, rest.next().map_or(self.end, |(&offset, _)| offset))
    }

    /// Keeps the last record of each key below `until`. Returns whether any went.
    pub(crate) fn compact(&mut self, until: i64, drop_tombstones: bool) -> bool {
        let last: BTreeMap<_, _> =
            self.records.range(..until).map(|(&offset, (key, _))| (key.clone(), offset)).collect();
        let before = self.records.len();
        self.records.retain(|&offset, (key, value)| {
            offset >= until || last[key] == offset && (value.is_some() || !drop_tombstones)
        });
        self.records.len() < before
    }
}
