//! The group's coordinator. As in Kafka, it checks a commit's member and generation, and not who owns what.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::history::Pid;
use crate::model::Commit;

#[derive(Debug)]
pub(super) struct Group {
    pub(super) generation: u32,
    /// Counts whatever members may need to hear of.
    pub(super) changes: u32,
    pub(super) commits: Vec<Option<Commit>>,
    eager: bool,
    members: BTreeSet<Pid>,
    seats: Vec<Seat>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Seat {
    owner: Option<Pid>,
    heir: Option<Pid>,
    revoked: bool,
}

impl Group {
    pub(super) fn new(partitions: usize, eager: bool) -> Self {
        let (commits, seats) = (vec![None; partitions], vec![Seat::default(); partitions]);
        Self { generation: 0, changes: 0, commits, eager, members: BTreeSet::new(), seats }
    }

    pub(super) fn has(&self, pid: Pid) -> bool {
        self.members.contains(&pid)
    }

    pub(super) fn owns(&self, pid: Pid, partition: usize) -> bool {
        self.seats[partition].owner == Some(pid)
    }

    pub(super) fn join(&mut self, pid: Pid, rng: &mut Rng) {
        self.members.insert(pid);
        self.generation += 1;
        self.rebalance(rng);
    }

    pub(super) fn remove(&mut self, pid: Pid, rng: &mut Rng) {
        if self.members.remove(&pid) {
            (0..self.seats.len()).for_each(|partition| self.give_up(pid, partition));
            self.rebalance(rng);
        }
    }

    pub(super) fn rebalance(&mut self, rng: &mut Rng) {
        self.changes += 1;
        for seat in &mut self.seats {
            seat.heir = rng.choice(&self.members).copied();
            seat.revoked |= seat.owner.is_some() && (self.eager || seat.owner != seat.heir);
        }
    }

    pub(super) fn revoked_from(&self, pid: Pid) -> Vec<usize> {
        self.partitions(|seat| seat.revoked && seat.owner == Some(pid))
    }

    pub(super) fn offered_to(&self, pid: Pid) -> Vec<usize> {
        let waits = self.eager && self.seats.iter().any(|seat| seat.revoked);
        self.partitions(|seat| !waits && seat.owner.is_none() && seat.heir == Some(pid))
    }

    pub(super) fn has_news_for(&self, pid: Pid) -> bool {
        !self.has(pid) || !self.revoked_from(pid).is_empty() || !self.offered_to(pid).is_empty()
    }

    pub(super) fn take(&mut self, pid: Pid, partition: usize) {
        self.seats[partition].owner = Some(pid);
        self.generation += 1;
    }

    pub(super) fn give_up(&mut self, pid: Pid, partition: usize) {
        if self.owns(pid, partition) {
            (self.seats[partition].owner, self.seats[partition].revoked) = (None, false);
            self.changes += 1;
        }
    }

    fn partitions(&self, wanted: impl Fn(&Seat) -> bool) -> Vec<usize> {
        (0..self.seats.len()).filter(|&partition| wanted(&self.seats[partition])).collect()
    }
}
