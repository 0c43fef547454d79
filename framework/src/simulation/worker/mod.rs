//! One process: the real session and keeper, with models for whatever carries out their actions.

mod actions;
mod consumer;
mod notifier;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use self::consumer::Consumer;
pub(super) use self::store::Repair;
use self::store::Store;
use super::history::{Fact, Gauge, Pid, Rare};
use super::outside::{Outside, TOPIC};
use super::pool::{Killed, Pool};
use crate::dead_letters::tables::Memory;
use crate::engine::{
    Backlog, Command, ConsumerFacts, Event, Extent, LaneKey, ParkOrder, PartitionId, Session, Sorters, Steer,
    StoreEvent, Surroundings, Ticket,
};
use crate::model::{Commit, Error, LogId, Record, RecordId, Tenant, TopicPartition};
use crate::status::{DeadLetterCounts, PartitionState, Status};

/// The most records in one read.
const READ: usize = 8;
/// More than any record of the simulation counts for in the buffer, with its errors.
const RECORD_BYTES: usize = 420;
/// The same with tenants, where a record may bring a new one.
const RECORD_BYTES_WITH_TENANT: usize = 1200;

pub(super) struct Worker {
    pub(super) pid: Pid,
    pub(super) store: Store,
    pub(super) consumer: Consumer,
    /// Whether the store's next error is the power failing.
    pub(super) power_fails: bool,
    pub(super) park_orders: Vec<ParkOrder>,
    session: Session,
    pool: Pool,
    /// Events on their way, in no order.
    inbox: Vec<(Instant, Event)>,
    /// By partition, what the simulation has seen the session do.
    seen: Vec<Seen>,
    /// The partitions of the writes that the store has not answered.
    writes: Vec<(Ticket, usize)>,
    next_poll: Instant,
    most_concurrency: usize,
    /// The entries that the session has, each with the lane whose slot it shares, and whether it follows another.
    replays_out: Vec<(RecordId, Option<LaneKey>, bool)>,
    deferred_out: Vec<RecordId>,
    peaks: [usize; 3],
}

#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    log: LogId,
    /// When its calls were last dropped, which is when the wait for its last commit begins.
    aborted: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Stopped,
    Crashed,
}

/// Answers the session's questions.
struct View<'a>(&'a Outside, Pid, &'a Consumer, &'a Store);

impl Worker {
    pub(super) fn start(outside: &mut Outside, pid: Pid, disk: Arc<Memory>) -> Self {
        let settings = outside.plan.settings.clone();
        let tenant_of = |record: &Record, look_up: &mut dyn FnMut(&[u8])| look_up(record.value().unwrap());
        Self {
            pid,
            store: Store::open(outside, pid, disk),
            consumer: Consumer::new(outside, pid, 0),
            power_fails: false,
            park_orders: Vec::new(),
            pool: Pool::new(pid, &settings),
            inbox: Vec::new(),
            seen: vec![Seen::default(); outside.plan.partitions],
            writes: Vec::new(),
            next_poll: outside.now,
            most_concurrency: settings.concurrency,
            replays_out: Vec::new(),
            deferred_out: Vec::new(),
            peaks: [0; 3],
            session: Session::new(
                settings,
                Sorters { lane: None, tenant: Some(Box::new(tenant_of)) },
                outside.now,
            ),
        }
    }

    pub(super) fn next_turn(&self) -> Instant {
        self.store.next_turn().into_iter().fold(self.next_driver_turn(), Instant::min)
    }

    pub(super) fn tell(&mut self, at: Instant, event: Event) {
        self.inbox.push((at, event));
    }

    pub(super) fn steer(&mut self, outside: &mut Outside, tenant: u64, steer: Steer) {
        if self.session.steer_tenant(outside.now, &tenant.to_string(), steer).is_ok() {
            self.pool.quiet_since.remove(&tenant);
            self.act(outside);
            self.wake(outside.now);
        }
    }

    /// Has the driver look at Kafka no later than `at`.
    pub(super) fn wake(&mut self, at: Instant) {
        self.next_poll = self.next_poll.min(at);
    }

    pub(super) fn turn(&mut self, outside: &mut Outside) -> Result<(), Exit> {
        if self.store.next_turn().is_some_and(|at| at <= outside.now)
            && let Err(error) = self.store.turn(outside)
        {
            if self.power_fails {
                return Err(Exit::Crashed);
            }
            self.store.failed = true;
            self.store.events.send(outside.now, StoreEvent::Failed(error));
        }
        if self.next_driver_turn() <= outside.now { self.drive(outside) } else { Ok(()) }
    }

