//! A new owner rebuilds a partition's entries from the topic copy, and fences the owners before it.
//!
//! It drops what it had, reads the copy to its end, reserves an epoch above all that it saw, proves that it is
//! still a member, writes a fence, reads on to that fence, and uploads what the copy lacks.

use std::time::Instant;

use super::history::History;
use super::{Assignment, CopyProtocol, Now, Output};
use crate::dead_letters::copy::{CopiedEntry, CopyAnswer, CopyRecord, CopyRequest};
use crate::dead_letters::format::{Stage, State};
use crate::dead_letters::keeper::ledger::{CHORE_SIZE, Edit, Ledger};
use crate::dead_letters::keys::Table;
use crate::engine::StoreEvent;
use crate::{Error, RecordId, TopicPartition};

/// An upload stops for the round at this many bytes.
const UPLOAD_BYTES: u64 = 4 << 20;

#[derive(Debug, Default)]
pub(super) struct Restore {
    step: Step,
    history: History,
    /// The next offset of the copy to read.
    position: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Purging,
    Reading,
    /// A write that is queued without the lease would hold up the whole round, and operators' commands with it.
    AwaitingLease {
        epoch: u64,
    },
    /// Clocks differ, so a later owner could take a lower epoch. A late fence would then void its parkings.
    Reserving {
        epoch: u64,
    },
    /// A commit sent after this time proves that every later owner will see the reservation.
    Confirming {
        epoch: u64,
        since: Instant,
    },
    Fencing {
        epoch: u64,
    },
    ReadingToFence {
        epoch: u64,
        fence: i64,
    },
    Uploading {
        last: Option<RecordId>,
    },
}

impl CopyProtocol {
    pub(super) fn can_restore(&self) -> bool {
        self.restores().any(|(_, step)| matches!(step, Step::Uploading { .. }))
    }

    /// Takes each restore as far as it goes without an answer from Kafka. Returns the partitions whose records
    /// can now start.
    pub(crate) fn restore(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        is_out: &dyn Fn(&RecordId) -> bool,
    ) -> Result<Vec<TopicPartition>, Error> {
        let mut restored = Vec::new();
        let steps: Vec<_> =
            self.restores().map(|(partition, step)| (partition.clone(), step.clone())).collect();
        for (partition, step) in steps {
            match step {
                Step::Purging if !self.purges.is_pending(&partition) => {
                    self.read_on(&partition, Step::Reading)
                }
                Step::AwaitingLease { epoch } if self.has_lease(now) => {
                    self.outbox.extras.push(CopyRecord::reservation(&partition, epoch));
                    self.restore_of(&partition).step = Step::Reserving { epoch };
                }
                Step::Confirming { epoch, since } if self.outbox.confirmed > Some(since) => {
                    self.outbox.extras.push(CopyRecord::Fence { partition: partition.clone(), epoch });
                    if self.consuming {
                        let (log, group) = (self.owned[&partition].log, self.group.clone());
                        self.outbox.extras.push(CopyRecord::Source {
                            partition: partition.clone(),
                            log,
                            group,
                        });
                    }
                    self.restore_of(&partition).step = Step::Fencing { epoch };
                }
                Step::Uploading { last } => {
                    let chunk = ledger.next_chunk(&partition, last.as_ref())?;
                    if !chunk.is_empty() {
                        self.upload(ledger, now, &partition, chunk, is_out)?;
                    } else if self.upload_removals(ledger, now, &partition)? == 0 {
                        restored.extend(self.end_restore(partition));
                    }
                }
                _ => {}
            }
        }
        Ok(restored)
    }

    /// Takes in what has been read of the copy since the last round, unless it was for an earlier assignment.
    pub(crate) fn take_reads(&mut self, ledger: &mut Ledger, now: Now) -> Result<(), Error> {
        while let Some(answer) = self.reads.pop_front() {
            match answer {
                CopyAnswer::Page(assignment, records) if self.awaits_read(&assignment) => {
                    self.rebuild(ledger, now, records)?
                }
                CopyAnswer::ReadEnd(assignment, end) if self.awaits_read(&assignment) => {
                    self.end_read(now, &assignment, end)
                }
                CopyAnswer::ReadPaused(resume) => _ = resume.send(()),
                _ => {}
            }
        }
        Ok(())
    }

