//! Crossing writes and crashes, in orders that the simulation seldom or never draws.

mod backlogs;
mod bookmarks;
mod checks;
mod repairs;

use std::collections::BTreeSet;
use std::time::Instant;

use super::*;
use crate::Record;
use crate::dead_letters::Stage;
use crate::dead_letters::copy::{Compaction, CopyAnswer, CopyRecord, CopyRequest, CopyRules};
use crate::dead_letters::tables::Memory;
use crate::engine::{EntryChange, Errors, LaneKey, ReplayAccess, Ticket};
use crate::simulation::CopyLog;

const MAX_MESSAGE_BYTES: u64 = 64 << 10;
const DAY: Duration = Duration::from_hours(24);

/// A worker with a lease that never ends.
struct Owner {
    keeper: Keeper,
    disk: Arc<Memory>,
    now: Now,
    events: Vec<StoreEvent>,
    /// The partitions that checks find not to exist.
    missing: BTreeSet<TopicPartition>,
    /// How many entries it has read from the copy, tombstones apart.
    entries_read: usize,
}

impl Owner {
    fn open(disk: Arc<Memory>, rules: Rules) -> Self {
        let mut keeper = Keeper::open(disk.clone(), rules).unwrap();
        let now = Now { instant: Instant::now(), millis: 0 };
        keeper.handle(StoreRequest::Confirmed(now.instant + Duration::from_secs(1)));
        Self { keeper, disk, now, events: Vec::new(), missing: BTreeSet::new(), entries_read: 0 }
    }

    /// Has an empty disk, and is assigned the partition at the commit `start`.
    fn assigned(start: i64) -> Self {
        let mut owner = Self::open(Arc::default(), rules());
        owner.assign(start, 1);
        owner
    }

    fn assign(&mut self, start: i64, number: u64) {
        let assignment = Assignment { partition: partition(), number };
        self.keeper.handle(StoreRequest::Assign { assignment, start: Some(start), log: LogId(1) });
    }

    fn restored(start: i64, copy: &mut CopyLog) -> Self {
        let mut owner = Self::assigned(start);
        owner.settle(copy);
        owner
    }

    /// Works up to its next write, if it has one, and returns that unsent. Reservations land on the way.
    fn next_write(&mut self, copy: &mut CopyLog) -> Option<Vec<CopyRecord>> {
        for _ in 0..20 {
            self.keeper.poll(self.now).unwrap();
            while let Some(output) = self.keeper.poll_output() {
                match output {
                    Output::Copy(CopyRequest::Produce(records))
                        if records.iter().all(CopyRecord::is_reservation) =>
                    {
                        self.keeper.hear(CopyAnswer::Produced(land(&records, copy)));
                    }
                    Output::Copy(CopyRequest::Produce(records)) => return Some(records),
                    Output::Copy(CopyRequest::Read(assignment, from)) => {
                        let (mut page, _) = copy.read(from, usize::MAX);
                        page.retain(|record| *record.source() == assignment.partition);
                        let is_entry =
                            |record: &&CopyRecord| matches!(record, CopyRecord::Entry { entry: Some(_), .. });
                        self.entries_read += page.iter().filter(is_entry).count();
                        self.keeper.hear(CopyAnswer::Page(assignment.clone(), page));
                        self.keeper.hear(CopyAnswer::ReadEnd(assignment, copy.end.max(from)));
                    }
                    Output::Copy(CopyRequest::Check(_)) => {
                        let known = self.keeper.rules.copy.as_mut().unwrap();
                        let answer = if known.id == copy.id() {
                            CopyAnswer::SameCopy { missing: self.missing.clone(), offsets: copy.id().offsets }
                        } else {
                            known.id = copy.id();
                            CopyAnswer::NewCopy(known.clone())
                        };
                        self.keeper.hear(answer);
                    }
                    Output::Event(event) => self.events.push(event),
                    Output::Answer(answer, durable) => answer.send(durable),
                }
            }
        }
        None
    }

    fn settle(&mut self, copy: &mut CopyLog) {
        while let Some(records) = self.next_write(copy) {
            self.keeper.hear(CopyAnswer::Produced(land(&records, copy)));
        }
    }

    fn park(&mut self, record: Record) {
        self.write(record, None, EntryChange::Hold);
    }

    fn write(&mut self, record: Record, lane: Option<LaneKey>, change: EntryChange) {
        self.keeper.handle(StoreRequest::Write {
            ticket: Ticket::for_tests(),
            record,
            lane,
            tenant: None,
            change,
        });
    }

