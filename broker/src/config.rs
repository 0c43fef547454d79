use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::policy::Policy;

/// How a [`Broker`](crate::Broker) runs. The default suits tests: memory only, on a free loopback port.
///
/// ```
/// let config = pawl_broker::Config::default().data_dir("kafka-data").auto_create_topics(true);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Config {
    pub(crate) listen: SocketAddr,
    pub(crate) advertise: Option<(String, u16)>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) auto_create_topics: bool,
    pub(crate) default_partitions: i32,
    pub(crate) min_session_timeout: Duration,
    pub(crate) cleanup_interval: Duration,
    pub(crate) max_connections: usize,
    pub(crate) max_memory_bytes: u64,
    pub(crate) offsets_retention: Duration,
    pub(crate) max_commits_per_second: Option<u32>,
    pub(crate) tells_cluster_id: bool,
    pub(crate) policy: Policy,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            data_dir: None,
            auto_create_topics: false,
            default_partitions: 1,
            min_session_timeout: Duration::from_millis(100),
            cleanup_interval: Duration::from_secs(15),
            max_connections: 1024,
            max_memory_bytes: 4 << 30,
            offsets_retention: Duration::from_secs(7 * 24 * 60 * 60),
            max_commits_per_second: None,
            tells_cluster_id: true,
            policy: Policy::default(),
        }
    }
}

impl Config {
    /// Where to listen; port 0 picks a free one. Default: `127.0.0.1:0`.
    ///
    /// The broker has no authentication: whoever reaches the address can read and delete everything.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { listen: address, ..self }
    }

    /// The address that clients are told to use, for a broker behind a proxy or a mapped port.
    /// Default: the local address of each client's connection.
    pub fn advertise(self, host: impl Into<String>, port: u16) -> Self {
        Self { advertise: Some((host.into(), port)), ..self }
    }

    /// Keeps topics, records and committed offsets in this directory, which is created if need be.
    /// Default: memory only.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// Creates a topic when a client first asks for it. Default: off, so that a mistyped name is noticed.
    pub fn auto_create_topics(self, enabled: bool) -> Self {
        Self { auto_create_topics: enabled, ..self }
    }

    /// The partitions of a topic whose creator does not choose. Default: 1.
    pub fn default_partitions(self, partitions: i32) -> Self {
        Self { default_partitions: partitions, ..self }
    }

    /// The shortest session time-out that a group member may ask for. Default: 100 ms.
    pub fn min_session_timeout(self, timeout: Duration) -> Self {
        Self { min_session_timeout: timeout, ..self }
    }

    /// The pause between runs of retention and compaction. Default: 15 seconds.
    pub fn cleanup_interval(self, interval: Duration) -> Self {
        Self { cleanup_interval: interval, ..self }
    }

    /// A connection beyond this many is closed at once. Default: 1,024.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { max_connections: connections, ..self }
    }

    /// Without a data directory, records beyond this many bytes are refused. Default: 4 GiB.
    pub fn max_memory_bytes(self, bytes: u64) -> Self {
        Self { max_memory_bytes: bytes, ..self }
    }
}

/// Ways to act like a managed service. They bind clients, and not the methods of the broker itself.
impl Config {
    /// Refuses a commit with more metadata, with `OFFSET_METADATA_TOO_LARGE`.
    /// Apache Kafka's limit of 4,096 characters holds in any case.
    pub fn max_offset_metadata_bytes(mut self, bytes: usize) -> Self {
        self.policy.max_offset_metadata_bytes = Some(bytes);
        self
    }

    /// Refuses further commits of one group to one partition within any second, with
    /// `THROTTLING_QUOTA_EXCEEDED` and the time to wait. Default: no limit.
    pub fn max_commits_per_second(self, commits: u32) -> Self {
        Self { max_commits_per_second: Some(commits), ..self }
    }

    /// Refuses to create a topic with this setting, or to alter it, with `POLICY_VIOLATION`.
    /// Call it once for each setting.
    pub fn refuse_topic_setting(mut self, name: impl Into<String>) -> Self {
        self.policy.refused_topic_settings.push(name.into());
        self
    }

    /// Refuses a larger batch on any topic, with `MESSAGE_TOO_LARGE`, and a higher `max.message.bytes`,
    /// with `POLICY_VIOLATION`. Default: each topic's own setting decides.
    pub fn max_message_bytes(mut self, bytes: u32) -> Self {
        self.policy.max_message_bytes = Some(bytes);
        self
    }

    /// Refuses batches in `gzip`, `snappy`, `lz4` or `zstd`, with `UNSUPPORTED_COMPRESSION_TYPE`.
    /// Call it once for each codec. With any other name, the broker does not start.
    pub fn refuse_codec(mut self, name: impl Into<String>) -> Self {
        self.policy.refused_codecs.push(name.into());
        self
    }

    /// How long offsets that no member needs are kept, as Apache Kafka's `offsets.retention.minutes` says.
    /// They are checked every [`cleanup_interval`](Self::cleanup_interval). Default: 7 days.
    pub fn offsets_retention(self, retention: Duration) -> Self {
        Self { offsets_retention: retention, ..self }
    }

    /// Tells clients no cluster id: it is null in `Metadata`, and empty in `DescribeCluster`.
    pub fn without_cluster_id(self) -> Self {
        Self { tells_cluster_id: false, ..self }
    }
}
