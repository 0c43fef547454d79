//! The circuit breaker keeps an outage out of the store.

use std::thread;
use std::time::{Duration, Instant};

use pawl_tests::{Act, Promise, Switch};

use crate::scenarios::{acting, passing, scenario};

/// Retries run out within a fifth of a second here, so without the breaker every record would be parked.
/// The calls that are under way when the outage begins still succeed.
pub fn a_total_outage_parks_at_most_ten_records(length: Duration) {
    const WAVE: usize = 400;
    let s = scenario(4);
    s.set("retry.initial", "50ms").set("retry.max", "100ms");
    let a = s.worker("a").set("breaker.enabled", true).set("replay.attempts", 1000).start();
    let wave = || s.produce(acting(WAVE, 4, |_| Act::Sleep(20))).end;
    s.wait_for_successes(wave() - WAVE / 2);

    s.switch(Switch::Outage, true);
    wave();
    a.wait_until("the breaker to open", |status| status.outage);
    let end = Instant::now() + length;
    while Instant::now() < end {
        wave();
        thread::sleep(Duration::from_millis(500));
    }
    s.switch(Switch::Outage, false);

    s.wait_for_successes(wave());
    let status = a.wait_until("the recovery", |status| !status.outage && status.dead_letters.total() == 0);
    eprintln!("{} of {} records were parked", status.counts.parked, s.successes());
    assert!(status.counts.parked <= 10, "{:?}", status.counts);
}

#[test]
fn a_stop_during_an_outage_does_not_say_that_the_breaker_has_closed() {
    let s = scenario(1);
    s.set("breaker.enabled", true).waive(Promise::Live).switch(Switch::Outage, true);
    s.produce(passing(100, 1));
    let a = s.worker("a").start();
    a.wait_to_log("the circuit breaker has opened");
    a.stop();
    assert!(!a.log().contains("has closed"), "{}", a.log());
}
