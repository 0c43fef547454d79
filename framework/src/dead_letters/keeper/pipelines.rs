//! A key's backlog drains without a sync or a round trip for each record.
//!
//! Once the first entry of a lane has succeeded, the held ones behind it are handed out ahead of their turn, as
//! **followers**. The session runs them in order, and gives the rest back if one does not succeed. Nothing is written
//! when a follower goes out, so a crash finds it as it was, and repeats at most [`MAX_OUT`] of them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::replays::{Via, charge};
use super::{Keeper, Now};
use crate::dead_letters::format::{Stage, State};
use crate::engine::Due;
use crate::{Error, RecordId, TopicPartition};

/// The most entries of one lane that are out. With the copy 20 ms away, that allows about 10,000 a second.
const MAX_OUT: usize = 1000;
/// A lane has out three times what it finished in this time, so a slow one keeps few entries from operators.
const PACE_PERIOD: Duration = Duration::from_secs(1);
/// After a crash, a lane has out only one more entry for so many successes. If a follower has killed the process,
/// each restart then gets this many times nearer to it, until it is the first, and its deaths are counted.
const SUCCESSES_FOR_EACH_AFTER_A_CRASH: usize = 16;
/// While no slot for replays is free, a lane gives up its own after this long.
const TURN: Duration = Duration::from_secs(2);

/// The entries of one lane that are out.
#[derive(Debug)]
pub(super) struct Pipeline {
    pub(super) out: usize,
    bytes: u64,
    /// The entry that went out last.
    last: (RecordId, State),
    /// No more followers go out until all that are out have come back.
    is_stopped: bool,
    has_news: bool,
    began: Instant,
    /// The times of its latest successes.
    successes: VecDeque<Instant>,
    caution: Caution,
}

/// Keeps few entries out after a crash.
#[derive(Debug, Default)]
pub(super) struct Caution {
    successes_since_a_crash: Option<usize>,
}

impl Caution {
    pub(super) fn note_crash(&mut self) {
        self.successes_since_a_crash = Some(0);
    }

    pub(super) fn note_success(&mut self) {
        self.successes_since_a_crash = self.successes_since_a_crash.map(|count| count + 1);
    }

    pub(super) fn most_out(&self) -> usize {
        self.successes_since_a_crash
            .map_or(MAX_OUT, |count| (1 + count / SUCCESSES_FOR_EACH_AFTER_A_CRASH).min(MAX_OUT))
    }
}

impl Pipeline {
    pub(super) fn new(now: Now, id: &RecordId, state: &State) -> Self {
        Self {
            out: 0,
            bytes: 0,
            last: (id.clone(), state.clone()),
            is_stopped: false,
            has_news: false,
            began: now.instant,
            successes: VecDeque::new(),
            caution: Caution::default(),
        }
    }

    /// The lane's first entry goes out. With others still out, it has come back or got ahead of them.
    pub(super) fn note_first(&mut self, now: Now, state: &State) {
        self.is_stopped = self.out > 0;
        self.began = now.instant;
        if state.unreturned > 0 {
            self.caution.note_crash();
        }
    }

    pub(super) fn note_out(&mut self, id: &RecordId, state: &State) {
        self.out += 1;
        self.bytes += charge(state);
        self.last = (id.clone(), state.clone());
        self.has_news = true;
    }

    pub(super) fn note_back(&mut self, now: Now, bytes: u64, succeeded: bool) {
        self.out -= 1;
        self.bytes -= bytes;
        self.has_news = true;
        if !succeeded {
            self.is_stopped = true;
            self.successes.clear();
            return;
        }
        if self.successes.len() == MAX_OUT {
            self.successes.pop_front();
        }
        self.successes.push_back(now.instant);
        self.caution.note_success();
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// The session drops the followers of a partition that it loses, even if it gets it back at once.
    pub(super) fn stop_if_of(&mut self, partition: &TopicPartition) {
        self.is_stopped |= self.last.0.source() == partition;
    }

    fn room(&self, now: Now) -> usize {
        let lately =
            self.successes.len() - self.successes.partition_point(|&at| at + PACE_PERIOD < now.instant);
        (1 + 3 * lately).min(self.caution.most_out()).saturating_sub(self.out)
    }
}

impl Keeper {
    pub(super) fn fill_pipelines(&mut self, now: Now) -> Result<(), Error> {
        self.replays.pipelines.retain(|_, pipeline| pipeline.out > 0);
        let with_news = self.replays.pipelines.iter().filter(|(_, pipeline)| pipeline.has_news);
        for lane in Vec::from_iter(with_news.map(|(&lane, _)| lane)) {
            let is_in_order = self.mark_first(lane)?;
            let has_free_slot = self.replays.has_free_slot();
            let pipeline = self.replays.pipelines.get_mut(&lane).expect("it was just listed");
            pipeline.has_news = false;
            pipeline.is_stopped |= !is_in_order || (!has_free_slot && now.instant > pipeline.began + TURN);
            self.send_followers(now, lane)?;
        }
        Ok(())
    }

    /// Stores the attempt of a follower that has become the first of its lane, so that a crash leaves a trace there.
    /// Returns false if the first is not out, as when an operator has imported an earlier record.
    fn mark_first(&mut self, lane: u64) -> Result<bool, Error> {
        let first = self.entries().lane(lane).next().transpose()?;
        let Some(id) = first.filter(|id| self.replays.is_out(id)) else { return Ok(false) };
        let state = self.ledger.state(&id)?;
        if !state.out && self.copy.may_change(&id, &state) {
            self.mark_as_out(&id, &state)?;
        }
        Ok(true)
    }

    fn send_followers(&mut self, now: Now, lane: u64) -> Result<(), Error> {
        let pipeline = &self.replays.pipelines[&lane];
        let (last, last_state) = &pipeline.last;
        let room = pipeline.room(now);
        if room == 0 || pipeline.is_stopped || self.replays.limit == 0 || !self.is_open(last.source()) {
            return Ok(());
        }
        let needs_owner = self.needs_owner(last.source());
        // A partition that does not exist may come to, with an owner that the session never hears of.
        if self.rules.copy.is_some() && !needs_owner {
            return Ok(());
        }
        // The other half is for the first entries of other lanes.
        let half = self.rules.max_replay_bytes / 2;
        let share = half / self.replays.pipelines.len() as u64;
        let mut free_bytes =
            share.saturating_sub(pipeline.bytes).min(self.free_replay_bytes().saturating_sub(half));
        let (mut followers, mut more_held) = (Vec::new(), false);
        for id in self.entries().behind(last, last_state) {
            let id = id?;
            let state = self.ledger.state(&id)?;
            let has_never_run = state.stage() == Stage::Held && state.calls == 0 && !self.replays.is_out(&id);
            let may_go = has_never_run && id.source() == last.source() && self.copy.may_change(&id, &state);
            if !may_go || followers.len() == room || charge(&state) > free_bytes {
                more_held = true;
                break;
            }
            free_bytes -= charge(&state);
            followers.push((id, state));
        }
        for (id, state) in followers {
            self.send_out(
                id,
                &state,
                Due { needs_owner, follows: true, more_held, ..Due::default() },
                Via::Pipeline(lane),
            )?;
        }
        Ok(())
    }
}
