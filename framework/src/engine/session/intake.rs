//! Records come in, from Kafka and from the store, as far as there is room.

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use super::writes::ENOUGH_WRITES;
use super::{Action, ConsumerFacts, Session, Surroundings};
use crate::config::Ordering;
use crate::engine::lanes::Queue;
use crate::engine::offsets::{Sighting, Tracker};
use crate::engine::partitions::Phase;
use crate::engine::scheduler::TENANT_BYTES;
use crate::engine::task::{Origin, RECORD_OVERHEAD, Task};
use crate::engine::{Due, Fetched, LaneId, LaneKey, MAX_READ, PartitionId};
use crate::model::{Error, Record, TopicPartition, tenant_name};

/// One read aims at this many bytes at most.
const READ_BYTES: usize = 512 << 10;

impl Session {
    /// Every partition, starting one further on each time, which shares out the last of the buffer's room.
    pub(crate) fn reading_order(&mut self) -> impl Iterator<Item = PartitionId> + use<> {
        self.first_to_read = (self.first_to_read + 1) % self.partitions.ids().len().max(1);
        self.partitions.ids().skip(self.first_to_read).chain(self.partitions.ids().take(self.first_to_read))
    }

    /// How many records of the partition to read now, if any.
    pub(crate) fn records_wanted(&self, id: PartitionId, outside: &impl Surroundings) -> Option<usize> {
        let fetching = self.partitions[id]
            .fetching
            .as_ref()
            .filter(|_| outside.consumer().has_records(id) && self.has_room(id))?;
        let fitting = self.room(id).min(READ_BYTES) / fetching.largest.saturating_add(RECORD_OVERHEAD);
        Some(fitting.clamp(1, MAX_READ))
    }

    pub(crate) fn wants_records(&self, outside: &impl Surroundings) -> bool {
        self.partitions.ids().any(|id| self.records_wanted(id, outside).is_some())
    }

    /// Takes one read of a partition, and leaves `fetched` empty.
    pub(crate) fn handle_fetched(
        &mut self,
        now: Instant,
        id: PartitionId,
        fetched: &mut Vec<Fetched>,
        outside: &impl Surroundings,
    ) {
        let size =
            |item: &Fetched| if let Fetched::Record(record) = item { Some(record.size()) } else { None };
        if let Some(fetching) = self.partitions[id].fetching.as_mut() {
            fetching.is_new &= fetched.is_empty();
            let sizes: Vec<_> = fetched.iter().filter_map(size).collect();
            self.fetcher.note_read(now, fetching, &sizes, outside.consumer().backlog(id));
        }
        if let Err(error) = fetched.drain(..).try_for_each(|item| self.take_fetched(now, id, item, outside)) {
            self.fail(now, error);
        }
    }

    /// Takes an entry that the store has handed out, with the key lane that it was parked under.
    pub(super) fn take_due(&mut self, now: Instant, record: Record, stored_lane: Option<LaneKey>, due: Due) {
        let id = self.meet(&TopicPartition::new(record.topic(), record.partition()));
        let key = self.lane_of(id, &record, stored_lane);
        let follows_in = due.follows.then_some(self.partitions[id].assignment);
        let owned_in = due.needs_owner.then_some(self.partitions[id].assignment);
        let origin = Origin::Store { replay: due.replay, follows_in, owned_in, deferred: due.deferred };
        let mut task = self.new_task(now, id, record, key, origin);
        task.calls = due.calls;
        task.suspect = due.suspect.is_some();
        self.search.allow(due.suspect.unwrap_or(0));
        let rest = self.scheduler.rest(now, task.flow, due.deferred);
        let is_cut_off = due.follows && key.is_some_and(|key| self.store.setbacks.contains_key(&key));
        let wanted = !is_cut_off && self.may_run(now, id, &task);
        let lane = self.push(now, id, Queue::Stored, task);
        if !wanted || rest.is_some() {
            let task = self.lanes.tasks_mut(lane, Queue::Stored).pop_back().expect("it was just pushed");
            self.give_back(lane, task, rest.unwrap_or_default());
        } else if due.more_held && !self.lanes.runs_fresh_tasks(lane) && !self.lanes.is_convoy(lane) {
            // Through a long backlog they would keep back the commit. Behind its last entries they wait here, since a
            // key whose records all went through the store would never catch up.
            self.hold_fresh_tasks(lane);
        }
        self.advance(lane);
    }

