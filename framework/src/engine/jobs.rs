//! What the session gives the pool, and what the pool reports.

use std::time::Duration;

use smallvec::SmallVec;

use crate::model::{Failed, Next, Record};

/// The session numbers partitions from zero as it meets them, and never reuses a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PartitionId(pub(crate) usize);

/// A hash of what records must share to wait for each other. A collision only adds order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneKey(pub(crate) u64);

/// Names a lane for as long as it has work. A lane has at most one job out, so this names the job too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(pub(super) usize);

/// Records of one lane, to be called in order until one fails.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) lane: LaneId,
    pub(crate) partition: PartitionId,
    pub(crate) calls: SmallVec<[Call; 1]>,
    /// A suspect or a probe, which must not wait for a batch nor share one.
    pub(crate) alone: bool,
    /// With tenants the session forms the batches, and the jobs of one share this number.
    pub(crate) batch: Option<u64>,
    /// Whether its records are of many lanes. It then reports before its end only when a call takes its time,
    /// and with that report gives up every record after that call's.
    pub(crate) convoy: bool,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) record: Record,
    pub(crate) attempt: u32,
    pub(crate) replay: bool,
    /// Whether a failure would park the record. A batch is split before that happens.
    pub(crate) last_chance: bool,
}

/// A job's progress since its last report.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) lane: LaneId,
    pub(crate) succeeded: usize,
    /// The time that the job's calls took, in its last report. Of a batch's reports, the first has the call's time.
    pub(crate) busy: Duration,
    /// Whether any of those calls had to wait.
    pub(crate) waited: bool,
    pub(crate) end: Option<End>,
}

impl Report {
    /// For a job of which nothing has run.
    pub(crate) fn returned(lane: LaneId) -> Self {
        Self { end: Some(End::Returned), ..Self::progress(lane, 0) }
    }

    /// For a job that goes on.
    pub(crate) fn progress(lane: LaneId, succeeded: usize) -> Self {
        Self { lane, succeeded, busy: Duration::ZERO, waited: true, end: None }
    }
}

#[derive(Debug)]
pub(crate) enum End {
    /// Any record that is left has no outcome: it was not started, or was cancelled.
    Returned,
    /// The record after those that succeeded failed, and the rest were not started.
    Failed(Failed),
    /// As `Failed`, but the call had other records too, and any of them may be to blame.
    FailedTogether(Failed),
}

impl End {
    /// What its failure asks for, if it is one.
    pub(crate) fn next(&self) -> Option<Next> {
        match self {
            Self::Returned => None,
            Self::Failed(failed) | Self::FailedTogether(failed) => Some(failed.next),
        }
    }
}

#[cfg(test)]
impl LaneId {
    pub(crate) fn for_tests(number: usize) -> Self {
        Self(number)
    }
}
