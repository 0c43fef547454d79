//! The store's thread: the real keeper over tables in memory, with the copy's reader and the notifier.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::notifier::Notifier;
use crate::dead_letters::Stage;
use crate::dead_letters::copy::{CopyAnswer, CopyId, CopyRequest};
use crate::dead_letters::keeper::{
    Assignment, Command, Keeper, Output, ReplayPlan, Request, StoreEvent, StoreRequest, Targets,
};
use crate::dead_letters::repair::{Change, Outcome};
use crate::dead_letters::tables::Memory;
use crate::simulation::history::{Fact, Pid, Rare, Serial};
use crate::simulation::outside::{Nature, Outside, Packet, Pipe, serial};
use crate::{Error, RecordId, TopicPartition};

pub(in crate::simulation) struct Store {
    pid: Pid,
    disk: Arc<Memory>,
    pub(super) keeper: Keeper,
    pub(super) requests: Pipe<Request>,
    /// Kafka's answers to writes.
    pub(in crate::simulation) answers: Pipe<CopyAnswer>,
    pub(super) events: Pipe<StoreEvent>,
    pub(super) failed: bool,
    timeout: Option<Instant>,
    reads: Pipe<(Assignment, i64)>,
    /// The assignments whose first read has been asked for.
    has_read: BTreeSet<(TopicPartition, u64)>,
    /// When the check that is under way looks at the copy.
    check: Option<Instant>,
    /// The copy that it knows. Answers about another are dropped.
    pub(in crate::simulation) copy: CopyId,
    /// Records that the session has asked to store, and that no synced disk has had yet.
    parking: Vec<(Serial, RecordId)>,
    /// Records whose entries an operator has asked to discard, and that the keeper has not discarded yet.
    discarding: BTreeSet<(Serial, RecordId)>,
    notifier: Notifier,
    /// How many events that tell of exhausted entries are on their way to the session.
    pub(super) unheard_notices: usize,
}

impl Store {
    pub(super) fn open(outside: &mut Outside, pid: Pid, disk: Arc<Memory>) -> Self {
        let mut store = Self {
            pid,
            keeper: Keeper::open(disk.clone(), outside.plan.rules.clone()).expect("the disk is sound"),
            disk,
            requests: Pipe::new(),
            answers: Pipe::new(),
            events: Pipe::new(),
            failed: false,
            timeout: Some(outside.now),
            reads: Pipe::new(),
            has_read: BTreeSet::new(),
            check: None,
            copy: outside.copies[0].id(),
            parking: Vec::new(),
            discarding: BTreeSet::new(),
            notifier: Notifier::new(),
            unheard_notices: 0,
        };
        // An entry may have survived a crash without having been synced.
        if outside.plan.rules.copy.is_none() {
            store.parking.extend(outside.records.iter().map(|(record, _)| (serial(record), record.id())));
            store.note_parked(outside);
            store.parking.clear();
        }
        store
    }

    pub(super) fn next_turn(&self) -> Option<Instant> {
        let times = [
            self.timeout,
            self.requests.next_at(),
            self.answers.next_at(),
            self.reads.next_at(),
            self.check,
            self.notifier.next_turn(),
        ];
        times.into_iter().flatten().min().filter(|_| !self.failed)
    }

    pub(super) fn turn(&mut self, outside: &mut Outside) -> Result<(), Error> {
        self.check_copy(outside);
        self.read_copy(outside);
        while let Some(request) = self.requests.receive(outside.now) {
            if let (Request::Session(StoreRequest::Write { record, .. }), None) =
                (&request, &outside.plan.rules.copy)
            {
                self.parking.push((serial(record), record.id()));
            }
            self.keeper.handle(request);
        }
        while let Some(answer) = self.answers.receive(outside.now) {
            self.keeper.hear(answer);
        }
        let polled = self.keeper.poll(outside.clock(self.pid));
        self.observe(outside);
        polled?;

        while let Some(output) = self.keeper.poll_output() {
            match output {
                Output::Event(event) => {
                    self.unheard_notices += usize::from(matches!(event, StoreEvent::Exhausted(_)));
                    self.events.send(outside.after(0..20), event);
                }
                Output::Copy(CopyRequest::Produce(records)) => {
                    outside.send(self.pid, Packet::Append(self.copy.clone(), records))
                }
                Output::Copy(CopyRequest::Check(_)) => self.check = Some(outside.after_latency()),
                Output::Copy(CopyRequest::Read(assignment, from)) => {
                    if self.has_read.insert((assignment.partition.clone(), assignment.number)) && from > 0 {
                        outside.reach(Rare::RestoreResumed);
                    }
                    self.reads.send(outside.after_latency(), (assignment, from))
                }
                Output::Answer(answer, durable) => answer.send(durable),
            }
        }
        self.notifier.turn(outside, &mut self.keeper);
        self.timeout = self.keeper.poll_timeout(outside.clock(self.pid)).map(|timeout| outside.now + timeout);
        Ok(())
    }

