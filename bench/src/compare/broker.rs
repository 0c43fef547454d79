//! The broker of a comparison, the ways to reach it, and its topics.

use std::collections::HashMap;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use pawl::admin::{Admin, NewTopic};
use pawl_tests::Proxy;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tempfile::TempDir;

use super::data::Data;
use crate::process::{self, BrokerProcess, output_of, script};

/// The tests' settings would have it walk thousands of partitions twice a second. These are Kafka's defaults.
const QUIET: [&str; 2] =
    ["--set=log.retention.check.interval.ms=300000", "--set=log.cleaner.backoff.ms=15000"];
/// Enough for the JVM's optimising compiler to take up each method.
const WARM_UP_COMMITS: i64 = 40_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kafka {
    Apache,
    /// Parallel Consumer is not run on this one.
    Embedded,
}

pub struct Broker {
    kafka: Kafka,
    pub address: String,
    pub process: u32,
    /// A client that connects here is told to go on through the proxy.
    pub behind_proxy: String,
    proxy_port: TcpListener,
    /// The process, and whether it sends its clients to the proxy.
    embedded: Option<(BrokerProcess, bool)>,
    directory: PathBuf,
    /// `None` if the broker and its topics are kept.
    scratch: Option<TempDir>,
}

impl Broker {
    /// Starts a broker, or takes up the one that is kept.
    pub fn start(kafka: Kafka, keep: Option<&Path>) -> Result<Self> {
        let (directory, scratch) = match keep {
            Some(keep) => (keep.join(format!("{kafka:?}").to_lowercase()), None),
            None => tempfile::tempdir().map(|scratch| (scratch.path().into(), Some(scratch)))?,
        };
        fs::create_dir_all(directory.join("filled"))?;
        let mut broker = Self {
            kafka,
            address: String::new(),
            process: 0,
            behind_proxy: String::new(),
            proxy_port: bind_as_before(&directory.join("proxy"))?,
            embedded: None,
            directory,
            scratch,
        };
        match kafka {
            Kafka::Apache => broker.start_apache()?,
            Kafka::Embedded => broker.expect_clients(false)?,
        }
        Ok(broker)
    }

    /// Apache Kafka has a listener for each way. The embedded broker has one, and restarts to change it.
    pub fn expect_clients(&mut self, proxied: bool) -> Result<()> {
        if self.kafka == Kafka::Apache || self.embedded.as_ref().is_some_and(|&(_, now)| now == proxied) {
            return Ok(());
        }
        // The old process must let go of the directory first.
        self.embedded = None;
        let proxy = proxied.then_some(self.proxy_port.local_addr()?);
        let pawl = process::pawl_beside_this_program()?;
        let broker = BrokerProcess::advertising(proxy, &pawl, Some(&self.directory.join("kafka")), 1)?;
        self.address = broker.address.clone();
        self.behind_proxy = broker.address.clone();
        self.process = broker.id();
        self.embedded = Some((broker, proxied));
        Ok(())
    }

    /// A proxy at the address that the broker advertises.
    pub fn proxy_to(&self, upstream: SocketAddr) -> Result<Proxy> {
        Ok(Proxy::serve(self.proxy_port.try_clone()?, upstream))
    }

    /// The topic that holds this data. Live data gets a new, empty one each time.
    pub fn topic(&mut self, data: Data) -> Result<String> {
        let name = if data.live.is_some() { unique("live") } else { data.name() };
        let filled = self.directory.join("filled").join(&name);
        if filled.exists() {
            return Ok(name);
        }
        self.expect_clients(false)?;
        tokio::runtime::Runtime::new()?.block_on(async {
            let admin = Admin::connect(&pawl::Connection::new(&self.address)).await?;
            // An invocation that was interrupted may have left it half full.
            if admin.list_topics().await?.iter().any(|topic| topic.name == name) {
                admin.delete_topic(&name).await?;
            }
            admin.create_topic(&NewTopic::new(&name, data.partitions).config("retention.ms", "-1")).await
        })?;
        if data.live.is_none() {
            eprintln!("Filling {name}");
            data.produce(&self.address, &name)?;
            // Otherwise the first contender would share the machine with the write-back.
            rustix::fs::sync();
            fs::write(filled, "")?;
        }
        Ok(name)
    }

    fn start_apache(&mut self) -> Result<()> {
        let cluster = self.directory.join("kafka");
        let (mut command, is_kept) = (script("scripts/kafka"), cluster.exists());
        if is_kept {
            // This leaves a running node alone.
            command.arg("start-node").arg(&cluster).arg("1");
        } else {
            let proxies = format!("--proxies={}", self.proxy_port.local_addr()?);
            command.arg("start").arg(&cluster).args(["--full-jit", &proxies]).args(QUIET);
        }
        output_of(&mut command)?;
        let listeners: HashMap<String, Vec<String>> =
            serde_json::from_slice(&fs::read(cluster.join("cluster.json"))?)?;
        self.address = listeners["PLAINTEXT"].concat();
        self.behind_proxy = listeners["PROXIED"].concat();
        self.process = fs::read_to_string(cluster.join("node-1/pid"))?.parse()?;
        if is_kept { Ok(()) } else { self.warm_up_commits() }
    }

    /// A broker in production has long compiled its code. The contenders share the warming of its fetches, but only Pawl
    /// commits much.
    fn warm_up_commits(&mut self) -> Result<()> {
        let topic = self.topic(Data { records: 1000, ..Data::USUAL })?;
        let mut settings = ClientConfig::new();
        let consumer: BaseConsumer =
            settings.set("bootstrap.servers", &self.address).set("group.id", "warm-up").create()?;
        for offset in 0..WARM_UP_COMMITS {
            let mut offsets = TopicPartitionList::new();
            for partition in 0..Data::USUAL.partitions as i32 {
                offsets.add_partition_offset(&topic, partition, Offset::Offset(offset))?;
            }
            consumer.commit(&offsets, CommitMode::Sync)?;
        }
        Ok(())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let cluster = self.directory.join("kafka");
        match (self.kafka, &self.scratch) {
            (Kafka::Embedded, _) => {}
            (Kafka::Apache, None) => eprintln!("Kafka runs until: scripts/kafka stop {}", cluster.display()),
            (Kafka::Apache, Some(_)) => drop(script("scripts/kafka").arg("stop").arg(cluster).status()),
        }
    }
}

/// A name that no invocation has used on a kept broker.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros())
}

/// A kept broker goes on advertising the address that the proxy had at first, which this file remembers.
fn bind_as_before(file: &Path) -> Result<TcpListener> {
    let address = fs::read_to_string(file).unwrap_or_else(|_| "127.0.0.1:0".into());
    let listener = TcpListener::bind(&address)
        .with_context(|| format!("cannot listen on {address}; does another comparison use this broker?"))?;
    fs::write(file, listener.local_addr()?.to_string())?;
    Ok(listener)
}
