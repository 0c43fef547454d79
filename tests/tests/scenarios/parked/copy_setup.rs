//! The copy takes every record of its sources, and can be opened again whatever became of its first records.

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use pawl::admin::NewTopic;
use pawl_tests::Scenario;
use pawl_tests::apache::{Connection, text};

use super::{copied, copy_topic, hopeless, replace_disk};

#[test]
fn the_properties_of_users_do_not_limit_what_the_copy_takes() {
    let s = copied(1);
    s.recreate_topic(1, &[("max.message.bytes", "500000")]);
    s.set("kafka.message.max.bytes", 500_000).set("kafka.queue.buffering.max.kbytes", 1);
    park_noise(&s, 1, 499_850);
}

#[test]
fn no_batch_is_larger_than_the_copy_takes() {
    let s = copied(1);
    s.recreate_topic(1, &[("max.message.bytes", "100000")]);
    create_copy(&s, &[("max.message.bytes", "116384")]);
    let log = park_noise(&s, 60, 30_000);
    assert!(!log.contains("too large"), "{log}");
}

#[test]
fn a_copy_that_has_lost_its_layout_keeps_its_entries_in_reach_though_it_has_grown() {
    let s = copied(4);
    s.produce(hopeless(40, 4));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    a.stop();
    s.block_on(s.admin().add_partitions(&copy_topic(&s), 7)).unwrap();
    // Apache Kafka deletes no records of a topic that is only compacted.
    set_policy(&s, "compact,delete");
    s.block_on(s.admin().delete_records(&copy_topic(&s), 0, 1)).unwrap();
    set_policy(&s, "compact");

    replace_disk(&s, "a", &a, 4);
    assert_eq!(s.dead_letters("a").len(), 40);
}

/// With one partition.
pub fn create_copy(s: &Scenario, configs: &[(&str, &str)]) {
    let topic = NewTopic::new(copy_topic(s), 1).config("cleanup.policy", "compact");
    let topic = configs.iter().fold(topic, |topic, &(key, value)| topic.config(key, value));
    s.block_on(s.admin().create_topic(&topic)).unwrap();
}

/// Parks records that no codec shrinks, and reads them back from the copy. Returns the log of the parking.
pub fn park_noise(s: &Scenario, count: usize, bytes: usize) -> String {
    for record in hopeless(count, 1) {
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(bytes));
        s.produce([record.padding(&noise)]);
    }
    let a = s.worker("a").start();
    s.wait_for_the_end();
    replace_disk(s, "a", &a, 1);
    assert_eq!(s.dead_letters("a").len(), count);
    a.log()
}

fn set_policy(s: &Scenario, policy: &str) {
    const TOPIC: i8 = 2;
    let setting = AlterableConfig::default().with_name(text("cleanup.policy")).with_value(Some(text(policy)));
    let topic =
        AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(&copy_topic(s)));
    let request =
        IncrementalAlterConfigsRequest::default().with_resources(vec![topic.with_configs(vec![setting])]);
    let response = Connection::open(&s.kafka().bootstrap()).unwrap().call(1, &request).unwrap();
    assert_eq!(response.responses[0].error_code, 0);
    s.wait_for("the new policy", || {
        let settings = s.block_on(s.admin().topic_configs(&copy_topic(s))).unwrap();
        (settings["cleanup.policy"].value == policy).then_some(())
    });
}
