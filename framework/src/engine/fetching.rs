//! Only so many partitions may hold a backlog in librdkafka's memory at once.
//!
//! Each partition prefetches into a queue of its own, so a thousand that are behind would take a thousand
//! times the memory. Past the limit they are paused, which frees their queues, and take turns. A partition that
//! keeps up holds nothing and is never paused. One that has sent nothing yet, not even its end, is taken to be
//! behind as soon as too many others are.

use std::time::{Duration, Instant};

use super::PartitionId;

pub(super) const MAX_BACKLOGS: usize = 16;
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How long a partition may fetch while others wait.
const SLICE: Duration = Duration::from_millis(500);

/// How one partition is being fetched.
#[derive(Debug)]
pub(super) struct Fetching {
    pub(super) assigned: Instant,
    /// The size of the largest record in the last read that brought any.
    pub(super) largest: usize,
    /// Whether it has been neither read nor paused since it was assigned.
    pub(super) is_new: bool,
    state: State,
    /// When it was last paused or resumed.
    since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Its queue has been empty since the last check.
    KeepingUp,
    /// Its queue has held records since the last check.
    Filling,
    /// For longer than that.
    Behind,
    Paused,
    /// Its records are on their way.
    Resumed,
}

/// One check of all partitions. Each list has the time since which a partition has been in it.
#[derive(Debug, Default)]
pub(super) struct Backlogs {
    behind: Vec<(Instant, PartitionId)>,
    waiting: Vec<(Instant, PartitionId)>,
    silent: Vec<(Instant, PartitionId)>,
}

impl Fetching {
    pub(super) fn new(now: Instant) -> Self {
        Self { assigned: now, largest: usize::MAX, is_new: true, state: State::KeepingUp, since: now }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.state == State::Paused
    }

    pub(super) fn note_read(&mut self, more_waiting: bool) {
        self.is_new = false;
        if !more_waiting && !self.is_paused() {
            self.state = State::KeepingUp;
        }
    }

    pub(super) fn set_paused(&mut self, now: Instant, paused: bool) {
        self.state = if paused { State::Paused } else { State::Resumed };
        self.since = now;
        self.is_new = false;
    }
}

impl Backlogs {
    /// `is_running_low` says whether the session could use more of the partition's records.
    pub(super) fn check(
        &mut self,
        now: Instant,
        id: PartitionId,
        fetching: &mut Fetching,
        has_records: bool,
        is_running_low: bool,
    ) {
        fetching.state = match fetching.state {
            State::Paused => State::Paused,
            State::Resumed if now < fetching.since + SLICE => State::Resumed,
            _ if !has_records => State::KeepingUp,
            State::KeepingUp => State::Filling,
            State::Filling | State::Behind | State::Resumed => State::Behind,
        };
        match fetching.state {
            State::Behind | State::Resumed => self.behind.push((fetching.since, id)),
            State::Paused if is_running_low => self.waiting.push((fetching.since, id)),
            State::KeepingUp | State::Filling if fetching.is_new => self.silent.push((fetching.since, id)),
            _ => {}
        }
    }

    /// The partitions to pause, and those to resume. Whichever has been in its state for longest goes first.
    pub(super) fn rotate(self, now: Instant) -> [Vec<PartitionId>; 2] {
        let Self { mut behind, mut waiting, mut silent } = self;
        behind.sort_unstable();
        waiting.sort_unstable();
        let surplus = behind.len().saturating_sub(MAX_BACKLOGS);
        let overdue = behind.partition_point(|&(since, _)| since + SLICE <= now);
        let wanted = (behind.len() + waiting.len()).saturating_sub(MAX_BACKLOGS);
        let leaving = wanted.min(overdue).max(surplus);
        waiting.truncate(MAX_BACKLOGS - (behind.len() - leaving));
        if surplus == 0 {
            silent.clear();
        }
        silent.extend(&behind[..leaving]);
        [silent, waiting].map(|partitions| partitions.into_iter().map(|(_, id)| id).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks every 20 ms, and returns for how many checks each partition was not paused.
    fn checks_unpaused(partitions: usize, checks: u32, has_records: impl Fn(usize) -> bool) -> Vec<u32> {
        let start = Instant::now();
        let mut all = Vec::from_iter((0..partitions).map(|_| Fetching::new(start)));
        let mut unpaused = vec![0; partitions];
        for check in 0..checks {
            let (now, mut backlogs) = (start + CHECK_INTERVAL * check, Backlogs::default());
            for (id, fetching) in all.iter_mut().enumerate() {
                fetching.note_read(has_records(id));
                backlogs.check(now, PartitionId(id), fetching, has_records(id), true);
            }
            for (ids, paused) in backlogs.rotate(now).into_iter().zip([true, false]) {
                ids.into_iter().for_each(|id| all[id.0].set_paused(now, paused));
            }
            let fetching = (0..partitions).filter(|&id| !all[id].is_paused());
            assert!(check == 0 || fetching.clone().filter(|&id| has_records(id)).count() <= MAX_BACKLOGS);
            fetching.for_each(|id| unpaused[id] += 1);
        }
        unpaused
    }

    #[test]
    fn partitions_that_are_behind_share_the_time_and_one_that_keeps_up_is_never_paused() {
        let unpaused = checks_unpaused(4 * MAX_BACKLOGS + 1, 1000, |id| id > 0);
        assert_eq!(unpaused[0], 1000);
        assert!(unpaused[1..].iter().all(|checks| (225..=275).contains(checks)), "{unpaused:?}");
    }

    #[test]
    fn few_partitions_are_never_paused() {
        assert_eq!(checks_unpaused(MAX_BACKLOGS, 100, |_| true), [100; MAX_BACKLOGS]);
    }
}
