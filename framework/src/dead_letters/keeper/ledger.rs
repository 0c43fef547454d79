//! Writes entries, and keeps every index and count in step with them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use prost::Message;

use crate::dead_letters::counts::EntryCounts;
use crate::dead_letters::entries::Entries;
use crate::dead_letters::format::{Body, Stage, State, damaged};
use crate::dead_letters::keys::{self, BacklogId, Table};
use crate::dead_letters::tables::{Batch, Tables};
use crate::{Error, RecordId, TopicPartition};

/// Background work touches this many entries in a round, so that parking never waits long behind it.
pub(super) const CHORE_SIZE: usize = 1000;
/// Counts saved by a clean close. After a crash there are none, and the entries are counted again.
const SAVED_COUNTS: &str = "tally";

#[derive(Debug)]
pub(super) struct Ledger {
    pub(super) entries: Entries,
    /// Rows are written only through the ledger's own methods.
    pub(super) tables: Arc<dyn Tables>,
    /// For each partition with waiting entries, a time before which none is due.
    pub(super) next_due: BTreeMap<TopicPartition, i64>,
    /// Lanes that have got their first entry (true) or lost their last (false), in order.
    pub(super) lane_changes: Vec<(u64, bool)>,
    pub(super) occupied_lanes: usize,
    /// The same two, for deferred entries alone.
    pub(super) deferred_changes: Vec<(u64, bool)>,
    pub(super) deferred_lanes: usize,
    /// For each backlog that may have entries to hand out, a key before which it has none.
    pub(super) unsent: BTreeMap<BacklogId, Vec<u8>>,
    /// For each partition, the keys of states among which there may be entries to publish. `None` until somebody asks.
    pub(super) unpublished: Option<BTreeMap<TopicPartition, Range<Vec<u8>>>>,
}

/// One entry's change, which is written whole or not at all.
#[derive(Debug)]
pub(super) struct Edit<'a> {
    pub(super) id: &'a RecordId,
    /// The state that the store has now.
    pub(super) old: Option<&'a State>,
    /// `None` removes the entry.
    pub(super) new: Option<State>,
    /// Needed for a new entry, and for a correction.
    pub(super) body: Option<&'a Body>,
    /// Rows of other tables that must change with it.
    pub(super) rows: Batch,
}

impl<'a> Edit<'a> {
    pub(super) fn create(id: &'a RecordId, state: State, body: &'a Body) -> Self {
        Self { id, old: None, new: Some(state), body: Some(body), rows: Batch::new() }
    }

    pub(super) fn update(id: &'a RecordId, old: &'a State, change: impl FnOnce(&mut State)) -> Self {
        let mut new = old.clone();
        change(&mut new);
        Self { new: Some(new), ..Self::remove(id, old) }
    }

    pub(super) fn remove(id: &'a RecordId, old: &'a State) -> Self {
        Self { id, old: Some(old), new: None, body: None, rows: Batch::new() }
    }
}

impl Ledger {
    pub(super) fn open(tables: Arc<dyn Tables>) -> Result<Self, Error> {
        let mut ledger = Self {
            entries: Entries::new(tables.clone()),
            tables,
            next_due: BTreeMap::new(),
            lane_changes: Vec::new(),
            occupied_lanes: 0,
            deferred_changes: Vec::new(),
            deferred_lanes: 0,
            unsent: BTreeMap::new(),
            unpublished: None,
        };
        let counts = match ledger.fact(SAVED_COUNTS)?.as_deref().and_then(EntryCounts::decode) {
            Some(saved) => saved,
            None => ledger.count()?,
        };
        ledger.set_fact(SAVED_COUNTS, None)?;
        let waiting = counts.groups().filter(|(group, _)| group.stage == Stage::Waiting);
        ledger.next_due = waiting.map(|(group, _)| (group.partition.clone(), 0)).collect();
        *ledger.entries.counts.lock() = counts;

        // Nothing is out any more, whatever the last process handed out.
        ledger.take_back_all(Table::Out.key().all())?;
        Ok(ledger)
    }

    /// Makes the entries in a range of those that are out due again.
    pub(super) fn take_back_all(&mut self, out: Range<Vec<u8>>) -> Result<(), Error> {
        for id in self.entries.ids(out).collect::<Result<Vec<_>, _>>()? {
            let state = self.state(&id)?;
            self.apply(Edit::update(&id, &state, |state| state.out = false))?;
        }
        Ok(())
    }

