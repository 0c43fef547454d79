//! Who may ask.

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Refusal;
use crate::{Error, ErrorKind, Handle};

/// Keeps other sites' pages out, and answers out of caches.
pub(super) async fn protect(request: Request, next: Next) -> Response {
    if is_from_another_origin(&request) {
        return deny(StatusCode::FORBIDDEN, "requests from a page of another origin are refused")
            .into_response();
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(super) fn check_token(worker: &Handle, headers: &HeaderMap) -> Result<(), Refusal> {
    let Some(setup) = worker.setup.get() else {
        let error = Error::new(ErrorKind::Unreachable, "the worker has not been started");
        return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, error));
    };
    let Some(token) = &setup.token else {
        return Err(deny(
            StatusCode::FORBIDDEN,
            "this worker has no token, so it refuses the admin API over HTTP; set http.token and restart it, or use \
             --store on its machine",
        ));
    };
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, shown)) if shown.trim().as_bytes().ct_eq(token.expose().as_bytes()).into() => Ok(()),
        Some(_) => Err(deny(StatusCode::UNAUTHORIZED, "the token is wrong; give the worker's http.token")),
        None => Err(deny(
            StatusCode::UNAUTHORIZED,
            "send the worker's http.token as `Authorization: Bearer TOKEN`",
        )),
    }
}

/// Only browsers name an origin, and not for following a link.
fn is_from_another_origin(request: &Request) -> bool {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(origin) = header(ORIGIN.as_str()) else { return false };
    // The browser's own word holds behind a proxy that rewrites the host. It gives none over plain HTTP.
    if let Some(site) = header("sec-fetch-site") {
        return site != "same-origin";
    }
    let host = header(HOST.as_str()).or(request.uri().authority().map(|authority| authority.as_str()));
    !origin.split_once("://").zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}

fn deny(status: StatusCode, message: &str) -> Refusal {
    Refusal(status, Error::new(ErrorKind::Denied, message))
}
