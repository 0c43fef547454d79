use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::net::TcpSocket;

use crate::error::Result;
use crate::log::Log;
use crate::node::Node;
use crate::server::{self, Server};
use crate::settings::Settings;
use crate::{Commit, Config, Fault, FaultGuard, Member};

/// A running broker. Dropping it closes its connections, syncs its files and ends its threads.
///
/// It brings its own runtime, so it can be started, used and dropped in both sync and async code.
pub struct Broker {
    pub(crate) node: Arc<Node>,
    address: SocketAddr,
    network: Mutex<Network>,
}

enum Network {
    Up(#[expect(dead_code, reason = "it serves until it is dropped")] Server),
    /// The socket is bound but does not listen: clients are refused, and nobody else is given the port.
    Down(Option<TcpSocket>),
}

impl Broker {
    /// Starts a broker, which accepts connections by the time this returns.
    pub fn start(config: Config) -> Result<Self> {
        let socket = server::bind(config.listen)?;
        let node = Arc::new(Node::open(config)?);
        let server = Server::start(node.clone(), socket)?;
        Ok(Self { node, address: server.address(), network: Mutex::new(Network::Up(server)) })
    }

    /// The value for a client's `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        self.address.to_string()
    }

    /// The address that the broker is bound to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The cluster id that clients are told. A data directory keeps it.
    pub fn cluster_id(&self) -> String {
        self.node.store.lock().cluster_id().to_owned()
    }
}

/// Topics and their logs.
impl Broker {
    /// Creates a topic with the default settings.
    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        self.create_topic_with(name, partitions, &[])
    }

    /// Creates a topic with settings such as `("cleanup.policy", "compact")`.
    pub fn create_topic_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        let settings = Settings::new(settings.iter().copied())?;
        self.node.store.lock().create_topic(name, partitions, settings).map(drop)
    }

    /// Deletes a topic, its records, and the offsets that groups committed for it.
    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.node.change_logs(|store| store.delete_topic(name)).map(drop)
    }

    /// Grows a topic to `total` partitions.
    pub fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        self.node.store.lock().grow_topic(topic, total)
    }

    /// The offset below which records have been deleted.
    pub fn start_offset(&self, topic: &str, partition: i32) -> Result<i64> {
        self.node.store.lock().log(topic, partition).map(Log::start_offset)
    }

    /// The offset that the next record will get.
    pub fn end_offset(&self, topic: &str, partition: i32) -> Result<i64> {
        self.node.store.lock().log(topic, partition).map(Log::end_offset)
    }

    /// Deletes the records before an offset, as retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) -> Result<()> {
        self.node.change_logs(|store| store.delete_records(topic, partition, before))
    }

    /// Applies a topic's `cleanup.policy` now, and to its newest records too: compaction, retention or both.
    pub fn compact(&self, topic: &str) -> Result<()> {
        self.node.clean_now(topic)
    }
}

/// Consumer groups.
impl Broker {
    /// The group's latest commit for a partition.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<Commit> {
        self.node.store.lock().committed(group, topic, partition).cloned()
    }

    /// The group's members, oldest first.
    pub fn members(&self, group: &str) -> Vec<Member> {
        self.node.groups.lock().get(group).map(|group| group.members().collect()).unwrap_or_default()
    }

    /// Calls `observer` with every commit that is accepted from now on, in order, before the client or
    /// [`committed`](Self::committed) learns of it.
    ///
    /// The broker stands still meanwhile, so the observer must be quick and must not call the broker.
    pub fn on_commit(&self, observer: impl FnMut(&Commit) + Send + 'static) {
        self.node.store.lock().observe_commits(Box::new(observer));
    }
}

/// Faults.
impl Broker {
    /// Makes chosen requests go wrong until the guard is dropped.
    pub fn inject(&self, fault: Fault) -> FaultGuard {
        self.node.faults.inject(fault)
    }

    /// Removes a member from its group, as if its session had timed out.
    pub fn evict(&self, group: &str, member_id: &str) -> Result<()> {
        Ok(self.node.change_groups(|groups, now| groups.of_member(group)?.leave(member_id, None, now))?)
    }

    /// Discards the records from `offset` on and raises the leader epoch, as the election of a leader
    /// that had fallen behind would.
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        self.node.change_logs(|store| store.truncate(topic, partition, offset))
    }

    /// Closes every connection and refuses new ones until [`restart`](Self::restart).
    /// The other methods go on working.
    pub fn stop(&self) {
        let mut network = self.network.lock();
        if let Network::Up(_) = *network {
            *network = Network::Down(None);
            *network = Network::Down(server::bind_again(self.address).ok());
        }
    }

    /// Stops the broker if it is running, and serves again on the same port.
    ///
    /// Records, offsets and groups are kept. As in Apache Kafka, each member's session starts afresh.
    pub fn restart(&self) -> Result<()> {
        let mut network = self.network.lock();
        let reserved = match std::mem::replace(&mut *network, Network::Down(None)) {
            Network::Down(socket) => socket,
            running => {
                drop(running);
                None
            }
        };
        let socket = reserved.map_or_else(|| server::bind_again(self.address), Ok)?;
        self.node.groups.lock().resume(Instant::now());
        *network = Network::Up(Server::start(self.node.clone(), socket)?);
        Ok(())
    }

    /// Stops for good. Unlike dropping the broker, this tells whether everything reached the disk.
    pub fn shut_down(self) -> Result<()> {
        self.close()
    }

    fn close(&self) -> Result<()> {
        *self.network.lock() = Network::Down(None);
        self.node.store.lock().checkpoint()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            error.report();
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("address", &self.address).finish_non_exhaustive()
    }
}
