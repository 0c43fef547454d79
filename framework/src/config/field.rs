//! The part of a record that a setting names.

use std::borrow::Cow;
use std::collections::HashMap;
use std::str::FromStr;

use serde_json::value::RawValue;

use crate::model::decode_json;
use crate::{Error, Record};

/// Each step of a pointer reads the value again.
const MAX_POINTER_STEPS: usize = 32;

/// A part of a record, as `tenants.from` and `lane_from` name it.
///
/// ```
/// use pawl::config::Field;
///
/// assert_eq!("header:tenant".parse::<Field>()?, Field::Header("tenant".into()));
/// # Ok::<(), pawl::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// `header:NAME`: the value of the last header of this name.
    Header(String),
    /// `key`
    Key,
    /// `key-prefix:SEPARATOR`: the key up to the first separator, or all of a key that has none.
    KeyPrefix(String),
    /// `topic`
    Topic,
    /// `json:POINTER`: the string, number or boolean at a JSON pointer into the value, such as `/customer/id`.
    Json(String),
}

impl Field {
    /// `None` if the record lacks it.
    pub(crate) fn of<'a>(&self, record: &'a Record) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Header(name) => record.header(name).map(Cow::from),
            Self::Key => record.key().map(Cow::from),
            Self::KeyPrefix(separator) => {
                let key = record.key()?;
                let end = (0..key.len()).find(|&at| key[at..].starts_with(separator.as_bytes()));
                Some(key[..end.unwrap_or(key.len())].into())
            }
            Self::Topic => Some(record.topic().as_bytes().into()),
            Self::Json(pointer) => scalar_at(pointer, record.value()?),
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let mistake = match self {
            Self::Header(name) if name.is_empty() => "name the header, as in \"header:tenant\"",
            Self::KeyPrefix(separator) if separator.is_empty() => {
                "give the text that ends the prefix, as in \"key-prefix:/\""
            }
            Self::Json(pointer) if !pointer.starts_with('/') => {
                "a JSON pointer has a slash before each name, as in \"json:/customer/id\""
            }
            Self::Json(pointer) if pointer.matches('/').count() > MAX_POINTER_STEPS => {
                "a JSON pointer may have at most 32 steps"
            }
            _ => return Ok(()),
        };
        Err(Error::config(mistake))
    }
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (kind, detail) = text.split_once(':').unwrap_or((text, ""));
        let field = match (kind.trim().to_lowercase().replace('_', "-").as_str(), detail) {
            ("header", name) => Self::Header(name.trim().into()),
            ("key", "") => Self::Key,
            ("key-prefix", separator) => Self::KeyPrefix(separator.into()),
            ("topic", "") => Self::Topic,
            ("json", pointer) => Self::Json(pointer.trim().into()),
            _ => {
                return Err(Error::config(
                    "expected \"header:NAME\", \"key\", \"key-prefix:SEPARATOR\", \"topic\" or \"json:/POINTER\"",
                ));
            }
        };
        field.check().map(|()| field)
    }
}

/// This runs for each record on the polling thread, so it builds nothing of what it passes over.
fn scalar_at<'a>(pointer: &str, mut json: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    for step in pointer.split('/').skip(1) {
        let inner = match decode_json::<HashMap<String, &RawValue>>(json) {
            Ok(object) => *object.get(&step.replace("~1", "/").replace("~0", "~"))?,
            Err(_) => *decode_json::<Vec<&RawValue>>(json).ok()?.get(step.parse::<usize>().ok()?)?,
        };
        json = inner.get().as_bytes();
    }
    match json.first()? {
        b'"' => Some(decode_json::<String>(json).ok()?.into_bytes().into()),
        b'{' | b'[' | b'n' => None,
        _ => Some(json.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(field: &str, record: &Record) -> Option<String> {
        field.parse::<Field>().unwrap().of(record).map(|bytes| String::from_utf8(bytes.into()).unwrap())
    }

    #[test]
    fn each_kind_finds_its_part() {
        let value = "\u{feff}{\"a/b\": [1, {\"id\": \"Z\\u00fcrich\"}], \"n\": 17, \"none\": null}";
        let record = Record::builder("orders").key("acme::7").header("Tenant", "x").value(value).build();
        for (field, part) in [
            ("Header: Tenant", Some("x")),
            ("header:tenant", None),
            ("key", Some("acme::7")),
            ("key-prefix:::", Some("acme")),
            ("key_prefix:/", Some("acme::7")),
            ("topic", Some("orders")),
            ("json:/a~1b/1/id", Some("Zürich")),
            ("json:/n", Some("17")),
            ("json:/none", None),
            ("json:/a~1b", None),
            ("json:/n/deeper", None),
        ] {
            assert_eq!(read(field, &record).as_deref(), part, "{field}");
        }
    }

    #[test]
    fn a_value_that_is_not_json_or_nests_without_end_has_no_part() {
        for value in [&b"\xff\xfe"[..], b"", b"{\"id\": ", &[b'['; 1 << 20]] {
            assert_eq!(read("json:/id", &Record::builder("orders").value(value).build()), None);
        }
        assert_eq!(read("json:/id", &Record::builder("orders").build()), None);
    }

    #[test]
    fn a_slip_is_refused_with_an_example() {
        for (field, mend) in
            [("tenant", "header:NAME"), ("header:", "header:tenant"), ("json:a.b", "json:/customer/id")]
        {
            assert!(field.parse::<Field>().unwrap_err().to_string().contains(mend), "{field}");
        }
    }
}
