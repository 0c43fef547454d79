//! A session under load, with a pool, a store and a handler on a virtual clock.

use super::*;

pub(super) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// How long a call takes, and how it fails.
pub(super) type Answer = (Duration, Option<Next>);

/// A call, as the handler sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seen {
    pub(super) partition: usize,
    pub(super) offset: i64,
    pub(super) tenant: u64,
    pub(super) replay: bool,
    /// Since the rig was made.
    pub(super) at: Duration,
    /// The other calls that are running.
    pub(super) running: usize,
}

pub(super) struct Rig {
    pub(super) bench: Bench,
    /// The lanes of each partition. With none, no record waits for another.
    keys: u64,
    /// How many records each partition has, and how far apart they come.
    pub(super) records: i64,
    pub(super) gap: Duration,
    /// Takes an offset.
    pub(super) tenant_of: fn(i64) -> u64,
    start: Instant,
    offsets: Vec<i64>,
    slots: usize,
    queue: VecDeque<Job>,
    running: Vec<(Instant, Seen, Report)>,
    /// Each of these is for the last run.
    pub(super) succeeded: Vec<usize>,
    pub(super) parked: usize,
    pub(super) calls: Vec<(Seen, Answer)>,
}

impl Rig {
    pub(super) fn new(partitions: usize, keys: u64, settings: Settings) -> Self {
        let (slots, mut bench) = (settings.concurrency, Bench::new(settings));
        bench.session.sorters.tenant =
            Some(Box::new(|record, look_up| look_up(record.value().unwrap().trim_ascii())));
        let mut rig = Self {
            start: bench.now,
            bench,
            keys,
            records: i64::MAX,
            gap: Duration::ZERO,
            tenant_of: |_| 0,
            offsets: Vec::new(),
            slots,
            queue: VecDeque::new(),
            running: Vec::new(),
            succeeded: Vec::new(),
            parked: 0,
            calls: Vec::new(),
        };
        (0..partitions).for_each(|_| rig.assign());
        rig
    }

    pub(super) fn assign(&mut self) {
        self.bench.assign(PartitionId(self.offsets.len()), None);
        self.offsets.push(0);
        self.succeeded.push(0);
    }

    pub(super) fn serve(&mut self, length: Duration, mut handler: impl FnMut(Seen) -> Answer) {
        let end = self.bench.now + length;
        self.succeeded.fill(0);
        self.parked = 0;
        self.calls.clear();
        while self.bench.now < end {
            let now = self.bench.now;
            self.bench.session.handle_queued(
                self.queue.len().saturating_sub(self.slots - self.running.len().min(self.slots)),
            );
            for (_, seen, report) in self.running.extract_if(.., |(ends, ..)| *ends <= now) {
                self.succeeded[seen.partition] += report.succeeded;
                self.bench.session.handle_report(now, report);
            }
            let has_read = (0..self.offsets.len()).filter(|&partition| self.read(partition)).count() > 0;
            let jobs = self.bench.poll();
            let acted = self.act();
            self.queue.extend(jobs);
            self.start_calls(&mut handler);
            let arrivals = self
                .offsets
                .iter()
                .map(|&offset| self.start + self.gap * offset as u32)
                .filter(|&at| at > now);
            let ends = self.running.iter().map(|(ends, ..)| *ends).chain(arrivals);
            let deadline = ends.fold(end.min(self.bench.session.poll_deadline()), Instant::min);
            self.bench.now = if acted || has_read { now } else { deadline.max(now) };
        }
    }

    pub(super) fn record(&self, partition: usize, offset: i64) -> Record {
        let value = format!("{:<86}", (self.tenant_of)(offset));
        record_of(value.as_bytes(), PartitionId(partition), offset, (offset as u64).checked_rem(self.keys))
    }

    /// How many records each partition has by now.
    pub(super) fn produced(&self) -> i64 {
        let come = (self.bench.now - self.start).as_nanos().checked_div(self.gap.as_nanos());
        come.map_or(self.records, |come| self.records.min(come as i64))
    }

    pub(super) fn is_tripped(&self) -> bool {
        self.bench.session.scheduler.tripped().len() > 0
    }

    pub(super) fn status(&self) -> crate::Status {
        self.bench.session.status(self.bench.now, &self.bench.outside)
    }

    /// The calls of the last run that were to succeed.
    pub(super) fn successes(&self) -> impl Iterator<Item = Seen> {
        self.calls.iter().filter(|(_, (_, failure))| failure.is_none()).map(|&(seen, _)| seen)
    }

    /// Returns whether there was anything to read.
    fn read(&mut self, partition: usize) -> bool {
        let first = self.offsets[partition];
        while let offset = self.offsets[partition]
            && offset < self.records.min(first + 100)
            && self.start + self.gap * offset as u32 <= self.bench.now
            && self.bench.has_room(PartitionId(partition))
        {
            self.bench.read_record(PartitionId(partition), self.record(partition, offset));
            self.offsets[partition] += 1;
        }
        self.offsets[partition] > first
    }

    /// Returns whether there was any action.
    fn act(&mut self) -> bool {
        let mut acted = false;
        while let Some(action) = self.bench.session.poll_action() {
            acted = true;
            match action {
                Action::Commit(_) => self.bench.answer_commit(CommitOutcome::Accepted),
                Action::Store(StoreRequest::Write { ticket, lane, change, .. }) => {
                    self.parked += usize::from(matches!(change, EntryChange::Park { .. }));
                    if let Some(lane) = lane.filter(|_| self.bench.session.settings.is_strict()) {
                        self.bench.handle(Event::Store(StoreEvent::Blocked(vec![(lane.0, true)])));
                    }
                    self.bench.handle(Event::Store(StoreEvent::Written { ticket, durable: true }));
                }
                Action::Store(StoreRequest::Mark(_)) => {
                    self.bench.handle(Event::Store(StoreEvent::Marked { deaths: 0 }))
                }
                Action::Recall => {
                    for Job { lane, .. } in std::mem::take(&mut self.queue).into_iter().rev() {
                        self.bench.session.handle_report(self.bench.now, Report::returned(lane));
                    }
                }
                Action::SetConcurrency(slots) => self.slots = slots,
                _ => {}
            }
        }
        acted
    }

    fn start_calls(&mut self, handler: &mut impl FnMut(Seen) -> Answer) {
        while self.running.len() < self.slots
            && let Some(Job { lane, partition, calls, .. }) = self.queue.pop_front()
        {
            let (offset, at) = (calls[0].record.offset(), self.bench.now - self.start);
            let (tenant, running) = ((self.tenant_of)(offset), self.running.len());
            let seen = Seen { partition: partition.0, offset, tenant, replay: calls[0].replay, at, running };
            let (busy, failure) = handler(seen);
            self.calls.push((seen, (busy, failure)));
            self.running.push((self.bench.now + busy, seen, Report { busy, ..report(lane, failure) }));
        }
    }
}
