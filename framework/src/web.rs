//! How Pawl calls a web service. A URL may hold a secret, so no error here quotes one.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url, redirect};

/// It covers the lookup and TLS too, and a resolver waits 5 seconds before it asks its second server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client that takes what it is given to `url`, and nowhere else. `pawl forward` shares it.
pub fn http_client(url: &Url) -> ClientBuilder {
    let client = Client::builder()
        .user_agent(concat!("pawl/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    // To a proxy, this machine's own address means another machine.
    if is_loopback(url) { client.no_proxy() } else { client }
}

/// The root of a client's error, without the URL. `pawl forward` shares it.
pub fn http_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

/// The body of an answer, unless it is longer than `limit` bytes.
#[cfg(any(feature = "oidc", feature = "aws", feature = "registry"))]
pub(crate) async fn read_body(mut response: reqwest::Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(http_cause)? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Err(format!("its answer is longer than {} KiB", limit >> 10));
        }
    }
    Ok(body)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_counts_as_loopback() {
        for (host, expected) in
            [("LocalHost", true), ("127.0.0.2", true), ("[::1]", true), ("localhost.example.com", false)]
        {
            assert_eq!(is_loopback(&format!("http://{host}:8080/").parse().unwrap()), expected, "{host}");
        }
    }
}
