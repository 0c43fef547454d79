use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::{
    Config, Field, Ordering, PublishHeaders, RegistrySettings, Schedule, Secret, Start, TenantLimits,
};
use crate::{Error, TokenProvider};

/// Builds a [`Config`] in code. The defaults and the meaning of each setting are given with its field.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConfigBuilder(pub(super) Config);

impl ConfigBuilder {
    /// Checks the settings. The error names the first that is wrong.
    pub fn build(self) -> Result<Config, Error> {
        self.0.finish()
    }

    /// Sets [`Config::brokers`].
    pub fn brokers(self, brokers: impl Into<String>) -> Self {
        self.set(|config| config.brokers = brokers.into())
    }

    /// Sets [`Config::group`].
    pub fn group(self, group: impl Into<String>) -> Self {
        self.set(|config| config.group = group.into())
    }

    /// Sets [`Config::topics`].
    pub fn topics(self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.set(|config| config.topics = topics.into_iter().map(Into::into).collect())
    }

    /// Sets [`Config::start`].
    pub fn start(self, start: Start) -> Self {
        self.set(|config| config.start = start)
    }

    /// Sets [`Config::concurrency`].
    pub fn concurrency(self, calls: usize) -> Self {
        self.set(|config| config.concurrency = calls)
    }

    /// Sets [`Config::ordering`].
    pub fn ordering(self, ordering: Ordering) -> Self {
        self.set(|config| config.ordering = ordering)
    }

    /// Sets [`Config::lane_from`].
    pub fn lane_from(self, field: Field) -> Self {
        self.set(|config| config.lane_from = Some(field))
    }

