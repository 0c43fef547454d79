//! Runs a plan: faults first, then calm, until all is done or plainly never will be.

mod deletion;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::history::{Fact, History, Pid, Rare};
use super::outside::{Nature, Outside, Packet};
use super::plan::{Fault, Plan, SESSION, TROUBLED_TENANTS, millis, pick};
use super::worker::{Exit, Repair, Worker, name};
use crate::dead_letters::tables::Memory;
use crate::engine::{Absence, Command, CompletionMap, Event, ParkOrder, Steer};
use crate::status::TenantState;
use crate::{Error, ErrorKind};

const PATIENCE: Duration = Duration::from_secs(900);
/// So many turns at one instant are a busy loop.
const MOST_TURNS_AT_ONCE: u32 = 500;

pub(super) struct World {
    outside: Outside,
    machines: Vec<Machine>,
    /// When the group gives up on each silent process.
    evictions: Vec<(Instant, Pid)>,
    next_pid: Pid,
    next_produce: Option<Instant>,
    /// Apart from floods.
    produced: usize,
    /// The next fault or, in the calm, the operator's next look.
    next_meddling: Instant,
    was_copy_deleted: bool,
}

struct Machine {
    disk: Arc<Memory>,
    worker: Option<Worker>,
    /// Until then it is frozen, or its worker is down.
    resumes: Instant,
    freezes_at_next_write: bool,
}

impl World {
    pub(super) fn new(plan: Plan) -> Self {
        let outside = Outside::new(plan);
        let now = outside.now;
        let machine =
            |_| Machine { disk: Arc::default(), worker: None, resumes: now, freezes_at_next_write: false };
        Self {
            machines: (0..outside.plan.workers).map(machine).collect(),
            outside,
            evictions: Vec::new(),
            next_pid: 0,
            next_produce: Some(now),
            produced: 0,
            next_meddling: now + millis(200),
            was_copy_deleted: false,
        }
    }

    pub(super) fn run(mut self) -> History {
        let mut turns_at_once = 0;
        let end = loop {
            let (next, now) = (self.next_event(), self.outside.now);
            turns_at_once = if next <= now { turns_at_once + 1 } else { 0 };
            self.outside.now = next.max(now);
            if turns_at_once > MOST_TURNS_AT_ONCE {
                let restless = self.workers().min_by_key(|worker| worker.next_turn());
                break Fact::Spun { pid: restless.map_or(0, |worker| worker.pid) };
            } else if let Some(end) = self.step() {
                break end;
            }
        };
        self.outside.note(end);
        self.outside.history
    }

    fn next_event(&self) -> Instant {
        let next_turn = |machine: &Machine| {
            machine.worker.as_ref().map(Worker::next_turn).into_iter().fold(machine.resumes, Instant::max)
        };
        let machines = self.machines.iter().map(next_turn);
        let others = self.outside.network.iter().map(|it| it.0).chain(self.evictions.iter().map(|it| it.0));
        machines.chain(others).chain(self.next_produce).fold(self.next_meddling, Instant::min)
    }

    /// Returns how the run has ended, if it has.
    fn step(&mut self) -> Option<Fact> {
        let now = self.outside.now;
        if self.next_produce.is_some_and(|at| at <= now) {
            self.produce();
        }
        if self.next_meddling <= now {
            if now < self.outside.start + self.outside.plan.storm {
                self.inject();
            } else if let Some(end) = self.look_after() {
                return Some(end);
            }
            self.wake_all();
        }
        while let Some(place) = self.evictions.iter().position(|&(at, _)| at <= now) {
            let (_, pid) = self.evictions.remove(place);
            self.evict(pid);
        }
        while let Some(place) = self.outside.network.iter().position(|&(at, ..)| at <= now) {
            let (_, pid, packet) = self.outside.network.remove(place);
            self.deliver(pid, packet);
        }
        let changes = self.outside.group.changes;
        (0..self.machines.len()).for_each(|machine| self.turn(machine));
        if self.outside.group.changes != changes {
            self.wake_all();
        }
        None
    }

