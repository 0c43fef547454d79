//! What librdkafka holds of one partition, and what it has yet to fetch.

use std::time::{Duration, Instant};

use crate::engine::Backlog;

/// What librdkafka spends on a record beside its bytes, as measured on 64-bit Linux.
const MESSAGE_OVERHEAD: usize = 450;
/// How often a partition with an empty queue is looked at. Finding its end takes a search through all topics.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a partition may have records at the broker and get none, at first. Many round trips.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_PATIENCE: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub(in crate::engine) struct Fetching {
    pub(in crate::engine) assigned: Instant,
    /// The size of the largest record in the last read that brought any.
    pub(in crate::engine) largest: usize,
    /// Whether it has been neither read nor paused since it was assigned.
    pub(in crate::engine) is_new: bool,
    pub(super) is_paused: bool,
    /// When it was last assigned, paused or resumed.
    pub(super) since: Instant,
    /// When it was last seen to have records queued, or none to fetch.
    pub(super) last_served: Instant,
    /// The mean size of the records in that read.
    pub(super) record_bytes: Option<usize>,
    pub(super) queued: usize,
    pub(super) lag: u64,
    last_look: Instant,
    patience: Duration,
    oldest: Option<Oldest>,
}

/// The front of the queue: so many records, which were there at a time when so much had arrived for all partitions.
#[derive(Clone, Copy, Debug)]
struct Oldest {
    records: usize,
    seen: Instant,
    arrived: u64,
}

impl Fetching {
    pub(in crate::engine) fn new(now: Instant) -> Self {
        Self {
            assigned: now,
            largest: usize::MAX,
            is_new: true,
            is_paused: false,
            since: now,
            last_served: now,
            record_bytes: None,
            queued: 0,
            lag: 0,
            last_look: now,
            patience: FIRST_PATIENCE,
            oldest: None,
        }
    }

    /// Whether a check should ask for its backlog, though its queue is empty.
    pub(in crate::engine) fn wants_a_look(&self, now: Instant) -> bool {
        !self.is_paused && now >= self.last_look + LOOK_INTERVAL
    }

    /// Takes the sizes of the records of a read, and returns what one of them cost in librdkafka.
    pub(super) fn note_sizes(&mut self, sizes: &[usize]) -> Option<usize> {
        self.largest = *sizes.iter().max()?;
        self.record_bytes = Some(sizes.iter().sum::<usize>() / sizes.len() + MESSAGE_OVERHEAD);
        self.record_bytes
    }

    /// Takes its backlog after `read` more records were read. Returns the bytes that have arrived since the last
    /// time, which it adds to `all_arrived`. Until one has been read, a record counts for `usual_bytes`.
    pub(super) fn observe(
        &mut self,
        now: Instant,
        backlog: Backlog,
        read: usize,
        usual_bytes: usize,
        all_arrived: &mut u64,
    ) -> usize {
        let records = (backlog.queued + read).saturating_sub(self.queued);
        let arrived = records.saturating_mul(self.record_bytes.unwrap_or(usual_bytes));
        *all_arrived += arrived as u64;
        self.oldest = match self.oldest {
            _ if backlog.queued == 0 => None,
            Some(old) if old.records > read => {
                Some(Oldest { records: (old.records - read).min(backlog.queued), ..old })
            }
            _ => Some(Oldest { records: backlog.queued, seen: now, arrived: *all_arrived }),
        };
        // A lag that was not there at the last look has not waited yet.
        if backlog.queued + read > 0 || backlog.lag == 0 || self.lag == 0 {
            self.last_served = now;
        }
        if arrived > 0 {
            self.patience = FIRST_PATIENCE;
        }
        self.queued = backlog.queued;
        self.lag = backlog.lag;
        self.last_look = now;
        arrived
    }

    /// A pause drops the queue.
    pub(super) fn set_paused(&mut self, now: Instant, paused: bool) {
        if paused && self.is_neglected(now) {
            // A fetch may just take this long, and a pause throws its answer away.
            self.patience = (self.patience * 2).min(LONGEST_PATIENCE);
        }
        self.is_paused = paused;
        self.is_new = false;
        self.since = now;
        self.queued = 0;
        self.oldest = None;
    }

    pub(super) fn has_more_to_fetch(&self) -> bool {
        !self.is_paused && self.lag > self.queued as u64
    }

    /// Whether the broker has records for it, and none is here.
    pub(super) fn awaits_records(&self) -> bool {
        self.has_more_to_fetch() && self.queued == 0
    }

    /// For how long it has awaited records.
    pub(super) fn silence(&self, now: Instant) -> Duration {
        if self.awaits_records() { now - self.since.max(self.last_served) } else { Duration::ZERO }
    }

    pub(super) fn is_neglected(&self, now: Instant) -> bool {
        self.silence(now) >= self.patience
    }

    /// Whether it has had records since it was assigned or resumed.
    pub(super) fn has_been_served(&self) -> bool {
        self.last_served > self.since
    }

    pub(super) fn has_flowed_since(&self, now: Instant, time: Duration) -> bool {
        self.has_been_served() && now < self.last_served + time
    }

    /// How much has arrived for all partitions while the front of its queue has stood there.
    pub(super) fn arrived_since_oldest(&self, all_arrived: u64) -> u64 {
        self.oldest.map_or(0, |oldest| all_arrived - oldest.arrived)
    }

    /// For how long the front of its queue has stood there.
    pub(super) fn age_of_oldest(&self, now: Instant) -> Duration {
        self.oldest.map_or(Duration::ZERO, |oldest| now - oldest.seen)
    }
}
