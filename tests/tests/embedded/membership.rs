//! A worker's membership and subscription, while its broker is away, fails or is replaced.

use pawl::Status;
use pawl_broker::{Api, Broker, Config, ErrorCode, Fault};
use pawl_tests::{Act, Switch};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::scenarios::{one_among, passing, scenario};

#[test]
fn a_static_member_rejoins_after_the_broker_was_away_for_longer_than_its_session() {
    let s = scenario(1);
    s.set("kafka.group.instance.id", "only").set("kafka.session.timeout.ms", 6000);
    s.produce(one_among(10, 3, Act::Hold));
    let a = s.worker("a").start();
    s.wait_for_commit(0, |commit| commit.covers(9));
    a.disturb();

    let age = |status: &Status| Some(status.partitions.first()?.oldest.as_ref()?.age);
    let stopped = age(&a.wait_until("the call", |status| age(status).is_some())).unwrap();
    s.broker().stop();
    // librdkafka holds a commit for one session, so this one must be made well after the last heartbeat.
    a.wait_until("most of the session", |status| {
        age(status).is_none_or(|age| (age - stopped).as_secs() >= 4)
    });
    s.switch(Switch::Released, true);
    a.wait_to_log("the group has dropped this worker");
    s.broker().restart().unwrap();

    s.produce(passing(10, 1));
}

#[test]
fn a_listing_that_fails_drops_no_topic() {
    let s = scenario(1);
    s.set("topics", format!("^{}", s.topic())).set("kafka.topic.metadata.refresh.interval.ms", 200);
    let a = s.worker("a").start();
    a.wait_to_own(1);
    // librdkafka gives up a partition for as long as its topic is described with an error.
    a.disturb();
    let failing = s.broker().inject(Fault::fail(Api::Metadata, ErrorCode::LeaderNotAvailable).client("a"));
    s.wait_for("many failed listings", || (failing.hits() >= 250).then_some(()));
    drop(failing);
    s.produce(passing(10, 1));
    s.wait_for_the_end();
    assert!(!a.log().contains("is gone"));
}

#[test]
fn a_worker_whose_address_comes_to_lead_to_another_cluster_stops_and_commits_nothing_there() {
    let s = scenario(1);
    let start = |config| {
        let broker = Broker::start(config).unwrap();
        broker.create_topic(s.topic(), 1).unwrap();
        let producer: BaseProducer =
            ClientConfig::new().set("bootstrap.servers", broker.bootstrap()).create().unwrap();
        producer.send(BaseRecord::<(), _>::to(s.topic()).payload("order")).unwrap();
        producer.flush(None).unwrap();
        broker
    };
    let first = start(Config::default());
    let (address, first_id) = (first.address(), first.cluster_id());
    let handler = pawl::handler::from_fn(async |_| Ok(()));
    let a = s.worker("a").set("brokers", address).start_with(|config, _| pawl::Worker::new(config, handler));
    s.wait_for("a commit", || first.committed(s.group(), s.topic(), 0).filter(|commit| commit.offset == 1));

    a.disturb();
    drop(first);
    let second = start(Config::default().listen(address));
    let (_, error) = a.wait_to_fail();
    for part in [&first_id, &second.cluster_id(), "dead_letters.adopt"] {
        assert!(error.contains(part), "{error}");
    }
    assert!(second.committed(s.group(), s.topic(), 0).is_none());
}
