//! The broker that a scenario runs on.

use std::sync::Arc;

use pawl_broker::{Broker, Config};
use rdkafka::ClientConfig;

use crate::Proxy;
use crate::apache::Cluster;

/// Either broker.
#[derive(Clone, Debug)]
pub enum Kafka {
    /// An embedded broker, with its fault hooks.
    Embedded(Arc<Broker>),
    /// An embedded broker that clients reach only through a proxy.
    Proxied(Arc<Broker>, Arc<Proxy>),
    /// The node of Apache Kafka that all tests of this process share.
    Apache,
    /// A cluster of Apache Kafka that the test may harm.
    Cluster(Arc<Cluster>),
}

impl Kafka {
    /// Starts an embedded broker.
    pub fn embedded() -> Self {
        Self::embedded_with(Config::default())
    }

    /// Starts an embedded broker with these settings.
    pub fn embedded_with(config: Config) -> Self {
        Self::Embedded(Arc::new(Broker::start(config).unwrap()))
    }

    /// Starts an embedded broker that advertises a proxy's address, so that every client goes through it.
    pub fn proxied() -> (Self, Arc<Proxy>) {
        let listener = Proxy::reserve();
        let address = listener.local_addr().unwrap();
        let config = Config::default().advertise(address.ip().to_string(), address.port());
        let broker = Arc::new(Broker::start(config).unwrap());
        let proxy = Arc::new(Proxy::serve(listener, broker.address()));
        (Self::Proxied(broker, proxy.clone()), proxy)
    }

    /// The embedded broker, if this is one.
    pub fn broker(&self) -> Option<&Arc<Broker>> {
        match self {
            Self::Embedded(broker) | Self::Proxied(broker, _) => Some(broker),
            Self::Apache | Self::Cluster(_) => None,
        }
    }

    /// The plaintext addresses.
    pub fn bootstrap(&self) -> String {
        match self {
            Self::Embedded(broker) => broker.bootstrap(),
            Self::Proxied(_, proxy) => proxy.address().to_string(),
            Self::Apache => Cluster::shared().bootstrap(),
            Self::Cluster(cluster) => cluster.bootstrap(),
        }
    }

    /// The settings for a client of the test's own.
    pub fn client(&self) -> ClientConfig {
        let mut client = ClientConfig::new();
        client.set("bootstrap.servers", self.bootstrap()).set("reconnect.backoff.max.ms", "500");
        client
    }
}
