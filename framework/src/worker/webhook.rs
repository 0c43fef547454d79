//! Posts notices of exhausted entries to `notify.url`, many to a call. Nothing here may quote that URL.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use serde::Serialize;
use tokio::sync::watch;

use crate::dead_letters::{Channel, Store, error_kind};
use crate::web::{http_cause, http_client};
use crate::{Config, Error, ErrorKind, Exhausted, RecordId};

/// Failures come in bursts, so the first waits this long for company.
const GATHERING: Duration = Duration::from_secs(1);
const BETWEEN_CALLS: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NOTICES: usize = 10_000;
const MAX_KINDS: usize = 20;
const MAX_SAMPLES: usize = 5;

pub(super) struct Webhook {
    client: Client,
    url: Url,
    group: String,
}

impl Webhook {
    pub(super) fn of(config: &Config) -> Result<Option<Self>, Error> {
        let Some(url) = &config.notify.url else { return Ok(None) };
        let url = Url::parse(url.expose())
            .map_err(|why| Error::config(format!("`notify.url` is not a URL: {why}")))?;
        // Calls are seconds or days apart, and a connection that was kept may have died meanwhile.
        let client = http_client(&url).pool_max_idle_per_host(0).timeout(CALL_TIMEOUT);
        let client = client.build().map_err(|error| {
            Error::new(ErrorKind::Internal, format!("cannot set up the webhook: {}", http_cause(error)))
        })?;
        Ok(Some(Self { client, url, group: config.group.clone() }))
    }

    /// Runs until the driver has ended. Whatever is undelivered then stays in the store for the next start.
    pub(super) async fn run(self, store: Store, mut news: watch::Receiver<()>) -> Result<(), Error> {
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(GATHERING)
            .with_multiplier(2.0)
            .with_max_interval(LONGEST_BACKOFF)
            .with_max_elapsed_time(None)
            .build();
        loop {
            let notices = store.notices(Channel::Webhook, MAX_NOTICES).await?;
            let count = notices.len();
            let pause = if count == 0 {
                if news.changed().await.is_err() {
                    return Ok(());
                }
                GATHERING
            } else if let Err(cause) = self.post(&notices).await {
                let pause = backoff.next_backoff().unwrap_or(LONGEST_BACKOFF);
                tracing::warn!(notices = count, cause, retry_in = ?pause, "the webhook failed; its notices are kept");
                if news.has_changed().is_err() {
                    return Ok(());
                }
                pause
            } else {
                store.note_delivered(Channel::Webhook, notices).await?;
                backoff.reset();
                if count == MAX_NOTICES { GATHERING } else { BETWEEN_CALLS }
            };
            // A stop ends the pause, for a last try in the moment that it allows.
            _ = tokio::time::timeout(pause, async { while news.changed().await.is_ok() {} }).await;
        }
    }

    async fn post(&self, notices: &[Exhausted]) -> Result<(), String> {
        let body =
            serde_json::to_vec(&Report::of(&self.group, notices)).map_err(|error| error.to_string())?;
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        let status = request.send().await.map_err(http_cause)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {}", status.as_u16())) }
    }
}

/// The body of a call. Fields may be added; any other change needs a new `version`.
#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    event: &'static str,
    /// For chat services, which show this field. It holds no error text, since they would read that as markup.
    text: String,
    group: &'a str,
    count: usize,
    errors: Vec<Kind<'a>>,
    /// The records whose errors are not among `errors`.
    other_count: usize,
}

#[derive(Default, Serialize)]
struct Kind<'a> {
    error: String,
    count: usize,
    sample_ids: Vec<&'a RecordId>,
}

impl<'a> Report<'a> {
    fn of(group: &'a str, notices: &'a [Exhausted]) -> Self {
        let mut kinds = BTreeMap::<_, Kind>::new();
        for notice in notices {
            let kind = kinds.entry(error_kind(&notice.error)).or_default();
            kind.count += 1;
            kind.sample_ids.extend((kind.count <= MAX_SAMPLES).then_some(&notice.id));
        }
        let mut errors = Vec::from_iter(kinds.into_iter().map(|(error, kind)| Kind { error, ..kind }));
        errors.sort_by_key(|kind| Reverse(kind.count));
        errors.truncate(MAX_KINDS);
        let count = notices.len();
        let other_count = count - errors.iter().map(|kind| kind.count).sum::<usize>();
        let text = match count {
            1 => format!("Pawl: 1 record of the group {group} is exhausted. See `pawl dlq stats`."),
            _ => format!("Pawl: {count} records of the group {group} are exhausted. See `pawl dlq stats`."),
        };
        Self { version: 1, event: "exhausted", text, group, count, errors, other_count }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    #[test]
    fn a_report_is_small_and_adds_up_however_many_kinds_of_error_there_are() {
        let notice = |n: usize| Exhausted {
            id: Record::builder(&"t".repeat(249)).offset(n as i64).build().id(),
            attempts: 1,
            error: if n < 500 {
                format!("order {n} is bad")
            } else {
                format!("{}{:\0<900}", "x".repeat(n % 100), "")
            },
        };
        let notices = Vec::from_iter((0..MAX_NOTICES).map(notice));
        let report = Report::of("billing", &notices);
        assert_eq!((&*report.errors[0].error, report.errors[0].count), ("order # is bad", 500));
        assert_eq!((report.errors.len(), report.other_count), (20, 10_000 - 500 - 19 * 95));
        assert!(serde_json::to_vec(&report).unwrap().len() < 64 << 10);
    }
}
