//! Partitions that are behind, slow or failing share one worker.

use pawl_tests::{Act, Input, Scenario, Switch, Worker};

use super::{acting, passing, scenario};

const TAKE_TURNS: &str = "partitions that are behind take turns";

#[test]
fn healthy_partitions_finish_while_another_only_fails() {
    let s = scenario(4);
    s.produce(acting(8000, 4, |n| if n % 4 == 0 { Act::Broken } else { Act::Pass }));
    let a = s.worker("a").set("concurrency", 4).set("retry.initial", "1h").set("retry.max", "1h").start();
    for healthy in 1..4 {
        s.wait_for_commit(healthy, |commit| commit.offset == 2000);
    }
    a.stop();
    s.switch(Switch::Mended, true);
    s.worker("a").start();
}

#[test]
fn forty_backlogged_partitions_take_turns() {
    let s = scenario(40);
    let a = start_on_forty_backlogs(&s);
    // Far more than a partition's share of the buffer, so each must have been fetched again.
    (0..40).for_each(|partition| drop(s.wait_for_commit(partition, |commit| commit.offset > 100)));
    assert!(
        (0..40).all(|partition| s.committed(partition).unwrap().offset < 1000),
        "one ran to its end first"
    );
    s.block_on(a.handle().set_rate_limit(None)).unwrap();
}

#[test]
fn a_partition_that_waited_for_its_turn_is_fetched_after_it_has_moved_and_returned() {
    let s = scenario(40);
    let a = start_on_forty_backlogs(&s);
    s.wait_for_successes(1000);
    let b = s.worker("b").start();
    b.wait_until("work", |status| status.counts.succeeded > 0);
    b.stop();
    s.block_on(a.handle().set_rate_limit(None)).unwrap();
}

#[test]
fn partitions_that_are_paused_before_their_first_record_skip_nothing() {
    let s = scenario(100);
    // Held records of a quarter of the partitions fill the buffer, so the others stay unread. Half must be paused.
    s.set("max_buffered_bytes", "32KiB").set("rate_limit", 2000);
    // One partition to a fetch, so that some are paused before anything has come for them.
    s.set("kafka.message.max.bytes", 1000).set("kafka.fetch.max.bytes", 1000);
    let inputs = acting(40_000, 100, |n| if n < 100 { Act::Hold } else { Act::Pass });
    // Small batches would all fit the budget for fetching.
    s.produce_in_batches(400, inputs.map(|input| input.padding(&[0; 1000])));
    let a = s.worker("a").start();
    let paused_unread = |line: &str| line.contains(TAKE_TURNS) && !line.contains("unread=0");
    s.wait_for("a pause before the first record", || a.log().lines().any(paused_unread).then_some(()));
    s.switch(Switch::Released, true);
    s.wait_for_successes(1000);
    let b = s.worker("b").start();
    b.wait_until("work", |status| status.counts.succeeded > 1000);
    b.stop();
    a.wait_to_own(100);
    s.block_on(a.handle().set_rate_limit(None)).unwrap();
}

fn start_on_forty_backlogs(s: &Scenario) -> Worker {
    s.set("max_buffered_bytes", "256KiB").set("rate_limit", 2000);
    // Too much for the least budget of fetches to hold.
    s.produce(passing(40_000, 40).map(|input| input.padding(&[0; 1000])));
    let worker = s.worker("a").start();
    worker.wait_to_log(TAKE_TURNS);
    worker
}

#[test]
fn stuck_backlogs_do_not_keep_the_turns_from_healthy_partitions() {
    let s = scenario(24);
    s.set("max_buffered_bytes", "512KiB").set("ordering", "partition");
    s.produce(acting(24_000, 24, |n| if n < 20 { Act::Hold } else { Act::Pass }));
    s.worker("a").start();
    for healthy in 20..24 {
        s.wait_for_commit(healthy, |commit| commit.offset == 1000);
    }
    s.switch(Switch::Released, true);
}

#[test]
fn ninety_partitions_of_large_compressible_records_stay_within_the_buffer() {
    let (s, padding) = (scenario(90), vec![b'x'; 900 << 10]);
    for _ in 0..2 {
        s.produce((0..90).map(|partition| Input::new(Act::Hold).partition(partition).padding(&padding)));
    }
    let a = s.worker("a").set("max_buffered_bytes", "16MiB").set("concurrency", 4).start();
    a.wait_until("a full buffer", |status| status.buffered_bytes >= 15 << 20);
    s.switch(Switch::Released, true);
}
