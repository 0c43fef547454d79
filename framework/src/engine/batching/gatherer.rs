//! Gathers jobs into batches.
//!
//! Jobs wait here and not in a slot. So there is one open batch however many slots are idle, and a recall finds them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::engine::Job;

type Jobs = Vec<Job>;

pub(crate) struct Gatherer {
    size: usize,
    linger: Duration,
    ready: VecDeque<Jobs>,
    /// The batch that still has room, and when its linger ends.
    open: Partial,
    due: Option<Instant>,
}

#[derive(Default)]
struct Partial {
    jobs: Jobs,
    records: usize,
}

impl Gatherer {
    pub(crate) fn new(size: usize, linger: Duration) -> Self {
        Self { size, linger, ready: VecDeque::new(), open: Partial::default(), due: None }
    }

    /// Retries and replays come due together, and have waited enough. They are kept apart from new ones,
    /// which a bad record among them would drag down.
    pub(crate) fn add(&mut self, now: Instant, jobs: impl Iterator<Item = Job>) {
        let mut retries = Partial::default();
        for job in jobs {
            if job.alone {
                self.ready.push_back(vec![job]);
            } else if job.batch.is_some() {
                match self.ready.back_mut().filter(|last| last[0].batch == job.batch && !last[0].alone) {
                    Some(batch) => batch.push(job),
                    None => self.ready.push_back(vec![job]),
                }
            } else if job.calls[0].attempt > 1 || job.calls[0].replay {
                self.ready.extend(retries.add(job, self.size));
            } else if let Some(full) = self.open.add(job, self.size) {
                self.ready.push_back(full);
                self.due = None;
            } else {
                self.due.get_or_insert(now + self.linger);
            }
        }
        if retries.records > 0 {
            // A stream of retries must not keep the open batch waiting.
            let overdue = self.take_open(now);
            self.ready.extend(overdue.into_iter().chain([retries.jobs]));
        }
    }

    /// The oldest batch that is full or has lingered enough.
    pub(crate) fn take(&mut self, now: Instant) -> Option<Jobs> {
        self.ready.pop_front().or_else(|| self.take_open(now))
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The batches, the open one included.
    pub(crate) fn len(&self) -> usize {
        self.ready.len() + usize::from(self.due.is_some())
    }

    /// The records that would start now if there were a slot for them.
    pub(crate) fn overdue(&self, now: Instant) -> usize {
        let ready: usize = self.ready.iter().flatten().map(|job| job.calls.len()).sum();
        ready + if self.due.is_some_and(|due| due <= now) { self.open.records } else { 0 }
    }

    /// When the open batch, if there is one, has lingered enough.
    pub(crate) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&Job) -> bool) {
        for jobs in self.ready.iter_mut().chain([&mut self.open.jobs]) {
            jobs.retain(&mut keep);
        }
        self.ready.retain(|jobs| !jobs.is_empty());
        self.open.records = self.open.jobs.iter().map(|job| job.calls.len()).sum();
        self.due = self.due.filter(|_| self.open.records > 0);
    }

    fn take_open(&mut self, now: Instant) -> Option<Jobs> {
        self.due.take_if(|due| *due <= now).map(|_| std::mem::take(&mut self.open).jobs)
    }
}

impl Partial {
    /// Returns the batch if this fills it. What does not fit stays in its lane, for that lane's next job.
    fn add(&mut self, mut job: Job, size: usize) -> Option<Jobs> {
        job.calls.truncate(size - self.records);
        self.records += job.calls.len();
        self.jobs.push(job);
        (self.records == size).then(|| std::mem::take(self).jobs)
    }
}
