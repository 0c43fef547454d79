//! 100 tenants on 6 partitions, each with 12 records a second.

use super::rig::{Answer, Rig, Seen, millis};
use super::*;
use crate::config::{TenantLimits, Tenants};
use crate::status::TenantState;

const GOOD: Answer = (millis(10), None);
const HANGS: Answer = (Duration::from_secs(60), Some(Next::TimedOut));
const UNAVAILABLE: Answer = (millis(1), Some(Next::Retry));
const QUIET: Duration = Duration::from_secs(5);
const GAP: Duration = millis(5);

fn rig(tenants: Tenants) -> Rig {
    let mut rig = Rig::new(6, 1000, Settings { tenants: Some(tenants), ..Settings::for_tests() });
    rig.gap = GAP;
    rig.tenant_of = |offset| offset as u64 % 100;
    rig
}

impl Rig {
    fn longest_wait(&self, is_healthy: impl Fn(u64) -> bool) -> Duration {
        let healthy = self.successes().filter(|seen| is_healthy(seen.tenant));
        healthy.map(|seen| seen.at - self.gap * seen.offset as u32).max().unwrap()
    }

    #[track_caller]
    fn assert_recovered(&self) {
        let status = self.status();
        assert!(
            self.parked == 0 && status.buffered_records < 30 && !self.is_tripped(),
            "{} parked: {status:?}",
            self.parked
        );
    }

    fn calls_of(&self, tenant: u64) -> Vec<Seen> {
        self.calls.iter().map(|&(seen, _)| seen).filter(|seen| seen.tenant == tenant).collect()
    }

    fn state_of(&self, tenant: u64) -> TenantState {
        let listed = self.status().tenants.unwrap().listed;
        listed.into_iter().find(|it| it.name == tenant.to_string()).unwrap().state
    }
}

#[test]
fn tenants_that_hang_fail_or_refuse_cost_the_others_no_time() {
    let mut rig = rig(Tenants::default());
    rig.serve(2 * SECONDS, |_| GOOD);
    let usual_wait = rig.longest_wait(|_| true);
    rig.serve(70 * SECONDS, |seen| match seen.tenant {
        0..5 => HANGS,
        5 => UNAVAILABLE,
        6 => (millis(1), Some(Next::RetryAfter(QUIET))),
        _ => GOOD,
    });
    assert!(rig.longest_wait(|tenant| tenant > 6) <= usual_wait);
    assert_eq!(rig.successes().count(), 93 * 12 * 70);
    use TenantState::{Busy, Failing, Limited};
    assert_eq!([0, 5, 6, 7].map(|tenant| rig.state_of(tenant)), [Failing, Failing, Limited, Busy]);
    assert!(rig.parked <= 10 && !rig.status().outage, "{}", rig.parked);

    rig.serve(70 * SECONDS, |_| GOOD);
    rig.assert_recovered();
}

#[test]
fn busy_tenants_that_hang_one_after_another_never_fill_the_pool() {
    let mut rig = rig(Tenants::default());
    (rig.gap, rig.records) = (Duration::ZERO, 3000);
    rig.tenant_of = |offset| offset as u64 % 5;
    rig.serve(15 * SECONDS, |seen| {
        if seen.tenant < 4 && seen.at > millis(100 * (seen.tenant + 1)) { HANGS } else { GOOD }
    });
    assert!(rig.calls.iter().all(|(seen, _)| seen.running < 63));
    assert_eq!(rig.calls_of(4).len(), 3600);
}

#[test]
fn one_time_out_does_not_leave_a_tenant_behind_those_that_always_hang() {
    let mut rig = rig(Tenants::default());
    rig.serve(400 * SECONDS, |seen| match seen.tenant {
        0..8 => HANGS,
        99 if (100 * SECONDS..110 * SECONDS).contains(&seen.at) => HANGS,
        _ => GOOD,
    });
    assert!(rig.calls_of(99).last().unwrap().at > 399 * SECONDS);
}

#[test]
fn a_tenant_that_asks_for_quiet_gets_one_probe_after_each() {
    let mut rig = rig(Tenants::default());
    rig.serve(
        30 * SECONDS,
        |seen| if seen.tenant == 0 { (millis(1), Some(Next::RetryAfter(QUIET))) } else { GOOD },
    );
    let later: Vec<_> = rig.calls_of(0).into_iter().map(|seen| seen.at).filter(|at| !at.is_zero()).collect();
    assert!(
        later.len() == 5 && later[0] >= QUIET && later.is_sorted_by(|a, b| *b >= *a + QUIET),
        "{later:?}"
    );
    assert_eq!(rig.parked, 0);
}

