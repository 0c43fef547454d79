//! The topic copy: a compacted topic that holds every entry, so that entries follow their partition.

mod courier;
mod create;
mod format;
mod history;
mod reader;
mod review;
mod setup;
mod sink;
mod survey;
mod topic;

pub(super) use self::courier::{Courier, News};
pub(crate) use self::format::{CopiedEntry, CopyRecord};
pub(super) use self::history::History;
use self::sink::Sink;
pub(crate) use self::topic::{CopyId, CopyOffsets, CopyTopic, OpenCopy};
use crate::kafka::Scanner;

/// A copy topic that has been checked, and the clients for it.
#[derive(Debug)]
struct CopyClient {
    sink: Sink,
    scanner: Scanner,
    max_message_bytes: u64,
}
