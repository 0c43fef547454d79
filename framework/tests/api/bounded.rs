//! Runs that end by themselves.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pawl::admin::Admin;
use pawl::config::Ordering;
use pawl::ops::{Client, Filter, Replay};
use pawl::testing::Sandbox;
use pawl::{Config, Failure, Handler, Message, Worker, handler};
use pawl_broker::{Api, ErrorCode, Fault};
use tokio::time::timeout;

use crate::support::{FOREVER, Log, TOPIC, message, number, numbered, one_partition, until};

async fn finish(worker: Worker) {
    timeout(Duration::from_secs(60), worker.run_until(std::future::pending()))
        .await
        .expect("the run ends")
        .unwrap();
}

fn noting(seen: &Log<usize>) -> impl Handler {
    handler::with_state(seen.clone(), async |seen, record| {
        seen.push(number(&record));
        if number(&record) == 13 { Err(Failure::permanent("unlucky")) } else { Ok(()) }
    })
}

fn minute(number: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000 + 60 * number)
}

#[tokio::test]
async fn a_run_until_caught_up_leaves_what_came_after_its_start_to_the_next() {
    let kafka = Sandbox::new([TOPIC]).configure(|config| config.commit.interval = FOREVER);
    kafka.send_all(numbered(100, Some(2))).await;
    let seen = Log::new();
    let echo = handler::with_state((kafka.producer(), seen.clone()), async |(producer, seen), record| {
        producer.send(message("echo", 1000 + number(&record))).await?;
        seen.push(number(&record));
        Ok(())
    });
    finish(Worker::new(kafka.config(), echo).until_caught_up()).await;
    assert!(seen.len() == 100 && seen.items().iter().all(|&number| number < 100));

    for expected in [100, 0] {
        let seen = Log::new();
        finish(Worker::new(kafka.config(), noting(&seen)).until_caught_up()).await;
        assert!(seen.len() == expected && seen.items().iter().all(|&number| number >= 1000));
    }
}

#[tokio::test]
async fn a_run_until_caught_up_waits_for_what_it_has_deferred() {
    let kafka = one_partition().configure(|config| config.max_buffered_bytes = 16 << 10);
    kafka.send_all(numbered(400, Some(1))).await;
    let (seen, is_open) = (Log::new(), tokio::sync::watch::Sender::new(false));
    let gated =
        handler::with_state((seen.clone(), is_open.subscribe()), async |(seen, mut is_open), record| {
            is_open.wait_for(|&is_open| is_open).await?;
            seen.push(number(&record));
            Ok(())
        });
    let worker = Worker::new(kafka.config(), gated).tenant(|_| Some("acme")).until_caught_up();
    let handle = worker.handle();
    let open = async {
        until(async || handle.status().await.unwrap().dead_letters.deferred > 200).await;
        is_open.send_replace(true);
    };
    tokio::join!(finish(worker), open);
    assert_eq!(seen.items(), Vec::from_iter(0..400));
}

#[tokio::test]
async fn a_run_until_caught_up_with_nothing_to_read_finishes_the_replays_that_are_due() {
    let kafka = one_partition().configure(|config| config.ordering = Ordering::StrictKey);
    kafka.send_all((13..23).map(|number| message("k", number))).await;
    finish(Worker::new(kafka.config(), noting(&Log::new())).until_caught_up()).await;
    let store = Client::open(kafka.config().dead_letters.path).await.unwrap();
    store.replay(&mut Replay::new(Filter::all())).await.unwrap();
    store.close().await;

    let seen = Log::new();
    let slow = handler::with_state(seen.clone(), async |seen, record| {
        tokio::time::sleep(Duration::from_millis(200)).await;
        seen.push(number(&record));
        Ok(())
    });
    finish(Worker::new(kafka.config(), slow).until_caught_up()).await;
    assert_eq!(seen.items(), Vec::from_iter(13..23));
}

#[tokio::test]
async fn a_run_until_caught_up_does_not_wait_for_the_replays_of_a_topic_that_it_no_longer_reads() {
    let kafka =
        one_partition().with_output("refunds").configure(|config| config.ordering = Ordering::StrictKey);
    kafka.send(message("k", 13)).await;
    finish(Worker::new(kafka.config(), noting(&Log::new())).until_caught_up()).await;
    let store = Client::open(kafka.config().dead_letters.path).await.unwrap();
    store.replay(&mut Replay::new(Filter::all())).await.unwrap();
    store.close().await;

    let (seen, kafka) = (Log::new(), kafka.configure(|config| config.topics = vec!["refunds".into()]));
    kafka.send(Message::to("refunds").value("1")).await;
    finish(Worker::new(kafka.config(), noting(&seen)).until_caught_up()).await;
    assert_eq!(seen.items(), [1]);
}

