//! Why a value does not fit. It goes to logs and notifications, so it never quotes the data.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

/// So many of the innermost fields are named.
const MAX_PATH: usize = 8;

#[derive(Debug)]
pub(super) struct Mistake(Box<Details>);

#[derive(Debug)]
struct Details {
    what: String,
    /// From the inside out.
    fields: Vec<String>,
}

impl Mistake {
    #[cold]
    pub(super) fn new(what: impl Into<String>) -> Self {
        Self(Box::new(Details { what: what.into(), fields: Vec::new() }))
    }

    pub(super) fn in_field(mut self, name: &str) -> Self {
        if self.0.fields.len() < MAX_PATH {
            self.0.fields.push(name.into());
        }
        self
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { what, fields } = &*self.0;
        let path = Vec::from_iter(fields.iter().rev().map(String::as_str)).join(".");
        if path.is_empty() { f.write_str(what) } else { write!(f, "in `{path}`, {what}") }
    }
}

impl std::error::Error for Mistake {}

impl de::Error for Mistake {
    /// A type's own message may quote what it was given.
    fn custom<T: Display>(_: T) -> Self {
        Self::new("the Rust type refuses the value")
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Unit => "null",
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => "a whole number",
            Unexpected::Float(_) => "a fraction",
            Unexpected::Str(_) => "text",
            Unexpected::Seq => "an array",
            Unexpected::Map => "a record or a map",
            _ => "another type",
        };
        Self::new(format!("there is {found}, and the Rust type expects {expected}"))
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::new(format!("the value does not fit {expected}"))
    }

    fn invalid_length(_: usize, expected: &dyn Expected) -> Self {
        Self::new(format!("the length does not fit {expected}"))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::new(format!("the value is none of {}", expected.join(", ")))
    }

    fn unknown_field(_: &str, _: &'static [&'static str]) -> Self {
        Self::new("there is a field that the Rust type denies")
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("the field `{name}` is missing; make it an Option, or give it a default"))
    }
}
