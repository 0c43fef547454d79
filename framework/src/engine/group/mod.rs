//! What the worker knows of its group and its topics.

mod owners;
mod topics;

pub(super) use self::owners::Owners;
pub(super) use self::topics::{TopicChange, Topics};
