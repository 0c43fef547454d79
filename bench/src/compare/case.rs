//! One comparison: what is read, how, and by whom.

use std::time::Duration;

use super::contender::Contender;
use super::data::Data;
use super::figures::Figures;
use crate::contend::Run;

const DEFAULT_CONCURRENCY: usize = 64;

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub data: Data,
    /// What the handler does. The rest is filled in for each run.
    pub run: Run,
    pub route: Route,
    /// The shares of the records that have been handled when the clock starts, and when it stops.
    pub measured: (f64, f64),
    /// Who runs it beside Pawl.
    pub rivals: &'static [Contender],
}

/// How a contender reaches the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// Through a proxy, with this round trip.
    Distant(Duration),
    /// Through a tap that counts its fetches.
    Tapped,
}

impl Case {
    /// An empty handler on loopback. The clock leaves out the first third, in which the JVM compiles, and the last
    /// tenth, in which partitions run dry.
    pub fn new(name: impl Into<String>, data: Data, rivals: &'static [Contender]) -> Self {
        Self {
            name: name.into(),
            data,
            run: Run { concurrency: DEFAULT_CONCURRENCY, ..Run::default() },
            route: Route::Direct,
            measured: (1.0 / 3.0, 0.9),
            rivals,
        }
    }

    /// The best set-up has the highest median rate or, if the producer sets the rate, the lowest median p99.
    pub fn merit(&self, figures: &Figures) -> f64 {
        if self.data.live.is_some() { -figures.p99_millis() } else { figures.rate() }
    }
}

/// The figures of each contender that ran a case, with its best set-up.
#[derive(Debug)]
pub struct Standings {
    pub name: String,
    pub all: Vec<Figures>,
}

impl Standings {
    pub fn new(case: &Case, setups: &[Figures]) -> Self {
        let best = setups
            .chunk_by(|a, b| a.contender == b.contender)
            .filter_map(|setups| setups.iter().max_by(|a, b| case.merit(a).total_cmp(&case.merit(b))));
        Self { name: case.name.clone(), all: best.cloned().collect() }
    }

    pub fn of(&self, contender: Contender) -> Option<&Figures> {
        self.all.iter().find(|figures| figures.contender == contender)
    }

    pub fn pawl(&self) -> Option<&Figures> {
        self.of(Contender::Pawl)
    }
}