    pub(super) fn status(&self, outside: &Outside) -> Status {
        self.session.status(outside.now, &View(outside, self.pid, &self.consumer, &self.store))
    }

    /// `None` unless it is assigned.
    pub(super) fn state(&self, outside: &Outside, partition: usize) -> Option<PartitionState> {
        let partitions = self.status(outside).partitions;
        partitions.iter().find(|it| it.partition as usize == partition).map(|it| it.state)
    }

    pub(super) fn is_active(&self, outside: &Outside, partition: usize) -> bool {
        matches!(self.state(outside, partition), Some(PartitionState::Active | PartitionState::Tripped))
    }

    pub(super) fn is_restoring(&self, outside: &Outside) -> bool {
        self.status(outside).partitions.iter().any(|it| it.state == PartitionState::Restoring)
    }

    /// Whether Kafka has anything to tell it.
    pub(super) fn has_news(&self, outside: &Outside) -> bool {
        outside.group.has_news_for(self.pid)
            || (0..self.seen.len()).any(|it| self.consumer.has_records(outside, it))
    }

    pub(super) fn entries(&self) -> u64 {
        self.store.entries()
    }

    /// Closes the store after a stop. Returns whether nothing was left undone.
    pub(super) fn close(mut self, outside: &mut Outside) -> bool {
        let settled = !self.store.failed && self.writes.is_empty() && self.pool.running() == 0;
        !self.store.failed && self.store.turn(outside).is_ok() && self.store.keeper.close().is_ok() && settled
    }

    fn next_driver_turn(&self) -> Instant {
        let times = [self.pool.next_event(), self.store.events.next_at()].into_iter().flatten();
        times.chain(self.inbox.iter().map(|(at, _)| *at)).fold(self.next_poll, Instant::min)
    }

    /// The same steps as the driver's loop.
    fn drive(&mut self, outside: &mut Outside) -> Result<(), Exit> {
        let now = outside.now;
        self.pool.end_calls(outside).map_err(|Killed| Exit::Crashed)?;
        while let Some(event) = self.store.events.receive(now) {
            self.observe(outside, &event);
            self.handle(outside, Event::Store(event));
        }
        while let Some(place) = self.inbox.iter().position(|(at, _)| *at <= now) {
            let (_, event) = self.inbox.remove(place);
            self.handle(outside, event);
        }
        self.session.handle_queued(self.pool.queued(now));
        for report in std::mem::take(&mut self.pool.reports) {
            self.session.handle_report(now, report);
        }
        self.park_orders.retain_mut(|order| self.session.park(now, order).is_pending());
        if let Some(rebalance) = self.consumer.next_rebalance(outside) {
            self.handle(outside, Event::Rebalance(rebalance));
        }
        self.read(outside);

        self.session.poll(now, &View(outside, self.pid, &self.consumer, &self.store));
        self.act(outside);
        self.pool.submit(outside, self.session.poll_jobs());
        self.measure(outside);
        if self.session.has_stopped(now) {
            return Err(Exit::Stopped);
        }
        let view = View(outside, self.pid, &self.consumer, &self.store);
        let has_work = !self.pool.reports.is_empty() || self.session.wants_records(&view);
        let times = [has_work.then_some(now), self.consumer.next_news(outside)];
        self.next_poll = times.into_iter().flatten().fold(self.session.poll_deadline(), Instant::min);
        Ok(())
    }

    fn handle(&mut self, outside: &mut Outside, event: Event) {
        outside.trace(format_args!("{} hears {event:?}", self.pid));
        if matches!(event, Event::Command(Command::RateLimit(_))) {
            self.pool.most_starts = None;
        }
        self.session.handle(outside.now, event, &View(outside, self.pid, &self.consumer, &self.store));
        self.act(outside);
    }

    fn read(&mut self, outside: &mut Outside) {
        for id in self.session.reading_order() {
            let view = View(outside, self.pid, &self.consumer, &self.store);
            let Some(wanted) = self.session.records_wanted(id, &view) else { continue };
            let limit = outside.rng.usize(1..=wanted.min(READ));
            let partition = self.consumer.number_of(id).expect("it has records");
            let mut fetched = self.consumer.read(outside, partition, limit);
            let view = View(outside, self.pid, &self.consumer, &self.store);
            self.session.handle_fetched(outside.now, id, &mut fetched, &view);
        }
    }

