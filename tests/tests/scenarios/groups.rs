//! Rebalances, and what a worker subscribes to.

use std::time::Duration;

use pawl::status::PartitionState;
use pawl_tests::{Act, Input, Switch};

use super::{acting, assign_by_name, members_come_and_go, one_among, passing, scenario, under_load};

#[test]
fn cooperative_rebalances_repeat_nothing() {
    members_come_and_go(&scenario(6));
}

#[test]
fn eager_rebalances_repeat_nothing() {
    members_come_and_go(scenario(6).set("kafka.partition.assignment.strategy", "roundrobin"));
}

#[test]
fn a_cooperative_rebalance_leaves_the_calls_of_other_partitions_running() {
    let s = scenario(2);
    s.set("drain_timeout", "50ms").produce(acting(2, 2, |_| Act::Hold));
    s.worker("a").start().wait_until("both calls", |status| status.running == 2);
    let moved = s.worker("b").start().wait_to_own(1).partitions[0].partition as usize;
    s.wait_for_calls(moved, 2);
    s.switch(Switch::Released, true);
    s.wait_for_the_end();
    assert_eq!(s.calls(1 - moved).len(), 1);
}

#[test]
fn a_static_member_restarts_without_disturbing_the_others() {
    let s = scenario(4);
    let start = |name| s.worker(name).set("kafka.group.instance.id", name).start();
    let a = start("a");
    a.wait_to_own(4);
    let b = start("b");
    under_load(&s, 4, || {
        b.wait_to_own(2);
        b.stop();
        let before = s.block_on(a.handle().status()).unwrap().counts.rebalances;
        start("b").wait_until("work", |status| status.counts.succeeded > 0);
        assert_eq!(s.block_on(a.handle().status()).unwrap().counts.rebalances, before);
    });
}

#[test]
fn a_static_member_whose_id_is_taken_says_so_and_exits() {
    let s = scenario(1);
    s.set("kafka.group.instance.id", "same");
    let a = s.worker("a").start();
    a.wait_to_own(1);
    a.disturb();
    s.worker("b").start();
    let (code, error) = a.wait_to_fail();
    assert!(code == 1 && error.contains("group.instance.id of its own"), "{error}");
    s.produce(passing(10, 1));
}

#[test]
fn a_member_joins_and_leaves_fifty_times_while_the_buffer_is_full() {
    let s = scenario(2);
    s.set("max_buffered_bytes", "32KiB").set("rate_limit", 50).produce(passing(20_000, 2));
    let a = s.worker("a").start();
    for _ in 0..50 {
        a.wait_until("a full buffer", |status| {
            status.partitions.len() == 2 && status.buffered_bytes > 20 << 10
        });
        let b = s.worker("b").start();
        b.wait_to_own(1);
        b.stop();
    }
    s.block_on(a.handle().set_rate_limit(None)).unwrap();
}

#[test]
fn a_call_that_outlives_its_partition_commits_nothing() {
    let s = scenario(1);
    assign_by_name(&s);
    s.set("drain_timeout", "50ms").produce(one_among(100, 10, Act::Block));
    let old = s.worker("z").start();
    s.wait_for_calls(10, 1);
    old.disturb();
    let new = s.worker("a").start();
    new.switch(Switch::Released, true);
    new.wait_to_own(1);
    s.produce(passing(100, 1));
    let last = s.wait_for_commit(0, |commit| commit.offset == 200);

    let before = old.wait_until("the handover", |status| status.partitions.is_empty()).counts;
    old.switch(Switch::Released, true);
    let after = old.wait_until("the late outcome", |status| status.buffered_records == 0).counts;
    old.stop();
    assert_eq!((after.commits, after.commits_failed), (before.commits, before.commits_failed));
    assert_eq!(s.committed(0), Some(last));
}

