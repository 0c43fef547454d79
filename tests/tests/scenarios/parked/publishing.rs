//! Exhausted records reach an ordinary topic.

use std::collections::BTreeSet;
use std::fs;

use pawl::admin::{NewTopic, Reading};
use pawl::ops::DeadLetter;
use pawl_tests::{Act, Promise, Scenario};

use super::copy_topic;
use crate::scenarios::acting;
use crate::scenarios::crashes::restartable;

/// Where each record of the topic came from.
fn origins(s: &Scenario, topic: &str) -> BTreeSet<(i32, i64)> {
    s.block_on(async {
        let (mut records, mut origins) =
            (s.admin().read(&Reading::of(topic)).await.unwrap(), BTreeSet::new());
        while let Some(record) = records.next().await.unwrap() {
            let entry = DeadLetter::from_topic(&record).unwrap().entry;
            origins.insert((entry.partition, entry.offset));
        }
        origins
    })
}

#[test]
fn twenty_kills_and_lost_disks_keep_no_exhausted_record_from_the_topic() {
    const RECORDS: usize = 20_000;
    let s = restartable(4);
    let topic = format!("{}.dlt", s.group());
    s.block_on(s.admin().create_topic(&NewTopic::new(&topic, 2))).unwrap();
    s.set("dead_letters.topic", copy_topic(&s)).set("dead_letters.publish_to", &topic);
    // The checkers know of no way out of the store but a success and an operator's command.
    s.set("dead_letters.publish_removes", true).waive(Promise::NoLoss);
    s.waive(Promise::Order);
    s.produce(acting(RECORDS, 4, |n| if n % 7 == 0 { Act::Permanent } else { Act::Pass }));
    for kill in 1..=20 {
        // As in the other test of twenty kills, the limit gives each life time to commit.
        let worker = s.worker("a").set("rate_limit", 2000).spawn();
        s.wait_for_successes((kill * 750).max(s.successes() + 1));
        worker.kill();
        if kill % 2 == 0 {
            fs::remove_dir_all(s.store("a")).unwrap();
        }
    }
    let last = s.worker("a").spawn();
    s.wait_for_the_end();
    last.wait_to_own(4);
    last.wait_until("an empty store", |status| status.dead_letters.total() == 0);
    let exhausted = (0..RECORDS).step_by(7).map(|n| ((n % 4) as i32, (n / 4) as i64));
    assert_eq!(origins(&s, &topic), exhausted.collect());
}
