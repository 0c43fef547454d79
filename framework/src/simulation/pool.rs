//! A pool that keeps the real one's contract, and the handler that it calls. Batches are gathered and split by the
//! real code.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::history::{Fact, Gauge, Pid, Rare};
use super::outside::{Nature, Outside, QUIET, serial};
use super::plan::millis;
use crate::Record;
use crate::engine::{BatchRun, End, Gatherer, Job, LaneId, PartitionId, Report, Settings};
use crate::model::{Failed, Next};

const LINGER: Duration = millis(15);
/// When a troubled tenant's hanging call times out.
const HANG: Duration = millis(6000);

pub(super) struct Pool {
    pid: Pid,
    pub(super) concurrency: usize,
    pub(super) reports: Vec<Report>,
    queue: VecDeque<Job>,
    gatherer: Option<Gatherer>,
    slots: Vec<Slot>,
    /// When the records of the last second started, and how many may. An operator's tuning ends the count.
    starts: VecDeque<Instant>,
    pub(super) most_starts: Option<usize>,
    /// By tenant, when it last asked for quiet. An operator may end that.
    pub(super) quiet_since: BTreeMap<u64, Instant>,
}

/// One call.
struct Slot {
    work: Work,
    /// The jobs that have not ended.
    jobs: Vec<(LaneId, PartitionId)>,
    began: Instant,
    ends: Instant,
    recalled: bool,
    interrupted: bool,
    /// Whether the call was dropped before it had any effect.
    dropped: bool,
    /// Whether a partition was lost, or given up, under it.
    stale: bool,
}

enum Work {
    Records { job: Job, unreported: usize },
    Batch(BatchRun),
}

/// The handler has taken the process down.
pub(super) struct Killed;

impl Pool {
    pub(super) fn new(pid: Pid, settings: &Settings) -> Self {
        let gatherer = (settings.batch > 1).then(|| Gatherer::new(settings.batch, LINGER));
        Self {
            pid,
            concurrency: settings.concurrency,
            reports: Vec::new(),
            queue: VecDeque::new(),
            gatherer,
            slots: Vec::new(),
            starts: VecDeque::new(),
            // The bucket holds a twentieth of a second and one, and a batch starts all at once.
            most_starts: settings.rate_limit.map(|rate| (rate * 1.05) as usize + 1 + settings.batch),
            quiet_since: BTreeMap::new(),
        }
    }

