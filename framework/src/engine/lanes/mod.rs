//! What may run: the order within each lane.
//!
//! Lanes outlive assignments. A call from before a revocation still holds its lane when the partition comes
//! back, so two calls of one lane never overlap in a process.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::scheduler::Sent;
use super::{LaneId, LaneKey, PartitionId};

/// Where a task came from. A lane runs its stored tasks first, since they are the older.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    Fresh,
    Stored,
}

/// The one exception to that: a fresh task that stayed in memory when the later ones of its lane were deferred.
pub(super) trait Precedence {
    fn precedes_deferred(&self) -> bool;
}

/// What a lane needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Run(Queue),
    /// Its fresh tasks must be stored behind its dead letters.
    Hold,
    /// Its fresh tasks wait for earlier ones that are deferred.
    BehindDeferred,
    /// It has a job out, is in line for one, or waits for a retry or for the store.
    Wait,
    /// It had nothing left, and is gone.
    Closed,
}

#[derive(Debug)]
pub(super) struct Lanes<T> {
    /// Closed lanes are reused, buffers and all, so that a record with a new key allocates nothing.
    lanes: Vec<Lane<T>>,
    closed: Vec<LaneId>,
    by_key: HashMap<(PartitionId, LaneKey), LaneId>,
    /// By partition, the lane that its records share while their calls are instant.
    convoys: Vec<Option<LaneId>>,
    /// Under strict order, the keys that have dead letters.
    blocked: HashSet<LaneKey>,
    /// The keys that have deferred records in the store.
    deferred: HashSet<LaneKey>,
    retries: BTreeSet<(Instant, LaneId)>,
}

#[derive(Debug)]
struct Lane<T> {
    key: Option<LaneKey>,
    partition: PartitionId,
    state: State,
    /// Its last job.
    sent: Sent,
    /// Whether its last call timed out.
    has_timed_out: bool,
    fresh: VecDeque<T>,
    stored: VecDeque<T>,
    /// Changes that the store or the group has not acknowledged. Fresh tasks wait for them. Stored ones do not,
    /// since a full store only gets room when they run.
    writes: usize,
    /// Those of them that stored tasks wait for too, and that never need room.
    barriers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    InLine,
    Out { queue: Queue, len: usize, since: Instant },
    BackingOff { until: Instant },
    Closed,
}

impl<T: Precedence> Lanes<T> {
    /// A closed lane keeps buffers up to this many tasks.
    const KEPT_CAPACITY: usize = 4;

    pub(super) fn new() -> Self {
        Self {
            lanes: Vec::new(),
            closed: Vec::new(),
            by_key: HashMap::default(),
            convoys: Vec::new(),
            blocked: HashSet::default(),
            deferred: HashSet::default(),
            retries: BTreeSet::new(),
        }
    }

    /// Adds a task to the end of its lane. A task without a key gets a lane of its own.
    pub(super) fn push(
        &mut self,
        partition: PartitionId,
        key: Option<LaneKey>,
        queue: Queue,
        task: T,
    ) -> LaneId {
        let mut open = || Self::open(&mut self.lanes, &mut self.closed, partition, key);
        let id = match key {
            Some(key) => *self.by_key.entry((partition, key)).or_insert_with(open),
            None => open(),
        };
        let tasks = self.lanes[id.0].queue_mut(queue);
        if tasks.capacity() == 0 {
            // Most lanes never have a second task.
            tasks.reserve_exact(1);
        }
        tasks.push_back(task);
        id
    }

    pub(super) fn push_to_convoy(&mut self, partition: PartitionId, queue: Queue, task: T) -> LaneId {
        if let Some(id) = self.convoy(partition) {
            self.tasks_mut(id, queue).push_back(task);
            return id;
        }
        let id = self.push(partition, None, queue, task);
        self.convoys.resize(self.convoys.len().max(partition.0 + 1), None);
        self.convoys[partition.0] = Some(id);
        id
    }

