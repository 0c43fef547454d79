//! Workers are killed, frozen and restarted.

use pawl_tests::{Act, Event, Input, Outcome, Scenario, Switch};

use super::{acting, one_among, passing, scenario, under_load};

/// As a static member, a restarted worker need not wait for the session of the killed one to end.
pub fn restartable(partitions: usize) -> Scenario {
    let s = scenario(partitions);
    s.set("kafka.group.instance.id", "only");
    s
}

#[test]
fn twenty_kills_in_200_000_records_lose_nothing_and_keep_key_order() {
    let s = restartable(8);
    s.set("replay.attempts", 2).produce(acting(200_000, 8, |n| match n % 4999 {
        0 => Act::Broken,
        1000 => Act::Permanent,
        2000 => Act::Panic,
        3000 => Act::Fail(4),
        _ if n % 97 == 0 => Act::Fail(1),
        _ if n % 89 == 0 => Act::Sleep(3),
        _ => Act::Pass,
    }));
    for kill in 1..=20 {
        // The limit keeps a quick machine from finishing before the last kill. It also gives each life time to commit:
        // after two that did not, the worker would search for a record that kills it, one call at a time.
        let worker = s.worker("a").set("rate_limit", 10_000).spawn();
        s.wait_for_successes((kill * 9000).max(s.successes() + 1));
        worker.kill();
    }
    assert!(s.successes() < 199_000, "the last kill came too late to matter");
    s.worker("a").spawn();
    assert!(s.finish().committed_at().iter().all(Option::is_some));
}

#[test]
fn the_commit_never_passes_a_running_record_which_runs_again_after_a_kill() {
    only_the_stuck_record_repeats(100, 10);
}

#[test]
fn a_kill_repeats_only_the_stuck_record_and_not_the_100_000_behind_it() {
    only_the_stuck_record_repeats(100_004, 1000);
}

fn only_the_stuck_record_repeats(count: usize, commit_every: usize) {
    let s = restartable(1);
    s.set("commit.every", commit_every).set("handler_timeout", "1h").produce(one_among(count, 3, Act::Hold));
    let first = s.worker("a").spawn();
    s.wait_for_successes(count - 1);
    s.wait_for_commit(0, |commit| {
        commit.offset == 3 && (4..count).all(|offset| commit.covers(offset as i64))
    });
    first.kill();

    s.switch(Switch::Released, true);
    let second = s.worker("a").spawn().run();
    let history = s.finish();
    let repeated = history.starts().filter(|(_, call)| call.run == second).map(|(_, call)| call.record);
    assert_eq!(Vec::from_iter(repeated), [3]);
}

#[test]
fn commits_succeed_and_nothing_is_lost_when_the_holes_overflow_the_map() {
    let (s, mut random) = (restartable(1), fastrand::Rng::with_seed(1));
    let keys: Vec<_> = (1..60_000).map(|_| random.u8(..20)).collect();
    s.produce([Input::new(Act::Hold).key(0)]);
    s.produce(keys.iter().map(|key| Input::new(Act::Pass).key(key)));
    let first = s.worker("a").set("handler_timeout", "1h").spawn();
    s.wait_for_successes(keys.iter().filter(|&&key| key != 0).count());
    let marks = s.wait_for_commit(0, |commit| commit.marked.len() > 1500).marked;
    assert!(marks.last().unwrap().end < 59_000, "the map did not overflow");
    assert_eq!(first.fresh_status().counts.commits_failed, 0);
    first.kill();

    s.switch(Switch::Released, true);
    s.worker("a").spawn();
}

#[test]
fn a_rolling_restart_of_three_workers_repeats_nothing() {
    let s = scenario(6);
    let workers = ["a", "b", "c"].map(|name| (name, s.worker(name).spawn()));
    under_load(&s, 6, || {
        for (name, worker) in workers {
            worker.wait_to_own(2);
            worker.stop();
            s.worker(name).spawn().wait_until("work", |status| status.counts.succeeded > 0);
        }
    });
    let history = s.finish();
    let successes = history.events.iter().filter(|event| matches!(event, Event::End(_, Outcome::Succeeded)));
    assert_eq!(successes.count(), history.records.len());
}

#[test]
fn a_worker_frozen_past_its_session_drops_its_stale_work_and_rejoins() {
    freeze_past_the_session(scenario(1).set("kafka.session.timeout.ms", 2000));
}

pub fn freeze_past_the_session(s: &Scenario) {
    s.produce([Act::Hold, Act::Pass, Act::Pass].map(|act| Input::new(act).key("k")));
    let a = s.worker("a").spawn();
    s.wait_for_calls(0, 1);
    a.freeze();

    let b = s.worker("b").start();
    b.switch(Switch::Released, true);
    s.wait_for_the_end();
    b.stop();
    a.thaw();
    a.wait_to_log("the group has dropped this worker");
    a.wait_until("its call to be dropped", |status| status.running == 0 && status.buffered_records == 0);
    s.produce(passing(10, 1));
    a.wait_until("new work", |status| status.counts.succeeded == 10);
    assert_eq!([1, 2].map(|record| s.calls(record).len()), [1, 1]);
}