    fn produce(&mut self) {
        let outside = &mut self.outside;
        let (burst, records) = (pick(&mut outside.rng, &[1, 1, 3, 12]), outside.plan.records);
        (0..burst).for_each(|_| outside.produce());
        let pause = 1..(outside.plan.storm.as_millis() as usize * 6 / records) as u64;
        self.produced += burst;
        self.next_produce = (self.produced < records).then(|| outside.after(pause));
        self.wake_all();
    }

    fn deliver(&mut self, pid: Pid, packet: Packet) {
        let outside = &mut self.outside;
        let mut workers = self.machines.iter_mut().filter_map(|machine| machine.worker.as_mut());
        let (sender, at) = (workers.find(|worker| worker.pid == pid), outside.after_latency());
        match packet {
            Packet::Commit { consumer, generation, commits } => {
                let answer = outside.commit(pid, generation, commits);
                sender
                    .filter(|worker| worker.consumer.number == consumer)
                    .map(|worker| worker.tell(at, Event::Committed(answer)))
            }
            Packet::Append(copy, records) => {
                let answer = outside.append(records);
                sender
                    .filter(|worker| worker.store.copy == copy)
                    .map(|worker| worker.store.answers.send(at, answer))
            }
        };
    }

    fn turn(&mut self, index: usize) {
        let (outside, machine) = (&mut self.outside, &mut self.machines[index]);
        if outside.now < machine.resumes {
            return;
        }
        let worker = machine.worker.get_or_insert_with(|| {
            self.next_pid += 1;
            outside.trace(format_args!("{} starts on machine {index}", self.next_pid));
            Worker::start(outside, self.next_pid, machine.disk.clone())
        });
        if let Err(exit) = worker.turn(outside) {
            return self.exit(index, exit);
        }
        let is_write =
            |(_, pid, packet): &(_, _, _)| *pid == worker.pid && matches!(packet, Packet::Append(..));
        if machine.freezes_at_next_write && outside.network.iter().any(is_write) {
            machine.freezes_at_next_write = false;
            let length = SESSION + millis(outside.rng.u64(100..4000));
            self.freeze(index, length);
        }
    }

    fn exit(&mut self, index: usize, exit: Exit) {
        let (outside, machine) = (&mut self.outside, &mut self.machines[index]);
        let Some(worker) = machine.worker.take() else { return };
        let pid = worker.pid;
        outside.trace(format_args!("{pid} has {exit:?}"));
        if exit == Exit::Crashed || !worker.close(outside) {
            (0..outside.plan.partitions).for_each(|partition| outside.note_unclean(partition));
        }
        if !machine.disk.is_synced() {
            outside.reach(Rare::UnsyncedAtCrash);
        }
        machine.disk.crash(outside.rng.usize(..4));
        machine.resumes = outside.after(1..1000);
        // A static member takes its own place at once.
        let left = exit == Exit::Stopped || outside.rng.bool();
        self.evictions.push((if left { machine.resumes } else { outside.now + SESSION }, pid));
    }

    fn freeze(&mut self, index: usize, length: Duration) {
        let (outside, machine) = (&mut self.outside, &mut self.machines[index]);
        let Some(worker) = machine.worker.as_mut().filter(|_| machine.resumes <= outside.now) else { return };
        outside.trace(format_args!("{} freezes for {length:?}", worker.pid));
        machine.resumes = outside.now + length;
        worker.consumer.deaf_until = machine.resumes + millis(outside.rng.u64(..300));
        let unsent = outside.network.iter_mut().filter(|(_, pid, _)| *pid == worker.pid);
        unsent.for_each(|(at, ..)| *at += length);
        if length > SESSION {
            self.evictions.push((outside.now + SESSION, worker.pid));
        }
    }

