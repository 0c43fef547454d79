//! A pool that keeps the real one's contract, and the handler that it calls. Batches are gathered and split by the
//! real code.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::history::{Fact, Pid, Rare};
use super::outside::{Nature, Outside, serial};
use super::plan::millis;
use crate::Record;
use crate::engine::{BatchRun, End, Gatherer, Job, LaneId, PartitionId, Report, Settings};
use crate::model::{Failed, Next};

const LINGER: Duration = millis(15);

pub(super) struct Pool {
    pid: Pid,
    pub(super) concurrency: usize,
    pub(super) reports: Vec<Report>,
    queue: VecDeque<Job>,
    gatherer: Option<Gatherer>,
    slots: Vec<Slot>,
}

/// One call.
struct Slot {
    work: Work,
    /// The jobs that have not ended.
    jobs: Vec<(LaneId, PartitionId)>,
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
        }
    }

    pub(super) fn running(&self) -> usize {
        self.slots.len()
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
            let work = match self.gatherer {
                Some(_) => Work::Batch(BatchRun::new(jobs, outside.plan.settings.retry.max)),
                None => Work::Records { job: jobs.remove(0), unreported: 0 },
            };
            let slot = Slot {
                work,
                jobs: ids,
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
            let reports = slot.end_call(outside, self.pid)?;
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
                if job.convoy && outside.rng.u8(..4) == 0 {
                    // The call has to wait.
                    let succeeded = std::mem::take(unreported);
                    self.reports.push(Report { lane: job.lane, succeeded, busy: None, end: None });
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
        slot.ends = outside.after(takes);
        self.slots.push(slot);
    }

    fn hand_in(&mut self, slot: &mut Slot, reports: Vec<Report>) {
        slot.jobs
            .retain(|&(lane, _)| !reports.iter().any(|report| report.lane == lane && report.end.is_some()));
        self.reports.extend(reports);
    }

    fn give_back(&mut self, wanted: impl Fn(LaneId, PartitionId) -> bool) {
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
    }
}

impl Slot {
    fn has_any(&self, wanted: impl Fn(LaneId, PartitionId) -> bool) -> bool {
        self.jobs.iter().any(|&(lane, partition)| wanted(lane, partition))
    }

    fn end_call(&mut self, outside: &mut Outside, pid: Pid) -> Result<Vec<Report>, Killed> {
        let (dropped, stale, interrupted) = (self.dropped, self.stale, self.interrupted);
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
                let busy = (end.is_some() && outside.rng.u8(..10) > 0).then_some(Duration::ZERO);
                Ok(vec![Report { lane: job.lane, succeeded: std::mem::take(unreported), busy, end }])
            }
            Work::Batch(run) => {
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
        _ if outside.calm => Ok(()),
        _ if outside.now < outside.outage_until => Err(Next::Retry),
        Nature::Fails(next, chance) if outside.rng.u8(..100) < chance => Err(next),
        Nature::Fails(..) | Nature::Sound => Ok(()),
    })
}
