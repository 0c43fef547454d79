//! Carries requests to a worker's HTTP listener.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use pawl::ErrorKind;
use pawl::ops::{Client, Request, Response, Transport};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};

use crate::exit::usage;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_mins(1);
const MAX_TOKEN_BYTES: u64 = 16 << 10;

/// Shows the token to the workers that were named, and to no proxy or redirect.
pub struct Caller(reqwest::Client);

#[derive(Debug)]
struct Remote {
    http: reqwest::Client,
    api: String,
}

impl Caller {
    pub fn new(token_file: Option<&Path>) -> Result<Self> {
        let json = HeaderValue::from_static("application/json");
        let http = reqwest::Client::builder()
            .default_headers(HeaderMap::from_iter([
                (AUTHORIZATION, bearer(token_file)?),
                (CONTENT_TYPE, json),
            ]))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // A connection that was kept while the operator thought over a question may have died.
            .pool_max_idle_per_host(0)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        Ok(Self(http.build()?))
    }

    pub fn client(&self, url: &Url) -> Client {
        Client::remote(Remote { http: self.0.clone(), api: format!("{url}api") })
    }
}

#[pawl::async_trait]
impl Transport for Remote {
    async fn send(&self, request: &Request) -> Response {
        self.post(request).await.unwrap_or_else(|error| Response::Error {
            kind: ErrorKind::Unreachable,
            message: format!("{error:#}"),
        })
    }
}

impl Remote {
    async fn post(&self, request: &Request) -> Result<Response> {
        let unreachable = |error: reqwest::Error| {
            let error = anyhow::Error::from(error);
            anyhow::anyhow!(
                "cannot reach it: {}; check that it runs, and its http.listen",
                error.root_cause()
            )
        };
        let answer =
            self.http.post(&self.api).body(serde_json::to_vec(request)?).send().await.map_err(unreachable)?;
        let status = answer.status();
        let body = answer.bytes().await.map_err(unreachable)?;
        serde_json::from_slice(&body).ok().with_context(|| {
            format!(
                "its answer ({status}) is not that of this version of Pawl; check the address and any prefix"
            )
        })
    }
}

/// Reads `host:port`, or a URL with or without a prefix. The result ends in a slash.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let text = text.trim().trim_end_matches('/');
    let scheme = if text.contains("://") { "" } else { "http://" };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
    };
    let url = Url::parse(&format!("{scheme}{text}/")).ok().filter(is_plain);
    url.ok_or_else(|| "expected an address such as http://10.0.0.7:9464; ids go before --worker".into())
}

fn bearer(token_file: Option<&Path>) -> Result<HeaderValue> {
    let mut text = Vec::new();
    let token = std::env::var_os("PAWL_HTTP__TOKEN");
    let named_file = std::env::var_os("PAWL_HTTP__TOKEN_FILE").filter(|_| token.is_none());
    match (token_file.or(named_file.as_deref().map(Path::new)), token) {
        (Some(path), _) => {
            File::open(path)
                .and_then(|file| file.take(MAX_TOKEN_BYTES).read_to_end(&mut text))
                .map_err(|error| usage(format!("cannot read the token from {}: {error}", path.display())))?;
        }
        (None, Some(token)) => text = token.into_encoded_bytes(),
        (None, None) => {
            return Err(usage("--worker needs the workers' http.token; give it with --token-file FILE"));
        }
    }
    let token = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
    if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
        return Err(usage("the token must be one word of ASCII; save it alone, as UTF-8"));
    }
    let mut header = HeaderValue::from_bytes(&[b"Bearer ", token].concat())?;
    header.set_sensitive(true);
    Ok(header)
}