#[test]
fn one_record_that_always_asks_for_quiet_is_parked_in_the_end() {
    let mut rig = rig(Tenants::default());
    let is_bad = |seen: Seen| (seen.partition, seen.offset) == (0, 0);
    rig.serve(
        30 * SECONDS,
        |seen| if is_bad(seen) { (millis(1), Some(Next::RetryAfter(SECONDS))) } else { GOOD },
    );
    assert!(rig.parked == 1 && rig.status().buffered_records < 30);
}

#[test]
fn a_total_outage_of_a_minute_parks_at_most_ten_records_however_many_tenants_there_are() {
    for tenant_of in [|_| 0, |offset| offset as u64 % 100, |offset| offset as u64] {
        let mut rig = rig(Tenants::default());
        rig.tenant_of = tenant_of;
        rig.serve(60 * SECONDS, |_| UNAVAILABLE);
        assert!(rig.parked <= 10, "{}", rig.parked);
        rig.serve(60 * SECONDS, |_| GOOD);
        rig.assert_recovered();
    }
}

#[test]
fn tenants_take_turns_by_the_time_that_they_use() {
    let mut rig = Rig::new(
        1,
        0,
        Settings { concurrency: 1, tenants: Some(Tenants::default()), ..Settings::for_tests() },
    );
    rig.records = 4000;
    rig.tenant_of = |offset| offset as u64 % 2;
    rig.serve(10 * SECONDS, |seen| (millis(10 + 90 * seen.tenant), None));
    let [quick, slow] = [0, 1].map(|tenant| rig.calls_of(tenant).len());
    assert!((470..530).contains(&quick) && (47..=53).contains(&slow), "{quick} and {slow}");
}

#[test]
fn limits_hold_for_each_tenant_and_an_operator_changes_them() {
    let overrides = [("1".into(), TenantLimits { concurrency: None, rate_limit: Some(50.0) })].into();
    let mut rig = rig(Tenants { concurrency: Some(2), overrides, ..Tenants::default() });
    (rig.gap, rig.records) = (Duration::ZERO, 3000);
    rig.tenant_of = |offset| offset as u64 % 3;
    let rates = |rig: &mut Rig| {
        rig.serve(2 * SECONDS, |_| GOOD);
        [0, 1, 2].map(|tenant| (rig.calls_of(tenant).len() + 10) / 20 * 10)
    };
    assert_eq!(rates(&mut rig), [200, 50, 200]);
    assert_eq!(rig.state_of(0), TenantState::Limited);
    for (tenant, steer) in
        [("0", Steer::Pause(true)), ("1", Steer::RateLimit(None)), ("2", Steer::Concurrency(4))]
    {
        rig.bench.session.steer_tenant(rig.bench.now, tenant, steer).unwrap();
    }
    assert_eq!(rates(&mut rig), [0, 200, 400]);
    assert_eq!(rig.state_of(0), TenantState::Paused);
}

#[test]
fn without_a_store_to_defer_to_the_status_says_that_a_backlog_stays_in_kafka() {
    let settings =
        Settings { tenants: Some(Tenants::default()), max_buffered_bytes: 100_000, ..Settings::for_tests() };
    let mut rig = Rig::new(1, 0, settings);
    rig.serve(SECONDS, |_| HANGS);
    assert!(rig.status().tenants.unwrap().backlog_in_kafka);
}

#[test]
fn a_worker_that_is_merely_behind_defers_nothing() {
    for (tenant_of, call) in
        [((|offset| offset as u64 % 100) as fn(_) -> _, millis(50)), (|offset| offset as u64 % 3, millis(1))]
    {
        let settings = Settings {
            tenants: Some(Tenants::default()),
            defers: true,
            max_buffered_bytes: 4 << 20,
            ..Settings::for_tests()
        };
        let mut rig = Rig::new(2, 999, settings);
        rig.tenant_of = tenant_of;
        rig.serve(300 * call, |_| (call, None));
        assert_eq!(rig.status().counts.deferred, 0, "{call:?}");
    }
}

#[test]
fn endless_tenants_take_bounded_room() {
    let mut rig = rig(Tenants::default());
    (rig.gap, rig.records) = (Duration::ZERO, 25_000);
    rig.tenant_of = |offset| offset as u64;
    rig.serve(30 * SECONDS, |_| GOOD);
    assert_eq!((rig.succeeded[0], rig.status().tenants.unwrap().listed.len()), (25_000, 100));
    assert!(rig.bench.session.scheduler.flow_count() < 17_000);
}
