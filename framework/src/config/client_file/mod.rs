//! Turns a Kafka client's properties file, Java's or librdkafka's, into Pawl's settings.
//!
//! Each part takes the properties that it knows. All that cannot work is gathered into one error. No message quotes a
//! value, or a name that may be the stray end of one.

mod sasl;
mod stores;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use java_properties::{LineContent, PropertiesIter};
use regex_lite::Regex;

use super::file::Line;
use super::keys::{self, Value};
use super::{kafka, validate};
use crate::{Error, properties};

/// So many of a file's mistakes are told.
const MAX_PROBLEMS: usize = 20;

/// Java's names, and librdkafka's for the same.
const RENAMED: [(&str, &str); 2] =
    [("fetch.max.wait.ms", "fetch.wait.max.ms"), ("max.request.size", "message.max.bytes")];
const ASSIGNORS: [(&str, &str); 3] = [
    ("CooperativeStickyAssignor", "cooperative-sticky"),
    ("RangeAssignor", "range"),
    ("RoundRobinAssignor", "roundrobin"),
];
/// Only librdkafka has these, and in its files a backslash is an ordinary character.
const MARKS_OF_LIBRDKAFKA: [&str; 5] = [
    "sasl.password",
    "sasl.oauthbearer.client.secret",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
];

/// What a template leaves to be filled in, or what one of Java's config providers would look up.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{[\w .-]+\}\}|\$\{[\w ./:-]+\}|^\{[A-Z._]+\}|^<[\w -]+>")
        .expect("the expression is valid")
});

/// Whether a file that is not TOML was meant as properties.
pub(super) fn is_one(path: &Path, text: &str) -> bool {
    let is_kafkas = |line: &str| {
        let line = line.trim_start().to_lowercase();
        ["bootstrap.servers", "metadata.broker.list", "security.protocol"]
            .iter()
            .any(|name| line.starts_with(name))
    };
    let has_extension =
        |wanted| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
    has_extension("properties") || (!has_extension("toml") && text.lines().any(is_kafkas))
}

/// A setting for which `is_settled` holds is left out, and nothing is held against its property.
pub(super) fn translate(
    file: &str,
    text: &str,
    is_settled: &dyn Fn(&str) -> bool,
) -> Result<Vec<Line>, Error> {
    let mut unread = read(file, text)?;
    if MARKS_OF_LIBRDKAFKA.iter().any(|&name| unread.contains_key(name))
        && !unread.contains_key("sasl.jaas.config")
    {
        unread = read(file, &text.replace('\\', r"\\"))?;
    }
    let mut translation = Translation {
        unread,
        is_settled,
        settings: Vec::new(),
        passed_over: Vec::new(),
        problems: Vec::new(),
    };
    translation.take_cluster();
    translation.take_sasl();
    translation.take_stores();
    translation.take_registry();
    while let Some((_, property)) = translation.unread.pop_first() {
        translation.take_other(property);
    }
    translation.finish(file)
}

/// As in Java, the last of a name wins.
fn read(file: &str, text: &str) -> Result<BTreeMap<String, Property>, Error> {
    // Java would refuse the `\u` of C:\users, where librdkafka's files and people mean a backslash.
    let stray_escape = Regex::new(r"(\\\\|\\u[[:xdigit:]]{4})|\\u").expect("the expression is valid");
    let text = stray_escape.replace_all(text, |found: &regex_lite::Captures| {
        found.get(1).map_or(r"\\u", |sound| sound.as_str()).to_owned()
    });
    // The reader would drop a last line that ends in a backslash.
    let text = text + "\n\n";
    let mut all = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| {
            let line = error.line_number().unwrap_or(1);
            Error::config(format!("{file}, line {line}: it has a wrong escape; write a backslash as two"))
        })?;
        if let LineContent::KVPair(name, value) = line.content() {
            let property =
                Property { name: name.to_lowercase(), value: value.trim().into(), line: line.line_number() };
            all.insert(properties::canonical(name), property);
        }
    }
    Ok(all)
}

#[derive(Clone)]
struct Property {
    name: String,
    value: String,
    line: usize,
}

