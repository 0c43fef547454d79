//! Each kind of condition, as the command, the page in Chromium, the probe and the metric show it.

use std::process::Command;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use pawl_broker::{Api, Fault};
use pawl_tests::apache::{Cluster, output_of};
use pawl_tests::{Host, wait_for};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::process::Signal;

use crate::forwarder::{Endpoint, Site};
use crate::in_repository;
use crate::support::{pawl, words};

const NOT_READY: [&str; 6] =
    ["stopping", "kafka_unreachable", "store_full", "commits_failing", "starting", "outage"];
/// Any worker may be so for a moment.
const ON_THE_WAY: [&str; 3] = ["starting", "keeping_up", "catching_up"];
const PATIENCE: Duration = Duration::from_secs(30);

fn site(settings: &str) -> Site {
    Site::new(&format!("http = {{ listen = '127.0.0.1:0', token = 't' }}\n{settings}"))
}

/// Does what each record's value says.
fn endpoint() -> Endpoint {
    Endpoint::answering_later(|post| {
        let order = post.text().to_owned();
        async move {
            match &*order {
                "hang" => std::future::pending().await,
                "slow" => tokio::time::sleep(Duration::from_millis(500)).await,
                "fail" => return StatusCode::SERVICE_UNAVAILABLE,
                _ => {}
            }
            StatusCode::OK
        }
    })
}

/// Fails on any kind on the way but those in `ON_THE_WAY` and `before`.
#[track_caller]
fn wait_for_kind(site: &Site, kind: &str, before: &[&str]) {
    wait_for(kind, || {
        let asked = site.pawl(&["status", "--json"]);
        let status = (asked.code == Some(0)).then(|| asked.json().remove(0))?;
        let found = status["condition"]["kind"].as_str().unwrap();
        assert!(
            found == kind || ON_THE_WAY.contains(&found) || before.contains(&found),
            "on the way to {kind}: {status}"
        );
        (found == kind).then_some(())
    });
}