    pub(super) fn close(&mut self) -> Result<(), Error> {
        let counts = self.entries.counts.lock().encode();
        // A larger row would get a file of its own in sled, which a power cut could part from its batch.
        self.set_fact(SAVED_COUNTS, counts.filter(|counts| counts.len() <= 128 << 10))?;
        self.sync()
    }

    /// Reports every lane that has entries, as if it had just got them.
    pub(super) fn recount_lanes(&mut self) -> Result<(), Error> {
        self.lane_changes = self.occupied(Table::Lanes)?;
        self.occupied_lanes = self.lane_changes.len();
        Ok(())
    }

    /// Likewise for deferred entries, whose backlogs all start from their first.
    pub(super) fn recount_deferred(&mut self) -> Result<(), Error> {
        self.deferred_changes = self.occupied(Table::DeferredLanes)?;
        self.deferred_lanes = self.deferred_changes.len();
        let mut rest = Table::Backlogs.key().all();
        while let Some((key, _)) = self.entries.scan(rest.clone()).next().transpose()? {
            let backlog = BacklogId::in_key(&key)?;
            rest.start = backlog.keys().end;
            self.unsent.insert(backlog, key);
        }
        Ok(())
    }

    /// The state of an entry that an index names, and that must therefore exist.
    pub(super) fn state(&self, id: &RecordId) -> Result<State, Error> {
        self.entries.state(id)?.ok_or_else(|| damaged(format_args!("the entry {id} is missing")))
    }

    pub(super) fn body(&self, id: &RecordId, state: &State) -> Result<Body, Error> {
        self.entries.body(id, state)?.ok_or_else(|| damaged(format_args!("the record of {id} is missing")))
    }

    /// The first entry of a lane, apart from one that is `leaving`, if it is held and so has nothing to wait for.
    pub(super) fn first_if_held(
        &self,
        lane: Option<u64>,
        leaving: Option<&RecordId>,
    ) -> Result<Option<(RecordId, State)>, Error> {
        let Some(lane) = lane else { return Ok(None) };
        let first = self.entries.lane(lane).find(|id| id.as_ref().ok() != leaving || id.is_err());
        let Some(first) = first.transpose()? else { return Ok(None) };
        let state = self.state(&first)?;
        Ok((state.stage() == Stage::Held).then_some((first, state)))
    }

    /// The next few entries of a partition, for a chore that has got as far as `last`.
    pub(super) fn next_chunk(
        &self,
        partition: &TopicPartition,
        last: Option<&RecordId>,
    ) -> Result<Vec<(RecordId, State)>, Error> {
        let all = Table::States.key().partition(partition).all();
        let rest = last.map_or(all.clone(), |last| keys::after(all, Table::States.of(last)));
        self.entries.states(rest).take(CHORE_SIZE).collect()
    }

    pub(super) fn rewrite_all(&mut self, mut change: impl FnMut(&mut State)) -> Result<(), Error> {
        let entries = self.entries.clone();
        entries.states(Table::States.key().all()).try_for_each(|entry| {
            let (id, state) = entry?;
            self.apply(Edit::update(&id, &state, &mut change))
        })
    }

    pub(super) fn apply(&mut self, Edit { id, old, mut new, body, mut rows }: Edit) -> Result<(), Error> {
        match (&mut new, body.map(Body::encode_to_vec)) {
            (Some(new), Some(body)) => {
                new.size = body.len() as u64;
                rows.push((Table::Bodies.of(id), Some(body)));
            }
            (Some(_), None) => {}
            (None, _) => rows.push((Table::Bodies.of(id), None)),
        }

        let [old_index, new_index] = [old, new.as_ref()].map(|state| index_rows(id, state));
        let stale = old_index.iter().filter(|row| !new_index.contains(row));
        rows.extend(stale.map(|(key, _)| (key.clone(), None)));
        rows.extend(new_index.into_iter().filter(|row| !old_index.contains(row)));
        rows.push((Table::States.of(id), new.as_ref().map(State::encode_to_vec)));

        let moves = [
            (Table::Lanes, State::ordered_lane as fn(&State) -> _),
            (Table::DeferredLanes, State::deferred_lane),
        ]
        .map(|(table, lane_of)| (table, old.and_then(lane_of), new.as_ref().and_then(lane_of)));
        let moves = moves.into_iter().filter(|(_, left, joined)| left != joined);
        for (table, _, joined) in moves.clone() {
            self.note_if_empty(table, joined, true)?;
        }
        self.write(rows)?;
        for (table, left, _) in moves {
            self.note_if_empty(table, left, false)?;
        }
        if let Some(new) = new.as_ref().filter(|new| !new.out)
            && let Some(backlog) = BacklogId::of(id, new)
        {
            let place = backlog.place(id, new);
            self.unsent
                .entry(backlog)
                .and_modify(|next| *next = place.clone().min(next.clone()))
                .or_insert(place);
        }
        if self.unpublished.is_some() && new.as_ref().is_some_and(State::is_unpublished) {
            self.note_unpublished(id.source(), Table::States.only(id));
        }
        self.recount(id.source(), old, new.as_ref());
        Ok(())
    }

