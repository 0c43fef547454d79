//! Each workload, and what Pawl should reach on it.

mod distance;
mod handlers;
mod latency;
mod memory;
mod sleeping;
mod waiting;

use anyhow::Result;

use super::arena::Arena;
use super::report::Report;
use crate::store;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Workload {
    /// A broker 2, 10 and 50 ms away, with 1 to 300 partitions
    Distance,
    /// On loopback: an empty handler, JSON, one await, a filter, and one busy partition
    Handlers,
    /// A handler of 10 ms, at 1,000, 5,000 and 10,000 calls at once
    Slow,
    /// How long one of 1,000 partitions waits for its turn
    Waiting,
    /// One partition with 1 to 10,000 keys, and a handler of 0 to 5 ms
    Keys,
    /// A handler of 1 ms, with Zipf keys and with failures
    Skew,
    /// 1,000 records a second, and then none
    Latency,
    /// Every record parked or held, beside raw sled
    Parked,
    /// Long backlogs, many partitions, large records and a stalled handler
    Memory,
}

impl Workload {
    pub fn run(self, arena: &mut Arena, report: &mut Report) -> Result<()> {
        match self {
            Self::Distance => distance::run(arena, report),
            Self::Handlers => handlers::run(arena, report),
            Self::Slow => sleeping::slow(arena, report),
            Self::Waiting => waiting::run(arena, report),
            Self::Keys => sleeping::keys(arena, report),
            Self::Skew => sleeping::skew(arena, report),
            Self::Latency => latency::run(arena, report),
            Self::Parked if arena.args.wants("Every record parked") => {
                store::rate(store::RATE_RECORDS / usize::from(arena.args.shrink), arena.args.rounds, report)
            }
            Self::Parked => Ok(()),
            Self::Memory => memory::run(arena, report),
        }
    }
}
