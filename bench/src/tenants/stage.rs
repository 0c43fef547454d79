//! An embedded broker in a process of its own, with one topic.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pawl::admin::{Admin, NewTopic};
use pawl::config::ConfigBuilder;
use pawl::{Config, Connection, Error, Handle, Message, Producer, Status, Worker};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::process::{self, BrokerProcess};

pub const TOPIC: &str = "events";
const PARTITIONS: u32 = 6;
const PATIENCE: Duration = Duration::from_mins(15);

pub struct Stage {
    pub producer: Producer,
    broker: BrokerProcess,
    groups: AtomicUsize,
    directory: TempDir,
}

/// A worker in this process.
pub struct Running {
    handle: Handle,
    task: JoinHandle<Result<(), Error>>,
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let pawl = process::pawl_beside_this_program()?;
        // Beside the build, since /tmp may be memory, where an fsync costs nothing.
        let directory = TempDir::with_prefix_in("bench-tenants-", pawl.with_file_name(""))?;
        let broker = BrokerProcess::start(&pawl, Some(&directory.path().join("broker")), 1)?;
        let connection = Connection::new(&broker.address);
        Admin::connect(&connection).await?.create_topic(&NewTopic::new(TOPIC, PARTITIONS)).await?;
        Ok(Self { producer: Producer::new(&connection)?, broker, groups: AtomicUsize::new(0), directory })
    }

    /// The defaults, for a new group.
    pub fn config(&self) -> ConfigBuilder {
        let group = format!("group-{}", self.groups.fetch_add(1, Ordering::Relaxed));
        let store = self.directory.path().join(&group);
        Config::builder().brokers(&self.broker.address).group(group).topics([TOPIC]).dead_letters_path(store)
    }

    /// Returns once Kafka has them all.
    pub async fn send(&self, messages: impl Iterator<Item = Message>) -> Result<()> {
        let mut messages = messages.peekable();
        while messages.peek().is_some() {
            let mut deliveries = Vec::new();
            for message in messages.by_ref().take(10_000) {
                deliveries.push(self.producer.enqueue(message).await?);
            }
            for delivery in deliveries {
                delivery.await?;
            }
        }
        Ok(())
    }
}

impl Running {
    /// Returns once it reads its partitions.
    pub async fn start(worker: Worker) -> Result<Self> {
        let running =
            Self { handle: worker.handle(), task: tokio::spawn(worker.run_until(std::future::pending())) };
        let is_active = |it: &pawl::status::PartitionStatus| it.state == pawl::status::PartitionState::Active;
        running
            .wait_for(|status| !status.partitions.is_empty() && status.partitions.iter().all(is_active))
            .await?;
        Ok(running)
    }

    pub async fn wait_for(&self, condition: impl Fn(&Status) -> bool) -> Result<Status> {
        let start = Instant::now();
        loop {
            let status = self.handle.status().await?;
            if condition(&status) {
                return Ok(status);
            }
            ensure!(start.elapsed() < PATIENCE, "the worker has stalled: {status:?}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn client(&self) -> pawl::ops::Client {
        pawl::ops::Client::new(self.handle.clone())
    }

    pub async fn status(&self) -> Result<Status> {
        self.wait_for(|_| true).await
    }

    pub async fn stop(self) -> Result<()> {
        self.handle.stop();
        Ok(self.task.await??)
    }
}
