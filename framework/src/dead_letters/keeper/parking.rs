//! Records become entries, and entries change and leave.

use std::time::Duration;

use super::{Edit, Keeper, Now, Output, StoreEvent};
use crate::dead_letters::format::{Body, Stage, State};
use crate::dead_letters::keys::Table;
use crate::dead_letters::notices;
use crate::engine::{EntryChange, Errors, LaneKey, Ticket};
use crate::model::Tenant;
use crate::{Error, Record, RecordId, TopicPartition};

/// The session remembers each key that has entries under strict order. This many take 18 MiB.
pub(super) const MAX_BLOCKED_KEYS: usize = 1_800_000;

/// A change that the session asks for.
#[derive(Debug)]
pub(super) struct EntryWrite {
    pub(super) ticket: Ticket,
    pub(super) record: Record,
    pub(super) lane: Option<LaneKey>,
    pub(super) tenant: Option<Tenant>,
    pub(super) change: EntryChange,
}

impl EntryWrite {
    pub(super) fn is_of(&self, partition: &TopicPartition) -> bool {
        self.record.partition() == partition.partition() && self.record.topic() == partition.topic()
    }
}

impl Keeper {
    pub(super) fn is_full(&self) -> bool {
        self.entries().counts.lock().totals().bytes >= self.rules.max_bytes
            || self.ledger.occupied_lanes >= MAX_BLOCKED_KEYS
    }

    /// Adds an entry. In a lane that has earlier entries, it waits its turn whatever its stage.
    pub(super) fn insert(&mut self, now: Now, mut edit: Edit) -> Result<(), Error> {
        let state = edit.new.as_mut().expect("an insertion has a state");
        state.ordered |= self.rules.strict;
        // In the same write, or a crash could leave a lane whose first entry is held for ever.
        if state.stage() == Stage::Held
            && state.ordered_lane().is_some()
            && !self.ledger.entries.has_earlier(edit.id, state)?
        {
            state.schedule(now.millis);
        }
        self.edit(edit)
    }

    pub(super) fn write(&mut self, now: Now, write: EntryWrite) -> Result<(), Error> {
        let id = write.record.id();
        let is_fresh = match write.change {
            EntryChange::Park { stored, .. } | EntryChange::Postpone { stored, .. } => !stored,
            EntryChange::Hold | EntryChange::Defer => true,
            EntryChange::Remove | EntryChange::Return { .. } => false,
        };
        if is_fresh && self.needs_no_room(&write)? {
            // It must not overtake an earlier record of its lane.
            let is_ahead = |earlier: &EntryWrite| earlier.lane.is_some() && earlier.lane == write.lane;
            let (ahead, others) = std::mem::take(&mut self.awaiting_room).into_iter().partition(is_ahead);
            self.awaiting_room = others;
            return ahead.into_iter().chain([write]).try_for_each(|write| self.park(now, write));
        } else if is_fresh {
            self.awaiting_room.push_back(write);
            return self.park_what_fits(now);
        }
        self.take_back(now, &id, &write.change)?;
        // The entry may have gone with its partition, and is then the new owner's to settle.
        let state = self.ledger.entries.state(&id)?.filter(|state| self.copy.may_change(&id, state));
        if let Some(state) = &state {
            self.settle(now, &id, state, write.change)?;
        }
        self.acknowledge(&id, write.ticket, state.is_some());
        Ok(())
    }

    pub(super) fn park_what_fits(&mut self, now: Now) -> Result<(), Error> {
        while !self.is_full()
            && let Some(write) = self.awaiting_room.pop_front()
        {
            self.park(now, write)?;
        }
        let stopped_at = self.awaiting_room.front().map(|write| write.record.id());
        if self.told_full != stopped_at.is_some() {
            self.told_full = stopped_at.is_some();
            self.emit(StoreEvent::Full(stopped_at));
        }
        Ok(())
    }

    /// Only entries that go out make room, and some wait for this record. If it waited for room, neither would move.
    /// And the session stops deferring long before the store is full.
    fn needs_no_room(&self, write: &EntryWrite) -> Result<bool, Error> {
        if !self.is_full() && self.awaiting_room.is_empty() {
            return Ok(false);
        }
        let id = write.record.id();
        let is_awaited = self.owned.get(id.source()).is_some_and(|owned| Some(id.offset()) <= owned.catch_up);
        let is_deferred = matches!(write.change, EntryChange::Defer);
        Ok(is_awaited
            || is_deferred
            || self.last_of_lane(Table::DeferredLanes, write.lane.map(|lane| lane.0))?.is_some())
    }

