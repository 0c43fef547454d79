//! A span for each call, with OpenTelemetry's attributes for messaging. Keys, values and errors stay out of it.

use futures_util::future::BoxFuture;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::Probe;
use crate::{Batch, Failure, Record};

type Call<'a> = BoxFuture<'a, Result<(), Failure>>;

/// Its fields are evaluated only if it is enabled.
macro_rules! call_span {
    ($group:expr, $topic:expr, $($fields:tt)*) => {
        tracing::trace_span!(
            target: "pawl::call",
            parent: None,
            "process",
            otel.name = $topic.map_or("process".into(), |topic| format!("process {topic}")),
            otel.kind = "consumer",
            otel.status_code = Empty,
            "error.type" = Empty,
            messaging.system = "kafka",
            messaging.operation.name = "process",
            "messaging.operation.type" = "process",
            messaging.consumer.group.name = &*$group,
            messaging.destination.name = $topic,
            $($fields)*
        )
    };
}

impl Probe {
    pub(crate) fn trace<'a>(&self, record: &Record, call: impl FnOnce() -> Call<'a>) -> Call<'a> {
        let span = call_span!(
            self.group,
            Some(record.topic()),
            messaging.destination.partition.id = %record.partition(),
            messaging.kafka.offset = record.offset(),
            messaging.kafka.message.tombstone = record.value().is_none().then_some(true),
            messaging.message.id = %record.id(),
            messaging.message.body.size = record.value().map(|value| value.len() as i64),
            pawl.attempt = i64::from(record.attempt()),
            pawl.replay = record.is_replay(),
        );
        if span.is_disabled() {
            return call();
        }
        #[cfg(feature = "otel")]
        super::otel::continue_trace(&span, record);
        run_in(span, call)
    }

    pub(crate) fn trace_batch<'a>(&self, batch: &Batch, call: impl FnOnce() -> Call<'a>) -> Call<'a> {
        let span =
            call_span!(self.group, only_topic(batch), messaging.batch.message_count = batch.len() as i64);
        if span.is_disabled() {
            return call();
        }
        #[cfg(feature = "otel")]
        batch.iter().for_each(|record| super::otel::link_trace(&span, record));
        run_in(span, call)
    }
}

fn only_topic(batch: &Batch) -> Option<&str> {
    let first = batch.iter().next()?.topic();
    batch.iter().all(|record| record.topic() == first).then_some(first)
}

#[cold]
fn run_in<'a>(span: Span, call: impl FnOnce() -> Call<'a>) -> Call<'a> {
    let call = span.in_scope(call).instrument(span.clone());
    let mut ending = Ending { span, error: Some("interrupted") };
    Box::pin(async move {
        let result = call.await;
        ending.note(&result);
        result
    })
}

/// Marks the span when the call is dropped, which is all that a time-out, a panic or a cancellation does.
struct Ending {
    span: Span,
    error: Option<&'static str>,
}

impl Ending {
    /// A method, so that the call's future takes the whole `Ending`. If the future set `error` itself, it would
    /// take only that field, and the rest would be dropped, and mark the span, before the call had run.
    fn note(&mut self, result: &Result<(), Failure>) {
        self.error =
            result.as_ref().err().map(|failure| if failure.is_permanent() { "permanent" } else { "retry" });
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        if let Some(error) = self.error {
            self.span.record("otel.status_code", "error").record("error.type", error);
        }
    }
}
