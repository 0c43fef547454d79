//! One slot: a task that runs job after job.

use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::time::Sleep;

use super::faults::Fault;
use super::{Shared, Signal, SlotLink, Work};
use crate::engine::{Call, End, Job, Report};
use crate::telemetry::Probe;
use crate::{Failure, Handler};

/// A slot whose calls never wait lets other tasks have its thread this often, and reports its progress.
const YIELD_INTERVAL: Duration = Duration::from_millis(2);
/// A job starts no call after this long, so that a busy lane cannot keep a slot from the others.
const JOB_SLICE: Duration = Duration::from_millis(100);

pub(super) struct Slot {
    pub(super) shared: Arc<Shared>,
    pub(super) index: usize,
    pub(super) link: Arc<SlotLink>,
    pub(super) signal: Arc<Signal>,
    probe: Probe,
    /// One timer serves all calls, and is only set for those that have to wait.
    timer: Pin<Box<Sleep>>,
    /// When the last call ended, which is near enough when the next begins.
    pub(super) now: Instant,
    last_yield: Instant,
}

pub(super) enum CallResult {
    Succeeded,
    Failed(Box<Fault>),
    Cancelled,
}

impl Slot {
    pub(super) async fn run(shared: Arc<Shared>, work: Work, index: usize, link: Arc<SlotLink>) {
        let (now, timer) = (Instant::now(), Box::pin(tokio::time::sleep(shared.timeout)));
        let probe = shared.calls.probe();
        let slot = Self { shared, index, link, probe, signal: Arc::default(), timer, now, last_yield: now };
        match work {
            Work::Records(handler) => slot.run_records(handler).await,
            Work::Batches(batching) => slot.run_batches(batching.handler).await,
        }
    }

    async fn run_records(mut self, handler: Arc<dyn Handler>) {
        let mut report = None;
        loop {
            if let Some((job, recalls)) = self.shared.exchange(self.index, report.take(), &mut self.signal) {
                report = Some(self.work(&*handler, job, recalls).await);
            } else {
                self.link.wake.notified().await;
                self.note_yield();
            }
        }
    }

    async fn work(&mut self, handler: &dyn Handler, job: Job, recalls: u64) -> Report {
        let Job { lane, calls, convoy, .. } = job;
        let (began, slice) = (self.now, if convoy { YIELD_INTERVAL } else { JOB_SLICE });
        let mut calls = calls.into_iter();
        let (mut succeeded, mut busy, mut waited) = (0, Duration::ZERO, false);
        let mut end = End::Returned;
        while let Some(Call { mut record, attempt, replay, .. }) = calls.next() {
            if !self.link.begun.advance() {
                break;
            }
            if self.now >= self.last_yield + YIELD_INTERVAL {
                if succeeded > 0 && !convoy {
                    self.shared.report_progress(self.index);
                }
                tokio::task::yield_now().await;
                self.note_yield();
            }
            if self.signal.is_raised() || self.shared.recalls.load(Ordering::Acquire) != recalls {
                break;
            }
            let (slot, started) = (self.index, self.now);
            let before_waiting = |shared: &Shared| {
                waited = true;
                if succeeded > 0 || convoy {
                    shared.report_progress(slot);
                }
                if convoy {
                    calls.by_ref().for_each(drop);
                }
            };
            record.set_delivery(attempt, replay);
            record.signal = Some(self.signal.clone());
            let handle = |probe: &Probe| probe.trace(&record, || handler.handle(&record));
            let result = self.call(record.offset(), handle, before_waiting).await;
            busy += self.now - started;
            match result {
                CallResult::Succeeded => succeeded += 1,
                CallResult::Failed(fault) => {
                    end = End::Failed(self.settle(*fault, &[&record]));
                    break;
                }
                CallResult::Cancelled => break,
            }
            if self.now >= began + slice {
                break;
            }
        }
        Report { lane, succeeded, busy, waited, end: Some(end) }
    }

    /// Makes one call, whose first record is at `offset`, and returns once it has really ended.
    pub(super) async fn call<'a>(
        &mut self,
        offset: i64,
        handle: impl FnOnce(&Probe) -> BoxFuture<'a, Result<(), Failure>>,
        before_waiting: impl FnOnce(&Shared),
    ) -> CallResult {
        let Self { shared, link, signal, probe, timer, now, .. } = self;
        link.watch.begin(offset);
        let mut before_waiting = Some(before_waiting);
        // The error's text is the user's code too, so it is made where panics are caught.
        let handle = async { handle(probe).await.map_err(Fault::of) };
        let mut future = pin!(Some(handle));
        let outcome = poll_fn(|cx| {
            let poll =
                AssertUnwindSafe(|| future.as_mut().as_pin_mut().expect("it is dropped below").poll(cx));
            match link.watch.while_blocking(|| panic::catch_unwind(poll)) {
                Ok(Poll::Ready(Ok(()))) => return Poll::Ready(CallResult::Succeeded),
                // The failure may be no more than the handler's answer to the signal.
                Ok(Poll::Ready(Err(_))) | Err(_) if signal.is_raised() => {
                    return Poll::Ready(CallResult::Cancelled);
                }
                Ok(Poll::Ready(Err(fault))) => return Poll::Ready(CallResult::Failed(fault)),
                Err(panic) => return Poll::Ready(CallResult::Failed(Fault::panicked(&*panic))),
                Ok(Poll::Pending) => {}
            }
            if let Some(before_waiting) = before_waiting.take() {
                before_waiting(shared);
                timer.as_mut().reset((*now + shared.timeout).into());
            }
            if timer.as_mut().poll(cx).is_ready() {
                signal.raise();
                return Poll::Ready(CallResult::Failed(Fault::timed_out(shared.timeout)));
            }
            signal.poll_aborted(cx).map(|()| CallResult::Cancelled)
        })
        .await;

        // Dropping a future runs the user's code as well. Its call already has an outcome.
        let _ = link.watch.while_blocking(|| panic::catch_unwind(AssertUnwindSafe(|| future.set(None))));
        if signal.is_held() {
            // A layer with a time-out of its own drops the future, which does not end the work on another thread.
            if matches!(outcome, CallResult::Failed(_)) {
                signal.raise();
            }
            link.watch.set_blocking(true);
            signal.released().await;
            link.watch.set_blocking(false);
        }
        let waited = before_waiting.is_none();
        let began = std::mem::replace(now, Instant::now());
        probe.note_call(*now - began);
        if waited {
            self.last_yield = self.now;
        }
        outcome
    }

    pub(super) fn note_yield(&mut self) {
        self.now = Instant::now();
        self.last_yield = self.now;
    }
}
