//! One worker's life, from joining its group to its last commit.
//!
//! A record passes through [`intake`], [`dispatch`], [`outcomes`] and [`commits`], or goes to the store in [`writes`]. Around that, [`rebalances`] answers
//! the group, and [`ownership`] takes each partition over and gives it up.

mod bounds;
mod commands;
mod commits;
mod convoy;
mod deferring;
mod dispatch;
mod fetches;
mod intake;
mod load;
mod messages;
mod outcomes;
mod ownership;
mod rebalances;
mod rejoining;
mod signs;
mod status;
mod surveys;
mod suspects;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;

pub(crate) use self::commands::{Command, ParkOrder};
use self::commits::Commits;
pub(crate) use self::messages::{Action, ConsumerFacts, Ended, Event, Surroundings};
use self::rebalances::{Answering, Group};
use self::signs::Looks;
use self::status::Logs;
use self::surveys::Surveys;
use self::suspects::Search;
use self::writes::PendingWrite;
use super::fetching::Fetcher;
use super::lanes::Lanes;
use super::partitions::{Partitions, Sorters};
use super::policy::Policy;
use super::scheduler::Scheduler;
use super::task::Task;
use super::{Job, LaneKey, PartitionId, Settings, StoreEvent, StoreRequest};
use crate::model::{Error, ErrorKind, TopicPartition};
use crate::status::Counts;

/// How often the session looks for trouble that announces itself to nobody.
const TICK: Duration = Duration::from_millis(250);

pub(crate) struct Session {
    settings: Settings,
    sorters: Sorters,
    group: Group,
    surveys: Surveys,
    partitions: Partitions,
    fetcher: Fetcher,
    lanes: Lanes<Task>,
    scheduler: Scheduler,
    /// How many slots the pool was last told to use.
    slots: usize,
    search: Search,
    policy: Policy,
    commits: Commits,
    store: StoreState,
    /// The partitions that wait on a condition, which `poll` checks. Usually there are none.
    watched: BTreeSet<PartitionId>,
    buffered_bytes: usize,
    /// Those of the tasks from tenants' backlogs, which the store limits. They take no room from fresh records.
    backlog_bytes: usize,
    /// The partition that the last round of reads began with.
    first_to_read: usize,
    next_tick: Instant,
    /// When the worker is stopping, the end of its drain.
    stop_deadline: Option<Instant>,
    /// Why it is stopping, if it was not asked to.
    failure: Option<Error>,
    /// The partition of a call that could not be ended.
    blocked: Option<PartitionId>,
    counts: Counts,
    looks: Looks,
    logs: Logs,
    actions: VecDeque<Action>,
    jobs: Vec<Job>,
}

/// What the session knows of the dead-letter store.
#[derive(Debug, Default)]
struct StoreState {
    writes: Slab<PendingWrite>,
    /// By lane, how many of those writes tell of an entry that has not succeeded. Until the store has heard of that,
    /// it may hand out more entries to follow that one.
    setbacks: HashMap<LaneKey, usize>,
    /// The limit that it was last given.
    replay_limit: usize,
    is_full: bool,
    is_full_of_deferred: bool,
    /// Whether a lane has lost its last deferred entry since the last tick.
    has_freed_lanes: bool,
    /// What it was last told.
    is_holding_back: bool,
    has_failed: bool,
    /// At the last tick.
    was_empty: bool,
}

impl Session {
    pub(crate) fn new(settings: Settings, sorters: Sorters, now: Instant) -> Self {
        Self {
            sorters,
            group: Group::new(now, None),
            surveys: Surveys::new(&settings, now),
            partitions: Partitions::default(),
            fetcher: Fetcher::new(settings.fetches, now),
            lanes: Lanes::new(),
            scheduler: Scheduler::new(&settings, now),
            slots: settings.concurrency,
            search: Search::default(),
            policy: Policy::new(&settings),
            commits: Commits::new(&settings, now),
            store: StoreState::default(),
            watched: BTreeSet::new(),
            buffered_bytes: 0,
            backlog_bytes: 0,
            first_to_read: 0,
            next_tick: now,
            stop_deadline: None,
            failure: None,
            blocked: None,
            counts: Counts::default(),
            looks: Looks::new(now),
            logs: Logs::new(),
            actions: VecDeque::new(),
            jobs: Vec::new(),
            settings,
        }
    }

