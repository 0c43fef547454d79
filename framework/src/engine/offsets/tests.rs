//! The tracker and the completion map, against naive models.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const LOG: LogId = LogId(0x0123_4567_89ab_cdef_0011_2233_4455_6677);
const SAMPLE: &str = include_str!("../../../samples/completion-map-1.txt");
const SAMPLE_2: &str = include_str!("../../../samples/completion-map-2.txt");

#[derive(Clone, Debug)]
enum Step {
    Read {
        gap: i64,
    },
    Finish(prop::sample::Index),
    /// Another worker takes over from a commit with this much room for its map.
    HandOver {
        limit: usize,
    },
    Truncate(prop::sample::Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        20 => prop_oneof![Just(0), Just(0), 0..130i64, Just(1_000_000)].prop_map(|gap| Step::Read { gap }),
        15 => any::<prop::sample::Index>().prop_map(Step::Finish),
        2 => prop_oneof![Just(CompletionMap::MAX_LEN), 0..60usize].prop_map(|limit| Step::HandOver { limit }),
        1 => any::<prop::sample::Index>().prop_map(Step::Truncate),
    ];
    vec(step, 0..200)
}

/// Remembers every record, and whether it is finished.
struct Model {
    tracker: Tracker,
    /// The offset and leader epoch of each record.
    log: Vec<(i64, i32)>,
    finished: BTreeSet<(i64, i32)>,
    claims: Vec<(Claim, i32)>,
    leader_epoch: i32,
}

impl Model {
    fn take(&mut self, step: Step) {
        match step {
            Step::Read { gap } => self.append(self.log.last().map_or(0, |&(last, _)| last + 1) + gap),
            Step::Finish(index) if !self.claims.is_empty() => {
                let (claim, epoch) = self.claims.swap_remove(index.index(self.claims.len()));
                self.tracker.finish(claim);
                self.finished.insert((claim.offset, epoch));
            }
            Step::Truncate(index) if !self.log.is_empty() => {
                let lost = self.log.split_off(index.index(self.log.len()));
                self.leader_epoch += 1;
                self.append(lost[0].0);
            }
            Step::HandOver { limit } => self.hand_over(limit),
            Step::Finish(_) | Step::Truncate(_) => {}
        }
    }

    fn append(&mut self, offset: i64) {
        self.log.push((offset, self.leader_epoch));
        let Sighting::New(claim) = self.tracker.see(offset, self.leader_epoch) else {
            panic!("skipped {offset}")
        };
        self.claims.push((claim, self.leader_epoch));
    }

    fn hand_over(&mut self, limit: usize) {
        let Some(commit) = self.tracker.commit(None, limit) else { return };
        assert!(commit.metadata.len() <= limit);
        self.tracker = Tracker::resume(Some(&commit), LOG);
        self.claims.clear();
        for &(offset, epoch) in self.log.iter().filter(|(offset, _)| *offset >= commit.offset) {
            if let Sighting::New(claim) = self.tracker.see(offset, epoch) {
                let repeats = self.finished.remove(&(offset, epoch));
                assert!(!repeats || limit < CompletionMap::MAX_LEN, "repeated {offset}");
                self.claims.push((claim, epoch));
            } else {
                assert!(self.finished.contains(&(offset, epoch)), "skipped {offset}");
            }
        }
    }

    fn first_unfinished(&self) -> Option<i64> {
        let first = self.log.iter().find(|record| !self.finished.contains(record));
        first.map(|&(offset, _)| offset).or(self.log.last().map(|&(last, _)| last + 1))
    }
}

proptest! {
    #[test]
    fn the_tracker_skips_what_is_finished_and_nothing_else(steps in steps()) {
        let tracker = Tracker::resume(None, LOG);
        let mut model = Model { tracker, log: vec![], finished: BTreeSet::new(), claims: vec![], leader_epoch: 0 };
        for step in steps {
            model.take(step);
            prop_assert_eq!(model.tracker.first_unfinished(), model.first_unfinished());
        }
    }

    #[test]
    fn a_map_keeps_the_first_ranges_that_fit(
        offset in 0..1i64 << 40,
        runs in vec((0..300i64, prop_oneof![1..4i64, 1..1i64 << 40]), 0..60),
        limit in CompletionMap::MIN_LEN..400,
        cluster in prop::option::of(any::<u32>().prop_map(ClusterId)),
    ) {
        let ranges = ranges(offset, runs);
        let text = CompletionMap::encode(offset, cluster, LOG, 3, ranges.iter().cloned(), limit);
        let map = CompletionMap::decode(&text, offset).unwrap();
        prop_assert!(text.len() <= limit && ranges.starts_with(&map.finished));
        prop_assert_eq!((map.log, map.leader_epoch), (LOG, 3));
        prop_assert_eq!(map.cluster, cluster.filter(|_| limit >= 56));
        // No range takes as many as 20 characters.
        prop_assert!(map.finished == ranges || text.len() + 20 > limit);
        prop_assert_eq!(CompletionMap::decode(&text, offset + 1), None);
    }

    #[test]
    fn a_map_with_a_changed_character_is_ignored(place in 0..SAMPLE.trim().len(), byte in b' '..=b'~') {
        let mut text = SAMPLE.trim().as_bytes().to_vec();
        let changed = std::mem::replace(&mut text[place], byte) != byte;
        prop_assert_eq!(CompletionMap::decode(str::from_utf8(&text).unwrap(), 1000).is_none(), changed);
    }

    #[test]
    fn no_metadata_causes_a_panic(input in vec(prop_oneof![Just(0), any::<u8>()], 0..80)) {
        crate::fuzzing::completion_map(&input);
    }
}

