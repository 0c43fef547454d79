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
    /// By lane, the entries whose replays have succeeded in this round, in their order.
    succeeded: BTreeMap<u64, Vec<RecordId>>,
    /// Records for the next round that stand for no changed entry, such as fences.
    pub(super) extras: Vec<CopyRecord>,
    flush: Option<Flush>,
    /// When the last commit that the group accepted was sent.
    pub(super) confirmed: Option<Instant>,
}

/// A round's write to the copy. Of a write that fails, any records may have arrived, so it has two parts.
#[derive(Debug, Default)]
struct Flush {
    /// The records, until they are sent.
    records: Vec<CopyRecord>,
    /// Those that may go only once Kafka has all the others.
    later: Vec<CopyRecord>,
    sent: Option<Sent>,
    offsets: Option<Vec<i64>>,
}

#[derive(Debug)]
struct Sent {
    at: Now,
    /// Each record's partition, unless that has left since.
    records: Vec<Option<(TopicPartition, Purpose)>>,
}

impl Flush {
    fn part(&mut self, is_later: bool) -> &mut Vec<CopyRecord> {
        if is_later { &mut self.later } else { &mut self.records }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Reservation,
    Fence,
    Other,
}

impl Purpose {
    fn of(record: &CopyRecord) -> Self {
        match record {
            CopyRecord::Fence { .. } => Self::Fence,
            _ if record.is_reservation() => Self::Reservation,
            _ => Self::Other,
        }
    }
}

impl Outbox {
    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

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

    /// The entry is about to be removed, since its replay has succeeded.
    pub(crate) fn note_succeeded(&mut self, id: &RecordId, state: &State) {
        if let Some(lane) = state.ordered_lane().or(state.deferred_lane()) {
            self.outbox.succeeded.entry(lane).or_default().push(id.clone());
        }
    }

    /// Removes an entry for good, here and in the copy, which lets the next of its lane go.
    pub(crate) fn remove_for_good(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        id: &RecordId,
        state: &State,
    ) -> Result<(), Error> {
        self.remove(ledger, now, Edit { rows: notices::withdraw(id, state), ..Edit::remove(id, state) })
    }

    /// Likewise, for an entry that people must still hear of.
    pub(crate) fn remove_keeping_notices(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        id: &RecordId,
        state: &State,
    ) -> Result<(), Error> {
        self.remove(ledger, now, Edit::remove(id, state))
    }

    fn remove(&mut self, ledger: &mut Ledger, now: Now, removal: Edit) -> Result<(), Error> {
        // In this order, a crash between the two leaves no lane whose first entry is held.
        if let Some((next, held)) =
            ledger.first_if_held(removal.old.and_then(State::ordered_lane), Some(removal.id))?
        {
            self.edit(ledger, Edit::update(&next, &held, |state| state.schedule(now.millis)))?;
        }
        self.edit(ledger, removal)
    }

    /// Changes an entry, and sees to it that the copy follows: in this round, or once its partition is owned.
    pub(crate) fn edit(&mut self, ledger: &mut Ledger, mut edit: Edit) -> Result<(), Error> {
        self.bookmarks.set(ledger, edit.id.source(), None)?;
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
            flush.later.retain(|record| record.source() != partition);
            for sent in flush.sent.iter_mut().flat_map(|sent| &mut sent.records) {
                sent.take_if(|(source, _)| source == partition);
            }
        }
        self.outbox.changed.len() < changes || was_rewriting
    }

    /// Takes back records that must be sent again, which needs the lease again.
    pub(super) fn resend(&mut self, mut records: Vec<CopyRecord>) {
        records.retain(|record| self.owned.contains_key(record.source()));
        let flush = self.outbox.flush.as_mut().expect("records were sent");
        flush.records = records;
        flush.sent = None;
    }

