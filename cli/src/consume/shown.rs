//! One record, as `pawl consume` prints it.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use pawl::registry::Registry;
use pawl::{Failure, Record};
use serde_json::{Map, Value, json};

use crate::output::escape;

pub struct Shown {
    record: Record,
    /// What the schema registry makes of the key and the value.
    key: Option<Value>,
    value: Option<Value>,
    /// Why it could not. The bytes are printed even so.
    error: Option<String>,
}

impl Shown {
    pub async fn of(record: Record, registry: Option<&Registry>) -> Self {
        let (mut key, mut value) = (Ok(None), Ok(None));
        if let Some(registry) = registry.filter(|_| Registry::is_key_framed(&record)) {
            key = registry.key(&record).await;
        }
        if let Some(registry) = registry.filter(|_| Registry::is_value_framed(&record)) {
            value = registry.value(&record).await;
        }
        let mut error = None;
        let [key, value] = [key, value]
            .map(|part| part.map_err(|it| error = Some(Failure::from(it).to_string())).ok().flatten());
        Self { record, key, value, error }
    }

    pub fn text(&self) -> String {
        let record = &self.record;
        let part = |decoded: &Option<Value>, bytes, none| {
            decoded.as_ref().map_or_else(|| text(bytes, none), Value::to_string)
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
    pub fn json(self) -> Map<String, Value> {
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
        for (name, value) in [
            ("decoded_key", self.key),
            ("decoded_value", self.value),
            ("decode_error", self.error.map(Into::into)),
        ] {
            fields.extend(value.map(|value| (name.into(), value)));
        }
        fields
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
