//! The limits of each setting, and the rules between them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::SignedDuration;

use super::{Config, Field, Ordering, Schedule, Secret, Subscription};
use crate::Error;
use crate::model::{check_topic_name, tenant_name};

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const YEAR: Duration = Duration::from_hours(24 * 365);
const CONCURRENCIES: RangeInclusive<usize> = 1..=100_000;
const RATES: RangeInclusive<f64> = 0.001..=1e9;
const MAX_ATTEMPTS: u32 = 1_000_000;
const MAX_TOPICS: usize = 10_000;
const MAX_GROUP_BYTES: usize = 1024;

impl Config {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.connection().validate()?;
        self.check_group()?;
        self.check_topics()?;
        self.check_limits()?;
        self.check_fields()?;
        self.check_tenant_limits()?;
        self.check_dead_letters()?;
        self.check_publishing()?;
        self.registry.validate()?;
        self.check_endpoints()
    }

    fn check_group(&self) -> Result<(), Error> {
        ensure(!self.group.trim().is_empty(), || missing("group", "\"billing\""))?;
        ensure(self.group.len() <= MAX_GROUP_BYTES && !self.group.contains(char::is_control), || {
            format!("`group` must be at most {MAX_GROUP_BYTES} bytes long, with no control characters")
        })
    }

    fn check_topics(&self) -> Result<(), Error> {
        ensure(!self.topics.is_empty(), || missing("topics", "[\"orders\"]"))?;
        ensure(self.topics.len() <= MAX_TOPICS, || {
            format!("`topics` has more than {MAX_TOPICS} names; use a pattern that starts with ^")
        })?;
        for (index, topic) in self.topics.iter().enumerate() {
            ensure(!self.topics[..index].contains(topic), || format!("`topics` names \"{topic}\" twice"))?;
        }
        for topic in Subscription::of(self)?.names() {
            check_topic_name(topic).map_err(|error| {
                let hint = if topic.contains('*') { "; a pattern must start with ^" } else { "" };
                Error::config(format!("in `topics`, {error}{hint}"))
            })?;
            ensure(self.dead_letters.topic.as_ref() != Some(topic), || {
                format!(
                    "\"{topic}\" in `topics` is also `dead_letters.topic`, so the worker would consume its own dead \
                     letters; change one of them"
                )
            })?;
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_concurrency(self.concurrency)?;
        duration_within("handler_timeout", self.handler_timeout, MILLISECOND..=DAY)?;
        duration_within("drain_timeout", self.drain_timeout, Duration::ZERO..=HOUR)?;
        within("max_buffered_bytes", ByteSize(self.max_buffered_bytes), ByteSize::kib(1)..=ByteSize::tib(1))?;
        check_rate_limit(self.rate_limit)?;
        within("commit.every", self.commit.every, 1..=1_000_000_000)?;
        duration_within("commit.interval", self.commit.interval, MILLISECOND..=DAY)?;
        check_schedule("retry", self.retry, 1, DAY)?;
        check_schedule("replay", self.replay, 0, YEAR)
    }

    fn check_fields(&self) -> Result<(), Error> {
        for (key, field) in [("lane_from", &self.lane_from), ("tenants.from", &self.tenants.from)] {
            let checked = field.as_ref().map_or(Ok(()), Field::check);
            checked.map_err(|mistake| Error::config(format!("in `{key}`, {mistake}")))?;
        }
        ensure(
            self.lane_from.is_none() || matches!(self.ordering, Ordering::Key | Ordering::StrictKey),
            || {
                "`lane_from` has no effect under this `ordering`; remove it, or order by \"key\" or \"strict-key\"".into()
            },
        )
    }

    fn check_tenant_limits(&self) -> Result<(), Error> {
        let check = |section: &str, calls: Option<usize>, rate: Option<f64>| {
            calls.map_or(Ok(()), |calls| within(&format!("{section}.concurrency"), calls, CONCURRENCIES))?;
            rate.map_or(Ok(()), |rate| within(&format!("{section}.rate_limit"), rate, RATES))
        };
        check("tenants", self.tenants.concurrency, self.tenants.rate_limit)?;
        for (tenant, limits) in &self.tenants.overrides {
            let section = format!("tenants.overrides.{}", tenant_name(tenant.as_bytes()));
            check(&section, limits.concurrency, limits.rate_limit)?;
        }
        Ok(())
    }

    fn check_dead_letters(&self) -> Result<(), Error> {
        let store = &self.dead_letters;
        ensure(!store.path.as_os_str().is_empty(), || {
            "`dead_letters.path` is empty; name a directory".into()
        })?;
        within("dead_letters.max_bytes", ByteSize(store.max_bytes), ByteSize::kib(1)..=ByteSize::pib(1))?;
        if let Some(topic) = &store.topic {
            check_topic_name(topic)
                .map_err(|error| Error::config(format!("in `dead_letters.topic`, {error}")))?;
        }
        ensure(self.ordering != Ordering::StrictKey || store.topic.is_some() || store.single_worker, || {
            "with `ordering = \"strict-key\"`, parked keys must follow their partition: set `dead_letters.topic`, \
             or `dead_letters.single_worker = true` if the group never has a second worker"
                .into()
        })
    }

    fn check_publishing(&self) -> Result<(), Error> {
        let store = &self.dead_letters;
        let Some(topic) = &store.publish_to else {
            return ensure(!store.publish_removes, || {
                "`dead_letters.publish_removes` needs `dead_letters.publish_to`; set that, or remove it"
                    .into()
            });
        };
        check_topic_name(topic)
            .map_err(|error| Error::config(format!("in `dead_letters.publish_to`, {error}")))?;
        ensure(store.topic.as_ref() != Some(topic), || {
            "`dead_letters.publish_to` is also `dead_letters.topic`, which is Pawl's own; name another topic"
                .into()
        })?;
        ensure(!self.topics.contains(topic), || {
            format!(
                "\"{topic}\" in `topics` is also `dead_letters.publish_to`, so a record that fails would go round for \
                 ever; change one of them"
            )
        })
    }

    fn check_endpoints(&self) -> Result<(), Error> {
        ensure(self.notify.url.as_ref().is_none_or(|url| is_web_url(url.expose())), || {
            "`notify.url` must be a URL that starts with https:// or http://, with no spaces".into()
        })?;
        ensure(cfg!(feature = "any-webhook") || self.notify.url.is_none(), || {
            "`notify.url` needs the `webhook` feature of pawl-kafka; turn it on, or remove the setting".into()
        })?;
        ensure(cfg!(feature = "http") || self.http.listen.is_none(), || {
            "`http.listen` needs the `http` feature of pawl-kafka; turn it on, or remove the setting".into()
        })?;
        ensure(self.http.token.as_ref().is_none_or(Secret::is_token), || {
            "`http.token` must be ASCII letters, digits or punctuation, with no spaces".into()
        })
    }
}

