//! Each checker is shown to object to a history that breaks its promise, and only to that.

use super::Promise::{Bounded, Fair, FewRepeats, Live, NoLoss, Order};
use super::*;
use crate::{Call, Commit, Run};

/// Builds a history of two workers with two slots each, over records with these keys in one partition.
///
/// Each step is a letter and an offset: `s`tart, `r`eplay, `o`k, `f`ail, `c`ommit, `m`ark, or `p` for parked at
/// the end. `P` and `D` are an operator's park and discard. `w` changes the worker.
fn history(keys: &str, steps: &str) -> History {
    let partition = TopicPartition::new("t", 0);
    let sent = |(offset, key): (usize, u8)| Sent {
        partition: partition.clone(),
        offset: offset as i64,
        log: 1,
        key: Some(vec![key]),
        size: 0,
        since: 0,
        excused: false,
    };
    let run = Run {
        concurrency: 2,
        ordering: Ordering::Key,
        max_buffered_bytes: 1 << 20,
        has_tenants: false,
        disturbed: false,
        evicted: false,
        ending: Ending::Stopped,
    };
    let records = keys.bytes().enumerate().map(sent).collect();
    let mut history = History { records, runs: vec![run; 2], ..History::default() };
    let (mut run, mut attempts) = (0, HashMap::new());
    for (step, number) in steps.split(' ').map(|step| step.split_at(1)) {
        let record: usize = number.parse().unwrap();
        let attempt = attempts.entry((run, record)).or_default();
        *attempt += u32::from(matches!(step, "s" | "r"));
        let call = Call { run, record, attempt: *attempt, replay: step == "r", ..Call::default() };
        let offset = record as i64;
        match step {
            "s" | "r" => history.events.push(Event::Start(call)),
            "o" => history.events.push(Event::End(call, Outcome::Succeeded)),
            "f" => history.events.push(Event::End(call, Outcome::Failed)),
            "c" | "m" => {
                let marked = Vec::from_iter((step == "m").then_some(offset..offset + 1));
                let offset = if step == "c" { offset } else { 0 };
                history.events.push(Event::Commit(history.commits.len()));
                history.commits.push(Commit {
                    partition: partition.clone(),
                    offset,
                    marked,
                    is_full: false,
                    log: Some(1),
                    worker: None,
                });
            }
            "p" => history.parked.push(record),
            "P" => _ = history.commands.parked.insert(record, history.events.len()),
            "D" => _ = history.commands.discarded.insert(record, history.events.len()),
            _ => run = record,
        }
    }
    history
}

fn changed(mut history: History, change: impl FnOnce(&mut History)) -> History {
    change(&mut history);
    history
}

fn broken(history: &History) -> Vec<Promise> {
    Promise::ALL.into_iter().filter(|promise| !promise.objections(history).is_empty()).collect()
}

#[test]
fn nothing_objects_to_retries_parking_and_replays() {
    assert_eq!(broken(&history("aabb", "s0 s2 f0 f2 s0 o0 s1 o1 s3 f3 m1 c4 r2 o2 p3")), []);
}

#[test]
fn no_loss_objects_to_a_commit_or_a_mark_ahead_of_the_work() {
    assert_eq!(broken(&history("ab", "s0 o0 c2")), [NoLoss]);
    assert_eq!(broken(&history("ab", "s0 s1 o0 c2 o1")), [NoLoss]);
    assert_eq!(broken(&history("ab", "s0 s1 m1 o1 o0 c2")), [NoLoss]);
    assert_eq!(broken(&history("a", "s0 f0 c1")), [NoLoss]);
    assert_eq!(broken(&history("a", "s0 c1 f0 p0")), [NoLoss]);
}

#[test]
fn no_loss_objects_to_an_entry_that_vanishes() {
    assert_eq!(broken(&history("a", "s0 f0 c1 r0 f0")), [NoLoss]);
}

#[test]
fn order_objects_to_overtaking_and_to_overlap() {
    assert_eq!(broken(&history("aa", "s1 o1 s0 o0 c2")), [Order]);
    assert_eq!(broken(&history("aa", "s0 f0 s1 o1 s0 o0 c2")), [Order]);
    assert_eq!(broken(&history("aa", "s0 f0 s1 o1 s0 f0 c2 p0")), [Order]);
    assert_eq!(broken(&history("aa", "s0 f0 s1 r0 o0 o1 c2")), [Order]);
}

