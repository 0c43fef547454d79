//! Changed entries go to the topic copy, under a lease.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{CopyProtocol, Now, Output};
use crate::dead_letters::copy::{CopiedEntry, CopyRecord, CopyRequest};
use crate::dead_letters::format::State;
use crate::dead_letters::keeper::ledger::{Edit, Ledger};
use crate::dead_letters::keys::Table;
use crate::dead_letters::notices;
use crate::{Error, RecordId, TopicPartition};

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// The entries changed in this round, each with the epoch under which the copy had it before.
    changed: BTreeMap<RecordId, Option<u64>>,
    /// Those of them that were parked from the log in this round.
    parked: BTreeSet<RecordId>,
    /// Records for the next round that stand for no changed entry: reservations, fences, and tombstones for old keys.
    pub(super) extras: Vec<CopyRecord>,
    flush: Option<Flush>,
    /// When the last commit that the group accepted was sent.
    pub(super) confirmed: Option<Instant>,
}

/// A round's write to the copy.
#[derive(Debug, Default)]
struct Flush {
    /// The records, until they are sent.
    records: Vec<CopyRecord>,
    /// The places of the reservations and fences among those sent, which restores wait for.
    awaited: Vec<(usize, TopicPartition)>,
    sent: bool,
    offsets: Option<Vec<i64>>,
}

impl Outbox {
    pub(super) fn acknowledge(&mut self, offsets: Vec<i64>) {
        self.flush.as_mut().expect("records were sent").offsets = Some(offsets);
    }

    /// Gives up on the round's write, since its copy is gone. Its changes are on the disk, for the next upload.
    pub(super) fn abandon(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        for id in self.changed.keys() {
            if ledger.entries.state(id)?.is_none() {
                ledger.write(vec![(Table::Removed.of(id), Some(Vec::new()))])?;
            }
        }
        *self = Self { confirmed: self.confirmed, ..Self::default() };
        Ok(())
    }
}

impl CopyProtocol {
    /// Whether the round waits for the lease, or for Kafka.
    pub(crate) fn is_flushing(&self) -> bool {
        self.outbox.flush.is_some()
    }

    /// The entry's next write is its first, and the commit has not passed its record yet.
    pub(crate) fn note_parked(&mut self, id: &RecordId) {
        self.outbox.parked.insert(id.clone());
    }

    /// Removes an entry for good, here and in the copy, which lets the next of its lane go.
    pub(crate) fn remove_for_good(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        id: &RecordId,
        state: &State,
    ) -> Result<(), Error> {
        // In this order, a crash between the two leaves no lane whose first entry is held.
        if let Some((next, held)) = ledger.first_if_held(state.ordered_lane(), Some(id))? {
            self.edit(ledger, Edit::update(&next, &held, |state| state.schedule(now.millis)))?;
        }
        self.edit(ledger, Edit { rows: notices::withdraw(id, state), ..Edit::remove(id, state) })
    }

    /// Changes an entry, and sees to it that the copy follows: in this round, or once its partition is owned.
    pub(crate) fn edit(&mut self, ledger: &mut Ledger, mut edit: Edit) -> Result<(), Error> {
        let copied_under = edit.old.and_then(|old| old.copy_epoch);
        let removal = Table::Removed.of(edit.id);
        let in_copy = match edit.old {
            Some(old) => copied_under.is_some() || old.unsynced,
            None => ledger.entries.read::<()>(removal.clone())?.is_some(),
        };
        if edit.old.is_none() && in_copy {
            // The entry is back, so its removal must not be uploaded.
            edit.rows.push((removal.clone(), None));
        }
        match (self.epoch(edit.id.source()), &mut edit.new) {
            (Some(epoch), new) => {
                self.outbox.changed.entry(edit.id.clone()).or_insert(copied_under);
                if let Some(new) = new {
                    new.copy_epoch = Some(epoch);
                    // What only this disk has must outlast a purge until Kafka has acknowledged it.
                    new.unsynced = edit.old.is_some_and(State::is_ahead_of_copy);
                }
            }
            (None, Some(new)) => new.unsynced = in_copy,
            (None, None) if in_copy => edit.rows.push((removal, Some(Vec::new()))),
            (None, None) => {}
        }
        ledger.apply(edit)
    }