    fn evict(&mut self, pid: Pid) {
        let is_alive = self.workers().any(|worker| worker.pid == pid);
        let outside = &mut self.outside;
        for partition in 0..outside.plan.partitions {
            if is_alive && outside.group.owns(pid, partition) {
                outside.note_unclean(partition);
            }
        }
        outside.group.remove(pid, &mut outside.rng);
        self.wake_all();
    }

    fn inject(&mut self) {
        self.next_meddling = self.outside.after(1..1200);
        let is_restoring = self.workers().any(|worker| worker.is_restoring(&self.outside));
        let outside = &mut self.outside;
        let Some(&fault) = outside.rng.choice(&outside.plan.faults) else { return };
        let (index, partition) =
            (outside.rng.usize(..self.machines.len()), outside.rng.usize(..outside.logs.len()));
        outside.trace(format_args!("{fault:?} on machine {index} or partition {partition}"));
        match fault {
            Fault::Rebalance => outside.group.rebalance(&mut outside.rng),
            // Kafka keeps a tombstone for far longer than a restore takes, or a write travels.
            Fault::Compact => outside.compact(!is_restoring && !outside.has_write_under_way()),
            Fault::Outage => outside.outage_until = outside.after(500..8000),
            Fault::TroubleTenant => outside.trouble_tenant(),
            Fault::FloodTenant => outside.flood(),
            Fault::Elect => outside.elect(partition, 0),
            Fault::Truncate => outside.elect(partition, 1 + index * 3),
            Fault::Recreate => outside.recreate_topic(),
            Fault::Expire => outside.expire_commits(),
            Fault::DeleteCopy => self.delete_copy(),
            Fault::Crash => self.exit(index, Exit::Crashed),
            Fault::DeleteDirectory => {
                self.exit(index, Exit::Crashed);
                self.machines[index].disk = Arc::default();
                self.note_forfeited();
            }
            Fault::AdoptCopy => self.adopt_copy(),
            Fault::Freeze => {
                let length = millis(outside.rng.u64(100..7000));
                self.freeze(index, length);
            }
            Fault::FreezeWhileWriting => self.machines[index].freezes_at_next_write = true,
            _ => self.disturb(index, fault),
        }
    }

    fn adopt_copy(&mut self) {
        let plan = &self.outside.plan;
        let has_restored = |worker: &Worker| {
            (0..plan.partitions).all(|partition| worker.is_active(&self.outside, partition))
        };
        if plan.workers == 1 && self.workers().any(has_restored) {
            self.exit(0, Exit::Crashed);
            if self.outside.plan.rules.copy.is_some() {
                self.machines[0].disk = Arc::default();
                self.outside.reach(Rare::CopyAdopted);
            }
            self.outside.plan.turn_copy_on();
        }
    }

    /// The faults that need a running worker.
    fn disturb(&mut self, index: usize, fault: Fault) {
        let (outside, machine) = (&mut self.outside, &mut self.machines[index]);
        let Some(worker) = machine.worker.as_mut().filter(|_| machine.resumes <= outside.now) else { return };
        let (now, pid) = (outside.now, worker.pid);
        worker.wake(now);
        match fault {
            Fault::PowerCut | Fault::StoreError => {
                worker.power_fails = fault == Fault::PowerCut;
                machine.disk.fail_after(outside.rng.usize(..8));
            }
            Fault::Stop => worker.tell(now, Event::Stop),
            Fault::LoseAssignment => self.evict(pid),
            Fault::FailConsumer => {
                let error = Error::new(ErrorKind::Kafka, "fenced");
                worker.tell(now, Event::ConsumerFailed(error, Some(Absence::SessionExpired)));
                (0..outside.plan.partitions).for_each(|partition| outside.note_unclean(partition));
                self.evict(pid);
            }
            Fault::Pause => worker.tell(now, Event::Command(Command::Pause(!worker.status(outside).paused))),
            Fault::Park => {
                for partition in worker.status(outside).partitions {
                    let order = partition
                        .oldest
                        .map(|oldest| ParkOrder::new(name(partition.partition as usize), oldest.offset));
                    worker.park_orders.extend(order);
                }
            }
            Fault::SteerTenant => {
                let steers = [
                    Steer::Pause(true),
                    Steer::Pause(false),
                    Steer::Concurrency(1),
                    Steer::RateLimit(Some(8.0)),
                ];
                let (tenant, steer) = (outside.rng.u64(..TROUBLED_TENANTS), pick(&mut outside.rng, &steers));
                worker.steer(outside, tenant, steer);
            }
            Fault::Tune => {
                worker.tell(now, Event::Command(Command::Concurrency(outside.rng.usize(1..8))));
                let limit = pick(&mut outside.rng, &[None, Some(5.0), Some(200.0)]);
                worker.tell(now, Event::Command(Command::RateLimit(limit)));
            }
            Fault::Replay => worker.store.repair(outside, |_| Some(Repair::Replay)),
            Fault::Discard => worker
                .store
                .repair(outside, |nature| matches!(nature, Nature::Fails(_, 100)).then_some(Repair::Discard)),
            _ => unreachable!("{fault:?} needs no worker"),
        }
    }

