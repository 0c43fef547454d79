//! Deletes the topic copy at a moment when the workers can rebuild it.
//!
//! An entry that is on no owner's disk is lost with the copy. So the group must be settled when the copy goes,
//! and must stay so until the owners have uploaded their entries.

use std::time::Instant;

use pawl::status::PartitionState;

use super::nodes::Nodes;
use super::{PARTITIONS, SESSION};
use crate::{Scenario, Worker};

const WHOLE_AGAIN: &str = "the topic copy is whole again";

pub(super) fn topic(s: &Scenario) -> String {
    format!("{}.pawl", s.group())
}

/// Each owner, and how many rebuilds it had finished before this one.
pub(super) struct Rebuild(Vec<(Worker, usize)>);

impl Rebuild {
    pub(super) fn provoke(s: &Scenario, members: Vec<Worker>) -> Self {
        wait_to_settle(s, &members);
        let owners = members.into_iter().map(|worker| {
            let finished = rebuilds(&worker);
            (worker, finished)
        });
        let rebuild = Self(owners.collect());
        Nodes(s).delete_topic(&topic(s));
        rebuild
    }

    pub(super) fn wait(self, s: &Scenario) {
        for (worker, before) in self.0 {
            let what = format!("run {} to log {WHOLE_AGAIN:?}", worker.run());
            s.wait_for(&what, || (rebuilds(&worker) > before).then_some(()));
        }
    }
}

fn rebuilds(worker: &Worker) -> usize {
    worker.log().matches(WHOLE_AGAIN).count()
}

/// A member that has died, or has been dropped unawares, causes a rebalance within one session. So the shares
/// must stay as they are for longer than that.
fn wait_to_settle(s: &Scenario, members: &[Worker]) {
    let (mut seen, mut since) = (None, Instant::now());
    s.wait_for("the group to settle", || {
        let now = shares(members);
        if now != seen {
            (seen, since) = (now, Instant::now());
        }
        (seen.is_some() && since.elapsed() > SESSION.mul_f64(1.5)).then_some(())
    });
}

/// Each member's partitions, if every member has some, and every partition is active in exactly one.
fn shares(members: &[Worker]) -> Option<Vec<Vec<i32>>> {
    let share = |worker: &Worker| {
        let partitions = worker.status()?.partitions;
        let is_at_work =
            !partitions.is_empty() && partitions.iter().all(|it| it.state == PartitionState::Active);
        is_at_work.then(|| Vec::from_iter(partitions.iter().map(|it| it.partition)))
    };
    let shares: Vec<_> = members.iter().map(share).collect::<Option<_>>()?;
    let mut owned = shares.concat();
    owned.sort_unstable();
    owned.into_iter().eq(0..PARTITIONS as i32).then_some(shares)
}
