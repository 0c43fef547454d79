//! The session's life in its group, and what people do to its cluster.

use super::*;

#[test]
fn a_revocation_is_answered_after_the_calls_the_commit_and_the_hook() {
    let mut bench = Bench::settled(Settings::for_tests());
    bench.read(FIRST, 5);
    let jobs = bench.poll();
    bench.handle(Event::Rebalance(Rebalance::Revoke(vec![name(FIRST)])));
    assert!(!has!(bench.actions(), Action::Abort(_) | Action::RunRevokedHook(_)));
    bench.end(&jobs[0], None);
    let actions = bench.actions();
    assert!(has!(actions, Action::Commit(commits) if commits[0].1.offset == 6));
    assert!(!has!(actions, Action::RunRevokedHook(_)));
    bench.answer_commit(CommitOutcome::Accepted);
    let actions = bench.actions();
    assert!(has!(actions, Action::Store(StoreRequest::Remember(_, _, commit)) if commit.offset == 6));
    assert!(has!(actions, Action::Store(StoreRequest::Release(_, Departure::Moved))));
    assert!(has!(actions, Action::RunRevokedHook(_)) && !has!(actions, Action::Unassign(..)));
    assert!(bench.session.owed_a_hook().is_empty());
    bench.handle(Event::HookEnded);
    assert!(has!(bench.actions(), Action::Unassign(..)));
}

#[test]
fn a_lost_partition_is_not_committed() {
    let mut bench = Bench::settled(Settings::for_tests());
    bench.finish_one(5);
    bench.handle(Event::Rebalance(Rebalance::Lose(vec![name(FIRST)])));
    assert!(!has!(bench.actions_after(5 * SECONDS), Action::Commit(_)));
}

#[test]
fn an_idle_partition_is_committed_now_and_then_and_on_a_stop_that_waits_little_for_it() {
    let mut bench = Bench::settled(Settings::for_tests());
    assert!(!has!(bench.actions_after(18 * SECONDS), Action::Commit(_)));
    assert!(has!(bench.actions_after(SECONDS), Action::Commit(commits) if commits[0].1.offset == 5));
    bench.answer_commit(CommitOutcome::Accepted);
    bench.handle(Event::Stop);
    assert!(has!(bench.actions(), Action::Commit(_)) && !bench.session.has_stopped(bench.now));
    assert!(has!(bench.actions_after(SECONDS), Action::Store(StoreRequest::Release(_, Departure::Stopped))));
    assert!(bench.session.has_stopped(bench.now));
    assert_eq!(bench.session.end(None).owed_a_hook, [name(FIRST)]);
}

#[test]
fn a_commit_fails_once_it_is_long_unanswered_and_a_throttled_one_waits() {
    let mut bench = Bench::settled(Settings { commit_every: 1, ..Settings::for_tests() });
    let is_failing = |bench: &Bench| bench.session.status(bench.now, &bench.outside).commits_failing;
    bench.finish_one(5);
    bench.actions();
    bench.answer_commit(CommitOutcome::Throttled);
    assert!(!has!(bench.actions(), Action::Commit(_)) && !is_failing(&bench));
    assert!(has!(bench.actions_after(SECONDS), Action::Commit(_)));
    bench.actions_after(9 * SECONDS);
    assert!(is_failing(&bench));
}

#[test]
fn a_partition_without_a_commit_starts_at_the_one_that_the_store_remembers() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.outside.remembered = Some(Commit::plain(7));
    bench.assign_at(FIRST, None);
    let actions = bench.actions_after(SECONDS);
    assert!(has!(actions, Action::Assign(starts) if starts[0].2 == Some(Commit::plain(7))));
    assert!(has!(actions, Action::Commit(commits) if commits[0].1.offset == 7));
}

#[test]
fn a_commit_from_another_cluster_keeps_only_its_offset() {
    let on = |cluster: &str| Settings { cluster_id: cluster.into(), ..Settings::for_tests() };
    let mut first = Bench::settled(on("first"));
    first.finish_one(5);
    let commit = first.actions_after(SECONDS).into_iter().find(|action| matches!(action, Action::Commit(_)));
    let Some(Action::Commit(mut commits)) = commit else { panic!("no commit") };
    let mut second = Bench::new(on("second"));
    second.assign_at(FIRST, Some(commits.remove(0).1));
    assert!(has!(second.actions(), Action::Assign(starts) if starts[0].2 == Some(Commit::plain(6))));
}

