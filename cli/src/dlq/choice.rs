//! The options that choose dead letters.

use std::ffi::OsString;
use std::time::SystemTime;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::Timestamp;
use pawl::RecordId;
use pawl::ops::{Data, EntryState, Filter};

use crate::exit::usage;
use crate::time::parse_time;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Which dead letters")]
pub(super) struct Choice {
    /// Only these, as `list` prints them
    #[arg(value_name = "ID")]
    ids: Vec<RecordId>,
    /// Only those of this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only those of this partition
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Only those with this key
    #[arg(long)]
    key: Option<OsString>,
    /// Only those whose key starts with this
    #[arg(long, value_name = "PREFIX")]
    key_prefix: Option<OsString>,
    /// How --key and --key-prefix are written
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "text")]
    key_format: KeyFormat,
    /// Only those whose last header of this name has this value; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(parse_header))]
    header: Vec<(String, Data)>,
    /// Only those of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only those in this state. Deferred records are no dead letters, and are left out unless it names them
    #[arg(long, ignore_case = true)]
    state: Option<State>,
    /// Only those with a later record of the same key held behind them
    #[arg(long)]
    superseded: bool,
    /// Only those whose last error, or its kind as `stats` prints it, holds this text
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Only those parked since then, such as 2h or 2026-03-01T09:30Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Only those parked before then
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
    /// Every one: needed to show, replay, discard or erase with no id or filter
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum State {
    Waiting,
    Held,
    Exhausted,
    Deferred,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum KeyFormat {
    Text,
    Hex,
    Base64,
}

impl Choice {
    pub(super) fn filter(&self) -> Result<Filter> {
        let time = |time: Option<SystemTime>| {
            time.map(Timestamp::try_from).transpose().map_err(|_| usage("that time is too long ago"))
        };
        let key = |key: &Option<OsString>| key.as_ref().map(|key| self.key_format.decode(key)).transpose();
        let mut filter = Filter::ids(self.ids.iter().cloned());
        filter.topic = self.topic.clone();
        filter.partition = self.partition;
        filter.key = key(&self.key)?;
        filter.key_prefix = key(&self.key_prefix)?;
        filter.headers = self.header.iter().cloned().collect();
        if filter.headers.len() < self.header.len() {
            return Err(usage(
                "--header names one header twice, and a record must meet every condition; give it once",
            ));
        }
        filter.state = self.state.map(|state| match state {
            State::Waiting => EntryState::Waiting,
            State::Held => EntryState::Held,
            State::Exhausted => EntryState::Exhausted,
            State::Deferred => EntryState::Deferred,
        });
        filter.tenant = self.tenant.clone();
        filter.superseded = self.superseded;
        filter.error = self.error.clone();
        filter.since = time(self.since)?;
        filter.until = time(self.until)?;
        filter.all = self.all;
        Ok(filter)
    }
}

impl KeyFormat {
    fn decode(self, key: &OsString) -> Result<Data> {
        let text = key.as_encoded_bytes();
        match self {
            Self::Text => Ok(text.into()),
            Self::Hex => hex::decode(text).map(Data).map_err(|_| {
                usage("the key is not hexadecimal; give two digits for each byte, as in 00ff1a")
            }),
            Self::Base64 => BASE64_STANDARD
                .decode(text)
                .map(Data)
                .map_err(|_| usage("the key is not Base64; give it as `list --json` prints it")),
        }
    }
}

fn parse_header(text: OsString) -> Result<(String, Data), &'static str> {
    let mut parts = text.as_encoded_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts.next().and_then(|name| str::from_utf8(name).ok()).filter(|name| !name.is_empty());
    let header = name.zip(parts.next()).map(|(name, value)| (name.into(), value.into()));
    header.ok_or("give a header as NAME=VALUE, as in tenant=acme")
}
