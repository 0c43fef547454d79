//! What the keeper asks of the topic copy, and what it is answered.

use std::collections::BTreeSet;

use tokio::sync::oneshot;

use super::{CopyOffsets, CopyRecord, CopyRules};
use crate::TopicPartition;
use crate::engine::Assignment;

#[derive(Debug)]
pub(crate) enum CopyRequest {
    /// Append these, in order.
    Produce(Vec<CopyRecord>),
    /// Read the partition's records, from this offset to the end.
    Read(Assignment, i64),
    /// Find out whether the copy is still the same one, and which of these partitions exist.
    Check(BTreeSet<TopicPartition>),
}

#[derive(Debug)]
pub(crate) enum CopyAnswer {
    /// Kafka has acknowledged every record, at these offsets.
    Produced(Vec<i64>),
    /// Some records may not have arrived. Here they all are, to be sent again.
    Unsent(Vec<CopyRecord>),
    /// The next records of a read.
    Page(Assignment, Vec<CopyRecord>),
    /// The reader waits until it is told that the pages before this have been taken in.
    ReadPaused(oneshot::Sender<()>),
    /// The read has reached the copy's end, at this offset.
    ReadEnd(Assignment, i64),
    /// A check has found the same copy, and that these of the partitions do not exist.
    SameCopy { missing: BTreeSet<TopicPartition>, offsets: CopyOffsets },
    /// A check has found another copy. No earlier read or write will be answered.
    NewCopy(CopyRules),
}
