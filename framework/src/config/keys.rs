//! The name of each setting in files and in the environment, and how its value is read.

use super::login::{parse_extensions, split_extension};
use super::units::{
    parse_address, parse_choice, parse_duration, parse_rate, parse_size, parse_switch, parse_whole,
    split_list,
};
use super::{Config, Ordering, PublishHeaders, Secret, Start};
use crate::Error;

/// A value from any source. Numbers and booleans are text too, since the environment has nothing else.
#[derive(Clone)]
pub(super) enum Value {
    Text(String),
    List(Vec<String>),
}

impl Value {
    /// The text exactly as it was given, which a password needs.
    pub(super) fn verbatim(&self) -> Result<&str, Error> {
        match self {
            Self::Text(text) => Ok(text),
            Self::List(_) => Err(Error::config("expected one value, not a list")),
        }
    }

    pub(super) fn text(&self) -> Result<&str, Error> {
        match self.verbatim()?.trim() {
            "" => Err(Error::config("it is empty; give it a value, or remove it")),
            text => Ok(text),
        }
    }

    /// A program and its arguments. No shell reads them, so quotes mean nothing.
    fn command(&self) -> Result<Vec<Secret>, Error> {
        match self {
            Self::List(words) if !words.is_empty() => {
                Ok(words.iter().map(|word| word.as_str().into()).collect())
            }
            Self::Text(_) if !self.text()?.contains(['"', '\'', '|']) => {
                Ok(self.text()?.split_whitespace().map(Into::into).collect())
            }
            _ => {
                Err(Error::config(r#"no shell runs it; give a list such as ["get-token", "--for", "kafka"]"#))
            }
        }
    }

    pub(super) fn list(&self) -> Vec<String> {
        match self {
            Self::Text(text) => split_list(text),
            Self::List(items) => items.iter().flat_map(|item| split_list(item)).collect(),
        }
    }
}

pub(super) type Setter = fn(&mut Config, &Value) -> Result<(), Error>;

macro_rules! keys {
    ($value:ident: $($first:ident $(. $second:ident)? = $read:expr;)*) => {
        &[$((concat!(stringify!($first) $(, ".", stringify!($second))?), |config, $value| {
            config.$first $(.$second)? = $read;
            Ok(())
        })),*]
    };
}

/// Each key is named after the field that it sets.
const KEYS: &[(&str, Setter)] = keys! { value:
    brokers = value.list().join(",");
    group = value.text()?.into();
    topics = value.list();
    start = parse_choice(value.text()?, STARTS)?;
    concurrency = parse_whole(value.text()?)?;
    ordering = parse_choice(value.text()?, ORDERINGS)?;
    lane_from = Some(value.text()?.parse()?);
    handler_timeout = parse_duration(value.text()?)?;
    drain_timeout = parse_duration(value.text()?)?;
    max_buffered_bytes = parse_size(value.text()?)?;
    rate_limit = Some(parse_rate(value.text()?)?);
    commit.every = parse_whole(value.text()?)?;
    commit.interval = parse_duration(value.text()?)?;
    retry.attempts = parse_whole(value.text()?)?;
    retry.initial = parse_duration(value.text()?)?;
    retry.max = parse_duration(value.text()?)?;
    replay.attempts = parse_whole(value.text()?)?;
    replay.initial = parse_duration(value.text()?)?;
    replay.max = parse_duration(value.text()?)?;
    dead_letters.path = value.text()?.into();
    dead_letters.max_bytes = parse_size(value.text()?)?;
    dead_letters.topic = Some(value.text()?.into());
    dead_letters.single_worker = parse_switch(value.text()?)?;
    dead_letters.adopt = parse_switch(value.text()?)?;
    dead_letters.drain_only = parse_switch(value.text()?)?;
    dead_letters.publish_to = Some(value.text()?.into());
    dead_letters.publish_headers = parse_choice(value.text()?, PUBLISH_HEADERS)?;
    dead_letters.publish_removes = parse_switch(value.text()?)?;
    breaker.enabled = parse_switch(value.text()?)?;
    tenants.from = Some(value.text()?.parse()?);
    tenants.concurrency = Some(parse_whole(value.text()?)?);
    tenants.rate_limit = Some(parse_rate(value.text()?)?);
    adaptive.enabled = parse_switch(value.text()?)?;
    notify.url = Some(value.text()?.into());
    http.listen = Some(parse_address(value.text()?)?);
    http.token = Some(value.text()?.into());
    login.token_file = Some(value.text()?.into());
    login.token_command = Some(value.command()?);
    login.oidc_url = Some(value.text()?.into());
    login.oidc_client_id = Some(value.text()?.into());
    login.oidc_client_secret = Some(value.text()?.into());
    login.oidc_scope = Some(value.list().join(" "));
    login.aws_msk_region = Some(value.text()?.to_lowercase());
    login.extensions = parse_extensions(&value.list())?;
    registry.url = Some(value.text()?.into());
    registry.username = Some(value.text()?.into());
    registry.password = Some(value.verbatim()?.into());
    registry.token = Some(value.text()?.into());
};

const STARTS: &[(&str, Start)] = &[("earliest", Start::Earliest), ("latest", Start::Latest)];

const PUBLISH_HEADERS: &[(&str, PublishHeaders)] =
    &[("spring", PublishHeaders::Spring), ("connect", PublishHeaders::Connect)];

/// The one setting that is no field: it stands for those in its file.
pub(super) const PROPERTIES_FILE: &str = "kafka_properties";

const ORDERINGS: &[(&str, Ordering)] = &[
    ("none", Ordering::None),
    ("key", Ordering::Key),
    ("strict-key", Ordering::StrictKey),
    ("partition", Ordering::Partition),
];

/// Looks up a dotted key in lower case. A dash counts as an underscore.
pub(super) fn find(key: &str) -> Option<Setter> {
    let key = key.replace('-', "_");
    KEYS.iter().find(|(name, _)| *name == key).map(|&(_, setter)| setter)
}

/// Whether `key` lies in a section that is neither Pawl's nor a slip for one.
pub(super) fn is_foreign(key: &str) -> bool {
    let sections = names().filter_map(|name| Some(name.split_once('.')?.0)).chain(["kafka"]);
    // Programs that are older than these sections may have their own by such names.
    let sections = sections.filter(|section| !["tenants", "adaptive", "login", "registry"].contains(section));
    let logins = names().filter(|name| name.starts_with("login."));
    let is_of_login = split_extension(key).is_some() || nearest(key, logins).is_some();
    !is_of_login && key.split_once('.').is_some_and(|(section, _)| nearest(section, sections).is_none())
}

/// A dotted key in lower case, but for the name of a tenant or of a SASL extension.
pub(super) fn fold_case(key: &str) -> String {
    match split_extension(key) {
        Some(name) => format!("login.extensions.{name}"),
        None => super::tenants::fold_case(key),
    }
}

/// What to do about a key that [`find`] does not know.
pub(super) fn advice(key: &str) -> String {
    let (section, last) = key.rsplit_once('.').unwrap_or(("", key));
    let mut namesakes = names().filter(|name| name.rsplit('.').next() == Some(last));
    if let Some(meant) = nearest(key, names()) {
        format!("did you mean `{meant}`?")
    } else if section.starts_with("tenants.") {
        "one tenant's limits go under [tenants.overrides.NAME]".into()
    } else if !section.is_empty() && names().any(|name| name == last.replace('-', "_")) {
        format!("move `{last}` above the first [section]")
    } else if let (Some(meant), None) = (namesakes.next(), namesakes.next())
        && !(key.contains('.') && crate::properties::exists(key))
    {
        format!("did you mean `{meant}`?")
    } else if crate::properties::exists(key) || nearest(first_part(key), ["kafka"]).is_some() {
        "librdkafka's properties go under [kafka]".into()
    } else {
        let siblings: Vec<_> = names().filter(|name| first_part(name) == first_part(key)).collect();
        match siblings.is_empty() {
            true => "remove it".into(),
            false => format!("that section has {}", siblings.join(", ")),
        }
    }
}

/// The candidate that `word` is most likely a slip for.
pub(super) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = (word.len() / 4).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::damerau_levenshtein(word, candidate), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

fn names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|&(name, _)| name).chain([PROPERTIES_FILE])
}

fn first_part(key: &str) -> &str {
    key.split_once('.').map_or(key, |(first, _)| first)
}