    fn observe(&mut self, outside: &mut Outside, event: &StoreEvent) {
        match event {
            StoreEvent::Written { ticket, .. } => self.writes.retain(|(pending, _)| pending != ticket),
            StoreEvent::Marked { deaths } => {
                outside.reach(if *deaths >= 3 { Rare::KillerParked } else { Rare::Isolation })
            }
            StoreEvent::Due { record, due, .. } if due.deferred => self.deferred_out.push(record.id()),
            StoreEvent::Due { record, lane, due } => {
                let shared = lane.filter(|_| outside.plan.rules.strict);
                self.replays_out.push((record.id(), shared, due.follows));
                if due.follows {
                    outside.reach(Rare::Follower);
                }
            }
            StoreEvent::CopyRewritten { .. } => {
                for (partition, pid) in outside.rewriters.clone() {
                    if pid == self.pid && self.is_active(outside, partition) {
                        outside.rewriters.remove(&partition);
                        outside.reach(Rare::CopyRewritten);
                    }
                }
            }
            StoreEvent::Exhausted(_) => self.store.unheard_notices -= 1,
            StoreEvent::Full(Some(_)) => outside.reach(Rare::FullStore),
            StoreEvent::Failed(_) => {
                (0..self.seen.len()).for_each(|partition| outside.note_unclean(partition))
            }
            _ => {}
        }
    }

    fn measure(&mut self, outside: &mut Outside) {
        let status = self.status(outside);
        if status.outage {
            outside.reach(Rare::Outage);
        }
        let settings = &outside.plan.settings;
        let replays = (self.most_concurrency * settings.batch / 4).max(1);
        let reads = if settings.is_strict() { 1 + self.seen.len() } else { 1 };
        let followers = if settings.is_strict() { settings.max_buffered_bytes / 4 } else { 0 };
        let record = if settings.tenants.is_some() { RECORD_BYTES_WITH_TENANT } else { RECORD_BYTES };
        let backlogs = if settings.defers { settings.max_buffered_bytes / 4 + 4 * record } else { 0 };
        let reads = if settings.defers { 1 + self.seen.len() } else { reads };
        let bytes = settings.max_buffered_bytes * 101 / 100
            + followers
            + backlogs
            + (reads * READ + 2 * replays) * record;
        let slots: BTreeSet<_> = self.replays_out.iter().map(|(id, lane, _)| lane.ok_or(id)).collect();
        let gauges = [
            (Gauge::Calls, self.pool.running(), self.most_concurrency),
            (Gauge::BufferedBytes, status.buffered_bytes, bytes),
            (Gauge::ReplaysOut, slots.len(), replays),
        ];
        for ((gauge, value, bound), peak) in gauges.into_iter().zip(&mut self.peaks) {
            if value > *peak {
                *peak = value;
                outside.note(Fact::Peak { gauge, value, bound });
            }
        }
    }
}

impl ConsumerFacts for View<'_> {
    fn has_records(&self, id: PartitionId) -> bool {
        let Self(outside, _, consumer, _) = self;
        consumer.number_of(id).is_some_and(|partition| consumer.has_records(outside, partition))
    }

    fn backlog(&self, _: PartitionId) -> Backlog {
        Backlog::default()
    }

    fn is_starting_partitions(&self) -> bool {
        false
    }

    fn is_member(&self) -> bool {
        self.0.group.has(self.1)
    }

    fn member_id(&self) -> String {
        if self.is_member() { self.1.to_string() } else { String::new() }
    }

    fn cluster_id(&self) -> String {
        self.0.plan.settings.cluster_id.clone()
    }

    fn trouble(&self) -> Option<String> {
        None
    }
}

impl Surroundings for View<'_> {
    fn consumer(&self) -> &impl ConsumerFacts {
        self
    }

    fn has_entry(&self, record: &RecordId) -> Result<bool, Error> {
        Ok(self.3.keeper.entries().state(record)?.is_some())
    }

    fn remembered_commit(&self, partition: &TopicPartition, log: LogId) -> Result<Option<Commit>, Error> {
        let last = self.3.keeper.entries().last_commit(&self.0.plan.rules.group, partition)?;
        Ok(last.and_then(|last| last.for_log(log)))
    }

    fn extent(&self, _: &TopicPartition) -> Extent {
        Extent::default()
    }

    fn dead_letters(&self) -> DeadLetterCounts {
        DeadLetterCounts::default()
    }

    fn backlogs(&self) -> BTreeMap<Tenant, u64> {
        self.3.keeper.entries().counts.lock().backlogs()
    }
}

pub(super) fn name(partition: usize) -> TopicPartition {
    TopicPartition::new(TOPIC, partition as i32)
}
