//! The settings of a topic, under Apache Kafka's names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::Kind::{Boolean, Choice, Choices, Int, Long, Ratio};
use crate::ErrorCode;
use crate::error::{Error, Result};

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";

/// Each setting's name, default and kind.
pub(crate) const KNOWN: &[(&str, &str, Kind)] = &[
    ("cleanup.policy", "delete", Choices(&["compact", "delete"])),
    ("delete.retention.ms", "86400000", Long(0)),
    ("max.message.bytes", "1048588", Int(0)),
    ("message.timestamp.type", "CreateTime", Choice(&["CreateTime", "LogAppendTime"])),
    ("min.cleanable.dirty.ratio", "0.5", Ratio),
    ("min.compaction.lag.ms", "0", Long(0)),
    ("retention.bytes", "-1", Long(i64::MIN)),
    ("retention.ms", WEEK_MS, Long(-1)),
    ("segment.bytes", "67108864", Int(1024)),
    ("segment.ms", WEEK_MS, Long(1)),
    // The rest are kept and shown, so that scripts for Apache Kafka run unchanged, but have no effect.
    ("compression.type", "producer", Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])),
    ("file.delete.delay.ms", "60000", Long(0)),
    ("flush.messages", NEVER, Long(1)),
    ("flush.ms", NEVER, Long(0)),
    ("index.interval.bytes", "4096", Int(0)),
    ("max.compaction.lag.ms", NEVER, Long(1)),
    ("message.timestamp.after.max.ms", NEVER, Long(0)),
    ("message.timestamp.before.max.ms", NEVER, Long(0)),
    ("min.insync.replicas", "1", Int(1)),
    ("preallocate", "false", Boolean),
    ("segment.index.bytes", "10485760", Int(4)),
    ("segment.jitter.ms", "0", Long(0)),
    ("unclean.leader.election.enable", "false", Boolean),
];

/// The values that a setting takes. Numbers come with their minimum.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Boolean,
    Int(i32),
    Long(i64),
    Ratio,
    Choice(&'static [&'static str]),
    Choices(&'static [&'static str]),
}

type Overrides = BTreeMap<String, String>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "Overrides", try_from = "Overrides")]
pub(crate) struct Settings {
    pub(crate) overrides: Overrides,
    pub(crate) compact: bool,
    pub(crate) delete: bool,
    pub(crate) delete_retention_ms: i64,
    pub(crate) log_append_time: bool,
    pub(crate) max_message_bytes: u64,
    pub(crate) min_compaction_lag_ms: i64,
    pub(crate) max_compaction_lag_ms: i64,
    pub(crate) min_dirty_ratio: f64,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) retention_ms: Option<i64>,
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
}

impl Settings {
    pub(crate) fn new<'a>(overrides: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let overrides = overrides.into_iter().map(|(name, value)| (name.to_owned(), value.trim().to_owned()));
        overrides.collect::<Overrides>().try_into()
    }

    pub(crate) fn get(&self, name: &str) -> &str {
        value_of(&self.overrides, name)
    }
}

impl TryFrom<Overrides> for Settings {
    type Error = Error;

    fn try_from(overrides: Overrides) -> Result<Self> {
        overrides.iter().try_for_each(|(name, value)| check(name, value))?;
        let text = |name| value_of(&overrides, name);
        let number = |name| text(name).parse::<i64>().unwrap_or_default();
        Ok(Self {
            compact: text("cleanup.policy").contains("compact"),
            delete: text("cleanup.policy").contains("delete"),
            delete_retention_ms: number("delete.retention.ms"),
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            max_message_bytes: number("max.message.bytes") as u64,
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
            min_dirty_ratio: text("min.cleanable.dirty.ratio").parse().unwrap_or_default(),
            retention_bytes: number("retention.bytes").try_into().ok(),
            retention_ms: Some(number("retention.ms")).filter(|&ms| ms >= 0),
            segment_bytes: number("segment.bytes") as u64,
            segment_ms: number("segment.ms"),
            overrides,
        })
    }
}

impl From<Settings> for Overrides {
    fn from(settings: Settings) -> Self {
        settings.overrides
    }
}

fn value_of<'a>(overrides: &'a Overrides, name: &str) -> &'a str {
    let default = || KNOWN.iter().find(|(known, ..)| *known == name).map_or("", |(_, default, _)| default);
    overrides.get(name).map_or_else(default, String::as_str)
}

fn check(name: &str, value: &str) -> Result<()> {
    let invalid = |message| Err(Error::refused(ErrorCode::InvalidConfig, message));
    let Some((_, _, kind)) = KNOWN.iter().find(|(known, ..)| *known == name) else {
        return invalid(format!("{name:?} is not a topic setting that this broker knows"));
    };
    let (is_valid, expected) = match *kind {
        Boolean => (value.to_ascii_lowercase().parse::<bool>().is_ok(), "true or false".to_owned()),
        Int(min) => (value.parse().is_ok_and(|n: i32| n >= min), format!("from {min} to {}", i32::MAX)),
        Long(min) => (value.parse().is_ok_and(|n: i64| n >= min), format!("a whole number from {min} up")),
        Ratio => (value.parse().is_ok_and(|n: f64| (0.0..=1.0).contains(&n)), "from 0 to 1".to_owned()),
        Choice(choices) => (choices.contains(&value), format!("one of {choices:?}")),
        Choices(choices) => {
            (value.split(',').all(|item| choices.contains(&item.trim())), format!("some of {choices:?}"))
        }
    };
    if is_valid && value.len() <= 64 {
        Ok(())
    } else {
        invalid(format!("{name} must be {expected}, not {value:?}"))
    }
}