    /// Sets [`Config::handler_timeout`].
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        self.set(|config| config.handler_timeout = timeout)
    }

    /// Sets [`Config::drain_timeout`].
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        self.set(|config| config.drain_timeout = timeout)
    }

    /// Sets [`Config::max_buffered_bytes`].
    pub fn max_buffered_bytes(self, bytes: u64) -> Self {
        self.set(|config| config.max_buffered_bytes = bytes)
    }

    /// Sets [`Config::rate_limit`].
    pub fn rate_limit(self, records_a_second: f64) -> Self {
        self.set(|config| config.rate_limit = Some(records_a_second))
    }

    /// Sets [`Commit::every`](super::Commit::every).
    pub fn commit_every(self, records: u64) -> Self {
        self.set(|config| config.commit.every = records)
    }

    /// Sets [`Commit::interval`](super::Commit::interval).
    pub fn commit_interval(self, interval: Duration) -> Self {
        self.set(|config| config.commit.interval = interval)
    }

    /// Sets [`Config::retry`].
    pub fn retry(self, attempts: u32, initial: Duration, max: Duration) -> Self {
        self.set(|config| config.retry = Schedule { attempts, initial, max })
    }

    /// Sets [`Config::replay`].
    pub fn replay(self, attempts: u32, initial: Duration, max: Duration) -> Self {
        self.set(|config| config.replay = Schedule { attempts, initial, max })
    }

    /// Sets [`DeadLetters::path`](super::DeadLetters::path).
    pub fn dead_letters_path(self, path: impl Into<PathBuf>) -> Self {
        self.set(|config| config.dead_letters.path = path.into())
    }

    /// Sets [`DeadLetters::max_bytes`](super::DeadLetters::max_bytes).
    pub fn dead_letters_max_bytes(self, bytes: u64) -> Self {
        self.set(|config| config.dead_letters.max_bytes = bytes)
    }

    /// Sets [`DeadLetters::topic`](super::DeadLetters::topic).
    pub fn dead_letters_topic(self, topic: impl Into<String>) -> Self {
        self.set(|config| config.dead_letters.topic = Some(topic.into()))
    }

    /// Sets [`DeadLetters::single_worker`](super::DeadLetters::single_worker).
    pub fn single_worker(self, single: bool) -> Self {
        self.set(|config| config.dead_letters.single_worker = single)
    }

    /// Sets [`DeadLetters::adopt`](super::DeadLetters::adopt).
    pub fn adopt_store(self, adopt: bool) -> Self {
        self.set(|config| config.dead_letters.adopt = adopt)
    }

    /// Sets [`DeadLetters::drain_only`](super::DeadLetters::drain_only).
    pub fn drain_only(self, drain_only: bool) -> Self {
        self.set(|config| config.dead_letters.drain_only = drain_only)
    }

    /// Sets [`DeadLetters::publish_to`](super::DeadLetters::publish_to).
    pub fn publish_to(self, topic: impl Into<String>) -> Self {
        self.set(|config| config.dead_letters.publish_to = Some(topic.into()))
    }

    /// Sets [`DeadLetters::publish_headers`](super::DeadLetters::publish_headers).
    pub fn publish_headers(self, headers: PublishHeaders) -> Self {
        self.set(|config| config.dead_letters.publish_headers = headers)
    }

    /// Sets [`DeadLetters::publish_removes`](super::DeadLetters::publish_removes).
    pub fn publish_removes(self, removes: bool) -> Self {
        self.set(|config| config.dead_letters.publish_removes = removes)
    }

    /// Sets [`Config::registry`].
    pub fn registry(self, registry: RegistrySettings) -> Self {
        self.set(|config| config.registry = registry)
    }

    /// Sets [`Breaker::enabled`](super::Breaker::enabled).
    pub fn breaker(self, enabled: bool) -> Self {
        self.set(|config| config.breaker.enabled = enabled)
    }

    /// Sets [`Tenants::from`](super::Tenants::from).
    pub fn tenants_from(self, field: Field) -> Self {
        self.set(|config| config.tenants.from = Some(field))
    }

    /// Sets [`Tenants::concurrency`](super::Tenants::concurrency).
    pub fn tenants_concurrency(self, calls: usize) -> Self {
        self.set(|config| config.tenants.concurrency = Some(calls))
    }

    /// Sets [`Tenants::rate_limit`](super::Tenants::rate_limit).
    pub fn tenants_rate_limit(self, records_a_second: f64) -> Self {
        self.set(|config| config.tenants.rate_limit = Some(records_a_second))
    }

    /// Sets one tenant's limits in [`Tenants::overrides`](super::Tenants::overrides).
    pub fn tenant_override(
        self,
        tenant: impl Into<String>,
        concurrency: Option<usize>,
        rate_limit: Option<f64>,
    ) -> Self {
        self.set(|config| {
            config.tenants.overrides.insert(tenant.into(), TenantLimits { concurrency, rate_limit });
        })
    }

    /// Sets [`Adaptive::enabled`](super::Adaptive::enabled).
    pub fn adaptive(self, enabled: bool) -> Self {
        self.set(|config| config.adaptive.enabled = enabled)
    }

    /// Sets [`Notify::url`](super::Notify::url).
    pub fn notify_url(self, url: impl Into<Secret>) -> Self {
        self.set(|config| config.notify.url = Some(url.into()))
    }

    /// Sets [`Http::listen`](super::Http::listen).
    pub fn http_listen(self, address: SocketAddr) -> Self {
        self.set(|config| config.http.listen = Some(address))
    }

    /// Sets [`Http::token`](super::Http::token).
    pub fn http_token(self, token: impl Into<Secret>) -> Self {
        self.set(|config| config.http.token = Some(token.into()))
    }

    /// Sets one property of [`Config::kafka`].
    pub fn kafka(self, property: &str, value: impl Into<String>) -> Self {
        self.set(|config| config.kafka.set(property, value))
    }

    /// Logs in with tokens from `provider`. See [`Connection::with_token_provider`](super::Connection::with_token_provider).
    pub fn token_provider(self, provider: impl TokenProvider) -> Self {
        Self(self.0.with_token_provider(provider))
    }

    fn set(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.0);
        self
    }
}
