//! Entries that are due go out to the session.

use std::collections::BTreeMap;

use super::crashes::CRASHES_TO_SUSPECT;
use super::{Edit, Keeper, Now, StoreEvent};
use crate::dead_letters::format::{Stage, State};
use crate::dead_letters::keys::{self, Table};
use crate::engine::{Due, LaneKey, ReplayAccess};
use crate::{Error, RecordId, TopicPartition};

#[derive(Debug, Default)]
pub(super) struct Replays {
    pub(super) limit: usize,
    access: BTreeMap<TopicPartition, ReplayAccess>,
    /// The entries that the session has, with their sizes.
    out: BTreeMap<RecordId, u64>,
    out_bytes: u64,
    /// Where the next round starts, so that partitions take turns.
    last_served: Option<TopicPartition>,
}

impl Replays {
    /// Whether the entry is being replayed, and so cannot be changed by an operator.
    pub(super) fn is_out(&self, id: &RecordId) -> bool {
        self.out.contains_key(id)
    }
}

impl Keeper {
    pub(super) fn set_access(&mut self, partition: TopicPartition, access: ReplayAccess) {
        if access == ReplayAccess::Owned {
            self.owned.entry(partition.clone()).and_modify(|owned| owned.catch_up = None);
        }
        self.ledger.next_due.insert(partition.clone(), 0);
        self.replays.access.insert(partition, access);
    }

    pub(super) fn take_back(&mut self, id: &RecordId) {
        self.replays.out_bytes -= self.replays.out.remove(id).unwrap_or(0);
        // A restore may have made the entry due again while it was out. `hand_out_of` then skipped it and
        // dropped its due time, so the partition must be looked at again.
        self.ledger.next_due.insert(id.source().clone(), 0);
    }

    pub(super) fn next_due(&self) -> Option<i64> {
        let open = self.ledger.next_due.iter().filter(|(partition, _)| self.is_open(partition));
        open.map(|(_, &due)| due).min().filter(|_| self.replay_room() > 0)
    }

    pub(super) fn hand_out(&mut self, now: Now) -> Result<(), Error> {
        let due = self
            .ledger
            .next_due
            .iter()
            .filter(|&(partition, &due)| due <= now.millis && self.is_open(partition));
        let mut partitions: Vec<_> = due.map(|(partition, _)| partition.clone()).collect();
        let served =
            partitions.partition_point(|partition| Some(partition) <= self.replays.last_served.as_ref());
        partitions.rotate_left(served);
        let share = self.replay_room().div_ceil(partitions.len().max(1));
        for partition in partitions {
            if self.replay_room() == 0 {
                break;
            }
            self.hand_out_of(now, &partition, share)?;
            self.replays.last_served = Some(partition);
        }
        Ok(())
    }

    fn replay_room(&self) -> usize {
        let fits = self.replays.out_bytes < self.rules.max_replay_bytes;
        if fits { self.replays.limit.saturating_sub(self.replays.out.len()) } else { 0 }
    }

    fn is_open(&self, partition: &TopicPartition) -> bool {
        let owned = self.owned.get(partition);
        if self.copy.is_restoring(partition) {
            return false;
        }
        match self.replays.access.get(partition).copied().unwrap_or_default() {
            ReplayAccess::Owned => owned.is_some(),
            ReplayAccess::Unowned => {
                !self.needs_owner(partition) && (owned.is_none() || !self.rules.consuming)
            }
            ReplayAccess::Paused => false,
        }
    }

    /// Whether only the group's owner of the partition may replay its entries.
    fn needs_owner(&self, partition: &TopicPartition) -> bool {
        self.rules.consuming
            && (self.rules.strict || self.copy.is_attached(partition))
            && !self.copy.is_orphan(partition)
    }

    fn hand_out_of(&mut self, now: Now, partition: &TopicPartition, mut share: usize) -> Result<(), Error> {
        let entries = self.entries().clone();
        self.ledger.next_due.remove(partition);
        for row in entries.scan(Table::Due.key().partition(partition).all()) {
            let (key, _) = row?;
            let (id, due_at) = (keys::id_in(&key)?, keys::due_time_in(&key)?);
            if due_at > now.millis || share == 0 || self.replay_room() == 0 {
                self.ledger.next_due.insert(partition.clone(), due_at);
                break;
            }
            let state = self.ledger.state(&id)?;
            if self.replays.is_out(&id) || !self.copy.may_change(&id, &state) {
                continue;
            }
            if self.rules.strict && entries.has_earlier(&id, &state)? {
                self.edit(Edit::update(&id, &state, |state| state.set_stage(Stage::Held)))?;
            } else {
                self.send_out(id, &state)?;
                share -= 1;
            }
        }
        Ok(())
    }

    /// The attempt is stored before its call, so a crash cannot hide it.
    fn send_out(&mut self, id: RecordId, state: &State) -> Result<(), Error> {
        let record = self.ledger.body(&id, state)?.to_record(&id, state);
        let due = Due {
            calls: state.calls,
            replay: state.replays.saturating_add(state.failed_at.is_some().into()),
            suspect: state.unreturned >= CRASHES_TO_SUSPECT,
            needs_owner: self.needs_owner(id.source()),
        };
        self.edit(Edit::update(&id, state, |state| {
            state.out = true;
            state.replays = due.replay;
            state.calls = state.calls.saturating_add(1);
            state.unreturned = state.unreturned.saturating_add(1);
        }))?;
        self.replays.out.insert(id, state.size);
        self.replays.out_bytes += state.size;
        self.emit(StoreEvent::Due { record, lane: state.lane.map(LaneKey), due });
        Ok(())
    }
}
