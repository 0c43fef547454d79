//! Ties a call's span to the trace that a record's W3C headers name.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::Record;

pub(super) fn continue_trace(span: &Span, record: &Record) {
    if let Some(producer) = producer_of(record) {
        // It fails if no layer exports the span, and then nobody needs its parent.
        let _ = span.set_parent(Context::new().with_remote_span_context(producer));
    }
}

/// A batch has many producers and a span has one parent, so it links to them.
pub(super) fn link_trace(span: &Span, record: &Record) {
    if let Some(producer) = producer_of(record) {
        span.add_link(producer);
    }
}

fn producer_of(record: &Record) -> Option<SpanContext> {
    let header = |name| str::from_utf8(record.header(name)?).ok();
    let mut fields = header("traceparent")?.trim().split('-');
    let mut hex = |digits: usize| {
        let is_hex =
            |field: &&str| field.len() == digits && field.bytes().all(|byte| byte.is_ascii_hexdigit());
        u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // A later version may add fields.
    if version == 0xff || version == 0 && fields.next().is_some() {
        return None;
    }
    let state = header("tracestate").and_then(|state| state.parse().ok()).unwrap_or_default();
    let flags = TraceFlags::new(flags as u8) & TraceFlags::SAMPLED;
    Some(SpanContext::new(TraceId::from(trace), SpanId::from(span as u64), flags, true, state))
        .filter(SpanContext::is_valid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_names_a_producer() {
        let read =
            |text: &str| producer_of(&Record::builder("t").header("traceparent", text).build()).is_some();
        let (trace, span) = ("ab".repeat(16), "cd".repeat(8));
        assert!(read(&format!("00-{trace}-{span}-01")));
        assert!(read(&format!("01-{trace}-{span}-01-more")));
        for wrong in [
            String::new(),
            format!("00-{trace}-{span}"),
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{trace}-{span}-+1"),
            format!("00-{span}-{span}-01"),
            format!("00-{}-{span}-01", "0".repeat(32)),
        ] {
            assert!(!read(&wrong), "{wrong}");
        }
    }
}
