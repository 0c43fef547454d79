//! The `[kafka]` section: what may be passed to librdkafka, and what must stay hidden.

use std::collections::BTreeMap;
use std::fmt;

use super::keys;
use super::secret::{HIDDEN, Secret};
use crate::Error;
use crate::properties::{self, Refusal};

/// Properties for [librdkafka](https://github.com/confluentinc/librdkafka/blob/master/CONFIGURATION.md).
///
/// A property and its aliases are one entry. `Debug` hides passwords and keys.
#[derive(Clone, Default)]
pub struct KafkaSettings(BTreeMap<String, Property>);

#[derive(Clone)]
struct Property {
    /// The name as the user wrote it, for messages.
    written: String,
    value: Secret,
}

impl KafkaSettings {
    /// Sets a property, replacing any earlier value under this name or an alias.
    pub fn set(&mut self, property: &str, value: impl Into<String>) {
        let name = properties::canonical(property);
        let value = plain(&name, value.into());
        if value.is_empty() && CHOICES.contains(&&*name) {
            self.0.remove(&name);
            return;
        }
        self.0.insert(name, Property { written: property.to_owned(), value: value.into() });
    }

    /// The value set under this name or an alias. A number comes in plain decimal digits.
    pub fn get(&self, property: &str) -> Option<&str> {
        self.0.get(&properties::canonical(property)).map(|property| property.value.expose())
    }

    /// Removes what was set under this name or an alias.
    pub fn remove(&mut self, property: &str) {
        self.0.remove(&properties::canonical(property));
    }

    /// What goes to librdkafka: all but the properties that Pawl sets itself.
    pub(crate) fn passed_on(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().filter(|(name, _)| owned(name).is_none())
    }

    pub(crate) fn asks_for_new_group_protocol(&self) -> bool {
        self.get("group.protocol").is_some_and(|name| name.eq_ignore_ascii_case("consumer"))
    }

    /// Removes every secret value from a text that came from librdkafka or a broker.
    pub(crate) fn redact(&self, text: &str) -> String {
        self.iter()
            .filter(|(name, value)| is_secret(name) && !value.is_empty())
            .fold(text.to_owned(), |text, (_, secret)| hide(&text, secret))
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        for (name, Property { written, value }) in &self.0 {
            check(name, value.expose())
                .map_err(|problem| Error::config(format!("`{written}` under [kafka] {problem}")))?;
        }
        Ok(())
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, property)| (name.as_str(), property.value.expose()))
    }
}

impl fmt::Debug for KafkaSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An unknown name may be a misspelt `sasl.password`.
        let shown = |name| properties::exists(name) && !is_secret(name);
        let entries = self.iter().map(|(name, value)| (name, if shown(name) { value } else { HIDDEN }));
        f.debug_map().entries(entries).finish()
    }
}

/// The choices that Pawl reads too. An empty one is as good as none.
const CHOICES: &[&str] = &["group.protocol", "sasl.mechanism", "security.protocol"];

/// A spelling that Pawl and librdkafka read alike. librdkafka would take `010` for 8, and `1e3` for 1.
fn plain(name: &str, value: String) -> String {
    if name == "sasl.mechanism" {
        // The one choice that librdkafka compares with regard to case.
        return value.trim().to_ascii_uppercase();
    }
    if CHOICES.contains(&name) {
        return value.trim().to_owned();
    }
    let digits = written_number(&value).map(|number| number.to_string());
    digits.filter(|digits| properties::number(name, digits).is_some()).unwrap_or(value)
}

