//! A restore reads only what the disk lacks, and reads everything whenever that is in doubt.

use super::*;

const ENTRIES: i64 = 50;

impl Owner {
    fn with_entries(copy: &mut CopyLog) -> Self {
        let mut owner = Self::restored(0, copy);
        for offset in 0..ENTRIES {
            let errors = Errors { first: "no".into(), last: "no".into() };
            owner.write(
                at(offset),
                None,
                EntryChange::Park { stored: false, calls: 1, errors, delay: Some(DAY) },
            );
        }
        owner.settle(copy);
        owner
    }

    /// Is killed, and starts again on what its disk has synced.
    fn after_a_kill(self, copy: &mut CopyLog) -> Self {
        self.disk.crash(0);
        let mut owner = Self::open(self.disk, rules());
        owner.now.millis = self.now.millis;
        owner.assign(100, 1);
        owner.settle(copy);
        owner
    }

    fn offsets(&self) -> Vec<i64> {
        (0..100).filter(|&offset| self.has_entry(&at(offset))).collect()
    }

    fn counted(&self) -> u64 {
        self.keeper.entries().counts.lock().totals().total()
    }

    fn move_away(&mut self, copy: &mut CopyLog) {
        self.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
        self.settle(copy);
    }
}

#[test]
fn a_restart_on_the_same_disk_reads_no_entry() {
    let copy = &mut CopyLog::default();
    let owner = Owner::with_entries(copy).after_a_kill(copy);
    assert_eq!((owner.entries_read, owner.offsets().len()), (0, ENTRIES as usize));
}

#[test]
fn a_kill_during_a_write_leaves_the_disk_at_its_bookmark() {
    for arrives in [false, true] {
        let copy = &mut CopyLog::default();
        let mut owner = Owner::with_entries(copy);
        owner.park(at(70));
        owner.write(at(0), None, EntryChange::Remove);
        let write = owner.next_write(copy).unwrap();
        if arrives {
            land(&write, copy);
        }
        let owner = owner.after_a_kill(copy);
        assert_eq!(
            (owner.entries_read, owner.offsets()),
            (arrives.into(), Owner::restored(100, copy).offsets())
        );
    }
}

#[test]
fn a_partition_that_comes_back_reads_only_what_the_other_owner_changed() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_entries(copy);
    owner.move_away(copy);
    assert_eq!(owner.counted(), 0);

    let mut other = Owner::restored(100, copy);
    other.write(at(3), None, EntryChange::Remove);
    other.park(at(70));
    other.settle(copy);
    copy.compact(copy.end, false);

    owner.assign(100, 2);
    owner.settle(copy);
    assert_eq!((owner.entries_read, owner.offsets(), owner.counted()), (1, other.offsets(), ENTRIES as u64));
}

#[test]
fn a_partition_that_stays_away_leaves_the_disk() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_entries(copy);
    owner.move_away(copy);
    let is_on_disk = |owner: &Owner| owner.keeper.entries().state(&at(0).id()).unwrap().is_some();
    assert!(is_on_disk(&owner));
    owner.now.instant += Duration::from_mins(5);
    owner.settle(copy);
    assert!(!is_on_disk(&owner));
}

#[test]
fn a_command_on_a_stopped_store_sees_no_entry_that_has_moved_away() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_entries(copy);
    owner.move_away(copy);
    assert!(owner.stop().keeper.entries().state(&at(0).id()).unwrap().is_none());
}

#[test]
fn a_bookmark_that_may_have_outlived_a_tombstone_is_not_used() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_entries(copy);
    let mut other = Owner::restored(100, copy);
    other.write(at(3), None, EntryChange::Remove);
    other.settle(copy);
    copy.compact(copy.end, true);
    owner.now.millis += DAY.as_millis() as i64;
    assert_eq!(owner.after_a_kill(copy).offsets(), other.offsets());
}

#[test]
fn a_parking_that_landed_late_is_not_kept_by_the_disk_that_wrote_it() {
    let copy = &mut CopyLog::default();
    let mut frozen = Owner::with_entries(copy);
    frozen.park(at(70));
    let late = frozen.next_write(copy).unwrap();
    Owner::restored(70, copy);
    frozen.keeper.hear(CopyAnswer::Produced(land(&late, copy)));
    frozen.settle(copy);
    assert_eq!(frozen.after_a_kill(copy).offsets(), Vec::from_iter(0..ENTRIES));
}

#[test]
fn an_owner_reads_past_the_records_of_other_partitions_but_not_past_a_late_removal() {
    for is_late_removal in [false, true] {
        let copy = &mut CopyLog::default();
        let earlier_epoch = Owner::with_entries(copy).state(&at(3)).copy_epoch.unwrap();
        let mut owner = Owner::restored(100, copy);
        let id = if is_late_removal { at(3).id() } else { Record::builder("other").build().id() };
        copy.append(&CopyRecord::Entry { id, epoch: earlier_epoch, entry: None });
        owner.park(at(70));
        owner.settle(copy);
        owner.wait_for_a_check();
        owner.settle(copy);

        let owner = owner.after_a_kill(copy);
        assert_eq!((owner.entries_read, owner.has_entry(&at(3))), (is_late_removal.into(), !is_late_removal));
    }
}

#[test]
fn an_idle_owner_writes_once_more_when_the_segment_is_old_enough_to_close() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_entries(copy);
    let (end, mut written) = (copy.end, Vec::new());
    for seconds in [59, 2, 600] {
        owner.now.instant += Duration::from_secs(seconds);
        owner.keeper.handle(StoreRequest::Confirmed(owner.now.instant));
        owner.settle(copy);
        written.push(copy.end - end);
    }
    assert_eq!(written, [0, 1, 1]);
}

#[test]
fn a_scrub_drops_what_is_shelved_and_the_errors_in_its_notices() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    let errors = Errors { first: "no such Ada".into(), last: "no such Ada".into() };
    owner.write(at(0), None, EntryChange::Park { stored: false, calls: 1, errors, delay: None });
    owner.settle(copy);
    owner.move_away(copy);
    owner
        .keeper
        .handle(Request::Command(Command::Scrub { starts: true, reply: tokio::sync::oneshot::channel().0 }));
    owner.settle(copy);
    let mut rows = owner.disk.scan(vec![1]..vec![u8::MAX]).map(Result::unwrap);
    assert!(!rows.any(|(_, value)| String::from_utf8_lossy(&value).contains("Ada")));
    assert_eq!(owner.keeper.scrub, Scrub::Idle);
}

#[test]
fn an_answer_that_waited_through_a_freeze_does_not_make_a_bookmark_young() {
    let copy = &mut CopyLog::default();
    let mut frozen = Owner::with_entries(copy);
    frozen.park(at(70));
    let offsets = land(&frozen.next_write(copy).unwrap(), copy);
    let mut other = Owner::restored(100, copy);
    other.write(at(3), None, EntryChange::Remove);
    other.settle(copy);
    copy.compact(copy.end, true);

    frozen.now.millis += DAY.as_millis() as i64;
    frozen.keeper.hear(CopyAnswer::Produced(offsets));
    frozen.settle(copy);
    assert_eq!(frozen.after_a_kill(copy).offsets(), other.offsets());
}

#[test]
fn a_bookmark_beyond_the_end_of_the_copy_is_not_used() {
    let owner = Owner::with_entries(&mut CopyLog::default());
    let cut_short = &mut CopyLog::default();
    let mut other = Owner::restored(0, cut_short);
    other.park(at(70));
    other.settle(cut_short);
    assert!(owner.after_a_kill(cut_short).has_entry(&at(70)));
}
