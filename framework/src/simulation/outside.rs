//! All that the workers share: the clock, Kafka, the service that the handler calls, and the history.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Arguments;
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::copy::CopyLog;
use super::group::Group;
use super::history::{Fact, History, Pid, Produced, Rare, Serial};
use super::log::Log;
use super::plan::{Fault, Plan, TROUBLED_TENANTS, millis, pick};
use crate::config::Ordering;
use crate::dead_letters::copy::{CopyAnswer, CopyId, CopyRecord};
use crate::dead_letters::keeper::Now;
use crate::dead_letters::{Stage, State};
use crate::engine::Committed;
use crate::model::{Commit, CommitOutcome, LogId, Next, Position, TopicPartition};
use crate::{Record, RecordId};

pub(super) const TOPIC: &str = "orders";
/// What a troubled tenant asks for.
pub(super) const QUIET: Duration = millis(4000);

pub(super) struct Outside {
    pub(super) plan: Plan,
    pub(super) rng: Rng,
    pub(super) start: Instant,
    pub(super) now: Instant,
    pub(super) calm: bool,
    pub(super) outage_until: Instant,
    /// By tenant, what its calls answer, and until when.
    pub(super) troubles: BTreeMap<u64, (Next, Instant)>,
    pub(super) logs: Vec<Log>,
    pub(super) group: Group,
    pub(super) copies: Vec<CopyLog>,
    /// After the copy's deletion, the process that has yet to write each partition to the new one.
    pub(super) rewriters: BTreeMap<usize, Pid>,
    /// Requests on their way to Kafka. They arrive even if their sender dies.
    pub(super) network: Vec<(Instant, Pid, Packet)>,
    /// By serial.
    pub(super) records: Vec<(Record, Nature)>,
    pub(super) history: History,
    /// Records whose entries were written behind a later owner's fence.
    written_late: Vec<Serial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nature {
    Sound,
    /// Until the calm, its calls fail with this chance in a hundred.
    Fails(Next, u8),
    Kills,
    /// It fails until it is parked, and then kills.
    KillsAsReplay,
}

#[derive(Debug)]
pub(super) enum Packet {
    Commit {
        consumer: usize,
        generation: Option<u32>,
        commits: Vec<(TopicPartition, Commit)>,
    },
    /// It names the copy that it is meant for, and lands in the one that there is.
    Append(CopyId, Vec<CopyRecord>),
}

impl Outside {
    pub(super) fn new(plan: Plan) -> Self {
        let now = Instant::now();
        Self {
            rng: Rng::with_seed(!plan.settings.seed),
            start: now,
            now,
            calm: false,
            outage_until: now,
            troubles: BTreeMap::new(),
            logs: (0..plan.partitions).map(|_| Log::new(LogId(1))).collect(),
            group: Group::new(plan.partitions, plan.eager),
            copies: (0..plan.partitions).map(|_| CopyLog::default()).collect(),
            rewriters: BTreeMap::new(),
            network: Vec::new(),
            records: Vec::new(),
            history: History {
                strict: plan.settings.is_strict(),
                is_neighbourly: plan.is_neighbourly,
                ..History::default()
            },
            written_late: Vec::new(),
            plan,
        }
    }

    /// Where no copy is deleted, the workers' wall clocks are up to seconds apart, since nothing may rest on them.
    pub(super) fn clock(&self, pid: Pid) -> Now {
        let ahead = if self.plan.faults.contains(&Fault::DeleteCopy) { 0 } else { pid * 7 % 5 * 2000 };
        Now { instant: self.now, millis: (self.now - self.start).as_millis() as i64 + ahead as i64 }
    }

    pub(super) fn after(&mut self, delay: Range<u64>) -> Instant {
        self.now + millis(self.rng.u64(delay))
    }

    /// When a request to Kafka arrives, or its answer.
    pub(super) fn after_latency(&mut self) -> Instant {
        let delay = if self.is_unlucky() { 50..1500 } else { 1..10 };
        self.after(delay)
    }

    pub(super) fn send(&mut self, pid: Pid, packet: Packet) {
        let at = self.after_latency();
        self.network.push((at, pid, packet));
    }

    pub(super) fn note(&mut self, fact: Fact) {
        self.trace(format_args!("{fact:?}"));
        self.history.facts.push((self.now - self.start, fact));
    }

    pub(super) fn note_unclean(&mut self, partition: usize) {
        self.note(Fact::Unclean { partition, until: self.records.len().saturating_sub(1) });
    }

    pub(super) fn reach(&mut self, path: Rare) {
        *self.history.rare.entry(path).or_default() += 1;
    }

    pub(super) fn trace(&self, line: Arguments) {
        if self.plan.verbose {
            println!("{:>7} {line}", (self.now - self.start).as_millis());
        }
    }

    pub(super) fn serial_of(&self, id: &RecordId) -> Serial {
        let found = |(record, _): &(Record, _)| record.offset() == id.offset() && record.id() == *id;
        self.records.iter().position(found).expect("every entry is of a record that was produced")
    }

