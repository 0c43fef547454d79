//! Every decision of the worker, with no I/O, no clock and no runtime.
//!
//! `handle_*` takes an event, [`Engine::poll`] acts on the time, and the driver carries out the actions and
//! jobs that result. The same engine runs in production and in the seeded simulation.
//!
//! The parts hold the state: [`offsets`], [`lanes`], [`gate`], [`policy`] and [`partitions`]. The engine routes
//! between them, a stage of a record's life to a file: [`intake`], [`dispatch`], [`outcomes`], [`commits`], and
//! [`membership`] around them all.

mod commit_limits;
mod commits;
mod convoy;
mod dispatch;
mod gate;
mod intake;
mod lanes;
mod membership;
mod messages;
mod offsets;
mod outcomes;
mod parking;
mod partitions;
mod policy;
mod store;
mod task;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use slab::Slab;

use self::commits::Commits;
use self::gate::Gate;
use self::lanes::Lanes;
pub(crate) use self::messages::*;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::offsets::{CompletionMap, Tracker};
use self::outcomes::PendingWrite;
pub(crate) use self::parking::Parking;
use self::partitions::Partitions;
pub(crate) use self::partitions::Phase;
use self::policy::Policy;
pub(crate) use self::store::*;
pub(crate) use self::task::RECORD_OVERHEAD;
use self::task::Task;
pub(crate) use self::view::PartitionView;
pub(crate) use crate::model::{ClusterId, Commit, CommitOutcome, Failed, LogId, Next};
use crate::status::Counts;

#[derive(Debug)]
pub(crate) struct Engine<R> {
    settings: Settings,
    partitions: Partitions,
    lanes: Lanes<Task<R>>,
    gate: Gate,
    policy: Policy,
    commits: Commits,
    /// The partitions that have lanes in line, in the order in which they are served.
    turns: VecDeque<PartitionId>,
    /// The partitions that wait on a condition, which `poll` checks. Usually there are none.
    watched: BTreeSet<PartitionId>,
    writes: Slab<PendingWrite<R>>,
    assigned: usize,
    /// The weight of all tasks.
    weight: usize,
    /// When the worker is stopping, the end of its drain.
    stop_deadline: Option<Instant>,
    told: Told,
    counts: Counts,
    actions: VecDeque<Action<R>>,
    jobs: Vec<Job<R>>,
}

/// What the outside was last told, so that only changes are sent.
#[derive(Debug, Default)]
struct Told {
    replay_limit: usize,
    outage: bool,
}

impl<R: Clone> Engine<R> {
    pub(crate) fn new(settings: Settings, now: Instant) -> Self {
        Self {
            partitions: Partitions::default(),
            lanes: Lanes::new(),
            gate: Gate::new(&settings, now),
            policy: Policy::new(&settings, now),
            commits: Commits::new(now),
            turns: VecDeque::new(),
            watched: BTreeSet::new(),
            writes: Slab::new(),
            assigned: 0,
            weight: 0,
            stop_deadline: None,
            told: Told::default(),
            counts: Counts::default(),
            actions: VecDeque::new(),
            jobs: Vec::new(),
            settings,
        }
    }

    /// Does what the events so far and the time call for.
    pub(crate) fn poll(&mut self, now: Instant) {
        while let Some(lane) = self.lanes.pop_retry(now) {
            self.advance(lane);
        }
        self.check_watched(now);
        self.check_isolation(now);
        self.poll_commits(now);
        self.dispatch(now);
        self.tell_changes();
    }

    /// Actions must be carried out in order, and before the jobs of the same poll are started.
    pub(crate) fn poll_action(&mut self) -> Option<Action<R>> {
        self.actions.pop_front()
    }

    pub(crate) fn poll_jobs(&mut self) -> std::vec::Drain<'_, Job<R>> {
        self.jobs.drain(..)
    }

    /// When to poll again if no event comes first.
    pub(crate) fn poll_deadline(&self) -> Option<Instant> {
        let others = [self.lanes.next_retry(), self.commit_deadline(), self.dispatch_deadline()];
        self.drain_deadlines().chain(others.into_iter().flatten()).min()
    }

    /// Stops or resumes the starting of calls, without leaving the group.
    pub(crate) fn set_paused(&mut self, paused: bool) {
        self.gate.paused = paused;
        self.actions.push_back(Action::Recall);
    }

    pub(crate) fn set_concurrency(&mut self, concurrency: usize) {
        self.gate.concurrency = concurrency;
    }

    pub(crate) fn set_rate_limit(&mut self, now: Instant, limit: Option<f64>) {
        self.gate.set_rate_limit(limit, now);
        self.actions.push_back(Action::Recall);
    }

    fn tell_changes(&mut self) {
        let replay_limit = if self.stop_deadline.is_some() { 0 } else { self.gate.replay_limit() };
        if std::mem::replace(&mut self.told.replay_limit, replay_limit) != replay_limit {
            self.actions.push_back(Action::ReplayLimit(replay_limit));
        }
        let outage = self.gate.breaker.is_announced();
        if outage != self.told.outage {
            self.told.outage = outage;
            if outage {
                self.notice(Notice::Outage { partitions: self.gate.breaker.tripped() });
            } else if self.gate.breaker.was_closed_by_success() {
                self.notice(Notice::OutageOver);
            }
        }
    }

    fn notice(&mut self, notice: Notice<R>) {
        self.actions.push_back(Action::Notice(notice));
    }
}

#[cfg(test)]
impl Ticket {
    pub(crate) fn for_tests() -> Self {
        Self(0)
    }
}

#[cfg(test)]
impl Settings {
    /// The defaults of a worker.
    pub(crate) fn for_tests() -> Self {
        let config =
            crate::Config::builder().brokers("127.0.0.1:1").group("g").topics(["t"]).build().unwrap();
        Self { seed: 0, ..Self::new(&config, 1) }
    }
}