    /// Counts what a task has come to take, or with a negative number has given up.
    pub(super) fn count_bytes(&mut self, id: PartitionId, task: &Task, bytes: isize) {
        if task.is_deferred() {
            self.backlog_bytes = self.backlog_bytes.strict_add_signed(bytes);
        } else {
            self.partitions[id].buffered_bytes = self.partitions[id].buffered_bytes.strict_add_signed(bytes);
            self.buffered_bytes = self.buffered_bytes.strict_add_signed(bytes);
        }
        self.scheduler.count_tasks(task.flow, 0, bytes);
    }

    /// Frees the room of a task that leaves the session.
    pub(super) fn dismiss(&mut self, id: PartitionId, task: Task) {
        self.partitions[id].tasks -= 1;
        self.scheduler.count_tasks(task.flow, -1, 0);
        self.count_bytes(id, &task, -task.bytes.cast_signed());
        self.fetcher.note_used(task.bytes);
    }

    fn take_fetched(
        &mut self,
        now: Instant,
        id: PartitionId,
        item: Fetched,
        outside: &impl Surroundings,
    ) -> Result<(), Error> {
        let Some(item) = self.within_run(id, item) else { return Ok(()) };
        match item {
            Fetched::Record(record) => self.take_record(now, id, record, outside)?,
            Fetched::End(end) => self.take_end(id, end),
            Fetched::Missed(offsets) => {
                let missed = (offsets.end - offsets.start) as u64;
                self.counts.missed += missed;
                tracing::error!(
                    partition = %self.partitions.name(id),
                    missed,
                    from = offsets.start,
                    "retention deleted records before they were read; resuming at the oldest that is left"
                );
            }
            Fetched::Unreadable(error) => return Err(error),
        }
        Ok(())
    }

    fn take_record(
        &mut self,
        now: Instant,
        id: PartitionId,
        record: Record,
        outside: &impl Surroundings,
    ) -> Result<(), Error> {
        let (offset, leader_epoch) = (record.offset(), record.position().leader_epoch);
        let is_parked =
            Some(offset) <= self.partitions[id].parked_until && outside.has_entry(&record.id())?;
        match self.track(id, offset, |tracker| tracker.see(offset, leader_epoch)) {
            Sighting::Known => self.note_progress(id),
            Sighting::New(claim) if is_parked => {
                self.partitions[id].tracker.finish(claim);
                self.note_progress(id);
            }
            Sighting::New(claim) => {
                let key = self.lane_of(id, &record, None);
                let origin = Origin::Log { claim, assignment: self.partitions[id].assignment };
                let mut task = self.new_task(now, id, record, key, origin);
                let partition = &mut self.partitions[id];
                task.suspect = partition.suspects > 0;
                partition.suspects -= u64::from(task.suspect);
                self.counts.received += 1;
                let lane = self.push(now, id, Queue::Fresh, task);
                if self.settings.defers {
                    self.defer_if_crowded(now, lane);
                }
                self.advance(lane);
            }
        }
        Ok(())
    }

    fn take_end(&mut self, id: PartitionId, end: i64) {
        if self.partitions[id].tracker.next() != Some(end) {
            self.note_progress(id);
        }
        self.track(id, end, |tracker| tracker.see_end(end));
        // Records that come after this cannot be to blame for earlier crashes.
        self.partitions[id].suspects = 0;
        if let Some(until) = &mut self.partitions[id].catch_up {
            // Entries beyond the end belong to a log that is gone, and will not be read again.
            *until = (*until).min(end - 1);
        }
    }

