//! The only code that imports rdkafka, and the only unsafe code. Each file that needs the latter says so.

pub mod admin;
mod client;
mod consumer;
mod defaults;
mod ids;
mod login;
#[cfg(feature = "any-tls")]
mod openssl;
mod polled;
mod producer;
mod role;
mod scanner;
mod trouble;

pub use self::consumer::CONSUMER_DEFAULTS;
pub(crate) use self::consumer::{Commits, Consumer};
pub use self::polled::Sent;
pub(crate) use self::producer::Refused;
pub use self::producer::{Delivery, Message, Producer, SendError};
pub(crate) use self::scanner::{Scanned, Scanner};
