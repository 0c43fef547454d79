//! Writes entries, and keeps every index and count in step with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;

use super::entries::{Entries, PIECE_BYTES, pieces};
use super::format::{Body, Stage, State, damaged};
use super::keys::{self, Table};
use super::tables::{Batch, Tables};
use super::tally::Tally;
use crate::{Error, RecordId, TopicPartition};

/// Counts saved by a clean close. After a crash there are none, and the entries are counted again.
const SAVED_TALLY: &str = "tally";

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) entries: Entries,
    pub(crate) tally: Arc<Mutex<Tally>>,
    /// For each partition with waiting entries, a time before which none is due.
    pub(super) next_due: BTreeMap<TopicPartition, i64>,
    /// Lanes that have got their first entry (true) or lost their last (false), in order.
    pub(super) lane_changes: Vec<(u64, bool)>,
    pub(super) occupied_lanes: usize,
    needs_sync: bool,
}

/// One entry's change, which is written whole or not at all.
#[derive(Debug)]
pub(crate) struct Edit<'a> {
    pub(crate) id: &'a RecordId,
    /// The state that the store has now.
    pub(crate) old: Option<&'a State>,
    /// `None` removes the entry.
    pub(crate) new: Option<State>,
    /// Needed for a new entry, and for a correction.
    pub(crate) body: Option<&'a Body>,
    /// Rows of other tables that must change with it.
    pub(crate) rows: Batch,
}

impl<'a> Edit<'a> {
    pub(crate) fn create(id: &'a RecordId, state: State, body: &'a Body) -> Self {
        Self { id, old: None, new: Some(state), body: Some(body), rows: Batch::new() }
    }

    pub(crate) fn update(id: &'a RecordId, old: &'a State, change: impl FnOnce(&mut State)) -> Self {
        let mut new = old.clone();
        change(&mut new);
        Self { new: Some(new), ..Self::remove(id, old) }
    }

    pub(crate) fn remove(id: &'a RecordId, old: &'a State) -> Self {
        Self { id, old: Some(old), new: None, body: None, rows: Batch::new() }
    }
}

impl Ledger {
    pub(super) fn open(tables: Arc<dyn Tables>) -> Result<Self, Error> {
        let mut ledger = Self {
            entries: Entries::new(tables),
            tally: Arc::default(),
            next_due: BTreeMap::new(),
            lane_changes: Vec::new(),
            occupied_lanes: 0,
            needs_sync: false,
        };
        let tally = match ledger.fact(SAVED_TALLY)?.as_deref().and_then(Tally::decode) {
            Some(saved) => saved,
            None => ledger.count()?,
        };
        ledger.set_fact(SAVED_TALLY, None)?;
        let waiting = tally.groups().filter(|(group, _)| group.stage == Stage::Waiting);
        ledger.next_due = waiting.map(|(group, _)| (group.partition.clone(), 0)).collect();
        *ledger.tally.lock() = tally;

        // Nothing is out any more, whatever the last process handed out.
        for id in ledger.entries.ids(Table::Out.key().all()).collect::<Result<Vec<_>, _>>()? {
            let state = ledger.state(&id)?;
            ledger.apply(Edit::update(&id, &state, |state| state.out = false))?;
        }
        Ok(ledger)
    }

    pub(super) fn close(&mut self) -> Result<(), Error> {
        let tally = self.tally.lock().encode();
        // A larger row would get a file of its own in sled, which a power cut could part from its batch.
        self.set_fact(SAVED_TALLY, (tally.len() <= 128 << 10).then_some(tally))?;
        self.sync()
    }

    /// Reports every lane that has entries, as if it had just got them.
    pub(super) fn recount_lanes(&mut self) -> Result<(), Error> {
        self.lane_changes.clear();
        for row in self.entries.tables.scan(Table::Lanes.key().all()) {
            let change = (keys::lane_in(&row?.0)?, true);
            if self.lane_changes.last() != Some(&change) {
                self.lane_changes.push(change);
            }
        }
        self.occupied_lanes = self.lane_changes.len();
        Ok(())
    }

    /// The state of an entry that an index names, and that must therefore exist.
    pub(crate) fn state(&self, id: &RecordId) -> Result<State, Error> {
        self.entries.state(id)?.ok_or_else(|| damaged(format_args!("the entry {id} is missing")))
    }

