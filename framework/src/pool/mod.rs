//! Runs handlers on tokio.
//!
//! The pool is up to `concurrency` long-lived tasks, its slots, on one queue. The driver adds jobs and collects
//! reports in bulk, and a slot hands in a report and takes its next job under one lock. So a quick call costs
//! no task, no timer and no wake-up.
//!
//! For a batch handler, a [`Gatherer`] takes the queue's place, and the slots run [`batches`].

mod batches;
mod faults;
mod progress;
mod slot;
#[cfg(test)]
mod tests;
mod watchdog;
mod work;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub(crate) use self::batches::Batching;
pub(crate) use self::faults::FailureHook;
use self::progress::{CallCounter, Progress};
use self::slot::Slot;
use self::watchdog::CallWatch;
pub(crate) use self::work::Work;
use crate::Config;
use crate::engine::{Gatherer, Job, LaneId, PartitionId, Report};
use crate::model::Signal;
use crate::runtime::DriverWaker;
use crate::telemetry::Calls;

/// How long reports may lie uncollected while the pool has plenty to do.
const BUSY_SLEEP: Duration = Duration::from_millis(2);

/// Dropping it drops every call that can be.
pub(crate) struct Pool {
    shared: Arc<Shared>,
    work: Work,
    runtime: tokio::runtime::Handle,
    tasks: JoinSet<()>,
    last_watched: Instant,
    to_wake: Vec<Arc<SlotLink>>,
}

struct Shared {
    timeout: Duration,
    /// A failure that asks for a longer delay parks its record.
    longest_retry: Duration,
    on_failure: Option<FailureHook>,
    state: Mutex<State>,
    /// Counts recalls. A job that began before the last one starts no further call.
    recalls: AtomicU64,
    waker: DriverWaker,
    calls: Calls,
    /// Wakes the lingering slot.
    gathered: Notify,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    gatherer: Option<Gatherer>,
    /// The slot that waits for the open batch. It counts as awake.
    lingering: Option<usize>,
    reports: Vec<Report>,
    slots: Vec<SlotState>,
    idle: Vec<usize>,
    concurrency: usize,
    /// A report wakes the driver only if no more jobs than this are queued.
    wake_at: usize,
}

/// What the pool knows of a slot.
#[derive(Default)]
struct SlotState {
    link: Arc<SlotLink>,
    signal: Arc<Signal>,
    /// Its job, while it has one. In a batch, that of the call's first record.
    job: Option<(LaneId, PartitionId)>,
    /// The jobs of its batch that have not ended.
    batch: Vec<(LaneId, PartitionId)>,
    /// Whether the pool has raised the signal during this batch, as opposed to a time-out.
    interrupted: bool,
    progress: Progress,
    /// The number of the call that the watchdog last saw, and for how long it had been running.
    watched: (u64, Duration),
}

/// The part of a slot that needs no lock.
#[derive(Default)]
struct SlotLink {
    wake: Notify,
    watch: CallWatch,
    begun: CallCounter,
}

impl Pool {
    /// Runs the handler on the current runtime.
    pub(crate) fn new(
        work: Work,
        on_failure: Option<FailureHook>,
        config: &Config,
        waker: DriverWaker,
    ) -> Self {
        let (concurrency, timeout, gatherer) = (config.concurrency, config.handler_timeout, work.gatherer());
        let shared = Shared {
            timeout,
            longest_retry: config.retry.max,
            on_failure,
            state: Mutex::new(State { concurrency, gatherer, wake_at: usize::MAX, ..State::default() }),
            recalls: AtomicU64::new(0),
            waker,
            calls: Calls::new(&config.group),
            gathered: Notify::new(),
        };
        Self {
            shared: Arc::new(shared),
            work,
            runtime: tokio::runtime::Handle::current(),
            tasks: JoinSet::new(),
            last_watched: Instant::now(),
            to_wake: Vec::new(),
        }
    }

    /// Queues jobs, and wakes a slot for each as far as there are any.
    pub(crate) fn submit(&mut self, jobs: impl Iterator<Item = Job>) {
        let mut state = self.shared.state.lock();
        let before = state.queued();
        if let Some(gatherer) = &mut state.gatherer {
            gatherer.add(Instant::now(), jobs);
            if gatherer.has_ready() {
                self.shared.gathered.notify_one();
            }
        } else {
            state.queue.extend(jobs);
        }
        let added = state.queued() - before;
        drop(state);
        self.wake(added);
    }

    /// Swaps the reports so far with `reports`, which must be empty. Returns the jobs, or the records of batches, that
    /// wait for a slot.
    pub(crate) fn collect(&self, now: Instant, reports: &mut Vec<Report>) -> usize {
        let mut state = self.shared.state.lock();
        std::mem::swap(&mut state.reports, reports);
        state.gatherer.as_ref().map_or(state.queue.len(), |gatherer| gatherer.overdue(now))
    }

    /// Prepares the driver's sleep, and returns its longest length, if there is one. While the queue is deep and
    /// `moving`, reports do not wake the driver until half of that is done, so it must look by itself.
    pub(crate) fn prepare_sleep(&self, moving: bool) -> Option<Duration> {
        let mut state = self.shared.state.lock();
        let is_busy = moving && state.queue.len() > state.concurrency;
        state.wake_at = if is_busy { state.queue.len() / 2 } else { usize::MAX };
        if is_busy { Some(BUSY_SLEEP) } else { (!state.reports.is_empty()).then_some(Duration::ZERO) }
    }

