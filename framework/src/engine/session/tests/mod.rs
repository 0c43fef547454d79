//! Orders of events that the simulation seldom draws.

macro_rules! has {
    ($actions:expr, $pattern:pat $(if $guard:expr)?) => {
        $actions.iter().any(|action| matches!(action, $pattern $(if $guard)?))
    };
}

mod adaptive;
mod bounds;
mod conditions;
mod deferring;
mod followers;
mod group;
mod load;
mod partial_failure;
mod records;
mod rig;
mod tenants;

use std::collections::BTreeMap;

use super::*;
use crate::config::Ordering;
use crate::engine::*;
use crate::model::{Commit, CommitOutcome, Failed, LogId, Next, Position, Record, RecordId, Tenant};
use crate::status::DeadLetterCounts;

const FIRST: PartitionId = PartitionId(0);
const SECOND: PartitionId = PartitionId(1);
const SECONDS: Duration = Duration::from_secs(1);
const LOG: LogId = LogId(1);

/// A session at a time that stands still, and whatever a test sets its surroundings to.
struct Bench {
    session: Session,
    outside: Outside,
    now: Instant,
}

#[derive(Default)]
struct Outside {
    member_id: String,
    cluster_id: String,
    remembered: Option<Commit>,
    /// The partition whose remembered commit cannot be read.
    unreadable: Option<TopicPartition>,
    dead_letters: DeadLetterCounts,
    is_starting: bool,
    has_entries: bool,
    backlog: Backlog,
    extent: Extent,
}

impl ConsumerFacts for Outside {
    fn has_records(&self, _: PartitionId) -> bool {
        true
    }

    fn backlog(&self, _: PartitionId) -> Backlog {
        self.backlog
    }

    fn is_starting_partitions(&self) -> bool {
        self.is_starting
    }

    fn is_member(&self) -> bool {
        !self.member_id.is_empty()
    }

    fn member_id(&self) -> String {
        self.member_id.clone()
    }

    fn cluster_id(&self) -> String {
        self.cluster_id.clone()
    }

    fn trouble(&self) -> Option<String> {
        None
    }
}

impl Surroundings for Outside {
    fn consumer(&self) -> &impl ConsumerFacts {
        self
    }

    fn has_entry(&self, _: &RecordId) -> Result<bool, Error> {
        Ok(self.has_entries)
    }

    fn remembered_commit(&self, name: &TopicPartition, _: LogId) -> Result<Option<Commit>, Error> {
        if self.unreadable.as_ref() == Some(name) {
            return Err(Error::new(ErrorKind::Store, "unreadable"));
        }
        Ok(self.remembered.clone())
    }

    fn extent(&self, _: &TopicPartition) -> Extent {
        self.extent
    }

    fn dead_letters(&self) -> DeadLetterCounts {
        self.dead_letters
    }

    fn backlogs(&self) -> BTreeMap<Tenant, u64> {
        BTreeMap::new()
    }
}

impl Bench {
    fn new(settings: Settings) -> Self {
        let now = Instant::now();
        Self { session: Session::new(settings, Sorters::default(), now), outside: Outside::default(), now }
    }

    fn handle(&mut self, event: Event) {
        self.session.handle(self.now, event, &self.outside);
    }

    /// Partitions must be first assigned in the order of their ids.
    fn assign(&mut self, id: PartitionId, parked_until: Option<i64>) {
        self.assign_at(id, None);
        let assignment = Assignment { partition: name(id), number: self.session.partitions[id].assignment };
        self.handle(Event::Store(StoreEvent::Restored(
            assignment,
            Restored { parked_until, ..Restored::default() },
        )));
    }

    fn assign_at(&mut self, id: PartitionId, commit: Option<Commit>) {
        self.handle(Event::Rebalance(Rebalance::Assign(vec![name(id)])));
        let starts = Starts {
            commits: vec![(name(id), commit)],
            logs: [("orders".into(), LOG)].into(),
            ..Starts::default()
        };
        self.handle(Event::LookedUp(self.session.counts.rebalances, starts));
    }

    fn read(&mut self, id: PartitionId, offset: i64) {
        self.read_key(id, offset, offset as u64);
    }

    fn read_key(&mut self, id: PartitionId, offset: i64, key: u64) {
        self.read_record(id, record(id, offset, Some(key)));
    }

    fn read_record(&mut self, id: PartitionId, record: Record) {
        self.session.handle_fetched(self.now, id, &mut vec![Fetched::Record(record)], &self.outside);
    }

