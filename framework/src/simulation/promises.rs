//! The six promises, each a check of a history.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::history::{Fact, History, Produced};
use super::plan::TROUBLED_TENANTS;

type Verdict = Result<(), String>;
type Promise = (&'static str, fn(&History) -> Verdict);

const PROMISES: [Promise; 6] = [
    ("Live", live),
    ("No loss", no_loss),
    ("Order", order),
    ("Few repeats", few_repeats),
    ("Bounded", bounded),
    ("Fair", fair),
];
/// The group has formed by then.
const SETTLED: Duration = Duration::from_secs(1);
/// Enough to notice that a tenant hangs, and to store a flood. A tenant's trouble lasts far longer.
const FAIR_WAIT: Duration = Duration::from_millis(2500);

pub(super) fn check_all(history: &History) -> Verdict {
    PROMISES.iter().try_for_each(|(name, check)| check(history).map_err(|how| format!("{name}: {how}")))
}

/// A commit passes only what succeeded or is parked, and in the end all of that succeeded or was discarded.
fn no_loss(history: &History) -> Verdict {
    let [mut done, mut parked, mut owed] = [(); 3].map(|()| vec![false; history.records.len()]);
    for (at, fact) in &history.facts {
        match *fact {
            Fact::Ended { record, succeeded: true, .. } | Fact::Discarded(record) => done[record] = true,
            Fact::Forfeited(record) => done[record] = true,
            Fact::Parked(record) | Fact::Deferred(record) => parked[record] = true,
            Fact::Committed { ref passed, .. } => {
                for &record in passed {
                    if !done[record] && !parked[record] {
                        return Err(format!("at {at:?} a commit passed the unfinished record {record}"));
                    }
                    owed[record] = true;
                }
            }
            _ => {}
        }
    }
    let lost =
        (0..done.len()).find(|&record| !done[record] && (owed[record] || !history.records[record].cut));
    lost.map_or(Ok(()), |record| Err(format!("record {record} never succeeded")))
}

fn order(history: &History) -> Verdict {
    lanes_run_in_turn(history)?;
    lanes_end_on_their_newest_record(history)
}

fn lanes_run_in_turn(history: &History) -> Verdict {
    let (mut settled, mut running) = (vec![false; history.records.len()], BTreeSet::new());
    for (at, fact) in &history.facts {
        match *fact {
            Fact::Started { pid, record, .. } => {
                let produced = history.records[record];
                if produced.lane.is_some_and(|lane| !running.insert((pid, lane))) {
                    return Err(format!("at {at:?} record {record} overlapped a call of its lane"));
                }
                if let Some(previous) = produced
                    .previous
                    .filter(|&it| !settled[it] && !produced.cut && !history.is_unsettled(record))
                {
                    return Err(format!("at {at:?} record {record} overtook record {previous}"));
                }
            }
            Fact::Ended { pid, record, succeeded } => {
                history.records[record].lane.map(|lane| running.remove(&(pid, lane)));
                settled[record] |= succeeded;
            }
            Fact::Parked(record) => settled[record] |= !history.strict,
            Fact::Discarded(record) => settled[record] = true,
            _ => {}
        }
    }
    Ok(())
}

/// Repeats may take a key back to an earlier state, but must then bring it forward again.
fn lanes_end_on_their_newest_record(history: &History) -> Verdict {
    let (mut effects, mut excused) = (BTreeMap::<u64, Vec<_>>::new(), BTreeSet::new());
    let mut discarded = BTreeSet::new();
    let lane = |record: usize| history.records[record].lane;
    for (_, fact) in &history.facts {
        match *fact {
            Fact::Ended { record, succeeded: true, .. } if !history.records[record].cut => {
                lane(record).into_iter().for_each(|lane| effects.entry(lane).or_default().push(record));
            }
            Fact::Started { record, .. } if history.is_unsettled(record) => excused.extend(lane(record)),
            Fact::Strayed(record) => excused.extend(lane(record)),
            // The next owner's store may remember a commit beyond the repeats that these keys still need.
            Fact::Expired => {
                let taken_back = effects.iter().filter(|(_, records)| records.last() < records.iter().max());
                excused.extend(taken_back.map(|(&lane, _)| lane));
            }
            Fact::Parked(record) if !history.strict => excused.extend(lane(record)),
            Fact::Discarded(record) => discarded.extend([record]),
            _ => {}
        }
    }
    for (_, records) in effects.iter().filter(|(lane, _)| !excused.contains(lane)) {
        let newest = records.iter().filter(|record| !discarded.contains(record)).max();
        if let Some((last, newest)) = records.last().zip(newest).filter(|(last, newest)| last < newest) {
            return Err(format!("a key was left at record {last}, after record {newest} had succeeded"));
        }
    }
    Ok(())
}

/// Nothing repeats after a clean handover, and nothing that was committed is read again after any.
fn few_repeats(history: &History) -> Verdict {
    let mut succeeded = vec![false; history.records.len()];
    let (mut committed, mut skipped, mut excused) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (at, fact) in &history.facts {
        match *fact {
            Fact::Committed { partition, ref passed } => drop(committed.insert(partition, passed)),
            Fact::Assigned { pid, partition } => {
                skipped.insert((pid, partition), committed.get(&partition).copied());
            }
            Fact::Unclean { partition, until } => drop(excused.insert(partition, until)),
            Fact::Cut { partition } => {
                committed.remove(&partition);
                skipped.retain(|&(_, of), _| of != partition);
            }
            Fact::Ended { record, succeeded: true, .. } => succeeded[record] = true,
            Fact::Started { pid, record, from_store } => {
                let partition = history.records[record].partition;
                let skipped = skipped.get(&(pid, partition)).copied().flatten();
                if !from_store && skipped.is_some_and(|skipped| skipped.contains(&record)) {
                    return Err(format!("at {at:?} the committed record {record} was read and run again"));
                }
                if succeeded[record]
                    && excused.get(&partition) < Some(&record)
                    && !history.is_unsettled(record)
                {
                    return Err(format!("at {at:?} record {record} repeated with no fault to blame"));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn bounded(history: &History) -> Verdict {
    history.facts.iter().try_for_each(|(at, fact)| match fact {
        Fact::Peak { gauge, value, bound } if value > bound => {
            Err(format!("at {at:?} {gauge:?} reached {value}, above {bound}"))
        }
        _ => Ok(()),
    })
}

/// Whatever befalls the troubled tenants, the records of the others succeed soon.
fn fair(history: &History) -> Verdict {
    let mut successes = history.facts.iter().filter(|_| history.is_neighbourly);
    successes.try_for_each(|(at, fact)| match *fact {
        Fact::Ended { record, succeeded: true, .. } => {
            let Produced { tenant, at: produced, .. } = history.records[record];
            let is_late = tenant >= TROUBLED_TENANTS && *at > produced.max(SETTLED) + FAIR_WAIT;
            if is_late {
                Err(format!("record {record} of a sound tenant waited from {produced:?} to {at:?}"))
            } else {
                Ok(())
            }
        }
        _ => Ok(()),
    })
}

fn live(history: &History) -> Verdict {
    match history.facts.iter().find(|(_, fact)| matches!(fact, Fact::Spun { .. } | Fact::Finished { .. })) {
        Some((_, Fact::Finished { lagging: 0, entries: 0, buffered: 0 })) => Ok(()),
        end => Err(format!("the run ended with {end:?}")),
    }
}

mod tests {
    use super::super::history::Gauge;
    use super::*;

    const FINISHED: Fact = Fact::Finished { lagging: 0, entries: 0, buffered: 0 };
    const UNCLEAN: Fact = Fact::Unclean { partition: 0, until: 1 };

    /// Checks a history of two records of one key.
    fn verdict(strict: bool, facts: &[&[Fact]]) -> Verdict {
        let record = |previous| Produced {
            partition: 0,
            lane: Some(7),
            tenant: 0,
            at: Duration::ZERO,
            previous,
            cut: false,
        };
        let facts = facts.concat().into_iter().chain([FINISHED]).map(|fact| (Duration::ZERO, fact)).collect();
        check_all(&History {
            strict,
            records: vec![record(None), record(Some(0))],
            facts,
            ..History::default()
        })
    }

    #[track_caller]
    fn assert_breaks(promise: &str, how: &str, strict: bool, facts: &[&[Fact]]) {
        let broken = verdict(strict, facts).unwrap_err();
        assert!(broken.starts_with(promise) && broken.contains(how), "{broken}");
    }

    fn run(record: usize) -> [Fact; 2] {
        [Fact::Started { pid: 0, record, from_store: false }, Fact::Ended { pid: 0, record, succeeded: true }]
    }

    fn commit(passed: &[usize]) -> [Fact; 1] {
        [Fact::Committed { partition: 0, passed: passed.into() }]
    }

    #[test]
    fn a_sound_history_passes_even_with_repeats_after_a_crash() {
        assert_eq!(
            verdict(true, &[&run(0), &run(1), &[UNCLEAN], &run(0), &run(1), &commit(&[0, 1])]),
            Ok(())
        );
    }

    #[test]
    fn no_loss_objects_to_an_early_commit_and_to_an_entry_that_vanishes() {
        assert_breaks("No loss", "passed", false, &[&run(0), &commit(&[0, 1]), &run(1)]);
        assert_breaks("No loss", "never", false, &[&run(0), &[Fact::Parked(1)], &commit(&[0, 1])]);
    }

    #[test]
    fn order_objects_to_overtaking_and_to_overlap() {
        assert_breaks("Order", "overtook", false, &[&run(1), &run(0)]);
        assert_breaks("Order", "overlapped", false, &[&run(0)[..1], &run(0), &run(1)]);
    }

    #[test]
    fn only_strict_order_objects_to_passing_a_parked_record() {
        let facts: [&[Fact]; 3] = [&[Fact::Parked(0)], &run(1), &run(0)];
        assert_eq!(verdict(false, &facts), Ok(()));
        assert_breaks("Order", "overtook", true, &facts);
    }

    #[test]
    fn order_objects_to_passing_a_deferred_record_under_any_ordering() {
        assert_breaks("Order", "overtook", false, &[&[Fact::Deferred(0)], &run(1), &run(0)]);
    }

    #[test]
    fn order_objects_to_a_repeat_that_leaves_a_key_in_an_old_state() {
        assert_breaks("Order", "left at", true, &[&run(0), &run(1), &[UNCLEAN], &run(0)]);
    }

    #[test]
    fn few_repeats_objects_to_a_repeat_without_a_fault_or_behind_the_commit() {
        assert_breaks("Few repeats", "no fault", false, &[&run(0), &run(0), &run(1)]);
        let restart = [UNCLEAN, Fact::Assigned { pid: 0, partition: 0 }];
        assert_breaks(
            "Few repeats",
            "committed",
            false,
            &[&run(0), &commit(&[0]), &restart, &run(0), &run(1)],
        );
    }

    #[test]
    fn bounded_objects_to_a_peak_above_its_bound() {
        let peak = [Fact::Peak { gauge: Gauge::Calls, value: 5, bound: 4 }];
        assert_breaks("Bounded", "Calls", false, &[&run(0), &run(1), &peak]);
    }

    #[test]
    fn live_objects_to_a_busy_loop_and_to_work_left_over() {
        for end in [Fact::Spun { pid: 0 }, Fact::Finished { lagging: 1, entries: 0, buffered: 0 }] {
            assert_breaks("Live", "ended with", false, &[&run(0), &run(1), &[end]]);
        }
    }
}
