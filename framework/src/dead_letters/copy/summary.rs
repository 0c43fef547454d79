//! Reads the whole copy for what it says about the group, which is needed only on rare starts.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message as _;

use super::format::{LAYOUT_KEY, Layout};
use super::setup::next_scanned;
use super::{CopyRecord, CopyTopic};
use crate::kafka::{Scanned, Scanner};
use crate::model::LogId;
use crate::runtime::blocking;
use crate::{Error, TopicPartition};

#[derive(Debug, Default)]
pub(crate) struct CopySummary {
    /// Each partition that has had an owner in the worker's group, and its topic's id at the time, if that is known.
    pub(crate) consumed: BTreeMap<TopicPartition, LogId>,
    /// The partitions that have entries, or had some so lately that compaction has not removed them.
    pub(crate) with_entries: BTreeSet<TopicPartition>,
}

impl CopyTopic {
    pub(crate) async fn summarize(&self) -> Result<CopySummary, Error> {
        let mut unread = self.admin.topic(&self.name).await?.partitions.len();
        let mut scanner = Scanner::open(&self.config.connection(), &self.config.group, &self.name)?;
        let group = self.config.group.clone();
        blocking("pawl-survey", move || {
            for partition in 0..unread {
                scanner.start(partition as i32, 0)?;
            }
            let mut summary = CopySummary::default();
            let mut is_adopted = false;
            while unread > 0 {
                match next_scanned(&mut scanner)? {
                    Scanned::Record { key, value: Some(value), .. } if key == LAYOUT_KEY => {
                        is_adopted = Layout::decode(&*value).is_ok_and(|layout| layout.group != group);
                    }
                    // What cannot be decoded is reported by the restore that meets it.
                    Scanned::Record { key, value, .. } => {
                        if let Ok(Some(record)) = CopyRecord::decode(&key, value.as_deref()) {
                            summary.note(record, &group);
                        }
                    }
                    Scanned::End { .. } => unread -= 1,
                }
            }
            // A fence does not name its group, so in an adopted copy it may be of the earlier one.
            summary.consumed.retain(|_, log| !is_adopted || *log != LogId::default());
            Ok(summary)
        })
        .await
    }
}

impl CopySummary {
    fn note(&mut self, record: CopyRecord, own_group: &str) {
        match record {
            CopyRecord::Fence { partition, .. } => {
                self.consumed.entry(partition).or_default();
            }
            CopyRecord::Source { partition, log, group } if group == own_group => {
                self.consumed.insert(partition, log);
            }
            CopyRecord::Entry { id, entry: Some(_), .. } => {
                self.with_entries.insert(id.source().clone());
            }
            CopyRecord::Source { .. } | CopyRecord::Erasure(_) | CopyRecord::Entry { entry: None, .. } => {}
        }
    }
}