    fn rebuild(&mut self, ledger: &mut Ledger, now: Now, records: Vec<CopyRecord>) -> Result<(), Error> {
        for record in records {
            match record {
                CopyRecord::Fence { partition, epoch } => {
                    self.restore_of(&partition).history.note_fence(epoch)
                }
                CopyRecord::Source { .. } => {}
                CopyRecord::Entry { id, epoch, entry } => {
                    self.rebuild_entry(ledger, now, &id, epoch, entry)?
                }
            }
        }
        Ok(())
    }

    fn end_read(&mut self, now: Now, assignment: &Assignment, end: i64) {
        let floor = self.checks.epoch_floor;
        let restore = self.restore_of(&assignment.partition);
        restore.position = end;
        match restore.step {
            ref step @ Step::ReadingToFence { fence, .. } if end <= fence => {
                let step = step.clone();
                self.read_on(&assignment.partition, step);
            }
            Step::ReadingToFence { epoch, .. } if epoch >= restore.history.highest_epoch() => {
                restore.step = Step::Uploading { last: None };
                self.owned.entry(assignment.partition.clone()).and_modify(|owned| owned.epoch = Some(epoch));
            }
            _ => {
                // Compaction can replace a fence with a late and lower one, but the copy's end never falls.
                let seen = restore.history.highest_epoch().max(end as u64).max(floor);
                // A frozen owner may yet write here with an epoch from a copy that was deleted, and that this worker
                // never saw. Only the clock tells how high that can be.
                let epoch = seen.max(now.millis.max(0) as u64) + 1;
                restore.step = Step::AwaitingLease { epoch };
                self.checks.highest_epoch = self.checks.highest_epoch.max(epoch);
                self.outputs.push_back(Output::Event(StoreEvent::WantsCommit));
            }
        }
    }

    /// Kafka has the partition's reservation or fence, at this offset.
    pub(super) fn note_landed(&mut self, now: Now, partition: &TopicPartition, offset: i64) {
        match self.restore_of(partition).step {
            Step::Reserving { epoch } => {
                self.restore_of(partition).step = Step::Confirming { epoch, since: now.instant };
                self.outputs.push_back(Output::Event(StoreEvent::WantsCommit));
            }
            // Kafka does not always say where a record that was sent twice lies. The read then goes to the end.
            Step::Fencing { epoch } => self.read_on(partition, Step::ReadingToFence { epoch, fence: offset }),
            _ => {}
        }
    }

    fn rebuild_entry(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        id: &RecordId,
        epoch: u64,
        entry: Option<Box<CopiedEntry>>,
    ) -> Result<(), Error> {
        let local = ledger.entries.state(id)?;
        let current = local.as_ref().and_then(|local| local.copy_epoch);
        let history = &mut self.restore_of(id.source()).history;
        let (edit, body);
        match (entry, &local) {
            (Some(entry), local) if history.accepts_entry(id, epoch, entry.parked, current) => {
                if local.is_some() && current.is_none() {
                    // It did not come from the copy, so no tombstone that follows is meant for it.
                    history.note_dead_key(id, epoch);
                    return Ok(());
                } else if let Some(local) = local.as_ref().filter(|local| local.is_ahead_of_copy()) {
                    edit = Edit::update(id, local, |local| {
                        local.copy_epoch = Some(epoch);
                        local.unsynced = true;
                    });
                } else {
                    let copied = entry.state.unwrap_or_default();
                    let ordered = copied.ordered || self.strict;
                    let state =
                        State { ordered, out: false, copy_epoch: Some(epoch), unsynced: false, ..copied };
                    body = entry.body.unwrap_or_default();
                    edit = Edit { old: local.as_ref(), ..Edit::create(id, state, &body) };
                }
            }
            (None, local) if history.accepts_removal(id, epoch, current) => {
                let Some(local) = local else { return Ok(()) };
                edit = Edit::remove(id, local);
            }
            _ => return Ok(()),
        }
        let lane = edit.new.as_ref().or(edit.old).and_then(State::ordered_lane);
        ledger.apply(edit)?;
        // The last owner may have died between two writes. An entry that is let go too early is held again
        // when it comes due.
        let Some((first, held)) = ledger.first_if_held(lane, None)? else { return Ok(()) };
        ledger.apply(Edit::update(&first, &held, |state| state.schedule(now.millis)))
    }