    /// The operator resumes what is paused, replays what is exhausted, and discards what kills.
    fn look_after(&mut self) -> Option<Fact> {
        let outside = &mut self.outside;
        outside.calm = true;
        self.next_meddling = outside.now + millis(700);
        let mut all_up = self.evictions.is_empty() && self.next_produce.is_none();
        for machine in &mut self.machines {
            machine.freezes_at_next_write = false;
            let Some(worker) = machine.worker.as_mut().filter(|_| machine.resumes <= outside.now) else {
                all_up = false;
                continue;
            };
            let status = worker.status(outside);
            all_up &= !worker.is_restoring(outside) && !status.stopping;
            if status.paused {
                worker.tell(outside.now, Event::Command(Command::Pause(false)));
            }
            for tenant in status.tenants.iter().flat_map(|tenants| &tenants.listed) {
                if tenant.state == TenantState::Paused {
                    worker.steer(
                        outside,
                        tenant.name.parse().expect("tenants are numbers"),
                        Steer::Pause(false),
                    );
                }
            }
            worker.store.repair(outside, |nature| match nature {
                Nature::Kills | Nature::KillsAsReplay => Some(Repair::Discard),
                Nature::Sound | Nature::Fails(..) => Some(Repair::Replay),
            });
        }
        let partitions = 0..self.outside.plan.partitions;
        let lagging = partitions.filter(|&partition| !self.is_caught_up(partition)).count();
        self.move_stranded_entries(lagging > 0);
        let entries = self.workers().map(Worker::entries).sum();
        let buffered = self.workers().map(|worker| worker.status(&self.outside).buffered_bytes).sum();
        let is_done = all_up && (lagging, entries, buffered) == (0, 0, 0);
        let is_hopeless = self.outside.now > self.outside.start + PATIENCE;
        (is_done || is_hopeless).then_some(Fact::Finished { lagging, entries, buffered })
    }

    fn is_caught_up(&self, partition: usize) -> bool {
        let (log, group) = (&self.outside.logs[partition], &self.outside.group);
        let is_at_end = group.commits[partition].as_ref().is_some_and(|commit| {
            let map = CompletionMap::decode(&commit.metadata, commit.offset);
            commit.offset == log.end
                && map.is_none_or(|map| map.log == log.id)
                && log.passed_by(commit).len() == log.records.len()
        });
        (is_at_end || log.end == 0) && self.workers().any(|worker| worker.is_active(&self.outside, partition))
    }

    fn wake_all(&mut self) {
        for worker in self.machines.iter_mut().filter_map(|machine| machine.worker.as_mut()) {
            if worker.has_news(&self.outside) {
                worker.wake(self.outside.after(1..10));
            }
        }
    }

    fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.machines.iter().filter_map(|machine| machine.worker.as_ref())
    }
}
