//! Reads settings files as editors really save them. No message here quotes a line, which may hold a secret.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::keys::{Value, fold_case};
use crate::Error;

const MAX_BYTES: u64 = 1 << 20;

/// One assignment in a file.
pub(super) struct Line {
    pub(super) number: usize,
    /// The section and the key, joined by dots, in lower case but for a tenant's name.
    pub(super) key: String,
    pub(super) value: Value,
}

/// The assignments of a TOML file, from top to bottom.
pub(super) fn read_settings(path: &Path, text: &str) -> Result<Vec<Line>, Error> {
    let document = Document { path, newlines: text.match_indices('\n').map(|(at, _)| at).collect() };
    let table = DeTable::parse(text).map_err(|error| {
        let line = document.line_at(error.span().map_or(0, |span| span.start));
        let hint = syntax_hint(text.lines().nth(line - 1).unwrap_or_default());
        document.error(line, &format!("this is not TOML: {}{hint}", error.message()))
    })?;
    let mut lines = Vec::new();
    document.flatten("", table.get_ref(), &mut lines)?;
    lines.sort_by_key(|line| line.number);
    Ok(lines)
}

/// A small text file, with no byte order mark and with Unix line ends.
pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    let cannot = |why: &str| Error::config(format!("cannot read {}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| cannot(&error.to_string()))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(cannot("it is larger than 1 MiB; is it the right file?"));
    }
    // A byte order mark overrides the encoding, so this also reads the UTF-16 that Windows PowerShell writes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(cannot("it is not UTF-8 text; save it as UTF-8"));
    }
    // A file that was converted twice has a second mark.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn syntax_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        "; the line holds an invisible character, so type it again"
    } else if line.contains('=') && !line.contains(['"', '\'']) {
        "; text, durations and sizes go in quotes"
    } else if line.contains('\\') {
        "; text with backslashes goes in single quotes"
    } else {
        ""
    }
}

struct Document<'a> {
    path: &'a Path,
    newlines: Vec<usize>,
}

impl Document<'_> {
    /// Quoted and unquoted dotted keys come out alike.
    fn flatten(&self, prefix: &str, table: &DeTable<'_>, lines: &mut Vec<Line>) -> Result<(), Error> {
        for (name, value) in table {
            let number = self.line_at(name.span().start);
            let key = format!("{prefix}{}", name.get_ref().trim());
            let value = match value.get_ref() {
                DeValue::Table(inner) => {
                    self.flatten(&format!("{key}."), inner, lines)?;
                    continue;
                }
                DeValue::Array(items) => items.iter().map(scalar).collect::<Option<_>>().map(Value::List),
                _ => scalar(value).map(Value::Text),
            };
            let value = value.ok_or_else(|| {
                self.error(number, &format!("`{key}` must be text, a number, true, false or a list of those"))
            })?;
            lines.push(Line { number, key: fold_case(&key), value });
        }
        Ok(())
    }

    fn line_at(&self, offset: usize) -> usize {
        self.newlines.partition_point(|&newline| newline < offset) + 1
    }

    fn error(&self, line: usize, problem: &str) -> Error {
        Error::config(format!("{}, line {line}: {problem}", self.path.display()))
    }
}

fn scalar(value: &Spanned<DeValue<'_>>) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            Some(i128::from_str_radix(number.as_str(), number.radix()).ok()?.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