    /// Writes to the copy what was changed or removed here while there was no way to, and takes over the
    /// entries that the commit has not passed.
    fn upload(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        partition: &TopicPartition,
        chunk: Vec<(RecordId, State)>,
        is_out: &dyn Fn(&RecordId) -> bool,
    ) -> Result<(), Error> {
        let (start, mut bytes) = (self.owned[partition].start, 0);
        for (id, state) in chunk {
            // What it was held behind may have left, and been compacted away, under another owner.
            let is_stranded = state.stage() == Stage::Held && !ledger.entries.has_earlier(&id, &state)?;
            // The commit is about to pass this record on the strength of its entry. Under an earlier epoch, a
            // late write could still replace that with one that does not count.
            if is_stranded || state.is_ahead_of_copy() || Some(id.offset()) >= start {
                bytes += state.size;
                // A replay that ended during the restore could not clear `out`, and the entry would never be due.
                let mut new = State { out: is_out(&id), ..state.clone() };
                if is_stranded {
                    new.schedule(now.millis);
                }
                self.edit(ledger, Edit::update(&id, &state, |state| *state = new))?;
            }
            self.restore_of(partition).step = Step::Uploading { last: Some(id) };
            if bytes >= UPLOAD_BYTES {
                break;
            }
        }
        Ok(())
    }

    /// Returns how many it has found, which is none once all are done.
    fn upload_removals(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        partition: &TopicPartition,
    ) -> Result<usize, Error> {
        let removals = ledger.entries.ids(Table::Removed.key().partition(partition).all());
        let removals = removals.take(CHORE_SIZE).collect::<Result<Vec<_>, _>>()?;
        for id in &removals {
            match ledger.entries.state(id)? {
                Some(state) => self.remove_for_good(ledger, now, id, &state)?,
                // The note goes a round after its entry, so a crash before Kafka has the tombstone repeats it.
                None => ledger.write(vec![(Table::Removed.of(id), None)])?,
            }
        }
        Ok(removals.len())
    }

    /// Returns the partition if its records wait for this.
    fn end_restore(&mut self, partition: TopicPartition) -> Option<TopicPartition> {
        // These tombstones follow the upload. Before it, one could delete the only version that the copy has.
        let dead_keys = self.restore_of(&partition).history.take_dead_keys();
        self.outbox.extras.extend(dead_keys.map(|(id, epoch)| CopyRecord::Entry { id, epoch, entry: None }));
        let owned = self.owned.get_mut(&partition).expect("the partition is restoring");
        let awaits_start = self.consuming && !owned.is_rewriting;
        owned.restore = None;
        owned.is_rewriting = false;
        awaits_start.then_some(partition)
    }

    fn read_on(&mut self, partition: &TopicPartition, step: Step) {
        let restore = self.restore_of(partition);
        restore.step = step;
        let from = restore.position;
        let read = CopyRequest::Read(self.owned[partition].assignment.clone(), from);
        self.outputs.push_back(Output::Copy(read));
    }

    fn restores(&self) -> impl Iterator<Item = (&TopicPartition, &Step)> {
        self.owned.iter().filter_map(|(partition, owned)| Some((partition, &owned.restore.as_ref()?.step)))
    }

    fn awaits_read(&self, assignment: &Assignment) -> bool {
        self.owned
            .get(&assignment.partition)
            .is_some_and(|owned| owned.assignment == *assignment && owned.restore.is_some())
    }

    fn restore_of(&mut self, partition: &TopicPartition) -> &mut Restore {
        self.owned
            .get_mut(partition)
            .and_then(|owned| owned.restore.as_mut())
            .expect("the partition is restoring")
    }
}
