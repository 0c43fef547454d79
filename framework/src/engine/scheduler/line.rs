//! The lanes of one flow that are ready to run.

use std::collections::VecDeque;

use crate::engine::LaneId;

/// What has happened to a lane so far. Each kind has a queue of its own, so that none can hide another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Past {
    Untried,
    /// Its first record has failed.
    Failed,
    /// Its last call has timed out, so its next may well hang too.
    TimedOut,
}

const PASTS: [Past; 3] = [Past::Untried, Past::Failed, Past::TimedOut];

/// A lane that has left a line, and where it stood.
#[derive(Clone, Copy, Debug)]
pub(super) struct Popped {
    pub(super) lane: LaneId,
    pub(super) past: Past,
    pub(super) was_last: bool,
}

#[derive(Debug, Default)]
pub(super) struct Line {
    queues: [VecDeque<LaneId>; 3],
    /// The queue that was served last.
    last: u8,
    /// After a breaker has closed, the good records may all be at the back. So of this many more untried lanes, every
    /// second is taken from there, or every one.
    from_both_ends: usize,
    only_from_back: bool,
}

impl Line {
    pub(super) fn join(&mut self, lane: LaneId, past: Past, goes_first: bool) {
        let queue = &mut self.queues[past as usize];
        if goes_first { queue.push_front(lane) } else { queue.push_back(lane) }
    }

    pub(super) fn len(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn len_of(&self, past: Past) -> usize {
        self.queues[past as usize].len()
    }

    pub(super) fn serve_the_back(&mut self, only: bool) {
        self.only_from_back = only;
        self.from_both_ends = self.len_of(Past::Untried);
    }

    /// The queues take turns.
    pub(super) fn pop(&mut self, may_hang: bool) -> Option<Popped> {
        let mut in_turn = (1..=PASTS.len()).map(|step| PASTS[(usize::from(self.last) + step) % PASTS.len()]);
        let past = in_turn.find(|&past| self.len_of(past) > 0 && (may_hang || past != Past::TimedOut))?;
        self.last = past as u8;
        self.pop_of(past)
    }

    pub(super) fn pop_of(&mut self, past: Past) -> Option<Popped> {
        let is_from_both_ends = past == Past::Untried && self.from_both_ends > 0;
        self.from_both_ends -= usize::from(is_from_both_ends);
        let (queue, was_last) = (
            &mut self.queues[past as usize],
            is_from_both_ends && (self.only_from_back || self.from_both_ends.is_multiple_of(2)),
        );
        let lane = if was_last { queue.pop_back() } else { queue.pop_front() }?;
        Some(Popped { lane, past, was_last })
    }

    /// Takes the lane for the flow's probe of this number, which starts at 0.
    ///
    /// Only an untried record can show that the others are bad, and the newest is the least like them. One probe in four
    /// is from anywhere in the line, and one is a retry, so that an old record gets its chance to be parked.
    pub(super) fn pop_probe(&mut self, number: u32, may_hang: bool) -> Option<Popped> {
        let untried = self.len_of(Past::Untried);
        let has_retry = self.len_of(Past::Failed) > 0 || (may_hang && self.len_of(Past::TimedOut) > 0);
        if untried == 0 || (number % 4 == 1 && has_retry) {
            // The retry queues come next after this one.
            self.last = Past::Untried as u8;
            return self.pop(may_hang);
        }
        // Steps of the golden ratio spread evenly, however many are taken.
        let anywhere = (f64::from(number / 4) * 0.618_034).fract() * untried as f64;
        let place = if number.is_multiple_of(2) { untried - 1 } else { anywhere as usize };
        let lane = self.queues[Past::Untried as usize].remove(place)?;
        Some(Popped { lane, past: Past::Untried, was_last: place == untried - 1 })
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(LaneId) -> bool) {
        for queue in &mut self.queues {
            queue.retain(|&lane| keep(lane));
        }
    }
}