#[test]
fn another_cluster_ends_the_worker_with_no_commit() {
    let mut bench = Bench::settled(Settings { cluster_id: "first".into(), ..Settings::for_tests() });
    bench.finish_one(5);
    bench.outside.cluster_id = "second".into();
    assert!(!has!(bench.actions_after(SECONDS), Action::Commit(_)));
    assert_eq!(bench.session.end(None).failure.unwrap().kind(), ErrorKind::Config);
}

#[test]
fn only_a_survey_that_began_after_the_assignment_can_find_its_topic_re_created() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.actions();
    bench.assign(FIRST, None);
    bench.survey(LogId(2), None);
    assert!(!has!(bench.actions_after(3 * SECONDS), Action::ReadAnew(_)));
    bench.survey(LogId(2), None);
    assert!(has!(bench.actions(), Action::ReadAnew(FIRST)));
}

#[test]
fn a_partition_with_no_owner_makes_the_worker_leave_and_only_then_subscribe_again() {
    let mut bench = Bench::settled(Settings::for_tests());
    bench.outside.member_id = "me".into();
    let members = || Some(Members::from([("me".into(), vec![("orders".into(), 0)])]));
    bench.survey(LOG, members());
    assert!(!has!(bench.actions_after(60 * SECONDS), Action::Subscribe(_)));
    bench.survey(LOG, members());
    assert!(has!(bench.actions(), Action::Subscribe(topics) if topics.is_empty()));
    assert!(!has!(bench.actions_after(SECONDS), Action::Subscribe(_)));
    bench.outside.member_id.clear();
    assert!(has!(bench.actions_after(SECONDS), Action::Subscribe(topics) if *topics == ["orders"]));
}

#[test]
fn a_pattern_is_subscribed_to_by_name_once_the_topics_are_listed() {
    let mut bench = Bench::new(Settings { topics: Vec::new(), has_patterns: true, ..Settings::for_tests() });
    let actions = bench.actions();
    assert!(
        has!(actions, Action::Survey { list_patterns: true, .. }) && !has!(actions, Action::Subscribe(_))
    );
    for (topic, count) in [("orders-1", 1), ("orders-2", 2)] {
        let topics = [(topic.into(), Some(Shape { log: LOG, partitions: 1 }))].into();
        bench.handle(Event::Surveyed(Ok(Survey { topics, listing: Some(Ok(())), ..Survey::default() })));
        assert!(has!(bench.actions_after(30 * SECONDS), Action::Subscribe(topics) if topics.len() == count));
    }
}

#[test]
fn under_the_new_protocol_a_silent_coordinator_costs_the_partitions_and_the_consumer() {
    for new_protocol in [false, true] {
        let mut bench = Bench::settled(Settings { new_protocol, ..Settings::for_tests() });
        bench.finish_one(5);
        bench.actions_after(SECONDS);
        bench.actions_after(SECONDS);
        assert_eq!(has!(bench.actions_after(45 * SECONDS), Action::RunRevokedHook(_)), new_protocol);
        if new_protocol {
            bench.handle(Event::HookEnded);
            let actions = bench.actions();
            assert!(has!(actions, Action::ReplaceConsumer) && !has!(actions, Action::Unassign(..)));
            assert!(has!(bench.actions_after(SECONDS), Action::Subscribe(_)));
        }
    }
}

#[test]
fn an_instance_id_that_stays_in_use_ends_the_worker() {
    let mut bench = Bench::new(Settings::for_tests());
    let refusal =
        || Event::ConsumerFailed(Error::new(ErrorKind::Kafka, "in use"), Some(Absence::InstanceIdInUse));
    bench.handle(refusal());
    assert!(!has!(bench.actions(), Action::ReplaceConsumer));
    assert!(has!(bench.actions_after(80 * SECONDS), Action::ReplaceConsumer) && !bench.session.is_stopping());
    bench.handle(refusal());
    assert!(bench.session.is_stopping());
}

