//! A compacted topic keeps the dead letters, and the disk is only their index.

use std::collections::HashSet;
use std::time::Duration;

use pawl::ops::Filter;
use pawl::{Connection, Message, Producer};
use pawl_tests::{Act, Input, Kafka, Scenario, Switch, Worker};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::copy_setup::create_copy;
use super::{at, copied, copy_topic, discard, hopeless, offsets, replace_disk, replay, wait_for_entries};

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
pub(super) const ROOMY: (&str, &str) = ("max.message.bytes", "2000000");

#[test]
fn a_missing_copy_is_created_compacted_and_with_room_for_the_largest_record() {
    let s = copied(3);
    s.recreate_topic(3, &[("max.message.bytes", "3000000")]);
    s.worker("a").start().wait_to_own(3);
    let copy = s.block_on(s.admin().describe_topic(&copy_topic(&s))).unwrap();
    assert_eq!((copy.topic.partitions.len(), &*copy.configs["cleanup.policy"].value), (3, "compact"));
    assert!(copy.configs["max.message.bytes"].value.parse::<u32>().unwrap() > 3_000_000);
}

#[test]
fn a_copy_that_deletes_by_age_or_is_too_small_is_refused() {
    for (configs, reason) in [
        (&[ROOMY][..], "set cleanup.policy=compact"),
        (&[ROOMY, ("cleanup.policy", "compact,delete")], "set cleanup.policy=compact"),
        (&[COMPACT], "too little for the largest records"),
    ] {
        let s = copied(1);
        s.create_topic(&copy_topic(&s), 1, configs);
        assert_refused(&s.worker("a").start(), reason);
    }
}

#[test]
fn a_copy_with_foreign_records_is_refused_and_left_alone() {
    let s = copied(1);
    create_copy(&s, &[ROOMY]);
    write_to_copy(&s, "customer-7");
    assert_refused(&s.worker("a").start(), "records that Pawl did not write");
    assert_eq!(keys_in_copy(&s), ["customer-7"]);
}

#[test]
fn the_copy_of_another_group_is_refused() {
    let s = copied(1);
    s.worker("a").start().wait_to_own(1);
    let stranger = s.worker("b").set("group", format!("{}-other", s.group())).start();
    assert_refused(&stranger, &format!("belongs to the group {};", s.group()));
}

#[test]
fn entries_follow_their_partition_and_need_no_disk() {
    let s = copied(2);
    s.produce(hopeless(40, 2));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    let before = s.dead_letters("a");
    assert_eq!(before.len(), 40);

    let b = s.worker("b").start();
    b.wait_to_own(1);
    [&a, &b].into_iter().for_each(|worker| wait_for_entries(worker, 20));
    a.stop();
    replace_disk(&s, "b", &b, 2);
    assert_eq!(s.dead_letters("b"), before);
    mend_all(&s, "b", 40);
}

#[test]
fn the_smallest_copy_that_is_accepted_carries_the_largest_records_of_the_source() {
    const LIMIT: usize = 500_000;
    let s = copied(1);
    s.recreate_topic(1, &[("max.message.bytes", &LIMIT.to_string())]);
    create_copy(&s, &[("max.message.bytes", &(LIMIT + (16 << 10)).to_string())]);
    // The source limits a batch once it is compressed.
    let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(LIMIT - 200));
    let paddings = [&noise, &noise, &noise, &vec![b'x'; 2 * LIMIT - 1000]];
    for padding in paddings {
        s.produce([Input::new(Act::Permanent).padding(padding)]);
    }
    let a = s.worker("a").start();
    s.wait_for_the_end();
    replace_disk(&s, "a", &a, 1);
    let values = Vec::from_iter(s.dead_letters("a").into_iter().map(|letter| letter.value.unwrap().0));
    assert_eq!(values.len(), paddings.len());
    assert!(values.iter().zip(paddings).all(|(value, padding)| value.ends_with(padding)));
}

#[test]
fn a_long_restore_does_not_hold_up_another_partition() {
    // A hundred pages of the restore, where the other partition's takes about ten rounds.
    const ENTRIES: u64 = 1000;
    let (s, padding) = (copied(2), Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(200_000)));
    s.produce(hopeless(ENTRIES as usize, 1).map(|input| input.padding(&padding)));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    a.stop();
    s.produce([Input::new(Act::Pass).partition(1)]);
    let b = s.worker("b").start();
    let status = b.wait_until("a success", |status| status.counts.succeeded == 1);
    assert!(status.dead_letters.total() < ENTRIES, "partition 1 waited for all entries of partition 0");
    wait_for_entries(&b, ENTRIES);
}