    pub(super) fn running(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn queued(&self, now: Instant) -> usize {
        self.gatherer.as_ref().map_or(self.queue.len(), |gatherer| gatherer.overdue(now))
    }

    pub(super) fn next_event(&self) -> Option<Instant> {
        let lingers =
            self.gatherer.as_ref().and_then(Gatherer::due).filter(|_| self.running() < self.concurrency);
        self.slots.iter().map(|slot| slot.ends).chain(lingers).min()
    }

    pub(super) fn recall(&mut self) {
        self.give_back(|_, _| true);
        self.slots.iter_mut().for_each(|slot| slot.recalled = true);
    }

    pub(super) fn interrupt(&mut self, wanted: impl Fn(LaneId, PartitionId) -> bool) {
        self.give_back(&wanted);
        for slot in self.slots.iter_mut().filter(|slot| slot.has_any(&wanted)) {
            slot.interrupted = true;
        }
    }

    /// Returns whether any call was still running. One that blocks its thread goes on regardless.
    pub(super) fn abort(
        &mut self,
        outside: &mut Outside,
        wanted: impl Fn(LaneId, PartitionId) -> bool,
        is_lost: bool,
    ) -> bool {
        self.interrupt(&wanted);
        let mut any = false;
        for slot in self.slots.iter_mut().filter(|slot| slot.has_any(&wanted)) {
            any = true;
            slot.stale |= is_lost;
            if outside.rng.bool() {
                slot.dropped = true;
                slot.ends = outside.now;
            } else {
                outside.reach(Rare::OutlivedAbort);
            }
        }
        any
    }

    /// Queues the jobs, and starts as many as there are slots for.
    pub(super) fn submit(&mut self, outside: &mut Outside, jobs: impl Iterator<Item = Job>) {
        match &mut self.gatherer {
            Some(gatherer) => gatherer.add(outside.now, jobs),
            None => self.queue.extend(jobs),
        }
        while self.running() < self.concurrency {
            let jobs = match &mut self.gatherer {
                Some(gatherer) => gatherer.take(outside.now),
                None => self.queue.pop_front().map(|job| vec![job]),
            };
            let Some(mut jobs) = jobs else { return };
            let ids = jobs.iter().map(|job| (job.lane, job.partition)).collect();
            if self.gatherer.is_some() {
                self.count_starts(outside, jobs.iter().map(|job| job.calls.len()).sum());
            }
            let work = match self.gatherer {
                Some(_) => Work::Batch(BatchRun::new(jobs, outside.plan.settings.retry.max)),
                None => Work::Records { job: jobs.remove(0), unreported: 0 },
            };
            let slot = Slot {
                work,
                jobs: ids,
                began: outside.now,
                ends: outside.now,
                recalled: false,
                interrupted: false,
                dropped: false,
                stale: false,
            };
            self.call(outside, slot);
        }
    }

    /// Ends the calls whose time has come, and goes on with their jobs.
    pub(super) fn end_calls(&mut self, outside: &mut Outside) -> Result<(), Killed> {
        let now = outside.now;
        for mut slot in self.slots.extract_if(.., |slot| slot.ends <= now).collect::<Vec<_>>() {
            let tenant = outside.history.records[serial(slot.first_record())].tenant;
            let reports = slot.end_call(outside, self.pid)?;
            if reports
                .iter()
                .any(|report| report.end.as_ref().and_then(End::next) == Some(Next::RetryAfter(QUIET)))
            {
                self.quiet_since.insert(tenant, now);
                outside.reach(Rare::Quiet);
            }
            self.hand_in(&mut slot, reports);
            if !slot.jobs.is_empty() {
                self.call(outside, slot);
            }
        }
        Ok(())
    }

    fn call(&mut self, outside: &mut Outside, mut slot: Slot) {
        match &mut slot.work {
            Work::Records { job, unreported } => {
                if job.convoy && job.calls.len() > 1 {
                    outside.reach(Rare::Convoy);
                }
                let hangs = outside.trouble_of(&job.calls[0].record) == Some(Next::TimedOut);
                if job.convoy && (hangs || outside.rng.u8(..4) == 0) {
                    // The call has to wait.
                    let succeeded = std::mem::take(unreported);
                    self.reports.push(Report::progress(job.lane, succeeded));
                    job.calls.truncate(1);
                    job.convoy = false;
                }
                let call = &mut job.calls[0];
                call.record.set_delivery(call.attempt, call.replay);
                note_start(outside, self.pid, &call.record);
            }
            Work::Batch(run) => {
                run.next_call().expect("a job that has not ended has a record left");
                // A handler takes the records of one lane in order, so the others start when the call ends.
                for lane in run.records().chunk_by(|a, b| a.0 == b.0) {
                    note_start(outside, self.pid, &lane[0].1);
                }
            }
        }
        let takes = if !outside.calm && outside.rng.u8(..15) == 0 { 100..2500 } else { 1..30 };
        let takes = if outside.plan.is_neighbourly { 1..30 } else { takes };
        let hangs = outside.trouble_of(slot.first_record()) == Some(Next::TimedOut);
        slot.began = outside.now;
        slot.ends = if hangs { outside.now + HANG } else { outside.after(takes) };
        if matches!(slot.work, Work::Records { .. }) {
            self.count_starts(outside, 1);
        }
        self.check_quiet(outside, slot.first_record());
        self.slots.push(slot);
    }

    fn count_starts(&mut self, outside: &mut Outside, records: usize) {
        self.starts.retain(|&at| at + millis(1000) > outside.now);
        self.starts.extend(std::iter::repeat_n(outside.now, records));
        if let Some(bound) = self.most_starts.filter(|&bound| self.starts.len() > bound) {
            outside.note(Fact::Peak { gauge: Gauge::StartsInASecond, value: self.starts.len(), bound });
        }
    }

    fn check_quiet(&self, outside: &mut Outside, record: &Record) {
        let since = self.quiet_since.get(&outside.history.records[serial(record)].tenant);
        let is_quiet = since.is_some_and(|&since| since < outside.now && outside.now < since + QUIET);
        if is_quiet && outside.plan.is_neighbourly && outside.plan.settings.tenants.is_some() {
            outside.note(Fact::Peak { gauge: Gauge::CallsDuringQuiet, value: 1, bound: 0 });
        }
    }

    fn hand_in(&mut self, slot: &mut Slot, reports: Vec<Report>) {
        slot.jobs
            .retain(|&(lane, _)| !reports.iter().any(|report| report.lane == lane && report.end.is_some()));
        self.reports.extend(reports);
    }

    fn give_back(&mut self, wanted: impl Fn(LaneId, PartitionId) -> bool) {
        let earlier = self.reports.len();
        let keep = |job: &Job| {
            if wanted(job.lane, job.partition) {
                self.reports.push(Report::returned(job.lane));
            }
            !wanted(job.lane, job.partition)
        };
        match &mut self.gatherer {
            Some(gatherer) => gatherer.retain(keep),
            None => self.queue.retain(keep),
        }
        self.reports[earlier..].reverse();
    }
}

impl Slot {
    fn first_record(&self) -> &Record {
        match &self.work {
            Work::Records { job, .. } => &job.calls[0].record,
            Work::Batch(run) => &run.records()[0].1,
        }
    }

