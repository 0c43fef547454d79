//! Notices partitions that the group has given to nobody, and says when this worker is to force a rebalance.
//!
//! Under the classic protocol one member computes the assignment, from the topics as they are at that moment. If a
//! topic is away just then, or a static member comes back with other topics, nothing has it computed again.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::engine::Members;

/// How often a group is looked at while all is well.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);
/// After a topic has been replaced, the time that librdkafka gets to rebalance by itself.
const AFTER_REPLACEMENT: Duration = Duration::from_secs(5);
/// Otherwise, what it gets beyond a drain: more than the 30 seconds in which it finds added partitions.
const AFTER_DRAIN: Duration = Duration::from_secs(45);
/// Each member waits this much longer than the one before, so that one rebalance is forced and not one for each.
const STAGGER: Duration = Duration::from_secs(10);
const MAX_PATIENCE: Duration = Duration::from_mins(15);

pub(crate) struct Owners {
    drain_timeout: Duration,
    next_look: Instant,
    /// Whether a topic was replaced since every partition last had an owner.
    was_replaced: bool,
    /// Since when some partition has had no owner.
    unowned_since: Option<Instant>,
    /// Since when it has had none in the present assignment.
    settled_since: Option<Instant>,
}

impl Owners {
    pub(crate) fn new(drain_timeout: Duration, now: Instant) -> Self {
        Self { drain_timeout, next_look: now, was_replaced: false, unowned_since: None, settled_since: None }
    }

    pub(crate) fn wants_a_look(&self, now: Instant) -> bool {
        now >= self.next_look
    }

    pub(crate) fn note_new_partitions(&mut self, now: Instant) {
        self.next_look = now;
    }

    pub(crate) fn note_replaced_topic(&mut self, now: Instant) {
        self.next_look = now;
        self.was_replaced = true;
    }

    pub(crate) fn note_rebalance(&mut self, now: Instant) {
        self.next_look = now;
        self.settled_since = None;
    }

    /// Returns the partitions that have no owner, if the time has come for the member `me` to force a rebalance.
    pub(crate) fn observe<'a>(
        &mut self,
        now: Instant,
        members: &Members,
        me: &str,
        partitions: impl Iterator<Item = (&'a str, i32)>,
    ) -> Option<Vec<(&'a str, i32)>> {
        let Some(rank) = rank(members, me) else {
            self.settled_since = None;
            return None;
        };
        let owned: HashSet<_> =
            members.values().flatten().map(|(topic, number)| (topic.as_str(), *number)).collect();
        let unowned: Vec<_> = partitions.filter(|partition| !owned.contains(partition)).collect();
        if unowned.is_empty() {
            *self = Self::new(self.drain_timeout, now + LOOK_INTERVAL);
            return None;
        }
        let unowned_since = *self.unowned_since.get_or_insert(now);
        let settled_since = *self.settled_since.get_or_insert(now);
        // If rebalances do not help, every member waits about twice as long after each.
        let patience = self.least_patience().max(MAX_PATIENCE.min(settled_since - unowned_since));
        if now < settled_since + patience + STAGGER * rank {
            return None;
        }
        self.settled_since = None;
        Some(unowned)
    }

    /// In a cooperative rebalance the group is stable, and a moving partition has no owner, while it drains.
    fn least_patience(&self) -> Duration {
        if self.was_replaced { AFTER_REPLACEMENT } else { self.drain_timeout + AFTER_DRAIN }
    }
}

/// The member that has the least to give up goes first.
fn rank(members: &Members, me: &str) -> Option<u32> {
    let mine = (members.get(me)?.len(), me);
    Some(members.iter().filter(|(id, partitions)| (partitions.len(), id.as_str()) < mine).count() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAIN: Duration = Duration::from_secs(30);

    /// The member `busy` owns partition 0 of `orders`, and `idle` owns nothing.
    fn stable() -> Members {
        Members::from([("busy".into(), vec![("orders".into(), 0)]), ("idle".into(), Vec::new())])
    }

    /// The seconds at which `me` forces a rebalance, in ten minutes during which the assignment stays as it is.
    fn forced(me: &str, members: Members, partitions: i32, was_replaced: bool) -> Vec<u64> {
        let start = Instant::now();
        let mut owners = Owners::new(DRAIN, start);
        if was_replaced {
            owners.note_replaced_topic(start);
        }
        let mut seconds = Vec::new();
        for second in 0..600 {
            let (now, all) = (start + Duration::from_secs(second), (0..partitions).map(|n| ("orders", n)));
            if let Some(unowned) = owners.observe(now, &members, me, all) {
                assert_eq!(unowned, [("orders", 1)]);
                seconds.push(second);
            }
        }
        seconds
    }

    #[test]
    fn no_rebalance_is_forced_on_a_group_that_is_whole_or_busy_or_not_ours() {
        assert_eq!(forced("idle", stable(), 1, true), [0; 0]);
        assert_eq!(forced("idle", Members::new(), 2, true), [0; 0]);
        assert_eq!(forced("stranger", stable(), 2, true), [0; 0]);
    }

    #[test]
    fn the_idlest_member_goes_first_and_rebalances_that_do_not_help_grow_rare() {
        assert_eq!(forced("idle", stable(), 2, true), [5, 12, 26, 54, 110, 222, 446]);
        assert_eq!(forced("busy", stable(), 2, true)[0], 15);
    }

    #[test]
    fn a_partition_that_may_be_draining_is_given_time() {
        assert_eq!(forced("idle", stable(), 2, false), [75, 152, 306]);
    }
}
