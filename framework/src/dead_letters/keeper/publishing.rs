//! Finds the exhausted entries that a dead-letter topic lacks, and notes those that it has got.
//!
//! That note is part of the entry, so the topic copy has it, and the duty to publish moves with the partition.

use super::ledger::CHORE_SIZE;
use super::{Edit, Keeper, Now, Unpublished};
use crate::dead_letters::format::{Stage, State};
use crate::dead_letters::keys::Table;
use crate::dead_letters::notices::Exhausted;
use crate::{Error, RecordId, TopicPartition};

/// A page ends with the entry that takes it past this size.
const PAGE_BYTES: u64 = 4 << 20;

impl Keeper {
    pub(super) fn next_unpublished(&mut self, anew: bool) -> Result<Unpublished, Error> {
        if anew {
            self.ledger.unpublished.get_or_insert_default();
            let counts = self.entries().counts.lock();
            let exhausted = counts.groups().filter(|(group, _)| group.stage == Stage::Exhausted);
            let partitions = Vec::from_iter(exhausted.map(|(group, _)| group.partition.clone()));
            drop(counts);
            partitions.iter().for_each(|partition| self.look_for_unpublished(partition));
        }
        let (mut page, mut looked_at, mut bytes) = (Unpublished::default(), 0, 0);
        let entries = self.entries().clone();
        let is_ready = |partition: &TopicPartition| !self.copy.is_restoring(partition);
        let ranges = self
            .ledger
            .unpublished
            .get_or_insert_default()
            .extract_if(.., |partition, _| is_ready(partition));
        for (partition, range) in Vec::from_iter(ranges) {
            for entry in entries.states(range.clone()) {
                let (id, state) = entry?;
                if looked_at == CHORE_SIZE || bytes >= PAGE_BYTES {
                    self.ledger.note_unpublished(&partition, Table::States.of(&id)..range.end);
                    page.has_more = true;
                    break;
                }
                looked_at += 1;
                if self.may_publish(&id, &state) {
                    bytes += state.size;
                    let record = self.ledger.body(&id, &state)?.original(&id, &state);
                    page.entries
                        .push((record, Exhausted { id, attempts: state.calls, error: state.last_error }));
                }
            }
        }
        Ok(page)
    }

    /// For a partition that has just become this worker's, since its entries were passed over until now.
    pub(super) fn look_for_unpublished(&mut self, partition: &TopicPartition) {
        self.ledger.note_unpublished(partition, Table::States.key().partition(partition).all());
    }

    pub(super) fn note_published(
        &mut self,
        now: Now,
        entries: Vec<(RecordId, u32)>,
        removes: bool,
    ) -> Result<(), Error> {
        for (id, calls) in entries {
            // It may have been replayed meanwhile, and even have been exhausted again.
            let state = self.entries().state(&id)?;
            let Some(state) = state.filter(|state| state.calls == calls && self.may_publish(&id, state))
            else {
                continue;
            };
            // An import that has found it still here has left it out, and will not bring it back.
            let imported = self.entries().read::<i64>(Table::Imported.of(&id))?;
            if removes && imported.is_none_or(|at| Some(at) < state.failed_at) {
                // Whoever watches its replay must not take it for a success.
                self.entries().discards.lock().remember(&id);
                self.copy.remove_keeping_notices(&mut self.ledger, now, &id, &state)?;
            } else {
                self.edit(Edit::update(&id, &state, |state| state.published_at = Some(now.millis)))?;
            }
        }
        Ok(())
    }

    fn may_publish(&self, id: &RecordId, state: &State) -> bool {
        state.is_unpublished() && self.copy.may_change(id, state) && !self.replays.is_out(id)
    }
}
