//! Everything that commands print or ask. Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result, bail};
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::exit::{StdoutClosed, usage};

/// Prints one line. Unlike `println!`, it does not panic when the reader has gone.
pub fn line(text: impl Display) -> Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

/// Writes bytes as they are.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints one line to standard error.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    _ = writeln!(io::stderr().lock(), "{text}");
}

/// Prints a value as one line of JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(to_json(value)?)
}

/// One line of JSON that cannot steer the terminal.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    // JSON itself escapes only the controls below the space. The others can occur only inside strings.
    Ok(replace_controls(&serde_json::to_string(value)?, |c| format!("\\u{:04x}", u32::from(c))))
}

/// JSON on one line, to go inside other JSON. Parsing it would round its long numbers.
pub fn inline_json(text: &str) -> Option<Box<RawValue>> {
    // These three cannot stand inside a string.
    RawValue::from_string(text.split(['\n', '\r', '\t']).map(str::trim_ascii).collect()).ok()
}

/// Prints aligned columns under a heading. The cells are escaped.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(heading);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// A cell that may have no value.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// `1 record`, `2 records`.
pub fn count<N: Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == N::from(1) { "" } else { "s" })
}

/// Makes text from Kafka or from a record safe to show: one line that cannot steer the terminal.
pub fn escape(text: &str) -> String {
    replace_controls(text, |c| c.escape_default().to_string())
}

/// Asks before something that cannot be undone, unless `--yes` was given. Any answer but yes is an error.
pub fn confirm(question: &str, already_agreed: bool) -> Result<()> {
    if already_agreed {
        return Ok(());
    }
    let question = escape(question);
    if !io::stdin().is_terminal() {
        return Err(usage(format!("{question} There is no terminal to ask on, so add --yes")));
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("nothing was changed");
    }
    Ok(())
}

fn replace_controls(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        // The ranges hold Unicode's line separators, and the marks that reverse the text after them.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe += &replacement(c);
        } else {
            safe.push(c);
        }
    }
    safe
}
