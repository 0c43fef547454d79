//! `pawl dlq show`

use std::fmt::Display;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use pawl::ops::{Data, DeadLetter, Decoded, Entry, Filter, Query};
use serde::Serialize;
use serde_json::value::RawValue;

use super::Manner;
use super::merge::Merged;
use crate::exit::usage;
use crate::output::{self, escape};
use crate::schemas;
use crate::target::{Fleet, Member};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show the value in hexadecimal, as is done anyway for one that is not UTF-8
    #[arg(long, conflicts_with = "json")]
    hex: bool,
    /// Write only the original value of one id, byte for byte, to a file or a pipe
    #[arg(long, conflicts_with_all = ["json", "hex"])]
    raw: bool,
    #[command(flatten)]
    schemas: schemas::Args,
}

/// A dead letter as JSON, with what a schema registry makes of it.
#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    letter: &'a DeadLetter,
    #[serde(skip_serializing_if = "Option::is_none")]
    decoded: Option<DecodedJson<'a>>,
}

#[derive(Serialize)]
struct DecodedJson<'a> {
    key: Option<Box<RawValue>>,
    value: Option<Box<RawValue>>,
    correction: Option<Box<RawValue>>,
    error: Option<&'a str>,
}

pub(super) async fn run(fleet: &Fleet, filter: Filter, args: Args, manner: Manner) -> Result<()> {
    if args.raw && (filter.ids.len() != 1 || io::stdout().is_terminal()) {
        return Err(usage(
            "--raw writes the bytes of one record; give one id, and send the output to a file",
        ));
    }
    let (mut letters, mut shown) = (Merged::<DeadLetter>::new(fleet, &Query::new(filter)), 0);
    let schemas = args.schemas.open()?;
    while let Some((member, letter)) = letters.next().await? {
        if args.raw {
            return output::bytes(&letter.value.unwrap_or_default().0);
        }
        let decoded = if args.hex { Decoded::default() } else { schemas.decode(member, &letter).await };
        if manner.json {
            output::json(&member.sign(Shown { letter: &letter, decoded: as_json(&decoded) }))?;
        } else {
            if shown > 0 {
                output::line("")?;
            }
            print(member, &letter, &decoded, args.hex)?;
        }
        shown += 1;
    }
    ensure!(shown > 0, "no dead letters match");
    Ok(())
}

pub(super) fn state(entry: &Entry) -> String {
    if entry.running { "running".into() } else { entry.state.to_string() }
}

/// Bytes that are not UTF-8 read `\xff`. Control characters are left for the output to escape.
pub(super) fn text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn as_json(decoded: &Decoded) -> Option<DecodedJson<'_>> {
    let [key, value, correction] =
        [&decoded.key, &decoded.value, &decoded.correction].map(|text| output::inline_json(text.as_deref()?));
    (*decoded != Decoded::default()).then_some(DecodedJson {
        key,
        value,
        correction,
        error: decoded.error.as_deref(),
    })
}

fn print(member: &Member, letter: &DeadLetter, decoded: &Decoded, hex: bool) -> Result<()> {
    let entry = &letter.entry;
    let or_null = |data: &Option<Data>| data.as_ref().map_or_else(|| "(null)".into(), |data| text(&data.0));
    field("Id", Some(&entry.id))?;
    field("Worker", member.url.as_ref())?;
    field("Tenant", entry.tenant.as_ref())?;
    field("State", Some(state(entry)))?;
    field("Behind", entry.behind.as_ref())?;
    field("Due", entry.due_at)?;
    field("Attempts", Some(format!("{}, of which {} from the store", entry.attempts, entry.replays)))?;
    field("Produced", Timestamp::from_millisecond(letter.timestamp).ok().filter(|_| letter.timestamp >= 0))?;
    field("Parked", Some(entry.parked_at))?;
    field("Failed", entry.failed_at)?;
    field("First error", Some(&letter.first_error).filter(|&first| *first != entry.error))?;
    field("Error", entry.failed_at.map(|_| &entry.error))?;
    field("Published", entry.published_at)?;
    match &decoded.key {
        Some(json) => value("Key", Some(&json.as_str().into()), false)?,
        None => field("Key", Some(or_null(&entry.key)))?,
    }
    for header in &letter.headers {
        field("Header", Some(format!("{}: {}", text(&header.name.0), or_null(&header.value))))?;
    }
    field("Not decoded", decoded.error.as_ref())?;
    let or_bytes = |json: &Option<String>, bytes: &Option<Data>| {
        json.as_deref().map(Data::from).or_else(|| bytes.clone())
    };
    value("Value", or_bytes(&decoded.value, &letter.value).as_ref(), hex)?;
    let Some(correction) = &letter.correction else { return Ok(()) };
    value("Corrected", or_bytes(&decoded.correction, &correction.value).as_ref(), hex)
}

fn field(name: &str, value: Option<impl Display>) -> Result<()> {
    value.map_or(Ok(()), |value| output::line(format_args!("{name:<13}{}", escape(&value.to_string()))))
}

/// Every line is indented, so that no value can pass for another field.
fn value(name: &str, value: Option<&Data>, hex: bool) -> Result<()> {
    let lines: Vec<String> = match value.map(|value| (&value.0, str::from_utf8(&value.0))) {
        None => vec!["(tombstone)".into()],
        Some((_, Ok(""))) => vec!["(empty)".into()],
        Some((_, Ok(text))) if !hex => text.split('\n').map(Into::into).collect(),
        Some((bytes, _)) => {
            bytes.chunks(16).enumerate().map(|(row, bytes)| hex_row(16 * row, bytes)).collect()
        }
    };
    lines.iter().enumerate().try_for_each(|(row, line)| field(if row == 0 { name } else { "" }, Some(line)))
}

fn hex_row(offset: usize, bytes: &[u8]) -> String {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
    let letter = |&byte: &u8| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' };
    format!("{offset:08x}  {digits:<48} |{}|", bytes.iter().map(letter).collect::<String>())
}
