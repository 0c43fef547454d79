use super::*;

const FLOWS: [FlowId; 2] = [FlowId(0), FlowId(1)];

/// Both flows are open.
fn scheduler(settings: &Settings, now: Instant) -> Scheduler {
    let mut scheduler = Scheduler::new(settings, now);
    for flow in FLOWS {
        scheduler.add(flow);
        scheduler.open(flow);
    }
    scheduler
}

#[test]
fn a_batch_is_no_longer_than_the_rate_allows() {
    let now = Instant::now();
    let mut scheduler =
        scheduler(&Settings { batch: 100, rate_limit: Some(100.0), ..Settings::for_tests() }, now);
    assert_eq!(scheduler.job_length(now + Duration::from_secs(1), FLOWS[0]), 6);
}

#[test]
fn no_entry_is_asked_for_while_every_call_fails() {
    let now = Instant::now();
    let mut scheduler = scheduler(&Settings::for_tests(), now);
    assert!(scheduler.replay_limit() > 0);
    for job in 0..8 {
        scheduler.breaker.note_failure(now, FLOWS[0], None, job);
    }
    assert_eq!(scheduler.replay_limit(), 0);
}

#[test]
fn the_share_of_a_flow_that_has_closed_goes_to_the_rest() {
    let mut scheduler = scheduler(&Settings::for_tests(), Instant::now());
    let half = scheduler.share();
    scheduler.close();
    assert_eq!(scheduler.share(), 2 * half);
}

#[test]
fn a_flow_that_was_at_its_limit_when_the_rate_ran_out_goes_first_next_time() {
    let now = Instant::now();
    let mut scheduler =
        scheduler(&Settings { concurrency: 1, rate_limit: Some(1.0), ..Settings::for_tests() }, now);
    scheduler.flows[0].jobs_out = 1;
    scheduler.flows_with_jobs = 1;
    scheduler.jobs_out = 1;
    for (flow, lane) in [(FLOWS[0], 0), (FLOWS[1], 1), (FLOWS[1], 2)] {
        scheduler.join_line(flow, LaneId(lane), false);
    }
    assert_eq!(scheduler.next_lane(now), Some(LaneId(1)));
    scheduler.note_sent(FLOWS[1], 1);
    assert_eq!(scheduler.next_lane(now), None);
    for (flow, lane) in FLOWS.into_iter().zip([9, 1]) {
        scheduler.note_report(flow, Duration::ZERO, &Report::returned(LaneId(lane)));
    }
    assert_eq!(scheduler.next_lane(now + Duration::from_secs(1)), Some(LaneId(0)));
}

#[test]
fn longer_calls_suit_a_convoy_only_while_other_flows_keep_the_driver_busy() {
    for (micros, others_are_busy, suits) in
        [(2, false, true), (3, false, false), (4, true, true), (5, true, false)]
    {
        let mut scheduler = scheduler(&Settings::for_tests(), Instant::now());
        if others_are_busy {
            scheduler.note_sent(FLOWS[1], 1);
        }
        for _ in 0..2 {
            let busy = Some(Duration::from_micros(100 * micros));
            scheduler.note_sent(FLOWS[0], 100);
            assert_eq!(scheduler.next_lane(Instant::now()), None);
            scheduler.note_report(
                FLOWS[0],
                Duration::ZERO,
                &Report { succeeded: 100, busy, ..Report::returned(LaneId(0)) },
            );
        }
        assert_eq!(scheduler.suits_a_convoy(FLOWS[0]), suits, "{micros} µs");
    }
}

#[test]
fn the_breaker_stays_open_until_its_last_flow_is_forgotten_and_then_starts_afresh() {
    let (now, mut breaker) = (Instant::now(), Breaker::new(true));
    for job in 0..8 {
        breaker.note_failure(now, FLOWS[job % 2], None, job as u64);
    }
    breaker.forget(FLOWS[0]);
    assert!(breaker.is_tripped(FLOWS[1]));
    breaker.forget(FLOWS[1]);
    assert!(!breaker.note_failure(now, FLOWS[0], None, 8));
}

#[test]
fn a_rate_limit_sets_no_deadline_once_no_lane_waits() {
    let now = Instant::now();
    let mut scheduler = scheduler(&Settings { rate_limit: Some(1.0), ..Settings::for_tests() }, now);
    scheduler.join_line(FLOWS[0], LaneId(0), false);
    assert_eq!(scheduler.next_lane(now), Some(LaneId(0)));
    assert_eq!(scheduler.next_lane(now), None);
    scheduler.note_sent(FLOWS[0], 1);
    assert_eq!(scheduler.deadline(), None);
}
