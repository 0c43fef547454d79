//! Calls fail, and their records are retried, parked and replayed.

use std::time::Duration;

use pawl::ops::{Client, EntryState, Filter, Replay};
use pawl::{Failure, Handler, Record};
use pawl_tests::{Act, Input, Promise, Scenario, Switch};

use super::crashes::restartable;
use super::{acting, one_among, passing, scenario};

#[test]
fn calls_that_hang_or_panic_are_retried_and_parked_and_the_pool_keeps_its_size() {
    let s = scenario(1);
    s.set("concurrency", 4).set("handler_timeout", "1s").set("retry.attempts", 2).set("replay.attempts", 1);
    s.produce(acting(21, 1, |n| if n == 0 { Act::Hang } else { Act::Panic }));
    let a = s.worker("a").start();
    a.wait_until("every record to be exhausted", |status| status.dead_letters.exhausted == 21);
    for record in 0..21 {
        assert_eq!(Vec::from_iter(s.calls(record).iter().map(|call| call.replay)), [false, false, true]);
    }
    s.produce(acting(8, 1, |_| Act::Hold));
    a.wait_until("a full pool", |status| status.running == 4);
    s.switch(Switch::Released, true);
}

#[test]
fn two_hundred_attempts_neither_overflow_nor_outgrow_the_cap() {
    let s = scenario(1);
    s.set("retry.attempts", 200).set("retry.initial", "1ms").set("retry.max", "20ms");
    s.produce([Input::new(Act::Broken)]);
    s.worker("a").start();
    // Delays that went on doubling would never get here, and ones that wrapped round would be short.
    let calls = s.wait_for_calls(0, 200);
    assert!(calls[6..].windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_millis(14)));
    let history = s.finish();
    assert_eq!((history.starts().count(), history.parked), (200, vec![0]));
}

#[test]
fn a_record_is_in_the_store_as_soon_as_the_commit_passes_it() {
    let s = restartable(1);
    for round in 1..=5 {
        let a = s.worker("a").set("commit.every", 1).spawn();
        s.produce([Input::new(Act::Permanent).padding(&vec![b'x'; 900 << (2 * round)])]);
        s.wait_for_commit(0, |commit| commit.offset == round);
        a.kill();
        assert_eq!(s.dead_letters("a").len() as i64, round);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_store_that_cannot_be_written_stops_the_commit_and_the_worker() {
    use std::process::Command;

    use rustix::process::{Resource, Rlimit, prlimit};

    let s = scenario(1);
    s.produce(passing(5, 1));
    // Without the signal, a write beyond the limit on a file's size just fails.
    let a = s.worker("a").spawn_with(|program| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#]).arg(program);
        shell
    });
    s.wait_for_the_end();
    let limit = Some(256 << 10);
    prlimit(Some(a.pid()), Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
    s.produce([Input::new(Act::Permanent).padding(&vec![b'x'; 900 << 10]), Input::new(Act::Pass)]);

    let (code, error) = a.wait_to_fail();
    assert!(code == 1 && error.contains("dead-letter store") && error.contains("File too large"), "{error}");
    assert_eq!((s.committed(0).unwrap().offset, s.calls(5).len()), (5, 1));
    s.worker("a").spawn();
    assert_eq!(s.finish().parked, [5]);
}

#[test]
fn five_hundred_replays_with_a_huge_error_leave_one_small_entry() {
    struct Verbose(Box<dyn Handler>);

    #[pawl::async_trait]
    impl Handler for Verbose {
        async fn handle(&self, record: &Record) -> Result<(), Failure> {
            self.0.handle(record).await.map_err(|_| Failure::retry("é".repeat(1 << 19)))
        }
    }

    let (s, binary) = (scenario(1), Vec::from_iter(0..=u8::MAX));
    s.set("retry.attempts", 1)
        .set("replay.attempts", 500)
        .set("replay.initial", "1ms")
        .set("replay.max", "1ms");
    s.produce([Input::new(Act::Broken).padding(&binary)]);
    let a = s.worker("a").start_with(|config, handler| pawl::Worker::new(config, Verbose(handler)));
    (1..=5).for_each(|hundreds| drop(s.wait_for_calls(0, 100 * hundreds)));
    let stored = a.wait_until("the last replay", |status| status.dead_letters.exhausted == 1).dead_letters;
    assert!(stored.bytes < 64 << 10, "{stored:?}");

    let [letter] = &s.dead_letters("a")[..] else { panic!("expected one entry") };
    assert_eq!((letter.entry.state, letter.entry.attempts), (EntryState::Exhausted, 501));
    assert_eq!(letter.value.as_ref().unwrap().0, [&b"\"Broken\" "[..], &binary].concat());
}

#[test]
fn background_and_commanded_replays_share_entries_through_a_kill() {
    let s = restartable(1);
    // Each entry has a lane of its own, so two calls for it at once would break the order.
    let act = |n| if n % 2 == 0 { Act::Broken } else { Act::Fail(8) };
    s.set("retry.attempts", 1).set("replay.attempts", 1000).set("replay.initial", "50ms");
    s.produce((0..200).map(|n| Input::new(act(n)).key(n)));
    let a = s.worker("a").spawn();
    s.wait_for_the_end();
    s.wait_for("the first successes", || {
        replay_all(&s);
        (s.successes() > 0).then_some(())
    });
    a.kill();

    let a = s.worker("a").spawn();
    s.wait_for_successes(100);
    a.wait_until("the successes to leave", |status| status.dead_letters.total() == 100);
    let mut parked = s.finish().parked;
    parked.sort_unstable();
    assert_eq!(parked, Vec::from_iter((0..200).step_by(2)));
}

/// As `pawl dlq replay --all` does.
fn replay_all(s: &Scenario) {
    s.block_on(async {
        let (client, mut replay) = (Client::connect(s.store("a")).await.unwrap(), Replay::new(Filter::all()));
        while client.replay(&mut replay).await.unwrap().next.is_some() {}
    });
}

#[test]
fn a_scenario_notices_dead_letters_that_vanish() {
    let s = scenario(1);
    s.produce(one_among(3, 1, Act::Permanent));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    a.stop();
    std::fs::remove_dir_all(s.store("a")).unwrap();
    assert_eq!(Promise::NoLoss.objections(&s.into_history()).len(), 1);
}