/// Waits for the kind, and checks that everything shows it, with these words.
#[track_caller]
fn expect(site: &Site, worker: &Host, kind: &str, words: &str) {
    wait_for_kind(site, kind, &[]);
    let line = site.pawl(&["status"]).rows().remove(1);
    assert!(line.starts_with(&format!("Condition {kind}: ")) && line.contains(words), "{line}");

    let url = worker.log().rsplit_once("url=").unwrap().1.split_whitespace().next().unwrap().to_owned();
    let (runtime, client) =
        (tokio::runtime::Runtime::new().unwrap(), reqwest::Client::builder().no_proxy().build().unwrap());
    let get = |path| runtime.block_on(async { client.get(format!("{url}{path}")).send().await }).unwrap();
    let probe = get("readyz");
    assert_eq!(
        (probe.status() == 503, probe.headers()["pawl-condition"].to_str().unwrap()),
        (NOT_READY.contains(&kind), kind)
    );
    let body = runtime.block_on(probe.text()).unwrap();
    assert!(if NOT_READY.contains(&kind) { body.contains(words) } else { body == "ok\n" }, "{body}");
    wait_for("the metric", || {
        let metrics = runtime.block_on(get("metrics").text()).unwrap();
        let raised =
            metrics.lines().filter(|line| line.starts_with("pawl_condition{") && line.ends_with(" 1"));
        raised.eq([format!(r#"pawl_condition{{group="billing",kind="{kind}"}} 1"#)].iter()).then_some(())
    });

    let mut browser = Command::new("node");
    browser.arg(in_repository("tests/browser/condition.cjs")).args([&url, "t", kind, words]);
    output_of(browser.env("NODE_PATH", in_repository("target/node/node_modules")));
}

#[test]
fn starting_keeping_up_paused_and_stopping() {
    let (site, endpoint) = (site("drain_timeout = '10m'\nhandler_timeout = '10m'"), endpoint());
    let joining = site.kafka.broker.inject(Fault::hold(Api::JoinGroup));
    let worker = site.forward(&endpoint);
    expect(&site, &worker, "starting", "has not joined");
    drop(joining);
    expect(&site, &worker, "keeping_up", "Nothing needs you");
    site.pawl(&["pause"]).ok();
    expect(&site, &worker, "paused", "until it is resumed");
    site.pawl(&["resume"]).ok();
    site.produce("hang");
    wait_for("the call", || (site.pawl(&["status", "--json"]).json()[0]["running"] == 1).then_some(()));
    worker.begin_stop();
    expect(&site, &worker, "stopping", "finishes the calls");
}

#[test]
fn catching_up_and_falling_behind() {
    let (site, endpoint) = (site("rate_limit = 5"), endpoint());
    site.produce("ok\n".repeat(5000));
    let worker = site.forward(&endpoint);
    wait_for("the first post", || endpoint.posts().pop());
    expect(&site, &worker, "catching_up", "records to go");
    std::thread::scope(|scope| {
        let expecting =
            scope.spawn(|| expect(&site, &worker, "falling_behind", "Its rate limit sets the pace"));
        while !expecting.is_finished() {
            let posts = endpoint.posts().len();
            site.produce("ok\n".repeat(50));
            wait_for("another post", || (endpoint.posts().len() > posts + 1).then_some(()));
        }
    });
}

#[test]
fn stuck_record_under_a_rate_limit() {
    let (site, endpoint) = (site("rate_limit = 100\nhandler_timeout = '10m'"), endpoint());
    site.produce("ok\nhang\nok");
    expect(&site, &site.forward(&endpoint), "stuck_record", "orders:0:1 has hung");
}

#[test]
fn hot_key() {
    let (site, endpoint) = (site(""), endpoint());
    let lines = String::from_iter((0..1500).map(|number| format!("{}:slow\n", number % 10)));
    site.kafka.pipe(lines, "produce orders --key-separator :").ok();
    expect(&site, &site.forward(&endpoint), "hot_key", "only 10 of 64 calls");
}

#[test]
fn outage_of_one_partition() {
    let (site, endpoint) = (site(""), endpoint());
    site.kafka.broker.add_partitions("orders", 2).unwrap();
    site.kafka.pipe("fail\n".repeat(100), "produce orders --partition 1").ok();
    expect(&site, &site.forward(&endpoint), "outage", "The calls of orders:1 fail");
}

#[test]
fn tenant_outage() {
    let (site, endpoint) = (site("tenants.from = 'key-prefix:/'"), endpoint());
    let lines = String::from_iter((0..50).map(|number| format!("acme/{number}:fail\nother/{number}:ok\n")));
    site.kafka.pipe(lines, "produce orders --key-separator :").ok();
    expect(&site, &site.forward(&endpoint), "tenant_outage", "The calls of the tenant acme fail");
}

#[test]
fn isolating() {
    let (site, endpoint) = (site("kafka.'group.instance.id' = 'one'\nhandler_timeout = '10m'"), endpoint());
    site.produce("hang");
    for _ in 0..2 {
        let worker = site.forward(&endpoint);
        wait_for("the call", || {
            site.pawl(&["status", "--json"]).stdout.contains(r#""running":1"#).then_some(())
        });
        worker.signal(Signal::KILL);
        worker.wait();
    }
    expect(&site, &site.forward(&endpoint), "isolating", "records run alone");
}

#[test]
fn no_partitions() {
    let (site, endpoint) = (site("kafka.'heartbeat.interval.ms' = 100"), endpoint());
    let mut command = site.command(&endpoint.url());
    let owner =
        Host::process(command.env("PAWL_DEAD_LETTERS__PATH", site.path("owner")), &site.path("owner.log"));
    owner.wait_to_log("assigned");
    expect(&site, &site.forward(&endpoint), "no_partitions", "more workers than partitions");
}

#[test]
fn commits_failing() {
    let (site, endpoint) = (site(""), endpoint());
    let _commits = site.kafka.broker.inject(Fault::hold(Api::OffsetCommit));
    site.produce("ok");
    expect(&site, &site.forward(&endpoint), "commits_failing", "a restart would repeat");
}

#[test]
fn store_full() {
    let (site, endpoint) = (site("dead_letters.max_bytes = '1MiB'"), Endpoint::refusing());
    site.produce(format!("{}\n", "x".repeat(400_000)).repeat(5));
    expect(&site, &site.forward(&endpoint), "store_full", "dead_letters.max_bytes");
}

/// Kills the broker under a worker that has just committed, and holds it to the promise of 15 seconds.
fn expect_unreachable(site: &Site, worker: &Host, kill: impl FnOnce()) {
    wait_for("the commit", || {
        let asked = site.pawl(&["status", "--json"]);
        (asked.code == Some(0) && asked.json()[0]["partitions"][0]["committed"].as_i64() > Some(0))
            .then_some(())
    });
    kill();
    let killed = Instant::now();
    wait_for_kind(site, "kafka_unreachable", &["commits_failing"]);
    eprintln!("a killed broker was named after {:?}", killed.elapsed());
    assert!(killed.elapsed() < Duration::from_secs(15));
    expect(site, worker, "kafka_unreachable", "Kafka has not answered");
}

#[test]
fn kafka_unreachable_and_back() {
    let (site, endpoint) = (site(""), endpoint());
    site.produce("ok");
    let worker = site.forward(&endpoint);
    expect_unreachable(&site, &worker, || site.kafka.broker.stop());
    site.kafka.broker.restart().unwrap();
    wait_for_kind(&site, "keeping_up", &["kafka_unreachable", "commits_failing"]);
}

#[test]
fn a_partition_whose_only_node_is_killed_is_named_while_the_others_answer() {
    let (cluster, site, endpoint) = (Cluster::three_nodes(), site(""), endpoint());
    let brokers = cluster.bootstrap();
    pawl(&words(&format!("topic create orders --partitions 3 --replication 1 --brokers {brokers}"))).ok();
    let worker = site.spawn(site.command(&endpoint.url()).env("PAWL_BROKERS", &brokers));
    wait_for_kind(&site, "keeping_up", &[]);
    cluster.kill_node(2);
    // Until the other nodes have dropped it, any request may go to the dead one.
    let words = "has had no leader that answers";
    wait_for(words, || site.pawl(&["status"]).stdout.contains(words).then_some(()));
    expect(&site, &worker, "kafka_unreachable", words);
    cluster.start_node(2);
    wait_for_kind(&site, "keeping_up", &["kafka_unreachable", "commits_failing"]);
}

#[test]
fn open_transaction_and_a_killed_node_of_apache_kafka() {
    let (cluster, site, endpoint) = (Cluster::one_node(), site(""), endpoint());
    let brokers = cluster.bootstrap();
    pawl(&words(&format!("topic create orders --partitions 1 --brokers {brokers}"))).ok();
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", &brokers)
        .set("transactional.id", "shop")
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(BaseRecord::<(), _>::to("orders").payload("ok")).unwrap();
    producer.flush(PATIENCE).unwrap();

    let command = || {
        let mut command = site.command(&endpoint.url());
        command.env("PAWL_BROKERS", &brokers);
        command
    };
    assert_eq!(
        site.spawn(command().arg("--until-caught-up")).wait(),
        0,
        "a bounded run does not wait for it"
    );
    let worker = site.spawn(&mut command());
    expect(&site, &worker, "open_transaction", "transaction at orders:0:0");
    producer.commit_transaction(PATIENCE).unwrap();
    wait_for_kind(&site, "keeping_up", &["open_transaction"]);
    expect_unreachable(&site, &worker, || cluster.kill_node(1));
}
