use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use super::entry::{Entry, Given, identity};
use super::keys::{self, PROPERTIES_FILE, Value};
use super::login::split_extension;
use super::tenants::split_override;
use super::{Config, Connection, RegistrySettings, Secret, client_file, file};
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
    /// Reads a TOML file of at most 1 MiB, or a Kafka client's properties file as if `kafka_properties` named it.
    pub fn file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = file::read_text(path)?;
        let lines = match file::read_settings(path, &text) {
            Err(_) if client_file::is_one(path, &text) => {
                let (key, place) = (PROPERTIES_FILE.into(), path.display().to_string());
                return Ok(Self {
                    entries: vec![Entry { key, place, given: Given::Properties(text.into()) }],
                });
            }
            lines => lines?,
        };
        let mut first_lines = HashMap::new();
        let mut entries = Vec::new();
        for file::Line { number, key, value } in lines {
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

    /// Takes out a list of your own, such as `database.replicas`, which [`take_section`](Self::take_section) would refuse. In a
    /// variable, commas part its items. It is empty if nothing gives it.
    pub fn take_list(&mut self, key: &str) -> Result<Vec<String>, Error> {
        self.check_variables_differ()?;
        let given: Vec<_> = self.entries.extract_if(.., |entry| same_name(&entry.key, key)).collect();
        given.last().map_or(Ok(Vec::new()), |entry| entry.read(|value| Ok(value.list())))
    }

    /// A worker's settings. An unknown key in the file is an error; an unknown variable is logged as a warning.
    pub fn config(self) -> Result<Config, Error> {
        self.apply()?.finish()
    }

    /// Only `brokers`, `[kafka]` and `[login]`. The file may lack `group` and `topics`, and hold other programs' sections.
    pub fn connection(mut self) -> Result<Connection, Error> {
        self.entries.retain(|entry| !keys::is_foreign(&entry.identity()));
        let connection = self.apply()?.connection();
        connection.validate()?;
        Ok(connection)
    }

    /// Only `[registry]`, or what `kafka_properties` says in its place.
    pub fn registry(mut self) -> Result<RegistrySettings, Error> {
        self.entries.retain(|entry| entry.key.starts_with("registry.") || entry.names_properties_file());
        self.entries.splice(..0, self.read_properties_file(|key| !key.starts_with("registry."))?);
        self.entries.retain(|entry| !entry.names_properties_file());
        let registry = self.apply()?.registry;
        registry.validate()?;
        Ok(registry)
    }

    /// The settings in the properties file, but for those that are given otherwise or are `unwanted`.
    fn read_properties_file(&self, unwanted: impl Fn(&str) -> bool) -> Result<Vec<Entry>, Error> {
        let Some(entry) = self.entries.iter().rfind(|entry| entry.names_properties_file()) else {
            return Ok(Vec::new());
        };
        let (name, text) = match &entry.given {
            Given::Properties(text) => (entry.place.clone(), text.clone()),
            _ => {
                let path = entry.path()?;
                (path.display().to_string(), file::read_text(&path)?.into())
            }
        };
        let given = HashSet::<String>::from_iter(self.entries.iter().map(Entry::identity));
        let is_settled = |key: &str| unwanted(key) || given.contains(&identity(key));
        let entry = |file::Line { number, key, value }| Entry {
            key,
            place: format!("{name}, line {number}"),
            given: Given::InFile(value),
        };
        Ok(client_file::translate(&name, text.expose(), &is_settled)?.into_iter().map(entry).collect())
    }

    fn apply(&self) -> Result<Config, Error> {
        self.check_variables_differ()?;
        let mut config = Config::defaults();
        let own = self.entries.iter().filter(|entry| !entry.names_properties_file());
        for entry in self.read_properties_file(|_| false)?.iter().chain(own) {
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
            } else if let Some(name) = split_extension(key) {
                entry.read(|value| config.login.add_extension(name, value.text()?))?;
            } else if entry.names_token_file() {
                config.login.token_file = Some(entry.path()?);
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
        config.tokens = config.login.tokens(&config.brokers)?;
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

fn same_name(a: &str, b: &str) -> bool {
    a.replace('-', "_").eq_ignore_ascii_case(&b.replace('-', "_"))
}
