//! The breaker and the shares of the pool, under a load that never ends and with a worker's default settings.

use std::cell::Cell;

use super::*;

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const CALL: Duration = millis(100);
const SECOND: Duration = millis(1000);

/// Takes a call's partition, and whether it is a replay.
type Handler<'a> = &'a dyn Fn(usize, bool) -> (Duration, Option<Next>);

struct Rig {
    bench: Bench,
    /// The lanes of each partition. With none, no record waits for another.
    keys: u64,
    /// How many records each partition has.
    records: i64,
    offsets: Vec<i64>,
    queue: VecDeque<Job>,
    running: Vec<(Instant, PartitionId, Report)>,
    succeeded: Vec<usize>,
    parked: usize,
}

impl Rig {
    fn new(partitions: usize, keys: u64, settings: Settings) -> Self {
        let mut rig = Self {
            bench: Bench::new(Settings { concurrency: 8, max_buffered_bytes: 100_000, ..settings }),
            keys,
            records: i64::MAX,
            offsets: Vec::new(),
            queue: VecDeque::new(),
            running: Vec::new(),
            succeeded: Vec::new(),
            parked: 0,
        };
        (0..partitions).for_each(|_| rig.assign());
        rig
    }

    fn assign(&mut self) {
        self.bench.assign(PartitionId(self.offsets.len()), None);
        self.offsets.push(0);
        self.succeeded.push(0);
    }

    /// Runs for this long, and counts its successes and parkings from zero.
    fn run(&mut self, length: Duration, handler: Handler) {
        let end = self.bench.now + length;
        self.succeeded.fill(0);
        self.parked = 0;
        while self.bench.now < end {
            let now = self.bench.now;
            for (_, id, report) in self.running.extract_if(.., |(ends, ..)| *ends <= now) {
                self.succeeded[id.0] += report.succeeded;
                self.bench.session.handle_report(now, report);
            }
            (0..self.offsets.len()).for_each(|partition| self.read(partition));
            let jobs = self.bench.poll();
            let acted = self.act();
            self.queue.extend(jobs);
            self.start_calls(handler);
            let ends = self.running.iter().map(|(ends, ..)| *ends);
            let deadline = ends.fold(end.min(self.bench.session.poll_deadline()), Instant::min);
            self.bench.now = if acted { now } else { deadline.max(now) };
        }
    }

    fn read(&mut self, partition: usize) {
        while self.offsets[partition] < self.records && self.bench.has_room(PartitionId(partition)) {
            self.bench.read_record(PartitionId(partition), self.record(partition, self.offsets[partition]));
            self.offsets[partition] += 1;
        }
    }

    fn record(&self, partition: usize, offset: i64) -> Record {
        record_of(&[0; 86], PartitionId(partition), offset, (offset as u64).checked_rem(self.keys))
    }

    /// Returns whether there was any action.
    fn act(&mut self) -> bool {
        let mut acted = false;
        while let Some(action) = self.bench.session.poll_action() {
            acted = true;
            match action {
                Action::Commit(_) => self.bench.answer_commit(CommitOutcome::Accepted),
                Action::Store(StoreRequest::Write { ticket, lane, change, .. }) => {
                    self.parked += usize::from(matches!(change, EntryChange::Park { .. }));
                    if let Some(lane) = lane.filter(|_| self.bench.session.settings.is_strict()) {
                        self.bench.handle(Event::Store(StoreEvent::Blocked(vec![(lane.0, true)])));
                    }
                    self.bench.handle(Event::Store(StoreEvent::Written { ticket, durable: true }));
                }
                Action::Recall => {
                    for Job { lane, .. } in std::mem::take(&mut self.queue) {
                        self.bench.session.handle_report(self.bench.now, Report::returned(lane));
                    }
                }
                _ => {}
            }
        }
        acted
    }

    fn start_calls(&mut self, handler: Handler) {
        while self.running.len() < self.bench.session.settings.concurrency
            && let Some(Job { lane, partition, calls, .. }) = self.queue.pop_front()
        {
            let (takes, failure) = handler(partition.0, calls[0].replay);
            self.running.push((self.bench.now + takes, partition, report(lane, failure)));
        }
    }

    fn is_tripped(&self) -> bool {
        (0..self.offsets.len()).any(|partition| self.bench.session.is_tripped(PartitionId(partition)))
    }
}

fn healthy(_: usize, _: bool) -> (Duration, Option<Next>) {
    (CALL, None)
}

