//! One process: the real engine, driven as the driver drives it.

mod membership;
mod notifier;
mod store;

use std::sync::Arc;
use std::time::Instant;

use self::membership::{Answering, Feed};
pub(super) use self::store::Repair;
use self::store::Store;
use super::history::{Fact, Gauge, Pid, Rare};
use super::outside::{Outside, Packet, Pipe, TOPIC, serial};
use super::pool::{Delivery, Killed, Pool};
use crate::dead_letters::keeper::{Departure, StoreEvent, StoreRequest};
use crate::dead_letters::tables::Memory;
use crate::engine::{
    Action, Arrival, CommitOutcome, Engine, EntryChange, LaneKey, Notice, PartitionId, Read, Ticket,
};
use crate::{Record, TopicPartition};

const GROUP: &str = "billing";
/// The most records in one read.
const READ: usize = 8;
/// More than any record of the simulation weighs, with its errors.
const RECORD_WEIGHT: usize = 420;

pub(super) struct Worker {
    pub(super) pid: Pid,
    pub(super) engine: Engine<Delivery>,
    pub(super) store: Store,
    pub(super) commit_answers: Pipe<Vec<CommitOutcome>>,
    /// Whether the store's next error is the power failing.
    pub(super) power_fails: bool,
    /// Until then, it does not hear that the group has evicted it.
    pub(super) deaf_until: Instant,
    pool: Pool,
    feeds: Vec<Option<Feed>>,
    tenures: Vec<u64>,
    answering: Answering,
    /// The partitions of the writes that the store has not answered.
    writes: Vec<(Ticket, usize)>,
    marks_refused: bool,
    next_poll: Option<Instant>,
    most_concurrency: usize,
    replays_out: usize,
    peaks: [usize; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Stopped,
    Crashed,
}

impl Worker {
    pub(super) fn start(outside: &mut Outside, pid: Pid, disk: Arc<Memory>) -> Self {
        outside.group.join(pid, &mut outside.rng);
        let (settings, partitions) = (outside.plan.settings.clone(), outside.plan.partitions);
        Self {
            pid,
            store: Store::open(outside, pid, disk),
            commit_answers: Pipe::new(),
            power_fails: false,
            deaf_until: outside.now,
            pool: Pool::new(pid, settings.concurrency),
            feeds: vec![None; partitions],
            tenures: vec![0; partitions],
            answering: Answering::Nothing,
            writes: Vec::new(),
            marks_refused: false,
            next_poll: Some(outside.now),
            most_concurrency: settings.concurrency,
            replays_out: 0,
            peaks: [0; 3],
            engine: Engine::new(settings, outside.now),
        }
    }

    pub(super) fn next_turn(&self) -> Option<Instant> {
        self.next_driver_turn().into_iter().chain(self.store.next_turn()).min()
    }

    /// Has the driver look at Kafka, or act on a command, no later than `at`.
    pub(super) fn wake(&mut self, at: Instant) {
        self.next_poll = Some(self.next_poll.map_or(at, |next| next.min(at)));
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
        if self.next_driver_turn().is_some_and(|at| at <= outside.now) { self.drive(outside) } else { Ok(()) }
    }

    pub(super) fn set_concurrency(&mut self, concurrency: usize) {
        self.engine.set_concurrency(concurrency);
        self.pool.concurrency = concurrency;
        self.most_concurrency = self.most_concurrency.max(concurrency);
    }

    pub(super) fn entries(&self) -> u64 {
        self.store.keeper.entries().counts.lock().totals().total()
    }

    /// Closes the store after a stop. Returns whether nothing was left undone.
    pub(super) fn close(mut self, outside: &mut Outside) -> bool {
        let settled = !self.store.failed && self.writes.is_empty() && self.pool.running() == 0;
        !self.store.failed && self.store.turn(outside).is_ok() && self.store.keeper.close().is_ok() && settled
    }

    fn next_driver_turn(&self) -> Option<Instant> {
        let times = [
            self.next_poll,
            self.pool.next_end(),
            self.store.events.next_at(),
            self.commit_answers.next_at(),
        ];
        times.into_iter().flatten().min()
    }

