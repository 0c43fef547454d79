//! The breaker and the shares of the pool, under a load that never ends and with a worker's default settings.

use std::cell::Cell;

use super::rig::{Answer, Rig, millis};
use super::*;

const CALL: Duration = millis(100);
const SECOND: Duration = millis(1000);

impl Rig {
    fn small(partitions: usize, keys: u64, settings: Settings) -> Self {
        Self::new(partitions, keys, Settings { concurrency: 8, max_buffered_bytes: 100_000, ..settings })
    }

    /// The handler takes a call's partition, and whether it is a replay.
    fn run(&mut self, length: Duration, handler: &dyn Fn(usize, bool) -> Answer) {
        self.serve(length, |seen| handler(seen.partition, seen.replay));
    }
}

fn healthy(_: usize, _: bool) -> Answer {
    (CALL, None)
}

fn failing(_: usize, _: bool) -> Answer {
    (millis(1), Some(Next::Retry))
}

#[test]
fn a_total_outage_of_a_minute_parks_at_most_ten_records() {
    // No keys is the ordering `none`, and one is `partition`.
    for (partitions, keys) in [1, 3, 12].into_iter().flat_map(|n| [0, 1, 2, 7, 1000].map(|keys| (n, keys))) {
        let mut rig = Rig::small(partitions, keys, Settings { seed: keys, ..Settings::for_tests() });
        rig.run(SECOND, &healthy);
        rig.run(60 * SECOND, &failing);
        assert!(rig.parked <= 10, "{partitions} partitions of {keys} keys parked {}", rig.parked);
        rig.run(5 * SECOND, &healthy);
        assert!(rig.parked == 0 && !rig.is_tripped(), "{partitions} partitions of {keys} keys");
        assert!(!rig.succeeded.contains(&0), "{partitions} partitions of {keys} keys: {:?}", rig.succeeded);
    }
}

#[test]
fn bad_records_that_fail_faster_than_their_neighbours_succeed_are_parked_without_delay() {
    let mut rig = Rig::small(1, 0, Settings::for_tests());
    let calls = Cell::new(0);
    // Of the first 30 calls, every sixth is good and slow. No good record is left to probe with.
    rig.records = 30;
    rig.run(20 * SECOND, &|_, _| match calls.replace(calls.get() + 1) {
        call @ ..30 if call % 6 == 5 => (CALL, None),
        _ => (millis(1), Some(Next::Retry)),
    });
    assert_eq!((rig.succeeded[0], rig.parked), (5, 25));
}

#[test]
fn an_outage_on_a_single_lane_trips_it_too() {
    for seed in 0..10 {
        let mut rig = Rig::small(1, 1, Settings { seed, ..Settings::for_tests() });
        rig.run(60 * SECOND, &failing);
        assert!(rig.parked <= 10 && rig.is_tripped(), "seed {seed} parked {}", rig.parked);
    }
}

#[test]
fn under_strict_order_a_total_outage_of_a_minute_parks_at_most_ten_records() {
    for keys in [20, 1000] {
        let mut rig = Rig::small(3, keys, strict());
        rig.run(60 * SECOND, &failing);
        assert!(rig.parked <= 10, "{keys} keys parked {}", rig.parked);
    }
}

#[test]
fn without_the_breaker_the_same_outage_parks_hundreds() {
    let mut rig = Rig::small(3, 1000, Settings { breaker: false, ..Settings::for_tests() });
    rig.run(20 * SECOND, &failing);
    assert!(rig.parked > 200, "{}", rig.parked);
}

#[test]
fn quick_failures_among_slow_successes_cost_no_throughput() {
    let (mut rig, calls) = (Rig::small(1, 0, Settings::for_tests()), Cell::new(0));
    rig.run(10 * SECOND, &|_, _| match calls.replace(calls.get() + 1) % 5 {
        0 => (millis(1), Some(Next::Retry)),
        _ => (CALL, None),
    });
    // The pool can make 800 slow calls in that time.
    assert!(rig.succeeded[0] > 780, "{:?}", rig.succeeded);
}

#[test]
fn permanent_failures_never_trip_it() {
    let mut rig = Rig::small(2, 1000, Settings::for_tests());
    rig.run(5 * SECOND, &|_, _| (CALL, Some(Next::GiveUp)));
    assert!(rig.parked > 350 && !rig.is_tripped(), "{}", rig.parked);
}

#[test]
fn failed_replays_never_trip_it() {
    let mut rig = Rig::small(1, 1000, Settings::for_tests());
    for offset in 0..300 {
        let due = Due { calls: 0, replay: 1, ..Due::default() };
        rig.bench.session.take_due(rig.bench.now, rig.record(0, offset), None, due);
    }
    // The replays fill the buffer, so the first hundred calls are all theirs.
    rig.run(10 * SECOND, &|_, replay| (CALL, replay.then_some(Next::Retry)));
    assert!(rig.parked == 300 && rig.succeeded[0] > 0 && !rig.is_tripped(), "{}", rig.parked);
}

#[test]
fn a_partition_that_always_fails_leaves_the_pool_to_the_others() {
    let mut rig = Rig::small(4, 1000, Settings::for_tests());
    rig.run(20 * SECOND, &|partition, _| (CALL, (partition == 0).then_some(Next::Retry)));
    // The pool can make 1,600 calls in that time.
    assert!(rig.succeeded[1..].iter().all(|&succeeded| succeeded > 480), "{:?}", rig.succeeded);
}

#[test]
fn a_partition_whose_calls_hang_takes_no_more_than_its_share_after_the_first_time_out() {
    let mut rig = Rig::small(4, 1000, Settings::for_tests());
    let hanging = |partition, _| if partition == 0 { (10 * SECOND, Some(Next::Retry)) } else { (CALL, None) };
    rig.run(millis(200), &|_, _| (millis(1), None));
    rig.run(21 * SECOND, &hanging);
    rig.run(30 * SECOND, &hanging);
    // Its share is three slots of the eight, and the other five can make 1,500 calls.
    assert!(rig.succeeded[1..].iter().all(|&succeeded| succeeded > 450), "{:?}", rig.succeeded);
}

#[test]
fn a_partition_that_is_stuck_leaves_room_for_one_that_is_assigned_later() {
    let mut rig = Rig::small(1, 1000, Settings::for_tests());
    rig.run(SECOND, &failing);
    rig.assign();
    rig.run(5 * SECOND, &|partition, _| (CALL, (partition == 0).then_some(Next::Retry)));
    assert!(rig.succeeded[1] > 300, "{:?}", rig.succeeded);
}

#[test]
fn after_a_minute_a_run_of_bad_records_drains_by_one_in_five_seconds() {
    let mut rig = Rig::small(1, 1000, Settings::for_tests());
    rig.run(60 * SECOND, &failing);
    assert_eq!(rig.parked, 0);
    rig.run(100 * SECOND, &failing);
    assert!((19..=21).contains(&rig.parked), "{}", rig.parked);
}
