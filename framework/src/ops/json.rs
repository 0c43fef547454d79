//! Reads JSON from the other side: a request strictly and in bounded memory, and an answer of any release.

use std::io::Write;

use serde::Deserialize;

use super::{Change, Data, DeadLetter, Decoded, Entry, Found, Page, Request, Response, Scrubbing, Stats};
use crate::{Error, ErrorKind, Status};

/// serde holds every value of a request in memory before it looks at `op`, at up to 100 bytes for each. A record's
/// header is five values, so this is twice what a record with 100,000 headers needs.
const MAX_VALUES: usize = 1_000_000;
/// serde's complaint quotes what it could not read, however long that is.
const MAX_COMPLAINT_BYTES: usize = 500;

pub(super) fn read_request(json: &[u8]) -> Result<Request, Error> {
    if count_values(json) > MAX_VALUES {
        return Err(Error::config(format!(
            "the request has more than {MAX_VALUES} values; send less at once"
        )));
    }
    let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(json);
    if is_malformed {
        return Err(Error::config("the worker cannot read the request: it is not UTF-8"));
    }
    serde_json::from_str(&text).map_err(|error| {
        let mut buffer = [0; MAX_COMPLAINT_BYTES];
        let mut room = &mut buffer[..];
        // It fails once the buffer is full.
        _ = write!(room, "{error}");
        let written = MAX_COMPLAINT_BYTES - room.len();
        let complaint = String::from_utf8_lossy(&buffer[..written]);
        Error::config(format!("the worker cannot read the request: {complaint}"))
    })
}

/// Counts the marks that a value or a field's name follows.
fn count_values(json: &[u8]) -> usize {
    let (mut values, mut is_in_string) = (0, false);
    let mut rest = json;
    while let [byte, after @ ..] = rest {
        rest = after;
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => rest = rest.get(1..).unwrap_or_default(),
            b'[' | b'{' | b',' | b':' if !is_in_string => values += 1,
            _ => {}
        }
    }
    values
}

/// A [`Response`] as a struct, which unlike an enum can have fields of a later release beside its own.
#[derive(Deserialize)]
pub(super) struct Answer {
    status: Option<Box<Status>>,
    parked: Option<Box<Entry>>,
    entries: Option<Page<Entry>>,
    letters: Option<Page<DeadLetter>>,
    found: Option<Found>,
    stats: Option<Stats>,
    changes: Option<Page<Change>>,
    scrubbing: Option<Scrubbing>,
    decoded: Option<Decoded>,
    encoded: Option<Data>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    kind: Option<ErrorKind>,
    message: String,
}

impl TryFrom<Answer> for Response {
    type Error = &'static str;

    fn try_from(answer: Answer) -> Result<Self, &'static str> {
        let refusal =
            |Refusal { kind, message }| Self::Error { kind: kind.unwrap_or(ErrorKind::Internal), message };
        let candidates = [
            answer.error.map(refusal),
            answer.status.map(Self::Status),
            answer.parked.map(Self::Parked),
            answer.entries.map(Self::Entries),
            answer.letters.map(Self::Letters),
            answer.found.map(Self::Found),
            answer.stats.map(Self::Stats),
            answer.changes.map(Self::Changes),
            answer.scrubbing.map(Self::Scrubbing),
            answer.decoded.map(Self::Decoded),
            answer.encoded.map(Self::Encoded),
        ];
        candidates.into_iter().flatten().next().ok_or("it is no answer that this release of Pawl knows")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_inside_a_string_is_one_value() {
        assert_eq!(count_values(br#"{"a": [1, 2], "b": "{\"c\": [3, 4]}\\", "d": 5}"#), 8);
    }
}
