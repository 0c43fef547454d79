//! What goes around a handler: the hook for failures, tower's layers, and headers that are carried on.

use std::io;

use pawl::handler::Cause;
use pawl::{Failure, Message, Record, Worker, batch, handler};

use crate::support::{FOREVER, Log, MS, message, number, numbered, one_partition, parked, send_at_once};

#[tokio::test]
async fn the_hook_sees_errors_time_outs_panics_and_deferrals_and_its_own_panic_changes_nothing() {
    let kafka = one_partition().configure(|config| config.handler_timeout = 200 * MS);
    let seen = Log::new();
    let hook_sees = seen.clone();
    let worker = kafka
        .start_with(move |config| {
            let fail_once = handler::from_fn(async |record| match (number(&record), record.attempt()) {
                (0, _) => Err(Failure::permanent(io::Error::from(io::ErrorKind::NotFound))),
                (1, 1) => std::future::pending().await,
                (2, 1) => panic!("on purpose"),
                (3, _) => Err(Failure::defer(FOREVER)),
                _ => Ok(()),
            });
            let seen = hook_sees.clone();
            Worker::new(config, fail_once).on_failure(move |call| {
                let kind = call.failure.downcast_ref::<io::Error>().map(io::Error::kind);
                seen.push((number(call.records[0]), call.cause, kind));
                panic!("the hook's own");
            })
        })
        .await;
    kafka.send_all(numbered(5, Some(1))).await;
    worker.settle().await;

    let not_found = Some(io::ErrorKind::NotFound);
    assert_eq!(
        seen.items(),
        [
            (0, Cause::Returned, not_found),
            (1, Cause::TimedOut, None),
            (2, Cause::Panicked, None),
            (3, Cause::Deferred, None)
        ]
    );
    assert_eq!(parked(&worker).await, [0, 3]);
}

#[tokio::test]
async fn the_hook_sees_a_batch_that_fails_whole_and_each_record_that_is_named() {
    let (kafka, seen) = (one_partition(), Log::new());
    let hook_sees = seen.clone();
    let worker = kafka
        .start_with(move |config| {
            let sink = batch::from_fn(async |batch| {
                if batch.iter().all(|record| record.attempt() == 1) {
                    return Err("busy".into());
                }
                batch
                    .iter()
                    .filter(|record| number(record) == 1)
                    .for_each(|record| batch.fail(record, Failure::permanent("bad")));
                Ok(())
            });
            let seen = hook_sees.clone();
            Worker::batched(config, sink, 3, FOREVER)
                .on_failure(move |call| seen.push((call.records.len(), call.failure.to_string())))
        })
        .await;
    send_at_once(&kafka, &worker, numbered(3, Some(1))).await;
    crate::support::until(async || seen.len() == 2).await;
    assert_eq!(seen.items(), [(3, "busy".into()), (1, "bad".into())]);
}

#[tokio::test]
async fn a_message_carries_on_the_trace_and_only_the_chosen_headers() {
    let kafka = one_partition().with_output("invoices");
    let bill = handler::with_state(kafka.producer(), async |producer, record| {
        producer
            .send(
                Message::to("invoices")
                    .header("source", "mine")
                    .carry(&record, &["tenant", "source", "absent"]),
            )
            .await?;
        Ok(())
    });
    let worker = kafka.start(bill).await;
    let order =
        message("k", 1).header("traceparent", "00-1").header("secret", "s").header("source", "theirs");
    kafka.send(order.header("tenant", "a").null_header("tenant")).await;
    worker.settle().await;

    let expected =
        Record::builder("t").header("source", "mine").header("traceparent", "00-1").header("tenant", "a");
    let headers = |record: &Record| {
        Vec::from_iter(record.headers().map(|it| (it.name().to_vec(), it.value().map(Vec::from))))
    };
    assert_eq!(
        headers(&kafka.records("invoices").await[0]),
        headers(&expected.null_header("tenant").build())
    );
}

#[cfg(feature = "tower")]
mod layers {
    use pawl::{Batch, BatchHandler, Handler, middleware};
    use tower::ServiceBuilder;

    use super::*;

    #[tokio::test]
    async fn permanence_delays_and_routes_survive_the_layers_and_their_own_errors_are_retried() {
        let orders = handler::from_fn(async |record| match number(&record) {
            0 => Ok(()),
            1 => Err(Failure::permanent("bad")),
            2 => Err(Failure::retry_after(FOREVER, "busy")),
            _ => std::future::pending().await,
        });
        let layers = ServiceBuilder::new().buffer(8).rate_limit(100, MS).timeout(50 * MS);
        let layered = middleware::layered(layers, handler::Router::new().route("orders", orders));
        let call = async |value| layered.handle(&Record::builder("orders").value(value).build()).await;

        call("0").await.unwrap();
        let failures = [call("1").await, call("2").await, call("3").await].map(Result::unwrap_err);
        assert_eq!(
            failures.each_ref().map(|failure| (failure.to_string(), failure.is_permanent(), failure.delay())),
            [
                ("bad".into(), true, None),
                ("busy".into(), false, Some(FOREVER)),
                ("request timed out".into(), false, None)
            ]
        );
        assert!(failures[2].downcast_ref::<tower::timeout::error::Elapsed>().is_some());
        assert!(layered.accepts("orders") && !layered.accepts("refunds"));
    }

    #[tokio::test]
    async fn a_layers_time_out_cancels_a_call_that_blocks() {
        let kafka = one_partition().configure(|config| config.handler_timeout = FOREVER);
        let first_runs_on = handler::blocking(|record| {
            while record.attempt() == 1 && !record.is_cancelled() {
                std::thread::sleep(MS);
            }
            Ok(())
        });
        let layers = ServiceBuilder::new().timeout(200 * MS);
        let worker = kafka.start(middleware::layered(layers, first_runs_on)).await;
        kafka.send(message("k", 1)).await;
        worker.settle().await;
        assert_eq!(worker.status().await.counts.succeeded, 1);
    }

    #[tokio::test]
    async fn a_service_is_a_handler_and_a_batch_keeps_its_named_records() {
        let record = Record::builder("orders").value("text").build();
        let service = tower::service_fn(async |record: Record| record.json::<u8>().map(drop));
        assert!(middleware::from_service(service).handle(&record).await.unwrap_err().is_permanent());

        let name_all = batch::from_fn(async |batch| {
            batch.iter().for_each(|record| batch.fail(record, "no"));
            Ok(())
        });
        let batch = Batch::from_iter([record]);
        middleware::layered_batch(ServiceBuilder::new().timeout(FOREVER), name_all)
            .handle(&batch)
            .await
            .unwrap();
        assert_eq!(batch.failed().len(), 1);
    }
}
