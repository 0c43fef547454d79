//! The copy, or the partition, goes away under the keeper.

use super::*;
use crate::dead_letters::copy::CopyOffsets;

impl Owner {
    fn with_entry(copy: &mut CopyLog) -> Self {
        let mut owner = Self::restored(7, copy);
        owner.park(record());
        owner.settle(copy);
        owner
    }

    /// Lets the time pass after which the copy is checked again, and keeps the lease.
    pub(super) fn wait_for_a_check(&mut self) {
        self.now.instant += Duration::from_secs(3);
        self.keeper.handle(StoreRequest::Confirmed(self.now.instant + Duration::from_secs(1)));
    }

    fn acknowledgements(&self) -> Vec<bool> {
        let durable = |event: &StoreEvent| match event {
            StoreEvent::Written { durable, .. } => Some(*durable),
            _ => None,
        };
        self.events.iter().filter_map(durable).collect()
    }
}

#[test]
fn entries_leave_the_disk_only_if_the_copy_is_still_the_same() {
    for is_deleted in [false, true] {
        let copy = &mut CopyLog::default();
        let mut owner = Owner::with_entry(copy);
        if is_deleted {
            copy.delete();
        }
        owner.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
        owner.settle(copy);
        assert_eq!(owner.has_entry(&record()), is_deleted);
        let is_warned =
            owner.events.iter().any(|event| matches!(event, StoreEvent::CopyRewritten { left_out: 1 }));
        assert_eq!(is_warned, is_deleted);
    }
}

#[test]
fn a_check_that_began_before_the_release_allows_no_purge() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_entry(copy);
    owner.wait_for_a_check();
    owner.keeper.poll(owner.now).unwrap();
    assert!(matches!(owner.keeper.poll_output(), Some(Output::Copy(CopyRequest::Check(_)))));

    copy.delete();
    owner.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
    owner.keeper.poll(owner.now).unwrap();
    owner.keeper.hear(CopyAnswer::SameCopy { missing: BTreeSet::new(), offsets: CopyOffsets::default() });
    owner.settle(copy);
    assert!(owner.has_entry(&record()));
}

#[test]
fn a_parking_that_the_deletion_cut_short_counts_only_once_the_new_copy_has_it() {
    for moves in [false, true] {
        let copy = &mut CopyLog::default();
        let mut owner = Owner::restored(7, copy);
        owner.park(record());
        owner.next_write(copy).unwrap();
        copy.delete();
        owner.wait_for_a_check();
        let fence = owner.next_write(copy).unwrap();
        assert!(owner.acknowledgements().is_empty());

        if moves {
            owner.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
        }
        owner.keeper.hear(CopyAnswer::Produced(land(&fence, copy)));
        owner.settle(copy);
        assert_eq!(owner.acknowledgements(), [!moves]);
        assert_eq!(Owner::restored(8, copy).has_entry(&record()), !moves);
    }
}

#[test]
fn a_tombstone_that_was_meant_for_the_old_copy_removes_nothing_from_the_new_one() {
    let copy = &mut CopyLog::default();
    (0..5).for_each(|_| drop(Owner::restored(7, copy)));
    let mut owner = Owner::with_entry(copy);
    let late = CopyRecord::Entry { id: record().id(), epoch: copy.fence - 1, entry: None };
    copy.delete();
    owner.wait_for_a_check();
    owner.settle(copy);
    copy.append(&late);
    assert!(Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn an_orphan_is_in_scope_until_its_partition_exists_again() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_entry(copy);
    owner.missing.insert(partition());
    owner.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
    owner.settle(copy);
    assert!(owner.has_entry(&record()) && owner.keeper.scope().covers(&partition()));

    owner.missing.clear();
    owner.wait_for_a_check();
    owner.settle(copy);
    assert!(!owner.has_entry(&record()) && !owner.keeper.scope().covers(&partition()));
}

#[test]
fn a_drainer_writes_no_fence_for_a_partition_that_exists() {
    for exists in [false, true] {
        let copy = &mut CopyLog::default();
        Owner::with_entry(copy);
        let fence = copy.fence;
        let mut drainer = Owner::open(Arc::default(), Rules { consuming: false, ..rules() });
        drainer.missing.insert(partition());
        drainer.assign(i64::MAX, 0);
        drainer.settle(copy);
        if exists {
            drainer.missing.clear();
        }
        drainer.now.instant += Duration::from_secs(1);
        drainer.settle(copy);
        assert_eq!((copy.fence > fence, drainer.has_entry(&record())), (!exists, !exists));
    }
}

#[test]
fn a_start_keeps_the_entries_if_the_copy_has_lost_records_at_either_end() {
    let offsets = |first, end| CopyOffsets { firsts: [(0, first)].into(), ends: [(0, end)].into() };
    for (found, is_kept) in
        [(offsets(0, 9), false), (offsets(0, 12), false), (offsets(0, 8), true), (offsets(1, 12), true)]
    {
        let copy = &mut CopyLog::default();
        let mut owner = Owner::with_entry(copy);
        owner.keeper.hear(CopyAnswer::SameCopy { missing: BTreeSet::new(), offsets: offsets(0, 9) });
        owner.settle(copy);

        let mut rules = rules();
        rules.copy.as_mut().unwrap().id.offsets = found.clone();
        let mut restarted = Owner::open(owner.disk, rules);
        restarted.keeper.poll(restarted.now).unwrap();
        restarted.keeper.hear(CopyAnswer::SameCopy { missing: BTreeSet::new(), offsets: found });
        restarted.keeper.poll(restarted.now).unwrap();
        assert_eq!(restarted.has_entry(&record()), is_kept);
    }
}

#[test]
fn a_fence_that_was_meant_for_the_old_copy_outranks_no_later_owner() {
    let copy = &mut CopyLog::default();
    (0..5).for_each(|_| drop(Owner::restored(7, copy)));
    let late = Owner::assigned(7).next_write(copy).unwrap();
    copy.delete();

    let mut rules = rules();
    rules.copy.as_mut().unwrap().id = copy.id();
    let mut present = Owner::open(Arc::default(), rules);
    present.now.millis += 1000;
    present.assign(7, 1);
    present.settle(copy);
    land(&late, copy);
    present.park(record());
    present.settle(copy);
    assert!(Owner::restored(8, copy).has_entry(&record()));
}

#[test]
fn a_purge_goes_on_past_one_round_of_entries() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    let records: Vec<_> = (0..=ledger::CHORE_SIZE)
        .map(|offset| Record::builder("orders").offset(offset as i64).build())
        .collect();
    records.iter().for_each(|record| owner.park(record.clone()));
    owner.settle(copy);
    owner.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
    owner.settle(copy);
    assert!(!records.iter().any(|record| owner.has_entry(record)));
}

#[test]
fn a_new_copy_gets_large_entries_a_few_mebibytes_at_a_time() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    (0..200)
        .for_each(|offset| owner.park(Record::builder("orders").offset(offset).value([0; 50_000]).build()));
    owner.settle(copy);
    copy.delete();
    owner.wait_for_a_check();
    let mut writes = Vec::new();
    while let Some(records) = owner.next_write(copy) {
        writes.push(records.len());
        owner.keeper.hear(CopyAnswer::Produced(land(&records, copy)));
    }
    assert!(writes.iter().sum::<usize>() >= 200 && writes.iter().all(|&records| records < 100), "{writes:?}");
}