fn failing(_: usize, _: bool) -> (Duration, Option<Next>) {
    (millis(1), Some(Next::Retry))
}

#[test]
fn a_total_outage_of_a_minute_parks_at_most_ten_records() {
    // No keys is the ordering `none`, and one is `partition`.
    for (partitions, keys) in [1, 3, 12].into_iter().flat_map(|n| [0, 1, 2, 7, 1000].map(|keys| (n, keys))) {
        let mut rig = Rig::new(partitions, keys, Settings { seed: keys, ..Settings::for_tests() });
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
    let mut rig = Rig::new(1, 0, Settings::for_tests());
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
        let mut rig = Rig::new(1, 1, Settings { seed, ..Settings::for_tests() });
        rig.run(60 * SECOND, &failing);
        assert!(rig.parked <= 10 && rig.is_tripped(), "seed {seed} parked {}", rig.parked);
    }
}

#[test]
fn under_strict_order_a_total_outage_of_a_minute_parks_at_most_ten_records() {
    for keys in [20, 1000] {
        let mut rig = Rig::new(3, keys, strict());
        rig.run(60 * SECOND, &failing);
        assert!(rig.parked <= 10, "{keys} keys parked {}", rig.parked);
    }
}

#[test]
fn without_the_breaker_the_same_outage_parks_hundreds() {
    let mut rig = Rig::new(3, 1000, Settings { breaker: false, ..Settings::for_tests() });
    rig.run(20 * SECOND, &failing);
    assert!(rig.parked > 200, "{}", rig.parked);
}

#[test]
fn quick_failures_among_slow_successes_cost_no_throughput() {
    let (mut rig, calls) = (Rig::new(1, 0, Settings::for_tests()), Cell::new(0));
    rig.run(10 * SECOND, &|_, _| match calls.replace(calls.get() + 1) % 5 {
        0 => (millis(1), Some(Next::Retry)),
        _ => (CALL, None),
    });
    // The pool can make 800 slow calls in that time.
    assert!(rig.succeeded[0] > 780, "{:?}", rig.succeeded);
}

#[test]
fn permanent_failures_never_trip_it() {
    let mut rig = Rig::new(2, 1000, Settings::for_tests());
    rig.run(5 * SECOND, &|_, _| (CALL, Some(Next::GiveUp)));
    assert!(rig.parked > 350 && !rig.is_tripped(), "{}", rig.parked);
}

#[test]
fn failed_replays_never_trip_it() {
    let mut rig = Rig::new(1, 1000, Settings::for_tests());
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
    let mut rig = Rig::new(4, 1000, Settings::for_tests());
    rig.run(20 * SECOND, &|partition, _| (CALL, (partition == 0).then_some(Next::Retry)));
    // The pool can make 1,600 calls in that time.
    assert!(rig.succeeded[1..].iter().all(|&succeeded| succeeded > 480), "{:?}", rig.succeeded);
}

#[test]
fn a_partition_whose_calls_hang_takes_no_more_than_its_share_after_the_first_time_out() {
    let mut rig = Rig::new(4, 1000, Settings::for_tests());
    let hanging = |partition, _| if partition == 0 { (10 * SECOND, Some(Next::Retry)) } else { (CALL, None) };
    rig.run(millis(200), &|_, _| (millis(1), None));
    rig.run(21 * SECOND, &hanging);
    rig.run(30 * SECOND, &hanging);
    // Its share is three slots of the eight, and the other five can make 1,500 calls.
    assert!(rig.succeeded[1..].iter().all(|&succeeded| succeeded > 450), "{:?}", rig.succeeded);
}

#[test]
fn a_partition_that_is_stuck_leaves_room_for_one_that_is_assigned_later() {
    let mut rig = Rig::new(1, 1000, Settings::for_tests());
    rig.run(SECOND, &failing);
    rig.assign();
    rig.run(5 * SECOND, &|partition, _| (CALL, (partition == 0).then_some(Next::Retry)));
    assert!(rig.succeeded[1] > 300, "{:?}", rig.succeeded);
}

#[test]
fn after_a_minute_a_run_of_bad_records_drains_by_one_in_five_seconds() {
    let mut rig = Rig::new(1, 1000, Settings::for_tests());
    rig.run(60 * SECOND, &failing);
    assert_eq!(rig.parked, 0);
    rig.run(100 * SECOND, &failing);
    assert!((19..=21).contains(&rig.parked), "{}", rig.parked);
}
