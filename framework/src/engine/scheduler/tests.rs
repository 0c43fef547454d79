use super::*;
use crate::engine::Report;
use crate::model::Next;

const PARTITIONS: [PartitionId; 2] = [PartitionId(0), PartitionId(1)];
const FLOWS: [FlowId; 2] = [FlowId(0), FlowId(1)];

/// Both partitions are open.
fn scheduler(settings: &Settings, now: Instant) -> Scheduler {
    let mut scheduler = Scheduler::new(settings, now);
    for partition in PARTITIONS {
        scheduler.add(partition);
        scheduler.open(partition);
    }
    scheduler
}

impl Scheduler {
    pub(in crate::engine) fn flow_count(&self) -> usize {
        self.flows.len()
    }

    fn join(&mut self, now: Instant, flow: FlowId, lane: usize) {
        self.join_line(flow, LaneId(lane), Past::Untried, false, now);
    }

    /// Sends the next job, of so many records, and ends the round.
    fn send(&mut self, now: Instant, records: usize) -> (LaneId, Sent) {
        let turn = self.next_turn(now).unwrap();
        let sent = self.note_sent(now, turn, records);
        assert!(self.next_turn(now).is_none());
        (turn.lane, sent)
    }

    fn fail(&mut self, now: Instant, flow: FlowId) -> Blame {
        self.note_failure(
            now,
            &Sent::default(),
            Symptom { flow, lane: None, next: Next::Retry, is_evidence: true },
        )
    }
}

#[test]
fn a_batch_is_no_longer_than_the_rate_allows() {
    let now = Instant::now();
    let mut scheduler =
        scheduler(&Settings { batch: 100, rate_limit: Some(100.0), ..Settings::for_tests() }, now);
    scheduler.join(now, FLOWS[0], 0);
    assert_eq!(scheduler.next_turn(now + Duration::from_secs(1)).unwrap().most_records, 6);
}

#[test]
fn no_entry_is_asked_for_while_every_call_fails() {
    let now = Instant::now();
    let mut scheduler = scheduler(&Settings::for_tests(), now);
    assert!(scheduler.replay_limit() > 0);
    for _ in 0..8 {
        scheduler.fail(now, FLOWS[0]);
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
    let (now, second) = (Instant::now(), Duration::from_secs(1));
    let mut scheduler =
        scheduler(&Settings { concurrency: 1, rate_limit: Some(1.0), ..Settings::for_tests() }, now);
    scheduler.join(now, FLOWS[0], 9);
    let first = scheduler.send(now, 1);
    for (flow, lane) in [(FLOWS[0], 0), (FLOWS[1], 1), (FLOWS[1], 2)] {
        scheduler.join(now, flow, lane);
    }
    let other = scheduler.send(now + second, 1);
    assert_eq!(other.0, LaneId(1));
    for (partition, (lane, mut sent)) in PARTITIONS.into_iter().zip([first, other]) {
        scheduler.note_report(now, &mut sent, partition, Duration::ZERO, &Report::returned(lane));
    }
    assert_eq!(scheduler.send(now + 2 * second, 1).0, LaneId(0));
}

#[test]
fn longer_calls_suit_a_convoy_only_while_other_flows_keep_the_driver_busy() {
    for (micros, others_are_busy, suits) in
        [(2, false, true), (3, false, false), (4, true, true), (5, true, false)]
    {
        let now = Instant::now();
        let mut scheduler = scheduler(&Settings::for_tests(), now);
        if others_are_busy {
            scheduler.join(now, FLOWS[1], 1);
            scheduler.send(now, 1);
        }
        for _ in 0..2 {
            scheduler.join(now, FLOWS[0], 0);
            let (lane, mut sent) = scheduler.send(now, 100);
            let busy = Duration::from_micros(100 * micros);
            let report = Report { succeeded: 100, busy, waited: false, ..Report::returned(lane) };
            scheduler.note_report(now, &mut sent, PARTITIONS[0], Duration::ZERO, &report);
        }
        assert_eq!(scheduler.suits_a_convoy(PARTITIONS[0]), suits, "{micros} µs");
    }
}

#[test]
fn an_outage_lasts_until_its_last_flow_is_forgotten_and_then_starts_afresh() {
    let now = Instant::now();
    let mut scheduler = scheduler(&Settings::for_tests(), now);
    for failure in 0..9 {
        scheduler.fail(now, FLOWS[failure % 2]);
    }
    scheduler.forget_failures(FLOWS[0]);
    assert!(scheduler.is_tripped(FLOWS[1]));
    scheduler.forget_failures(FLOWS[1]);
    assert_eq!(scheduler.fail(now, FLOWS[0]), Blame::Record);
}

#[test]
fn a_rate_limit_sets_no_deadline_once_no_lane_waits() {
    let now = Instant::now();
    let mut scheduler = scheduler(&Settings { rate_limit: Some(1.0), ..Settings::for_tests() }, now);
    scheduler.join(now, FLOWS[0], 0);
    scheduler.send(now, 1);
    assert_eq!(scheduler.deadline(), None);
}
