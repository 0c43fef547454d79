//! The adaptive limit, against downstreams whose capacity changes.

use super::rig::{Answer, Rig, Seen, millis};
use super::*;

const CALL: Duration = millis(50);
const PHASE: Duration = Duration::from_secs(20);

fn rig(keys: u64) -> Rig {
    Rig::new(6, keys, Settings { adaptive: true, concurrency: 256, ..Settings::for_tests() })
}

fn limit(rig: &Rig) -> usize {
    rig.status().adaptive_limit.unwrap()
}

/// Its calls share its capacity, so its rate has a plateau.
fn shares(capacity: usize, seen: Seen) -> Answer {
    (CALL.mul_f64(((seen.running + 1) as f64 / capacity as f64).max(1.0)), None)
}

/// Its rate falls beyond its capacity.
fn thrashes(capacity: usize, seen: Seen) -> Answer {
    (CALL.mul_f64(((seen.running + 1) as f64 / capacity as f64).max(1.0).powi(2)), None)
}

fn refuses(capacity: usize, seen: Seen) -> Answer {
    if seen.running < capacity { (CALL, None) } else { (millis(1), Some(Next::Retry)) }
}

#[test]
fn it_gets_most_of_the_best_rate_as_the_capacity_changes() {
    for (name, downstream) in
        [("shares", shares as fn(_, _) -> _), ("thrashes", thrashes), ("refuses", refuses)]
    {
        let (mut rig, mut rng) = (rig(0), fastrand::Rng::with_seed(1));
        for capacity in [40, 10, 80] {
            rig.serve(PHASE, |seen| {
                let (time, failure) = downstream(capacity, seen);
                (time.mul_f64(0.9 + rng.f64() / 5.0), failure)
            });
            let share =
                rig.succeeded.iter().sum::<usize>() as f64 / (capacity as f64 * PHASE.div_duration_f64(CALL));
            assert!(
                share >= 0.85 && rig.parked == 0,
                "{name} at {capacity}: {share:.2}, {} parked",
                rig.parked
            );
        }
    }
}

#[test]
fn it_does_not_drift_on_a_plateau_even_if_calls_vary_widely() {
    let (mut rig, mut rng) = (rig(0), fastrand::Rng::with_seed(1));
    for _ in 0..20 {
        rig.serve(15 * SECONDS, |seen| (shares(20, seen).0.mul_f64(-rng.f64().ln()) + millis(1), None));
        assert!((12..=45).contains(&limit(&rig)), "{}", limit(&rig));
    }
}

#[test]
fn it_does_not_rise_while_it_does_not_bind() {
    let (mut idle, mut few_keys) = (rig(0), rig(2));
    idle.gap = millis(200);
    for (rig, most) in [(&mut idle, 8), (&mut few_keys, 16)] {
        for _ in 0..20 {
            rig.serve(10 * SECONDS, |_| (CALL, None));
            assert!(limit(rig) <= most, "{}", limit(rig));
        }
    }
    assert!(few_keys.succeeded.iter().sum::<usize>() > 2200, "{:?}", few_keys.succeeded);
}

#[test]
fn a_few_bad_records_do_not_keep_it_down() {
    let (mut rig, mut rng) = (rig(0), fastrand::Rng::with_seed(1));
    rig.serve(10 * SECONDS, |seen| {
        (CALL.mul_f64(0.5 + rng.f64()), (seen.offset % 50 == seen.partition as i64).then_some(Next::Retry))
    });
    assert!(limit(&rig) >= 200, "{}", limit(&rig));
}

#[test]
fn a_total_outage_of_a_minute_still_parks_at_most_ten_records() {
    let mut rig = rig(1000);
    rig.serve(5 * SECONDS, |seen| shares(40, seen));
    rig.serve(60 * SECONDS, |_| (millis(1), Some(Next::Retry)));
    assert!(rig.parked <= 10 && rig.is_tripped(), "{}", rig.parked);
    rig.serve(10 * SECONDS, |seen| shares(40, seen));
    assert!(limit(&rig) >= 30, "{}", limit(&rig));
}
