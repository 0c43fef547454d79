//! A downstream that fails in part, under a worker's default settings.

use super::rig::{Answer, Rig, Seen, millis};
use super::*;

const GOOD: Answer = (millis(10), None);
const UNAVAILABLE: Answer = (millis(1), Some(Next::Retry));
const REFUSED: Answer = (millis(1), Some(Next::RetryAfter(Duration::from_secs(60))));

fn rig(partitions: usize, records: i64) -> Rig {
    let mut rig = Rig::new(partitions, 0, Settings::for_tests());
    rig.records = records;
    rig
}

#[test]
fn good_records_behind_ten_thousand_bad_ones_are_done_within_30_seconds() {
    for answer in [UNAVAILABLE, REFUSED] {
        let mut rig = rig(6, 1667 + 17);
        rig.serve(30 * SECONDS, |seen| if seen.offset < 1667 { answer } else { GOOD });
        assert_eq!(rig.succeeded, [17; 6], "{answer:?}");
    }
}

#[test]
fn good_records_that_come_long_after_the_bad_ones_are_found_too() {
    let mut rig = rig(6, 1667);
    rig.serve(40 * SECONDS, |_| UNAVAILABLE);
    rig.records += 17;
    rig.serve(30 * SECONDS, |seen| if seen.offset < 1667 || seen.partition > 0 { UNAVAILABLE } else { GOOD });
    assert_eq!(rig.succeeded[0], 17);
}

#[test]
fn good_records_behind_500_bad_ones_in_one_partition_are_done_within_20_seconds() {
    let mut rig = rig(1, 5500);
    rig.serve(20 * SECONDS, |seen| if seen.offset < 500 { UNAVAILABLE } else { GOOD });
    assert_eq!(rig.succeeded, [5000]);
}

#[test]
fn good_records_between_two_runs_of_bad_ones_are_found() {
    let mut rig = rig(1, 3000);
    rig.serve(60 * SECONDS, |seen| if (1000..2000).contains(&seen.offset) { GOOD } else { UNAVAILABLE });
    assert!(rig.succeeded[0] > 0);
}

#[test]
fn an_outage_that_asks_for_a_delay_gets_it_and_parks_at_most_ten_records() {
    let mut rig = rig(5, i64::MAX);
    rig.gap = millis(100);
    rig.serve(145 * SECONDS, |_| REFUSED);
    assert!(rig.parked <= 10 && rig.calls.len() <= 30, "{} parked, {} calls", rig.parked, rig.calls.len());
    for (index, (first, _)) in rig.calls.iter().enumerate() {
        let is_early = |next: &Seen| {
            (next.partition, next.offset) == (first.partition, first.offset)
                && next.at < first.at + 60 * SECONDS
        };
        assert!(!rig.calls[index + 1..].iter().any(|(next, _)| is_early(next)), "{first:?}");
    }
    rig.serve(65 * SECONDS, |_| GOOD);
    assert!(rig.status().buffered_records < 30 && !rig.is_tripped());
}

#[test]
fn refusals_of_four_calls_in_five_slow_the_worker_down_and_park_few_records() {
    for partitions in [1, 6] {
        let (mut rig, mut rng) = (rig(partitions, 3000 / partitions as i64), fastrand::Rng::with_seed(1));
        rig.serve(10 * SECONDS, |_| if rng.u8(..5) > 0 { REFUSED } else { GOOD });
        assert!(
            rig.parked <= 20 && rig.calls.len() <= 300,
            "{} parked, {} calls",
            rig.parked,
            rig.calls.len()
        );
        rig.serve(62 * SECONDS, |_| GOOD);
        assert_eq!(rig.status().buffered_records, 0);
    }
}

#[test]
fn a_few_records_that_ask_for_a_long_delay_are_parked_and_slow_nothing_down() {
    let mut rig = rig(6, 1000);
    rig.serve(2 * SECONDS, |seen| if seen.offset % 20 == seen.partition as i64 { REFUSED } else { GOOD });
    assert_eq!((rig.parked, rig.successes().count()), (300, 5700));
}

