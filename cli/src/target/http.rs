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
    let mut bytes = Vec::new();
    let token = std::env::var_os("PAWL_HTTP__TOKEN");
    let named_file = std::env::var_os("PAWL_HTTP__TOKEN_FILE").filter(|_| token.is_none());
    match (token_file.or(named_file.as_deref().map(Path::new)), token) {
        (Some(path), _) => {
            File::open(path)
                .and_then(|file| file.take(MAX_TOKEN_BYTES).read_to_end(&mut bytes))
                .map_err(|error| usage(format!("cannot read the token from {}: {error}", path.display())))?;
        }
        (None, Some(token)) => bytes = token.into_encoded_bytes(),
        (None, None) => {
            return Err(usage("--worker needs the workers' http.token; give it with --token-file FILE"));
        }
    }
    // Malformed bytes become U+FFFD, which is not ASCII, and so they are refused below.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let token = text.trim_ascii();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(usage("the token must be one word of ASCII; save it alone, as UTF-8"));
    }
    let mut header = HeaderValue::from_str(&format!("Bearer {token}"))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bearer_in(bytes: &[u8]) -> Result<HeaderValue> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        bearer(Some(file.path()))
    }

    #[test]
    fn a_token_file_is_read_as_the_worker_reads_it() {
        for bytes in [&b"ab\n"[..], b"\xef\xbb\xbfab\r\n", b"\xff\xfea\0b\0\n\0", b"\xfe\xff\0a\0b"] {
            assert_eq!(bearer_in(bytes).unwrap(), "Bearer ab");
        }
        for bytes in [&b"a\xe9"[..], b"\xff\xfea\0b", b"a\0b\0"] {
            assert!(bearer_in(bytes).unwrap_err().to_string().contains("one word of ASCII"));
        }
    }
}
