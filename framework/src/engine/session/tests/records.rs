//! What becomes of single records: those that are parked already, due, or suspected of killing the process.

use super::*;

fn due() -> Due {
    Due { calls: 1, replay: 1, needs_owner: true, ..Due::default() }
}

/// Owns the first partition, whose next so many records must run alone.
fn with_suspects(suspects: u64) -> Bench {
    let mut bench = Bench::new(Settings::for_tests());
    bench.assign_at(FIRST, None);
    let assignment = Assignment { partition: name(FIRST), number: 1 };
    bench
        .handle(Event::Store(StoreEvent::Restored(assignment, Restored { suspects, ..Restored::default() })));
    bench
}

#[test]
fn a_record_that_has_an_entry_is_finished_without_a_call() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.outside.has_entries = true;
    bench.assign(FIRST, Some(0));
    bench.read(FIRST, 0);
    assert!(bench.poll().is_empty());
    assert_eq!(bench.session.partitions[FIRST].tracker.first_unfinished(), Some(1));
}

#[test]
fn an_entry_that_needs_its_owner_goes_back_if_its_partition_has_left() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.session.take_due(bench.now, record(FIRST, 0, None), None, due());
    assert!(bench.poll().is_empty());
    assert!(has!(
        bench.actions(),
        Action::Store(StoreRequest::Write { change: EntryChange::Return { .. }, .. })
    ));
}

#[test]
fn an_entry_does_not_start_if_the_lease_has_ended_while_it_stood_in_line() {
    let mut bench = Bench::new(Settings { lease: Some(5 * SECONDS), ..Settings::for_tests() });
    bench.assign(FIRST, None);
    bench.session.commit_soon();
    bench.poll();
    bench.answer_commit(CommitOutcome::Accepted);
    bench.session.take_due(bench.now, record(FIRST, 0, None), None, due());
    assert_eq!(bench.session.partitions[FIRST].writes, 0);
    bench.now += 5 * SECONDS;
    assert!(bench.poll().is_empty());
}

#[test]
fn a_record_beyond_the_end_that_was_reached_is_no_suspect() {
    let mut bench = with_suspects(5);
    bench.session.handle_fetched(bench.now, FIRST, &mut vec![Fetched::End(0)], &bench.outside);
    bench.read(FIRST, 0);
    assert_eq!(bench.poll().len(), 1);
}

#[test]
fn a_suspect_is_marked_once_it_is_alone_and_unmarked_after_its_call() {
    let mut bench = with_suspects(1);
    bench.assign(SECOND, None);
    bench.read(SECOND, 0);
    let other = bench.poll();
    bench.read(FIRST, 0);
    assert!(!has!(bench.actions(), Action::Store(StoreRequest::Mark(_))));
    bench.end(&other[0], None);
    assert!(has!(bench.actions(), Action::Store(StoreRequest::Mark(_))));
    bench.handle(Event::Store(StoreEvent::Marked { deaths: 2 }));
    let suspect = bench.poll();
    bench.end(&suspect[0], None);
    assert!(has!(bench.actions(), Action::Store(StoreRequest::Unmark(_))));
}

#[test]
fn a_suspect_that_has_killed_three_times_is_parked_without_a_call() {
    let mut bench = with_suspects(1);
    bench.read(FIRST, 0);
    bench.poll();
    bench.handle(Event::Store(StoreEvent::Marked { deaths: 3 }));
    assert!(bench.poll().is_empty());
    assert!(has!(
        bench.actions(),
        Action::Store(StoreRequest::Write { change: EntryChange::Park { delay: None, .. }, .. })
    ));
}

#[test]
fn a_commit_goes_out_as_soon_as_enough_records_have_finished() {
    let mut bench = Bench::new(Settings { commit_every: 2, ..Settings::for_tests() });
    bench.assign(FIRST, None);
    for offset in 0..2 {
        bench.finish_one(offset);
        assert_eq!(has!(bench.actions(), Action::Commit(_)), offset == 1);
    }
}

#[test]
fn answers_about_an_earlier_assignment_change_nothing() {
    let mut bench = Bench::settled(Settings { commit_every: 1, ..Settings::for_tests() });
    bench.finish_one(5);
    bench.poll();
    bench.session.lose(&[FIRST]);
    bench.handle(Event::Rebalance(Rebalance::Assign(vec![name(FIRST)])));
    bench.answer_commit(CommitOutcome::Accepted);
    assert_ne!(bench.session.partitions[FIRST].accepted, Some(Commit::plain(6)));
    bench.poll();
    let commits = vec![(name(FIRST), Some(Commit::plain(100)))];
    bench.handle(Event::LookedUp(2, Starts { commits, ..Starts::default() }));
    assert_eq!(bench.session.partitions[FIRST].accepted, Some(Commit::plain(100)));
    let earlier = Assignment { partition: name(FIRST), number: 1 };
    bench.handle(Event::Store(StoreEvent::Restored(earlier, Restored::default())));
    assert!(!bench.has_room(FIRST));
}

#[test]
fn commits_that_were_read_from_another_cluster_are_not_used() {
    let mut bench = Bench::new(Settings { cluster_id: "first".into(), ..Settings::for_tests() });
    bench.handle(Event::Rebalance(Rebalance::Assign(vec![name(FIRST)])));
    bench.handle(Event::LookedUp(1, Starts { cluster_id: "second".into(), ..Starts::default() }));
    assert!(!has!(bench.actions(), Action::Assign(_)) && bench.session.is_stopping());
}

#[test]
fn a_stop_does_not_wait_for_a_store_that_has_failed() {
    let mut bench = Bench::settled(Settings::for_tests());
    bench.read(FIRST, 5);
    let jobs = bench.poll();
    bench.end(&jobs[0], Some(Next::GiveUp));
    bench.handle(Event::Store(StoreEvent::Failed(Error::new(ErrorKind::Store, "no disk"))));
    assert!(has!(bench.actions(), Action::Commit(commits) if commits[0].1.offset == 5));
    bench.answer_commit(CommitOutcome::Accepted);
    bench.poll();
    assert!(bench.session.has_stopped(bench.now));
}

#[test]
fn the_store_may_hand_out_entries_until_the_worker_stops() {
    let mut bench = Bench::new(Settings::for_tests());
    assert!(has!(bench.actions(), Action::Store(StoreRequest::ReplayLimit(1..))));
    bench.handle(Event::Stop);
    assert!(has!(bench.actions(), Action::Store(StoreRequest::ReplayLimit(0))));
}

#[test]
fn parking_the_head_of_a_running_convoy_starts_no_other_record_twice() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.assign(FIRST, None);
    let mut next = 0;
    while !bench.session.scheduler.suits_a_convoy(FIRST) {
        assert!(next < 10_000, "no convoy forms");
        bench.read(FIRST, next);
        next += 1;
        let instant = Report { waited: false, ..report(bench.poll()[0].lane, None) };
        bench.session.handle_report(bench.now, instant);
    }
    (next..next + 3).for_each(|offset| bench.read(FIRST, offset));
    assert_eq!(bench.poll()[0].calls.len(), 3);

    assert!(bench.session.park(bench.now, &mut ParkOrder::new(name(FIRST), next)).is_pending());
    assert!(bench.poll().is_empty());
}
