//! Splits input into lines, however it was saved.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};

/// Far above the 1 MiB that a broker admits by default, even in base64.
const MAX_LINE_BYTES: usize = 64 << 20;

/// Lines may end in LF, CRLF or CR. Blank lines and byte order marks are left out; all other bytes are kept.
/// Nothing is decoded, since a value need not be text.
pub struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    after_cr: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0, after_cr: false }
    }

    /// The next line that is not blank, with its number.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        while self.read_line()? {
            let is_utf16 = Encoding::for_bom(&self.line).is_some_and(|(encoding, _)| encoding != UTF_8);
            // On a later line, those bytes are the start of a binary value.
            ensure!(self.number > 1 || !is_utf16, "the input is UTF-16; save it as UTF-8");
            // Files that were joined have a mark at the start of each part.
            while let Some((encoding, mark_length)) = Encoding::for_bom(&self.line)
                && encoding == UTF_8
            {
                self.line.drain(..mark_length);
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some((self.number, &self.line)));
            }
        }
        Ok(None)
    }

    /// After a line that is only `{`, joins all up to the one that is only `}`.
    pub fn rest_of_object(&mut self) -> Result<Vec<u8>> {
        let mut object = b"{".to_vec();
        loop {
            let (_, line) =
                self.next()?.context("the object that begins here has no line with only `}` to end it")?;
            ensure!(
                object.len() + line.len() <= MAX_LINE_BYTES,
                "the object that begins here is longer than 64 MiB"
            );
            object.extend_from_slice(line);
            if line.trim_ascii_end() == b"}" {
                return Ok(object);
            }
            object.push(b' ');
        }
    }

    /// Never reads past the line's end, so that a line typed at a terminal is sent at once.
    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.number += 1;
        loop {
            let buffer = self.input.fill_buf().context("cannot read the input")?;
            if buffer.is_empty() {
                return Ok(!self.line.is_empty());
            }
            if self.after_cr && buffer[0] == b'\n' {
                self.after_cr = false;
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let taken = end.unwrap_or(buffer.len());
            ensure!(self.line.len() + taken <= MAX_LINE_BYTES, "line {} is longer than 64 MiB", self.number);
            self.line.extend_from_slice(&buffer[..taken]);
            self.after_cr = buffer.get(taken) == Some(&b'\r');
            self.input.consume(taken + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufReader};

    use super::*;

    #[test]
    fn a_line_end_split_between_two_reads_counts_once() {
        for capacity in 1..8 {
            let mut lines = Lines::new(BufReader::with_capacity(capacity, &b"a\r\n\r\nbb\rc\n\nd"[..]));
            for (number, line) in [(1, "a"), (3, "bb"), (4, "c"), (6, "d")] {
                assert_eq!(lines.next().unwrap(), Some((number, line.as_bytes())));
            }
            assert_eq!(lines.next().unwrap(), None);
        }
    }

    #[test]
    fn marks_of_joined_files_go_and_binary_values_stay() {
        let mut lines = Lines::new(&b"\xef\xbb\xbfa\n\xef\xbb\xbf\xef\xbb\xbfb\n\xff\xfec"[..]);
        for (number, line) in [(1, &b"a"[..]), (2, b"b"), (3, b"\xff\xfec")] {
            assert_eq!(lines.next().unwrap(), Some((number, line)));
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = Lines::new(BufReader::new(io::repeat(b'x'))).next().unwrap_err();
        assert_eq!(error.to_string(), "line 1 is longer than 64 MiB");
    }
}
