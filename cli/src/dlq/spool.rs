//! A list that may be too long for memory, in a file that has no name and that only this process can read.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::marker::PhantomData;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

const TROUBLE: &str = "cannot use a temporary file; set TMPDIR to a directory with room";

pub struct Spool<T> {
    file: BufWriter<File>,
    end: u64,
    item: PhantomData<T>,
}

pub struct Reader<T> {
    file: BufReader<File>,
    position: u64,
    item: PhantomData<T>,
}

impl<T: Serialize> Spool<T> {
    pub fn new() -> Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile().context(TROUBLE)?), end: 0, item: PhantomData })
    }

    /// Returns the item's position.
    pub fn push(&mut self, item: &T) -> Result<u64> {
        let (line, position) = (serde_json::to_string(item)? + "\n", self.end);
        self.file.write_all(line.as_bytes()).context(TROUBLE)?;
        self.end += line.len() as u64;
        Ok(position)
    }

    /// In bytes.
    pub fn len(&self) -> u64 {
        self.end
    }

    pub fn read(self) -> Result<Reader<T>> {
        let mut file = self.file.into_inner().context(TROUBLE)?;
        file.rewind().context(TROUBLE)?;
        Ok(Reader { file: BufReader::new(file), position: 0, item: PhantomData })
    }
}

impl<T: DeserializeOwned> Reader<T> {
    pub fn at(&mut self, position: u64) -> Result<T> {
        self.file.seek_relative(position as i64 - self.position as i64).context(TROUBLE)?;
        self.position = position;
        self.read()?.context(TROUBLE)
    }

    /// The next few items.
    pub fn some(&mut self, most: usize) -> Result<Vec<T>> {
        self.take(most).collect()
    }

    fn read(&mut self) -> Result<Option<T>> {
        let mut line = Vec::new();
        self.position += self.file.read_until(b'\n', &mut line).context(TROUBLE)? as u64;
        Ok((!line.is_empty()).then(|| serde_json::from_slice(&line)).transpose()?)
    }
}

impl<T: DeserializeOwned> Iterator for Reader<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