    /// Makes a convoy the lane of its first fresh task, which has this key. Returns its other tasks.
    pub(super) fn disband(
        &mut self,
        id: LaneId,
        key: Option<LaneKey>,
    ) -> impl Iterator<Item = (Queue, T)> + use<T> {
        let lane = &mut self.lanes[id.0];
        lane.key = key;
        self.convoys[lane.partition.0] = None;
        self.by_key.extend(key.map(|key| ((lane.partition, key), id)));
        if let State::Out { len, .. } = &mut lane.state {
            *len = 1;
        }
        let stored = std::mem::take(&mut lane.stored).into_iter().map(|task| (Queue::Stored, task));
        stored
            .chain(lane.fresh.split_off(lane.fresh.len().min(1)).into_iter().map(|task| (Queue::Fresh, task)))
    }

    pub(super) fn has_convoy(&self, partition: PartitionId) -> bool {
        self.convoy(partition).is_some()
    }

    pub(super) fn is_convoy(&self, id: LaneId) -> bool {
        self.convoy(self.partition(id)) == Some(id)
    }

    pub(super) fn is_open(&self, partition: PartitionId, key: LaneKey) -> bool {
        self.by_key.contains_key(&(partition, key))
    }

    pub(super) fn is_out(&self, id: LaneId) -> bool {
        matches!(self.lanes[id.0].state, State::Out { .. })
    }

    pub(super) fn is_in_line(&self, id: LaneId) -> bool {
        self.lanes[id.0].state == State::InLine
    }

    pub(super) fn runs_fresh_tasks(&self, id: LaneId) -> bool {
        matches!(self.lanes[id.0].state, State::Out { queue: Queue::Fresh, .. })
    }

    pub(super) fn has_blocked_keys(&self) -> bool {
        !self.blocked.is_empty() || !self.deferred.is_empty()
    }

    /// Whether the store is known to have deferred records of the lane.
    pub(super) fn has_deferred(&self, id: LaneId) -> bool {
        !self.deferred.is_empty() && self.key(id).is_some_and(|key| self.deferred.contains(&key))
    }

    /// Whether its fresh tasks have entries to wait for, here or in the store.
    pub(super) fn has_entries(&self, id: LaneId) -> bool {
        let Lane { key, stored, .. } = &self.lanes[id.0];
        !stored.is_empty() || self.has_deferred(id) || key.is_some_and(|key| self.blocked.contains(&key))
    }

    pub(super) fn is_backing_off(&self, id: LaneId) -> bool {
        matches!(self.lanes[id.0].state, State::BackingOff { .. })
    }

    pub(super) fn has_timed_out(&self, id: LaneId) -> bool {
        self.lanes[id.0].has_timed_out
    }

    pub(super) fn set_timed_out(&mut self, id: LaneId, has_timed_out: bool) {
        self.lanes[id.0].has_timed_out = has_timed_out;
    }

    /// The task that would run first.
    pub(super) fn next_task(&self, id: LaneId) -> Option<&T> {
        let Lane { fresh, stored, .. } = &self.lanes[id.0];
        fresh.front().filter(|task| task.precedes_deferred()).or(stored.front()).or(fresh.front())
    }

    /// Decides what an idle lane does next, and closes it if that is nothing.
    pub(super) fn step(&mut self, id: LaneId) -> Step {
        let lane = &self.lanes[id.0];
        if lane.state != State::Idle {
            Step::Wait
        } else if lane.fresh.front().is_some_and(T::precedes_deferred) {
            Step::Run(Queue::Fresh)
        } else if !lane.stored.is_empty() && lane.barriers == 0 {
            Step::Run(Queue::Stored)
        } else if lane.writes > 0 {
            Step::Wait
        } else if lane.fresh.is_empty() {
            self.close(id);
            Step::Closed
        } else if self.has_deferred(id) {
            Step::BehindDeferred
        } else if !self.blocked.is_empty() && lane.key.is_some_and(|key| self.blocked.contains(&key)) {
            Step::Hold
        } else {
            Step::Run(Queue::Fresh)
        }
    }