#[test]
fn a_key_never_overlaps_itself_when_its_partition_goes_and_returns_twenty_times() {
    let s = scenario(1);
    assign_by_name(&s);
    s.set("drain_timeout", "10ms").set("handler_timeout", "1h").set("concurrency", 8);
    s.produce([Act::Block, Act::Pass].map(|act| Input::new(act).key("k")));
    let holder = s.worker("z").start();
    holder.disturb();
    s.wait_for_calls(0, 1);
    for _ in 0..20 {
        let visitor = s.worker("a").start();
        s.block_on(visitor.handle().pause()).unwrap();
        visitor.wait_to_own(1);
        visitor.stop();
        holder.wait_to_own(1);
    }
    assert_eq!(s.calls(0).iter().filter(|call| call.run == holder.run()).count(), 1);
    s.switch(Switch::Released, true);
    s.wait_for_the_end();

    s.switch(Switch::Released, false);
    s.produce(acting(20, 1, |_| Act::Hold));
    holder.wait_until("full concurrency", |status| status.running == 8);
    s.switch(Switch::Released, true);
}

#[test]
fn a_handover_waits_for_running_calls_but_not_for_a_backoff() {
    let s = scenario(1);
    assign_by_name(&s);
    s.set("concurrency", 256).set("retry.initial", "1h").set("retry.max", "1h").set("drain_timeout", "2m");
    s.produce((0..=200).map(|n| Input::new(if n == 0 { Act::Broken } else { Act::Hold })));
    let old = s.worker("z").start();
    old.wait_until("200 calls", |status| status.running == 200 && status.counts.retried == 1);
    let new = s.worker("a").start();
    new.switch(Switch::Mended, true);
    old.wait_until("the drain", |status| status.partitions[0].state == PartitionState::Draining);
    s.switch(Switch::Released, true);

    let counts = new.wait_until("the record", |status| status.counts.succeeded == 1).counts;
    assert_eq!((counts.rebalances, counts.received), (1, 1));
}

#[test]
fn holding_every_slot_for_three_poll_intervals_costs_no_membership() {
    let s = scenario(1);
    s.set("concurrency", 4).set("max_buffered_bytes", "8KiB").set("drain_timeout", "1s");
    s.set("kafka.session.timeout.ms", 2000).set("kafka.max.poll.interval.ms", 2000);
    s.produce(acting(2000, 1, |_| Act::Hold));
    let status = s.worker("a").start().wait_until("six seconds of holding", |status| {
        status.partitions.iter().flat_map(|it| &it.oldest).any(|oldest| oldest.age > Duration::from_secs(6))
    });
    assert_eq!((status.running, status.counts.rebalances), (4, 1));
    s.switch(Switch::Released, true);
}

#[test]
fn a_pattern_picks_up_a_topic_that_is_created_later() {
    let s = scenario(1);
    s.set("topics", format!("^{}.*", s.topic())).set("kafka.topic.metadata.refresh.interval.ms", 200);
    s.produce(passing(10, 1));
    s.worker("a").start();
    s.wait_for_the_end();
    let later = format!("{}-later", s.topic());
    s.create_topic(&later, 2, &[]);
    s.produce_to(&later, passing(10, 2));
}

#[test]
fn added_partitions_start_at_their_beginning_even_under_latest() {
    let s = scenario(1);
    s.set("start", "latest").set("kafka.topic.metadata.refresh.interval.ms", 200);
    let a = s.worker("a").start();
    a.wait_to_own(1);
    s.add_partitions(2);
    s.produce(passing(20, 2));
    s.wait_for_the_end();
    a.stop();

    s.add_partitions(3);
    s.produce(passing(30, 3));
    s.worker("a").start();
}

#[test]
fn a_worker_that_gets_no_partition_warns() {
    const WARNING: &str = "this worker has no partition";
    let s = scenario(1);
    let a = s.worker("a").start();
    a.wait_to_own(1);
    s.worker("b").start().wait_to_log(WARNING);
    assert!(!a.log().contains(WARNING));
}

#[test]
fn joining_a_group_that_uses_another_assignor_names_the_setting() {
    let s = scenario(1);
    s.worker("a").set("kafka.partition.assignment.strategy", "range").start().wait_to_own(1);
    let (_, error) = s.worker("b").start().wait_to_fail();
    assert!(error.contains("set partition.assignment.strategy under [kafka]"), "{error}");
}