    fn has_room(&self, id: PartitionId) -> bool {
        self.session.records_wanted(id, &self.outside).is_some()
    }

    fn poll(&mut self) -> Vec<Job> {
        self.session.poll(self.now, &self.outside);
        self.session.poll_jobs().collect()
    }

    fn end(&mut self, job: &Job, failure: Option<Next>) {
        self.session.handle_report(self.now, report(job.lane, failure));
    }

    fn answer_commit(&mut self, outcome: CommitOutcome) {
        let outcomes = self.session.partitions.ids().map(|id| (name(id), outcome)).collect();
        self.handle(Event::Committed(Committed {
            outcomes,
            error: None,
            rebalancing: false,
            hopeless: false,
        }));
    }

    /// Lets this long pass, polls, and takes the actions since the last time.
    fn actions_after(&mut self, delay: Duration) -> Vec<Action> {
        self.now += delay;
        self.poll();
        std::iter::from_fn(|| self.session.poll_action()).collect()
    }

    fn actions(&mut self) -> Vec<Action> {
        self.actions_after(Duration::ZERO)
    }

    /// Owns the first partition at offset 5, and has been asked for a survey.
    fn settled(settings: Settings) -> Self {
        let mut bench = Self::new(settings);
        bench.assign_at(FIRST, Some(Commit::plain(5)));
        let assignment = Assignment { partition: name(FIRST), number: 1 };
        bench.handle(Event::Store(StoreEvent::Restored(assignment, Restored::default())));
        bench.actions_after(SECONDS);
        bench
    }

    fn survey(&mut self, log: LogId, members: Option<Members>) {
        let topics = [("orders".into(), Some(Shape { log, partitions: 2 }))].into();
        self.handle(Event::Surveyed(Ok(Survey { topics, members, ..Survey::default() })));
    }

    fn finish_one(&mut self, offset: i64) {
        self.read(FIRST, offset);
        let jobs = self.poll();
        self.end(&jobs[0], None);
    }

    fn replays(&self, id: PartitionId) -> ReplayAccess {
        self.session.partitions[id].replays
    }
}

fn name(id: PartitionId) -> TopicPartition {
    TopicPartition::new("orders", id.0 as i32)
}

fn record(id: PartitionId, offset: i64, key: Option<u64>) -> Record {
    record_of(&[0; 1000], id, offset, key)
}

fn record_of(value: &[u8], id: PartitionId, offset: i64, key: Option<u64>) -> Record {
    let position = Position { partition: id.0 as i32, offset, leader_epoch: 0, timestamp: 0 };
    let key = key.map(u64::to_be_bytes);
    Record::assemble(&mut Vec::new(), "orders", position, key.as_ref().map(|key| &key[..]), Some(value), [])
}

fn report(lane: LaneId, failure: Option<Next>) -> Report {
    let end = failure.map_or(End::Returned, |next| End::Failed(Failed { next, error: "no".into() }));
    Report { lane, succeeded: failure.is_none().into(), end: Some(end), ..Report::returned(lane) }
}

fn strict() -> Settings {
    Settings { ordering: Ordering::StrictKey, ..Settings::for_tests() }
}

#[test]
fn strict_replays_wait_for_the_records_that_are_read_again_before_them_to_be_committed() {
    let mut bench = Bench::new(strict());
    bench.assign(FIRST, Some(0));
    bench.read(FIRST, 0);
    let jobs = bench.poll();
    assert_eq!(bench.replays(FIRST), ReplayAccess::Paused);
    bench.end(&jobs[0], None);
    assert!(has!(bench.actions(), Action::Commit(_)) && bench.replays(FIRST) == ReplayAccess::Paused);
    bench.answer_commit(CommitOutcome::Accepted);
    bench.poll();
    assert_eq!(bench.replays(FIRST), ReplayAccess::Owned);
}

#[test]
fn a_full_buffer_does_not_keep_out_the_records_that_replays_wait_for() {
    let mut bench = Bench::new(Settings { max_buffered_bytes: 1000, ..strict() });
    bench.assign(FIRST, None);
    bench.read(FIRST, 0);
    bench.assign(SECOND, Some(5));
    assert!(!bench.has_room(FIRST) && bench.has_room(SECOND));
    bench.read(SECOND, 0);
    assert!(!bench.has_room(SECOND));
}

#[test]
fn a_tripped_partition_whose_records_all_wait_for_the_store_replays_again() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.assign(FIRST, None);
    (0..8).for_each(|offset| bench.read(FIRST, offset));
    for job in bench.poll() {
        bench.end(&job, Some(Next::RetryAfter(Duration::from_secs(7200))));
    }
    assert_eq!(bench.replays(FIRST), ReplayAccess::Paused);
    bench.poll();
    assert_eq!((bench.replays(FIRST), bench.session.store.writes.len()), (ReplayAccess::Owned, 8));
}