    /// Has the keeper hand out an entry that is due, and no more after that.
    fn take_out(&mut self, copy: &mut CopyLog) {
        self.keeper.handle(StoreRequest::Replays(partition(), ReplayAccess::Owned));
        self.keeper.handle(StoreRequest::ReplayLimit(1));
        self.settle(copy);
        assert!(self.events.iter().any(|event| matches!(event, StoreEvent::Due { .. })));
        self.keeper.handle(StoreRequest::ReplayLimit(0));
    }

    fn has_entry(&self, record: &Record) -> bool {
        let (entries, id) = (self.keeper.entries(), record.id());
        !entries.is_shelved(id.source()) && entries.state(&id).unwrap().is_some()
    }
}

pub(in crate::dead_letters) fn rules() -> Rules {
    let lease = Duration::from_secs(1);
    let compaction = Compaction { tombstones_last: DAY, segment_age: Duration::from_mins(1), max_lag: None };
    Rules {
        group: "billing".into(),
        strict: true,
        max_bytes: u64::MAX,
        max_replay_bytes: u64::MAX,
        suspects: 1,
        webhook: false,
        consuming: true,
        copy: Some(CopyRules {
            id: CopyLog::default().id(),
            lease,
            max_message_bytes: MAX_MESSAGE_BYTES,
            compaction,
        }),
    }
}

fn partition() -> TopicPartition {
    record().id().source().clone()
}

fn record() -> Record {
    Record::builder("orders").offset(7).build()
}

fn at(offset: i64) -> Record {
    Record::builder("orders").offset(offset).build()
}

fn land(records: &[CopyRecord], copy: &mut CopyLog) -> Vec<i64> {
    records.iter().map(|record| copy.append(record)).collect()
}

fn park_behind_the_next_fence(copy: &mut CopyLog) {
    let mut frozen = Owner::restored(7, copy);
    frozen.park(record());
    let late = frozen.next_write(copy).unwrap();
    Owner::restored(7, copy);
    land(&late, copy);
}

