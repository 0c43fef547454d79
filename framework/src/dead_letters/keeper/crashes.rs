//! Finds the record that kills the process.
//!
//! A partition's watch is written when it is assigned and when it is released, so normal running costs
//! nothing. A watch that is found still open, at a commit that has not moved, is a crash without progress.

use prost::Message;

use super::ledger::Ledger;
use super::{Departure, Keeper, StoreEvent};
use crate::dead_letters::entries::Entries;
use crate::dead_letters::keys::Table;
use crate::engine::Restored;
use crate::{Error, RecordId, TopicPartition};

/// After this many crashes in a row, a partition that has made no progress runs its next records alone. So does
/// an entry that was out at each.
const CRASHES_TO_SUSPECT: u32 = 2;
/// In an outage or a pause there is no progress anyway, and people restart workers. But a record can kill one then too.
const CRASHES_TO_SUSPECT_IN_TROUBLE: u32 = 5;
const MOST_DOUBLINGS: u32 = 6;
const HOLDING_BACK: &str = "holding back";

#[derive(Message)]
struct Watch {
    /// A commit beyond this offset is progress.
    #[prost(int64, tag = 1)]
    offset: i64,
    #[prost(uint32, tag = 2)]
    crashes: u32,
    #[prost(bool, tag = 3)]
    open: bool,
}

impl Entries {
    /// Every partition that the store has ever been assigned.
    pub(crate) fn watched_partitions(&self) -> Result<impl Iterator<Item = TopicPartition>, Error> {
        Ok(self.by_partition::<Watch>(Table::Watches)?.into_keys())
    }
}

/// Whether the last process was holding records back. This one is not yet.
pub(super) fn take_excuse(ledger: &mut Ledger) -> Result<bool, Error> {
    let was_holding_back = ledger.fact(HOLDING_BACK)?.is_some();
    ledger.set_fact(HOLDING_BACK, None)?;
    Ok(was_holding_back)
}

impl Keeper {
    pub(super) fn note_holding_back(&mut self, is_holding_back: bool) -> Result<(), Error> {
        self.ledger.set_fact(HOLDING_BACK, is_holding_back.then(Vec::new))
    }

    /// `None` unless so many crashes make a suspect.
    pub(super) fn crashes_beyond_suspicion(&self, crashes: u32) -> Option<u32> {
        let enough = if self.was_holding_back { CRASHES_TO_SUSPECT_IN_TROUBLE } else { CRASHES_TO_SUSPECT };
        crashes.checked_sub(enough).map(|further| further.min(MOST_DOUBLINGS))
    }

    /// Opens the partition's watch, and tells the driver that it can start.
    pub(super) fn announce_restored(&mut self, partition: &TopicPartition) -> Result<(), Error> {
        let (assignment, start) =
            (self.owned[partition].assignment.clone(), self.owned[partition].start.unwrap_or(0));
        let stalled = self.watch(partition)?.filter(|watch| start <= watch.offset);
        let crashes = stalled.map_or(0, |watch| watch.crashes + u32::from(watch.open));
        self.set_watch(partition, &Watch { offset: start, crashes, open: true })?;

        // A quick handler can get further than the first window before it dies.
        let doublings = self.crashes_beyond_suspicion(crashes);
        let has_deferred =
            self.entries().scan(Table::Backlogs.key().partition(partition).all()).next().is_some();
        let restored = Restored {
            suspects: doublings.map_or(0, |doublings| self.rules.suspects.saturating_mul(1 << doublings)),
            further_crashes: doublings.unwrap_or(0),
            parked_until: self.ledger.entries.last_offset(partition)?.filter(|&last| last >= start),
            has_deferred,
        };
        let catch_up = restored.parked_until.filter(|_| self.rules.strict || has_deferred);
        self.owned.entry(partition.clone()).and_modify(|owned| owned.catch_up = catch_up);
        self.look_for_unpublished(partition);
        self.emit(StoreEvent::Restored(assignment, restored));
        Ok(())
    }

    pub(super) fn end_watch(
        &mut self,
        partition: &TopicPartition,
        departure: Departure,
    ) -> Result<(), Error> {
        let Some(watch) = self.watch(partition)? else { return Ok(()) };
        match departure {
            Departure::Failed => Ok(()),
            // Where workers keep crashing, partitions keep moving.
            Departure::Moved => self.set_watch(partition, &Watch { open: false, ..watch }),
            Departure::Stopped => self.set_watch(partition, &Watch { open: false, crashes: 0, ..watch }),
        }
    }

    /// Counts a death in advance. The count is deleted if the process survives the call.
    pub(super) fn mark(&mut self, id: &RecordId) -> Result<(), Error> {
        let key = Table::Deaths.of(id);
        let deaths = self.entries().read::<u32>(key.clone())?.unwrap_or(0);
        self.ledger.write(vec![(key, Some((deaths + 1).encode_to_vec()))])?;
        // A commit past this suspect must not count as progress. That would reset the crashes, and the record
        // that kills the process, if it comes later, would no longer run alone.
        if let Some(watch) = self.watch(id.source())?.filter(|watch| watch.crashes >= CRASHES_TO_SUSPECT) {
            self.set_watch(id.source(), &Watch { offset: watch.offset.max(id.offset() + 1), ..watch })?;
        }
        self.emit(StoreEvent::Marked { deaths });
        Ok(())
    }

    fn watch(&self, partition: &TopicPartition) -> Result<Option<Watch>, Error> {
        self.entries().read(Table::Watches.key().partition(partition))
    }

    fn set_watch(&mut self, partition: &TopicPartition, watch: &Watch) -> Result<(), Error> {
        self.ledger
            .write(vec![(Table::Watches.key().partition(partition).into(), Some(watch.encode_to_vec()))])
    }
}