    fn has_any(&self, wanted: impl Fn(LaneId, PartitionId) -> bool) -> bool {
        self.jobs.iter().any(|&(lane, partition)| wanted(lane, partition))
    }

    fn end_call(&mut self, outside: &mut Outside, pid: Pid) -> Result<Vec<Report>, Killed> {
        let (dropped, stale, interrupted) = (self.dropped, self.stale, self.interrupted);
        let took = outside.now - self.began;
        let must_end = self.recalled || interrupted;
        let finish = |outside: &mut Outside, record: &Record, fails: bool| {
            let outcome = if dropped || fails { Err(Next::Retry) } else { handle(outside, record)? };
            outside.note(Fact::Ended { pid, record: serial(record), succeeded: outcome.is_ok() });
            if outcome.is_ok() && (stale || !outside.group.owns(pid, record.partition() as usize)) {
                outside.note(Fact::Strayed(serial(record)));
            }
            Ok(outcome.map_err(|next| Failed { next, error: "no".into() }))
        };
        match &mut self.work {
            Work::Records { job, unreported } => {
                let outcome = finish(outside, &job.calls.remove(0).record, false)?;
                *unreported += usize::from(outcome.is_ok());
                let end = match outcome {
                    Err(failed) if !interrupted => Some(End::Failed(failed)),
                    _ => (must_end || job.calls.is_empty() || outside.rng.u8(..10) == 0)
                        .then_some(End::Returned),
                };
                if end.is_none() && (job.convoy || outside.rng.bool()) {
                    return Ok(Vec::new());
                }
                // Most calls pass for instant, so that convoys form.
                let waited = end.is_none() || outside.rng.u8(..10) == 0 || took >= HANG;
                let busy = if end.is_none() { Duration::ZERO } else { took };
                let busy = if waited { busy } else { Duration::from_nanos(1) };
                Ok(vec![Report { lane: job.lane, succeeded: std::mem::take(unreported), busy, waited, end }])
            }
            Work::Batch(run) => {
                run.busy += took;
                let whole = if dropped { None } else { failure_of_whole_batch(outside, run.records())? };
                let (mut named, mut begun, mut failed) = (HashMap::new(), BTreeSet::new(), BTreeSet::new());
                for (index, (lane, record)) in run.records().iter().enumerate() {
                    let is_first = begun.insert(*lane);
                    if failed.contains(lane) {
                        continue;
                    } else if !is_first && interrupted {
                        // The handler has seen the signal, and names the rest.
                        failed.insert(*lane);
                        named.insert(index, Failed { next: Next::Retry, error: "cancelled".into() });
                        continue;
                    } else if !is_first {
                        note_start(outside, pid, record);
                    }
                    if let Err(failure) = finish(outside, record, whole.is_some())? {
                        failed.insert(*lane);
                        named.insert(index, failure);
                    }
                }
                match whole {
                    Some(_) if interrupted => {}
                    Some(next) => run.fail(&Failed { next, error: "no".into() }),
                    None => run.succeed(named, interrupted),
                }
                if must_end {
                    run.end();
                } else if whole.is_some() && run.reports.is_empty() {
                    outside.reach(Rare::BatchSplit);
                }
                Ok(std::mem::take(&mut run.reports))
            }
        }
    }
}

fn note_start(outside: &mut Outside, pid: Pid, record: &Record) {
    if !outside.group.has(pid) {
        outside.note_unclean(record.partition() as usize);
    }
    outside.note(Fact::Started { pid, record: serial(record), from_store: record.is_replay() });
}

/// Half of the time the handler works in one transaction, so that any bad record fails them all.
fn failure_of_whole_batch(
    outside: &mut Outside,
    records: &[(usize, Record)],
) -> Result<Option<Next>, Killed> {
    if outside.rng.bool() {
        for (_, record) in records {
            if let Err(next) = handle(outside, record)? {
                return Ok(Some(next));
            }
        }
    }
    Ok(None)
}

fn handle(outside: &mut Outside, record: &Record) -> Result<Result<(), Next>, Killed> {
    Ok(match outside.records[serial(record)].1 {
        Nature::Kills => return Err(Killed),
        Nature::KillsAsReplay if record.is_replay() => {
            outside.reach(Rare::KilledByReplay);
            return Err(Killed);
        }
        Nature::KillsAsReplay => Err(Next::RetryAfter(millis(600))),
        _ if let Some(answer) = outside.trouble_of(record) => Err(answer),
        _ if outside.calm => Ok(()),
        _ if outside.now < outside.outage_until => Err(Next::Retry),
        Nature::Fails(next, chance) if outside.rng.u8(..100) < chance => Err(next),
        Nature::Fails(..) | Nature::Sound => Ok(()),
    })
}
