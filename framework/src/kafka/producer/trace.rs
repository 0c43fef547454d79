//! The W3C headers by which a message continues a trace.

use crate::Record;

pub(super) const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";

pub(super) fn trace_headers(record: &Record) -> Vec<(&'static str, Vec<u8>)> {
    #[cfg(feature = "otel")]
    if let Some(headers) = of_current_span() {
        return headers;
    }
    [TRACEPARENT, TRACESTATE]
        .into_iter()
        .filter_map(|name| Some((name, record.header(name)?.into())))
        .collect()
}

#[cfg(feature = "otel")]
fn of_current_span() -> Option<Vec<(&'static str, Vec<u8>)>> {
    use opentelemetry::trace::TraceContextExt;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    let span = tracing::Span::current().context().span().span_context().clone();
    let parent = format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), u8::from(span.is_sampled()));
    let headers = [(TRACEPARENT, parent), (TRACESTATE, span.trace_state().header())];
    let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
    span.is_valid().then(|| headers.map(|(name, value)| (name, value.into())).collect())
}
