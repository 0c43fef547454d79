//! What goes wrong in a chaos run, and how often.

use std::{fmt, iter};

use fastrand::Rng;

/// One thing that goes wrong, or that an operator does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A worker gets SIGKILL, and starts again.
    Kill,
    /// The same, and it starts with an empty disk.
    KillAndDelete,
    /// A worker gets SIGSTOP for longer than its session.
    Freeze,
    /// One more worker starts.
    Join,
    /// A worker gets SIGTERM.
    Leave,
    /// A node shuts down cleanly, and starts again.
    RestartBroker,
    /// The leader of a partition gets SIGKILL.
    KillLeader,
    /// The group's coordinator gets SIGKILL.
    KillCoordinator,
    /// Round trips take up to 50 ms, until the next fault is over.
    Delay,
    /// Every connection to a node is reset.
    Reset,
    /// Every connection to a node is closed, and for a while so is every new one.
    Drop,
    /// Every open connection goes silent for ever. New ones work.
    Silence,
    /// An operator pauses a worker, and resumes it.
    Pause,
    /// An operator slows a worker down, and undoes that.
    Tune,
    /// An operator parks a record that holds a commit back.
    Park,
    /// Somebody deletes the topic copy.
    DeleteCopy,
    /// One tenant hangs, one asks for quiet and one floods, until the next fault is over.
    TroubleTenants,
}

/// Each kind, and its number in a round. Those that take ten seconds or more are rare.
const ROUND: [(Fault, usize); 17] = [
    (Fault::Kill, 5),
    (Fault::KillAndDelete, 4),
    (Fault::Freeze, 4),
    (Fault::Join, 5),
    (Fault::Leave, 5),
    (Fault::RestartBroker, 1),
    (Fault::KillLeader, 1),
    (Fault::KillCoordinator, 1),
    (Fault::Delay, 4),
    (Fault::Reset, 4),
    (Fault::Drop, 2),
    (Fault::Silence, 1),
    (Fault::Pause, 3),
    (Fault::Tune, 3),
    (Fault::Park, 4),
    (Fault::DeleteCopy, 1),
    (Fault::TroubleTenants, 3),
];

impl Fault {
    /// How many kinds there are. A run with tenants, and of one more fault than that, meets them all.
    pub const KINDS: usize = ROUND.len();

    /// One of each kind, and then whole rounds, each shuffled.
    pub(super) fn plan(
        rng: &mut Rng,
        count: usize,
        has_nodes: bool,
        has_copy: bool,
        has_tenants: bool,
    ) -> Vec<Self> {
        let one_of_each = ROUND.map(|(fault, _)| fault).to_vec();
        let round = ROUND.into_iter().flat_map(|(fault, number)| iter::repeat_n(fault, number)).collect();
        let shuffled = iter::once(one_of_each).chain(iter::repeat(round)).flat_map(|mut faults| {
            rng.shuffle(&mut faults);
            faults
        });
        let possible = shuffled.flat_map(|fault| match fault {
            Self::KillLeader | Self::KillCoordinator if !has_nodes => vec![Self::RestartBroker],
            Self::KillAndDelete | Self::DeleteCopy if !has_copy => vec![Self::Kill],
            Self::TroubleTenants if !has_tenants => vec![],
            // Only the loss of a disk shows whether the new copy has all that the old one had.
            Self::DeleteCopy => vec![Self::DeleteCopy, Self::KillAndDelete],
            fault => vec![fault],
        });
        possible.take(count).collect()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kill => "worker killed",
            Self::KillAndDelete => "worker killed, directory deleted",
            Self::Freeze => "worker frozen past its session",
            Self::Join => "member joined",
            Self::Leave => "member left",
            Self::RestartBroker => "broker restarted",
            Self::KillLeader => "leader killed",
            Self::KillCoordinator => "coordinator killed",
            Self::Delay => "network delayed",
            Self::Reset => "connections reset",
            Self::Drop => "connections dropped",
            Self::Silence => "connections silenced",
            Self::Pause => "worker paused and resumed",
            Self::Tune => "worker tuned",
            Self::Park => "record parked by an operator",
            Self::DeleteCopy => "topic copy deleted",
            Self::TroubleTenants => "tenants in trouble",
        })
    }
}
