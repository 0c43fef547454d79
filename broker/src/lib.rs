//! A single-node broker that speaks the Kafka protocol, to embed in tests or to run by itself.
//!
//! Any Kafka client can use it over TCP. It keeps records in memory, or durably in a directory, and it
//! has hooks that inject the faults that are hard to get from a real cluster.
//!
//! ```
//! use pawl_broker::{Api, Broker, Config, ErrorCode, Fault};
//!
//! let broker = Broker::start(Config::default())?;
//! broker.create_topic("orders", 4)?;
//! println!("bootstrap.servers={}", broker.bootstrap());
//!
//! // Commits are refused until this guard is dropped.
//! let _outage = broker.inject(Fault::fail(Api::OffsetCommit, ErrorCode::CoordinatorNotAvailable));
//! # Ok::<(), pawl_broker::Error>(())
//! ```

mod api;
mod broker;
mod clock;
mod config;
mod connection;
mod disk;
mod error;
mod faults;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod groups;
mod limits;
mod line;
mod log;
mod node;
mod policy;
mod server;
mod settings;
mod store;
#[cfg(test)]
mod tests;

pub use broker::Broker;
pub use config::Config;
pub use error::Error;
pub use faults::{Fault, FaultGuard};
pub use groups::Member;
/// An error code of the Kafka protocol.
pub use kafka_protocol::ResponseError as ErrorCode;
/// A kind of request in the Kafka protocol.
pub use kafka_protocol::messages::ApiKey as Api;
pub use store::Commit;