    fn new_task(
        &mut self,
        now: Instant,
        id: PartitionId,
        record: Record,
        key: Option<LaneKey>,
        origin: Origin,
    ) -> Task {
        if let Some(flow) = self.scheduler.own_flow(id) {
            return Task::new(record, key, flow, origin, now);
        }
        let mut found = None;
        if let Some(tenant_of) = &self.sorters.tenant {
            let mut look_up =
                |name: &[u8]| found = Some(self.scheduler.flow_of_tenant(now, &tenant_name(name)));
            // A record that makes the user's function panic must still be handled. It then has no tenant.
            _ = panic::catch_unwind(AssertUnwindSafe(|| tenant_of(&record, &mut look_up)));
        }
        let (flow, is_new) = found.unwrap_or_else(|| self.scheduler.flow_of_tenant(now, ""));
        let mut task = Task::new(record, key, flow, origin, now);
        task.bytes += if is_new { TENANT_BYTES } else { 0 };
        task
    }

    fn lane_of(&self, id: PartitionId, record: &Record, stored: Option<LaneKey>) -> Option<LaneKey> {
        let partition = &self.partitions[id];
        match self.settings.ordering {
            Ordering::None => None,
            Ordering::Partition => Some(partition.whole_lane()),
            Ordering::Key | Ordering::StrictKey => {
                stored.or_else(|| partition.key_lane(record, self.sorters.lane.as_ref()))
            }
        }
    }

    pub(super) fn has_room(&self, id: PartitionId) -> bool {
        let partition = &self.partitions[id];
        // What fills the buffer may be waiting for room in the store, which this partition's replays would make.
        let holds_replays_up = partition.catch_up.is_some() && partition.tasks == 0;
        partition.phase == Phase::Active
            && (!self.lanes.has_convoy(id) || self.scheduler.has_room_in_convoy(partition.tasks))
            && self.scheduler.has_room_in_line(id)
            && !self.outruns_the_store(id)
            && !self.has_read_to_its_end(id)
            && (self.room(id) > 0 || holds_replays_up)
    }

    /// Whether more of the partition's records would only wait in memory for the store. A full one may not move for long,
    /// and the records that do not need it then go on.
    fn outruns_the_store(&self, id: PartitionId) -> bool {
        self.store.writes.len() > ENOUGH_WRITES
            && self.partitions[id].writes > ENOUGH_WRITES / self.partitions.assigned.max(1)
            && !self.store.is_full
    }

    /// The bytes that a partition may still take.
    ///
    /// Three quarters of the buffer are dealt out in shares, and any partition may borrow while less than a
    /// quarter is in use. So whatever the stuck ones hold, the shares of the others stay free.
    pub(super) fn room(&self, id: PartitionId) -> usize {
        let budget = self.settings.max_buffered_bytes;
        let of_share = self.buffer_share().saturating_sub(self.partitions[id].buffered_bytes);
        let to_borrow = budget.div_ceil(4).saturating_sub(self.buffered_bytes);
        of_share.min(budget.saturating_sub(self.buffered_bytes)).max(to_borrow)
    }

    pub(super) fn buffer_share(&self) -> usize {
        self.settings.max_buffered_bytes / 4 * 3 / self.partitions.assigned.max(1)
    }

    fn track<T>(&mut self, id: PartitionId, offset: i64, see: impl FnOnce(&mut Tracker) -> T) -> T {
        let tracker = &mut self.partitions[id].tracker;
        let rewinds = tracker.rewinds();
        let seen = see(tracker);
        if tracker.rewinds() != rewinds {
            tracing::warn!(partition = %self.partitions.name(id), offset, "the log was truncated; reading again from there");
            self.note_progress(id);
            self.actions.push_back(Action::KeepPosition(id));
        }
        seen
    }

    fn push(&mut self, now: Instant, id: PartitionId, queue: Queue, task: Task) -> LaneId {
        self.partitions[id].tasks += 1;
        self.scheduler.count_tasks(task.flow, 1, 0);
        self.count_bytes(id, &task, task.bytes.cast_signed());
        self.enqueue(now, id, queue, task)
    }
}
