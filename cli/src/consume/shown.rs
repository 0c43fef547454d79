//! One record, as `pawl consume` prints it.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use pawl::registry::Registry;
use pawl::{Failure, Record};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::output::{escape, inline_json};

pub struct Shown {
    record: Record,
    /// What the schema registry makes of the key and the value.
    key: Option<Box<RawValue>>,
    value: Option<Box<RawValue>>,
    /// Why it could not. The bytes are printed even so.
    error: Option<String>,
}

#[derive(Serialize)]
struct Json {
    #[serde(flatten)]
    fields: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decoded_key: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decoded_value: Option<Box<RawValue>>,
}

impl Shown {
    pub async fn of(record: Record, registry: Option<&Registry>) -> Self {
        let (mut key, mut value) = (Ok(None), Ok(None));
        if let Some(registry) = registry.filter(|_| Registry::is_key_framed(&record)) {
            key = registry.key_as_json(&record).await;
        }
        if let Some(registry) = registry.filter(|_| Registry::is_value_framed(&record)) {
            value = registry.value_as_json(&record).await;
        }
        let mut error = None;
        let [key, value] = [key, value]
            .map(|part| inline_json(&part.map_err(|it| error = Some(Failure::from(it).to_string())).ok()??));
        Self { record, key, value, error }
    }

    pub fn text(&self) -> String {
        let record = &self.record;
        let part = |decoded: &Option<Box<RawValue>>, bytes, none| {
            decoded.as_ref().map_or_else(|| text(bytes, none), ToString::to_string)
        };
        let mut parts = vec![
            format!("{}:{}:{}", record.topic(), record.partition(), record.offset()),
            self.time().map_or("-".into(), |time| format!("{time:.3}")),
            part(&self.key, record.key(), "-"),
            part(&self.value, record.value(), "(a tombstone)"),
        ];
        let headers = record.headers();
        parts.extend(
            headers.map(|it| format!("[{}: {}]", text(Some(it.name()), ""), text(it.value(), "null"))),
        );
        parts.extend(self.error.iter().map(|error| format!("(not decoded: {error})")));
        escape(&parts.join("  "))
    }

    /// It keeps every byte, so that `pawl produce --json` makes the same record of it.
    pub fn json(self) -> impl Serialize {
        let record = &self.record;
        let mut fields = Map::new();
        let mut put = |name: &str, value: Value| fields.insert(name.into(), value);
        put("topic", record.topic().into());
        put("partition", record.partition().into());
        put("offset", record.offset().into());
        put("timestamp", json!(self.time()));
        for (name, bytes) in [("key", record.key()), ("value", record.value())] {
            match bytes.map(str::from_utf8).transpose() {
                Ok(text) => put(name, text.into()),
                Err(_) => put(&format!("{name}_base64"), bytes.map(base64).into()),
            };
        }
        let is_text =
            record.headers().all(|header| str::from_utf8(header.value().unwrap_or_default()).is_ok());
        let written =
            |bytes: &[u8]| if is_text { String::from_utf8_lossy(bytes).into() } else { base64(bytes) };
        let pairs =
            record.headers().map(|it| json!([String::from_utf8_lossy(it.name()), it.value().map(written)]));
        put(if is_text { "headers" } else { "headers_base64" }, pairs.collect());
        fields.extend(self.error.map(|error| ("decode_error".into(), error.into())));
        Json { fields, decoded_key: self.key, decoded_value: self.value }
    }

    fn time(&self) -> Option<Timestamp> {
        self.record.timestamp()?.try_into().ok()
    }
}

fn text(bytes: Option<&[u8]>, none: &str) -> String {
    let Some(bytes) = bytes else { return none.into() };
    str::from_utf8(bytes).map_or_else(|_| format!("base64 {}", base64(bytes)), Into::into)
}

fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}
