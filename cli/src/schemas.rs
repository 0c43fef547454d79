//! The schema registry through which a command shows and corrects dead letters: its own, or else the worker's.

use std::path::PathBuf;

use anyhow::Result;
use pawl::config::Sources;
use pawl::ops::{Data, DeadLetter, Decoded};
use pawl::registry::Registry;

use crate::target::Member;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Settings or client properties that name a schema registry [default: the PAWL_ variables, or the worker's]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub struct Schemas(Option<Registry>);

impl Args {
    pub fn open(&self) -> Result<Schemas> {
        let settings =
            self.config.as_ref().map(Sources::file).transpose()?.unwrap_or_default().with_env().registry()?;
        let is_wanted = settings.url.is_some() || self.config.is_some();
        Ok(Schemas(is_wanted.then(|| Registry::new(&settings)).transpose()?))
    }
}

impl Schemas {
    pub async fn decode(&self, member: &Member, letter: &DeadLetter) -> Decoded {
        let record = letter.original();
        let is_corrected = letter.correction.is_some();
        match &self.0 {
            Some(registry) => registry.decode_letter(letter).await,
            // A worker of an earlier release refuses, and the bytes are then shown as they are.
            None if is_corrected
                || Registry::is_value_framed(&record)
                || Registry::is_key_framed(&record) =>
            {
                member.client.decode(letter.entry.id.clone()).await.unwrap_or_default()
            }
            None => Decoded::default(),
        }
    }

    pub async fn encode(&self, member: &Member, letter: &DeadLetter, json: String) -> Result<Data> {
        Ok(match &self.0 {
            Some(registry) => registry.encode_correction(letter, &json).await?,
            None => member.client.encode(letter.entry.id.clone(), json).await?,
        })
    }
}