    pub(super) fn produce(&mut self) {
        let key = (self.rng.u8(..20) > 0).then(|| self.rng.u64(..self.plan.keys));
        let shares_its_key = !self.plan.is_neighbourly && self.rng.u8(..8) == 0;
        let owner = key.filter(|_| !shares_its_key).unwrap_or_else(|| self.rng.u64(..));
        self.produce_for(owner.checked_rem(self.plan.tenants).unwrap_or(0), key);
    }

    pub(super) fn flood(&mut self) {
        let (tenant, keys) = (self.rng.u64(..TROUBLED_TENANTS), self.plan.keys.div_ceil(self.plan.tenants));
        for _ in 0..if self.plan.is_neighbourly { 60 } else { 12 } {
            let key = tenant + self.plan.tenants * self.rng.u64(..keys);
            self.produce_for(tenant, Some(key));
        }
    }

    pub(super) fn trouble_tenant(&mut self) {
        let answer = pick(&mut self.rng, &[Next::TimedOut, Next::Retry, Next::RetryAfter(QUIET)]);
        let (tenant, until) = (self.rng.u64(..TROUBLED_TENANTS), self.after(3000..15_000));
        self.troubles.insert(tenant, (answer, until));
    }

    /// What the record's tenant answers, if it is in trouble.
    pub(super) fn trouble_of(&self, record: &Record) -> Option<Next> {
        let trouble = self.troubles.get(&self.history.records[serial(record)].tenant);
        trouble.filter(|(_, until)| self.now < *until).map(|&(answer, _)| answer)
    }

    /// Notes that a record's entry is durable.
    pub(super) fn note_stored(&mut self, record: Serial, state: &State) {
        if state.behind.is_some() {
            self.reach(Rare::BehindOtherTenant);
        }
        self.note(if state.stage() == Stage::Deferred {
            Fact::Deferred(record)
        } else {
            Fact::Parked(record)
        });
    }

    fn produce_for(&mut self, tenant: u64, key: Option<u64>) {
        let (serial, partition) = (self.records.len(), self.rng.usize(..self.plan.partitions));
        let gap = if self.rng.u8(..8) == 0 { pick(&mut self.rng, &[1, 70, 1_000_000]) } else { 0 };
        let lane = match self.plan.settings.ordering {
            Ordering::None => None,
            Ordering::Partition => Some(partition as u64),
            Ordering::Key | Ordering::StrictKey => key.map(|key| key << 8 | partition as u64),
        };
        let mut earlier = self.logs[partition].records.iter().rev().map(|logged| logged.serial);
        let previous = earlier.find(|&serial| lane.is_some() && self.history.records[serial].lane == lane);
        self.history.records.push(Produced {
            partition,
            lane,
            tenant,
            at: self.now - self.start,
            previous,
            cut: false,
        });

        let logged = self.logs[partition].append(serial, gap);
        let position = Position {
            partition: partition as i32,
            offset: logged.offset,
            leader_epoch: logged.leader_epoch,
            // The timestamp carries the serial through the store and the copy.
            timestamp: serial as i64,
        };
        let key = key.map(u64::to_be_bytes);
        let key = key.as_ref().map(|key| &key[..]);
        let nature = self.draw_nature();
        self.trace(format_args!(
            "produced {logged:?} in {partition}, lane {lane:?}, tenant {tenant}, {nature:?}"
        ));
        let value = tenant.to_string();
        self.records.push((
            Record::assemble(&mut Vec::new(), TOPIC, position, key, Some(value.as_bytes()), []),
            nature,
        ));
    }

    /// Elects a new leader, which lacks the last `lost` records.
    pub(super) fn elect(&mut self, partition: usize, lost: usize) {
        let log = &mut self.logs[partition];
        let lost = log.elect(log.records.len().saturating_sub(lost));
        lost.iter().for_each(|logged| self.history.records[logged.serial].cut = true);
        if !lost.is_empty() {
            self.note(Fact::Cut { partition });
            self.note_unclean(partition);
        }
    }

    pub(super) fn recreate_topic(&mut self) {
        for partition in 0..self.plan.partitions {
            self.elect(partition, usize::MAX);
            self.logs[partition] = Log::new(LogId(self.logs[partition].id.0 + 1));
            self.group.commits[partition].take_if(|_| self.rng.bool());
        }
    }

    pub(super) fn expire_commits(&mut self) {
        for partition in 0..self.plan.partitions {
            self.group.commits[partition] = None;
            self.note(Fact::Cut { partition });
            self.note_unclean(partition);
        }
        self.note(Fact::Expired);
    }

    pub(super) fn has_write_under_way(&self) -> bool {
        self.network.iter().any(|(.., packet)| matches!(packet, Packet::Append(..)))
    }

