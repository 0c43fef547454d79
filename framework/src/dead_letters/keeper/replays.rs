//! Entries that are due go out to the session.

use std::collections::BTreeMap;

use super::pipelines::Pipeline;
use super::{Edit, Keeper, Now, StoreEvent};
use crate::dead_letters::format::{Stage, State};
use crate::dead_letters::keys::{self, BacklogId, Table};
use crate::engine::{Due, EntryChange, LaneKey, ReplayAccess};
use crate::{Error, RecordId, TopicPartition};

/// About what the session spends on an entry besides its bytes.
const ENTRY_OVERHEAD: u64 = 384;

#[derive(Debug, Default)]
pub(super) struct Replays {
    /// How many slots there are. An entry that is out takes one, but those of a pipeline share one.
    pub(super) limit: usize,
    slots_taken: usize,
    access: BTreeMap<TopicPartition, ReplayAccess>,
    /// The entries that the session has.
    out: BTreeMap<RecordId, Out>,
    out_bytes: u64,
    /// By lane, under strict order.
    pub(super) pipelines: BTreeMap<u64, Pipeline>,
    /// Where the next round starts, so that partitions take turns.
    last_served: Option<TopicPartition>,
}

#[derive(Debug)]
struct Out {
    bytes: u64,
    via: Via,
}

/// How an entry goes out.
#[derive(Debug)]
pub(super) enum Via {
    OwnSlot,
    Pipeline(u64),
    /// Backlogs take no slots, and have bytes of their own.
    Backlog(BacklogId),
}

impl Replays {
    /// Whether the entry is being replayed, and so cannot be changed by an operator.
    pub(super) fn is_out(&self, id: &RecordId) -> bool {
        self.out.contains_key(id)
    }

    pub(super) fn access_to(&self, partition: &TopicPartition) -> ReplayAccess {
        self.access.get(partition).copied().unwrap_or_default()
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.slots_taken < self.limit
    }

    pub(super) fn pipeline(&mut self, lane: Option<u64>) -> Option<&mut Pipeline> {
        self.pipelines.get_mut(&lane?)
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

    pub(super) fn take_back(&mut self, now: Now, id: &RecordId, change: &EntryChange) -> Result<(), Error> {
        match self.replays.out.remove(id) {
            Some(Out { bytes, via: Via::Backlog(backlog) }) => {
                let rest = if let EntryChange::Return { rest, .. } = change { Some(*rest) } else { None };
                self.take_back_deferred(now, backlog, id, bytes, rest)?;
            }
            Some(Out { bytes, via }) => {
                let mut frees_a_slot = true;
                if let Via::Pipeline(lane) = via
                    && let Some(pipeline) = self.replays.pipelines.get_mut(&lane)
                {
                    pipeline.note_back(now, bytes, matches!(change, EntryChange::Remove));
                    frees_a_slot = pipeline.out == 0;
                }
                self.replays.slots_taken -= usize::from(frees_a_slot);
                self.replays.out_bytes -= bytes;
            }
            None => {}
        }
        // A restore may have made the entry due again while it was out. `hand_out_of` then skipped it and
        // dropped its due time, so the partition must be looked at again.
        self.ledger.next_due.insert(id.source().clone(), 0);
        Ok(())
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
        self.fill_pipelines(now)
    }

    pub(super) fn free_replay_bytes(&self) -> u64 {
        self.rules.max_replay_bytes.saturating_sub(self.replays.out_bytes)
    }

    fn replay_room(&self) -> usize {
        if self.free_replay_bytes() > 0 {
            self.replays.limit.saturating_sub(self.replays.slots_taken)
        } else {
            0
        }
    }

    pub(super) fn is_open(&self, partition: &TopicPartition) -> bool {
        let owned = self.owned.get(partition);
        if self.copy.is_restoring(partition) || self.copy.is_shelved(partition) {
            return false;
        }
        match self.replays.access_to(partition) {
            ReplayAccess::Owned => owned.is_some(),
            ReplayAccess::Unowned => {
                !self.needs_owner(partition) && (owned.is_none() || !self.rules.consuming)
            }
            ReplayAccess::Paused => false,
        }
    }

    /// Whether only the group's owner of the partition may replay its entries.
    pub(super) fn needs_owner(&self, partition: &TopicPartition) -> bool {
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
                self.send_first(now, id, &state)?;
                share -= 1;
            }
        }
        Ok(())
    }

    fn send_first(&mut self, now: Now, id: RecordId, state: &State) -> Result<(), Error> {
        if let Some(lane) = self.pipeline_of(state) {
            let pipeline =
                self.replays.pipelines.entry(lane).or_insert_with(|| Pipeline::new(now, &id, state));
            pipeline.note_first(now, state);
        }
        self.mark_as_out(&id, state)?;
        let due = Due {
            calls: state.calls,
            replay: next_replay(state),
            suspect: self.crashes_beyond_suspicion(state.unreturned),
            needs_owner: self.needs_owner(id.source()),
            ..Due::default()
        };
        self.send_out(id, state, due, self.pipeline_of(state).map_or(Via::OwnSlot, Via::Pipeline))
    }

    /// The attempt is stored before its call, so a crash cannot hide it.
    pub(super) fn mark_as_out(&mut self, id: &RecordId, state: &State) -> Result<(), Error> {
        self.edit(Edit::update(id, state, |state| {
            state.out = true;
            state.replays = next_replay(state);
            state.calls = state.calls.saturating_add(1);
            state.unreturned = state.unreturned.saturating_add(1);
        }))
    }

    pub(super) fn send_out(&mut self, id: RecordId, state: &State, due: Due, via: Via) -> Result<(), Error> {
        let record = self.ledger.body(&id, state)?.to_record(&id, state);
        let (takes_a_slot, bytes) = match via {
            Via::OwnSlot => (true, charge(state)),
            Via::Pipeline(lane) => {
                let pipeline = self.replays.pipelines.get_mut(&lane).expect("its first entry has begun it");
                pipeline.note_out(&id, state);
                (pipeline.out == 1, charge(state))
            }
            Via::Backlog(_) => (false, 0),
        };
        self.replays.slots_taken += usize::from(takes_a_slot);
        self.replays.out_bytes += bytes;
        self.replays.out.insert(id, Out { bytes: charge(state), via });
        self.emit(StoreEvent::Due { record, lane: state.lane.map(LaneKey), due });
        Ok(())
    }

    /// Under any other ordering, the session would not keep the followers in their order.
    fn pipeline_of(&self, state: &State) -> Option<u64> {
        state.ordered_lane().filter(|_| self.rules.strict)
    }
}

/// What an entry counts for against the bytes that may be out.
pub(super) fn charge(state: &State) -> u64 {
    state.size + ENTRY_OVERHEAD
}

/// The first call of a record that was only held is no replay.
fn next_replay(state: &State) -> u32 {
    state.replays.saturating_add(state.failed_at.is_some().into())
}
