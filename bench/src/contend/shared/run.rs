//! What a contender is told, and what it answers. Other builds read and write these too, so a field may be
//! added but not changed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Work, number};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub brokers: String,
    pub topic: String,
    pub group: String,
    pub partitions: u32,
    pub concurrency: usize,
    /// The topic's records are numbered from 0 to this, and the run ends when each has been handled.
    pub records: usize,
    /// The clock runs from when this many have been handled.
    pub measure_from: usize,
    pub measure_to: usize,
    /// Each call sleeps for one of these, chosen by its record's number.
    pub sleeps: Vec<Sleep>,
    /// One record in this many fails its first call.
    pub fail_every: Option<usize>,
    /// No call returns until this long after the first.
    pub stall_seconds: u64,
    /// Whether records are produced during the run, so that their latency means something.
    pub live: bool,
    /// How long to measure the idle process afterwards.
    pub idle_seconds: u64,
    pub work: Work,
    /// Only the calls of this partition stall.
    pub stalled_partition: Option<i32>,
    /// The run ends this long after the clock started, with records left.
    pub limit_seconds: Option<u64>,
    /// Whether to time how long partitions wait. Their records must be numbered one partition after another.
    pub time_waits: bool,
    /// librdkafka's properties, for all but Pawl.
    pub settings: Vec<(String, String)>,
    /// RustStream's workers, over which it hashes the keys.
    pub lanes: usize,
}

impl Run {
    pub fn sleep_for(&self, value: &[u8]) -> Option<Duration> {
        let millis = self.sleeps[number(value).checked_rem(self.sleeps.len())?].asked_millis;
        (millis > 0).then(|| Duration::from_millis(millis))
    }
}

/// tokio's timers are coarser than the JVM's, so a peer sleeps for as long as tokio really does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sleep {
    pub asked_millis: u64,
    pub measured_nanos: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub p50_millis: f64,
    pub p99_millis: f64,
    pub idle_cores: f64,
    /// How many records had been handled when the clock stopped, if a time limit stopped it.
    pub measured_to: Option<usize>,
    pub longest_wait_seconds: f64,
}