    fn drive(&mut self, outside: &mut Outside) -> Result<(), Exit> {
        let now = outside.now;
        self.pool.end_calls(outside).map_err(|Killed| Exit::Crashed)?;
        while let Some(event) = self.store.events.receive(now) {
            self.take_event(outside, event);
        }
        self.pool.reports.drain(..).for_each(|report| self.engine.handle_report(now, report));
        if let Some(outcomes) = self.commit_answers.receive(now) {
            self.engine.handle_committed(now, |id| outcomes[id.0]);
        }
        self.serve_group(outside);
        (0..self.feeds.len()).for_each(|partition| self.read(outside, partition));

        self.engine.poll(now);
        self.act(outside);
        self.pool.queue.extend(self.engine.poll_jobs());
        self.pool.start_calls(outside);
        self.measure(outside);
        if self.engine.has_stopped(now) {
            return Err(Exit::Stopped);
        }
        let has_work = !self.pool.reports.is_empty()
            || (0..self.feeds.len()).any(|partition| self.can_read(outside, partition));
        let times = [self.engine.poll_deadline(), has_work.then_some(now), self.group_deadline(outside)];
        self.next_poll = times.into_iter().flatten().min();
        Ok(())
    }

    fn can_read(&self, outside: &Outside, partition: usize) -> bool {
        self.feeds[partition].is_some_and(|feed| feed.has_news(&outside.logs[partition]))
            && self.engine.has_room(PartitionId(partition))
    }

    fn read(&mut self, outside: &mut Outside, partition: usize) {
        if !self.can_read(outside, partition) {
            return;
        }
        let (id, log, limit) =
            (PartitionId(partition), &outside.logs[partition], outside.rng.usize(1..=READ));
        let feed = self.feeds[partition].as_mut().expect("it can be read");
        feed.position = log.validate(feed.position, feed.leader_epoch);
        let unread = log.from(feed.position);
        for logged in unread.iter().take(limit) {
            let record = outside.records[logged.serial].0.clone();
            let entries = self.store.keeper.entries();
            let parked =
                Some(logged.offset) <= feed.parked_until && entries.state(&record.id()).unwrap().is_some();
            let read = Read { offset: logged.offset, leader_epoch: logged.leader_epoch, parked };
            self.engine.handle_record(outside.now, arrival(outside, record, false), read);
            (feed.position, feed.leader_epoch) = (logged.offset + 1, logged.leader_epoch);
        }
        feed.at_end = unread.len() < limit;
        if feed.at_end {
            (feed.position, feed.leader_epoch) = (log.end, log.leader_epoch());
            self.engine.handle_end(id, log.end);
        }
    }

    fn take_event(&mut self, outside: &mut Outside, event: StoreEvent) {
        outside.trace(format_args!("{} hears {event:?}", self.pid));
        match event {
            StoreEvent::Written { ticket, durable } => {
                self.writes.retain(|(pending, _)| *pending != ticket);
                self.engine.handle_written(ticket, durable);
            }
            StoreEvent::Marked { deaths } => {
                outside.reach(if deaths >= 3 { Rare::KillerParked } else { Rare::Isolation });
                self.engine.handle_marked(outside.now, deaths);
            }
            StoreEvent::Due { record, due, .. } => {
                self.replays_out += 1;
                self.engine.handle_due(outside.now, arrival(outside, record, true), due);
            }
            StoreEvent::Blocked(lanes) => {
                lanes
                    .into_iter()
                    .for_each(|(lane, blocked)| self.engine.handle_blocked(LaneKey(lane), blocked));
            }
            StoreEvent::Restored(tenure, restored) => {
                let partition = tenure.partition.partition() as usize;
                if let Some(feed) = &mut self.feeds[partition]
                    && self.tenures[partition] == tenure.number
                {
                    feed.parked_until = restored.parked_until;
                    self.engine.handle_restored(PartitionId(partition), restored);
                }
            }
            StoreEvent::WantsCommit => self.engine.commit_soon(),
            StoreEvent::CopyRewritten { .. } => {
                let is_whole =
                    |&partition: &usize, pid: &mut Pid| *pid == self.pid && self.is_active(partition);
                if outside.rewriters.extract_if(.., is_whole).count() > 0 {
                    outside.reach(Rare::CopyRewritten);
                }
            }
            StoreEvent::Full(Some(_)) => outside.reach(Rare::FullStore),
            StoreEvent::Failed(_) => {
                (0..self.feeds.len()).for_each(|partition| outside.note_unclean(partition));
                self.engine.handle_stop(outside.now);
            }
            _ => {}
        }
    }