#[test]
fn the_sample_of_each_version_opens_and_is_what_is_written() {
    for (sample, cluster) in [(SAMPLE, None), (SAMPLE_2, ClusterId::of("MkU3OEVBNTcwNTJENDM2Qk"))] {
        let finished = vec![1001..1002, 1005..1100, 1101..1_000_000];
        assert_eq!(
            CompletionMap::encode(1000, cluster, LOG, 7, finished.iter().cloned(), 4096),
            sample.trim()
        );
        let map = CompletionMap { cluster, log: LOG, leader_epoch: 7, finished };
        assert_eq!(CompletionMap::decode(sample.trim(), 1000), Some(map));
    }
}

#[test]
fn a_commit_is_from_elsewhere_only_if_both_clusters_are_known_and_differ() {
    let [first, second, unknown] = ["first", "second", ""].map(ClusterId::of);
    let tracker = Tracker::resume(Some(&Commit::plain(5)), LOG);
    let is_moved = |from, to| tracker.commit(from, CompletionMap::MAX_LEN).unwrap().is_from_elsewhere(to);
    assert!(is_moved(first, second));
    assert!(!is_moved(first, first) && !is_moved(unknown, second) && !is_moved(first, unknown));
}

#[test]
fn scattered_holes_overflow_the_map_and_only_the_last_marks_are_lost() {
    let mut tracker = Tracker::resume(None, LOG);
    read(&mut tracker, 0..100_000, |offset| offset % 20 != 0);
    let commit = tracker.commit(None, CompletionMap::MAX_LEN).unwrap();
    assert!(commit.offset == 0 && commit.metadata.len() <= CompletionMap::MAX_LEN);

    let mut heir = Tracker::resume(Some(&commit), LOG);
    let skipped: Vec<_> = (0..100_000).filter(|&offset| heir.see(offset, 0) == Sighting::Known).collect();
    assert!((38_000..95_000).contains(&skipped.len()), "{}", skipped.len());
    assert!(
        (0..).filter(|offset| offset % 20 != 0).zip(skipped).all(|(finished, skipped)| finished == skipped)
    );
}

#[test]
fn a_cut_below_the_starting_point_still_commits_a_leader_epoch() {
    let mut tracker =
        Tracker::resume(Some(&Commit { offset: 80, leader_epoch: 3, metadata: String::new() }), LOG);
    tracker.see_end(76);
    assert_eq!(
        tracker.commit(None, 0),
        Some(Commit { offset: 76, leader_epoch: 3, metadata: String::new() })
    );
}

#[test]
fn marks_do_not_skip_the_records_of_a_log_that_was_cut_and_refilled() {
    let mut tracker = Tracker::resume(None, LOG);
    read(&mut tracker, 100..=500, |offset| offset > 100);
    let mut heir = Tracker::resume(tracker.commit(None, CompletionMap::MAX_LEN).as_ref(), LOG);
    let skipped = (100..=500).filter(|&offset| heir.see(offset, (offset >= 150).into()) == Sighting::Known);
    assert!(skipped.eq(101..150));
}

#[test]
fn marks_beyond_the_end_of_the_log_skip_nothing_that_is_written_there_later() {
    let mut tracker = Tracker::resume(None, LOG);
    read(&mut tracker, 100..=500, |offset| offset > 100);
    let mut heir = Tracker::resume(tracker.commit(None, CompletionMap::MAX_LEN).as_ref(), LOG);
    heir.see_end(150);
    assert!(matches!(heir.see(150, -1), Sighting::New(_)));
}

#[test]
fn a_record_that_comes_again_is_known_unless_a_new_leader_wrote_it() {
    for leader_epoch in [0, 1] {
        let mut tracker = Tracker::resume(None, LOG);
        read(&mut tracker, 0..10, |_| true);
        assert_eq!(tracker.see(7, leader_epoch) == Sighting::Known, leader_epoch == 0);
    }
}

#[test]
fn neither_a_gap_nor_the_records_behind_a_stuck_one_cost_memory() {
    let mut tracker = Tracker::resume(None, LOG);
    read(&mut tracker, [0, 1, 5, 1_000_000].into_iter(), |_| false);
    read(&mut tracker, 1_000_001..1_100_000, |_| true);
    assert_eq!((tracker.unfinished.len(), tracker.epochs.len(), tracker.inherited.len()), (2, 1, 0));
    assert!(tracker.commit(None, CompletionMap::MAX_LEN).unwrap().metadata.len() < 64);
}

fn read(tracker: &mut Tracker, offsets: impl Iterator<Item = i64>, finishes: impl Fn(i64) -> bool) {
    for offset in offsets {
        let Sighting::New(claim) = tracker.see(offset, 0) else { panic!("skipped {offset}") };
        if finishes(offset) {
            tracker.finish(claim);
        }
    }
}

fn ranges(mut end: i64, runs: Vec<(i64, i64)>) -> Vec<Range<i64>> {
    let range = |(hole, len)| {
        end += hole + len;
        end - len..end
    };
    runs.into_iter().map(range).collect()
}