#[test]
fn turning_the_copy_on_keeps_every_local_entry() {
    let s = copied(2);
    s.produce(hopeless(50, 2));
    let local = s.worker("a").set("dead_letters.topic", "").start();
    s.wait_for_the_end();
    local.stop();
    let before = s.dead_letters("a");
    assert_eq!(before.len(), 50);

    let a = s.worker("a").start();
    a.wait_to_own(2);
    replace_disk(&s, "a", &a, 2);
    assert_eq!(s.dead_letters("a"), before);
    mend_all(&s, "a", 50);
}

#[test]
fn changes_to_a_stopped_store_reach_the_copy() {
    let s = copied(1);
    s.produce(hopeless(3, 1));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    a.stop();
    discard(&s, "a", at(&s, "a", [0]));
    s.excuse([0]);
    replay(&s, "a", at(&s, "a", [1]));

    s.switch(Switch::Mended, true);
    let a = s.worker("a").start();
    s.wait_for_successes(1);
    replace_disk(&s, "a", &a, 1);
    assert_eq!((offsets(&s, "a"), s.successes()), (vec![2], 1));
}

#[test]
fn compaction_keeps_the_last_state_of_each_entry_and_brings_back_none() {
    let s = copied(1);
    create_copy(&s, &[ROOMY, ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")]);
    s.produce(hopeless(20, 1));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    // A second owner rewrites and removes what the first has written.
    let a = replace_disk(&s, "a", &a, 1);
    replay(&s, "a", Filter::all());
    a.wait_until("the replays", |status| status.counts.replays_failed == 20);
    discard(&s, "a", at(&s, "a", 0..10));
    s.excuse(0..10);
    a.stop();
    let before = s.dead_letters("a");
    assert_eq!(before.len(), 10);

    s.wait_for("compaction", || {
        // Only closed segments are compacted. A worker passes over a key of a kind that it does not know.
        write_to_copy(&s, "filler");
        if let Kafka::Embedded(broker) = s.kafka() {
            broker.compact(&copy_topic(&s)).unwrap();
        }
        let mut seen = HashSet::new();
        keys_in_copy(&s).into_iter().all(|key| key == "filler" || seen.insert(key)).then_some(())
    });
    replace_disk(&s, "a", &a, 1);
    assert_eq!(s.dead_letters("a"), before);
}

#[test]
fn partitions_added_to_the_copy_hide_no_entry() {
    let s = copied(4);
    s.produce(hopeless(20, 4));
    let mut a = s.worker("a").start();
    s.wait_for_the_end();
    s.block_on(s.admin().add_partitions(&copy_topic(&s), 7)).unwrap();
    s.wait_for("the new partitions", || {
        s.block_on(s.admin().topic(&copy_topic(&s))).ok().filter(|copy| copy.partitions.len() == 7)
    });
    a = replace_disk(&s, "a", &a, 4);
    s.produce(hopeless(20, 4));
    s.wait_for_the_end();
    replace_disk(&s, "a", &a, 4);
    mend_all(&s, "a", 40);
}

fn mend_all(s: &Scenario, name: &str, count: usize) {
    s.switch(Switch::Mended, true);
    replay(s, name, Filter::all());
    s.wait_for_successes(count);
}

fn assert_refused(worker: &Worker, reason: &str) {
    let (code, line) = worker.wait_to_fail();
    assert!(code == 2 && line.contains(reason), "{code}: {line}");
}

fn write_to_copy(s: &Scenario, key: &str) {
    s.block_on(async {
        let producer = Producer::new(&Connection::new(s.kafka().bootstrap())).unwrap();
        producer.send(Message::to(copy_topic(s)).key(key).value("x")).await.unwrap();
    });
}

fn keys_in_copy(s: &Scenario) -> Vec<String> {
    records_in_copy(s).into_iter().map(|(key, _)| key).collect()
}

/// The keys and values of its first partition.
pub(super) fn records_in_copy(s: &Scenario) -> Vec<(String, Vec<u8>)> {
    let mut client = s.kafka().client();
    client.set("group.id", "reader").set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
    let (consumer, mut list) = (client.create::<BaseConsumer>().unwrap(), TopicPartitionList::new());
    list.add_partition_offset(&copy_topic(s), 0, Offset::Beginning).unwrap();
    consumer.assign(&list).unwrap();
    let next = || consumer.poll(Duration::from_secs(60)).expect("a record or the end").ok();
    std::iter::from_fn(next)
        .map(|it| {
            (String::from_utf8_lossy(it.key().unwrap()).into(), it.payload().unwrap_or_default().into())
        })
        .collect()
}
