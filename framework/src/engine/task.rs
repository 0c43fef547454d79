use std::sync::Arc;
use std::time::Instant;

use super::lanes::Precedence;
use super::offsets::Claim;
use super::scheduler::FlowId;
use super::{Errors, LaneKey};
use crate::model::Record;

/// What the session spends on a record besides its bytes: its task, a lane, and its place in a job.
pub(super) const RECORD_OVERHEAD: usize = 384;

/// A record that is not finished, and what has happened to it so far.
#[derive(Debug)]
pub(super) struct Task {
    pub(super) record: Record,
    pub(super) key: Option<LaneKey>,
    pub(super) flow: FlowId,
    pub(super) origin: Origin,
    pub(super) arrived: Instant,
    /// What it counts for against `max_buffered_bytes`.
    pub(super) bytes: usize,
    pub(super) calls: u32,
    /// The calls that count against `retry.attempts`. Those made in an outage do not.
    pub(super) spent: u32,
    pub(super) errors: Option<Box<Errors>>,
    /// Whether it has failed in a call that had no other record.
    failed_alone: bool,
    /// Whether the handler has answered a call with "not now".
    pub(super) was_put_off: bool,
    /// Whether it must run alone.
    pub(super) suspect: bool,
    /// Whether later records of its lane have been deferred. It runs before those, which wait for its outcome.
    pub(super) precedes_deferred: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    /// Read from Kafka during this assignment of its partition.
    Log { claim: Claim, assignment: u64 },
    Store {
        replay: u32,
        /// For an entry that follows another, the assignment during which it came.
        follows_in: Option<u64>,
        /// For an entry that only its partition's owner may run, likewise.
        owned_in: Option<u64>,
        /// Whether it is from a tenant's backlog.
        deferred: bool,
    },
}

impl Task {
    pub(super) fn new(
        record: Record,
        key: Option<LaneKey>,
        flow: FlowId,
        origin: Origin,
        now: Instant,
    ) -> Self {
        Self {
            key,
            flow,
            origin,
            arrived: now,
            bytes: record.size() + RECORD_OVERHEAD,
            record,
            calls: 0,
            spent: 0,
            errors: None,
            failed_alone: false,
            was_put_off: false,
            suspect: false,
            precedes_deferred: false,
        }
    }

    /// Which replay this is, or 0 if the record has never been parked.
    pub(super) fn replay(&self) -> u32 {
        match self.origin {
            Origin::Log { .. } => 0,
            Origin::Store { replay, .. } => replay,
        }
    }

    pub(super) fn is_fresh(&self) -> bool {
        matches!(self.origin, Origin::Log { .. })
    }

    pub(super) fn is_deferred(&self) -> bool {
        matches!(self.origin, Origin::Store { deferred: true, .. })
    }

    pub(super) fn was_tried(&self) -> bool {
        self.errors.is_some() || self.was_put_off
    }

    pub(super) fn follows(&self) -> bool {
        matches!(self.origin, Origin::Store { follows_in: Some(_), .. })
    }

    pub(super) fn is_stale_follower(&self, assignment: u64) -> bool {
        matches!(self.origin, Origin::Store { follows_in: Some(came_in), .. } if came_in != assignment)
    }

    /// Returns whether a failure says anything new about it: its first does, and so does its first outside a batch.
    pub(super) fn note_evidence(&mut self, together: bool) -> bool {
        let first_alone = !together && !self.failed_alone;
        self.failed_alone |= !together;
        self.calls == 0 || first_alone
    }

    /// Notes a failed call. Returns the bytes that its error adds.
    pub(super) fn note_failure(&mut self, error: &Arc<str>) -> usize {
        self.calls = self.calls.saturating_add(1);
        if let Some(errors) = &mut self.errors {
            errors.last = error.clone();
            return 0;
        }
        self.errors = Some(Box::new(Errors { first: error.clone(), last: error.clone() }));
        let added = 2 * error.len();
        self.bytes += added;
        added
    }
}

impl Precedence for Task {
    fn precedes_deferred(&self) -> bool {
        self.precedes_deferred
    }
}
