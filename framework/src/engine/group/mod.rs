//! What the worker knows of its group and its topics.

mod owners;
mod standing;
mod topics;

pub(super) use self::owners::Owners;
pub(super) use self::standing::{ASSUMED_SESSION, Standing};
pub(super) use self::topics::{TopicChange, Topics};