pub(crate) fn check_concurrency(calls: usize) -> Result<(), Error> {
    within("concurrency", calls, CONCURRENCIES)
}

pub(crate) fn check_rate_limit(limit: Option<f64>) -> Result<(), Error> {
    limit.map_or(Ok(()), |rate| within("rate_limit", rate, RATES))
}

pub(super) fn check_brokers(brokers: &str) -> Result<(), Error> {
    ensure(!brokers.trim().is_empty(), || missing("brokers", "\"127.0.0.1:9092\""))?;
    // Not quoted, since an address that was pasted from elsewhere may hold a password.
    ensure(brokers.split(',').map(str::trim).all(is_broker_address), || {
        "`brokers` must be host:port, or several with commas between, such as \"kafka-1:9092,kafka-2:9092\""
            .into()
    })
}

fn is_broker_address(address: &str) -> bool {
    let protocols = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];
    let address = match address.split_once("://") {
        Some((protocol, rest)) if protocols.contains(&&*protocol.to_lowercase()) => rest,
        Some(_) => return false,
        None => address,
    };
    let (host, port) =
        address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "9092"));
    let host_is_legal = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ipv6) => ipv6.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
                && !host.bytes().all(|byte| byte.is_ascii_digit())
        }
    };
    host_is_legal && port.parse::<u16>().is_ok_and(|port| port > 0)
}

pub(super) fn is_web_url(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, rest)| {
        ["http", "https"].contains(&&*scheme.to_lowercase())
            && !rest.is_empty()
            && !rest.starts_with('/')
            && !rest.contains(|c: char| c.is_whitespace() || c.is_control())
    })
}

fn check_schedule(section: &str, schedule: Schedule, fewest: u32, longest: Duration) -> Result<(), Error> {
    within(&format!("{section}.attempts"), schedule.attempts, fewest..=MAX_ATTEMPTS)?;
    duration_within(&format!("{section}.initial"), schedule.initial, MILLISECOND..=longest)?;
    duration_within(&format!("{section}.max"), schedule.max, MILLISECOND..=longest)?;
    ensure(schedule.initial <= schedule.max, || {
        let (initial, max) = (friendly(schedule.initial), friendly(schedule.max));
        format!(
            "`{section}.initial` ({initial:#}) is longer than `{section}.max` ({max:#}); change one of them"
        )
    })
}

fn within<T: PartialOrd + Display>(key: &str, value: T, limits: RangeInclusive<T>) -> Result<(), Error> {
    ensure(limits.contains(&value), || {
        format!("`{key}` is {value:#}, but must be from {:#} to {:#}", limits.start(), limits.end())
    })
}

fn duration_within(key: &str, value: Duration, limits: RangeInclusive<Duration>) -> Result<(), Error> {
    within(key, friendly(value), friendly(*limits.start())..=friendly(*limits.end()))
}

/// With `{:#}`, this prints as `1h 30m`.
fn friendly(duration: Duration) -> SignedDuration {
    duration.try_into().unwrap_or(SignedDuration::MAX)
}

fn missing(key: &str, example: &str) -> String {
    format!(
        "`{key}` is not set; write {key} = {example} above the first [section], or set PAWL_{}",
        key.to_uppercase()
    )
}

pub(super) fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::config(otherwise())) }
}