    pub(super) fn join_line(&mut self, id: LaneId) {
        self.lanes[id.0].state = State::InLine;
    }

    pub(super) fn leave_line(&mut self, id: LaneId) {
        self.lanes[id.0].state = State::Idle;
    }

    pub(super) fn tasks(&self, id: LaneId, queue: Queue) -> &VecDeque<T> {
        let lane = &self.lanes[id.0];
        match queue {
            Queue::Fresh => &lane.fresh,
            Queue::Stored => &lane.stored,
        }
    }

    pub(super) fn tasks_mut(&mut self, id: LaneId, queue: Queue) -> &mut VecDeque<T> {
        self.lanes[id.0].queue_mut(queue)
    }

    /// Notes that the first `len` tasks of a queue have gone out as a job.
    pub(super) fn send_out(&mut self, id: LaneId, queue: Queue, len: usize, now: Instant, sent: Sent) {
        let lane = &mut self.lanes[id.0];
        lane.state = State::Out { queue, len, since: now };
        lane.sent = sent;
    }

    pub(super) fn sent(&self, id: LaneId) -> &Sent {
        &self.lanes[id.0].sent
    }

    pub(super) fn sent_mut(&mut self, id: LaneId) -> &mut Sent {
        &mut self.lanes[id.0].sent
    }

    /// How many tasks of the queue are out.
    pub(super) fn out_of(&self, id: LaneId, queue: Queue) -> usize {
        match self.lanes[id.0].state {
            State::Out { queue: running, len, .. } if running == queue => len,
            _ => 0,
        }
    }

    /// The tasks of the lane's job that have no outcome yet.
    pub(super) fn out(&self, id: LaneId) -> impl ExactSizeIterator<Item = &T> {
        let (queue, len, _) = self.job(id);
        self.tasks(id, queue).range(..len)
    }

    pub(super) fn first_out(&self, id: LaneId) -> &T {
        self.out(id).next().expect("a job's tasks stay in their lane")
    }

    pub(super) fn out_since(&self, id: LaneId) -> Instant {
        self.job(id).2
    }

    /// Takes the next task of the lane's job, which has succeeded.
    pub(super) fn pop_succeeded(&mut self, id: LaneId) -> T {
        let (queue, len, since) = self.job(id);
        self.lanes[id.0].state = State::Out { queue, len: len - 1, since };
        self.tasks_mut(id, queue).pop_front().expect("a job's tasks stay in their lane")
    }

    /// Ends the lane's job. Returns its queue, and how many of its tasks are still at the front of that.
    pub(super) fn end_job(&mut self, id: LaneId) -> (Queue, usize) {
        let (queue, len, _) = self.job(id);
        self.lanes[id.0].state = State::Idle;
        (queue, len)
    }

