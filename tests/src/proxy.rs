//! A TCP proxy on loopback that stands for a slow or broken network.

mod link;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use self::link::Condition;

/// Passes each connection on to one address, until it is told to do otherwise or is dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    network: Arc<Mutex<Network>>,
    /// `None` only while the proxy is being dropped.
    runtime: Option<Runtime>,
}

#[derive(Debug, Default)]
struct Network {
    round_trip: Duration,
    refusing: bool,
    swallowing: bool,
    accepted: usize,
    links: Vec<watch::Sender<Condition>>,
}

impl Proxy {
    /// Starts a proxy on a free port.
    pub fn start(upstream: SocketAddr) -> Self {
        Self::serve(Self::reserve(), upstream)
    }

    /// Takes a port for a proxy whose upstream must know that port before it starts.
    pub(crate) fn reserve() -> TcpListener {
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port")
    }

    /// Starts a proxy on a port that the caller holds.
    pub fn serve(listener: TcpListener, upstream: SocketAddr) -> Self {
        let address = listener.local_addr().unwrap();
        listener.set_nonblocking(true).unwrap();
        let network = Arc::new(Mutex::new(Network::default()));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("proxy")
            .enable_all()
            .build()
            .expect("a runtime");
        runtime.spawn(accept(listener, upstream, network.clone()));
        Self { address, network, runtime: Some(runtime) }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Holds every byte back for half of this, in each direction. Zero ends the delay.
    pub fn delay(&self, round_trip: Duration) {
        self.network.lock().round_trip = round_trip;
    }

    /// Ends every open connection with a TCP reset, at both ends.
    pub fn reset(&self) {
        self.network.lock().worsen_links(Condition::Reset);
    }

    /// Closes every open connection, and while this is on, every new one.
    pub fn refuse(&self, on: bool) {
        let mut network = self.network.lock();
        network.refusing = on;
        if on {
            network.worsen_links(Condition::Closed);
        }
    }

    /// Makes every open connection swallow bytes for ever, and never close. New connections work.
    pub fn silence(&self) {
        self.network.lock().worsen_links(Condition::Silent);
    }

    /// [Silences](Self::silence) every open connection, and while this is on, every new one.
    pub fn blackhole(&self, on: bool) {
        let mut network = self.network.lock();
        network.swallowing = on;
        if on {
            network.worsen_links(Condition::Silent);
        }
    }

    /// How many connections have been accepted so far, those that were refused included.
    pub fn connections(&self) -> usize {
        self.network.lock().accepted
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Unlike dropping the runtime, this is allowed inside another one.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Network {
    fn add_link(&mut self) -> watch::Receiver<Condition> {
        let condition = match (self.refusing, self.swallowing) {
            (true, _) => Condition::Closed,
            (false, true) => Condition::Silent,
            (false, false) => Condition::Working,
        };
        let (sender, receiver) = watch::channel(condition);
        self.accepted += 1;
        self.links.retain(|link| !link.is_closed());
        self.links.push(sender);
        receiver
    }

    fn worsen_links(&self, to: Condition) {
        for link in &self.links {
            link.send_modify(|condition| *condition = to.max(*condition));
        }
    }
}

async fn accept(listener: TcpListener, upstream: SocketAddr, network: Arc<Mutex<Network>>) {
    let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
    loop {
        let (client, _) = listener.accept().await.expect("the proxy accepts a connection");
        let condition = network.lock().add_link();
        let network = network.clone();
        tokio::spawn(link::carry(client, upstream, condition, move || network.lock().round_trip / 2));
    }
}
