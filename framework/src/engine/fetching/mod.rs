//! How much is fetched, and for which partitions.
//!
//! librdkafka keeps one fetch in flight to each broker, so a distant broker needs large fetches. It also prefetches
//! into a queue for each partition, so many partitions need small ones. One budget of memory settles that:
//!
//! - The [`Window`] is what one fetch may bring. It grows while handlers wait for records, and shrinks otherwise.
//! - Partitions that are behind take [`turns`] if a fetch for each would not fit the budget. The others are paused.
//!
//! All sizes are bytes of memory, after decompression and with librdkafka's bookkeeping, unless they say otherwise.

mod partition;
#[cfg(test)]
mod tests;
mod turns;
mod window;

use std::time::{Duration, Instant};

pub(super) use self::partition::Fetching;
use self::turns::{Place, Turns};
use self::window::Window;
use super::{Backlog, FetchLimits, FetchSizes, PartitionId};

/// While a partition is behind. Under half of a distant broker's round trip, so that a free place is soon taken.
const BUSY_CHECK: Duration = Duration::from_millis(20);
const CALM_CHECK: Duration = Duration::from_millis(250);
/// The largest `queued.min.messages` that librdkafka takes.
const MAX_QUEUED_RECORDS: usize = 10_000_000;
/// What each partition may queue at least while none is behind, whatever the sizes of other partitions' records.
const CALM_QUEUED_RECORDS: usize = 8000;
/// A partition whose queue is full is left out of the next fetch, which then waits on the idle partitions. So while
/// records pile up, fetches wait for no longer than this.
const BUSY_WAIT: Duration = Duration::from_millis(50);
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
/// Waits are long again this soon after the queues have emptied, since a read from tiered storage needs them.
const BUSY_AFTER_BACKLOG: Duration = Duration::from_millis(200);
/// A new partition cannot start until the fetch in flight has ended, and may need several requests.
const BUSY_AFTER_ASSIGNMENT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Fetcher {
    limits: FetchLimits,
    window: Window,
    /// All that has come into librdkafka's queues.
    arrived: u64,
    /// The size of a record in the last read of any partition.
    record_bytes: usize,
    /// What the consumer was last told.
    sizes: Option<FetchSizes>,
    short_waits_until: Instant,
    /// Whether a record has left the session since the last check.
    pub(super) has_used_any: bool,
    last_check: Instant,
    pub(super) next_check: Instant,
}

/// What the session knows of a partition at a check.
pub(super) struct Demand<'a> {
    pub(super) id: PartitionId,
    pub(super) fetching: &'a mut Fetching,
    /// Whether the session could use more of its records.
    pub(super) is_running_low: bool,
    /// Whether the session has none.
    pub(super) is_dry: bool,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) pause: Vec<PartitionId>,
    pub(super) resume: Vec<PartitionId>,
    /// If they have changed.
    pub(super) sizes: Option<FetchSizes>,
}

impl Fetcher {
    pub(super) fn new(limits: FetchLimits, now: Instant) -> Self {
        Self {
            limits,
            window: Window::new(limits),
            arrived: 0,
            record_bytes: 1024,
            sizes: None,
            short_waits_until: now,
            has_used_any: false,
            last_check: now,
            next_check: now,
        }
    }

    /// Starts small again: new partitions may be far behind, with records that grow more in memory.
    pub(super) fn note_assignment(&mut self, now: Instant) {
        self.window.restart();
        self.sizes = None;
        self.short_waits_until = now + BUSY_AFTER_ASSIGNMENT;
        self.next_check = now;
    }

    /// Takes the sizes of the records of one read, and what it left behind.
    pub(super) fn note_read(
        &mut self,
        now: Instant,
        fetching: &mut Fetching,
        sizes: &[usize],
        left: Backlog,
    ) {
        let was_empty = fetching.queued == 0;
        self.record_bytes = fetching.note_sizes(sizes).unwrap_or(self.record_bytes);
        let arrived = fetching.observe(now, left, sizes.len(), self.record_bytes, &mut self.arrived);
        // With more to come, the broker sent as much as one fetch may have.
        if was_empty && arrived > 0 && left.lag > left.queued as u64 {
            self.window.note_full_fetch(arrived);
        }
        if left.queued > 0 {
            self.next_check = self.next_check.min(self.last_check + BUSY_CHECK);
        }
    }

    /// A record has left the session. Reads would not do: they are quick for as long as the buffer is filling.
    pub(super) fn note_used(&mut self, bytes: usize) {
        self.window.note_useful(bytes);
        self.has_used_any = true;
    }

    /// Takes a look at a partition between its reads.
    pub(super) fn note_backlog(&mut self, now: Instant, fetching: &mut Fetching, backlog: Backlog) {
        fetching.observe(now, backlog, 0, self.record_bytes, &mut self.arrived);
    }

