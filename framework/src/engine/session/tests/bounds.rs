use super::*;

fn up_to(end: i64) -> Bench {
    Bench::settled(Settings {
        ends: Some([(name(FIRST), end)].into()),
        commit_interval: 3600 * SECONDS,
        ..Settings::for_tests()
    })
}

#[test]
fn a_record_beyond_the_end_is_not_called_and_the_end_is_committed_at_once() {
    let mut bench = up_to(8);
    // Offsets 6 and 7 hold a transaction's markers.
    [5, 9, 10].into_iter().for_each(|offset| bench.read(FIRST, offset));
    let jobs = bench.poll();
    assert_eq!((jobs.len(), bench.has_room(FIRST)), (1, false));
    assert!(!has!(bench.actions_after(SECONDS), Action::Commit(_)));
    bench.end(&jobs[0], None);
    assert!(has!(bench.actions_after(SECONDS), Action::Commit(commits) if commits[0].1.offset == 8));
}

#[test]
fn a_commit_that_is_beyond_the_end_already_never_moves_back() {
    let mut bench = up_to(3);
    bench.session.handle_fetched(bench.now, FIRST, &mut vec![Fetched::End(20)], &bench.outside);
    assert_eq!(bench.session.partitions[FIRST].tracker.first_unfinished(), Some(5));
}

#[test]
fn a_commit_beyond_a_log_that_was_cut_goes_back_to_its_records() {
    let mut bench = up_to(3);
    assert!(bench.has_room(FIRST));
    bench.read(FIRST, 0);
    assert_eq!((bench.poll().len(), bench.has_room(FIRST)), (1, true));
}
