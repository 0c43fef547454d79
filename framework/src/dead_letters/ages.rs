//! When the entries were parked, coarsely enough that a year of them takes little room.

use std::collections::BTreeMap;
use std::time::Duration;

use super::format::{Stage, State};

const PERIOD_MILLIS: i64 = 5 * 60 * 1000;

/// For each stage, its entries by the period in which they were parked.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ages([BTreeMap<i64, u64>; 4]);

/// One period's count, as a clean close saves it.
#[derive(prost::Message)]
pub(super) struct SavedPeriod {
    #[prost(enumeration = "Stage", tag = 1)]
    stage: i32,
    #[prost(int64, tag = 2)]
    period: i64,
    #[prost(uint64, tag = 3)]
    entries: u64,
}

impl Ages {
    /// The age of each stage's oldest entry, short by less than a period.
    pub(crate) fn oldest(&self, now_millis: i64) -> [Duration; 4] {
        self.0.each_ref().map(|periods| {
            let end =
                periods.keys().next().map_or(now_millis, |period| (period + 1).saturating_mul(PERIOD_MILLIS));
            Duration::from_millis(now_millis.saturating_sub(end).max(0) as u64)
        })
    }

    pub(super) fn add(&mut self, state: &State) {
        *self.0[state.stage() as usize].entry(state.parked_at / PERIOD_MILLIS).or_default() += 1;
    }

    pub(super) fn remove(&mut self, state: &State) {
        let (periods, period) = (&mut self.0[state.stage() as usize], state.parked_at / PERIOD_MILLIS);
        if let Some(entries @ 2..) = periods.remove(&period) {
            periods.insert(period, entries - 1);
        }
    }

    pub(super) fn save(&self) -> Vec<SavedPeriod> {
        let saved = self.0.iter().zip(0..).flat_map(|(periods, stage)| {
            periods.iter().map(move |(&period, &entries)| SavedPeriod { stage, period, entries })
        });
        saved.collect()
    }

    pub(super) fn load(saved: &[SavedPeriod]) -> Self {
        let mut ages = Self::default();
        for saved in saved {
            ages.0[saved.stage() as usize].insert(saved.period, saved.entries);
        }
        ages
    }

    pub(super) fn entries(&self) -> u64 {
        self.0.iter().flat_map(BTreeMap::values).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_age_follows_the_entries_as_they_leave() {
        let minutes = |count: i64| count * 60_000;
        let states = [0, 1, 30].map(|at| State { parked_at: minutes(at), ..State::default() });
        let mut ages = Ages::default();
        states.iter().for_each(|state| ages.add(state));
        assert_eq!((Ages::load(&ages.save()), ages.entries()), (ages.clone(), 3));
        for (state, left) in states.iter().zip([55, 25, 0]) {
            ages.remove(state);
            assert_eq!(ages.oldest(minutes(60)).map(|age| age.as_secs() / 60), [left, 0, 0, 0]);
        }
    }
}
