//! The value that `pawl dlq replay` gives a dead letter in place of its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pawl::ops::{Correction, Data, DeadLetter, Filter, MAX_REQUEST_BYTES, Query};

use super::merge::Merged;
use crate::exit::usage;
use crate::schemas;
use crate::target::Fleet;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Replay one id with this value; the original is kept
    #[arg(long, value_name = "TEXT", group = "correction")]
    value: Option<OsString>,
    /// Replay one id with the bytes of this file as its value; - is standard input
    #[arg(long, value_name = "FILE", group = "correction")]
    value_file: Option<PathBuf>,
    /// Replay one id with no value
    #[arg(long, group = "correction")]
    tombstone: bool,
    /// Take that value as JSON, and write it in the record's schema, by the schema registry
    #[arg(long, requires = "correction", conflicts_with = "tombstone")]
    from_json: bool,
    #[command(flatten)]
    schemas: schemas::Args,
}

impl Args {
    pub(super) async fn read(&self, fleet: &Fleet, filter: &Filter) -> Result<Option<Correction>> {
        let value = match (&self.value, &self.value_file) {
            (Some(text), _) => text.as_encoded_bytes().into(),
            (_, Some(path)) => read_value(path)?,
            _ => return Ok(self.tombstone.then_some(Correction { value: None })),
        };
        let value = if self.from_json { self.encode(fleet, filter, &value).await? } else { Data(value) };
        Ok(Some(Correction { value: Some(value) }))
    }

    async fn encode(&self, fleet: &Fleet, filter: &Filter, json: &[u8]) -> Result<Data> {
        if filter.ids.len() != 1 {
            return Err(usage("a corrected value is for one record; give exactly one id"));
        }
        let (json, _, is_malformed) = encoding_rs::UTF_8.decode(json);
        if is_malformed {
            return Err(usage("the correction is not UTF-8 text; save it as UTF-8"));
        }
        let found = Merged::<DeadLetter>::new(fleet, &Query::new(filter.clone())).next().await?;
        let (member, letter) = found.context("no dead letters match")?;
        self.schemas.open()?.encode(member, &letter, json.into()).await
    }
}

fn read_value(path: &Path) -> Result<Vec<u8>> {
    /// In base64 it must still fit a request.
    const LIMIT: usize = MAX_REQUEST_BYTES / 2;
    let mut value = Vec::new();
    let mut read = |input: &mut dyn Read| input.take(LIMIT as u64 + 1).read_to_end(&mut value);
    if path == Path::new("-") {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut it| read(&mut it))
    }
    .map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
    if value.len() > LIMIT {
        return Err(usage(format!("a corrected value can have at most {} MiB", LIMIT >> 20)));
    }
    Ok(value)
}