    fn act(&mut self, outside: &mut Outside) {
        while let Some(action) = self.engine.poll_action() {
            outside.trace(format_args!("{} does {action:?}", self.pid));
            if let Some(request) = self.carry_out(outside, action) {
                self.store.requests.send(outside.now, request.into());
            }
        }
        if self.store.failed && self.store.events.next_at().is_none() {
            self.engine.abandon_writes();
        }
    }

    /// Returns what the action asks of the store.
    fn carry_out(&mut self, outside: &mut Outside, action: Action<Delivery>) -> Option<StoreRequest> {
        match action {
            Action::Confirmed(sent) => return Some(StoreRequest::Confirmed(sent)),
            Action::Remember(id, log, commit) => {
                return Some(StoreRequest::Remember(name(id.0), log, commit));
            }
            Action::Write { ticket, record: Delivery { record, from_store }, lane, change } => {
                self.writes.push((ticket, record.partition() as usize));
                self.replays_out -= usize::from(from_store);
                if matches!(change, EntryChange::Hold) {
                    outside.reach(Rare::Hold);
                }
                return Some(StoreRequest::Write { ticket, record, lane, change });
            }
            Action::Mark(delivery) => return Some(StoreRequest::Mark(delivery.record.id())),
            Action::Unmark(delivery) => return Some(StoreRequest::Unmark(delivery.record.id())),
            Action::Replays(id, access) => return Some(StoreRequest::Replays(name(id.0), access)),
            Action::ReplayLimit(limit) => return Some(StoreRequest::ReplayLimit(limit)),
            Action::Released(id) => {
                if self.marks_refused {
                    outside.note_unclean(id.0);
                }
                let parting = if self.engine.is_stopping() { Departure::Stopped } else { Departure::Moved };
                return Some(StoreRequest::Release(name(id.0), parting));
            }
            Action::Commit(commits) => {
                let generation = outside.group.has(self.pid).then_some(outside.group.generation);
                outside.send(self.pid, Packet::Commit { generation, commits });
            }
            Action::Recall => self.pool.recall(),
            Action::Interrupt(id) => self.pool.interrupt(id),
            Action::Abort(id) => {
                if self.pool.abort(outside, id) || self.writes.iter().any(|&(_, of)| of == id.0) {
                    outside.note_unclean(id.0);
                }
            }
            Action::Notice(Notice::CommitAbandoned(id)) => {
                outside.reach(Rare::CommitAbandoned);
                outside.note_unclean(id.0);
            }
            Action::Notice(Notice::MetadataRefused { .. }) => {
                outside.reach(Rare::MetadataRefused);
                self.marks_refused = true;
            }
            Action::Notice(Notice::LogCut { .. }) => outside.reach(Rare::LogCut),
            Action::Notice(Notice::Outage { .. }) => outside.reach(Rare::Outage),
            Action::Notice(_) => {}
        }
        None
    }

    fn measure(&mut self, outside: &mut Outside) {
        let settings = &outside.plan.settings;
        let replays = (self.most_concurrency * settings.batch / 4).max(1);
        let reads = if settings.strict { 1 + self.feeds.len() } else { 1 };
        let bytes = settings.max_buffered_bytes * 101 / 100 + (reads * READ + 2 * replays) * RECORD_WEIGHT;
        let gauges = [
            (Gauge::Calls, self.pool.running(), self.most_concurrency),
            (Gauge::BufferedBytes, self.engine.view().buffered_bytes, bytes),
            (Gauge::ReplaysOut, self.replays_out, replays),
        ];
        for ((gauge, value, bound), peak) in gauges.into_iter().zip(&mut self.peaks) {
            if value > *peak {
                *peak = value;
                outside.note(Fact::Peak { gauge, value, bound });
            }
        }
    }
}

fn arrival(outside: &Outside, record: Record, from_store: bool) -> Arrival<Delivery> {
    let produced = outside.history.records[serial(&record)];
    Arrival {
        partition: PartitionId(produced.partition),
        lane: produced.lane.map(LaneKey),
        size: record.size(),
        record: Delivery { record, from_store },
    }
}

fn name(partition: usize) -> TopicPartition {
    TopicPartition::new(TOPIC, partition as i32)
}
