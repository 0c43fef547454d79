//! Metrics, spans and logs.
//!
//! A worker reports through the [`metrics`](::metrics) and [`tracing`] facades, and installs nothing. With the
//! feature `telemetry`, one line gives a daemon logs on standard error and an answer on `/metrics`:
//!
//! ```no_run
//! # #[cfg(feature = "telemetry")]
//! pawl::telemetry::init()?;
//! # Ok::<(), pawl::Error>(())
//! ```
//!
//! A recorder of your own gets the same metrics, if it is installed before the worker starts. `/metrics` cannot
//! read from it, and answers 501 with that reason, unless you call [`serve_metrics_from`].
//!
//! Each call of the handler has a span with the target `pawl::call` at the level `TRACE`, so that it costs
//! nothing until a filter such as `info,pawl::call=trace` asks for it. With the feature `otel` and a
//! `tracing-opentelemetry` layer, it continues the trace in the record's `traceparent` header.

mod calls;
mod metrics;
#[cfg(feature = "otel")]
mod otel;
mod scrape;
#[cfg(feature = "telemetry")]
mod setup;
mod spans;
mod tenants;

pub(crate) use self::calls::{Calls, Probe};
pub(crate) use self::metrics::Metrics;
pub use self::scrape::{render_metrics, serve_metrics_from};
#[cfg(feature = "telemetry")]
pub use self::setup::{init, init_logs, init_metrics};
