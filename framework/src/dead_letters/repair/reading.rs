//! Finds entries, a page at a time, on a thread of its own.

use std::collections::BTreeSet;

use super::{Data, DeadLetter, Entry, Filter, Found, MAX_PAGE, Page, Stats, StatsGroup, check_page};
use crate::dead_letters::Store;
use crate::dead_letters::change::time;
use crate::dead_letters::counts::{EntryCounts, Group, Sum};
use crate::dead_letters::format::{Stage, State};
use crate::dead_letters::keeper::Scope;
use crate::dead_letters::keys::{self, Table};
use crate::runtime::blocking;
use crate::{Error, RecordId, TopicPartition};

/// A page ends after looking at this many entries, however few match, so that every request is short.
const MAX_SCANNED: usize = 20_000;
/// A page ends with the entry that takes it past this size, since reading or copying costs by the byte.
const MAX_PAGE_BYTES: u64 = 2 << 20;

type Stored = (RecordId, State);

/// The entries of a store that its worker answers for and that a filter matches.
pub(super) struct Selection {
    store: Store,
    scope: Scope,
    filter: Filter,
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
        let Page { items, next } = self.export(filter, cursor, limit).await?;
        Ok(Page { items: items.into_iter().map(|letter| letter.entry).collect(), next })
    }

    pub(crate) async fn export(
        &self,
        filter: Filter,
        cursor: Option<RecordId>,
        limit: usize,
    ) -> Result<Page<DeadLetter>, Error> {
        self.select(filter, move |selection| selection.load(cursor, limit)).await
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

    pub(crate) async fn stats(&self, filter: Filter) -> Result<Stats, Error> {
        let (mut scanned, mut cursor) = (EntryCounts::default(), None);
        loop {
            let count = move |selection: &Selection| selection.count(cursor, scanned);
            (scanned, cursor) = self.select(filter.clone(), count).await?;
            if cursor.is_none() {
                return self.select(filter, move |selection| Ok(selection.add_up(&scanned))).await;
            }
        }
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
        for (scanned, entry) in self.candidates(self.partitions(), direction, cursor).enumerate() {
            let (id, state) = entry?;
            if self.matches(&id, &state)? {
                bytes += state.size;
                items.push((id.clone(), state));
            }
            if items.len() >= limit.clamp(1, MAX_PAGE) || bytes >= MAX_PAGE_BYTES || scanned >= MAX_SCANNED {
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

    /// Adds a page of the entries for which the running counts cannot answer.
    fn count(
        &self,
        cursor: Option<RecordId>,
        mut counts: EntryCounts,
    ) -> Result<(EntryCounts, Option<RecordId>), Error> {
        let mut partitions = self.partitions();
        partitions.retain(|partition| !self.is_counted(partition));
        for (scanned, entry) in self.candidates(partitions, Direction::Forward, cursor).enumerate() {
            let (id, state) = entry?;
            if self.matches(&id, &state)? {
                counts.add(id.source(), &state);
            }
            if scanned >= MAX_SCANNED {
                return Ok((counts, Some(id)));
            }
        }
        Ok((counts, None))
    }

    fn add_up(&self, scanned: &EntryCounts) -> Stats {
        let running = self.store.entries().counts.lock().clone();
        let counted = running
            .groups()
            .filter(|(group, _)| self.is_counted(&group.partition) && self.filter.admits_group(group));
        counted.chain(scanned.groups()).map(stats_group).collect()
    }

    fn is_counted(&self, partition: &TopicPartition) -> bool {
        self.filter.follows_groups() && self.scope.covers(partition)
    }

    /// The partitions in which anything can match.
    fn partitions(&self) -> BTreeSet<TopicPartition> {
        let counts = self.store.entries().counts.lock();
        let groups = counts.groups().filter(|(group, _)| self.filter.admits_group(group));
        groups.map(|(group, _)| group.partition.clone()).collect()
    }

    /// The entries beyond the cursor, in the order of their ids.
    fn candidates(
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

    fn matches(&self, id: &RecordId, state: &State) -> Result<bool, Error> {
        let is_of_kind = |kind: &str| *self.store.entries().counts.lock().kind_of(&state.last_error) == *kind;
        if !(self.scope.includes(id, state)
            && self.filter.admits(id, state)
            && self.filter.kind.as_deref().is_none_or(is_of_kind))
        {
            return Ok(false);
        }
        let Some(key) = &self.filter.key else { return Ok(true) };
        let whole = self.store.entries().whole(id, state.clone())?;
        Ok(whole.is_some_and(|(_, body)| body.key.as_ref() == Some(&key.0)))
    }

    /// `None` if the entry has left meanwhile.
    fn describe(&self, id: &RecordId, state: State) -> Result<Option<DeadLetter>, Error> {
        let entries = self.store.entries();
        let Some((state, mut body)) = entries.whole(id, state)? else { return Ok(None) };
        let held_in = state.ordered_lane().filter(|_| state.stage() == Stage::Held);
        let entry = Entry {
            id: id.clone(),
            topic: id.source().topic().into(),
            partition: id.source().partition(),
            offset: id.offset(),
            key: body.key.take().map(Data),
            state: state.stage().into(),
            running: state.out,
            attempts: state.calls,
            replays: state.replays,
            error: state.last_error.clone(),
            parked_at: time(state.parked_at),
            failed_at: state.failed_at.map(time),
            due_at: (state.stage() == Stage::Waiting).then(|| time(state.due_at)),
            behind: held_in.and_then(|lane| entries.lane(lane).next()).transpose()?,
            corrected: state.corrected,
            size: state.size,
        };
        Ok(Some(DeadLetter::new(entry, state, body)))
    }
}

fn stats_group((group, sum): (&Group, &Sum)) -> StatsGroup {
    let count = |stage| if group.stage == stage { sum.entries } else { 0 };
    StatsGroup {
        error: group.error.to_string(),
        waiting: count(Stage::Waiting),
        held: count(Stage::Held),
        exhausted: count(Stage::Exhausted),
        bytes: sum.bytes,
    }
}