    pub(super) fn back_off(&mut self, id: LaneId, until: Instant) {
        self.lanes[id.0].state = State::BackingOff { until };
        self.retries.insert((until, id));
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|&(until, _)| until)
    }

    pub(super) fn has_retry_in(&self, partition: PartitionId) -> bool {
        self.retries.iter().any(|&(_, id)| self.partition(id) == partition)
    }

    /// A lane whose backoff is over, now idle.
    pub(super) fn pop_retry(&mut self, now: Instant) -> Option<LaneId> {
        self.next_retry().filter(|&until| until <= now)?;
        let (_, id) = self.retries.pop_first()?;
        self.lanes[id.0].state = State::Idle;
        Some(id)
    }

    pub(super) fn begin_write(&mut self, id: LaneId, is_barrier: bool) {
        self.lanes[id.0].writes += 1;
        self.lanes[id.0].barriers += usize::from(is_barrier);
    }

    pub(super) fn end_write(&mut self, id: LaneId, is_barrier: bool) {
        self.lanes[id.0].writes -= 1;
        self.lanes[id.0].barriers -= usize::from(is_barrier);
    }

    pub(super) fn set_blocked(&mut self, key: LaneKey, blocked: bool) {
        if blocked {
            self.blocked.insert(key);
        } else {
            self.blocked.remove(&key);
        }
    }

    pub(super) fn set_deferred(&mut self, key: LaneKey, has_deferred: bool) {
        if has_deferred {
            self.deferred.insert(key);
        } else {
            self.deferred.remove(&key);
        }
    }

    /// Takes the tasks of a queue that are not out.
    pub(super) fn take_waiting(&mut self, id: LaneId, queue: Queue) -> VecDeque<T> {
        self.take_after(id, queue, self.out_of(id, queue))
    }

    /// Takes all but the first tasks of a queue, and ends the lane's backoff if it has none left.
    pub(super) fn take_after(&mut self, id: LaneId, queue: Queue, kept: usize) -> VecDeque<T> {
        let lane = &mut self.lanes[id.0];
        let taken = lane.queue_mut(queue).split_off(kept);
        if let State::BackingOff { until } = lane.state
            && lane.fresh.is_empty()
            && lane.stored.is_empty()
        {
            lane.state = State::Idle;
            self.retries.remove(&(until, id));
        }
        taken
    }

    pub(super) fn open_lanes(&self) -> impl Iterator<Item = LaneId> {
        (0..self.lanes.len()).map(LaneId).filter(|id| self.lanes[id.0].state != State::Closed)
    }

    pub(super) fn all_tasks_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.lanes.iter_mut().flat_map(|lane| lane.fresh.iter_mut().chain(&mut lane.stored))
    }

    pub(super) fn partition(&self, id: LaneId) -> PartitionId {
        self.lanes[id.0].partition
    }

    pub(super) fn key(&self, id: LaneId) -> Option<LaneKey> {
        self.lanes[id.0].key
    }

    fn convoy(&self, partition: PartitionId) -> Option<LaneId> {
        *self.convoys.get(partition.0)?
    }

    fn job(&self, id: LaneId) -> (Queue, usize, Instant) {
        let State::Out { queue, len, since } = self.lanes[id.0].state else {
            panic!("the lane has no job out")
        };
        (queue, len, since)
    }

    fn open(
        lanes: &mut Vec<Lane<T>>,
        closed: &mut Vec<LaneId>,
        partition: PartitionId,
        key: Option<LaneKey>,
    ) -> LaneId {
        let state = State::Idle;
        if let Some(id) = closed.pop() {
            let lane = &mut lanes[id.0];
            lane.key = key;
            lane.partition = partition;
            lane.state = state;
            return id;
        }
        lanes.push(Lane {
            key,
            partition,
            state,
            sent: Sent::default(),
            has_timed_out: false,
            fresh: VecDeque::new(),
            stored: VecDeque::new(),
            writes: 0,
            barriers: 0,
        });
        LaneId(lanes.len() - 1)
    }

    fn close(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.0];
        lane.state = State::Closed;
        lane.has_timed_out = false;
        lane.fresh.shrink_to(Self::KEPT_CAPACITY);
        lane.stored.shrink_to_fit();
        if let Some(key) = lane.key {
            self.by_key.remove(&(lane.partition, key));
        }
        if let Some(convoy) = self.convoys.get_mut(lane.partition.0) {
            convoy.take_if(|convoy| *convoy == id);
        }
        self.closed.push(id);
    }
}

impl<T> Lane<T> {
    fn queue_mut(&mut self, queue: Queue) -> &mut VecDeque<T> {
        match queue {
            Queue::Fresh => &mut self.fresh,
            Queue::Stored => &mut self.stored,
        }
    }
}
