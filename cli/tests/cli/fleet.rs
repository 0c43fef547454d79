//! Commands on several workers at once, over HTTP.

use std::collections::BTreeSet;

use pawl::config::ConfigBuilder;
use pawl::status::PartitionState;
use pawl_tests::wait_for;
use serde_json::json;

use crate::service::{Service, column, produce};
use crate::support::{Kafka, Outcome, command, words};

struct Fleet {
    services: Vec<Service>,
    urls: Vec<String>,
    kafka: Kafka,
}

impl Fleet {
    /// Returns once each worker has one partition.
    fn start(workers: i32, settings: fn(ConfigBuilder) -> ConfigBuilder) -> Self {
        let kafka = Kafka::start(workers);
        let services: Vec<_> = (0..workers).map(|_| Service::start(&kafka, settings)).collect();
        let has_one = |service: &Service| {
            service.status().partitions.iter().map(|it| it.state).eq([PartitionState::Active])
        };
        wait_for("a partition each", || services.iter().all(has_one).then_some(()));
        Self { urls: services.iter().map(Service::url).collect(), services, kafka }
    }

    fn park(&self, records: u64) {
        let value = |n| if n % 4 == 0 { "bad address" } else { "bad card" };
        produce(&self.kafka, String::from_iter((0..records).map(|n| format!("{n}={} {n}\n", value(n)))));
        let stored =
            || self.services.iter().map(|service| service.status().dead_letters.total()).sum::<u64>();
        wait_for("the dead letters", || (stored() == records).then_some(()));
        // An entry that is discarded before the commit has passed its record can be parked again.
        let partitions = || self.services.iter().flat_map(|service| service.status().partitions);
        let committed = || partitions().filter_map(|it| it.committed).sum::<i64>();
        wait_for("the commit", || (committed() == records as i64).then_some(()));
    }

    fn pawl(&self, line: &str) -> Outcome {
        self.pipe("", line)
    }

    fn pipe(&self, input: &str, line: &str) -> Outcome {
        let mut command = command(&words(line));
        command.arg("--token-file").arg(self.services[0].path("token")).arg("--worker").args(&self.urls);
        Outcome::of(&mut command, input.as_bytes())
    }
}

#[test]
fn twenty_thousand_dead_letters_on_three_workers_are_filtered_and_replayed_with_one_command() {
    let fleet = Fleet::start(3, |config| config);
    fleet.park(20_000);
    assert_eq!(
        fleet.pawl("dlq stats").rows()[1..3],
        ["15000 0 0 15000 bad card #", "5000 0 0 5000 bad address #"]
    );

    fleet.services.iter().for_each(|service| service.till.mend());
    assert_eq!(
        fleet.pawl("dlq replay --error card").rows().last().unwrap(),
        "15000 dead letters: 15000 succeeded."
    );
    let succeeded: Vec<_> = fleet.services.iter().map(|service| service.till.succeeded()).collect();
    assert!(succeeded.iter().all(|values| values.len() > 4000));
    let mut succeeded = succeeded.concat();
    succeeded.sort();
    assert!(
        succeeded
            .into_iter()
            .eq(BTreeSet::from_iter((0..20_000).filter(|n| n % 4 != 0).map(|n| format!("bad card {n}"))))
    );

    let left = fleet.pawl("dlq list --json").json();
    assert_eq!(left.len(), 5000);
    assert!(left.is_sorted_by_key(|entry| (entry["partition"].as_i64(), entry["offset"].as_i64())));
    assert_eq!(BTreeSet::from_iter(left.iter().map(|entry| entry["worker"].as_str())).len(), 3);
}

#[test]
fn an_unreachable_worker_is_named_and_the_others_still_obey() {
    let mut fleet = Fleet::start(2, |config| config);
    assert_eq!(column(&fleet.pawl("pause --json").json(), "paused"), json!([true, true]));
    // A port that is ours, and on which nothing listens.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    fleet.urls.push(closed.local_addr().unwrap().to_string());
    for line in ["resume", "status", "dlq stats", "dlq list", "dlq replay --all"] {
        let outcome = fleet.pawl(line);
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert!(
            outcome.stderr.contains(&format!("http://{}: cannot reach it", fleet.urls[2])),
            "{outcome:?}"
        );
    }
    assert!(fleet.services.iter().all(|service| !service.status().paused));

    std::fs::write(fleet.services[0].path("token"), "guess").unwrap();
    assert!(fleet.pawl("pause").stderr.contains("the token is wrong"));
    assert!(fleet.services.iter().all(|service| !service.status().paused));
}

#[test]
fn with_a_topic_copy_each_entry_is_changed_by_its_owner_and_the_copy_follows() {
    let mut fleet = Fleet::start(2, |config| config.dead_letters_topic("billing.pawl"));
    fleet.park(40);
    let export = fleet.pawl("dlq export").ok();
    let theirs = &fleet.services[1].pawl("dlq list --json").json()[0]["id"];
    fleet.services[0]
        .pawl(&format!("dlq replay {}", theirs.as_str().unwrap()))
        .fails(1, "another worker answers for");
    fleet.services[0].pipe(&export, "dlq import").fails(1, "another worker has orders:");

    assert_eq!(fleet.pawl("dlq discard --all --yes").ok(), "Discarded 40 dead letters.\n");
    let cards = Vec::from_iter(export.lines().filter(|line| line.contains("card"))).join("\n");
    assert_eq!(fleet.pipe(&cards, "dlq import --json").json(), [json!({"imported": 30, "present": 0})]);
    assert_eq!(fleet.pipe(&cards, "dlq import --json").json(), [json!({"imported": 0, "present": 30})]);

    fleet.services[1].stop();
    let is_rebuilt =
        |status: &pawl::Status| status.partitions.iter().map(|it| it.state).eq([PartitionState::Active; 2]);
    fleet.services[0].wait_until("the takeover", is_rebuilt);
    assert_eq!(fleet.services[0].pawl("dlq export").ok().trim_end(), cards);
}

#[test]
fn what_is_changed_in_a_stopped_store_reaches_the_topic_copy_at_the_next_start() {
    let mut fleet = Fleet::start(1, |config| config.dead_letters_topic("billing.pawl"));
    fleet.park(4);
    let service = &mut fleet.services[0];
    service.stop();
    service.pawl("dlq discard --error card --yes").ok();
    for _ in ["with its disk", "without"] {
        service.launch();
        service.wait_until("the restore", |status| {
            status.partitions.iter().any(|it| it.state == PartitionState::Active)
        });
        assert_eq!(column(&service.pawl("dlq list --json").json(), "error"), json!(["bad address 0"]));
        service.stop();
        std::fs::remove_dir_all(&service.config.dead_letters.path).unwrap();
    }
}
