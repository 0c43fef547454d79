//! Somebody deletes the copy. This works out, from the disks, which promises still hold after that.

use std::collections::BTreeSet;

use super::{Machine, World};
use crate::RecordId;
use crate::dead_letters::Entries;
use crate::simulation::history::Fact;
use crate::simulation::outside::{Outside, Packet};

impl World {
    pub(super) fn delete_copy(&mut self) {
        if self.was_copy_deleted {
            return;
        }
        self.was_copy_deleted = true;
        let outside = &mut self.outside;
        outside.copies.iter_mut().for_each(|copy| copy.delete());
        outside.plan.rules.copy.as_mut().expect("the plan has a copy").id = outside.copies[0].id();
        for partition in 0..outside.plan.partitions {
            if let Some(pid) = self.sole_keeper(partition) {
                self.outside.rewriters.insert(partition, pid);
            } else {
                self.outside.history.unsettled.insert(partition);
            }
        }
        self.note_forfeited();
    }

    /// Excuses the loss of each parked record that neither the new copy nor a disk is bound to keep.
    pub(super) fn note_forfeited(&mut self) {
        if !self.was_copy_deleted {
            return;
        }
        let parked = self.outside.history.facts.iter().filter_map(|(_, fact)| match fact {
            Fact::Parked(record) | Fact::Deferred(record) => Some(*record),
            _ => None,
        });
        for record in parked.collect::<BTreeSet<_>>() {
            let id = self.outside.records[record].0.id();
            let is_copied = self.outside.copies[id.source().partition() as usize].has_seen(&id);
            if !is_copied && !self.machines.iter().any(|machine| machine.keeps(&self.outside, &id)) {
                self.outside.note(Fact::Forfeited(record));
            }
        }
    }

    /// Under strict order, an entry that missed the new copy waits for its worker to own its partition again.
    pub(super) fn move_stranded_entries(&mut self, is_lagging: bool) {
        let outside = &mut self.outside;
        // Each owner starts a record's attempts afresh, so one that keeps failing needs a while to be parked.
        let odds = if is_lagging { 100 } else { 10 };
        if !outside.history.unsettled.is_empty() && outside.rng.u8(..odds) == 0 {
            outside.group.rebalance(&mut outside.rng);
        }
    }

    /// The process that owns the partition, if no other has anything of it on a disk or on the network.
    fn sole_keeper(&self, partition: usize) -> Option<usize> {
        let outside = &self.outside;
        let owner = self
            .workers()
            .find(|worker| worker.is_active(outside, partition) && outside.group.owns(worker.pid, partition))?
            .pid;
        let ids = || {
            outside
                .records
                .iter()
                .map(|(record, _)| record.id())
                .filter(|id| id.source().partition() as usize == partition)
        };
        let is_involved = |machine: &Machine| match &machine.worker {
            Some(worker) if worker.pid == owner => false,
            Some(worker) if worker.state(outside, partition).is_some() => true,
            _ => ids().any(|id| {
                let entries = machine.entries();
                !entries.is_shelved(id.source()) && entries.state(&id).is_ok_and(|state| state.is_some())
            }),
        };
        let is_late_write =
            |(_, pid, packet): &(_, usize, Packet)| *pid != owner && matches!(packet, Packet::Append(..));
        (!self.machines.iter().any(is_involved) && !outside.network.iter().any(is_late_write))
            .then_some(owner)
    }
}

impl Machine {
    fn entries(&self) -> Entries {
        Entries::new(self.disk.clone())
    }

    /// A worker that does not run the entry's partition may have checked the copy already, and be about to purge it.
    fn keeps(&self, outside: &Outside, id: &RecordId) -> bool {
        let Some(state) = self.entries().state(id).ok().flatten() else { return false };
        if self.entries().is_shelved(id.source()) {
            return false;
        }
        state.is_ahead_of_copy()
            || self
                .worker
                .as_ref()
                .is_none_or(|worker| worker.is_active(outside, id.source().partition() as usize))
    }
}
