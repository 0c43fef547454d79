//! Changed entries go to the topic copy, under a lease.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Keeper, Now, Output, StoreEvent};
use crate::dead_letters::copy::{CopiedEntry, CopyRecord};
use crate::dead_letters::format::State;
use crate::dead_letters::keys::Table;
use crate::dead_letters::ledger::Edit;
use crate::{Error, ErrorKind, RecordId, TopicPartition};

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// The entries changed in this round, each with the epoch under which the copy had it before.
    changed: BTreeMap<RecordId, Option<u64>>,
    /// Those of them that were parked from the log in this round.
    parked: BTreeSet<RecordId>,
    /// Records for the next round that stand for no changed entry: fences, and tombstones for old keys.
    pub(super) extras: Vec<CopyRecord>,
    flush: Option<Flush>,
    /// When the last commit that the group accepted was sent.
    pub(super) confirmed: Option<Instant>,
}

#[derive(Debug)]
struct Flush {
    /// The records, until they are sent.
    records: Vec<CopyRecord>,
    /// The places of the fences among those sent.
    fences: Vec<(usize, TopicPartition)>,
    sent: bool,
    offsets: Option<Vec<i64>>,
}

impl Outbox {
    pub(super) fn confirm(&mut self, sent: Instant) {
        self.confirmed = Some(sent);
    }

    pub(super) fn acknowledge(&mut self, offsets: Vec<i64>) {
        self.flush.as_mut().expect("records were sent").offsets = Some(offsets);
    }

    pub(super) fn note_parked(&mut self, id: &RecordId) {
        self.parked.insert(id.clone());
    }

    pub(super) fn is_busy(&self) -> bool {
        self.flush.is_some()
    }

    pub(super) fn has_leftovers(&self) -> bool {
        !self.extras.is_empty()
    }
}

impl Keeper {
    /// Whether this worker answers for the entry. One that the copy has belongs to its partition's owner, if there
    /// can be one.
    pub(crate) fn may_change(&self, id: &RecordId, state: &State) -> bool {
        self.rules.copy.is_none()
            || state.copy_epoch.is_none()
            || self.epoch(id.source()).is_some()
            || self.purges.is_orphan(id.source())
    }

    /// Changes an entry, and sees to it that the copy follows: in this round, or once its partition is owned.
    pub(crate) fn edit(&mut self, mut edit: Edit) -> Result<(), Error> {
        let copied_under = edit.old.and_then(|old| old.copy_epoch);
        let removal = Table::Removed.of(edit.id);
        let in_copy = match edit.old {
            Some(old) => copied_under.is_some() || old.unsynced,
            None => self.ledger.entries.tables.get(&removal)?.is_some(),
        };
        if edit.old.is_none() && in_copy {
            // The entry is back, so its removal must not be uploaded.
            edit.rows.push((removal.clone(), None));
        }
        match (self.epoch(edit.id.source()), &mut edit.new) {
            (Some(epoch), new) => {
                self.outbox.changed.entry(edit.id.clone()).or_insert(copied_under);
                if let Some(new) = new {
                    // What only this disk has must outlast a purge until Kafka has acknowledged it.
                    (new.copy_epoch, new.unsynced) =
                        (Some(epoch), edit.old.is_some_and(State::is_ahead_of_copy));
                }
            }
            (None, Some(new)) => new.unsynced = in_copy,
            (None, None) if in_copy => edit.rows.push((removal, Some(Vec::new()))),
            (None, None) => {}
        }
        self.ledger.apply(edit)
    }

    /// Stops writing to the copy for a partition. What has not been sent never will be.
    pub(super) fn detach(&mut self, partition: &TopicPartition) {
        let was_rewriting = self.owned.remove(partition).is_some_and(|owned| owned.is_rewriting);
        self.outbox.extras.retain(|record| record.source() != partition);
        let changes = self.outbox.changed.len();
        self.outbox.changed.retain(|id, _| id.source() != partition);
        if let Some(flush) = &mut self.outbox.flush {
            flush.records.retain(|record| record.source() != partition);
            flush.fences.retain(|(_, fenced)| fenced != partition);
        }
        if self.outbox.changed.len() == changes && !was_rewriting {
            return;
        }
        for (of, output) in &mut self.withheld {
            match output {
                Output::Event(StoreEvent::Written { durable, .. }) if of.as_ref() == Some(partition) => {
                    *durable = false
                }
                Output::Reply(_, result) => {
                    let message = format!(
                        "{partition} went to another worker during the change; run the command again"
                    );
                    *result = Err(Error::new(ErrorKind::Kafka, message));
                }
                _ => {}
            }
        }
    }