#[test]
fn a_worker_that_only_drains_joins_nothing_and_stops_once_its_store_is_empty() {
    let mut bench = Bench::new(Settings { drain_only: true, ..Settings::for_tests() });
    bench.outside.dead_letters.exhausted = 1;
    for _ in 0..3 {
        assert!(!has!(bench.actions_after(SECONDS), Action::Subscribe(_) | Action::Survey { .. }));
    }
    bench.outside.dead_letters.exhausted = 0;
    bench.actions_after(SECONDS);
    assert!(!bench.session.is_stopping());
    bench.actions_after(SECONDS);
    assert!(bench.session.has_stopped(bench.now));
}

#[test]
fn a_call_that_blocks_counts_as_a_crash_of_its_partition_alone() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.assign(FIRST, None);
    bench.assign(SECOND, None);
    bench.handle(Event::Blocked { partition: SECOND, offset: 3, age: SECONDS });
    bench.actions();
    let departures = bench.actions_after(SECONDS).into_iter().filter_map(|action| match action {
        Action::Store(StoreRequest::Release(_, departure)) => Some(departure),
        _ => None,
    });
    assert!(departures.eq([Departure::Stopped, Departure::Failed]));
    assert_eq!(bench.session.end(None).failure.unwrap().kind(), ErrorKind::Stuck);
}

#[test]
fn no_partition_is_paused_while_the_consumer_may_be_starting_it() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.outside.backlog = Backlog { queued: 10_000, lag: 1_000_000 };
    (0..100).for_each(|id| bench.assign(PartitionId(id), None));
    for is_starting in [true, false] {
        bench.outside.is_starting = is_starting;
        let actions: Vec<_> = (0..3).flat_map(|_| bench.actions_after(SECONDS)).collect();
        assert_eq!(has!(actions, Action::PauseFetching(ids) if !ids.is_empty()), !is_starting);
    }
}

#[test]
fn paused_partitions_get_turns_while_records_move_through_a_full_buffer() {
    let mut bench = Bench::new(Settings { max_buffered_bytes: 1000, ..Settings::for_tests() });
    bench.outside.backlog = Backlog { queued: 10_000, lag: 1_000_000 };
    (0..100).for_each(|id| bench.assign(PartitionId(id), None));
    bench.read(FIRST, 0);
    let jobs = bench.poll();
    let actions: Vec<_> = (0..3).flat_map(|_| bench.actions_after(SECONDS)).collect();
    assert!(has!(actions, Action::PauseFetching(_)) && !has!(actions, Action::ResumeFetching(_)));
    bench.end(&jobs[0], None);
    bench.read(FIRST, 1);
    assert!(has!(bench.actions_after(SECONDS), Action::ResumeFetching(_)));
}

#[test]
fn a_stop_during_a_revocation_leaves_the_hook_to_the_end_of_the_worker() {
    let mut bench = Bench::settled(Settings::for_tests());
    bench.handle(Event::Rebalance(Rebalance::Revoke(vec![name(FIRST)])));
    bench.handle(Event::Stop);
    let actions: Vec<_> = (0..2).flat_map(|_| bench.actions_after(SECONDS)).collect();
    assert!(bench.session.has_stopped(bench.now) && !has!(actions, Action::RunRevokedHook(_)));
    assert_eq!(bench.session.end(None).owed_a_hook, [name(FIRST)]);
}

#[test]
fn an_assignment_waits_for_the_commit_that_was_sent_before_it_and_for_no_later_one() {
    let mut bench = assigned_during_a_commit();
    assert!(!has!(bench.actions(), Action::LookUp(..)));
    bench.finish_one(6);
    bench.answer_commit(CommitOutcome::Accepted);
    let actions = bench.actions();
    assert!(has!(actions, Action::LookUp(2, names) if names == &[name(SECOND)]));
    assert!(has!(actions, Action::Commit(_)));
}

#[test]
fn an_abandoned_consumer_loses_an_assignment_that_waits_for_a_commit() {
    let mut bench = assigned_during_a_commit();
    let error = Error::new(ErrorKind::Kafka, "fenced");
    bench.handle(Event::ConsumerFailed(error, Some(Absence::SessionExpired)));
    let actions = bench.actions();
    assert!(has!(actions, Action::RunRevokedHook(_)) && !has!(actions, Action::LookUp(..)));
}