    pub(super) fn note_unpublished(&mut self, partition: &TopicPartition, keys: Range<Vec<u8>>) {
        let Some(all) = &mut self.unpublished else { return };
        let Range { start, end } = all.remove(partition).unwrap_or_else(|| keys.clone());
        all.insert(partition.clone(), start.min(keys.start)..end.max(keys.end));
    }

    /// Writes rows that belong to no entry.
    pub(super) fn write(&mut self, rows: Batch) -> Result<(), Error> {
        self.entries.writes.fetch_add(1, Ordering::Relaxed);
        self.tables.apply(rows)
    }

    pub(super) fn sync(&mut self) -> Result<(), Error> {
        self.tables.sync()
    }

    pub(super) fn fact(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.tables.get(&Vec::from(Table::Facts.key().bytes(name.as_bytes())))
    }

    pub(super) fn set_fact(&mut self, name: &str, value: Option<Vec<u8>>) -> Result<(), Error> {
        self.write(vec![(Table::Facts.key().bytes(name.as_bytes()).into(), value)])
    }

    fn count(&self) -> Result<EntryCounts, Error> {
        let mut counts = EntryCounts::default();
        for entry in self.entries.states(Table::States.key().all()) {
            let (id, state) = entry?;
            counts.add(id.source(), &state);
        }
        Ok(counts)
    }

    fn recount(&mut self, partition: &TopicPartition, old: Option<&State>, new: Option<&State>) {
        let mut counts = self.entries.counts.lock();
        if let Some(old) = old {
            counts.remove(partition, old);
        }
        let Some(new) = new else { return };
        counts.add(partition, new);
        if is_due_indexed(new) {
            let next_due = self.next_due.entry(partition.clone()).or_insert(new.due_at);
            *next_due = new.due_at.min(*next_due);
        }
    }

    fn note_if_empty(&mut self, table: Table, lane: Option<u64>, joining: bool) -> Result<(), Error> {
        let Some(lane) = lane else { return Ok(()) };
        if self.entries.scan(table.key().number(lane).all()).next_back().transpose()?.is_none() {
            let (count, changes) = match table {
                Table::Lanes => (&mut self.occupied_lanes, &mut self.lane_changes),
                _ => (&mut self.deferred_lanes, &mut self.deferred_changes),
            };
            *count = count.saturating_add_signed(if joining { 1 } else { -1 });
            changes.push((lane, joining));
        }
        Ok(())
    }

    /// Each lane that has rows in the table, as a change.
    fn occupied(&self, table: Table) -> Result<Vec<(u64, bool)>, Error> {
        let (mut lanes, mut rest) = (Vec::new(), table.key().all());
        while let Some((key, _)) = self.entries.scan(rest.clone()).next().transpose()? {
            let lane = keys::lane_in(&key)?;
            lanes.push((lane, true));
            rest.start = table.key().number(lane).all().end;
        }
        Ok(lanes)
    }
}

fn is_due_indexed(state: &State) -> bool {
    state.stage() == Stage::Waiting && !state.out
}

fn index_rows(id: &RecordId, state: Option<&State>) -> Batch {
    let Some(state) = state else { return Vec::new() };
    let due = is_due_indexed(state).then(|| (keys::due(id, state.due_at), Vec::new()));
    let out = state.out.then(|| (Table::Out.of(id), Vec::new()));
    let place = |table, lane| (keys::lane_place(table, id, lane, state), Table::States.of(id));
    let in_lane = state.ordered_lane().map(|lane| place(Table::Lanes, lane));
    let deferred = state.deferred_lane().map(|lane| place(Table::DeferredLanes, lane));
    let in_backlog = BacklogId::of(id, state).map(|backlog| (backlog.place(id, state), Vec::new()));
    [due, out, in_lane, deferred, in_backlog]
        .into_iter()
        .flatten()
        .map(|(key, value)| (key, Some(value)))
        .collect()
}