    /// Stops writing to the copy for a partition. What has not been sent never will be. Returns whether
    /// the copy may therefore lack a change that was made here.
    pub(crate) fn detach(&mut self, partition: &TopicPartition) -> bool {
        let was_rewriting = self.owned.remove(partition).is_some_and(|owned| owned.is_rewriting);
        self.outbox.extras.retain(|record| record.source() != partition);
        let changes = self.outbox.changed.len();
        self.outbox.changed.retain(|id, _| id.source() != partition);
        if let Some(flush) = &mut self.outbox.flush {
            flush.records.retain(|record| record.source() != partition);
            flush.awaited.retain(|(_, restoring)| restoring != partition);
        }
        self.outbox.changed.len() < changes || was_rewriting
    }

    /// Takes back records that must be sent again, which needs the lease again.
    pub(super) fn resend(&mut self, mut records: Vec<CopyRecord>) {
        records.retain(|record| self.owned.contains_key(record.source()));
        self.outbox.flush = Some(Flush { records, ..Flush::default() });
    }

    /// Turns the round's changes into records.
    pub(crate) fn fill_outbox(&mut self, ledger: &Ledger) -> Result<(), Error> {
        let mut records = std::mem::take(&mut self.outbox.extras);
        let parked = std::mem::take(&mut self.outbox.parked);
        for id in self.outbox.changed.keys() {
            let entry = match ledger.entries.state(id)? {
                Some(state) => Some(CopiedEntry {
                    body: Some(ledger.body(id, &state)?),
                    state: Some(state),
                    parked: parked.contains(id),
                }),
                None => None,
            };
            let epoch = self.epoch(id.source()).expect("only attached partitions have changes");
            records.push(CopyRecord::Entry { id: id.clone(), epoch, entry: entry.map(Box::new) });
        }
        if !records.is_empty() {
            self.outbox.flush = Some(Flush { records, ..Flush::default() });
        }
        Ok(())
    }

    /// Sends the round's records once the lease allows, and takes note once Kafka has them all.
    pub(crate) fn flush(&mut self, ledger: &mut Ledger, now: Now) -> Result<(), Error> {
        let has_lease = self.has_lease(now);
        let Some(flush) = &mut self.outbox.flush else { return Ok(()) };
        if !flush.sent && flush.records.is_empty() {
            flush.offsets = Some(Vec::new());
        } else if !flush.sent && has_lease {
            let records = std::mem::take(&mut flush.records);
            let is_awaited =
                |record: &CopyRecord| record.is_reservation() || matches!(record, CopyRecord::Fence { .. });
            let awaited = records.iter().enumerate().filter(|(_, record)| is_awaited(record));
            flush.awaited = awaited.map(|(place, record)| (place, record.source().clone())).collect();
            flush.sent = true;
            self.outputs.push_back(Output::Copy(CopyRequest::Produce(records)));
        }
        let Some(offsets) = flush.offsets.take() else { return Ok(()) };
        for (place, partition) in std::mem::take(&mut flush.awaited) {
            self.note_landed(now, &partition, offsets[place]);
        }
        self.outbox.flush = None;
        self.note_copied(ledger)
    }

    pub(super) fn has_lease(&self, now: Now) -> bool {
        let lease = self.rules.as_ref().zip(self.outbox.confirmed);
        lease.is_some_and(|(copy, confirmed)| now.instant < confirmed + copy.lease)
    }

    fn note_copied(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        for (id, earlier) in std::mem::take(&mut self.outbox.changed) {
            // Kafka has the new key, so the old one can go. Any sooner, a crash could leave the copy with neither.
            if let Some(epoch) = earlier.filter(|&earlier| Some(earlier) != self.epoch(id.source())) {
                self.outbox.extras.push(CopyRecord::Entry { id: id.clone(), epoch, entry: None });
            }
            if let Some(state) = ledger.entries.state(&id)?.filter(|state| state.unsynced) {
                ledger.apply(Edit::update(&id, &state, |state| state.unsynced = false))?;
            }
        }
        Ok(())
    }
}
