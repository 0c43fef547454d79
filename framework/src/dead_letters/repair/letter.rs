//! A whole dead letter as JSON: what `show` gives, and one line of an export.

use serde::{Deserialize, Deserializer, Serialize};

use super::{Data, Entry};
use crate::dead_letters::dialect::{self, Failed};
use crate::dead_letters::format::{self, Body, Stage, State, StoredHeader};
use crate::dead_letters::keeper::Import;
use crate::engine::LaneKey;
use crate::model::tenant_name;
use crate::{Error, Record, TopicPartition};

const FORMAT_VERSION: u32 = 1;
/// Errors are held in memory. A worker keeps 1 KiB of each.
pub(super) const MAX_ERROR_BYTES: usize = 16 << 10;
const MAX_IMPORTED_ERROR_BYTES: usize = 1 << 10;

/// A dead letter, with all that the store knows of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    format: u32,
    /// What a list shows of it.
    #[serde(flatten)]
    pub entry: Entry,
    /// Its first error.
    #[serde(default)]
    pub first_error: String,
    /// The record's timestamp, in milliseconds since 1970, or -1.
    pub timestamp: i64,
    /// The record's headers, in order.
    pub headers: Vec<RecordHeader>,
    /// The record's value as Kafka had it, or `None` for a tombstone.
    pub value: Option<Data>,
    /// What replays get instead.
    #[serde(default, deserialize_with = "correction_of_any_release")]
    pub correction: Option<Correction>,
    order: Order,
    /// Whether it was read from a dead-letter topic. A store remembers those, so as to take each once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    from_topic: bool,
}

/// The parts of a dead letter that a schema registry could decode, each as JSON.
///
/// That is text, since many JSON tools round large numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Decoded {
    /// Its key.
    pub key: Option<String>,
    /// Its original value.
    pub value: Option<String>,
    /// What replays get instead.
    pub correction: Option<String>,
    /// Why a part that names a schema is missing here.
    pub error: Option<String>,
}

/// One header of a dead letter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecordHeader {
    /// Its name.
    pub name: Data,
    /// Its value, which may be null.
    pub value: Option<Data>,
}

/// An operator's value for a dead letter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    /// The value, or `None` for a tombstone. In JSON it cannot be left out.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Data>,
}

/// Its place among the records of its key. Hashes are text, since many JSON tools round large numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Order {
    lane: Option<String>,
    strict: bool,
    log: String,
    era: u32,
    leader_epoch: i32,
}

impl DeadLetter {
    /// Reads one line of an export, and checks that its id fits its contents.
    pub fn from_json(line: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let letter = serde_json::from_slice::<Self>(line).map_err(|error| {
            // A newer format is the likelier cause, if there is one.
            let newer =
                serde_json::from_slice(line).ok().and_then(|Version { format }| check_format(format).err());
            let why = crate::model::describe_json(&error).replace(" at line 1 column", " at column");
            newer.unwrap_or_else(|| {
                Error::config(format!("{why}; give a line as `pawl dlq export` writes it"))
            })
        })?;
        letter.to_stored().map(|_| letter)
    }

    /// Takes a record of a dead-letter topic, with the headers of Spring or of Connect, back to where it first failed.
    ///
    /// It is exhausted, has lost those headers, and counts as parked when that record was written.
    pub fn from_topic(record: &Record) -> Result<Self, Error> {
        let Failed { original, error } = dialect::read(record)?;
        let (id, failed_at) = (original.id(), record.position().timestamp.max(0));
        let lane = original.key().map(|key| LaneKey::of(id.source(), key).0);
        let error = &error[..error.floor_char_boundary(MAX_IMPORTED_ERROR_BYTES)];
        let state = State {
            calls: 1,
            failed_at: Some(failed_at),
            published_at: Some(failed_at),
            first_error: error.into(),
            last_error: error.into(),
            ..State::new(&original, lane, Stage::Exhausted, failed_at)
        };
        let mut body = Body::of(&original);
        Ok(Self {
            from_topic: true,
            ..Self::new(Entry::new(&id, &state, body.key.take(), None), state, body)
        })
    }

    /// The record as it was read from Kafka.
    pub fn original(&self) -> Record {
        self.body().original(&self.entry.id, &State::default())
    }

    /// Sorts the dead letters of one key into the order in which they must run, and be imported.
    pub fn run_order(&self) -> (u32, i32, i64) {
        (self.order.era, self.order.leader_epoch, self.entry.offset)
    }

