//! Partitions that are behind take turns, as many at a time as the budget has room for.
//!
//! Left alone, librdkafka would fill each fetch with the same partitions, and move on by one partition a fetch. A
//! partition that keeps up is never paused, and always finds room in a fetch.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Fetching;

/// The time in which all that wait should have had a turn. The end of a turn wastes one fetch of the partition, so
/// a shorter time costs throughput.
const ROUND: Duration = Duration::from_secs(11);
/// A turn ends early once a record has been queued for this long. The handlers are the limit then, not the network.
const UNUSED_AFTER: Duration = Duration::from_millis(500);
/// After this, a partition that gets nothing no longer keeps others out. Its leader may be down.
const SILENT_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Place<'a> {
    pub(super) fetching: &'a Fetching,
    /// Half of what it may come to hold: two fetches or all of its lag, or its queue if that is longer.
    pub(super) cost: usize,
    pub(super) is_behind: bool,
    pub(super) is_running_low: bool,
    /// A queued record keeps the whole answer that it came in from being freed. So a queue that stands still while
    /// others move must be dropped, however short it is.
    pub(super) is_stale: bool,
}

/// Partitions by their index.
#[derive(Debug, Default)]
pub(super) struct Turns {
    pub(super) to_pause: Vec<usize>,
    pub(super) to_resume: Vec<usize>,
    /// Those that are behind and have a turn, once this is carried out.
    pub(super) fetching: Vec<usize>,
    /// Whether any was waiting for a turn.
    pub(super) is_contested: bool,
}

pub(super) fn take(now: Instant, budget: usize, all: &[Place<'_>]) -> Turns {
    let mut turns = Turns::default();
    let (mut fetching, mut waiting) = (Vec::new(), Vec::new());
    let others_flow = all.iter().any(|it| it.is_behind && it.fetching.has_flowed_since(now, SILENT_AFTER));
    for (index, place) in all.iter().enumerate() {
        if place.fetching.is_paused {
            waiting.extend(place.is_running_low.then_some(index));
        } else if place.is_stale || (others_flow && place.fetching.is_neglected(now)) {
            // A batch that is too large for its fetch goes only to the first partition of a request, and librdkafka
            // may never come round to this one. One that is resumed lines up again, and is soon the first.
            turns.to_pause.push(index);
        } else if place.is_behind && place.fetching.silence(now) < SILENT_AFTER {
            fetching.push(index);
        }
    }
    // The first to leave, and the first to come.
    fetching.sort_by_key(|&index| (!all[index].fetching.has_been_served(), all[index].fetching.since));
    waiting.sort_by_key(|&index| all[index].fetching.last_served);
    turns.is_contested = !waiting.is_empty();

    let full_turn = ROUND.mul_f64(fetching.len() as f64 / (fetching.len() + waiting.len()).max(1) as f64);
    let is_over = |&index: &usize| {
        let fetching = all[index].fetching;
        fetching.has_been_served()
            && (now >= fetching.since + full_turn || fetching.age_of_oldest(now) >= UNUSED_AFTER)
    };
    let mut used: usize = fetching.iter().map(|&index| all[index].cost).sum();
    let mut fetching = VecDeque::from(fetching);
    while used > budget && fetching.len() > 1 {
        let index = fetching.pop_front().expect("there are two");
        used -= all[index].cost;
        turns.to_pause.push(index);
    }
    let (mut over, staying): (VecDeque<_>, _) = fetching.into_iter().partition(is_over);
    for index in waiting {
        let fits = |used| used == 0 || used + all[index].cost <= budget;
        while !fits(used)
            && let Some(leaving) = over.pop_front()
        {
            used -= all[leaving].cost;
            turns.to_pause.push(leaving);
        }
        if !fits(used) {
            break;
        }
        used += all[index].cost;
        turns.to_resume.push(index);
    }
    turns.fetching = staying.into_iter().chain(over).chain(turns.to_resume.iter().copied()).collect();
    turns
}