    /// Takes every partition that the consumer has, and marks those that it pauses or resumes.
    pub(super) fn check(&mut self, now: Instant, all: &mut [Demand<'_>]) -> Plan {
        self.window.adjust(now - self.last_check, self.is_starved(all));
        self.last_check = now;
        self.has_used_any = false;

        let turns = self.take_turns(now, all);
        let someone_is_dry = all.iter().any(|demand| demand.is_dry && demand.fetching.is_paused);
        for &index in &turns.to_pause {
            let fetching = &mut *all[index].fetching;
            // Serving many partitions soon takes large fetches, even if little of each is used.
            if someone_is_dry {
                self.window.note_useful(fetching.queued * fetching.record_bytes.unwrap_or(self.record_bytes));
            }
            fetching.set_paused(now, true);
        }
        for &index in &turns.to_resume {
            all[index].fetching.set_paused(now, false);
        }

        let behind = || turns.fetching.iter().map(|&index| &*all[index].fetching);
        if turns.is_contested || behind().any(|fetching| fetching.has_flowed_since(now, BUSY_AFTER_BACKLOG)) {
            self.short_waits_until = self.short_waits_until.max(now + BUSY_AFTER_BACKLOG);
        }
        let is_busy = now < self.short_waits_until || behind().next().is_some();
        self.next_check = now + if is_busy { BUSY_CHECK } else { CALM_CHECK };

        let largest_record = behind().filter_map(|fetching| fetching.record_bytes).max();
        let sizes = self.choose_sizes(now, turns.fetching.len(), largest_record);
        let ids = |indexes: &[usize]| indexes.iter().map(|&index| all[index].id).collect();
        Plan {
            pause: ids(&turns.to_pause),
            resume: ids(&turns.to_resume),
            sizes: (self.sizes.replace(sizes) != Some(sizes)).then_some(sizes),
        }
    }

    /// Whether a partition has run out of records that the broker has, or all that are behind are about to.
    fn is_starved(&self, all: &[Demand<'_>]) -> bool {
        let (mut queued, mut one_fetch) = (0, 0);
        for Demand { fetching, .. } in all.iter().filter(|demand| demand.fetching.has_more_to_fetch()) {
            queued += fetching.queued * fetching.record_bytes.unwrap_or(self.record_bytes);
            one_fetch += self.window.per_partition();
        }
        // A queue is refilled while it has five quarters of a fetch. So under one quarter, a fetch is too small to
        // last until the next has come.
        queued < one_fetch.min(self.window.bytes()) / 4
            || all.iter().any(|demand| demand.is_running_low && demand.fetching.awaits_records())
    }

    fn take_turns(&self, now: Instant, all: &[Demand<'_>]) -> Turns {
        let budget = self.limits.budget;
        // Together, the partitions under this hold a quarter of the budget at most.
        let keeping_up = (budget / 4 / all.len().max(1)).min(self.window.least() / 2);
        let places = all.iter().map(|Demand { fetching, is_running_low, .. }| {
            let record_bytes = fetching.record_bytes.unwrap_or(self.record_bytes);
            let lag = usize::try_from(fetching.lag).unwrap_or(usize::MAX).saturating_mul(record_bytes);
            Place {
                fetching,
                cost: (lag / 2).min(self.window.per_partition()).max(fetching.queued * record_bytes / 2),
                is_behind: lag > keeping_up,
                is_running_low: *is_running_low,
                is_stale: fetching.arrived_since_oldest(self.arrived) > 2 * budget as u64,
            }
        });
        turns::take(now, budget, &places.collect::<Vec<_>>())
    }

    fn choose_sizes(&self, now: Instant, behind: usize, largest_record: Option<usize>) -> FetchSizes {
        // Above one fetch, so that a partition is in the next fetch even before the last one has been read.
        let queued_bytes = (self.window.bytes() / behind.max(1)).max(self.window.per_partition()) / 4 * 5;
        let records = match largest_record {
            Some(record_bytes) => (queued_bytes / record_bytes).max(2),
            None => (queued_bytes / self.record_bytes).max(CALM_QUEUED_RECORDS),
        };
        let wait = if now < self.short_waits_until {
            // The fetch is back while a queue that was full still has most of its records.
            self.window.time_to_use(queued_bytes * behind.max(1) / 4).clamp(SHORTEST_WAIT, BUSY_WAIT)
        } else {
            Duration::MAX
        };
        FetchSizes {
            wire_bytes: self.window.wire_bytes(),
            queued_records: records.min(MAX_QUEUED_RECORDS).min(self.limits.most.queued_records),
            wait: Duration::from_millis(wait.min(self.limits.most.wait).as_millis() as u64),
        }
    }
}
