//! Finds entries, a page at a time, on a thread of its own.

use std::collections::BTreeSet;

use super::{DeadLetter, Entry, Filter, Found, MAX_PAGE, Page, check_page};
use crate::dead_letters::Store;
use crate::dead_letters::format::{Body, Stage, State};
use crate::dead_letters::keeper::Scope;
use crate::dead_letters::keys::{self, Table};
use crate::runtime::blocking;
use crate::{Error, RecordId, TopicPartition};

/// A lane that the user computes may have many keys. A later record of one is looked for among this many entries.
const MAX_LOOKED_AHEAD: usize = 250;
/// A page ends with the entry that takes it past this size, since reading or copying costs by the byte.
const MAX_PAGE_BYTES: u64 = 2 << 20;

pub(super) type Stored = (RecordId, State);

/// The entries of a store that its worker answers for and that a filter matches.
pub(super) struct Selection {
    pub(super) store: Store,
    pub(super) scope: Scope,
    pub(super) filter: Filter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    Backward,
}

impl Store {
    pub(crate) async fn list(
        &self,
        filter: Filter,
        cursor: Option<RecordId>,
        limit: usize,
    ) -> Result<Page<Entry>, Error> {
        let Page { items, next } =
            self.select(filter, move |selection| selection.load(cursor, limit)).await?;
        Ok(Page { items: items.into_iter().map(|letter| letter.entry).collect(), next })
    }

    /// It has the deferred records too, since people export a store before they delete it.
    pub(crate) async fn export(
        &self,
        filter: Filter,
        cursor: Option<RecordId>,
        limit: usize,
    ) -> Result<Page<DeadLetter>, Error> {
        self.select(Filter { deferred_too: true, ..filter }, move |selection| selection.load(cursor, limit))
            .await
    }

    pub(crate) async fn find(&self, ids: Vec<RecordId>) -> Result<Found, Error> {
        check_page(ids.len(), "ids")?;
        // It does not wait for a restore, since `elsewhere` tells what it cannot know.
        let selection =
            Selection { store: self.clone(), scope: self.scope().await?, filter: Filter::default() };
        let read = move || Ok((selection.find(ids)?, selection.scope));
        let ((mut found, missing), before) = blocking("pawl-read", read).await?;
        // An entry that went with its partition in the middle of this must not pass for one that succeeded.
        let after = self.scope().await?;
        let is_elsewhere = |id: &RecordId| !(before.covers(id.source()) && after.covers(id.source()));
        found.elsewhere = missing.into_iter().filter(is_elsewhere).collect();
        Ok(found)
    }

    pub(super) async fn select<T: Send + 'static>(
        &self,
        filter: Filter,
        read: impl FnOnce(&Selection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        filter.check()?;
        let scope = self.await_restores(|partition| filter.touches(partition)).await?;
        let selection = Selection { store: self.clone(), scope, filter };
        blocking("pawl-read", move || read(&selection)).await
    }
}

