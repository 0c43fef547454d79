//! Gathers what the [diagnosis](crate::engine::diagnosis) goes by. It looks once a second, so no record pays for it.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::{ConsumerFacts, Session, Surroundings};
use crate::config::Ordering;
use crate::engine::diagnosis::{Signs, Trend};
use crate::engine::task::Task;
use crate::engine::{Absence, LaneId, PartitionId};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a record or a transaction may hold things up before it is blamed.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than a cluster takes to replace a node that stops cleanly. With the 3 seconds between surveys, a dead one is
/// named within 11.
const SILENCE: Duration = Duration::from_secs(7);
/// When all of Kafka goes away, a leader may be missed before a survey is. It is then not the one to name.
const SILENCE_BESIDE_A_LEADERS: Duration = Duration::from_secs(2);

/// What the session remembers from one look to the next.
#[derive(Debug)]
pub(super) struct Looks {
    next: Instant,
    trend: Trend,
    /// For each partition whose first unfinished record is or has been in a call: its offset, and since when that is known.
    called: HashMap<PartitionId, (i64, Instant)>,
    /// Likewise for each partition whose reader stands at an open transaction.
    transactions: HashMap<PartitionId, (i64, Instant)>,
    /// The longest that a call has lately taken to succeed.
    slowest_success: Duration,
    /// When Kafka was first asked something that it has not answered.
    pub(super) unanswered_since: Option<Instant>,
}

impl Looks {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            next: now,
            trend: Trend::default(),
            called: HashMap::default(),
            transactions: HashMap::default(),
            slowest_success: Duration::ZERO,
            unanswered_since: None,
        }
    }

    /// Takes the time that a job's calls took to succeed. A job goes on to another call only after a quick one.
    pub(super) fn note_success(&mut self, busy: Duration) {
        self.slowest_success = self.slowest_success.max(busy);
    }
}

impl Session {
    pub(super) fn look_if_due(&mut self, now: Instant, outside: &impl Surroundings) {
        if now < self.looks.next {
            return;
        }
        self.looks.next = now + LOOK_INTERVAL;
        // It halves in about ten minutes.
        self.looks.slowest_success = self.looks.slowest_success.mul_f64(0.999);

        let oldest = self.oldest_tasks();
        let called = oldest.iter().filter(|&(_, &(lane, task))| {
            self.is_in_call(lane, task) || (task.errors.is_some() && !self.is_excused(now, task))
        });
        let called =
            carry_over(&self.looks.called, now, called.map(|(&id, (_, task))| (id, task.record.offset())));
        let stopped = self.partitions.ids().filter_map(|id| Some((id, self.open_transaction(id, outside)?)));
        let transactions = carry_over(&self.looks.transactions, now, stopped);
        let load = self.load(now, &oldest, outside);

        self.looks.called = called;
        self.looks.transactions = transactions;
        if self.scheduler.paused {
            self.looks.trend.forget();
        } else {
            self.looks.trend.note(now, self.finished(), &load);
        }
    }

    pub(super) fn signs(&self, now: Instant, oldest: &Oldest, outside: &impl Surroundings) -> Signs {
        let position = |id, offset| format!("{}:{offset}", self.partitions.name(id));
        let stuck = oldest.iter().filter_map(|(&id, &(lane, task))| {
            Some((position(id, task.record.offset()), self.stuck_for(now, lane, task)?))
        });
        let lasting = self.looks.transactions.iter().filter(|(_, (_, since))| now >= *since + PATIENCE);
        let open_transactions = lasting.map(|(&id, &(offset, since))| (position(id, offset), now - since));
        let silence = self.looks.unanswered_since.map(|since| now.saturating_duration_since(since));
        let silent_leaders = self.partitions.ids().filter_map(|id| {
            Some((self.partitions.name(id).to_string(), self.leaders_silence(now, id, outside)?))
        });
        let silent_leaders = Vec::from_iter(silent_leaders);
        let enough = if silent_leaders.is_empty() { SILENCE } else { SILENCE_BESIDE_A_LEADERS };
        let load = self.load(now, oldest, outside);
        Signs {
            silence: silence.filter(|&it| it >= enough).map(|it| (it, outside.consumer().trouble())),
            silent_leaders,
            outside_group: self.why_outside_group(),
            drain_only: self.settings.drain_only,
            in_partition_order: self.settings.ordering == Ordering::Partition,
            stuck: stuck.collect(),
            open_transactions: open_transactions.collect(),
            pace: self.looks.trend.pace(now, self.finished(), &load),
            load,
        }
    }

