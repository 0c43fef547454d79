//! A slot that runs batches.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::faults::Fault;
use super::slot::{CallResult, Slot};
use super::{Shared, Signal};
use crate::engine::{BatchRun, Job, LaneId, PartitionId, Report};
use crate::telemetry::Probe;
use crate::{Batch, BatchHandler};

/// A batch handler, and the limits of its batches.
#[derive(Clone)]
pub(crate) struct Batching {
    pub(crate) handler: Arc<dyn BatchHandler>,
    pub(crate) size: usize,
    pub(crate) linger: Duration,
}

/// What a slot does next.
enum NextStep {
    Run { jobs: Vec<Job>, recalls: u64 },
    Linger(Instant),
    Idle,
}

impl Slot {
    pub(super) async fn run_batches(mut self, handler: Arc<dyn BatchHandler>) {
        loop {
            match self.shared.next_step(self.index) {
                NextStep::Run { jobs, recalls } => self.work_batch(&*handler, jobs, recalls).await,
                NextStep::Linger(due) => {
                    let _ = tokio::time::timeout_at(due.into(), self.shared.gathered.notified()).await;
                }
                NextStep::Idle => self.link.wake.notified().await,
            }
        }
    }

    async fn work_batch(&mut self, handler: &dyn BatchHandler, jobs: Vec<Job>, recalls: u64) {
        let mut run = BatchRun::new(jobs, self.shared.longest_retry);
        while let Some(job) = run.next_call()
            && self.shared.begin_part(self.index, job, recalls, &mut self.signal)
        {
            let mut records = run.records().to_vec();
            for (_, record) in &mut records {
                record.signal = Some(self.signal.clone());
            }
            let offset = records[0].1.offset();
            let batch = Batch::new(records);
            self.note_yield();
            let handle = |probe: &Probe| probe.trace_batch(&batch, || handler.handle(&batch));
            let (began, result) = (self.now, self.call(offset, handle, |_| {}).await);
            run.busy += self.now - began;
            let outcome = match result {
                CallResult::Succeeded => batch.take_failures().map_err(Fault::of),
                CallResult::Failed(fault) => Err(fault),
                CallResult::Cancelled => break,
            };
            match outcome {
                Ok(named) => {
                    let is_cancelled = self.signal.is_raised();
                    let settle = |(index, failure, summary): (usize, _, _)| match is_cancelled {
                        true => (index, summary),
                        false => (
                            index,
                            self.settle(*Fault::returned(failure, summary), &[&run.records()[index].1]),
                        ),
                    };
                    let named = named.into_iter().map(settle).collect();
                    run.succeed(named, is_cancelled);
                }
                Err(fault) => {
                    let records: Vec<_> = run.records().iter().map(|(_, record)| record).collect();
                    let failed = self.settle(*fault, &records);
                    run.fail(&failed);
                }
            }
            self.shared.hand_in(self.index, &mut run.reports);
            tokio::task::yield_now().await;
        }
        run.end();
        self.shared.hand_in(self.index, &mut run.reports);
    }
}

impl Shared {
    /// One slot waits for the open batch. The others that find nothing are idle.
    fn next_step(&self, slot: usize) -> NextStep {
        let state = &mut *self.state.lock();
        if state.lingering == Some(slot) {
            state.lingering = None;
        }
        let is_wanted = state.awake() <= state.concurrency;
        let mut gatherer = state.gatherer.as_mut().filter(|_| is_wanted);
        let known = &mut state.slots[slot];
        if let Some(jobs) = gatherer.as_mut().and_then(|gatherer| gatherer.take(Instant::now())) {
            known.batch = jobs.iter().map(|job| (job.lane, job.partition)).collect();
            known.interrupted = false;
            NextStep::Run { jobs, recalls: self.recalls.load(Ordering::Acquire) }
        } else if let Some(due) = gatherer.and_then(|gatherer| gatherer.due())
            && state.lingering.is_none()
        {
            state.lingering = Some(slot);
            NextStep::Linger(due)
        } else {
            state.idle.push(slot);
            NextStep::Idle
        }
    }

    /// Whether the slot may make another call. If the last one timed out, this one gets a new signal.
    fn begin_part(
        &self,
        slot: usize,
        job: (LaneId, PartitionId),
        recalls: u64,
        signal: &mut Arc<Signal>,
    ) -> bool {
        let known = &mut self.state.lock().slots[slot];
        known.job = Some(job);
        known.renew(signal);
        !known.interrupted && self.recalls.load(Ordering::Acquire) == recalls
    }

    /// Reports that are handed in together reach the session at one instant, so their retries stay together.
    fn hand_in(&self, slot: usize, reports: &mut Vec<Report>) {
        if reports.is_empty() {
            return;
        }
        let state = &mut *self.state.lock();
        // Lanes end in order, and an ended lane's id may soon be another's.
        let known = &mut state.slots[slot];
        known.job = None;
        known.batch.drain(..reports.iter().filter(|report| report.end.is_some()).count());
        state.reports.append(reports);
        self.waker.wake();
    }
}
