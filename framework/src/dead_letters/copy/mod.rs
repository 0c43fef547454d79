//! The topic copy: a compacted topic that holds every entry, so that entries follow their partition.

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

pub(crate) use self::format::{CopiedEntry, CopyRecord};
pub(super) use self::link::{CopyLink, LinkMessage};
pub(crate) use self::messages::{CopyAnswer, CopyRequest};
use self::sink::Sink;
pub(crate) use self::topic::{CopyId, CopyOffsets, CopyRules, CopyTopic, OpenCopy};
use crate::kafka::Scanner;

/// A copy topic that has been checked, and the clients for it.
#[derive(Debug)]
struct CopyClient {
    sink: Sink,
    scanner: Scanner,
    max_message_bytes: u64,
}
