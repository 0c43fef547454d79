//! Records that are put off or retried, beside deferred ones of their key.

use super::*;
use crate::config::Tenants;

const PUT_OFF: Option<Next> = Some(Next::Defer(Duration::from_secs(20)));

impl Bench {
    /// Owns a partition whose last deferred entry, if it has any, is at this offset.
    fn deferring(parked_until: Option<i64>) -> Self {
        let mut bench =
            Self::new(Settings { tenants: Some(Tenants::default()), defers: true, ..Settings::for_tests() });
        bench.assign_at(FIRST, None);
        let restored = Restored { parked_until, has_deferred: parked_until.is_some(), ..Restored::default() };
        let assignment = Assignment { partition: name(FIRST), number: 1 };
        bench.handle(Event::Store(StoreEvent::Restored(assignment, restored)));
        bench
    }

    fn hand_back(&mut self, offset: i64) {
        let due = Due { deferred: true, follows: true, ..Due::default() };
        self.session.take_due(self.now, record(FIRST, offset, Some(0)), None, due);
    }

    fn writes_after(&mut self, delay: Duration) -> Vec<String> {
        self.now += delay;
        self.poll();
        self.writes()
    }
}

#[test]
fn a_deferred_record_waits_until_a_commit_has_the_success_of_the_one_before_it() {
    let mut bench = Bench::deferring(None);
    bench.read_key(FIRST, 0, 0);
    bench.read_key(FIRST, 1, 0);
    let jobs = bench.poll();
    assert_eq!(bench.writes_after(11 * SECONDS), ["Defer 1"]);
    bench.handle(Event::Store(StoreEvent::Written { ticket: Ticket::for_tests(), durable: true }));
    bench.hand_back(1);
    bench.end(&jobs[0], None);

    // A crash now would repeat the first record and not the second.
    assert!(bench.poll().is_empty());
    bench.answer_commit(CommitOutcome::Failed);
    bench.now += SECONDS;
    assert!(bench.poll().is_empty());
    bench.answer_commit(CommitOutcome::Accepted);
    assert_eq!(bench.poll()[0].calls[0].record.offset(), 1);
}

#[test]
fn a_record_that_is_put_off_does_not_keep_a_new_owner_from_the_backlogs() {
    let mut bench = Bench::deferring(Some(5));
    bench.read(FIRST, 0);
    let jobs = bench.poll();
    bench.end(&jobs[0], PUT_OFF);
    assert_eq!(bench.writes_after(11 * SECONDS), ["Defer 0"]);
}

#[test]
fn an_entry_that_is_put_off_stays_and_its_followers_make_room() {
    let mut bench = Bench::deferring(None);
    (0..3).for_each(|offset| bench.hand_back(offset));
    for _ in 0..2 {
        let jobs = bench.poll();
        bench.end(&jobs[0], PUT_OFF);
        bench.now += 20 * SECONDS;
    }
    assert_eq!(bench.writes_after(Duration::ZERO), ["Return 1", "Return 2"]);
}