    pub(super) fn entries(&self) -> u64 {
        let counts = self.keeper.entries().counts.lock().totals();
        counts.total() + counts.deferred
    }

    pub(super) fn wake_notifier(&mut self, now: Instant) {
        self.notifier.has_news = true;
        self.timeout = Some(now);
    }

    /// An operator replays or discards the entries of these records. In the calm, only exhausted ones.
    pub(in crate::simulation) fn repair(
        &mut self,
        outside: &mut Outside,
        wanted: impl Fn(Nature) -> Option<Repair>,
    ) {
        if self.failed || self.entries() == 0 {
            return;
        }
        if self.unheard_notices == 0 {
            self.notifier.assert_all_told(outside, self.keeper.entries());
        }
        let targets = |repair| {
            let records = outside.records.iter().filter(|(_, nature)| wanted(*nature) == Some(repair));
            let changes = records.map(|(record, _)| Change::new(record.id(), Outcome::Running, 0)).collect();
            Targets { changes, stage: outside.calm.then_some(Stage::Exhausted) }
        };
        let (replays, mut discards) = (targets(Repair::Replay), targets(Repair::Discard));
        // As `pawl dlq discard` does, so that no held record is released only to be discarded.
        discards.changes.reverse();
        self.discarding
            .extend(discards.changes.iter().map(|change| (outside.serial_of(&change.id), change.id.clone())));
        // The answers are not read, since a crash can leave a change made and unanswered.
        let discard = Command::Discard(discards, oneshot::channel().0);
        let replay = Command::Replay(replays, ReplayPlan::default(), oneshot::channel().0);
        for command in [discard, replay] {
            self.requests.send(outside.now, Request::Command(command));
        }
    }

    fn check_copy(&mut self, outside: &Outside) {
        if self.check.is_none_or(|at| at > outside.now) {
            return;
        }
        self.check = None;
        let rules = outside.plan.rules.copy.clone().expect("only a copy is checked");
        if rules.id == self.copy {
            return self
                .keeper
                .hear(CopyAnswer::SameCopy { missing: BTreeSet::new(), offsets: rules.id.offsets });
        }
        self.copy = rules.id.clone();
        self.answers = Pipe::new();
        self.reads = Pipe::new();
        self.keeper.hear(CopyAnswer::NewCopy(rules));
    }

    fn read_copy(&mut self, outside: &mut Outside) {
        while let Some((assignment, from)) = self.reads.receive(outside.now) {
            let copy = &outside.copies[assignment.partition.partition() as usize];
            let (page, next) = copy.read(from, outside.rng.usize(1..100));
            self.keeper.hear(CopyAnswer::Page(assignment.clone(), page));
            if next == copy.end {
                self.keeper.hear(CopyAnswer::ReadEnd(assignment, next.max(from)));
            } else {
                self.reads.send(outside.after_latency(), (assignment, next));
            }
        }
    }

    /// Notes the discards, and the parkings that a synced disk has. It trusts no acknowledgement.
    fn observe(&mut self, outside: &mut Outside) {
        for (record, _) in self.discarding.extract_if(.., |(_, id)| self.keeper.entries().was_discarded(id)) {
            outside.note(Fact::Discarded(record));
            outside.reach(Rare::Discard);
        }
        if self.disk.is_synced() {
            self.note_parked(outside);
        }
    }

    fn note_parked(&mut self, outside: &mut Outside) {
        let entries = self.keeper.entries();
        self.parking.retain(|(record, id)| {
            let state = entries.state(id).unwrap();
            state.inspect(|state| outside.note_stored(*record, state)).is_none()
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Repair {
    Replay,
    Discard,
}
