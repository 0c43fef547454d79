//! Times the handler's calls. A quick call writes to nothing that another slot writes to.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use metrics::{Histogram, Unit, describe_histogram, histogram};
use parking_lot::Mutex;

use super::metrics::HANDLER_TIME;

/// A call that takes this long is recorded by itself. Beside the call, that costs nothing.
const SLOW: Duration = Duration::from_millis(1);
/// Most recorders pay for each sample, so one publication stands for at most this many quick calls.
const MAX_QUICK_SAMPLES: u64 = 10_000;

/// The calls of one worker.
#[derive(Debug)]
pub(crate) struct Calls {
    group: Arc<str>,
    times: Histogram,
    /// Each slot's quick calls, with their count and time as last published.
    slots: Mutex<Vec<(Arc<Quick>, u64, u64)>>,
}

/// One slot's view of [`Calls`].
#[derive(Debug)]
pub(crate) struct Probe {
    pub(super) group: Arc<str>,
    times: Histogram,
    quick: Arc<Quick>,
}

/// Only its slot writes it, and it has a cache line to itself.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Quick {
    calls: AtomicU64,
    nanos: AtomicU64,
}

impl Calls {
    pub(crate) fn new(group: &str) -> Self {
        describe_histogram!(
            HANDLER_TIME,
            Unit::Seconds,
            "How long the handler's calls took, whatever their outcome."
        );
        let times = histogram!(HANDLER_TIME, "group" => group.to_owned());
        Self { group: group.into(), times, slots: Mutex::default() }
    }

    pub(crate) fn probe(&self) -> Probe {
        let quick = Arc::<Quick>::default();
        self.slots.lock().push((quick.clone(), 0, 0));
        Probe { group: self.group.clone(), times: self.times.clone(), quick }
    }

    /// Records the quick calls since the last time, each at their mean.
    pub(crate) fn publish(&self) {
        let (mut calls, mut nanos) = (0, 0);
        for (quick, seen_calls, seen_nanos) in &mut *self.slots.lock() {
            calls += advance(seen_calls, &quick.calls);
            nanos += advance(seen_nanos, &quick.nanos);
        }
        if let Some(mean) = nanos.checked_div(calls) {
            self.times.record_many(Duration::from_nanos(mean), calls.min(MAX_QUICK_SAMPLES) as usize);
        }
    }
}

impl Probe {
    pub(crate) fn note_call(&self, took: Duration) {
        if took >= SLOW {
            return self.times.record(took);
        }
        let Quick { calls, nanos } = &*self.quick;
        nanos.store(nanos.load(Relaxed) + u64::from(took.subsec_nanos()), Relaxed);
        calls.store(calls.load(Relaxed) + 1, Relaxed);
    }
}

fn advance(seen: &mut u64, counter: &AtomicU64) -> u64 {
    let now = counter.load(Relaxed);
    let before = std::mem::replace(seen, now);
    now - before
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Samples(Mutex<Vec<f64>>);

    impl metrics::HistogramFn for Samples {
        fn record(&self, value: f64) {
            self.0.lock().push(value);
        }
    }

    #[test]
    fn slow_calls_are_exact_and_quick_ones_reach_the_recorder_in_bounded_bulk() {
        let samples = Arc::<Samples>::default();
        let calls = Calls { times: Histogram::from_arc(samples.clone()), ..Calls::new("billing") };
        let (one, other) = (calls.probe(), calls.probe());
        let take = || std::mem::take(&mut *samples.0.lock());

        one.note_call(Duration::from_micros(100));
        one.note_call(Duration::from_millis(250));
        other.note_call(Duration::from_micros(400));
        assert_eq!(take(), [0.25]);
        calls.publish();
        calls.publish();
        assert_eq!(take(), [0.00025; 2]);

        (0..100_000).for_each(|_| one.note_call(Duration::from_micros(1)));
        calls.publish();
        assert_eq!(take().len() as u64, MAX_QUICK_SAMPLES);
    }
}
