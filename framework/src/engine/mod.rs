//! Every decision about records, with no I/O, no clock and no runtime.
//!
//! The [`Session`] takes events and the time, and answers with actions and jobs. The driver and the simulation both
//! call it. It routes between the other parts here, each of which keeps one kind of fact.

mod batching;
mod commit_limits;
mod diagnosis;
mod fetching;
mod group;
mod jobs;
mod kafka;
mod lanes;
mod offsets;
mod partitions;
mod policy;
mod scheduler;
mod session;
mod settings;
mod store;
mod task;

pub(crate) use self::batching::{BatchRun, Gatherer};
pub(crate) use self::jobs::*;
pub(crate) use self::kafka::*;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::offsets::{CompletionMap, Tracker};
pub(crate) use self::partitions::Sorters;
pub(crate) use self::scheduler::{MOST_STEERED, Steer};
pub(crate) use self::session::{
    Action, Command, ConsumerFacts, Ended, Event, ParkOrder, Session, Surroundings,
};
pub(crate) use self::settings::{FetchLimits, Settings};
pub(crate) use self::store::*;