    /// Takes back records that must be sent again, which needs the lease again.
    pub(super) fn resend(&mut self, mut records: Vec<CopyRecord>) {
        records.retain(|record| self.owned.contains_key(record.source()));
        self.outbox.flush = Some(Flush { records, fences: Vec::new(), sent: false, offsets: None });
    }

    /// Turns the round's changes into records.
    pub(super) fn fill_outbox(&mut self) -> Result<(), Error> {
        let mut records = std::mem::take(&mut self.outbox.extras);
        let parked = std::mem::take(&mut self.outbox.parked);
        for id in self.outbox.changed.keys() {
            let entry = match self.ledger.entries.state(id)? {
                Some(state) => Some(CopiedEntry {
                    body: Some(self.ledger.body(id, &state)?),
                    state: Some(state),
                    parked: parked.contains(id),
                }),
                None => None,
            };
            let epoch = self.epoch(id.source()).expect("only attached partitions have changes");
            records.push(CopyRecord::Entry { id: id.clone(), epoch, entry: entry.map(Box::new) });
        }
        if !records.is_empty() {
            self.outbox.flush = Some(Flush { records, fences: Vec::new(), sent: false, offsets: None });
        }
        Ok(())
    }

    /// Sends the round's records once the lease allows, and lets its outputs go once Kafka has them all.
    /// Returns whether the round is over.
    pub(super) fn finish_round(&mut self, now: Now) -> Result<bool, Error> {
        let lease = self.rules.copy.as_ref().zip(self.outbox.confirmed);
        let has_lease = lease.is_some_and(|(copy, confirmed)| now.instant < confirmed + copy.lease);
        if let Some(flush) = self.outbox.flush.as_mut().filter(|flush| !flush.sent) {
            if flush.records.is_empty() {
                flush.offsets = Some(Vec::new());
            } else if has_lease {
                let fences = flush
                    .records
                    .iter()
                    .enumerate()
                    .filter(|(_, record)| matches!(record, CopyRecord::Fence { .. }));
                flush.fences = fences.map(|(place, fence)| (place, fence.source().clone())).collect();
                flush.sent = true;
                self.outputs.push_back(Output::Produce(std::mem::take(&mut flush.records)));
            }
        }
        if let Some(Flush { fences, offsets: Some(offsets), .. }) =
            self.outbox.flush.take_if(|flush| flush.offsets.is_some())
        {
            fences.iter().for_each(|(place, partition)| self.fence_landed(partition, offsets[*place]));
            self.note_copied()?;
        }
        if !self.outbox.is_busy() {
            // A new copy does not have a partition's changes until its upload is over.
            let awaits_upload = |partition: &TopicPartition| {
                self.owned.get(partition).is_some_and(|owned| owned.is_rewriting)
            };
            let mut waiting = Vec::new();
            for (of, output) in self.withheld.drain(..) {
                match of {
                    Some(partition) if awaits_upload(&partition) => waiting.push((Some(partition), output)),
                    _ => self.outputs.push_back(output),
                }
            }
            self.withheld = waiting;
        }
        Ok(!self.outbox.is_busy())
    }

    /// Gives up on the round's write, since its copy is gone. Its changes are on the disk, for the next upload.
    pub(super) fn abandon_flush(&mut self) -> Result<(), Error> {
        let fresh = Outbox { confirmed: self.outbox.confirmed, ..Outbox::default() };
        for id in std::mem::replace(&mut self.outbox, fresh).changed.keys() {
            if self.ledger.entries.state(id)?.is_none() {
                self.ledger.write(vec![(Table::Removed.of(id), Some(Vec::new()))])?;
            }
        }
        Ok(())
    }

    fn epoch(&self, partition: &TopicPartition) -> Option<u64> {
        self.owned.get(partition)?.epoch
    }

    fn note_copied(&mut self) -> Result<(), Error> {
        for (id, earlier) in std::mem::take(&mut self.outbox.changed) {
            // Only now, so that an update never deletes before it has rewritten.
            if let Some(epoch) = earlier.filter(|&earlier| Some(earlier) != self.epoch(id.source())) {
                self.outbox.extras.push(CopyRecord::Entry { id: id.clone(), epoch, entry: None });
            }
            if let Some(state) = self.ledger.entries.state(&id)?.filter(|state| state.unsynced) {
                self.ledger.apply(Edit::update(&id, &state, |state| state.unsynced = false))?;
            }
        }
        Ok(())
    }
}