impl Selection {
    pub(super) fn page(
        &self,
        direction: Direction,
        cursor: Option<RecordId>,
        limit: usize,
    ) -> Result<Page<Stored>, Error> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        let mut effort = Effort::new(self.filter.reads_many_bodies());
        for entry in self.candidates(self.partitions(), direction, cursor) {
            let (id, state) = entry?;
            let is_spent = effort.is_spent_after(&state);
            if self.matches(&id, &state)? {
                bytes += state.size;
                items.push((id.clone(), state));
            }
            if items.len() >= limit.clamp(1, MAX_PAGE) || bytes >= MAX_PAGE_BYTES || is_spent {
                return Ok(Page { items, next: Some(id) });
            }
        }
        Ok(Page { items, next: None })
    }

    /// How many held records go on if this entry leaves along with all that the filter matches.
    pub(super) fn released_by(&self, id: &RecordId, state: &State) -> Result<u64, Error> {
        let entries = self.store.entries();
        let Some(mut lane) = state.ordered_lane().map(|lane| entries.lane(lane)) else { return Ok(0) };
        if lane.next().transpose()?.as_ref() != Some(id) {
            return Ok(0);
        }
        let mut released = 0;
        for id in lane {
            let id = id?;
            match entries.state(&id)? {
                Some(state) if self.matches(&id, &state)? => {}
                Some(state) if state.stage() == Stage::Exhausted => break,
                state => released += u64::from(state.is_some()),
            }
        }
        Ok(released)
    }

    fn load(&self, cursor: Option<RecordId>, limit: usize) -> Result<Page<DeadLetter>, Error> {
        let Page { items, next } = self.page(Direction::Forward, cursor, limit)?;
        let letters = items.into_iter().filter_map(|(id, state)| self.describe(&id, state).transpose());
        Ok(Page { items: letters.collect::<Result<_, _>>()?, next })
    }

    /// Also gives the ids that are not here, and were not discarded.
    fn find(&self, ids: Vec<RecordId>) -> Result<(Found, Vec<RecordId>), Error> {
        let (mut found, mut missing) = (Found::default(), Vec::new());
        for id in ids {
            let state = self.store.entries().state(&id)?.filter(|state| self.scope.includes(&id, state));
            match state.map(|state| self.describe(&id, state)).transpose()?.flatten() {
                Some(letter) => found.entries.push(letter.entry),
                None if self.store.entries().was_discarded(&id) => found.discarded.push(id),
                None => missing.push(id),
            }
        }
        Ok((found, missing))
    }

    /// The partitions in which anything can match.
    pub(super) fn partitions(&self) -> BTreeSet<TopicPartition> {
        let counts = self.store.entries().counts.lock();
        let groups = counts.groups().filter(|(group, _)| self.filter.admits_group(group));
        groups.map(|(group, _)| group.partition.clone()).collect()
    }

    /// The entries beyond the cursor, in the order of their ids.
    pub(super) fn candidates(
        &self,
        partitions: BTreeSet<TopicPartition>,
        direction: Direction,
        cursor: Option<RecordId>,
    ) -> Box<dyn Iterator<Item = Result<Stored, Error>> + '_> {
        let entries = self.store.entries();
        let mut ranges: Vec<_> = if self.filter.ids.is_empty() {
            partitions.iter().map(|partition| Table::States.key().partition(partition).all()).collect()
        } else {
            self.filter.ids.iter().map(|id| Table::States.only(id)).collect()
        };
        if let Some(cursor) = cursor.map(|id| Table::States.of(&id)) {
            let beyond = if direction == Direction::Forward { keys::after } else { keys::before };
            ranges = ranges.into_iter().map(|range| beyond(range, cursor.clone())).collect();
        }
        let all =
            ranges.into_iter().filter(|range| !range.is_empty()).flat_map(|range| entries.states(range));
        match direction {
            Direction::Forward => Box::new(all),
            Direction::Backward => Box::new(all.rev()),
        }
    }

    pub(super) fn matches(&self, id: &RecordId, state: &State) -> Result<bool, Error> {
        let is_of_kind = |kind: &str| *self.store.entries().counts.lock().kind_of(&state.last_error) == *kind;
        if !(self.scope.includes(id, state)
            && self.filter.admits(id, state)
            && self.filter.kind.as_deref().is_none_or(is_of_kind))
        {
            return Ok(false);
        }
        if self.filter.key.is_none() && !self.filter.reads_many_bodies() {
            return Ok(true);
        }
        let Some((_, body)) = self.store.entries().whole(id, state.clone())? else { return Ok(false) };
        Ok(self.filter.admits_body(&body)
            && (!self.filter.superseded || self.is_superseded(id, state, &body)?))
    }

    fn is_superseded(&self, id: &RecordId, state: &State, body: &Body) -> Result<bool, Error> {
        let entries = self.store.entries();
        for later in entries.behind(id, state).take(if body.key.is_some() { MAX_LOOKED_AHEAD } else { 0 }) {
            let later = later?;
            let Some(state) = entries.state(&later)?.filter(|later| later.key_hash == state.key_hash) else {
                continue;
            };
            if entries.whole(&later, state)?.is_some_and(|(_, later)| later.key == body.key) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` if the entry has left meanwhile.
    fn describe(&self, id: &RecordId, state: State) -> Result<Option<DeadLetter>, Error> {
        let entries = self.store.entries();
        let Some((state, mut body)) = entries.whole(id, state)? else { return Ok(None) };
        let held_in = state.ordered_lane().filter(|_| state.stage() == Stage::Held);
        let behind = held_in.and_then(|lane| entries.lane(lane).next()).transpose()?;
        Ok(Some(DeadLetter::new(Entry::new(id, &state, body.key.take(), behind), state, body)))
    }
}

/// What a page has looked at so far. It ends at a limit, however few entries match, so that every request is short.
pub(super) struct Effort {
    reads_bodies: bool,
    entries: usize,
    bytes: u64,
}

impl Effort {
    const MAX_ENTRIES: usize = 20_000;
    const MAX_BYTES: u64 = 64 << 20;

    pub(super) fn new(reads_bodies: bool) -> Self {
        Self { reads_bodies, entries: 0, bytes: 0 }
    }

    pub(super) fn is_spent_after(&mut self, state: &State) -> bool {
        self.entries += 1;
        self.bytes += if self.reads_bodies { state.size } else { 0 };
        self.entries > Self::MAX_ENTRIES || self.bytes >= Self::MAX_BYTES
    }
}
