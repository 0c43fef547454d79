//! A worker's settings: [`Config`], its sections, and the places that they are read from.

mod builder;
mod client_file;
mod connection;
mod entry;
mod field;
mod file;
mod kafka;
mod keys;
mod login;
mod registry;
mod secret;
mod sources;
mod subscription;
mod tenants;
#[cfg(test)]
mod tests;
pub(crate) mod token;
mod units;
mod validate;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::ConfigBuilder;
pub use self::connection::Connection;
pub use self::field::Field;
pub use self::kafka::KafkaSettings;
use self::login::Login;
pub use self::registry::RegistrySettings;
pub use self::secret::Secret;
pub use self::sources::{Section, Sources};
pub(crate) use self::subscription::{Subscription, is_pattern};
pub use self::tenants::{TenantLimits, Tenants};
pub(crate) use self::token::{TokenProvider, TokenSource};
pub use self::units::{parse_duration, parse_size};
pub(crate) use self::validate::{check_concurrency, check_rate_limit};
use crate::Error;

/// Everything that a worker needs to know. Only `brokers`, `group` and `topics` have no default.
///
/// ```
/// let config = pawl::Config::builder()
///     .brokers("127.0.0.1:9092")
///     .group("billing")
///     .topics(["orders"])
///     .concurrency(256)
///     .build()?;
/// assert_eq!(config.dead_letters.path, std::path::Path::new("pawl-data/billing"));
/// # Ok::<(), pawl::Error>(())
/// ```
///
/// The fields may be changed afterwards: a worker checks them again when it starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The brokers to ask first, as `host:port`, separated by commas.
    pub brokers: String,
    /// The consumer group. Workers of one group share the partitions.
    pub group: String,
    /// The topics to consume. A name that starts with `^` is a regular expression.
    pub topics: Vec<String>,
    /// Where a new group starts. Default: [`Start::Earliest`].
    pub start: Start,
    /// The most calls of the handler that run at once. Default: 64.
    pub concurrency: usize,
    /// Which records wait for each other. Default: [`Ordering::Key`].
    pub ordering: Ordering,
    /// What orders records instead of their key. [`Worker::lane_key`](crate::Worker::lane_key) takes its place.
    pub lane_from: Option<Field>,
    /// How long one call may take before it is cancelled and retried. Default: 60 s.
    pub handler_timeout: Duration,
    /// How long running calls may go on after a revocation or a stop. Default: 10 s.
    ///
    /// A longer drain repeats fewer records, but holds up the group's rebalance.
    pub drain_timeout: Duration,
    /// The most bytes of unfinished records that the worker holds. Default: 64 MiB.
    pub max_buffered_bytes: u64,
    /// The most records started in a second, to spare a downstream service. Default: no limit.
    pub rate_limit: Option<f64>,
    /// When progress is committed.
    pub commit: Commit,
    /// Retries in memory, before a record is parked. Default: 6 attempts, from 200 ms to 30 s apart.
    ///
    /// `attempts` counts the first call. A handler that asks for a delay above `max` parks the record.
    pub retry: Schedule,
    /// Replays of parked records. Default: 10 attempts, from 1 minute to 1 hour apart.
    ///
    /// With `attempts = 0` only an operator replays them.
    pub replay: Schedule,
    /// Where parked records are kept.
    pub dead_letters: DeadLetters,
    /// The circuit breaker.
    pub breaker: Breaker,
    /// Whose trouble a failure is.
    pub tenants: Tenants,
    /// A concurrency that follows the downstream's capacity.
    pub adaptive: Adaptive,
    /// Who is told of exhausted records.
    pub notify: Notify,
    /// The HTTP listener.
    pub http: Http,
    /// Properties for librdkafka, shared by every client that the worker opens.
    pub kafka: KafkaSettings,
    /// Where the schemas of the records are.
    pub registry: RegistrySettings,
    /// Set for a run over a range of time, which goes by other names.
    pub(crate) live: Option<Live>,
    /// What `tokens` was made from, unless a provider has taken its place.
    login: Login,
    tokens: Option<Arc<TokenSource>>,
}

/// The group beside which a range runs.
#[derive(Clone, Debug)]
pub(crate) struct Live {
    pub(crate) group: String,
    pub(crate) copy_topic: Option<String>,
}

