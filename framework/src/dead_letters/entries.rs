//! Reads entries, from any thread.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prost::Message;

use super::counts::EntryCounts;
use super::discards::Discards;
use super::format::{self, Body, State};
use super::keys::{self, Table};
use super::tables::{Rows, Tables};
use crate::{Error, RecordId, TopicPartition};

/// What is read here may be newer than the last sync.
#[derive(Clone, Debug)]
pub(crate) struct Entries {
    tables: Arc<dyn Tables>,
    pub(crate) counts: Arc<Mutex<EntryCounts>>,
    pub(super) discards: Arc<Mutex<Discards>>,
    /// Rises with every write, which shows that a writer that is slow to answer is not stuck.
    pub(super) writes: Arc<AtomicU64>,
}

impl Entries {
    pub(crate) fn new(tables: Arc<dyn Tables>) -> Self {
        Self { tables, counts: Arc::default(), discards: Arc::default(), writes: Arc::default() }
    }

    pub(crate) fn state(&self, id: &RecordId) -> Result<Option<State>, Error> {
        self.read(Table::States.of(id))
    }

    pub(crate) fn was_discarded(&self, id: &RecordId) -> bool {
        self.discards.lock().contains(id)
    }

    /// `None` if the entry has left, or has been corrected, since `state` was read.
    pub(crate) fn body(&self, id: &RecordId, state: &State) -> Result<Option<Body>, Error> {
        // A body with nothing in it is no bytes, and format 1 has no row for that.
        let bytes = self.tables.get(&Table::Bodies.of(id))?.unwrap_or_default();
        (bytes.len() as u64 == state.size).then(|| format::decode(&bytes)).transpose()
    }

    /// The entry's state and body as they belong together, though the writer may be correcting it. `None` if it
    /// has left since `state` was read.
    pub(super) fn whole(&self, id: &RecordId, mut state: State) -> Result<Option<(State, Body)>, Error> {
        loop {
            if let Some(body) = self.body(id, &state)? {
                return Ok(Some((state, body)));
            }
            match self.state(id)? {
                Some(newer) if newer != state => state = newer,
                _ => return Ok(None),
            }
        }
    }

    /// The entries whose keys lie in a range of the states table, by topic, partition and offset.
    pub(crate) fn states(
        &self,
        keys: Range<Vec<u8>>,
    ) -> impl DoubleEndedIterator<Item = Result<(RecordId, State), Error>> {
        self.tables.scan(keys).map(|row| {
            let (key, value) = row?;
            Ok((keys::id_in(&key)?, format::decode(&value)?))
        })
    }

    /// The ids in a range of a table that is keyed by id.
    pub(crate) fn ids(
        &self,
        keys: Range<Vec<u8>>,
    ) -> impl DoubleEndedIterator<Item = Result<RecordId, Error>> {
        self.tables.scan(keys).map(|row| keys::id_in(&row?.0))
    }

    /// The entries that have a place in a lane, in order.
    pub(crate) fn lane(&self, lane: u64) -> impl DoubleEndedIterator<Item = Result<RecordId, Error>> {
        self.tables.scan(Table::Lanes.key().number(lane).all()).map(|row| keys::id_in(&row?.1))
    }

    /// The entries that follow one in its lane, in order.
    pub(super) fn behind(
        &self,
        id: &RecordId,
        state: &State,
    ) -> impl Iterator<Item = Result<RecordId, Error>> + use<'_> {
        let later = |lane| {
            keys::after(
                Table::Lanes.key().number(lane).all(),
                keys::lane_place(Table::Lanes, id, lane, state),
            )
        };
        let rows = state.ordered_lane().map(later).into_iter().flat_map(|keys| self.tables.scan(keys));
        rows.map(|row| keys::id_in(&row?.1))
    }

    /// Whether the entry has a place in a lane, and not the first.
    pub(super) fn has_earlier(&self, id: &RecordId, state: &State) -> Result<bool, Error> {
        Ok(state.ordered && self.before(Table::Lanes, id, state)?.is_some())
    }

    /// The entry that comes before this one in one of the two tables of lanes.
    pub(super) fn before(
        &self,
        table: Table,
        id: &RecordId,
        state: &State,
    ) -> Result<Option<RecordId>, Error> {
        let Some(lane) = state.lane else { return Ok(None) };
        self.last_in(table.key().number(lane).into()..keys::lane_place(table, id, lane, state))
    }

    /// The last entry in a range of a table of lanes.
    pub(super) fn last_in(&self, keys: Range<Vec<u8>>) -> Result<Option<RecordId>, Error> {
        self.tables.scan(keys).next_back().map(|row| keys::id_in(&row?.1)).transpose()
    }

    pub(super) fn last_offset(&self, partition: &TopicPartition) -> Result<Option<i64>, Error> {
        let last = self.ids(Table::States.key().partition(partition).all()).next_back().transpose()?;
        Ok(last.map(|id| id.offset()))
    }

    pub(super) fn by_partition<M: Message + Default>(
        &self,
        table: Table,
    ) -> Result<BTreeMap<TopicPartition, M>, Error> {
        let rows = self.scan(table.key().all()).map(|row| {
            let (key, value) = row?;
            Ok((keys::partition_in(&key)?, format::decode(&value)?))
        });
        rows.collect()
    }

    pub(super) fn read<M: Message + Default>(&self, key: impl Into<Vec<u8>>) -> Result<Option<M>, Error> {
        self.tables.get(&key.into())?.map(|bytes| format::decode(&bytes)).transpose()
    }

    pub(super) fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
        self.tables.scan(keys)
    }
}
