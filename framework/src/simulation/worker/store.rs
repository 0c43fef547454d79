//! The store's thread: the real keeper over tables in memory, with the copy's reader.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use crate::dead_letters::copy::CopyId;
use crate::dead_letters::keeper::{
    Assignment, Keeper, Output, Reply, Request, StoreEvent, StoreRequest, Visit,
};
use crate::dead_letters::tables::Memory;
use crate::dead_letters::{Edit, Stage};
use crate::simulation::history::{Fact, Pid, Rare, Serial};
use crate::simulation::outside::{Nature, Outside, Packet, Pipe, serial};
use crate::{Error, RecordId};

pub(in crate::simulation) struct Store {
    pid: Pid,
    disk: Arc<Memory>,
    pub(super) keeper: Keeper,
    pub(super) requests: Pipe<Request>,
    /// Kafka's answers to writes.
    pub(in crate::simulation) answers: Pipe<Request>,
    pub(super) events: Pipe<StoreEvent>,
    pub(super) failed: bool,
    timeout: Option<Instant>,
    reads: Pipe<(Assignment, i64)>,
    /// When the check that is under way looks at the copy.
    check: Option<Instant>,
    /// The copy that it knows. Answers about another are dropped.
    pub(in crate::simulation) copy: CopyId,
    /// Records that the engine has asked to store, and that no synced disk has had yet.
    parking: Vec<(Serial, RecordId)>,
    discards: (Sender<Serial>, Receiver<Serial>),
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
            check: None,
            copy: outside.copies[0].id(),
            parking: Vec::new(),
            discards: mpsc::channel(),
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
        let times =
            [self.timeout, self.requests.next_at(), self.answers.next_at(), self.reads.next_at(), self.check];
        times.into_iter().flatten().min().filter(|_| !self.failed)
    }

    pub(super) fn turn(&mut self, outside: &mut Outside) -> Result<(), Error> {
        self.check_copy(outside);
        self.read_copy(outside);
        while let Some(request) =
            self.requests.receive(outside.now).or_else(|| self.answers.receive(outside.now))
        {
            if let (Request::Session(StoreRequest::Write { record, .. }), None) =
                (&request, &outside.plan.rules.copy)
            {
                self.parking.push((serial(record), record.id()));
            }
            self.keeper.handle(request);
        }
        let polled = self.keeper.poll(outside.clock());
        self.observe(outside);
        polled?;

        while let Some(output) = self.keeper.poll_output() {
            match output {
                Output::Event(event) => self.events.send(outside.after(0..20), event),
                Output::Produce(records) => {
                    outside.send(self.pid, Packet::Append(self.copy.clone(), records))
                }
                Output::Check(_) => self.check = Some(outside.after_latency()),
                Output::Read(tenure, from) => self.reads.send(outside.after_latency(), (tenure, from)),
                Output::Reply(Reply(reply), result) => reply(result),
            }
        }
        self.timeout = self.keeper.poll_timeout(outside.clock()).map(|timeout| outside.now + timeout);
        Ok(())
    }

    /// An operator replays or discards the entries of these records. In the calm, only exhausted ones.
    pub(in crate::simulation) fn repair(
        &mut self,
        outside: &Outside,
        wanted: impl Fn(Nature) -> Option<Repair>,
    ) {
        if self.keeper.ledger.tally.lock().total() == 0 {
            return;
        }
        let repairs =
            outside.records.iter().filter_map(|(record, nature)| Some((record.clone(), wanted(*nature)?)));
        let (repairs, calm, discards) = (repairs.collect::<Vec<_>>(), outside.calm, self.discards.0.clone());
        let visit = Visit(Box::new(move |keeper, now| {
            for (record, repair) in repairs {
                let id = record.id();
                let Some(state) = keeper.ledger.entries.state(&id)? else { continue };
                if keeper.is_out(&id) || !keeper.may_change(&id, &state) {
                    continue;
                }
                match repair {
                    _ if calm && state.stage() != Stage::Exhausted => {}
                    Repair::Replay => keeper.edit(Edit::update(&id, &state, |it| it.schedule(now.millis)))?,
                    Repair::Discard => {
                        let _ = discards.send(serial(&record));
                        keeper.remove(now, &id, &state)?;
                    }
                }
            }
            Ok(Reply(Box::new(drop)))
        }));
        self.requests.send(outside.now, Request::Visit(visit));
    }

    fn check_copy(&mut self, outside: &Outside) {
        if self.check.take_if(|at| *at <= outside.now).is_none() {
            return;
        }
        let rules = outside.plan.rules.copy.clone().expect("only a copy is checked");
        if rules.id == self.copy {
            return self
                .keeper
                .handle(Request::SameCopy { missing: BTreeSet::new(), offsets: rules.id.offsets });
        }
        self.copy = rules.id.clone();
        self.answers = Pipe::new();
        self.reads = Pipe::new();
        self.keeper.handle(Request::NewCopy(rules));
    }

    fn read_copy(&mut self, outside: &mut Outside) {
        while let Some((tenure, from)) = self.reads.receive(outside.now) {
            let copy = &outside.copies[tenure.partition.partition() as usize];
            let (page, next) = copy.read(from, outside.rng.usize(1..100));
            self.keeper.handle(Request::Page(tenure.clone(), page));
            if next == copy.end {
                self.keeper.handle(Request::ReadEnd(tenure, next.max(from)));
            } else {
                self.reads.send(outside.after_latency(), (tenure, next));
            }
        }
    }

    /// Looks at the disk, and takes no word of the keeper's.
    fn observe(&mut self, outside: &mut Outside) {
        for record in self.discards.1.try_iter() {
            outside.note(Fact::Discarded(record));
            outside.reach(Rare::Discard);
        }
        if self.disk.is_synced() {
            self.note_parked(outside);
        }
    }

    fn note_parked(&mut self, outside: &mut Outside) {
        let entries = &self.keeper.ledger.entries;
        let stored = self.parking.extract_if(.., |(_, id)| entries.state(id).unwrap().is_some());
        stored.for_each(|(record, _)| outside.note(Fact::Parked(record)));
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::simulation) enum Repair {
    Replay,
    Discard,
}