fn assigned_during_a_commit() -> Bench {
    let mut bench = Bench::settled(Settings { commit_every: 1, ..Settings::for_tests() });
    bench.finish_one(5);
    assert!(has!(bench.actions(), Action::Commit(_)));
    bench.handle(Event::Rebalance(Rebalance::Assign(vec![name(SECOND)])));
    bench
}

#[test]
fn an_abandoned_consumer_loses_its_look_up_at_once() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.handle(Event::Rebalance(Rebalance::Assign(vec![name(FIRST)])));
    let error = Error::new(ErrorKind::Kafka, "in use");
    bench.handle(Event::ConsumerFailed(error, Some(Absence::InstanceIdInUse)));
    let actions = bench.actions();
    assert!(has!(actions, Action::CancelLookUp) && !has!(actions, Action::ReplaceConsumer));
}

#[test]
fn a_store_that_cannot_be_read_leaves_no_half_of_an_assignment() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.outside.unreadable = Some(name(SECOND));
    bench.handle(Event::Rebalance(Rebalance::Assign(vec![name(FIRST), name(SECOND)])));
    let commits = vec![(name(FIRST), Some(Commit::plain(5))), (name(SECOND), None)];
    bench.handle(Event::LookedUp(1, Starts { commits, ..Starts::default() }));
    assert!(!has!(bench.actions(), Action::Store(StoreRequest::Assign { .. }) | Action::Commit(_)));
    assert_eq!(bench.session.end(None).failure.unwrap().kind(), ErrorKind::Store);
}

#[test]
fn a_stop_waits_for_a_revocation_hook_that_has_begun_but_only_for_the_drain() {
    let settings = Settings::for_tests();
    let mut bench = Bench::settled(settings.clone());
    bench.handle(Event::Rebalance(Rebalance::Lose(vec![name(FIRST)])));
    assert!(has!(bench.actions(), Action::RunRevokedHook(_)));
    bench.handle(Event::Stop);
    assert!(!bench.session.has_stopped(bench.now));
    assert!(bench.session.has_stopped(bench.now + settings.drain_timeout));
    bench.handle(Event::HookEnded);
    assert!(bench.session.has_stopped(bench.now));
}

#[test]
fn the_wait_for_an_instance_id_does_not_count_an_earlier_absence() {
    let mut bench = Bench::new(Settings::for_tests());
    for absence in [Absence::SessionExpired, Absence::InstanceIdInUse, Absence::InstanceIdInUse] {
        bench.handle(Event::ConsumerFailed(Error::new(ErrorKind::Kafka, "refused"), Some(absence)));
        assert!(has!(bench.actions_after(60 * SECONDS), Action::ReplaceConsumer));
    }
    bench.assign(FIRST, None);
    assert_eq!(bench.session.absence(), None);
}

#[test]
fn an_answer_from_the_coordinator_ends_its_silence() {
    let mut bench = Bench::settled(Settings { new_protocol: true, ..Settings::for_tests() });
    bench.finish_one(5);
    for _ in 0..4 {
        bench.actions_after(SECONDS);
        bench.actions_after(SECONDS);
        assert!(!has!(bench.actions_after(30 * SECONDS), Action::RunRevokedHook(_)));
        bench.answer_commit(CommitOutcome::Failed);
    }
}

#[test]
fn the_store_remembers_the_first_commit_at_once_and_not_each_one() {
    let mut bench = Bench::new(Settings { commit_every: 1, ..Settings::for_tests() });
    bench.assign(FIRST, None);
    for offset in 0..2 {
        bench.finish_one(offset);
        bench.poll();
        bench.answer_commit(CommitOutcome::Accepted);
        assert_eq!(has!(bench.actions(), Action::Store(StoreRequest::Remember(..))), offset == 0);
    }
}

#[test]
fn only_a_hopeless_failure_of_a_commit_ends_the_worker() {
    for hopeless in [false, true] {
        let mut bench = Bench::settled(Settings { commit_every: 1, ..Settings::for_tests() });
        bench.finish_one(5);
        bench.poll();
        let error = Some(Error::new(ErrorKind::Kafka, "refused"));
        bench.handle(Event::Committed(Committed {
            outcomes: Vec::new(),
            error,
            rebalancing: false,
            hopeless,
        }));
        assert_eq!(bench.session.is_stopping(), hopeless);
    }
}
