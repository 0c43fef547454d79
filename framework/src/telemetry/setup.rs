//! The subscriber and the recorder that a daemon may ask for.

use std::io::{self, IsTerminal};
use std::time::Duration;
use std::{env, thread};

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use super::metrics::HANDLER_TIME;
use crate::Error;
use crate::runtime::spawn_thread;

const BUCKETS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
/// The recorder keeps each sample until its next upkeep, whether or not anything scrapes it.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);

/// Does [`init_logs`] and [`init_metrics`]. Call it first in `main`.
pub fn init() -> Result<(), Error> {
    init_logs()?;
    init_metrics()
}

/// Installs a global subscriber that writes to standard error.
///
/// `RUST_LOG` chooses what is logged (default `info`), and `RUST_LOG_FORMAT` is `text` (the default) or `json`.
///
/// # Errors
///
/// If either variable is wrong, or the process has a subscriber already.
pub fn init_logs() -> Result<(), Error> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env();
    let mut filter = filter.map_err(|error| {
        Error::config(format!("RUST_LOG must be a filter such as `info` or `warn,pawl=debug`: {error}"))
    })?;
    // sled logs its errors as `Debug` text. The store reports the same ones in plain words.
    if !filter.to_string().contains("sled") {
        filter = filter.add_directive("sled=off".parse().expect("the directive is valid"));
    }
    // A closed standard error must not be reported on standard error, which would panic.
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    let format = env::var_os("RUST_LOG_FORMAT").unwrap_or_default();
    let installed = match &*format.to_string_lossy().trim().to_lowercase() {
        "" | "text" => {
            let is_coloured = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
            logs.with_ansi(is_coloured).with_target(false).try_init()
        }
        "json" => logs.json().flatten_event(true).with_span_list(false).try_init(),
        _ => return Err(Error::config(format!("RUST_LOG_FORMAT must be `text` or `json`, not {format:?}"))),
    };
    installed.map_err(|_| {
        Error::config(
            "this process has a tracing subscriber already; call only pawl::telemetry::init_metrics",
        )
    })
}

/// Installs a global Prometheus recorder, which `/metrics` then serves, with any metrics of your own.
///
/// # Errors
///
/// If the process has a recorder already.
pub fn init_metrics() -> Result<(), Error> {
    let builder =
        PrometheusBuilder::new().set_buckets_for_metric(Matcher::Full(HANDLER_TIME.into()), &BUCKETS);
    let recorder = builder.expect("there are buckets").install_recorder().map_err(|_| {
        Error::config("this process has a metrics recorder already; call only pawl::telemetry::init_logs")
    })?;
    let upkept = recorder.clone();
    spawn_thread("pawl-metrics", move || {
        loop {
            thread::sleep(UPKEEP_INTERVAL);
            upkept.run_upkeep();
        }
    })?;
    super::serve_metrics_from(move || recorder.render())
}
