//! The topic copy: a compacted topic that holds every entry, so that entries follow their partition.

mod compaction;
mod create;
mod format;
mod link;
mod messages;
mod reader;
mod review;
mod setup;
mod sink;
mod summary;
mod topic;

pub(crate) use self::compaction::Compaction;
pub(crate) use self::format::{CopiedEntry, CopyRecord};
pub(super) use self::link::{CopyLink, LinkMessage};
pub(crate) use self::messages::{CopyAnswer, CopyRequest};
pub(crate) use self::topic::{CopyId, CopyOffsets, CopyRules, CopyTopic, OpenCopy};