    /// For how long the first unfinished record of a partition has been stuck, if it is.
    pub(super) fn stuck_for(&self, now: Instant, lane: LaneId, task: &Task) -> Option<Duration> {
        let noted = self.looks.called.get(&self.lanes.partition(lane));
        let &(_, since) = noted.filter(|&&(offset, _)| offset == task.record.offset())?;
        // Before its own call, a job may wait in the pool for its batch to fill and for another call to end.
        let usual = PATIENCE.max(3 * self.looks.slowest_success) + self.settings.linger;
        let is_probe = self.scheduler.is_tripped(task.flow);
        (now >= since + usual && !is_probe).then(|| now - since)
    }

    /// For how long a partition of this worker's has had no leader that answers, if that is too long.
    fn leaders_silence(
        &self,
        now: Instant,
        id: PartitionId,
        outside: &impl Surroundings,
    ) -> Option<Duration> {
        let assigned = self.partitions[id].fetching.as_ref()?.assigned;
        let since = outside.extent(self.partitions.name(id)).unanswered_since?.max(assigned);
        Some(now.saturating_duration_since(since)).filter(|&silence| silence >= SILENCE)
    }

    fn is_in_call(&self, lane: LaneId, task: &Task) -> bool {
        self.lanes.runs_fresh_tasks(lane)
            && self.lanes.out(lane).next().is_some_and(|first| std::ptr::eq(first, task))
    }

    /// Whether its failures are down to something else, or it gets no chance to mend them.
    fn is_excused(&self, now: Instant, task: &Task) -> bool {
        self.scheduler.paused || self.scheduler.is_held_back(now, task.flow)
    }

    fn why_outside_group(&self) -> Option<&'static str> {
        let is_new =
            self.counts.rebalances == 0 || (self.partitions.assigned == 0 && self.is_taking_partitions());
        let why = if self.surveys.has_no_topic() {
            "no topic matches the patterns"
        } else {
            "it has not joined yet"
        };
        self.absence().map(Absence::explain).or((is_new && !self.settings.drain_only).then_some(why))
    }

    fn finished(&self) -> u64 {
        let counts = &self.counts;
        counts.succeeded + counts.deferred_succeeded + counts.parked + counts.held
    }

    /// The offset of the open transaction at which the partition's reader stands, if it does.
    pub(super) fn open_transaction(&self, id: PartitionId, outside: &impl Surroundings) -> Option<i64> {
        let next = self.partitions[id].tracker.next().filter(|_| self.partitions[id].is_assigned())?;
        let begins = outside.extent(self.partitions.name(id)).open_transaction;
        begins.filter(|&offset| offset == next && !self.has_read_to_its_end(id))
    }
}

/// For each partition, the record that holds its commit back, with its lane.
pub(super) type Oldest<'a> = HashMap<PartitionId, (LaneId, &'a Task)>;

/// Each offset keeps its time from the last look, if it was there then.
fn carry_over(
    before: &HashMap<PartitionId, (i64, Instant)>,
    now: Instant,
    offsets: impl Iterator<Item = (PartitionId, i64)>,
) -> HashMap<PartitionId, (i64, Instant)> {
    let since = |id, offset| before.get(&id).copied().filter(|&(earlier, _)| earlier == offset);
    offsets.map(|(id, offset)| (id, since(id, offset).unwrap_or((offset, now)))).collect()
}