#[test]
fn a_parking_that_lands_behind_the_next_fence_does_not_count() {
    let copy = &mut CopyLog::default();
    park_behind_the_next_fence(copy);
    assert!(!Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn a_parking_that_lands_in_time_and_again_late_survives_compaction() {
    let copy = &mut CopyLog::default();
    let mut frozen = Owner::restored(7, copy);
    // A held entry with nothing before it would be rewritten anyway.
    let errors = Errors { first: "no".into(), last: "no".into() };
    frozen.write(record(), None, EntryChange::Park { stored: false, calls: 1, errors, delay: None });
    let parking = frozen.next_write(copy).unwrap();
    land(&parking, copy);
    // The successor finds the entry, and commits past its record without a call.
    assert!(Owner::restored(7, copy).has_entry(&record()));
    land(&parking, copy);
    copy.compact(copy.end, false);
    assert!(Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn a_late_tombstone_for_a_parking_that_once_did_not_count_removes_no_entry() {
    let copy = &mut CopyLog::default();
    park_behind_the_next_fence(copy);

    let mut tidy = Owner::assigned(7);
    let fence = tidy.next_write(copy).unwrap();
    tidy.keeper.hear(CopyAnswer::Produced(land(&fence, copy)));
    let tombstone = tidy.next_write(copy).unwrap();
    // The fence that made the parking late is compacted away.
    copy.compact(copy.end, false);
    assert!(Owner::restored(7, copy).has_entry(&record()));
    land(&tombstone, copy);
    assert!(Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn a_fence_waits_for_a_commit_that_was_sent_after_its_epoch_was_reserved() {
    let (copy, mut owner) = (&mut CopyLog::default(), Owner::assigned(7));
    owner.keeper.handle(StoreRequest::Confirmed(owner.now.instant));
    assert_eq!((owner.next_write(copy), copy.end), (None, 1));
    owner.keeper.handle(StoreRequest::Confirmed(owner.now.instant + Duration::from_millis(1)));
    assert!(owner.next_write(copy).is_some());
}

#[test]
fn a_full_store_takes_a_record_only_while_its_replays_wait_for_it() {
    let copy = &mut CopyLog::default();
    let mut crashed = Owner::restored(0, copy);
    crashed.park(record());
    crashed.settle(copy);

    let mut owner = Owner::restored(0, copy);
    owner.keeper.rules.max_bytes = 1;
    let [later, earlier] = [8, 6].map(|offset| Record::builder("orders").offset(offset).build());
    owner.park(later.clone());
    owner.park(earlier.clone());
    owner.settle(copy);
    assert!(owner.has_entry(&earlier) && !owner.has_entry(&later));

    let caught_up = Record::builder("orders").offset(5).build();
    owner.keeper.handle(StoreRequest::Replays(partition(), ReplayAccess::Owned));
    owner.park(caught_up.clone());
    owner.settle(copy);
    assert!(!owner.has_entry(&caught_up));
}

#[test]
fn a_lane_is_blocked_before_its_parking_is_acknowledged() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    owner.events.clear();
    owner.write(record(), Some(LaneKey(1)), EntryChange::Hold);
    owner.settle(copy);
    let [StoreEvent::Blocked(lanes), StoreEvent::Written { durable: true, .. }] = &owner.events[..] else {
        panic!("{:?}", owner.events)
    };
    assert_eq!(lanes, &[(1, true)]);
}

#[test]
fn no_power_cut_leaves_the_first_entry_of_a_lane_held() {
    for batches in 0..3 {
        let Owner { mut keeper, disk, now, .. } =
            Owner::open(Arc::default(), Rules { copy: None, ..rules() });
        let assignment = Assignment { partition: partition(), number: 1 };
        keeper.assign(assignment, None, LogId(1)).unwrap();
        keeper.ledger.sync().unwrap();
        let (ticket, lane) = (Ticket::for_tests(), Some(LaneKey(1)));
        keeper
            .write(
                now,
                EntryWrite { ticket, record: record(), lane, tenant: None, change: EntryChange::Hold },
            )
            .unwrap();
        disk.crash(batches);
        let stage = keeper.ledger.entries.state(&record().id()).unwrap().map(|state| state.stage());
        assert_eq!(stage, (batches > 0).then_some(Stage::Waiting));
    }
}

#[test]
fn late_fences_never_outrank_the_present_owner() {
    let copy = &mut CopyLog::default();
    let low = Owner::assigned(7).next_write(copy).unwrap();
    (0..3).for_each(|_| drop(Owner::restored(7, copy)));
    let high = Owner::assigned(7).next_write(copy).unwrap();
    land(&low, copy);
    copy.compact(copy.end, false);

    let mut present = Owner::restored(7, copy);
    land(&high, copy);
    present.park(record());
    present.settle(copy);
    assert!(Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn a_late_fence_from_a_clock_that_runs_ahead_outranks_no_later_owner() {
    let copy = &mut CopyLog::default();
    let mut ahead = Owner::assigned(7);
    ahead.now.millis += 60_000;
    let late = ahead.next_write(copy).unwrap();
    assert!(matches!(late[0], CopyRecord::Fence { .. }));

    let mut present = Owner::restored(7, copy);
    land(&late, copy);
    present.park(record());
    present.settle(copy);
    assert!(Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn nothing_is_written_to_the_copy_without_a_lease() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(7, copy);
    owner.now.instant += Duration::from_secs(2);
    owner.park(record());
    assert_eq!(owner.next_write(copy), None);
    owner.keeper.handle(StoreRequest::Confirmed(owner.now.instant));
    assert!(owner.next_write(copy).is_some());
}

#[test]
fn a_late_update_from_an_earlier_owner_brings_back_no_entry_that_has_succeeded() {
    let copy = &mut CopyLog::default();
    let parking = |stored, calls| {
        let errors = Errors { first: "no".into(), last: "no".into() };
        EntryChange::Park { stored, calls, errors, delay: Some(Duration::ZERO) }
    };
    let mut frozen = Owner::restored(7, copy);
    frozen.write(record(), None, parking(false, 1));
    frozen.take_out(copy);
    frozen.write(record(), None, parking(true, 2));
    let late = frozen.next_write(copy).unwrap();

    let mut successor = Owner::restored(8, copy);
    successor.take_out(copy);
    successor.write(record(), None, EntryChange::Remove);
    successor.settle(copy);
    land(&late, copy);
    assert!(!Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn partitions_take_turns_when_there_is_room_for_one_replay() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::open(Arc::default(), Rules { consuming: false, copy: None, ..rules() });
    for partition in [0, 1] {
        let assignment = Assignment { partition: TopicPartition::new("orders", partition), number: 1 };
        owner.keeper.handle(StoreRequest::Assign { assignment, start: None, log: LogId(1) });
    }
    for (partition, offset) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let errors = Errors { first: "no".into(), last: "no".into() };
        let parking = EntryChange::Park { stored: false, calls: 1, errors, delay: Some(Duration::ZERO) };
        owner.write(Record::builder("orders").partition(partition).offset(offset).build(), None, parking);
    }
    owner.keeper.handle(StoreRequest::ReplayLimit(1));
    for partition in [0, 1, 0, 1] {
        owner.settle(copy);
        let due = owner.events.drain(..).find_map(|event| match event {
            StoreEvent::Due { record, .. } => Some(record),
            _ => None,
        });
        let record = due.unwrap();
        assert_eq!(record.partition(), partition);
        owner.write(record, None, EntryChange::Remove);
    }
}