#[test]
fn order_follows_the_setting() {
    let under = |ordering, keys, steps| {
        broken(&changed(history(keys, steps), |it| {
            it.runs.iter_mut().for_each(|run| run.ordering = ordering)
        }))
    };
    assert_eq!(under(Ordering::Key, "aa", "s0 f0 s1 o1 c2 p0"), []);
    assert_eq!(under(Ordering::StrictKey, "aa", "s0 f0 s1 o1 c2 p0"), [Order]);
    assert_eq!(under(Ordering::Partition, "ab", "s1 o1 s0 o0 c2"), [Order]);
    assert_eq!(under(Ordering::None, "aa", "s1 s0 o1 o0 c2"), []);
}

#[test]
fn a_discard_excuses_only_its_record_and_only_from_then_on() {
    let strict =
        |keys, steps| broken(&changed(history(keys, steps), |it| it.runs[1].ordering = Ordering::StrictKey));
    assert_eq!(strict("aa", "s0 f0 D0 r1 o1 c2"), []);
    assert_eq!(strict("aa", "s0 f0 r1 D0 o1 c2"), [Order]);
    assert_eq!(strict("aa", "s0 f0 D0 r1 f1 c2"), [NoLoss]);
    assert_eq!(broken(&history("a", "s0 c1 f0 D0")), [NoLoss]);
}

#[test]
fn a_record_that_an_operator_parks_needs_no_call_but_must_not_vanish() {
    assert_eq!(broken(&history("aa", "P0 s1 o1 c2 r0 o0")), []);
    assert_eq!(broken(&history("aa", "s1 P0 o1 c2 r0 o0")), [Order]);
    assert_eq!(broken(&history("a", "P0 c1")), [NoLoss]);
}

#[test]
fn few_repeats_allows_only_what_a_crash_left_uncommitted() {
    let crashed = |steps| changed(history("ab", steps), |it| it.runs[0].ending = Ending::Crashed);
    assert_eq!(broken(&history("a", "s0 o0 w1 s0 o0 c1")), [FewRepeats]);
    assert_eq!(broken(&crashed("s0 o0 s1 w1 s0 o0 s1 o1 c2")), []);
    assert_eq!(broken(&crashed("s0 o0 c1 w1 s0 o0 s1 o1 c2")), [FewRepeats]);
    assert_eq!(broken(&crashed("s0 s1 o1 m1 w1 s0 o0 s1 o1 c2")), [FewRepeats]);
}

#[test]
fn few_repeats_allows_what_a_full_map_has_left_out() {
    let dropped = || history("ab", "s0 s1 o1 m1 f0 c0 w1 s0 o0 s1 o1 c2");
    assert_eq!(broken(&dropped()), [FewRepeats]);
    assert_eq!(broken(&changed(dropped(), |it| it.commits[1].is_full = true)), []);
}

#[test]
fn bounded_objects_to_too_many_calls_or_bytes() {
    assert_eq!(broken(&history("abc", "s0 s1 s2 o0 o1 o2 c3")), [Bounded]);
    let swollen = |it: &mut History| it.events.push(Event::Buffered { run: 0, bytes: 3 << 20 });
    assert_eq!(broken(&changed(history("a", "s0 o0 c1"), swollen)), [Bounded]);
}

#[test]
fn live_objects_to_a_stall_an_eviction_and_an_exit() {
    let done = || history("a", "s0 o0 c1");
    assert_eq!(broken(&history("ab", "s0 o0 s1 o1 c1")), [Live]);
    assert_eq!(broken(&changed(done(), |it| it.runs[0].evicted = true)), [Live]);
    assert_eq!(broken(&changed(done(), |it| it.runs[0].ending = Ending::Unexpected("oh".into()))), [Live]);
}

#[test]
fn fair_objects_to_a_healthy_tenant_s_record_that_starts_late_or_never() {
    let mut history = history("abc", "s0 o0 s1 o1");
    history.healthy = Vec::from_iter((0..3).map(|serial| (serial, std::time::Duration::ZERO)));
    let Event::Start(late) = &mut history.events[2] else { panic!() };
    late.at = 2 * FAIR_WAIT;
    let objections = Fair.objections(&history);
    assert!(objections.len() == 2 && objections[0].starts_with("record 1 "), "{objections:?}");
}

#[test]
fn a_deferred_record_may_be_committed_before_its_call_but_not_overtaken() {
    let with_tenants = |steps| {
        let mut history = history("aa", steps);
        history.runs[0].has_tenants = true;
        [NoLoss, Order].map(|promise| promise.objections(&history).len())
    };
    assert_eq!([with_tenants("c2 r0 o0 r1 o1"), with_tenants("c2 r1 o1 r0 o0")], [[0, 0], [0, 1]]);
}