    fn park(
        &mut self,
        now: Now,
        EntryWrite { ticket, record, lane, tenant, change }: EntryWrite,
    ) -> Result<(), Error> {
        let id = record.id();
        let Some(owned) = self.owned.get(id.source()) else {
            self.acknowledge(&id, ticket, false);
            return Ok(());
        };
        // A record that is read again finds its entry, and that stands.
        if self.ledger.entries.state(&id)?.is_none() {
            let body = Body::of(&record);
            let stage = if matches!(change, EntryChange::Defer) { Stage::Deferred } else { Stage::Held };
            let mut state = State::new(&record, lane.map(|lane| lane.0), stage, now.millis);
            state.tenant = tenant.as_deref().map(Into::into);
            state.log = owned.log.0 as u64;
            state.topic_life = self.life_of_parking(&state)?;
            let mut edit = Edit::create(&id, state, &body);
            match change {
                EntryChange::Park { calls, errors, delay, .. } => {
                    self.note_failure(now, &mut edit, calls, &errors, delay)
                }
                EntryChange::Postpone { calls, delay, .. } => {
                    postpone(edit.new.as_mut().expect("a new entry has a state"), now, calls, delay)
                }
                _ => {}
            }
            self.copy.note_parked(&id);
            self.insert(now, edit)?;
        }
        self.acknowledge(&id, ticket, true);
        Ok(())
    }

    /// Re-creations of the topic are numbered, so that this record sorts after the entries of a deleted namesake.
    fn life_of_parking(&self, state: &State) -> Result<u32, Error> {
        let last = match state.stage() {
            _ if self.rules.strict => self.last_of_lane(Table::Lanes, state.lane)?,
            Stage::Deferred => self.last_of_lane(Table::DeferredLanes, state.lane)?,
            _ => None,
        };
        let last = last.map(|id| self.ledger.state(&id)).transpose()?;
        Ok(last.map_or(0, |last| last.topic_life.saturating_add((!state.may_share_log_with(&last)).into())))
    }

    fn last_of_lane(&self, table: Table, lane: Option<u64>) -> Result<Option<RecordId>, Error> {
        lane.map_or(Ok(None), |lane| self.entries().last_in(table.key().number(lane).all()))
    }

    fn settle(&mut self, now: Now, id: &RecordId, state: &State, change: EntryChange) -> Result<(), Error> {
        match change {
            EntryChange::Remove => {
                self.copy.note_succeeded(id, state);
                self.copy.remove_for_good(&mut self.ledger, now, id, state)
            }
            EntryChange::Park { calls, errors, delay, .. } => {
                let mut edit = Edit::update(id, state, |state| {
                    state.out = false;
                    state.unreturned = 0;
                });
                self.note_failure(now, &mut edit, calls, &errors, delay);
                self.edit(edit)
            }
            EntryChange::Postpone { calls, delay, .. } => self.edit(Edit::update(id, state, |state| {
                state.replays = state.replays.saturating_sub(state.out.into());
                postpone(state, now, calls, delay);
            })),
            EntryChange::Return { calls, rest } if state.out => self.edit(Edit::update(id, state, |state| {
                state.out = false;
                state.behind = None;
                state.calls = calls;
                // This replay never ended, so crashes during earlier ones still count against the entry.
                state.unreturned = state.unreturned.saturating_sub(1);
                state.replays = state.replays.saturating_sub(1);
                if state.stage() == Stage::Waiting && !rest.is_zero() {
                    state.schedule(now.after(rest));
                }
            })),
            EntryChange::Return { .. } if state.is_guest() => {
                self.edit(Edit::update(id, state, |state| state.behind = None))
            }
            EntryChange::Return { .. } | EntryChange::Hold | EntryChange::Defer => Ok(()),
        }
    }

    fn note_failure(
        &mut self,
        now: Now,
        edit: &mut Edit,
        calls: u32,
        errors: &Errors,
        delay: Option<Duration>,
    ) {
        let state = edit.new.as_mut().expect("a failed record stays");
        if state.failed_at.is_none() {
            state.first_error = errors.first.to_string();
        }
        state.failed_at = Some(now.millis);
        state.calls = calls;
        state.last_error = errors.last.to_string();
        match delay {
            Some(delay) => state.schedule(now.after(delay)),
            None => {
                state.set_stage(Stage::Exhausted);
                state.published_at = None;
                edit.rows = notices::raise(edit.id, state, self.rules.webhook);
                self.newly_exhausted += 1;
            }
        }
    }

    fn acknowledge(&mut self, id: &RecordId, ticket: Ticket, durable: bool) {
        self.withheld
            .push((vec![id.source().clone()], Output::Event(StoreEvent::Written { ticket, durable })));
    }
}

fn postpone(state: &mut State, now: Now, calls: u32, delay: Duration) {
    state.out = false;
    state.unreturned = 0;
    state.calls = calls;
    state.schedule(now.after(delay));
}
