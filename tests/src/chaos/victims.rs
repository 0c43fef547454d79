//! Makes each fault happen.

use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;

use super::copy::Rebuild;
use super::network::Network;
use super::nodes::Nodes;
use super::operator::Operator;
use super::{Fault, NAMES, SESSION, tenants};
use crate::{Scenario, Worker};

const FEWEST_MEMBERS: usize = 2;

/// The workers, the nodes and the network.
pub(super) struct Victims<'a> {
    s: &'a Scenario,
    network: &'a Network,
    operator: &'a Operator<'a>,
    rng: Rng,
    members: Vec<(&'static str, Worker)>,
    absent: Vec<&'static str>,
    aftermath: Option<Aftermath>,
    /// How many records the faults have produced.
    pub(super) produced: usize,
}

/// What one fault leaves for the next.
enum Aftermath {
    /// This lasts until the next fault is over.
    NodeDown(i32),
    /// So does this.
    Delay,
    /// And this, with so many records that cannot finish.
    TroubledTenants(usize),
    /// The next fault waits for this.
    Rebuild(Rebuild),
}

impl<'a> Victims<'a> {
    pub(super) fn start(s: &'a Scenario, network: &'a Network, operator: &'a Operator<'a>, rng: Rng) -> Self {
        let (members, absent) = (Vec::new(), NAMES.into());
        let mut victims = Self { s, network, operator, rng, members, absent, aftermath: None, produced: 0 };
        (0..3).for_each(|_| victims.join());
        victims
    }

    /// Returns the fault that happened: a full group loses a member instead of gaining one, and the reverse.
    pub(super) fn suffer(&mut self, fault: Fault) -> Fault {
        let mut earlier = self.aftermath.take();
        if let Some(aftermath) = earlier.take_if(|aftermath| aftermath.stands_in_the_way_of(fault)) {
            self.end(aftermath);
        }
        let happened = self.strike(fault);
        if let Some(aftermath) = earlier {
            self.end(aftermath);
        }
        if happened != Fault::DeleteCopy {
            self.operator.come_back();
        }
        happened
    }

    /// The records that cannot finish before the next fault.
    pub(super) fn stuck(&self) -> usize {
        if let Some(Aftermath::TroubledTenants(records)) = self.aftermath { records } else { 0 }
    }

    /// Brings everything back, since a local store is replayed only by its own worker.
    pub(super) fn recover(mut self) {
        if let Some(aftermath) = self.aftermath.take() {
            self.end(aftermath);
        }
        self.operator.come_back();
        (0..self.absent.len()).for_each(|_| self.join());
    }

    fn strike(&mut self, fault: Fault) -> Fault {
        match fault {
            Fault::Kill | Fault::KillAndDelete => self.kill(fault == Fault::KillAndDelete),
            Fault::Freeze => self.freeze(),
            Fault::Join if self.absent.is_empty() => return self.strike(Fault::Leave),
            Fault::Join => self.join(),
            Fault::Leave if self.members.len() == FEWEST_MEMBERS => return self.strike(Fault::Join),
            Fault::Leave => self.leave(),
            Fault::RestartBroker | Fault::KillLeader | Fault::KillCoordinator => {
                self.disturb_all();
                self.aftermath = Nodes(self.s).harm(fault, &mut self.rng).map(Aftermath::NodeDown);
            }
            Fault::Delay => {
                self.network.delay(Duration::from_millis(self.rng.u64(2..=50)));
                self.aftermath = Some(Aftermath::Delay);
            }
            Fault::Reset => {
                self.disturb_all();
                self.network.reset(&mut self.rng);
            }
            Fault::Drop => {
                self.disturb_all();
                self.network.drop_for_a_while(&mut self.rng);
            }
            Fault::Silence => {
                self.disturb_all();
                self.network.silence();
            }
            Fault::Pause => self.operator.pause_for_a_while(self.any_name(), &mut self.rng),
            Fault::Tune => self.operator.slow_down_for_a_while(self.any_name(), &mut self.rng),
            Fault::Park => self.operator.park_a_record(),
            Fault::DeleteCopy => {
                // So that there are entries to lose, now and with the disk that is deleted next.
                self.operator.go_away();
                // A stated limit: a worker that had stopped before would bring its outdated entries back.
                self.absent.iter().for_each(|name| self.delete_store(name));
                self.aftermath = Some(Aftermath::Rebuild(Rebuild::provoke(self.s, self.workers())));
            }
            Fault::TroubleTenants => {
                let (produced, stuck) = tenants::trouble(self.s, &self.workers(), &mut self.rng);
                self.produced += produced;
                self.aftermath = Some(Aftermath::TroubledTenants(stuck));
            }
        }
        fault
    }

    fn end(&self, aftermath: Aftermath) {
        match aftermath {
            Aftermath::NodeDown(node) => {
                self.disturb_all();
                Nodes(self.s).start(node);
            }
            Aftermath::Delay => self.network.delay(Duration::ZERO),
            Aftermath::TroubledTenants(_) => tenants::end(self.s),
            Aftermath::Rebuild(rebuild) => rebuild.wait(self.s),
        }
    }

    fn kill(&mut self, delete: bool) {
        let (name, worker) = self.pick();
        worker.kill();
        if delete {
            self.delete_store(name);
        }
        self.spawn(name);
    }

    fn delete_store(&self, name: &str) {
        if self.s.store(name).exists() {
            fs::remove_dir_all(self.s.store(name)).unwrap();
        }
    }

    fn freeze(&mut self) {
        let (name, worker) = self.pick();
        worker.wait_until("a partition to lose", |status| !status.partitions.is_empty());
        worker.freeze();
        thread::sleep(SESSION + Duration::from_millis(self.rng.u64(200..1200)));
        worker.thaw();
        self.members.push((name, worker));
    }

    fn join(&mut self) {
        let name = self.absent.remove(0);
        self.spawn(name);
    }

    fn leave(&mut self) {
        let (name, worker) = self.pick();
        worker.stop();
        self.absent.push(name);
    }

    fn pick(&mut self) -> (&'static str, Worker) {
        self.members.remove(self.rng.usize(..self.members.len()))
    }

    fn workers(&self) -> Vec<Worker> {
        self.members.iter().map(|(_, worker)| worker.clone()).collect()
    }

    fn any_name(&mut self) -> &'static str {
        self.members[self.rng.usize(..self.members.len())].0
    }

    fn spawn(&mut self, name: &'static str) {
        self.members.push((name, self.s.worker(name).spawn()));
    }

    /// A worker that loses its coordinator may lose its session or a commit.
    fn disturb_all(&self) {
        self.members.iter().for_each(|(_, worker)| worker.disturb());
    }
}

impl Aftermath {
    fn stands_in_the_way_of(&self, fault: Fault) -> bool {
        use Fault::{DeleteCopy, KillCoordinator, KillLeader, RestartBroker, TroubleTenants};
        match self {
            // The healthy tenants are promised nothing while anything else is amiss.
            _ if fault == TroubleTenants => true,
            Self::TroubledTenants(_) => false,
            // The cluster can do without one node, and a new copy needs three.
            Self::NodeDown(_) => matches!(fault, RestartBroker | KillLeader | KillCoordinator | DeleteCopy),
            Self::Delay => fault == Fault::Delay,
            Self::Rebuild(_) => true,
        }
    }
}
