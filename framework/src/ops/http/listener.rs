//! The listener of `http.listen`.

use std::net::TcpListener;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;

use crate::ops::service::{Service, serve_each};
use crate::{Config, Error, Handle};

/// A connection carries one request, so these bound how long any caller keeps its place.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Lets the routes answer for a worker, and serves them, if its settings ask, until the service is dropped.
pub(crate) fn listen(worker: &Handle, config: &Config) -> Result<Option<Service>, Error> {
    worker.set_up(config);
    let Some(address) = config.http.listen else { return Ok(None) };
    let bind = || {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    let (listener, bound) = bind().map_err(|error| {
        Error::config(format!("cannot listen on {address}: {error}; choose another http.listen"))
    })?;
    tracing::info!(url = %format_args!("http://{bound}/"), "serving probes, metrics and the page");
    worker.http_address.get_or_init(|| bound);
    let routes = super::router(worker.clone());
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        serve_each(|| async { Ok(answer(routes.clone(), listener.accept().await?.0)) }).await
    };
    Service::spawn("pawl-http", serve).map(Some)
}

async fn answer(routes: Router, stream: TcpStream) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    // A caller that goes away, or speaks no HTTP, is its own trouble.
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}
