//! What every contender does with a record: tick it off, so that a run ends only when all were handled.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::waits::Waits;
use super::{Outcome, Run};

/// A value starts with its record's number and the time at which it was produced.
pub const HEADER_BYTES: usize = 16;

pub fn stamp(value: &mut [u8], number: usize) {
    value[..8].copy_from_slice(&(number as u64).to_be_bytes());
    value[8..HEADER_BYTES].copy_from_slice(&calendar_nanos().to_be_bytes());
}

pub fn number(value: &[u8]) -> usize {
    field(value, 0) as usize
}

pub struct Tally {
    run: &'static Run,
    seen: Vec<AtomicU64>,
    handled: AtomicUsize,
    latencies: Vec<AtomicU64>,
    waits: Option<Waits>,
    from: OnceLock<(Instant, Duration)>,
    to: OnceLock<(Instant, Duration)>,
    done: OnceLock<()>,
}

impl Tally {
    pub fn new(run: &'static Run) -> Self {
        let zeros = |len| std::iter::repeat_with(AtomicU64::default).take(len).collect();
        Self {
            run,
            seen: zeros(run.records.div_ceil(64)),
            handled: AtomicUsize::new(0),
            latencies: zeros(if run.live { run.records } else { 0 }),
            waits: run.time_waits.then(|| Waits::new(run.records, run.partitions as usize)),
            from: OnceLock::new(),
            to: OnceLock::new(),
            done: OnceLock::new(),
        }
    }

    pub fn note(&self, value: &[u8]) {
        let number = number(value);
        let bit = 1 << (number % 64);
        if self.seen[number / 64].fetch_or(bit, Relaxed) & bit != 0 {
            return;
        }
        if let Some(latency) = self.latencies.get(number) {
            latency.store(calendar_nanos().saturating_sub(field(value, 8)), Relaxed);
        }
        if let Some(waits) = &self.waits {
            waits.note(number);
        }
        let handled = self.handled.fetch_add(1, Relaxed) + 1;
        for (count, mark) in [(self.run.measure_from, &self.from), (self.run.measure_to, &self.to)] {
            if handled == count {
                mark.get_or_init(|| (Instant::now(), cpu_time()));
            }
        }
        if handled == self.run.records {
            self.done.get_or_init(|| ());
        }
    }

    pub fn wait(&self) -> Outcome {
        let (start, cpu_before) = *self.from.wait();
        let mut measured_to = None;
        if let Some(limit) = self.run.limit_seconds {
            std::thread::sleep(Duration::from_secs(limit));
            if self.to.set((Instant::now(), cpu_time())).is_ok() {
                measured_to = Some(self.handled.load(Relaxed));
            }
        } else {
            self.done.wait();
        }
        let (end, cpu_after) = *self.to.wait();
        let longest_wait = self.waits.as_ref().map(|waits| waits.longest(self.left()));
        let mut latencies: Vec<_> =
            self.latencies.iter().skip(self.run.measure_from).map(|nanos| nanos.load(Relaxed)).collect();
        latencies.sort_unstable();
        let percentile =
            |percent| latencies.get(latencies.len() * percent / 100).map_or(0.0, |&nanos| nanos as f64 / 1e6);
        Outcome {
            seconds: (end - start).as_secs_f64(),
            cpu_seconds: (cpu_after - cpu_before).as_secs_f64(),
            p50_millis: percentile(50),
            p99_millis: percentile(99),
            idle_cores: 0.0,
            measured_to,
            longest_wait_seconds: longest_wait.unwrap_or_default().as_secs_f64(),
        }
    }

    fn left(&self) -> impl Iterator<Item = usize> {
        (0..self.run.records)
            .filter(|number| self.seen[number / 64].load(Relaxed) & (1 << (number % 64)) == 0)
    }
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn field(value: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(*value[at..].first_chunk().expect("every value has a header"))
}

fn calendar_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}