    pub(crate) fn body(&self, id: &RecordId, state: &State) -> Result<Body, Error> {
        self.entries.body(id, state)?.ok_or_else(|| damaged(format_args!("the record of {id} is missing")))
    }

    pub(super) fn apply(&mut self, Edit { id, old, mut new, body, mut rows }: Edit) -> Result<(), Error> {
        let body = body.map(Body::encode_to_vec);
        if let (Some(new), Some(body)) = (&mut new, &body) {
            new.size = body.len() as u64;
            let pieces = body.chunks(PIECE_BYTES).enumerate();
            rows.extend(pieces.map(|(piece, bytes)| (keys::body_piece(id, piece), Some(bytes.into()))));
        }
        let [old_pieces, new_pieces] =
            [old, new.as_ref()].map(|state| state.map_or(0, |state| pieces(state.size)));
        rows.extend((new_pieces..old_pieces).map(|piece| (keys::body_piece(id, piece), None)));

        let [old_index, new_index] = [old, new.as_ref()].map(|state| index_rows(id, state));
        rows.extend(
            old_index.iter().filter(|row| !new_index.contains(row)).map(|(key, _)| (key.clone(), None)),
        );
        rows.extend(
            new_index
                .into_iter()
                .filter(|row| !old_index.contains(row))
                .map(|(key, value)| (key, Some(value))),
        );
        rows.push((Table::States.of(id), new.as_ref().map(State::encode_to_vec)));

        let [left, joined] = [old, new.as_ref()].map(|state| state.and_then(State::ordered_lane));
        if let Some(lane) = joined.filter(|_| left != joined) {
            self.note_if_empty(lane, true)?;
        }
        self.write(rows)?;
        if let Some(lane) = left.filter(|_| left != joined) {
            self.note_if_empty(lane, false)?;
        }
        self.recount(id.source(), old, new.as_ref());
        Ok(())
    }

    /// Writes rows that belong to no entry.
    pub(crate) fn write(&mut self, rows: Batch) -> Result<(), Error> {
        self.needs_sync = true;
        self.entries.tables.apply(rows)
    }

    pub(super) fn sync(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.needs_sync) { self.entries.tables.sync() } else { Ok(()) }
    }

    pub(super) fn fact(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.entries.tables.get(&Vec::from(Table::Facts.key().bytes(name.as_bytes())))
    }

    pub(super) fn set_fact(&mut self, name: &str, value: Option<Vec<u8>>) -> Result<(), Error> {
        self.write(vec![(Table::Facts.key().bytes(name.as_bytes()).into(), value)])
    }

    fn count(&self) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        for entry in self.entries.states(Table::States.key().all()) {
            let (id, state) = entry?;
            tally.add(id.source(), &state);
        }
        Ok(tally)
    }

    fn recount(&mut self, partition: &TopicPartition, old: Option<&State>, new: Option<&State>) {
        let mut tally = self.tally.lock();
        old.into_iter().for_each(|old| tally.remove(partition, old));
        new.into_iter().for_each(|new| tally.add(partition, new));
        if let Some(new) = new.filter(|new| is_due_indexed(new)) {
            let next_due = self.next_due.entry(partition.clone()).or_insert(new.due_at);
            *next_due = new.due_at.min(*next_due);
        }
    }

    fn note_if_empty(&mut self, lane: u64, joining: bool) -> Result<(), Error> {
        if self.entries.lane(lane).next().transpose()?.is_none() {
            self.occupied_lanes = self.occupied_lanes.saturating_add_signed(if joining { 1 } else { -1 });
            self.lane_changes.push((lane, joining));
        }
        Ok(())
    }
}

fn is_due_indexed(state: &State) -> bool {
    state.stage() == Stage::Waiting && !state.out
}

fn index_rows(id: &RecordId, state: Option<&State>) -> Vec<(Vec<u8>, Vec<u8>)> {
    let Some(state) = state else { return Vec::new() };
    let due = is_due_indexed(state).then(|| (keys::due(id, state.due_at), Vec::new()));
    let out = state.out.then(|| (Table::Out.of(id), Vec::new()));
    let place = state.ordered_lane().map(|lane| (keys::lane_place(id, lane, state), Table::States.of(id)));
    [due, out, place].into_iter().flatten().collect()
}