#[test]
fn only_a_call_that_went_out_after_the_failures_closes_the_breaker() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.assign(FIRST, None);
    (0..10).for_each(|offset| bench.read(FIRST, offset));
    let jobs = bench.poll();
    jobs[1..9].iter().for_each(|job| bench.end(job, Some(Next::Retry)));
    bench.end(&jobs[0], None);
    assert!(bench.session.is_tripped(FIRST));
    bench.end(&jobs[9], None);
    assert!(!bench.session.is_tripped(FIRST));
}

#[test]
fn a_call_from_an_earlier_assignment_keeps_its_lane_and_finishes_nothing() {
    let mut bench = Bench::new(Settings::for_tests());
    bench.assign(FIRST, None);
    bench.read(FIRST, 0);
    let stale = bench.poll();
    bench.session.lose(&[FIRST]);
    bench.assign(FIRST, None);
    bench.read(FIRST, 0);
    assert!(bench.poll().is_empty());
    bench.end(&stale[0], None);
    assert_eq!(
        (bench.poll().len(), bench.session.partitions[FIRST].tracker.first_unfinished()),
        (1, Some(0))
    );
}

#[test]
fn an_entry_of_the_copy_is_replayed_only_under_a_lease() {
    let lease = Duration::from_secs(5);
    for (age, jobs) in [(lease / 2, 1), (lease, 0)] {
        let mut bench = Bench::new(Settings { lease: Some(lease), ..Settings::for_tests() });
        bench.assign(FIRST, None);
        bench.session.commit_soon();
        bench.poll();
        bench.now += age;
        bench.answer_commit(CommitOutcome::Accepted);
        let due = Due { calls: 1, replay: 1, needs_owner: true, ..Due::default() };
        bench.session.take_due(bench.now, record(FIRST, 0, Some(0)), None, due);
        assert_eq!(bench.poll().len(), jobs);
    }
}

#[test]
fn an_entry_of_the_copy_that_was_cut_short_does_not_start_again_once_its_partition_has_left() {
    for comes_back in [false, true] {
        let mut bench = Bench::new(Settings::for_tests());
        bench.assign(FIRST, None);
        let due = Due { calls: 1, replay: 1, needs_owner: true, ..Due::default() };
        bench.session.take_due(bench.now, record(FIRST, 0, Some(0)), None, due);
        let jobs = bench.poll();
        bench.session.lose(&[FIRST]);
        if comes_back {
            bench.assign(FIRST, None);
        }
        bench.session.handle_report(bench.now, Report::returned(jobs[0].lane));
        assert!(bench.poll().is_empty());
    }
}

#[test]
fn a_key_with_most_of_the_backlog_goes_ahead_of_the_line_and_others_wait_their_turn() {
    for (backlog, goes_first) in [(100, true), (5, false)] {
        let mut bench = Bench::new(Settings { concurrency: 8, ..Settings::for_tests() });
        bench.assign(FIRST, None);
        (0..backlog).for_each(|offset| bench.read_key(FIRST, offset, 0));
        (100..200).for_each(|offset| bench.read(FIRST, offset));
        let jobs = bench.poll();
        bench.end(&jobs[0], None);
        assert_eq!(bench.poll()[0].lane == jobs[0].lane, goes_first);
    }
}

#[test]
fn a_hot_key_does_not_take_all_of_a_rate_limit() {
    let mut bench = Bench::new(Settings { rate_limit: Some(1.0), ..Settings::for_tests() });
    bench.assign(FIRST, None);
    (0..100).for_each(|offset| bench.read_key(FIRST, offset, 0));
    bench.read(FIRST, 100);
    let mut called = Vec::new();
    for _ in 0..3 {
        bench.now += Duration::from_secs(1);
        for job in bench.poll() {
            called.push(job.calls[0].record.offset());
            bench.end(&job, None);
        }
    }
    assert_eq!(called, [0, 100, 1]);
}

#[test]
fn one_partition_among_many_may_line_up_a_whole_batch() {
    let mut bench = Bench::new(Settings { concurrency: 1, batch: 5000, ..Settings::for_tests() });
    (0..16).for_each(|id| bench.assign(PartitionId(id), None));
    (0..5000).for_each(|offset| bench.read(FIRST, offset));
    assert!(bench.has_room(FIRST));
}
