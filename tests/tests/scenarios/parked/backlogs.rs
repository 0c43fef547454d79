//! Long backlogs of one key, and the erasing of entries from the copy.

use pawl::ops::{EntryState, Filter, Scrub};
use pawl_tests::{Act, Event, Input, Scenario, Switch, Worker, any_file_holds};

use super::copy_setup::create_copy;
use super::topic_copy::{ROOMY, records_in_copy};
use super::{at, copied, copy_topic, discard, operate, replace_disk, replay, wait_for_entries};
use crate::scenarios::crashes::restartable;

const BACKLOG: usize = 4000;
const SECRET: &[u8] = b"4111 1111 1111 1111";

#[test]
fn a_kill_while_a_backlog_drains_repeats_at_most_a_thousand_in_order() {
    for has_copy in [false, true] {
        let s = restartable(1);
        s.set("ordering", "strict-key");
        if has_copy {
            s.set("dead_letters.topic", copy_topic(&s));
        } else {
            s.set("dead_letters.single_worker", true);
        }
        // The call that never ends gives the kill its moment.
        let act = |n| match n {
            0 => Act::Permanent,
            n if n == BACKLOG / 2 => Act::Hold,
            _ => Act::Pass,
        };
        s.produce((0..BACKLOG).map(|n| Input::new(act(n)).key(0)));
        let a = s.worker("a").spawn();
        s.wait_for_the_end();
        mend(&s);
        s.wait_for_calls(BACKLOG / 2, 1);
        a.kill();

        let before = s.events().len();
        s.switch(Switch::Released, true);
        let a = s.worker("a").spawn();
        s.wait_for_successes(BACKLOG);
        wait_for_entries(&a, 0);
        let record = |event: &Event| if let Event::Start(call) = event { Some(call.record) } else { None };
        let calls = Vec::from_iter(s.events()[before..].iter().filter_map(record));
        assert!(calls.is_sorted() && calls[0] + 1000 >= BACKLOG / 2, "from {}", calls[0]);
    }
}

#[test]
fn a_key_leaves_the_store_though_its_records_keep_coming() {
    let s = copied(1);
    s.set("ordering", "strict-key");
    s.produce((0..BACKLOG).map(|n| Input::new(if n == 0 { Act::Permanent } else { Act::Pass }).key(0)));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    mend(&s);
    s.wait_for("a record that runs without being held", || {
        s.produce((0..20).map(|_| Input::new(Act::Pass).key(0)));
        a.status().filter(|status| status.counts.succeeded > 0)
    });
    wait_for_entries(&a, 0);
}

#[test]
fn an_erased_record_leaves_an_idle_copy() {
    let s = copied(1);
    // With this ratio, only the lag makes Kafka compact.
    let settings = [("max.compaction.lag.ms", "2000"), ("min.cleanable.dirty.ratio", "1"), ROOMY];
    create_copy(&s, &settings);
    park_a_secret(&s);
    let is_in_copy = || {
        records_in_copy(&s).iter().any(|(_, value)| value.windows(SECRET.len()).any(|part| part == SECRET))
    };
    assert!(is_in_copy());
    assert_eq!(erase_the_secret(&s), Some(6));
    s.wait_for("the compaction", || (!is_in_copy()).then_some(()));
    assert_eq!(s.dead_letters("a").len(), 1);
}

#[test]
fn a_restore_that_reads_an_erased_record_scrubs_its_own_disk() {
    let s = copied(1);
    create_copy(&s, &[ROOMY]);
    let a = park_a_secret(&s);
    assert_eq!(erase_the_secret(&s), None);
    let a = replace_disk(&s, "a", &a, 1);
    s.wait_for("the scrub", || (!any_file_holds(&s.store("a"), SECRET)).then_some(()));
    wait_for_entries(&a, 1);
}

fn mend(s: &Scenario) {
    s.switch(Switch::Mended, true);
    let mut first = Filter::default();
    first.state = Some(EntryState::Exhausted);
    replay(s, "a", first);
}

fn park_a_secret(s: &Scenario) -> Worker {
    s.produce([Input::new(Act::Permanent).key(0).padding(SECRET), Input::new(Act::Permanent).key(1)]);
    let worker = s.worker("a").start();
    s.wait_for_the_end();
    assert!(any_file_holds(&s.store("a"), SECRET));
    worker
}

/// Returns the seconds for which the worker says that the copy may keep it.
fn erase_the_secret(s: &Scenario) -> Option<u64> {
    discard(s, "a", at(s, "a", [0]));
    s.excuse([0]);
    let mut scrub = Scrub::default();
    let ended = s.wait_for("the scrub", || {
        let answer = operate(s, "a", async |client| client.scrub(scrub.clone()).await.unwrap());
        scrub.dry_run = true;
        (!answer.running).then_some(answer)
    });
    assert!(!any_file_holds(&s.store("a"), SECRET));
    ended.copy_keeps_seconds
}