#[test]
fn work_returns_gradually_after_an_outage() {
    let mut rig = rig(4, i64::MAX);
    rig.serve(5 * SECONDS, |_| UNAVAILABLE);
    rig.serve(4 * SECONDS, |_| GOOD);
    let back = rig.calls[0].0.at;
    let most_at_once =
        |within| rig.successes().filter(|seen| seen.at < back + within).map(|seen| seen.running + 1).max();
    assert_eq!([millis(150), millis(350), millis(2000)].map(most_at_once), [Some(4), Some(8), Some(64)]);
}

#[test]
fn keys_that_have_timed_out_retry_on_a_quarter_of_the_pool() {
    let mut rig = Rig::new(1, 1000, Settings::for_tests());
    (rig.records, rig.gap) = (12_000, millis(5));
    rig.serve(
        70 * SECONDS,
        |seen| if seen.offset % 10 == 0 { (5 * SECONDS, Some(Next::TimedOut)) } else { GOOD },
    );
    assert_eq!(rig.succeeded, [10_800]);
    let waited = |seen: Seen| seen.at - millis(5) * seen.offset as u32;
    assert!(rig.successes().filter(|seen| seen.at > 20 * SECONDS).all(|seen| waited(seen) < millis(50)));
}

#[test]
fn a_rate_limit_holds_when_a_frozen_downstream_wakes() {
    let mut rig = Rig::new(4, 0, Settings { rate_limit: Some(1000.0), ..Settings::for_tests() });
    let thaw = millis(2900);
    rig.serve(5 * SECONDS, |seen| {
        if (2 * SECONDS..thaw).contains(&seen.at) { (thaw - seen.at, None) } else { (millis(1), None) }
    });
    let starts = rig.calls.iter().filter(|(seen, _)| (thaw..thaw + SECONDS).contains(&seen.at)).count();
    assert!((990..=1051).contains(&starts), "{starts}");
}

#[test]
fn a_record_that_is_put_off_spends_no_attempt_and_trips_nothing() {
    let mut rig = rig(2, 100);
    rig.serve(20 * SECONDS, |_| (millis(1), Some(Next::Defer(SECONDS))));
    let status = rig.status();
    assert_eq!((rig.parked, rig.is_tripped(), status.counts.retried, rig.calls.len()), (0, false, 0, 4000));
    assert_eq!(status.partitions[0].oldest.as_ref().unwrap().attempts, 0);
}

fn searching() -> Rig {
    let mut rig = rig(12, i64::MAX);
    for (_, partition) in rig.bench.session.partitions.iter_mut() {
        partition.suspects = 1128;
    }
    rig
}

#[test]
fn a_search_for_a_killer_is_shown_and_ends_after_30_seconds() {
    let mut rig = searching();
    rig.serve(29 * SECONDS, |_| (millis(100), None));
    assert!(rig.status().isolating && rig.calls.iter().all(|(seen, _)| seen.running == 0));
    rig.serve(2 * SECONDS, |_| (millis(100), None));
    assert!(!rig.status().isolating && rig.calls.iter().any(|(seen, _)| seen.running == 63));
}

#[test]
fn a_suspect_that_hangs_does_not_prolong_the_search() {
    let mut rig = searching();
    rig.serve(31 * SECONDS, |_| (60 * SECONDS, Some(Next::TimedOut)));
    assert!(!rig.status().isolating && rig.calls.len() == 64);
}

#[test]
fn an_outage_or_an_operator_ends_a_search() {
    let mut rig = searching();
    rig.serve(SECONDS, |_| UNAVAILABLE);
    assert!(!rig.status().isolating);

    let mut rig = searching();
    rig.serve(SECONDS, |_| GOOD);
    rig.bench.handle(Event::Command(Command::Pause(false)));
    rig.serve(SECONDS, |_| GOOD);
    assert!(!rig.status().isolating && rig.calls.len() > 6000);
}