    /// Returns every queued job, and lets running ones start no further call.
    pub(crate) fn recall(&self) {
        let mut state = self.shared.state.lock();
        self.shared.recalls.fetch_add(1, Ordering::Release);
        state.give_back(|_| true);
    }

    /// Returns the partition's queued jobs, and asks its calls to end.
    pub(crate) fn interrupt(&self, partition: PartitionId) {
        self.signal(|_, other| other == partition, Signal::raise);
    }

    /// Returns the partition's queued jobs, and drops its calls.
    pub(crate) fn abort(&self, partition: PartitionId) {
        self.signal(|_, other| other == partition, Signal::abort);
    }

    /// Returns the lane's job if it is queued, and drops its call if it runs, with any batch that it is in.
    pub(crate) fn abort_lane(&self, lane: LaneId) {
        self.signal(|other, _| other == lane, Signal::abort);
    }

    pub(crate) fn set_concurrency(&mut self, concurrency: usize) {
        let mut state = self.shared.state.lock();
        state.concurrency = concurrency;
        let queued = state.queued();
        drop(state);
        self.wake(queued);
    }

    pub(crate) fn calls(&self) -> &Calls {
        &self.shared.calls
    }

    /// The slots that have a job.
    pub(crate) fn running(&self) -> usize {
        self.shared.state.lock().slots.iter().filter(|known| known.job.is_some()).count()
    }

    /// Drops every call, and names one that is still blocking after `patience`.
    pub(crate) fn close(self, patience: Duration) -> Option<(PartitionId, i64)> {
        self.signal(|_, _| true, Signal::abort);
        let deadline = Instant::now() + patience;
        loop {
            let blocking = |known: &SlotState| Some((known.job?.1, known.link.watch.blocking_at()?));
            let blocked = self.shared.state.lock().slots.iter().find_map(blocking)?;
            if Instant::now() >= deadline {
                return Some(blocked);
            }
            std::thread::sleep(patience / 100);
        }
    }

    /// Whether a slot has ended, which none does while its runtime lives.
    pub(crate) fn is_broken(&mut self) -> bool {
        self.tasks.try_join_next().is_some()
    }

    fn signal(&self, wanted: impl Fn(LaneId, PartitionId) -> bool, send: fn(&Signal)) {
        let mut state = self.shared.state.lock();
        state.give_back(|job| wanted(job.lane, job.partition));
        for known in &mut state.slots {
            if known.job.iter().chain(&known.batch).any(|&(lane, partition)| wanted(lane, partition)) {
                known.interrupted = true;
                send(&known.signal);
            }
        }
    }

    fn wake(&mut self, wanted: usize) {
        if wanted == 0 {
            return;
        }
        let mut state = self.shared.state.lock();
        let first_new = state.slots.len();
        for _ in 0..wanted.min(state.queued()).min(state.concurrency.saturating_sub(state.awake())) {
            match state.idle.pop() {
                Some(slot) => self.to_wake.push(state.slots[slot].link.clone()),
                None => state.slots.push(SlotState::default()),
            }
        }
        let new: Vec<_> =
            (first_new..state.slots.len()).map(|slot| (slot, state.slots[slot].link.clone())).collect();
        drop(state);
        self.to_wake.drain(..).for_each(|link| link.wake.notify_one());
        for (slot, link) in new {
            self.tasks.spawn_on(Slot::run(self.shared.clone(), self.work.clone(), slot, link), &self.runtime);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Blocking work outlives its slot, and only the signal can end it.
        self.shared.state.lock().slots.iter().for_each(|known| known.signal.abort());
    }
}

impl State {
    fn awake(&self) -> usize {
        self.slots.len() - self.idle.len()
    }

    /// The jobs or batches that no slot has taken.
    fn queued(&self) -> usize {
        self.gatherer.as_ref().map_or(self.queue.len(), Gatherer::len)
    }

    fn give_back(&mut self, wanted: impl Fn(&Job) -> bool) {
        let earlier = self.reports.len();
        let keep = |job: &Job| {
            if wanted(job) {
                self.reports.push(Report::returned(job.lane));
            }
            !wanted(job)
        };
        match &mut self.gatherer {
            Some(gatherer) => gatherer.retain(keep),
            None => self.queue.retain(keep),
        }
        // The last to have left its line is the first to return, so each gets its old place.
        self.reports[earlier..].reverse();
    }
}

impl SlotState {
    /// Makes the slot's `signal` one that the pool knows, and that is not raised.
    fn renew(&mut self, signal: &mut Arc<Signal>) {
        if signal.is_raised() || !Arc::ptr_eq(signal, &self.signal) {
            *signal = Arc::default();
            self.signal = signal.clone();
        }
    }
}

impl Shared {
    /// Hands in a slot's last report and takes its next job, under one lock. Without one, the slot is idle.
    fn exchange(
        &self,
        slot: usize,
        mut report: Option<Report>,
        signal: &mut Arc<Signal>,
    ) -> Option<(Job, u64)> {
        let mut state = self.state.lock();
        let job = if state.awake() <= state.concurrency { state.queue.pop_front() } else { None };
        let wakes = report.is_some() && state.queue.len() <= state.wake_at;
        state.slots[slot].restart_progress(report.as_mut(), job.as_ref().is_some_and(|job| job.convoy));
        state.reports.extend(report);
        if job.is_none() {
            state.idle.push(slot);
        }
        let known = &mut state.slots[slot];
        known.job = job.as_ref().map(|job| (job.lane, job.partition));
        known.renew(signal);
        let recalls = self.recalls.load(Ordering::Acquire);
        drop(state);
        if wakes {
            self.waker.wake();
        }
        Some((job?, recalls))
    }
}