#[tokio::test]
async fn a_run_that_cannot_publish_a_dead_letter_fails_and_the_next_one_publishes_it() {
    let kafka = one_partition()
        .with_output("dlt")
        .configure(|config| config.dead_letters.publish_to = Some("dlt".into()));
    kafka.send(message("k", 13).timestamp(minute(1))).await;
    let worker = || Worker::new(kafka.config(), noting(&Log::new())).between(minute(0), minute(2));
    let refusals = kafka.broker().inject(Fault::fail(Api::Produce, ErrorCode::TopicAuthorizationFailed));
    let error = worker().run_until(std::future::pending()).await.unwrap_err().to_string();
    assert!(error.contains("was not published"), "{error}");
    drop(refusals);
    finish(worker()).await;
    assert_eq!(kafka.records("dlt").await.len(), 1);
}

#[tokio::test]
async fn a_range_does_not_run_again_past_the_dead_letters_of_its_last_run() {
    let kafka = one_partition();
    kafka.send(message("k", 13).timestamp(minute(1))).await;
    let worker = || Worker::new(kafka.config(), noting(&Log::new())).between(minute(0), minute(2));
    finish(worker()).await;
    for _ in 0..2 {
        let error = worker().run_until(std::future::pending()).await.unwrap_err().to_string();
        assert!(error.contains("has run before"), "{error}");
    }
}

#[tokio::test]
async fn a_range_leaves_out_the_live_groups_copy_and_publishes_in_that_groups_name() {
    let kafka = one_partition().with_output("orders.pawl").with_output("dlt").configure(|config| {
        config.topics = vec!["^orders.*".into()];
        config.dead_letters.topic = Some("orders.pawl".into());
        config.dead_letters.publish_to = Some("dlt".into());
    });
    kafka
        .send_all([message("k", 13), Message::to("orders.pawl").value("1")].map(|it| it.timestamp(minute(1))))
        .await;
    let seen = Log::new();
    finish(Worker::new(kafka.config(), noting(&seen)).between(minute(0), minute(2))).await;
    assert_eq!(seen.items(), [13]);
    assert_eq!(kafka.records("dlt").await[0].header("kafka_dlt-original-consumer-group"), Some(&b"test"[..]));
}

#[tokio::test]
async fn a_range_of_time_runs_again_and_again_beside_the_live_group() {
    let kafka = one_partition();
    kafka.send_all((0..20).map(|number| message("k", number).timestamp(minute(number)))).await;
    let live = kafka.start(noting(&Log::new())).await;
    live.settle().await;
    let rebalances = live.status().await.counts.rebalances;
    let stores = |config: Config| config.dead_letters.path.parent().unwrap().read_dir().unwrap().count();

    for (range, stores_left) in [(3..7, 1), (3..7, 1), (12..20, 2)] {
        let seen = Log::new();
        finish(Worker::new(kafka.config(), noting(&seen)).between(minute(range.start), minute(range.end)))
            .await;
        assert_eq!(seen.items(), Vec::from_iter(range.map(|number| number as usize)));
        assert_eq!(stores(kafka.config()), stores_left, "only a store with dead letters is kept");
    }
    let groups = Admin::connect(&kafka.config().connection()).await.unwrap().list_groups().await.unwrap();
    assert_eq!((groups.len(), live.status().await.counts.rebalances), (1, rebalances));
    assert_eq!(
        (kafka.broker().committed("test", TOPIC, 0).unwrap().offset, live.dead_letters().await.len()),
        (20, 1)
    );
}

#[tokio::test]
async fn a_range_that_is_cut_short_goes_on_and_an_empty_one_is_refused() {
    let kafka = one_partition();
    kafka.send_all((0..10).map(|number| message("k", number).timestamp(minute(number)))).await;
    let seen = Log::new();
    let up_to_five = handler::with_state(seen.clone(), async |seen, record| {
        seen.push(number(&record));
        if number(&record) == 5 {
            record.cancelled().await;
            return Err("stopped".into());
        }
        Ok(())
    });
    let first = Worker::new(kafka.config(), up_to_five).between(minute(2), minute(8));
    first.run_until(until(async || seen.len() == 4)).await.unwrap();
    finish(Worker::new(kafka.config(), noting(&seen)).between(minute(2), minute(8))).await;
    assert_eq!(seen.items(), [2, 3, 4, 5, 5, 6, 7]);

    let backwards = Worker::new(kafka.config(), noting(&seen)).between(minute(8), minute(2));
    assert!(backwards.run_until(std::future::pending()).await.unwrap_err().to_string().contains("is empty"));
}