    /// Turns the round's changes into records.
    pub(crate) fn fill_outbox(&mut self, ledger: &Ledger) -> Result<(), Error> {
        let mut flush = Flush { records: std::mem::take(&mut self.outbox.extras), ..Flush::default() };
        let parked = std::mem::take(&mut self.outbox.parked);
        // If only the newest success of a lane left the copy, the next owner would repeat earlier ones, and leave the key
        // in an old state. So it leaves last, and any repeats end with it.
        let lanes = std::mem::take(&mut self.outbox.succeeded).into_values();
        let newest: BTreeSet<_> = lanes.filter(|ids| ids.len() > 1).filter_map(|mut ids| ids.pop()).collect();
        for (id, &earlier) in &self.outbox.changed {
            let entry = match ledger.entries.state(id)? {
                Some(state) => Some(Box::new(CopiedEntry {
                    body: Some(ledger.body(id, &state)?),
                    state: Some(state),
                    parked: parked.contains(id),
                })),
                None => None,
            };
            let epoch = self.epoch(id.source()).expect("only attached partitions have changes");
            let old_key = earlier.filter(|&earlier| earlier != epoch);
            let old_key = old_key.map(|epoch| CopyRecord::Entry { id: id.clone(), epoch, entry: None });
            let (goes_last, stays) = (newest.contains(id), entry.is_some());
            flush.part(goes_last).push(CopyRecord::Entry { id: id.clone(), epoch, entry });
            // Were the old key deleted before Kafka has the new one, a crash could leave the copy with neither.
            flush.part(goes_last || stays).extend(old_key);
        }
        if !flush.records.is_empty() || !flush.later.is_empty() {
            self.outbox.flush = Some(flush);
        }
        Ok(())
    }

    /// Sends the round's records once the lease allows, and takes note once Kafka has them all.
    pub(crate) fn flush(&mut self, ledger: &mut Ledger, now: Now) -> Result<(), Error> {
        let Some(mut flush) = self.outbox.flush.take() else { return Ok(()) };
        if let Some(offsets) = flush.offsets.take() {
            self.note_acknowledged(now, flush.sent.take().expect("records were sent"), offsets);
        }
        if flush.sent.is_none() && flush.records.is_empty() {
            flush.records = std::mem::take(&mut flush.later);
            if flush.records.is_empty() {
                return self.note_copied(ledger);
            }
        }
        if flush.sent.is_none() && self.has_lease(now) {
            let records = std::mem::take(&mut flush.records);
            let purposes = records.iter().map(|record| Some((record.source().clone(), Purpose::of(record))));
            flush.sent = Some(Sent { at: now, records: purposes.collect() });
            self.outputs.push_back(Output::Copy(CopyRequest::Produce(records)));
        }
        self.outbox.flush = Some(flush);
        Ok(())
    }

    pub(super) fn has_lease(&self, now: Now) -> bool {
        let lease = self.rules.as_ref().zip(self.outbox.confirmed);
        lease.is_some_and(|(copy, confirmed)| now.instant < confirmed + copy.lease)
    }

    fn note_acknowledged(&mut self, now: Now, sent: Sent, offsets: Vec<i64>) {
        for (record, offset) in sent.records.into_iter().zip(offsets) {
            let Some((partition, purpose)) = record else { continue };
            self.follow_write(sent.at, &partition, offset);
            if purpose != Purpose::Other && self.is_restoring(&partition) {
                self.note_landed(now, &partition, offset);
            } else if purpose == Purpose::Other {
                self.plan_nudge(now, &partition);
            }
        }
    }

    fn note_copied(&mut self, ledger: &mut Ledger) -> Result<(), Error> {
        for id in std::mem::take(&mut self.outbox.changed).into_keys() {
            if let Some(state) = ledger.entries.state(&id)?.filter(|state| state.unsynced) {
                ledger.apply(Edit::update(&id, &state, |state| state.unsynced = false))?;
            }
        }
        Ok(())
    }
}
