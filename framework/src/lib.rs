//! Pawl runs a [`Handler`] over Kafka records, concurrently and in key order, and never loses one.
//!
//! ```no_run
//! use pawl::{Config, Failure, Record, Worker, handler};
//!
//! async fn charge(record: Record) -> Result<(), Failure> {
//!     let cents: u64 = record.json()?; // undecodable: parked at once; any other error: retried
//!     println!("{}: charging {cents} cents", record.id());
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), pawl::Error> {
//!     let config = Config::load("worker.toml")?; // brokers, group and topics
//!     Worker::new(config, handler::from_fn(charge)).run().await // until SIGTERM or Ctrl-C
//! }
//! ```
//!
//! A record is committed only once its call has succeeded, or once it is *parked*: stored durably as a dead letter,
//! to be replayed later or repaired by an operator. Delivery is at least once. Read the contract of [`Handler`]
//! before you write one.
//!
//! | For | See |
//! |---|---|
//! | closures, decoders, routing and blocking code | [`handler`] |
//! | many records in one call | [`batch`] |
//! | retrying or giving up | [`Failure`] |
//! | settings | [`Config`] |
//! | running, stopping and watching | [`Worker`], [`Handle`] |
//! | writing results to Kafka | [`Producer`] |
//! | dead letters | [`ops`] |
//! | topics and groups | [`admin`] |
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `tls` | on | TLS and SCRAM, from an OpenSSL that is built with the crate |
//! | `system-openssl` | off | what `tls` and `webhook` add, from the system's OpenSSL; turn the default features off for it |
//! | `zstd` | on | the zstd codec; gzip, snappy and lz4 are always there |
//! | `http` | on | probes, metrics, the page and the admin API over HTTP |
//! | `webhook` | on | `notify.url`; implies `tls` |
//! | `oidc` | on | `login.oidc_url` |
//! | `aws` | off | `login.aws_msk_region`, for Amazon MSK's IAM |
//! | `registry` | off | `pawl::registry`: Schema Registry's JSON Schema, and its Protobuf into prost's types |
//! | `avro` | off | the registry's Avro |
//! | `protobuf` | off | the registry's Protobuf as JSON, or into serde's types |
//! | `tower` | off | `pawl::middleware`: tower's layers around a handler |
//! | `telemetry` | off | a ready-made set-up of logs and metrics |
//! | `otel` | off | traces for OpenTelemetry |
//! | `testing` | off | `pawl::testing`: a worker on an embedded broker, for your own tests |

pub mod batch;
pub mod config;
mod dead_letters;
mod driver;
mod engine;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod handle;
pub mod handler;
mod kafka;
#[cfg(test)]
mod layers;
#[cfg(feature = "tower")]
pub mod middleware;
mod model;
pub mod ops;
mod pool;
mod properties;
#[cfg(feature = "registry")]
pub mod registry;
mod runtime;
#[cfg(test)]
mod simulation;
pub mod status;
pub mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "http-client")]
mod web;
mod worker;

pub use async_trait::async_trait;

pub use self::batch::{Batch, BatchHandler};
pub use self::config::token::{Token, TokenProvider};
pub use self::config::{Config, Connection};
pub use self::dead_letters::Exhausted;
pub use self::handle::Handle;
pub use self::handler::Handler;
#[doc(hidden)]
pub use self::kafka::CONSUMER_DEFAULTS;
pub use self::kafka::{Delivery, Message, Producer, SendError, Sent, admin};
pub use self::model::{
    Error, ErrorKind, Failure, Header, Headers, ParseRecordIdError, Permanent, Record, RecordBuilder,
    RecordId, ResultExt, TopicPartition,
};
pub use self::status::Status;
#[cfg(feature = "http-client")]
#[doc(hidden)]
pub use self::web::{http_cause, http_client};
pub use self::worker::Worker;
