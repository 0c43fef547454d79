//! One key's held records drain in a pipeline.

use super::*;

const LANE: Option<LaneKey> = Some(LaneKey(1));

impl Owner {
    /// Has so many entries in one lane, below the commit, and may replay them.
    fn with_backlog(entries: i64, copy: &mut CopyLog) -> Self {
        let mut owner = Self::restored(entries, copy);
        (0..entries).for_each(|offset| owner.write(at(offset), LANE, EntryChange::Hold));
        owner.allow_replays(copy);
        owner
    }

    fn allow_replays(&mut self, copy: &mut CopyLog) {
        self.keeper.handle(StoreRequest::Replays(partition(), ReplayAccess::Owned));
        self.keeper.handle(StoreRequest::ReplayLimit(1));
        self.settle(copy);
    }

    /// The offsets that have been handed out since the last call.
    fn take_due(&mut self) -> Vec<i64> {
        let offset =
            |event| if let StoreEvent::Due { record, .. } = event { Some(record.offset()) } else { None };
        self.events.drain(..).filter_map(offset).collect()
    }

    fn succeed(&mut self, offsets: &[i64]) {
        offsets.iter().for_each(|&offset| self.write(at(offset), LANE, EntryChange::Remove));
    }

    fn defer(&mut self, offset: i64, lane: u64, tenant: &str) {
        self.keeper.handle(StoreRequest::Write {
            ticket: Ticket::for_tests(),
            record: at(offset),
            lane: Some(LaneKey(lane)),
            tenant: Some(tenant.into()),
            change: EntryChange::Defer,
        });
    }

    fn give_back(&mut self, offset: i64, rest: Duration) {
        self.write(at(offset), None, EntryChange::Return { calls: 0, rest });
    }

    /// What is handed out over the next few seconds.
    fn due_soon(&mut self, copy: &mut CopyLog) -> Vec<i64> {
        for _ in 0..4 {
            self.settle(copy);
            self.now.instant += Duration::from_secs(1);
            self.keeper.handle(StoreRequest::Confirmed(self.now.instant));
        }
        self.take_due()
    }

    /// Lets all that is out succeed, so many times. Returns what was out each time.
    fn drain(&mut self, rounds: usize, copy: &mut CopyLog) -> Vec<Vec<i64>> {
        let round = |_| {
            let due = self.take_due();
            self.succeed(&due);
            self.settle(copy);
            due
        };
        (0..rounds).map(round).collect()
    }
}

fn lengths(rounds: &[Vec<i64>]) -> Vec<usize> {
    rounds.iter().map(Vec::len).collect()
}

#[test]
fn a_backlog_goes_out_in_order_and_in_growing_runs_of_at_most_a_thousand() {
    let copy = &mut CopyLog::default();
    let rounds = Owner::with_backlog(2500, copy).drain(9, copy);
    assert_eq!(lengths(&rounds), [1, 4, 16, 64, 256, 1000, 1000, 159, 0]);
    assert_eq!(rounds.concat(), Vec::from_iter(0..2500));
}

#[test]
fn a_slow_handler_keeps_few_entries_out() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_backlog(50, copy);
    // With no slot free, the lane would give up its own after a turn.
    owner.keeper.handle(StoreRequest::ReplayLimit(2));
    let mut out = VecDeque::from(owner.take_due());
    for _ in 0..20 {
        owner.wait_for_a_check();
        owner.succeed(&Vec::from_iter(out.pop_front()));
        owner.settle(copy);
        out.extend(owner.take_due());
        assert_eq!(out.len(), 4);
    }
}

#[test]
fn nothing_more_follows_an_entry_that_has_failed() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_backlog(50, copy);
    owner.drain(1, copy);
    assert_eq!(owner.take_due(), [1, 2, 3, 4]);
    owner.succeed(&[1]);
    let errors = Errors { first: "no".into(), last: "no".into() };
    owner.write(at(2), LANE, EntryChange::Park { stored: true, calls: 1, errors, delay: None });
    owner.settle(copy);
    [3, 4].into_iter().for_each(|offset| {
        owner.write(at(offset), LANE, EntryChange::Return { calls: 0, rest: Duration::ZERO })
    });
    owner.settle(copy);
    assert_eq!(owner.take_due(), [0; 0]);
    let states = [2, 3, 4].map(|offset| owner.state(&at(offset))).map(|it| (it.stage(), it.calls, it.out));
    assert_eq!(states, [(Stage::Exhausted, 1, false), (Stage::Held, 0, false), (Stage::Held, 0, false)]);
}

