//! Decodes the keys and values that Schema Registry's serializers write.
//!
//! ```no_run
//! use pawl::registry::Registry;
//! use pawl::{Config, Worker, handler};
//!
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     cents: i64,
//!     note: Option<String>, // absent from older records
//! }
//!
//! # async fn run() -> Result<(), pawl::Error> {
//! let config = Config::load("worker.toml")?; // with a [registry] section
//! let orders = handler::typed(Registry::new(&config.registry)?, async |record, order: Option<Order>| {
//!     println!("{}: {:?} cents", record.id(), order.map(|order| order.cents));
//!     Ok(())
//! });
//! Worker::new(config, orders).run().await
//! # }
//! ```
//!
//! | Format | Feature | Decodes into |
//! |---|---|---|
//! | Avro | `avro` | serde's types |
//! | JSON Schema | `registry` | serde's types |
//! | Protobuf | `registry` | prost's types, by [`Registry::protobuf`] |
//! | Protobuf | `protobuf` | serde's types |
//!
//! With `?`, each [`DecodeError`] does the right thing. Bytes that do not fit their schema or your type park their
//! record at once. An id that the registry does not know is retried as any failure is. A registry that is down, or
//! refuses the login, is an outage that spends no attempts.

#[cfg(feature = "avro")]
mod avro;
mod cache;
mod client;
mod frame;
mod letters;
#[cfg(feature = "protobuf")]
mod protobuf;
mod schema;
#[cfg(all(feature = "testing", feature = "avro"))]
pub(crate) mod testing;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use self::cache::Cache;
use self::client::Client;
use self::frame::{Frame, Part};
use self::schema::Schema;
use crate::config::RegistrySettings;
use crate::handler::{DecodeError, Decoder};
use crate::model::Unavailable;
use crate::{Error, Permanent, Record};

/// A Schema Registry, and the schemas that have been fetched from it. Clones are cheap, and share those.
///
/// As a [`Decoder`], it reads values into any type that implements serde's `Deserialize`, `serde_json::Value` included.
#[derive(Clone)]
pub struct Registry(Arc<Cache>);

/// Reads Protobuf into prost's types. See [`Registry::protobuf`].
#[derive(Clone, Debug)]
pub struct Protobuf(Registry);

impl Registry {
    /// Checks the settings. Nothing is fetched until a record needs it.
    pub fn new(settings: &RegistrySettings) -> Result<Self, Error> {
        Ok(Self(Arc::new(Cache::new(Some(Client::new(settings)?)))))
    }

    /// Decodes a record's value, or gives `None` for a tombstone.
    pub async fn value<T: DeserializeOwned>(&self, record: &Record) -> Result<Option<T>, DecodeError> {
        self.decode_part(record, Part::Value, Schema::read).await
    }

    /// Decodes a record's key, if it has one.
    pub async fn key<T: DeserializeOwned>(&self, record: &Record) -> Result<Option<T>, DecodeError> {
        self.decode_part(record, Part::Key, Schema::read).await
    }

    /// Gives a record's value as the text of JSON, or `None` for a tombstone. Unlike `serde_json::Value`, that keeps every
    /// digit of a JSON Schema's numbers.
    pub async fn value_as_json(&self, record: &Record) -> Result<Option<String>, DecodeError> {
        self.decode_part(record, Part::Value, Schema::read_json).await
    }

    /// The same for the key.
    pub async fn key_as_json(&self, record: &Record) -> Result<Option<String>, DecodeError> {
        self.decode_part(record, Part::Key, Schema::read_json).await
    }

    /// Whether the value starts as the registry's serializers start one, or its header names a schema.
    pub fn is_value_framed(record: &Record) -> bool {
        record.value().is_some_and(|value| Frame::of(value, record, Part::Value).is_ok())
    }

    /// The same for the key.
    pub fn is_key_framed(record: &Record) -> bool {
        record.key().is_some_and(|key| Frame::of(key, record, Part::Key).is_ok())
    }

    /// A decoder for the types that prost generates. It cannot tell one message from another with like field numbers.
    pub fn protobuf(&self) -> Protobuf {
        Protobuf(self.clone())
    }

    /// Whether the registry answers, and takes the login.
    pub(crate) async fn check(&self) -> Result<(), String> {
        async { self.0.client()?.check().await }.await.map_err(|problem| problem.to_string())
    }

    async fn decode_part<T>(
        &self,
        record: &Record,
        part: Part,
        read: Read<T>,
    ) -> Result<Option<T>, DecodeError> {
        let Some(bytes) = part.of(record) else { return Ok(None) };
        self.decode_bytes(bytes, record, part, read).await.map(Some)
    }

    async fn decode_bytes<T>(
        &self,
        bytes: &[u8],
        record: &Record,
        part: Part,
        read: Read<T>,
    ) -> Result<T, DecodeError> {
        let decode = async {
            let frame = Frame::of(bytes, record, part)?;
            read(&*self.0.schema(frame.id).await?, &frame)
        };
        decode.await.map_err(|problem: Problem| problem.in_part(part))
    }
}

type Read<T> = fn(&Schema, &Frame) -> Result<T, Problem>;

#[async_trait]
impl<T: DeserializeOwned> Decoder<T> for Registry {
    async fn decode(&self, value: &[u8], record: &Record) -> Result<T, DecodeError> {
        self.decode_bytes(value, record, Part::Value, Schema::read).await
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

impl Protobuf {
    /// Decodes a record's value, or gives `None` for a tombstone.
    pub async fn value<T: prost::Message + Default>(
        &self,
        record: &Record,
    ) -> Result<Option<T>, DecodeError> {
        self.0.decode_part(record, Part::Value, Schema::read_message).await
    }

    /// Decodes a record's key, if it has one.
    pub async fn key<T: prost::Message + Default>(&self, record: &Record) -> Result<Option<T>, DecodeError> {
        self.0.decode_part(record, Part::Key, Schema::read_message).await
    }
}

#[async_trait]
impl<T: prost::Message + Default> Decoder<T> for Protobuf {
    async fn decode(&self, value: &[u8], record: &Record) -> Result<T, DecodeError> {
        self.0.decode_bytes(value, record, Part::Value, Schema::read_message).await
    }
}

/// Why something was not decoded. No text quotes the record, or the registry's address.
#[derive(Clone, Debug, thiserror::Error)]
enum Problem {
    /// The bytes are at fault.
    #[error("{0}")]
    Malformed(String),
    /// The registry has answered, but with no schema that will do. The fault may be the record's or the registry's.
    #[error("{0}")]
    NoSchema(String),
    #[error("{0}")]
    Outage(String),
}

impl Problem {
    fn in_part(self, part: Part) -> DecodeError {
        let mut error = match self {
            Self::Malformed(why) => DecodeError::new(Permanent::new(why)),
            Self::NoSchema(why) => DecodeError::new(why),
            Self::Outage(why) => DecodeError::new(Unavailable(why.into())),
        };
        error.part = part.name();
        error
    }
}
