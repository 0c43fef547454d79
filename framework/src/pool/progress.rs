//! Reports on a job before its end, so that the commit does not wait for a call that takes its time, and the
//! other keys of a convoy do not either.
//!
//! A slot does that itself when a call has to wait. A call that blocks its thread cannot, so the driver does.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Pool, Shared, SlotState};
use crate::engine::Report;

/// Counts the calls that a slot's job has begun. All but the last have succeeded.
#[derive(Debug, Default)]
pub(super) struct CallCounter(AtomicUsize);

/// What the pool knows of how far a slot's job has got.
#[derive(Debug, Default)]
pub(super) struct Progress {
    reported: usize,
    /// Whether it is a convoy that has not been broken up.
    convoy: bool,
    /// Whether it was running at the driver's last look.
    seen: bool,
}

impl CallCounter {
    /// After this is set no call begins, so whoever sets it knows which is the last.
    const CLOSED: usize = 1 << (usize::BITS - 1);

    /// Returns whether the next call may begin.
    pub(super) fn advance(&self) -> bool {
        self.0.fetch_add(1, Ordering::AcqRel) & Self::CLOSED == 0
    }

    /// The job's successes so far, unless it has not begun or was closed before.
    fn successes(&self, close: bool) -> Option<usize> {
        let update = |begun| {
            (1..Self::CLOSED).contains(&begun).then_some(if close { begun | Self::CLOSED } else { begun })
        };
        self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, update).ok().map(|begun| begun - 1)
    }
}

impl Pool {
    /// Reports on each job that was already running at the last look.
    pub(crate) fn check_progress(&self) {
        let state = &mut *self.shared.state.lock();
        for known in &mut state.slots {
            if known.progress.seen {
                state.reports.extend(known.report_progress());
            }
            known.progress.seen = true;
        }
    }
}

impl Shared {
    pub(super) fn report_progress(&self, slot: usize) {
        let state = &mut *self.state.lock();
        state.reports.extend(state.slots[slot].report_progress());
        self.waker.wake();
    }
}

impl SlotState {
    /// Begins the slot's next job. The `last` report of the one before must not repeat what has been said.
    pub(super) fn restart_progress(&mut self, last: Option<&mut Report>, convoy: bool) {
        if let Some(report) = last {
            report.succeeded -= self.progress.reported;
        }
        self.progress = Progress { convoy, ..Progress::default() };
        self.link.begun.0.store(0, Ordering::Release);
    }

    fn report_progress(&mut self) -> Option<Report> {
        let (lane, _) = self.job?;
        let successes = self.link.begun.successes(self.progress.convoy)?;
        let succeeded = successes - std::mem::replace(&mut self.progress.reported, successes);
        let is_news = std::mem::take(&mut self.progress.convoy) || succeeded > 0;
        is_news.then_some(Report::progress(lane, succeeded))
    }
}
