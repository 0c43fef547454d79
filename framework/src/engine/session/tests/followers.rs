//! Entries that the store hands out ahead of their turn.

use super::*;

const LANE: Option<LaneKey> = Some(LaneKey(1));

impl Bench {
    fn draining() -> Self {
        let mut bench = Self::new(strict());
        bench.assign(FIRST, None);
        bench.hand_out(0, Due::default());
        bench
    }

    fn hand_out(&mut self, offset: i64, due: Due) {
        self.session.take_due(self.now, record(FIRST, offset, Some(0)), LANE, due);
    }

    fn follow(&mut self, offset: i64) {
        self.hand_out(offset, Due { follows: true, ..Due::default() });
    }

    /// The offsets of the writes since the last call, each with the first word of its change.
    pub(super) fn writes(&mut self) -> Vec<String> {
        let describe = |action| match action {
            Action::Store(StoreRequest::Write { record, change, .. }) => {
                Some(format!("{} {}", format!("{change:?}").split(' ').next().unwrap(), record.offset()))
            }
            _ => None,
        };
        std::iter::from_fn(|| self.session.poll_action()).filter_map(describe).collect()
    }
}

#[test]
fn followers_go_back_unrun_if_the_entry_before_them_fails_even_those_still_on_their_way() {
    let mut bench = Bench::draining();
    bench.follow(1);
    let jobs = bench.poll();
    bench.end(&jobs[0], Some(Next::GiveUp));
    bench.follow(2);
    assert!(bench.poll().is_empty());
    assert_eq!(bench.writes(), ["Park 0", "Return 1", "Return 2"]);
}

#[test]
fn a_follower_runs_before_the_store_has_removed_the_entry_before_it() {
    let mut bench = Bench::draining();
    bench.follow(1);
    let jobs = bench.poll();
    bench.end(&jobs[0], None);
    assert_eq!(bench.poll()[0].calls[0].record.offset(), 1);
}

#[test]
fn a_follower_of_an_earlier_assignment_does_not_start_and_its_success_does_not_count() {
    let mut bench = Bench::draining();
    (1..4).for_each(|offset| bench.follow(offset));
    let jobs = bench.poll();
    bench.end(&jobs[0], None);
    let stale = bench.poll();
    assert_eq!(stale[0].calls.len(), 2);
    bench.session.lose(&[FIRST]);
    bench.assign(FIRST, None);
    bench.writes();
    bench.end(&stale[0], None);
    assert!(bench.poll().is_empty());
    assert_eq!(bench.writes(), ["Return 1", "Return 2"]);
}

#[test]
fn a_fresh_record_is_held_behind_a_long_backlog_and_waits_behind_its_end() {
    for more_held in [false, true] {
        let mut bench = Bench::new(strict());
        bench.assign(FIRST, None);
        let lane = Some(LaneKey::of(&name(FIRST), &0_u64.to_be_bytes()));
        bench.session.take_due(bench.now, record(FIRST, 0, Some(0)), lane, Due::default());
        bench.read_key(FIRST, 9, 0);
        let due = Due { follows: true, more_held, ..Due::default() };
        bench.session.take_due(bench.now, record(FIRST, 1, Some(0)), lane, due);
        assert_eq!(bench.writes(), Vec::from_iter(more_held.then_some("Hold 9")));
    }
}
