//! One setting as a file or a variable gives it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::keys::{PROPERTIES_FILE, Value, fold_case};
use super::tenants::split_override;
use super::{Secret, file};
use crate::model::one_line;
use crate::{Error, properties};

#[derive(Clone)]
pub(super) struct Entry {
    /// The section and the key, joined by dots, in lower case but for a tenant's name.
    pub(super) key: String,
    /// The file and line, or the variable's name.
    pub(super) place: String,
    pub(super) given: Given,
}

#[derive(Clone)]
pub(super) enum Given {
    InFile(Value),
    Variable(OsString),
    /// A `_FILE` variable: the path of a file that holds the value.
    PathVariable(OsString),
    /// The text of a properties file that stands in place of a TOML one.
    Properties(Secret),
}

impl Entry {
    /// `key` is the variable's name without `PAWL_`.
    pub(super) fn variable(name: &str, key: &str, value: OsString) -> Self {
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

    pub(super) fn is_variable(&self) -> bool {
        matches!(self.given, Given::Variable(_) | Given::PathVariable(_))
    }

    pub(super) fn names_properties_file(&self) -> bool {
        identity(&self.key) == PROPERTIES_FILE
    }

    /// `PAWL_LOGIN__TOKEN_FILE` looks like the `_FILE` form of a setting `login.token`.
    pub(super) fn names_token_file(&self) -> bool {
        self.key == "login.token" && matches!(self.given, Given::PathVariable(_))
    }

    pub(super) fn identity(&self) -> String {
        identity(if self.names_token_file() { "login.token_file" } else { &self.key })
    }

    /// The value of a setting that is itself a path.
    pub(super) fn path(&self) -> Result<PathBuf, Error> {
        match &self.given {
            Given::PathVariable(path) => Ok(path.into()),
            _ => self.read(|value| value.text().map(Into::into)),
        }
    }

    /// Hands the value to `understand`, and adds to any error where the value came from.
    pub(super) fn read<T>(&self, understand: impl FnOnce(&Value) -> Result<T, Error>) -> Result<T, Error> {
        self.value().and_then(|value| understand(&value)).map_err(|problem| {
            Error::config(format!("{}: bad value for `{}`: {problem}", self.place, self.key))
        })
    }

    fn value(&self) -> Result<Value, Error> {
        let text = match &self.given {
            Given::InFile(value) => return Ok(value.clone()),
            Given::Properties(text) => text.expose().to_owned(),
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
pub(super) fn identity(key: &str) -> String {
    match (key.strip_prefix("kafka."), split_override(key)) {
        (Some(property), _) => format!("kafka.{}", properties::canonical(property)),
        (_, Some((tenant, limit))) => format!("{} of {tenant}", limit.replace('-', "_")),
        _ => key.replace('-', "_"),
    }
}
