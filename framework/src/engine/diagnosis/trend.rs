//! Whether a worker keeps up, from a look at its load each second.

use std::collections::VecDeque;
use std::time::Instant;

/// The ends of partitions that are not being fetched move in steps about five seconds apart. Comparing the means of two
/// halves of this length takes those steps out.
const HALF: usize = 5;
/// A worker is behind if what waits would take it longer than this.
const BEHIND_SECONDS: f64 = 5.0;

/// The unfinished records at one moment.
#[derive(Debug, Default)]
pub(in crate::engine) struct Load {
    /// Those that only lack time, running or not.
    pub(in crate::engine) runnable: u64,
    /// Those of them that the pool has, or that wait for their batch to fill.
    pub(in crate::engine) under_way: u64,
    /// Those that wait for a retry, a breaker, a stuck record or an operator.
    pub(in crate::engine) held_back: u64,
    /// The lanes that run, or could.
    pub(in crate::engine) ready_lanes: usize,
    /// Of those, the position of the first record of the longest, and its length.
    pub(in crate::engine) longest_lane: Option<(String, usize)>,
    /// Whether that record is old. A key can be far behind while the worker as a whole is not.
    pub(in crate::engine) is_longest_lane_late: bool,
    pub(in crate::engine) obstacle: Obstacle,
}

/// Why more of the runnable records are not running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) enum Obstacle {
    RateLimit,
    TenantLimits,
    /// The adaptive limit is below the ceiling.
    Downstream,
    /// They wait for earlier ones of their lanes.
    Order,
    /// The worker's own slots, processors or network.
    #[default]
    Capacity,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Pace {
    pub(in crate::engine) is_behind: bool,
    /// Whether any record has finished in the last seconds.
    pub(in crate::engine) is_moving: bool,
    /// By how many records a second the backlog shrinks. `None` until the worker has been behind for long enough to tell.
    pub(in crate::engine) gain: Option<f64>,
    /// What has kept it behind through the last seconds.
    pub(in crate::engine) lasting_obstacle: Option<Obstacle>,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Trend {
    looks: VecDeque<Look>,
}

#[derive(Debug)]
struct Look {
    at: Instant,
    finished: u64,
    waiting: u64,
    is_behind: bool,
    obstacle: Option<Obstacle>,
}

impl Trend {
    /// Takes the number of records that have `finished` since the worker started.
    pub(in crate::engine) fn note(&mut self, now: Instant, finished: u64, load: &Load) {
        let is_behind = self.is_behind(now, finished, load);
        let has_hot_key = load.obstacle == Obstacle::Order && load.is_longest_lane_late;
        let obstacle = (is_behind || has_hot_key).then_some(load.obstacle);
        self.looks.push_back(Look { at: now, finished, waiting: load.waiting(), is_behind, obstacle });
        if self.looks.len() > 2 * HALF {
            self.looks.pop_front();
        }
    }

    /// For a time that says nothing of the worker's pace, such as a pause.
    pub(in crate::engine) fn forget(&mut self) {
        self.looks.clear();
    }

    pub(in crate::engine) fn pace(&self, now: Instant, finished: u64, load: &Load) -> Pace {
        let is_behind = self.is_behind(now, finished, load);
        let latest = self.looks.back().and_then(|look| look.obstacle);
        let has_lasted = self.looks.iter().rev().take_while(|look| look.obstacle == latest).count() >= HALF;
        Pace {
            is_behind,
            is_moving: self.looks.front().is_some_and(|first| finished > first.finished),
            gain: self.gain(),
            lasting_obstacle: latest.filter(|_| has_lasted && load.waiting() > 0),
        }
    }

    fn is_behind(&self, now: Instant, finished: u64, load: &Load) -> bool {
        let rate = self.looks.front().map_or(0.0, |first| {
            (finished - first.finished) as f64 / now.duration_since(first.at).as_secs_f64().max(1.0)
        });
        load.waiting() as f64 > BEHIND_SECONDS * rate
    }

    fn gain(&self) -> Option<f64> {
        if self.looks.len() < 2 * HALF || !self.looks.iter().all(|look| look.is_behind) {
            return None;
        }
        let mean = |from| {
            self.looks.range(from..from + HALF).map(|look| look.waiting as f64).sum::<f64>() / HALF as f64
        };
        Some((mean(0) - mean(HALF)) / (self.looks[HALF].at - self.looks[0].at).as_secs_f64())
    }
}

impl Load {
    pub(in crate::engine) fn add(&mut self, records: u64, are_held_back: bool) {
        if are_held_back {
            self.held_back += records;
        } else {
            self.runnable += records;
        }
    }

    fn waiting(&self) -> u64 {
        self.runnable - self.under_way
    }
}