    /// Takes any event but the two on a record's own path, which have [`handle_fetched`](Self::handle_fetched) and
    /// [`handle_report`](Self::handle_report).
    pub(crate) fn handle(&mut self, now: Instant, event: Event, outside: &impl Surroundings) {
        if let Err(error) = self.route(now, event, outside) {
            self.fail(now, error);
        }
    }

    /// Takes the jobs, or the records of batches, that wait in the pool for a slot. It comes before their reports.
    pub(crate) fn handle_queued(&mut self, queued: usize) {
        self.scheduler.note_queued(queued);
    }

    /// Does what the events so far and the time call for.
    pub(crate) fn poll(&mut self, now: Instant, outside: &impl Surroundings) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            if let Err(error) = self.tick(now, outside) {
                self.fail(now, error);
            }
        }
        if self.store.has_failed {
            self.abandon_writes();
        }
        while let Some(lane) = self.lanes.pop_retry(now) {
            self.advance(lane);
        }
        self.check_watched(now);
        self.continue_rebalance(now);
        self.check_isolation(now);
        self.poll_commits(now);
        self.dispatch(now);
        self.steer_fetches(now, outside);
        self.update_replay_limit();
        self.log_outage(now);
    }

    /// Actions must be carried out in order: before the next read, and before the jobs of the same poll start.
    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(crate) fn poll_jobs(&mut self) -> std::vec::Drain<'_, Job> {
        self.jobs.drain(..)
    }

    /// When to poll again if no event comes first.
    pub(crate) fn poll_deadline(&self) -> Instant {
        let others = [self.lanes.next_retry(), self.commit_deadline(), self.scheduler.deadline()];
        let check = self.next_tick.min(self.fetcher.next_check);
        self.drain_deadlines().chain(others.into_iter().flatten()).fold(check, Instant::min)
    }

    /// Whether a stop has done all that it can.
    pub(crate) fn has_stopped(&self, now: Instant) -> bool {
        let runs_a_hook = matches!(self.group.answering, Answering::Hook(_));
        let settled = self.scheduler.jobs_out() == 0 && self.store.writes.is_empty() && !runs_a_hook;
        self.partitions.assigned == 0 && self.stop_deadline.is_some_and(|deadline| settled || now >= deadline)
    }

    /// Takes the partition and offset of a call that still blocks its thread, if there is one.
    pub(crate) fn end(self, still_blocking: Option<(PartitionId, i64)>) -> Ended {
        let stuck = still_blocking.map(|(id, offset)| {
            let name = self.partitions.name(id);
            stuck(&format!("still blocks its thread on {name}:{offset} after the drain"), "drain_timeout")
        });
        let owed_a_hook = self.owed_a_hook();
        // A stuck call matters most, since the process may not be able to end by itself.
        let failure = match self.failure {
            Some(failure) if failure.kind() == ErrorKind::Stuck => Some(failure),
            failure => stuck.or(failure),
        };
        Ended { failure, owed_a_hook }
    }

    fn route(&mut self, now: Instant, event: Event, outside: &impl Surroundings) -> Result<(), Error> {
        match event {
            Event::Stop => self.stop(now),
            Event::Failed(error) => return Err(error),
            Event::Command(command) => self.obey(now, command),
            Event::Store(event) => self.take_store_event(now, event),
            Event::Rebalance(rebalance) => self.take_rebalance(now, rebalance, outside),
            Event::LookedUp(number, starts) => self.assign(now, number, starts, outside)?,
            Event::HookEnded => self.unassign(),
            Event::Committed(answer) => self.take_commit_answer(now, &answer, outside)?,
            Event::Surveyed(survey) => self.take_survey(now, survey, outside)?,
            Event::ConsumerFailed(error, absence) => {
                self.take_consumer_failure(now, error, absence, outside)?
            }
            Event::Blocked { partition, offset, age } => {
                self.blocked.get_or_insert(partition);
                let how = format!(
                    "has blocked its thread for {}s on {}:{offset}",
                    age.as_secs(),
                    self.partitions.name(partition)
                );
                return Err(stuck(&how, "handler_timeout"));
            }
        }
        Ok(())
    }

    fn take_store_event(&mut self, now: Instant, event: StoreEvent) {
        match event {
            StoreEvent::Written { ticket, durable } => self.take_written(ticket, durable),
            StoreEvent::Marked { deaths } => self.take_marked(now, deaths),
            StoreEvent::Due { record, lane, due } => self.take_due(now, record, lane, due),
            StoreEvent::Blocked(lanes) => {
                for (lane, blocked) in lanes {
                    self.lanes.set_blocked(LaneKey(lane), blocked);
                }
            }
            StoreEvent::Deferred(lanes) => {
                for (lane, has_deferred) in lanes {
                    self.lanes.set_deferred(LaneKey(lane), has_deferred);
                    self.store.has_freed_lanes |= !has_deferred;
                }
            }
            StoreEvent::FullOfDeferred(is_full) => self.note_room_to_defer(now, is_full),
            StoreEvent::Restored(assignment, restored) => self.take_restored(&assignment, restored),
            StoreEvent::WantsCommit => self.commit_soon(),
            StoreEvent::CopyRewritten { left_out: 0 } => tracing::info!("the topic copy is whole again"),
            StoreEvent::CopyRewritten { left_out } => tracing::error!(
                entries = left_out,
                "the topic copy still lacks dead letters that are on this disk alone, since their partitions are not \
                 this worker's; keep the disk until it has owned them again, or export them and import them at their owner"
            ),
            StoreEvent::Exhausted(count) => {
                self.counts.exhausted += count;
                self.actions.push_back(Action::Notify);
            }
            StoreEvent::Full(stopped_at) => self.note_full_store(now, stopped_at),
            StoreEvent::Failed(error) => {
                self.store.has_failed = true;
                self.fail(now, error);
            }
        }
    }

    fn tick(&mut self, now: Instant, outside: &impl Surroundings) -> Result<(), Error> {
        self.return_paused_replays();
        self.review_search(now);
        self.review_flows(now);
        if self.settings.drain_only {
            // A tick's delay lets a command that watches the replays see the last one succeed.
            let entries = outside.dead_letters();
            let is_empty = entries.total() + entries.deferred == 0;
            if is_empty && self.store.was_empty && !self.is_stopping() {
                tracing::info!("the dead-letter store is drained");
                self.stop(now);
            }
            self.store.was_empty = is_empty;
            return Ok(());
        }
        self.look_if_due(now, outside);
        self.commit_finished_partitions();
        self.warn_if_idle(now, outside);
        self.check_cluster(&outside.consumer().cluster_id())?;
        self.check_coordinator(now);
        self.survey_if_due(now);
        self.subscribe_if_due(outside);
        Ok(())
    }

    fn review_flows(&mut self, now: Instant) {
        if self.scheduler.has_tenants() || self.store.has_freed_lanes {
            self.store.has_freed_lanes = false;
            self.sweep(now);
        }
        let has_troubled_tenants = self.scheduler.review_tenants(now);
        let is_holding_back =
            has_troubled_tenants || self.scheduler.paused || self.scheduler.tripped().len() > 0;
        if is_holding_back != self.store.is_holding_back {
            self.store.is_holding_back = is_holding_back;
            self.ask_store(StoreRequest::HoldingBack(is_holding_back));
        }
    }

    /// Stops as gracefully as the trouble allows. The first error is the worker's result.
    fn fail(&mut self, now: Instant, error: Error) {
        if self.failure.is_none() {
            tracing::error!(%error, "the worker cannot go on");
            self.failure = Some(error);
        }
        self.stop(now);
    }

    fn update_replay_limit(&mut self) {
        let limit = if self.is_stopping() { 0 } else { self.scheduler.replay_limit() };
        if limit != self.store.replay_limit {
            self.store.replay_limit = limit;
            self.ask_store(StoreRequest::ReplayLimit(limit));
        }
    }

    fn ask_store(&mut self, request: StoreRequest) {
        self.actions.push_back(Action::Store(request));
    }

    fn meet(&mut self, name: &TopicPartition) -> PartitionId {
        let id = self.partitions.meet(name);
        self.scheduler.add(id);
        id
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop_deadline.is_some()
    }
}

fn stuck(how: &str, setting: &str) -> Error {
    let mend = format!("give blocking calls a time-out of their own, or raise {setting}");
    Error::new(ErrorKind::Stuck, format!("the handler {how}, and cannot be stopped; {mend}"))
}