struct Translation<'a> {
    /// By the name that Pawl knows each by.
    unread: BTreeMap<String, Property>,
    is_settled: &'a dyn Fn(&str) -> bool,
    settings: Vec<Line>,
    passed_over: Vec<String>,
    /// Each with its line.
    problems: Vec<(usize, String)>,
}

impl Translation<'_> {
    fn take_cluster(&mut self) {
        if let Some(brokers) = self.take("bootstrap.servers") {
            match validate::check_brokers(&brokers.value) {
                Err(_) if !PLACEHOLDER.is_match(&brokers.value) => {
                    self.refuse(&brokers, "brokers", "must be host:port, or several with commas between")
                }
                _ => self.set(&brokers, "brokers", &brokers.value),
            }
        }
        self.rename("group.id", "group");
        if let Some(reset) = self.take("auto.offset.reset") {
            match reset.value.to_lowercase().as_str() {
                "earliest" | "smallest" | "beginning" => self.set(&reset, "start", "earliest"),
                "latest" | "largest" | "end" => self.set(&reset, "start", "latest"),
                _ => self.refuse(&reset, "start", "must be earliest or latest"),
            }
        }
    }

    /// Confluent's template comes with these, unfilled, whether or not its reader has a registry.
    fn take_registry(&mut self) {
        let mut filled = |name| {
            let property = self.take(name)?;
            if PLACEHOLDER.is_match(&property.value) {
                self.passed_over.push(property.name);
                return None;
            }
            Some(property)
        };
        let (url, token) = (filled("schema.registry.url"), filled("bearer.auth.token"));
        let user = [filled("schema.registry.basic.auth.user.info"), filled("basic.auth.user.info")];
        for name in ["basic.auth.credentials.source", "bearer.auth.credentials.source"] {
            if let Some(source) = self.take(name)
                && !["USER_INFO", "URL", "STATIC_TOKEN"].contains(&&*source.value.to_uppercase())
                && url.is_some()
                && !(self.is_settled)("registry.token")
            {
                let mend = "give `username` and `password`, or `token`, under [registry]";
                self.refuse(&source, "registry.username", &format!("names a login that Pawl lacks; {mend}"));
            }
        }
        if let Some(url) = url {
            self.set(&url, "registry.url", url.value.split(',').next().unwrap_or_default());
        }
        if let Some(token) = token.filter(|_| !(self.is_settled)("registry.username")) {
            self.set(&token, "registry.token", &token.value);
        }
        let Some(user) = user.into_iter().flatten().next().filter(|_| !(self.is_settled)("registry.token"))
        else {
            return;
        };
        match user.value.split_once(':') {
            Some((name, password)) => {
                self.set(&user, "registry.username", name);
                self.set(&user, "registry.password", password);
            }
            None => {
                self.refuse(&user, "registry.username", "must be a name and a password, with a colon between")
            }
        }
    }

    fn take_other(&mut self, property: Property) {
        let name = properties::canonical(&property.name);
        let name = RENAMED.iter().find(|(java, _)| *java == name).map_or(&*name, |(_, ours)| ours);
        let is_plain = name.len() < 100
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let is_for_security = ["sasl.", "ssl.", "security."].iter().any(|start| name.starts_with(start));
        let meant =
            keys::nearest(name, properties::common().chain(["bootstrap.servers", "sasl.jaas.config"]));
        if name == "partition.assignment.strategy" {
            let assignor = |class: &str| {
                let known = ASSIGNORS.iter().find(|(java, _)| class.trim().rsplit('.').next() == Some(java));
                known.map_or(class.trim(), |(_, ours)| ours).to_owned()
            };
            let assignors = Vec::from_iter(property.value.split(',').map(assignor));
            // Java allows both kinds in one list, and then uses the first.
            let is_mixed = assignors.iter().any(|assignor| assignor == "cooperative-sticky");
            self.set_property(
                &property,
                name,
                &assignors[..if is_mixed { 1 } else { assignors.len() }].join(","),
            );
        } else if properties::exists(name) && !kafka::is_owned(name) && !property.value.is_empty() {
            self.set_property(&property, name, &property.value);
        } else if !is_plain
            // A piece of a token, say, which must not be logged as a name.
            || (property.value.is_empty() && name.split('.').any(|part| part.len() > 24))
            || (!name.contains('.') && !properties::exists(name) && (property.value.len() < 2 || property.value.starts_with('"')))
        {
            let why = "it is no property; if it belongs to the line above, end that one with a backslash";
            self.note_problem(property.line, "kafka.sasl.mechanism", why.into());
        } else if let Some(meant) =
            meant.filter(|&meant| meant != name && (is_for_security || meant == "bootstrap.servers"))
        {
            self.refuse(
                &property,
                &format!("kafka.{meant}"),
                &format!("is unknown; did you mean `{meant}`?"),
            );
        } else {
            let hint = meant.filter(|&meant| meant != name).map(|meant| format!(" (did you mean {meant}?)"));
            self.passed_over.push(property.name + hint.as_deref().unwrap_or_default());
        }
    }

    /// A property with no value is as good as none.
    fn take(&mut self, name: &str) -> Option<Property> {
        self.unread.remove(name).filter(|property| !property.value.is_empty())
    }

    fn pass_over(&mut self, is_idle: impl Fn(&str) -> bool) {
        let idle = self.unread.extract_if(.., |name, _| is_idle(name));
        self.passed_over.extend(idle.map(|(_, property)| property.name));
    }

    fn rename(&mut self, name: &str, key: &str) {
        if let Some(property) = self.take(name) {
            self.set(&property, key, &property.value);
        }
    }

    fn set_property(&mut self, from: &Property, name: &str, value: &str) {
        let key = format!("kafka.{name}");
        let is_missing = name.ends_with(".location") && value != "probe" && !Path::new(value).exists();
        match kafka::check_as_written(name, value) {
            _ if PLACEHOLDER.is_match(value) => self.set(from, &key, value),
            Err(problem) => self.refuse(from, &key, &problem),
            Ok(()) if is_missing => {
                self.refuse(from, &key, "names a file that does not exist here; correct its path")
            }
            Ok(()) => self.set(from, &key, value),
        }
    }

    fn set(&mut self, from: &Property, key: &str, value: &str) {
        if PLACEHOLDER.is_match(value) {
            let variable = match key.strip_prefix("kafka.") {
                Some(property) => format!("KAFKA__{}", property.replace('.', "_")),
                None => key.replace('.', "__"),
            };
            self.refuse(
                from,
                key,
                &format!("holds a placeholder; fill it in, or set PAWL_{}", variable.to_uppercase()),
            );
        } else if !(self.is_settled)(key) {
            self.settings.push(Line { number: from.line, key: key.into(), value: Value::Text(value.into()) });
        }
    }

    /// `why` follows the property's name. It is no problem if the setting `key` comes from elsewhere.
    fn refuse(&mut self, property: &Property, key: &str, why: &str) {
        self.note_problem(property.line, key, format!("`{}` {why}", property.name));
    }

    fn note_problem(&mut self, line: usize, key: &str, problem: String) {
        if !(self.is_settled)(key) {
            self.problems.push((line, problem));
        }
    }

    fn finish(mut self, file: &str) -> Result<Vec<Line>, Error> {
        if self.problems.is_empty() {
            // For a caller that wants only the registry, most of any file does not apply.
            if !self.passed_over.is_empty() && !(self.is_settled)("kafka.") {
                self.passed_over.sort();
                tracing::info!(
                    "passing over what does not apply to Pawl in {file:?}: {}",
                    self.passed_over.join(", ")
                );
            }
            return Ok(self.settings);
        }
        self.problems.sort();
        let told = self
            .problems
            .iter()
            .take(MAX_PROBLEMS)
            .map(|(line, problem)| format!("Line {line}: {}.", problem.trim_end_matches('.')));
        let more =
            if self.problems.len() > MAX_PROBLEMS { " There is more; is it the right file?" } else { "" };
        Err(Error::config(format!(
            "{file} cannot be used as it is. {}{more}",
            Vec::from_iter(told).join(" ").replace("?.", "?")
        )))
    }
}
