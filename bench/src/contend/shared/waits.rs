//! The longest time that a partition with records left goes without a call, counted from the run's first call.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub struct Waits {
    records_per_partition: usize,
    first_call: OnceLock<Instant>,
    /// For each partition, in microseconds after the first call.
    last_calls: Vec<AtomicU64>,
    longest_micros: AtomicU64,
}

impl Waits {
    pub fn new(records: usize, partitions: usize) -> Self {
        Self {
            records_per_partition: records.div_ceil(partitions),
            first_call: OnceLock::new(),
            last_calls: std::iter::repeat_with(AtomicU64::default).take(partitions).collect(),
            longest_micros: AtomicU64::new(0),
        }
    }

    pub fn note(&self, number: usize) {
        let now = self.now();
        let last = self.last_call(number).fetch_max(now, Relaxed);
        self.longest_micros.fetch_max(now.saturating_sub(last), Relaxed);
    }

    /// `left` numbers the records that were not handled, whose partitions are waiting still.
    pub fn longest(&self, left: impl Iterator<Item = usize>) -> Duration {
        let now = self.now();
        let open = left.map(|number| now.saturating_sub(self.last_call(number).load(Relaxed)));
        Duration::from_micros(open.fold(self.longest_micros.load(Relaxed), u64::max))
    }

    fn last_call(&self, number: usize) -> &AtomicU64 {
        &self.last_calls[number / self.records_per_partition]
    }

    fn now(&self) -> u64 {
        self.first_call.get_or_init(Instant::now).elapsed().as_micros() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAUSE: Duration = Duration::from_millis(20);

    #[test]
    fn a_partition_waits_from_the_first_call_of_the_run() {
        let waits = Waits::new(4, 2);
        waits.note(0);
        std::thread::sleep(PAUSE);
        waits.note(2);
        assert!(waits.longest([].into_iter()) >= PAUSE);
    }

    #[test]
    fn only_a_partition_with_records_left_goes_on_waiting() {
        let waits = Waits::new(2, 2);
        waits.note(0);
        let before = waits.longest([].into_iter());
        std::thread::sleep(PAUSE);
        assert_eq!(waits.longest([].into_iter()), before);
        assert!(waits.longest([1].into_iter()) >= PAUSE);
    }
}
