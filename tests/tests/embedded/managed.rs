//! Brokers that refuse what Apache Kafka allows, as managed services do.

use pawl_broker::{Api, Config, ErrorCode, Fault};
use pawl_tests::{Kafka, Scenario};

use crate::scenarios::parked::copy_setup::{create_copy, park_noise};
use crate::scenarios::parked::{copy_topic, hopeless, replace_disk};

#[test]
fn a_refused_topic_setting_is_given_up_alone_and_named() {
    let s = copied_on(Config::default().refuse_topic_setting("segment.ms").max_message_bytes(8 << 20));
    let a = s.worker("a").start();
    a.wait_to_own(1);
    let settings = s.block_on(s.admin().topic_configs(&copy_topic(&s))).unwrap();
    let own = settings.iter().filter(|(_, setting)| !setting.inherited);
    assert_eq!(
        Vec::from_iter(own.map(|(name, setting)| format!("{name}={}", setting.value))),
        [
            "cleanup.policy=compact",
            "max.compaction.lag.ms=3600000",
            "max.message.bytes=8388608",
            "segment.bytes=67108864"
        ]
    );
    let log = a.log();
    assert!(log.contains("without segment.ms=") && log.contains("without max.message.bytes="), "{log}");
}

#[test]
fn the_copy_is_written_in_a_codec_that_the_broker_takes() {
    let gzip_only = Config::default().refuse_codec("zstd").refuse_codec("snappy");
    for (config, codec) in [(gzip_only.clone(), "gzip"), (gzip_only.refuse_codec("gzip"), "none")] {
        let s = copied_on(config.refuse_codec("lz4"));
        // The test's own producer uses lz4 only where that shrinks a batch.
        s.produce(hopeless(1, 1));
        let a = s
            .worker("a")
            .set("retry.attempts", 1)
            .start_with(|config, handler| pawl::Worker::new(config, Wordy(handler)));
        s.wait_for_the_end();
        assert!(a.log().contains(&format!("compression.type={codec}")), "{}", a.log());
        replace_disk(&s, "a", &a, 1);
        assert_eq!(s.dead_letters("a").len(), 1);
    }
}

/// Fails with a text that any codec shrinks.
struct Wordy(Box<dyn pawl::Handler>);

#[pawl::async_trait]
impl pawl::Handler for Wordy {
    async fn handle(&self, record: &pawl::Record) -> Result<(), pawl::Failure> {
        self.0.handle(record).await.map_err(|_| pawl::Permanent::new("no ".repeat(300)).into())
    }
}

#[test]
fn batches_shrink_to_a_limit_that_the_topic_does_not_show() {
    let s = copied_on(Config::default().max_message_bytes(100_000));
    s.recreate_topic(1, &[("max.message.bytes", "50000")]);
    create_copy(&s, &[]);
    park_noise(&s, 60, 30_000);
}

#[test]
fn a_write_that_is_always_refused_ends_the_worker_and_loses_nothing() {
    for code in [ErrorCode::PolicyViolation, ErrorCode::MessageTooLarge] {
        let s = copied_on(Config::default());
        let a = s.worker("a").start();
        a.wait_to_own(1);
        let refusal = s.broker().inject(Fault::fail(Api::Produce, code).client("a"));
        s.produce(hopeless(20, 1));
        let (_, line) = a.wait_to_fail();
        assert!(line.contains("to dead_letters.topic"), "{line}");

        drop(refusal);
        s.worker("a").start();
        assert_eq!(s.finish().parked.len(), 20);
    }
}

#[test]
fn a_broker_that_does_not_know_a_topic_yet_neither_stops_the_worker_nor_weakens_its_copy() {
    let s = copied_on(Config::default());
    s.recreate_topic(1, &[("max.message.bytes", "9000000")]);
    let unknown = Fault::fail(Api::DescribeConfigs, ErrorCode::UnknownTopicOrPartition).client("a").times(3);
    let unknown = s.broker().inject(unknown);
    s.worker("a").start().wait_to_own(1);
    let settings = s.block_on(s.admin().topic_configs(&copy_topic(&s))).unwrap();
    assert_eq!((unknown.hits(), &*settings["max.message.bytes"].value), (3, "72000000"));
}

#[test]
fn a_worker_runs_on_a_cluster_that_has_no_id() {
    let s = copied_on(Config::default().without_cluster_id());
    assert_eq!(s.admin().cluster_id(), "");
    s.produce(hopeless(3, 1));
    let a = s.worker("a").start();
    s.wait_for_the_end();
    replace_disk(&s, "a", &a, 1);
    assert_eq!(s.dead_letters("a").len(), 3);
}

fn copied_on(config: Config) -> Scenario {
    let s = Scenario::new(Kafka::embedded_with(config), 1);
    s.set("dead_letters.topic", copy_topic(&s));
    s
}
