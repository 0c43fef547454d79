//! Tenants, `lane_from` and `Failure::defer`.

use std::time::Duration;

use pawl::config::Field;
use pawl::ops::EntryState;
use pawl::testing::Sandbox;
use pawl::{ErrorKind, Failure, Message, Record, Worker, batch, handler};

use crate::support::*;

fn by_header(kafka: Sandbox) -> Sandbox {
    kafka.configure(|config| config.tenants.from = Some(Field::Header("tenant".into())))
}

fn tenant(record: &Record) -> &[u8] {
    record.header("tenant").unwrap_or_default()
}

#[tokio::test]
async fn odd_names_and_a_function_that_panics_fail_no_record() {
    let kafka = Sandbox::new([TOPIC]);
    let names = [&b"\xff\x00"[..], &[b'a'; 500_000], b"\x1b[2J", b"", b"panic"];
    kafka.send_all(names.map(|name| message("k", 1).header("tenant", name))).await;
    kafka.send(message("k", 1)).await;
    let name = |record: &Record| {
        if tenant(record) == b"panic" {
            std::panic::resume_unwind(Box::new("no tenant"));
        }
        record.header("tenant").map(Vec::from)
    };
    let worker = kafka
        .start_with(move |config| Worker::new(config, handler::from_fn(async |_| Ok(()))).tenant(name))
        .await;
    worker.settle().await;
    let listed = worker.status().await.tenants.unwrap().listed;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.succeeded)), [3, 1, 1, 1]);
    assert!(
        listed.iter().all(|it| it.name.len() <= 128 && !it.name.contains(char::is_control)),
        "{listed:?}"
    );
}

#[tokio::test]
async fn a_batch_has_one_tenant_and_one_that_hangs_leaves_the_others_their_slots() {
    let (kafka, log) =
        (by_header(Sandbox::new([TOPIC])).configure(|config| config.concurrency = 4), Log::new());
    let handler = batch::with_state(log.clone(), async |log, batch| {
        let first = tenant(batch.iter().next().unwrap()).to_vec();
        assert!(batch.iter().all(|record| tenant(record) == first));
        if first == b"0" {
            std::future::pending().await
        }
        log.push(batch.len());
        Ok(())
    });
    let worker = start_batched(&kafka, handler, 10, FOREVER).await;
    let messages =
        numbered(300, None).zip(0..).map(|(message, n)| message.header("tenant", (n % 3).to_string()));
    send_at_once(&kafka, &worker, messages).await;
    until(async || log.len() == 20).await;
    assert_eq!((log.items(), worker.status().await.counts.retried), (vec![10; 20], 0));
}

#[tokio::test]
async fn a_key_s_order_wins_over_its_tenant() {
    let (kafka, log) = (by_header(one_partition()), Log::new());
    let handler = handler::with_state(log.clone(), async |log, record| {
        log.push(number(&record));
        Ok(())
    });
    let worker = kafka.start(handler).await;
    worker.handle().pause_tenant("a").await.unwrap();
    let records = [("shared", "a"), ("shared", "b"), ("own", "b")];
    kafka
        .send_all(
            records.into_iter().zip(0..).map(|((key, tenant), n)| message(key, n).header("tenant", tenant)),
        )
        .await;
    until(async || log.len() == 1).await;
    worker.handle().resume_tenant("a").await.unwrap();
    worker.settle().await;
    assert_eq!(log.items(), [2, 0, 1]);
}

#[tokio::test]
async fn lane_from_orders_by_a_part_of_the_value_and_a_deferral_keeps_the_lane_and_the_attempt() {
    let kafka = one_partition().configure(|config| {
        config.lane_from = Some(Field::Json("/account".into()));
        config.retry.attempts = 1;
    });
    let log = Log::new();
    let handler = handler::with_state(log.clone(), async |log, record| {
        let has_other_account_run = log.items().contains(&(2, 1));
        if record.offset() == 0 && !has_other_account_run {
            return Err(Failure::defer(MS));
        }
        log.push((record.offset(), record.attempt()));
        Ok(())
    });
    let values = [r#"{"account": 7}"#, r#"{"account": 7}"#, "not JSON"];
    kafka.send_all(values.into_iter().zip(["a", "b", "a"]).map(|(value, key)| message(key, value))).await;
    kafka.start(handler).await.settle().await;
    assert_eq!(log.items(), [(2, 1), (0, 1), (1, 1)]);
}

#[tokio::test]
async fn a_long_deferral_waits_in_the_store_with_no_failure_to_its_name() {
    let kafka = one_partition();
    let worker = kafka.start(handler::from_fn(async |_| Err(Failure::defer(Duration::from_hours(1))))).await;
    kafka.send(Message::to(TOPIC)).await;
    worker.settle().await;
    worker.replay_dead_letters().await;
    let entry = worker.dead_letters().await.remove(0).entry;
    assert_eq!(
        (entry.state, entry.attempts, entry.replays, entry.failed_at),
        (EntryState::Waiting, 0, 0, None)
    );
    assert_eq!(worker.status().await.counts.parked, 0);
}

#[tokio::test]
async fn limits_with_no_tenants_are_refused_with_the_mend() {
    let kafka = one_partition();
    let passing = || handler::from_fn(async |_| Ok(()));
    let mut config = kafka.config();
    config.tenants.concurrency = Some(8);
    let error = Worker::new(config, passing()).run_until(std::future::pending()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("from = \"header:tenant\""),
        "{error}"
    );

    let error = kafka.start(passing()).await.handle().pause_tenant("acme").await.unwrap_err();
    assert!(error.to_string().contains("set `tenants.from`"), "{error}");
}
