//! The operator's page. It holds no data: its scripts ask the admin API, with the token.

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, no frames, and no text that a script can turn into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "page.css",
    "icon.svg",
    "start.js",
    "main.js",
    "api.js",
    "chart.js",
    "detail.js",
    "dom.js",
    "format.js",
    "letters.js",
    "overview.js",
    "tenants.js"
];

/// The page may be at `/prefix` with no slash, behind any proxy, where no relative path leads to its files. So
/// the document names them by a query, and `start.js` works out the path for the rest.
pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let by_query = async |uri: Uri| {
        file(uri.query().and_then(|query| query.strip_prefix("file=")).unwrap_or("index.html"))
    };
    let by_path = async |Path(names): Path<Vec<String>>| file(names.last().map_or("", String::as_str));
    Router::new().route("/", get(by_query)).route("/page/{file}", get(by_path))
}

fn file(wanted: &str) -> Response {
    let Some(&(name, text)) = FILES.iter().find(|&&(name, _)| name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    (headers, text).into_response()
}