impl Config {
    /// Starts from the defaults. Neither a file nor the environment is read.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder(Self::defaults())
    }

    /// Reads a TOML file, with the `PAWL_` variables of the environment on top.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Sources::file(path)?.with_env().config()
    }

    /// Reads a TOML file, and ignores the environment.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Sources::file(path)?.config()
    }

    /// Reads the `PAWL_` variables of the environment.
    pub fn from_env() -> Result<Self, Error> {
        Sources::default().with_env().config()
    }

    /// Logs in with tokens from `provider`. See [`Connection::with_token_provider`].
    #[must_use]
    pub fn with_token_provider(mut self, provider: impl TokenProvider) -> Self {
        self.tokens = Some(TokenSource::new(provider));
        self
    }

    /// How this worker reaches its cluster, for a producer or an admin client of your own.
    pub fn connection(&self) -> Connection {
        Connection {
            brokers: self.brokers.clone(),
            kafka: self.kafka.clone(),
            tokens: self.tokens.clone(),
            extensions: self.login.extensions.clone(),
        }
    }

    fn defaults() -> Self {
        Self {
            brokers: String::new(),
            group: String::new(),
            topics: Vec::new(),
            start: Start::Earliest,
            concurrency: 64,
            ordering: Ordering::Key,
            lane_from: None,
            handler_timeout: Duration::from_secs(60),
            drain_timeout: Duration::from_secs(10),
            max_buffered_bytes: 64 << 20,
            rate_limit: None,
            commit: Commit { every: 1000, interval: Duration::from_secs(1) },
            retry: Schedule {
                attempts: 6,
                initial: Duration::from_millis(200),
                max: Duration::from_secs(30),
            },
            replay: Schedule { attempts: 10, initial: Duration::from_mins(1), max: Duration::from_hours(1) },
            dead_letters: DeadLetters {
                path: PathBuf::new(),
                max_bytes: 10 << 30,
                topic: None,
                single_worker: false,
                adopt: false,
                drain_only: false,
                publish_to: None,
                publish_headers: PublishHeaders::Spring,
                publish_removes: false,
            },
            breaker: Breaker { enabled: true },
            tenants: Tenants::default(),
            adaptive: Adaptive { enabled: false },
            notify: Notify { url: None },
            http: Http { listen: None, token: None },
            kafka: KafkaSettings::default(),
            registry: RegistrySettings::default(),
            live: None,
            login: Login::default(),
            tokens: None,
        }
    }

    /// Fills in the defaults that depend on other settings, and checks the whole.
    fn finish(mut self) -> Result<Self, Error> {
        if self.dead_letters.path.as_os_str().is_empty() {
            self.dead_letters.path = Path::new("pawl-data").join(directory_name(&self.group));
        }
        self.validate()?;
        Ok(self)
    }
}

/// Where a group starts on a partition for which it has no commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record that Kafka still has.
    Earliest,
    /// At the end. That point is committed before the first call, so that a crash skips nothing more.
    Latest,
}

/// Which records must wait for each other. Records that do are said to share a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ordering {
    /// No record waits for another.
    None,
    /// Records of one key in one partition run in order. Records with no key wait for nothing.
    ///
    /// When a record is parked its key goes on, and the replay comes later, out of order. That is wrong for
    /// change-data capture: use [`StrictKey`](Self::StrictKey).
    Key,
    /// As [`Key`](Self::Key), but later records of a parked key are stored behind it, and run in order once it
    /// succeeds or is discarded. Needs [`DeadLetters::topic`] or [`DeadLetters::single_worker`].
    StrictKey,
    /// The records of a partition run one at a time. When one is parked, the partition goes on.
    Partition,
}

/// When progress is committed, besides on revocation and on shutdown.
///
/// A crash repeats what finished since the last commit; each commit costs the broker one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// After this many finished records. Default: 1,000.
    pub every: u64,
    /// After this long, if anything has finished. Default: 1 s.
    pub interval: Duration,
}

/// How often, and how far apart, a failed record is tried. The delays grow exponentially, with jitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// The most calls.
    pub attempts: u32,
    /// The first delay.
    pub initial: Duration,
    /// The longest delay.
    pub max: Duration,
}

/// Where parked records are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetters {
    /// The store's directory. Without `topic`, it needs a disk that lasts. Default: `pawl-data/<group>`.
    pub path: PathBuf,
    /// The most that the store holds. When it is full, the commit stops. Default: 10 GiB.
    pub max_bytes: u64,
    /// A compacted topic that keeps the durable copy, so that entries follow their partition. Default: none.
    pub topic: Option<String>,
    /// Your word that the group never has a second worker, which allows strict-key order without `topic`.
    pub single_worker: bool,
    /// Takes over a store that belongs to another cluster or group, which is otherwise refused.
    pub adopt: bool,
    /// Replays a retired worker's store without joining the group, and stops once it is empty.
    pub drain_only: bool,
    /// An ordinary topic to which each exhausted record is also sent, at least once. Default: none.
    pub publish_to: Option<String>,
    /// Whose headers say there where a record came from, and why it failed. Default: [`PublishHeaders::Spring`].
    pub publish_headers: PublishHeaders,
    /// Whether a record leaves the store once that topic has it, as if it were discarded.
    pub publish_removes: bool,
}

/// The headers of a record in a dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishHeaders {
    /// Those of Spring for Apache Kafka: `kafka_dlt-*`.
    Spring,
    /// Those of Kafka Connect: `__connect.errors.*`.
    Connect,
}

/// The circuit breaker, which keeps an outage from parking every record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Breaker {
    /// Default: on.
    pub enabled: bool,
}

/// Finds how many calls the downstream can take at once, up to `concurrency`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adaptive {
    /// Default: off.
    pub enabled: bool,
}

/// Who is told when a record is exhausted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Notify {
    /// A webhook. It counts as a secret, since such URLs often hold a token. Default: none.
    pub url: Option<Secret>,
}

/// The HTTP listener for probes, metrics and the page.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Http {
    /// The address to listen on. Default: no listener.
    pub listen: Option<SocketAddr>,
    /// The bearer token that callers must show. Default: none.
    pub token: Option<Secret>,
}

/// A group may be called anything, `../x` included. This gives each its own harmless name.
fn directory_name(group: &str) -> String {
    const LONGEST: usize = 200;

    let mut name = String::new();
    for (index, byte) in group.bytes().enumerate() {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' => name.push(char::from(byte)),
            b'.' if index > 0 => name.push('.'),
            _ => name += &format!("%{byte:02X}"),
        }
    }
    if name.len() > LONGEST {
        name.truncate(LONGEST);
        name += &format!("~{:016x}", xxhash_rust::xxh3::xxh3_64(group.as_bytes()));
    }
    name
}
