//! The dead-letter store.
//!
//! From the bottom up: [`tables`] is an ordered map, which [`disk`] keeps in sled. [`entries`] reads entries
//! from it and [`ledger`] writes them. The [`keeper`] decides what to write, and [`store`] gives it a thread.
//! [`copy`] connects it to the topic copy, and [`repair`] is what operators do to it.

mod ages;
pub(crate) mod copy;
mod directory;
mod disk;
mod entries;
mod format;
pub(crate) mod keeper;
mod keys;
mod last_commit;
mod ledger;
mod notices;
pub(crate) mod repair;
mod store;
pub(crate) mod tables;
mod tally;

pub(crate) use self::directory::{Directory, Owner};
#[cfg(test)]
pub(crate) use self::entries::Entries;
pub(crate) use self::format::Stage;
pub(crate) use self::last_commit::LastCommit;
#[cfg(test)]
pub(crate) use self::ledger::Edit;
pub(crate) use self::notices::Channel;
pub use self::notices::Exhausted;
pub(crate) use self::store::Store;
#[cfg(feature = "webhook")]
pub(crate) use self::tally::error_kind;