fn written_number(value: &str) -> Option<f64> {
    let value = value.trim().to_ascii_lowercase();
    match value.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok().map(f64::from),
        None => value.parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

/// librdkafka drops whatever follows a number's digits, and whatever does not fit in 32 bits.
fn is_misread(name: &str, value: &str) -> bool {
    let Some(read) = properties::number(name, value) else {
        // What it has read may be out of range, as the 5 of "5MB" is.
        return written_number(value).is_none() && properties::is_out_of_range(name, value);
    };
    // The one property that takes a fraction, which librdkafka shows rounded.
    written_number(value).is_none_or(|written| written != read && name != "linger.ms")
}

/// Properties that Pawl sets itself: their names, the values that agree with Pawl's, and why no other will do.
const OWNED: &[(&[&str], &[&str], &str)] = &[
    (&["bootstrap.servers"], &[], "set `brokers` instead"),
    (&["group.id"], &[], "set `group` instead"),
    (&["auto.offset.reset"], &[], "set `start` to \"earliest\" or \"latest\" instead"),
    (&["max.poll.records"], &[], "`concurrency` and `max_buffered_bytes` bound the work in hand"),
    (&["enable.auto.commit", "enable.auto.offset.store"], &["false"], "it would commit unfinished records"),
    (&["auto.commit.interval.ms"], &[], "set `commit.interval` instead"),
    (
        &["offset.store.method", "offset.store.path", "offset.store.sync.interval.ms", "group.protocol.type"],
        &[],
        "offsets belong in Kafka, where any other client can take them over",
    ),
    (&["topic.blacklist"], &[], "it would hide topics from the worker; narrow `topics` instead"),
    (&["acks"], &["all", "-1"], "with less than \"all\", an acknowledged record can be lost"),
    (&["enable.idempotence"], &["true"], "without it, a retried send can be repeated or reordered"),
    (&["queuing.strategy"], &["fifo"], "sends must stay in order"),
    (&["transactional.id", "transaction.timeout.ms"], &[], "Pawl does not produce in transactions"),
    (
        &["enable.partition.eof", "delivery.report.only.error", "enable.gapless.guarantee"],
        &["false"],
        "Pawl depends on the events that it changes",
    ),
    (&["enabled_events", "log.queue"], &[], "Pawl depends on the events that it changes"),
];

pub(super) fn is_owned(name: &str) -> bool {
    owned(name).is_some()
}

fn owned(name: &str) -> Option<(&'static [&'static str], &'static str)> {
    OWNED.iter().find(|(names, ..)| names.contains(&name)).map(|&(_, agreeing, why)| (agreeing, why))
}

/// The error completes a sentence that begins with the property's name.
pub(super) fn check_as_written(name: &str, value: &str) -> Result<(), String> {
    check(name, &plain(name, value.into()))
}

fn check(name: &str, value: &str) -> Result<(), String> {
    if let Some((agreeing, why)) = owned(name) {
        let agrees = agreeing.iter().any(|ours| ours.eq_ignore_ascii_case(value.trim()));
        return if agrees { Ok(()) } else { Err(format!("must be removed: {why}")) };
    }
    if is_misread(name, value) {
        let example = if name.ends_with(".ms") { "60000 for a minute" } else { "1048576" };
        return Err(format!(
            "must be a whole number below 2147483648, with no unit or separator, such as {example}"
        ));
    }
    match (name, value.trim().parse::<u64>()) {
        ("max.in.flight", Ok(6..)) => return Err("must be at most 5, or sends can be reordered".into()),
        ("retries", Ok(0)) => return Err("must be at least 1, since sends are idempotent".into()),
        _ => {}
    }
    properties::check(name, value).map_err(|refusal| match refusal {
        Refusal::Invalid(reason) if is_secret(name) => format!("is refused: {}", hide(&reason, value)),
        Refusal::Invalid(reason) => format!("is refused: {reason}"),
        Refusal::Unknown if keys::find(name).is_some() => {
            "is Pawl's own setting; move it above the first [section]".into()
        }
        Refusal::Unknown => match keys::nearest(name, properties::common()) {
            Some(meant) => format!("is not a librdkafka property; did you mean `{meant}`?"),
            None => "is not a librdkafka property; remove it, or look up its name in librdkafka's CONFIGURATION.md"
                .into(),
        },
    })
}

fn is_secret(name: &str) -> bool {
    [
        "password",
        "passphrase",
        "secret",
        "key.pem",
        "_key",
        "jaas",
        "oauthbearer.config",
        "oauthbearer.extensions",
    ]
    .iter()
    .any(|part| name.contains(part))
}

/// Replaces `secret` where it stands by itself. Inside a longer word it is chance, and hiding it would give it away.
fn hide(text: &str, secret: &str) -> String {
    let mut hidden = String::with_capacity(text.len());
    let mut copied = 0;
    for (start, _) in text.match_indices(secret).filter(|_| !secret.is_empty()) {
        let end = start + secret.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric)
        {
            hidden += &text[copied..start];
            hidden += HIDDEN;
            copied = end;
        }
    }
    hidden + &text[copied..]
}
