//! One record of `pawl produce --json`: written by hand, or dumped by `pawl consume --json`, `kcat -J` or rpk.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use pawl::Message;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::existing_partition;

/// What a dump says of where a record was, or adds for its reader.
const PASSED_OVER: [&str; 9] = [
    "topic",
    "offset",
    "tstype",
    "broker",
    "decoded_key",
    "decoded_value",
    "decode_error",
    "key_schema_id",
    "value_schema_id",
];

/// Sets on `message` what the line says. Without a number of `partitions`, the line's own partition is passed over.
pub fn fill(mut message: Message, line: &[u8], partitions: Option<usize>) -> Result<Message> {
    let line = str::from_utf8(line).map_err(|_| {
        anyhow!("it is not UTF-8; save the file as UTF-8, and dump binary records with `pawl consume --json`")
    })?;
    let Fields(fields) = serde_json::from_str(line).map_err(|error| match error.is_data() {
        true => anyhow!(r#"expected an object such as {{"key": "k", "value": "v"}}"#),
        false => anyhow!("invalid JSON at column {}; write one whole object on each line", error.column()),
    })?;
    let has = |wanted: &str| fields.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted));
    let is_dump = has("topic") && has("partition") && has("offset");

    let mut given = Vec::new();
    for (name, json) in fields {
        let name = name.to_lowercase();
        let name = match name.as_str() {
            name if is_dump && PASSED_OVER.contains(&name) => continue,
            "payload" if is_dump => "value",
            "ts" if is_dump => "timestamp",
            name => name,
        };
        let part = name.trim_end_matches("_base64").to_owned();
        ensure!(!given.contains(&part), "it gives `{part}` twice");
        given.push(part);
        message =
            set(message, name, json, partitions, is_dump).with_context(|| format!("field `{name:.80}`"))?;
    }
    // A tombstone deletes its key from a compacted topic, so it must be asked for. rpk does that by leaving the value out.
    ensure!(
        is_dump || given.iter().any(|part| part == "value"),
        r#"it has no `value`; for a tombstone, write "value": null"#
    );
    Ok(message)
}

fn set(
    message: Message,
    name: &str,
    json: &RawValue,
    partitions: Option<usize>,
    is_dump: bool,
) -> Result<Message> {
    Ok(match name {
        "key" | "key_base64" | "value" | "value_base64" | "headers" | "headers_base64" | "partition"
        | "timestamp"
            if is_null(json) =>
        {
            message
        }
        "key" => message.key(text(json)?),
        "key_base64" => message.key(base64(json)?),
        "value" => message.value(text(json)?),
        "value_base64" => message.value(base64(json)?),
        "headers" => with_headers(message, json, |value| Ok(text(value)?.into()))?,
        "headers_base64" => with_headers(message, json, base64)?,
        "partition" => {
            let Some(partitions) = partitions else { return Ok(message) };
            let partition = text(json)?.parse().map_err(|_| anyhow!("expected a whole number, from 0"))?;
            let existing = existing_partition(partition, partitions);
            message
                .partition(existing.map_err(|error| anyhow!("{error}; --repartition lets the keys choose"))?)
        }
        // Below 1, the record had no time.
        "timestamp" if is_dump && let Some(millis) = dumped_millis(json) => match millis {
            1.. => message.timestamp(UNIX_EPOCH + Duration::from_millis(millis.cast_unsigned())),
            _ => message,
        },
        "timestamp" => message.timestamp(timestamp(&text(json)?)?),
        "value_size" => bail!("this dump has no values; make it without --meta-only"),
        _ => bail!(
            "expected key, value, key_base64, value_base64, headers, partition or timestamp; to send each line as \
             it is, leave out --json"
        ),
    })
}

fn with_headers(
    mut message: Message,
    json: &RawValue,
    read: fn(&RawValue) -> Result<Vec<u8>>,
) -> Result<Message> {
    for (name, value) in headers(json).context(r#"expected {"name": "value"} or [["name", "value"]]"#)? {
        message = if is_null(value) { message.null_header(name) } else { message.header(name, read(value)?) };
    }
    Ok(message)
}

fn is_null(json: &RawValue) -> bool {
    json.get() == "null"
}

/// A string's contents. Any other JSON stays exactly as it was written, so that no number is rounded.
fn text(json: &RawValue) -> Result<String> {
    match json.get().starts_with('"') {
        true => {
            serde_json::from_str(json.get()).map_err(|_| anyhow!("a \\u escape in it is not a character"))
        }
        false => Ok(json.get().to_owned()),
    }
}

fn base64(json: &RawValue) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text(json)?).map_err(|_| anyhow!("expected standard base64, with its padding"))
}

fn headers(json: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    #[derive(serde::Deserialize)]
    struct Pair<'a> {
        key: String,
        #[serde(borrow)]
        value: &'a RawValue,
    }
    let object = || serde_json::from_str(json.get()).ok().map(|Fields(headers)| headers);
    // serde reads a struct from a list as well as from an object, as rpk writes it.
    let pairs = || {
        Some(
            serde_json::from_str::<Vec<Pair>>(json.get())
                .ok()?
                .into_iter()
                .map(|it| (it.key, it.value))
                .collect(),
        )
    };
    // kcat writes names and values in turn.
    let in_turn = || {
        let all: Vec<&RawValue> = serde_json::from_str(json.get()).ok()?;
        all.chunks(2).map(|pair| Some((serde_json::from_str(pair[0].get()).ok()?, *pair.get(1)?))).collect()
    };
    object().or_else(pairs).or_else(in_turn)
}

/// A dump's number is Kafka's own, so its unit is in no doubt.
fn dumped_millis(json: &RawValue) -> Option<i64> {
    json.get().parse().ok().or_else(|| Some(text(json).ok()?.parse::<Timestamp>().ok()?.as_millisecond()))
}

fn timestamp(text: &str) -> Result<SystemTime> {
    // In milliseconds these are the years 1973 to 5138. Outside them, the number is in another unit.
    let time = match text.parse() {
        Ok(millis @ 100_000_000_000..100_000_000_000_000) => Some(UNIX_EPOCH + Duration::from_millis(millis)),
        Ok(_) => None,
        Err(_) => {
            text.parse::<Timestamp>().ok().filter(|time| time.as_millisecond() > 0).map(SystemTime::from)
        }
    };
    time.context("expected milliseconds since 1970, or a time with its zone such as 2026-03-01T09:30:00Z")
}

/// An object's fields in their order, repeats included.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
