//! A new owner rebuilds a partition's entries from the topic copy, and fences the owners before it.
//!
//! It drops what it had, reads the copy to its end, reserves an epoch above all that it saw, proves that it is
//! still a member, writes a fence, reads on to that fence, and uploads what the copy lacks. With a
//! [bookmark](super::bookmarks) it drops nothing, and reads from there.

use std::num::NonZeroU64;
use std::time::Instant;

use super::bookmarks::Bookmark;
use super::following::Following;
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
    /// When its last read was asked for.
    last_read: Option<Now>,
    /// Whether it began at a bookmark.
    is_resumed: bool,
    /// Whether such a restore has met what only the whole history can settle, such as a late write.
    must_start_over: bool,
    /// Whether it has removed an entry, whose bytes are then still in the files.
    has_removed: bool,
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

    pub(crate) fn is_uploading(&self) -> bool {
        self.outbox.has_changes() && self.can_restore()
    }

    /// Has the partition's restore go on from its bookmark.
    pub(super) fn resume(
        &mut self,
        ledger: &mut Ledger,
        partition: &TopicPartition,
        from: Bookmark,
    ) -> Result<(), Error> {
        let history = History::after(from.epoch);
        *self.restore_of(partition) =
            Restore { history, position: from.position, is_resumed: true, ..Restore::default() };
        self.bookmarks.set(ledger, partition, None)?;
        // Replays that came back after the partition had left could not change their entries.
        ledger.take_back_all(Table::Out.key().partition(partition).all())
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
                    self.read_on(now, &partition, Step::Reading)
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

    /// Takes in what has been read of the copy since the last round, unless it was for an earlier assignment. Returns
    /// whether that may have brought erased records to the disk.
    pub(crate) fn take_reads(&mut self, ledger: &mut Ledger, now: Now) -> Result<bool, Error> {
        let mut needs_scrub = false;
        while let Some(answer) = self.reads.pop_front() {
            match answer {
                CopyAnswer::Page(assignment, records) if self.awaits_read(&assignment) => {
                    needs_scrub |= self.rebuild(ledger, now, &assignment.partition, records)?
                }
                CopyAnswer::Page(assignment, records) if self.is_current(&assignment) => {
                    self.follow_page(ledger, &assignment.partition, &records)?
                }
                CopyAnswer::ReadEnd(assignment, end) if self.awaits_read(&assignment) => {
                    self.end_read(now, &assignment, end)
                }
                CopyAnswer::ReadEnd(assignment, end) if self.is_current(&assignment) => {
                    self.follow_end(&assignment.partition, end)
                }
                CopyAnswer::ReadPaused(resume) => _ = resume.send(()),
                _ => {}
            }
        }
        Ok(needs_scrub)
    }

    /// Returns whether an operator has erased entries that this restore has had on the disk.
    fn rebuild(
        &mut self,
        ledger: &mut Ledger,
        now: Now,
        partition: &TopicPartition,
        records: Vec<CopyRecord>,
    ) -> Result<bool, Error> {
        let mut needs_scrub = false;
        for record in records {
            let restore = self.restore_of(partition);
            if let CopyRecord::Entry { epoch, entry: Some(_), .. } = record {
                restore.must_start_over |= restore.is_resumed && restore.history.is_late(epoch);
            }
            match record {
                _ if restore.must_start_over => break,
                CopyRecord::Fence { epoch, .. } => restore.history.note_fence(epoch),
                CopyRecord::Source { .. } => {}
                CopyRecord::Erasure(_) => needs_scrub |= restore.has_removed,
                CopyRecord::Entry { id, epoch, entry } => {
                    self.rebuild_entry(ledger, now, &id, epoch, entry)?
                }
            }
        }
        Ok(needs_scrub)
    }

    fn end_read(&mut self, now: Now, assignment: &Assignment, end: i64) {
        let floor = self.checks.epoch_floor;
        let claim = self.owned.get_mut(&assignment.partition).expect("the partition is restoring");
        let restore = claim.restore.as_mut().expect("the partition is restoring");
        restore.position = end;
        match restore.step {
            _ if restore.must_start_over => {
                *restore = Restore { has_removed: restore.has_removed, ..Restore::default() };
                self.purges.request(assignment.partition.clone());
            }
            ref step @ Step::ReadingToFence { fence, .. } if end <= fence => {
                let step = step.clone();
                self.read_on(now, &assignment.partition, step);
            }
            Step::ReadingToFence { epoch, .. } if epoch >= restore.history.highest_epoch() => {
                // Beside a bookmark the disk has no news for the copy, and each removal has let the next entry go. That
                // leaves only the entries that the commit has not passed.
                let passed = claim.start.filter(|&start| restore.is_resumed && start > 0);
                let last = passed
                    .map(|start| RecordId::new(assignment.partition.clone(), start - 1, NonZeroU64::MAX));
                restore.step = Step::Uploading { last };
                claim.epoch = Some(epoch);
                claim.following = restore.last_read.map(|read| Following::new(read, end));
                self.plan_nudge(now, &assignment.partition);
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
            Step::Fencing { epoch } => {
                let restore = self.restore_of(partition);
                // The copy has lost its end, and other owners may have written where the bookmark skips.
                restore.must_start_over |= restore.is_resumed && (0..restore.position).contains(&offset);
                self.read_on(now, partition, Step::ReadingToFence { epoch, fence: offset })
            }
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
                self.restore_of(id.source()).has_removed = true;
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
        self.unmarked.insert(partition.clone());
        awaits_start.then_some(partition)
    }

    fn read_on(&mut self, now: Now, partition: &TopicPartition, step: Step) {
        let restore = self.restore_of(partition);
        restore.step = step;
        restore.last_read = Some(now);
        let from = restore.position;
        let read = CopyRequest::Read(self.owned[partition].assignment.clone(), from);
        self.outputs.push_back(Output::Copy(read));
    }

    fn restores(&self) -> impl Iterator<Item = (&TopicPartition, &Step)> {
        self.owned.iter().filter_map(|(partition, owned)| Some((partition, &owned.restore.as_ref()?.step)))
    }

    fn awaits_read(&self, assignment: &Assignment) -> bool {
        self.is_current(assignment) && self.is_restoring(&assignment.partition)
    }

    fn is_current(&self, assignment: &Assignment) -> bool {
        self.owned.get(&assignment.partition).is_some_and(|owned| owned.assignment == *assignment)
    }

    fn restore_of(&mut self, partition: &TopicPartition) -> &mut Restore {
        self.owned
            .get_mut(partition)
            .and_then(|owned| owned.restore.as_mut())
            .expect("the partition is restoring")
    }
}