#[test]
fn whatever_part_of_a_write_arrives_the_repeats_end_with_the_newest_success() {
    for arrived in 0..1 << 4 {
        let copy = &mut CopyLog::default();
        let mut owner = Owner::with_backlog(5, copy);
        owner.drain(1, copy);
        owner.succeed(&[1, 2, 3, 4]);
        let write = owner.next_write(copy).unwrap();
        for (_, record) in write.iter().enumerate().filter(|(place, _)| arrived >> place & 1 == 1) {
            copy.append(record);
        }
        let mut successor = Owner::restored(5, copy);
        successor.allow_replays(copy);
        let repeats = successor.drain(5, copy).concat();
        assert!(repeats.is_sorted() && repeats.last() == Some(&4), "{arrived:b}: {repeats:?}");
    }
}

#[test]
fn a_follower_that_kills_the_process_is_soon_the_first_and_a_suspect() {
    const KILLER: i64 = 1300;
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_backlog(2000, copy);
    for _crash in 0..7 {
        let mut due = owner.take_due();
        while !due.contains(&KILLER) {
            owner.succeed(&due);
            owner.settle(copy);
            due = owner.take_due();
        }
        owner = Owner::restored(2000, copy);
        owner.allow_replays(copy);
        if owner
            .events
            .iter()
            .any(|event| matches!(event, StoreEvent::Due { due, .. } if due.suspect.is_some()))
        {
            return assert_eq!(owner.take_due(), [KILLER]);
        }
    }
    panic!("it was never suspected");
}

#[test]
fn a_long_backlog_gives_its_slot_to_an_entry_that_is_due() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::with_backlog(500, copy);
    owner.write(at(1000), Some(LaneKey(2)), EntryChange::Hold);
    let mut out = VecDeque::new();
    while !out.contains(&1000) {
        owner.now.millis += 1;
        owner.now.instant += Duration::from_millis(100);
        owner.keeper.handle(StoreRequest::Confirmed(owner.now.instant));
        // One at a time, so that the pipeline never runs empty by itself.
        owner.succeed(&Vec::from_iter(out.pop_front()));
        owner.settle(copy);
        out.extend(owner.take_due());
    }
    assert!(owner.has_entry(&at(100)));
}

#[test]
fn deferred_entries_that_never_come_back_do_not_shut_out_a_later_tenant() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::open(Arc::default(), Rules { max_replay_bytes: 10_000, ..rules() });
    owner.assign(200, 1);
    owner.settle(copy);
    for (tenant, offsets) in [("stuck", 0..199), ("later", 199..200)] {
        offsets.clone().for_each(|offset| owner.defer(offset, offset as u64, tenant));
        owner.allow_replays(copy);
        assert_eq!(owner.take_due().first(), Some(&offsets.start), "{tenant}");
    }
}

#[test]
fn a_key_that_is_stuck_does_not_hold_up_the_rest_of_its_tenants_backlog() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(1200, copy);
    (0..1100).for_each(|offset| owner.defer(offset, 1, "acme"));
    owner.defer(1100, 2, "acme");
    owner.allow_replays(copy);
    assert_eq!(owner.due_soon(copy), Vec::from_iter(0..1000));

    (1..1000).for_each(|offset| owner.give_back(offset, Duration::ZERO));
    assert_eq!(owner.due_soon(copy), [1100]);
    owner.succeed(&[0, 1100]);
    assert_eq!(owner.due_soon(copy), Vec::from_iter(1..1001));
}

#[test]
fn a_tenant_that_rests_holds_up_only_the_key_that_it_shares() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(10, copy);
    owner.defer(0, 1, "acme");
    owner.defer(1, 1, "resting");
    owner.allow_replays(copy);
    assert_eq!(owner.due_soon(copy), [0, 1]);
    owner.succeed(&[0]);
    owner.give_back(1, Duration::from_mins(5));
    owner.defer(2, 2, "acme");
    assert!(owner.due_soon(copy).contains(&2));
}

#[test]
fn a_backlog_rests_until_its_tenant_is_resumed() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(10, copy);
    owner.defer(0, 1, "acme");
    owner.allow_replays(copy);
    assert_eq!(owner.take_due(), [0]);
    owner.give_back(0, Duration::from_mins(5));
    assert_eq!(owner.due_soon(copy), [0; 0]);
    owner.keeper.handle(StoreRequest::EndRests);
    assert_eq!(owner.due_soon(copy), [0]);
}
