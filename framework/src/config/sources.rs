use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use super::keys::{self, Value};
use super::tenants::{fold_case, split_override};
use super::{Config, Connection, Secret, file};
use crate::model::one_line;
use crate::{Error, properties};

/// Settings that have been read but not yet understood: a file, the environment, or one on top of the other.
///
/// [`Config::load`] is enough for most programs. Use this to keep a section of your own in the same file:
///
/// ```no_run
/// let mut sources = pawl::config::Sources::file("worker.toml")?.with_env();
/// let database = sources.take_section("database")?; // also PAWL_DATABASE__URL and PAWL_DATABASE__URL_FILE
/// let url = database.get("url");
/// let config = sources.config()?;
/// # Ok::<(), pawl::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Sources {
    /// Later entries win.
    entries: Vec<Entry>,
}

impl Sources {
    /// Reads a TOML file of at most 1 MiB.
    pub fn file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut first_lines = HashMap::new();
        let mut entries = Vec::new();
        for file::Line { number, key, value } in file::read_settings(path)? {
            let place = format!("{}, line {number}", path.display());
            if let Some(first) = first_lines.insert(identity(&key), number) {
                return Err(Error::config(format!(
                    "{place}: `{key}` repeats line {first}; remove one of them"
                )));
            }
            entries.push(Entry { key, place, given: Given::InFile(value) });
        }
        Ok(Self { entries })
    }

    /// Puts the `PAWL_` variables of this process on top.
    #[must_use]
    pub fn with_env(self) -> Self {
        self.with_variables(std::env::vars_os())
    }

    /// Puts these variables on top, as if they were the environment.
    #[must_use]
    pub fn with_variables(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        for (name, value) in variables {
            let name = name.into().to_string_lossy().into_owned();
            if let Some((_, key)) =
                name.split_once('_').filter(|(first, _)| first.eq_ignore_ascii_case("pawl"))
            {
                self.entries.push(Entry::variable(&name, key, value.into()));
            }
        }
        self
    }

    /// Removes a section that is your program's own, such as `database` or `forward.headers`.
    pub fn take_section(&mut self, name: &str) -> Result<Section, Error> {
        self.check_variables_differ()?;
        let prefix = format!("{}.", name.to_lowercase());
        let mut section = Section::default();
        for entry in self.entries.extract_if(.., |entry| entry.key.starts_with(&prefix)) {
            let value = entry.read(|value| value.verbatim().map(Secret::from))?;
            let name = &entry.key[prefix.len()..].to_lowercase();
            match section.0.iter_mut().find(|(earlier, _)| same_name(earlier, name)) {
                Some((_, earlier)) => *earlier = value,
                None if entry.is_variable() => section.0.push((name.replace('_', "-"), value)),
                None => section.0.push((name.to_owned(), value)),
            }
        }
        Ok(section)
    }

    /// A worker's settings. An unknown key in the file is an error; an unknown variable is logged as a warning.
    pub fn config(self) -> Result<Config, Error> {
        self.apply()?.finish()
    }

    /// Only `brokers` and `[kafka]`. The file may lack `group` and `topics`, and hold other programs' sections.
    pub fn connection(mut self) -> Result<Connection, Error> {
        self.entries.retain(|entry| !keys::is_foreign(&entry.key));
        let connection = self.apply()?.connection();
        connection.validate()?;
        Ok(connection)
    }

    fn apply(&self) -> Result<Config, Error> {
        self.check_variables_differ()?;
        let mut config = Config::defaults();
        for entry in &self.entries {
            let Entry { key, place, .. } = entry;
            // In a file, an unknown property is left for `validate`, which knows what to advise.
            let property =
                key.strip_prefix("kafka.").filter(|name| !entry.is_variable() || properties::exists(name));
            if let Some(property) = property {
                let value = entry.read(|value| match value {
                    Value::Text(text) => Ok(text.clone()),
                    Value::List(items) => Ok(items.join(",")),
                })?;
                config.kafka.set(property, value);
            } else if let Some((tenant, limit)) = split_override(key) {
                entry.read(|value| config.tenants.set_override(tenant, limit, value.text()?))?;
            } else if let Some(set) = keys::find(key) {
                entry.read(|value| set(&mut config, value))?;
            } else if entry.is_variable() {
                // Kubernetes sets PAWL_PORT and the like for any service called "pawl".
                tracing::warn!("ignoring the variable {}, which is not a setting", one_line(place));
            } else {
                return Err(Error::config(format!(
                    "{place}: unknown setting `{key}`; {}",
                    keys::advice(key)
                )));
            }
        }
        Ok(config)
    }

    /// The environment has no order, so neither of two variables for one setting could be said to win.
    fn check_variables_differ(&self) -> Result<(), Error> {
        let mut seen = HashMap::new();
        for Entry { key, place, .. } in self.entries.iter().filter(|entry| entry.is_variable()) {
            if let Some(other) = seen.insert(identity(key), place).filter(|&other| other != place) {
                return Err(Error::config(format!(
                    "{other} and {place} set the same thing; unset one of them"
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.entries.iter().map(|entry| (&entry.key, &entry.place))).finish()
    }
}

/// A program's own section of the settings. Every value is text, and is treated as a secret.
#[derive(Clone, Debug, Default)]
pub struct Section(Vec<(String, Secret)>);

impl Section {
    /// The value of a key. Letter case is ignored, and a dash counts as an underscore.
    pub fn get(&self, name: &str) -> Option<&Secret> {
        self.iter().find(|(key, _)| same_name(key, name)).map(|(_, value)| value)
    }

    /// Every key, in lower case, with its value. A key that only the environment gives has dashes for
    /// underscores, so that `X_API_KEY` can name an HTTP header.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

#[derive(Clone)]
struct Entry {
    /// The section and the key, joined by dots, in lower case but for a tenant's name.
    key: String,
    /// The file and line, or the variable's name.
    place: String,
    given: Given,
}

#[derive(Clone)]
enum Given {
    InFile(Value),
    Variable(OsString),
    /// A `_FILE` variable: the path of a file that holds the value.
    PathVariable(OsString),
}

impl Entry {
    /// `key` is the variable's name without `PAWL_`.
    fn variable(name: &str, key: &str, value: OsString) -> Self {
        let property = |key: &str| key.to_lowercase().strip_prefix("kafka__").map(properties::from_variable);
        // A few of librdkafka's own names end in ".file".
        let is_property = property(key).is_some_and(|name| properties::exists(&name));
        let (key, given) = match key.rsplit_once('_') {
            Some((key, last)) if last.eq_ignore_ascii_case("file") && !is_property => {
                (key, Given::PathVariable(value))
            }
            _ => (key, Given::Variable(value)),
        };
        let key =
            property(key).map_or_else(|| fold_case(&key.replace("__", ".")), |name| format!("kafka.{name}"));
        Self { key, place: name.to_owned(), given }
    }

    fn is_variable(&self) -> bool {
        !matches!(self.given, Given::InFile(_))
    }

    /// Hands the value to `understand`, and adds to any error where the value came from.
    fn read<T>(&self, understand: impl FnOnce(&Value) -> Result<T, Error>) -> Result<T, Error> {
        self.value().and_then(|value| understand(&value)).map_err(|problem| {
            Error::config(format!("{}: bad value for `{}`: {problem}", self.place, self.key))
        })
    }

    fn value(&self) -> Result<Value, Error> {
        let text = match &self.given {
            Given::InFile(value) => return Ok(value.clone()),
            Given::Variable(text) => {
                text.to_str().ok_or_else(|| Error::config("it is not UTF-8"))?.to_owned()
            }
            Given::PathVariable(path) => file::read_text(Path::new(path)).map_err(|error| {
                // The secret itself is sometimes put where its path belongs.
                Error::config(error.to_string().replacen(&one_line(&path.to_string_lossy()), "its file", 1))
            })?,
        };
        // `echo` and files with Windows line ends leave these behind; no value ends in one on purpose.
        Ok(Value::Text(text.trim_end_matches(['\r', '\n']).to_owned()))
    }
}

/// The same for every spelling of one setting.
fn identity(key: &str) -> String {
    match (key.strip_prefix("kafka."), split_override(key)) {
        (Some(property), _) => format!("kafka.{}", properties::canonical(property)),
        (_, Some((tenant, limit))) => format!("{} of {tenant}", limit.replace('-', "_")),
        _ => key.replace('-', "_"),
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.replace('-', "_").eq_ignore_ascii_case(&b.replace('-', "_"))
}
