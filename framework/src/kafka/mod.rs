//! The only code that imports rdkafka, and the only unsafe code.
#![allow(unsafe_code)]

pub mod admin;
mod client;
mod consumer;
mod defaults;
mod ids;
mod polled;
mod producer;
mod scanner;
mod trouble;

pub use self::consumer::CONSUMER_DEFAULTS;
pub(crate) use self::consumer::{Commits, Consumer};
pub(crate) use self::producer::Refused;
pub use self::producer::{Delivery, Message, Producer, SendError, Sent};
pub(crate) use self::scanner::{Scanned, Scanner};
