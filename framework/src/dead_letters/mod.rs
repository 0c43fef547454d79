//! The dead-letter store.
//!
//! From the bottom up: [`tables`] is an ordered map, which [`storage`] keeps in files and, through [`disk`], in sled. Any thread reads it through
//! [`entries`], and only the [`keeper`] writes to it. [`copy`] talks to the topic copy in Kafka, [`store`] gives the
//! keeper a thread, and [`repair`] is what operators ask of a store.

mod ages;
mod change;
pub(crate) mod copy;
mod counts;
pub(crate) mod dialect;
mod directory;
mod discards;
mod disk;
mod entries;
mod format;
pub(crate) mod keeper;
mod keys;
mod last_commit;
mod notices;
pub(crate) mod repair;
mod storage;
mod store;
pub(crate) mod tables;

#[cfg(feature = "any-webhook")]
pub(crate) use self::counts::error_kind;
pub(crate) use self::directory::{Directory, Owner};
pub(crate) use self::last_commit::LastCommit;
pub(crate) use self::notices::Channel;
pub use self::notices::Exhausted;
pub(crate) use self::store::Store;
#[cfg(test)]
pub(crate) use self::{
    entries::Entries,
    format::{Stage, State},
};
