//! The handler of `pawl forward`. Its errors are logged and stored, so they never quote the URL, the value of a
//! header, or the body of an answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use pawl::config::Secret;
use pawl::registry::Registry;
use pawl::{Failure, Handler, Record};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use reqwest::header::{CONTENT_LENGTH, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, Url};
use tokio::sync::Semaphore;

use super::Settings;
use super::passing::Passing;
use crate::exit::usage;

/// A wrong clock or a careless server must not put a record away for years.
const LONGEST_DELAY: Duration = Duration::from_hours(24);
/// A body is read only so that its connection can be used again. Past either limit, a new one is cheaper.
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_BODY_TIME: Duration = Duration::from_millis(250);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Endpoint {
    pooled: Client,
    /// Opens a connection for each request.
    unpooled: Client,
    url: Url,
    passing: Passing,
    sends_key: bool,
    /// With one, values are posted as JSON.
    pub(super) registry: Option<Registry>,
    /// `pawl tune` can raise the concurrency past what the limit on open files allows.
    calls: Semaphore,
    has_succeeded_since_415: AtomicBool,
}

#[pawl::async_trait]
impl Handler for Endpoint {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        let json = match &self.registry {
            Some(registry) => registry.value_as_json(record).await?,
            None => None,
        };
        let body = json.as_ref().map(String::as_bytes).or(record.value()).unwrap_or_default();
        let _call = self.calls.acquire().await?;
        let response = self.post(record, body).await.map_err(no_answer)?;
        let status = response.status().as_u16();
        let delay = response.headers().get(RETRY_AFTER).and_then(|value| delay(value, SystemTime::now()));
        _ = tokio::time::timeout(MAX_BODY_TIME, skip_body(response)).await;

        let error = || format!("the endpoint answered {status}");
        match (status, delay) {
            (200..300, _) => {
                self.has_succeeded_since_415.store(true, Ordering::Relaxed);
                Ok(())
            }
            (415, _) => Err(self.unsupported_media_type(error())),
            (400 | 413 | 422, _) => Err(Failure::permanent(error())),
            (_, Some(delay)) => Err(Failure::retry_after(delay, error())),
            (_, None) => Err(Failure::retry(error())),
        }
    }
}

impl Endpoint {
    pub fn new(url: &Secret, settings: &Settings, max_calls: usize) -> Result<Self> {
        let url = Url::parse(url.expose())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| usage("the URL to post to must read like https://example.com/orders"))?;
        let client = |idle_connections| {
            let client =
                pawl::http_client(&url).default_headers(settings.headers.clone()).http1_title_case_headers();
            client.pool_max_idle_per_host(idle_connections).build().context("cannot set up the HTTP client")
        };
        let has_login = !url.username().is_empty() || url.password().is_some();
        let is_fixed = |name: &str| {
            settings.headers.keys().any(|fixed| fixed.as_str().replace('_', "-") == name)
                || (has_login && name == "authorization")
        };
        Ok(Self {
            passing: settings.passing.clone().without(is_fixed),
            sends_key: settings.sends_key,
            pooled: client(max_calls)?,
            unpooled: client(0)?,
            url,
            registry: None,
            calls: Semaphore::new(max_calls),
            has_succeeded_since_415: AtomicBool::new(false),
        })
    }

    /// A connection may have died in the pool, and so may all the others there. That says nothing of the record, so
    /// only a failure on a new connection counts.
    async fn post(&self, record: &Record, body: &[u8]) -> reqwest::Result<Response> {
        match self.request(&self.pooled, record, body).send().await {
            Err(error) if !error.is_connect() => self.request(&self.unpooled, record, body).send().await,
            answer => answer,
        }
    }

    /// Every call has the same `Content-Type`, so the record is at fault only if others succeed. If not, the failure
    /// must count towards an outage.
    fn unsupported_media_type(&self, error: String) -> Failure {
        let others_succeed = self.has_succeeded_since_415.swap(false, Ordering::Relaxed);
        if others_succeed {
            return Failure::permanent(error);
        }
        Failure::retry(format!("{error}; set the Content-Type that it takes under [forward.headers]"))
    }

    fn request(&self, client: &Client, record: &Record, body: &[u8]) -> RequestBuilder {
        let mut request = client
            .post(self.url.clone())
            .headers(self.passing.of(record))
            .header("pawl-topic", record.topic())
            .header("pawl-partition", record.partition())
            .header("pawl-offset", record.offset())
            .header("pawl-attempt", record.attempt())
            .header("idempotency-key", record.id().to_string())
            // It would be left out for an empty body, which some servers answer with 411.
            .header(CONTENT_LENGTH, body.len());
        if let Some(key) = record.key().filter(|_| self.sends_key) {
            request = request.header("pawl-key", percent_encode(key, ESCAPED).to_string());
        }
        if record.value().is_none() {
            request = request.header("pawl-tombstone", "true");
        }
        request.body(body.to_vec())
    }
}

fn no_answer(error: reqwest::Error) -> Failure {
    let what =
        if error.is_connect() { "cannot connect to the endpoint" } else { "the endpoint gave no answer" };
    Failure::retry(format!("{what}: {}", pawl::http_cause(error)))
}

/// Reads `Retry-After`. No delay at all would spend every attempt at once, so that is left to the backoff.
fn delay(retry_after: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = retry_after.to_str().ok()?.trim();
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok()?,
    };
    (!delay.is_zero()).then(|| delay.min(LONGEST_DELAY))
}

async fn skip_body(mut response: Response) {
    let mut bytes = 0;
    while bytes <= MAX_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes += chunk.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_a_day() {
        let now = httpdate::parse_http_date("Sun, 01 Mar 2026 09:30:00 GMT").unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Sun, 01 Mar 2026 09:31:30 GMT", Some(90)),
            ("Sunday, 01-Mar-26 09:31:30 GMT", Some(90)),
            ("18446744073709551615", Some(86_400)),
            ("Sun, 01 Mar 2026 09:29:00 GMT", None),
            ("0", None),
            ("-5", None),
            ("soon", None),
        ] {
            assert_eq!(
                delay(&HeaderValue::from_static(text), now),
                seconds.map(Duration::from_secs),
                "{text}"
            );
        }
    }
}
