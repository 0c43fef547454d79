//! Dead-letter topics, to and from Spring Kafka.

use std::process::Command;

use pawl_tests::apache::output_of;
use pawl_tests::wait_for;

use crate::forwarder::{Endpoint, Site};

#[test]
fn a_topic_that_springs_recoverer_wrote_imports_and_replays_with_the_original_positions() {
    let site = Site::new("");
    site.kafka.broker.create_topic("orders-dlt", 1).unwrap();
    let brokers = site.kafka.broker.bootstrap();
    output_of(Command::new(crate::in_repository("tests/clients/spring/run")).arg(&brokers));
    let endpoint = Endpoint::start(|_| ());
    let worker = site.forward(&endpoint);
    wait_for("the worker's socket", || site.store().join("admin.sock").exists().then_some(()));

    let import =
        || site.pawl(&["dlq", "import", "--from-topic", "orders-dlt", "--brokers", &brokers, "--json"]).ok();
    assert_eq!(import(), "{\"imported\":3,\"present\":0}\n");
    let letter = &site.pawl(&["dlq", "show", "--all", "--json"]).json()[0];
    assert_eq!(letter["headers"].to_string(), r#"[{"name":"tenant","value":"acme"}]"#);
    assert_eq!(letter["timestamp"], 1_700_000_000_000_i64);
    assert!(letter["error"].as_str().unwrap().starts_with("java.lang.IllegalStateException: "), "{letter}");

    site.pawl(&["dlq", "replay", "--all"]).ok();
    let mut posts = Vec::from_iter(endpoint.posts().iter().map(|post| {
        format!(
            "{} {} {}",
            post.header("pawl-topic").unwrap(),
            post.header("pawl-offset").unwrap(),
            post.text()
        )
    }));
    posts.sort();
    assert_eq!(posts, ["orders 40 order-40", "orders 41 order-41", "orders 42 order-42"]);
    assert_eq!(import(), "{\"imported\":0,\"present\":3}\n");
    worker.stop();
}
