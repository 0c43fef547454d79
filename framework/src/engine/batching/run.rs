//! One batch, from its first call to its last.
//!
//! The handler gets the whole batch. If a failure would park a record, the batch is split in halves instead, and
//! those again, until the record that is to blame fails alone. The earlier half always runs first, which keeps order.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use crate::engine::{Call, End, Job, LaneId, PartitionId, Report};
use crate::model::{Failed, Next, Record};

pub(crate) struct BatchRun {
    /// Lane after lane, each with its index in `lanes`.
    records: Vec<(usize, Record)>,
    lanes: Vec<Lane>,
    /// The records of the present call.
    part: Range<usize>,
    /// The parts that are still to be called, the next one last.
    parts: Vec<Range<usize>>,
    splitting: bool,
    /// After a failure that asks for a longer delay, the batch makes no more calls.
    longest_retry: Duration,
    /// The time of the calls since the last report.
    pub(crate) busy: Duration,
    /// What has not been handed in. Each part's outcome should be at once, so that the breaker can recall the rest.
    pub(crate) reports: Vec<Report>,
}

struct Lane {
    id: LaneId,
    partition: PartitionId,
    /// Where its records end.
    end: usize,
    /// Since its last report.
    succeeded: usize,
    has_ended: bool,
}

impl BatchRun {
    pub(crate) fn new(jobs: Vec<Job>, longest_retry: Duration) -> Self {
        // A failure is charged to the first record of each lane.
        let splitting = jobs.iter().any(|job| job.calls[0].last_chance);
        // A tenant gets any quiet that it asks for.
        let longest_retry = if jobs[0].batch.is_some() { Duration::ZERO } else { longest_retry };
        let (mut records, mut lanes) = (Vec::new(), Vec::new());
        for Job { lane: id, partition, calls, .. } in jobs {
            for Call { mut record, attempt, replay, .. } in calls {
                record.set_delivery(attempt, replay);
                records.push((lanes.len(), record));
            }
            lanes.push(Lane { id, partition, end: records.len(), succeeded: 0, has_ended: false });
        }
        let parts = Vec::from_iter(Some(0..records.len()));
        Self {
            records,
            lanes,
            part: 0..0,
            parts,
            splitting,
            longest_retry,
            busy: Duration::ZERO,
            reports: Vec::new(),
        }
    }

    /// Moves on to the next call, if there is one, and gives the lane and partition of its first record.
    pub(crate) fn next_call(&mut self) -> Option<(LaneId, PartitionId)> {
        while let Some(part) = self.parts.pop() {
            // Records behind a failure of their lane must not run. Since parts run in order, those are its first.
            if let Some(start) = part.clone().find(|&index| !self.lanes[self.records[index].0].has_ended) {
                self.part = start..part.end;
                let lane = &self.lanes[self.records[start].0];
                return Some((lane.id, lane.partition));
            }
        }
        None
    }

    /// The records of the present call, each with a number for its lane.
    pub(crate) fn records(&self) -> &[(usize, Record)] {
        &self.records[self.part.clone()]
    }

    /// The call has succeeded, but for the records that it `named` by their index. In a call that was `cancelled`,
    /// a named failure may be no more than the handler's answer to that.
    pub(crate) fn succeed(&mut self, mut named: HashMap<usize, Failed>, cancelled: bool) {
        for index in self.part.clone() {
            let lane = self.records[index].0;
            match named.remove(&(index - self.part.start)) {
                Some(_) if cancelled => self.report(lane, Some(End::Returned)),
                Some(failed) => self.report(lane, Some(End::Failed(failed))),
                None => {
                    self.lanes[lane].succeeded += 1;
                    if index + 1 == self.lanes[lane].end {
                        self.report(lane, Some(End::Returned));
                    }
                }
            }
        }
        self.report(self.records[self.part.end - 1].0, None);
    }

    /// The call has failed as a whole.
    pub(crate) fn fail(&mut self, failed: &Failed) {
        let part = self.part.clone();
        self.splitting |= failed.next == Next::GiveUp;
        // Whoever asks for a long rest would not thank us for a thousand more calls.
        let rests = match failed.next {
            Next::RetryAfter(delay) => delay > self.longest_retry,
            Next::Defer(_) | Next::Unavailable => true,
            Next::Retry | Next::TimedOut | Next::GiveUp => false,
        };
        if self.splitting && !rests && part.len() > 1 {
            let middle = part.start + part.len() / 2;
            self.parts.extend([middle..part.end, part.start..middle]);
            return;
        }
        let end = if part.len() == 1 { End::Failed } else { End::FailedTogether };
        for lane in self.records[part.start].0..=self.records[part.end - 1].0 {
            self.report(lane, Some(end(failed.clone())));
        }
    }

    /// Gives back whatever has no outcome.
    pub(crate) fn end(&mut self) {
        for lane in 0..self.lanes.len() {
            self.report(lane, Some(End::Returned));
        }
    }

    /// Nothing more is said of a lane that has ended.
    fn report(&mut self, lane: usize, end: Option<End>) {
        let lane = &mut self.lanes[lane];
        if !lane.has_ended {
            lane.has_ended = end.is_some();
            let succeeded = std::mem::take(&mut lane.succeeded);
            self.reports.push(Report {
                busy: std::mem::take(&mut self.busy),
                end,
                ..Report::progress(lane.id, succeeded)
            });
        }
    }
}
