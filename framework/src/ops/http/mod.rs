//! The probes, the metrics, the page and the admin API, over HTTP.

mod guard;
mod listener;

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};

pub(crate) use self::listener::listen;
use super::{MAX_REQUEST_BYTES, Response, protocol};
use crate::{Error, ErrorKind, Handle};

const BODY_TIMEOUT: Duration = Duration::from_mins(1);

/// The routes of `http.listen`, to merge into a router of your own or to nest under a prefix.
///
/// | Route | Gives | Needs |
/// |---|---|---|
/// | `GET /healthz` | 200, or 503 and which of the worker's loops is stuck | |
/// | `GET /readyz` | 200, or 503 and the worker's [`Condition`](crate::status::Condition) | |
/// | `GET /metrics` | metrics for Prometheus | |
/// | `GET /` | the page, which holds no data itself | |
/// | `POST /api` | the [`Response`] to a [`Request`](super::Request) | `http.token`, as a bearer token |
///
/// ```
/// # fn example(worker: &pawl::Worker) {
/// let app: axum::Router = axum::Router::new().nest("/pawl", pawl::ops::router(worker.handle()));
/// # }
/// ```
pub fn router<S: Clone + Send + Sync + 'static>(worker: Handle) -> Router<S> {
    let routes: Router = Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/api", post(api))
        .route("/metrics", get(metrics))
        .merge(super::page::routes())
        .with_state(worker);
    routes.route_layer(middleware::from_fn(guard::protect)).with_state(())
}

async fn alive(State(worker): State<Handle>) -> impl IntoResponse {
    probe(worker.check_alive().await)
}

async fn ready(State(worker): State<Handle>) -> impl IntoResponse {
    let condition = worker.condition().await;
    let named = condition.as_ref().ok().map(|condition| [("pawl-condition", condition.kind.to_string())]);
    let readiness = condition.and_then(|it| if it.kind.is_ready() { Ok(()) } else { Err(it.to_string()) });
    (named, probe(readiness))
}

async fn metrics() -> impl IntoResponse {
    const NO_SOURCE: &str = "this process has no metrics to serve here; call pawl::telemetry::init before the worker \
        starts, or, with a recorder of your own, pawl::telemetry::serve_metrics_from\n";
    let typed = |text| ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text);
    crate::telemetry::render_metrics().map(typed).ok_or((StatusCode::NOT_IMPLEMENTED, NO_SOURCE))
}

fn probe(checked: Result<(), String>) -> (StatusCode, String) {
    match checked {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn api(State(worker): State<Handle>, request: Request) -> axum::response::Response {
    // Before the body, so that a stranger can make the worker hold nothing.
    if let Err(refusal) = guard::check_token(&worker, request.headers()) {
        return refusal.into_response();
    }
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, protocol::too_large()).into_response();
    let length = request.headers().get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if length > Some(MAX_REQUEST_BYTES) {
        return too_large();
    }
    let body = axum::body::to_bytes(request.into_body(), MAX_REQUEST_BYTES);
    let response = match tokio::time::timeout(BODY_TIMEOUT, body).await {
        Ok(Ok(json)) => protocol::answer_json(&worker, &json).await,
        Ok(Err(_)) => return too_large(),
        Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
    };
    let status = match &response {
        Response::Error { kind, .. } => status_of(*kind),
        _ => StatusCode::OK,
    };
    (status, Json(response)).into_response()
}

fn status_of(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Config => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Unreachable | ErrorKind::Kafka => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// A request that never reached the worker.
struct Refusal(StatusCode, Error);

impl IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(Response::from(self.1))).into_response()
    }
}