    pub(super) fn compact(&mut self, may_drop_tombstones: bool) {
        let keeps_them =
            self.plan.rules.copy.as_ref().is_some_and(|copy| !copy.compaction.tombstones_last.is_zero());
        let drop_tombstones = may_drop_tombstones && !keeps_them;
        for partition in 0..self.plan.partitions {
            let copy = &mut self.copies[partition];
            let until = if self.rng.bool() { copy.end } else { self.rng.i64(0..=copy.end) };
            if copy.compact(until, drop_tombstones) {
                self.reach(Rare::Compaction);
            }
        }
        std::mem::take(&mut self.written_late)
            .into_iter()
            .for_each(|record| self.note(Fact::Strayed(record)));
    }

    /// Takes a commit. Returns the answer for each partition, which may deny what was in fact accepted.
    pub(super) fn commit(
        &mut self,
        pid: Pid,
        generation: Option<u32>,
        commits: Vec<(TopicPartition, Commit)>,
    ) -> Committed {
        let is_member = self.group.has(pid) && generation == Some(self.group.generation);
        let mut outcomes = Vec::new();
        if is_member {
            for (name, commit) in commits {
                outcomes.push((name.clone(), self.commit_one(pid, name.partition() as usize, commit)));
            }
        } else {
            self.reach(Rare::StaleCommit);
        }
        Committed { outcomes, error: None, rebalancing: false, hopeless: false }
    }

    fn commit_one(&mut self, pid: Pid, partition: usize, commit: Commit) -> CommitOutcome {
        if commit.metadata.len() > self.plan.metadata_limit {
            self.reach(Rare::MetadataRefused);
            return CommitOutcome::MetadataRefused;
        } else if self.is_unlucky() {
            return pick(&mut self.rng, &[CommitOutcome::Failed, CommitOutcome::Throttled]);
        }
        let passed = self.logs[partition].passed_by(&commit);
        if self.logs[partition].from(commit.offset).iter().any(|it| passed.contains(&it.serial)) {
            self.reach(Rare::MarksCommitted);
        }
        if self.group.commits[partition].as_ref() != Some(&commit) {
            self.trace(format_args!("{pid} commits {commit:?}"));
            self.note(Fact::Committed { partition, passed });
        }
        self.group.commits[partition] = Some(commit);
        if self.is_unlucky() { CommitOutcome::Failed } else { CommitOutcome::Accepted }
    }

    /// Takes a write to the copy. If it fails, any of its records may have arrived.
    pub(super) fn append(&mut self, records: Vec<CopyRecord>) -> CopyAnswer {
        if !self.is_unlucky() {
            return CopyAnswer::Produced(records.iter().map(|record| self.append_one(record)).collect());
        }
        for record in &records {
            if self.rng.bool() {
                self.append_one(record);
                self.reach(Rare::PartialWrite);
            }
        }
        CopyAnswer::Unsent(records)
    }

    fn append_one(&mut self, record: &CopyRecord) -> i64 {
        let partition = record.source().partition() as usize;
        self.trace(format_args!("copy gets {} {:?}", record.key(), record.value().map(|value| value.len())));
        if let CopyRecord::Entry { id, epoch, entry: Some(entry) } = record {
            let serial = self.serial_of(id);
            self.note_stored(serial, entry.state.as_ref().expect("an entry has a state"));
            if *epoch < self.copies[partition].fence {
                self.reach(Rare::LateWrite);
                self.written_late.push(serial);
            }
        }
        self.copies[partition].append(record)
    }

    fn is_unlucky(&mut self) -> bool {
        !self.calm && self.rng.f64() < self.plan.flakiness
    }

    fn draw_nature(&mut self) -> Nature {
        if self.plan.killers > 0 && self.rng.u8(..20) == 0 {
            self.plan.killers -= 1;
            pick(&mut self.rng, &[Nature::Kills, Nature::KillsAsReplay])
        } else if self.rng.f64() < self.plan.troubled {
            let (soon, late) = (Next::RetryAfter(millis(100)), Next::RetryAfter(millis(2000)));
            let next = pick(&mut self.rng, &[Next::Retry, Next::Retry, Next::GiveUp, soon, late]);
            let seldom = [Next::TimedOut, Next::Defer(millis(100)), Next::Defer(millis(2000))];
            let next = if self.rng.u8(..5) == 0 { pick(&mut self.rng, &seldom) } else { next };
            Nature::Fails(next, pick(&mut self.rng, &[50, 75, 100]))
        } else {
            Nature::Sound
        }
    }
}

pub(super) fn serial(record: &Record) -> Serial {
    record.position().timestamp as Serial
}

/// A channel whose messages take time, and keep their order.
#[derive(Debug)]
pub(super) struct Pipe<T>(VecDeque<(Instant, T)>);

impl<T> Pipe<T> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(super) fn send(&mut self, at: Instant, message: T) {
        self.0.push_back((at, message));
    }

    pub(super) fn next_at(&self) -> Option<Instant> {
        self.0.front().map(|(at, _)| *at)
    }

    pub(super) fn receive(&mut self, now: Instant) -> Option<T> {
        self.0.pop_front_if(|(at, _)| *at <= now).map(|(_, message)| message)
    }
}