    pub(super) fn new(entry: Entry, state: State, body: Body) -> Self {
        let header = |StoredHeader { name, value }| RecordHeader { name: Data(name), value: value.map(Data) };
        Self {
            format: FORMAT_VERSION,
            entry,
            timestamp: body.timestamp,
            headers: body.headers.into_iter().map(header).collect(),
            value: body.value.map(Data),
            correction: body.correction.map(|correction| Correction { value: correction.value.map(Data) }),
            order: Order {
                lane: state.lane.map(|lane| format!("{lane:016x}")),
                strict: state.ordered,
                log: format!("{:016x}", state.log),
                era: state.topic_life,
                leader_epoch: state.leader_epoch,
            },
            first_error: state.first_error,
            from_topic: false,
        }
    }

    pub(super) fn to_stored(&self) -> Result<Import, Error> {
        check_format(self.format)?;
        let (entry, body) = (&self.entry, self.body());
        let record = body.original(&entry.id, &State::default());
        if (entry.id.source(), entry.id.offset())
            != (&TopicPartition::new(&entry.topic, entry.partition), entry.offset)
            || record.id() != entry.id
        {
            return Err(Error::config(format!(
                "the id {} does not fit the record's position, timestamp, key and value; import the record as it was \
                 exported, and correct it with `pawl dlq replay --value`",
                entry.id
            )));
        }
        if entry.error.len().max(self.first_error.len()) > MAX_ERROR_BYTES {
            return Err(Error::config("an error's text is longer than 16 KiB; shorten it"));
        }
        let lane = self.order.lane.as_deref().map(parse_hash).transpose()?;
        // Nothing would ever release a held record that has no lane.
        let stage = Some(entry.state.stage()?).filter(|&stage| stage != Stage::Held || lane.is_some());
        let state = State {
            calls: entry.attempts,
            replays: entry.replays,
            failed_at: entry.failed_at.map(|time| time.as_millisecond()),
            due_at: entry.due_at.map_or(0, |time| time.as_millisecond()),
            first_error: self.first_error.clone(),
            last_error: entry.error.clone(),
            ordered: self.order.strict || stage == Some(Stage::Held),
            topic_life: self.order.era,
            leader_epoch: self.order.leader_epoch,
            log: parse_hash(&self.order.log)?,
            corrected: self.correction.is_some(),
            published_at: entry.published_at.map(|time| time.as_millisecond()),
            tenant: entry.tenant.as_ref().map(|name| tenant_name(name.as_bytes()).into()),
            ..State::new(&record, lane, stage.unwrap_or(Stage::Waiting), entry.parked_at.as_millisecond())
        };
        Ok(Import { id: entry.id.clone(), state, body, is_from_topic: self.from_topic })
    }

    fn body(&self) -> Body {
        let header =
            |header: &RecordHeader| StoredHeader { name: header.name.0.clone(), value: bytes(&header.value) };
        Body {
            timestamp: self.timestamp,
            key: bytes(&self.entry.key),
            value: bytes(&self.value),
            headers: self.headers.iter().map(header).collect(),
            correction: self.correction.as_ref().map(Correction::to_stored),
        }
    }
}

impl Correction {
    pub(super) fn to_stored(&self) -> format::Correction {
        format::Correction { value: bytes(&self.value) }
    }
}

/// Passes over unknown fields, which a request's correction refuses.
fn correction_of_any_release<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Correction>, D::Error> {
    #[derive(Deserialize)]
    struct Known {
        #[serde(deserialize_with = "Option::deserialize")]
        value: Option<Data>,
    }
    Ok(Option::deserialize(json)?.map(|Known { value }| Correction { value }))
}

fn bytes(data: &Option<Data>) -> Option<Vec<u8>> {
    data.as_ref().map(|data| data.0.clone())
}

fn check_format(format: u32) -> Result<(), Error> {
    if format != FORMAT_VERSION {
        return Err(Error::config(format!(
            "it has format {format}, and this version of Pawl knows format {FORMAT_VERSION}; use the Pawl that wrote it"
        )));
    }
    Ok(())
}

fn parse_hash(text: &str) -> Result<u64, Error> {
    u64::from_str_radix(text, 16)
        .map_err(|_| Error::config("`order` is damaged; leave it as it was exported"))
}
