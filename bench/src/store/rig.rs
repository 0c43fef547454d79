//! An embedded broker that holds the records, and workers to measure on it.

use std::cell::Cell;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pawl::Status;
use pawl::ops::Client;
use pawl_tests::Proxy;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::worker::Setup;
use crate::compare::data::{Content, Data};
use crate::process::{self, BrokerProcess, Owned};

pub const DATA: Data = Data { value_bytes: 1024, content: Content::Unique, ..Data::USUAL };
const TOPIC: &str = "bench";
const PATIENCE: Duration = Duration::from_mins(15);

pub struct Rig {
    pub pawl: PathBuf,
    pub data: Data,
    /// Every client goes through it, if there is one.
    proxy: Option<Proxy>,
    broker: BrokerProcess,
    groups: Cell<usize>,
    runtime: Runtime,
    directory: TempDir,
}

/// A worker that runs.
pub struct Running<'a> {
    rig: &'a Rig,
    store: PathBuf,
    process: Owned,
}

impl Rig {
    /// With a round trip, the broker is that far away once the records have been produced.
    pub fn start(data: Data, round_trip: Duration) -> Result<Self> {
        ensure!(data.records > 0, "there must be a record");
        let pawl = process::pawl_beside_this_program()?;
        // Beside the build, since /tmp may be memory, where an fsync costs nothing.
        let directory = TempDir::with_prefix_in("bench-store-", pawl.with_file_name(""))?;
        let port = (!round_trip.is_zero()).then(|| TcpListener::bind("127.0.0.1:0")).transpose()?;
        let advertised = port.as_ref().map(TcpListener::local_addr).transpose()?;
        let logs = directory.path().join("broker");
        let broker = BrokerProcess::advertising(advertised, &pawl, Some(&logs), data.partitions as i32)?;
        let upstream = broker.address.parse()?;
        let proxy = port.map(|port| Proxy::serve(port, upstream));
        let rig =
            Self { pawl, data, proxy, broker, groups: Cell::new(0), runtime: Runtime::new()?, directory };
        data.produce(&rig.brokers(), TOPIC)?;
        // Otherwise the first worker would share the disk with the write-back.
        rustix::fs::sync();
        if let Some(proxy) = &rig.proxy {
            proxy.delay(round_trip);
        }
        Ok(rig)
    }

    /// For a worker of a new group, on a new store, that fails every record.
    pub fn setup(&self) -> Setup {
        self.groups.set(self.groups.get() + 1);
        let group = format!("group-{}", self.groups.get());
        Setup {
            brokers: self.brokers(),
            topic: TOPIC.into(),
            store: self.directory.path().join(&group),
            group,
            is_strict: false,
            has_copy: false,
            fails_below: i64::MAX,
            call: Duration::ZERO,
        }
    }

    pub fn run(&self, setup: &Setup) -> Result<Running<'_>> {
        let process = own_command("worker")?.arg(serde_json::to_string(setup)?).spawn()?;
        Ok(Running { rig: self, store: setup.store.clone(), process: Owned(process) })
    }

    fn brokers(&self) -> String {
        self.proxy.as_ref().map_or_else(|| self.broker.address.clone(), |proxy| proxy.address().to_string())
    }
}

impl Running<'_> {
    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    pub fn ask<T>(&self, request: impl AsyncFnOnce(Client) -> Result<T, pawl::Error>) -> Result<T> {
        Ok(self.rig.runtime.block_on(async { request(Client::connect(&self.store).await?).await })?)
    }

    pub fn wait_for(&self, mut condition: impl FnMut(&Status) -> bool) -> Result<()> {
        let start = Instant::now();
        let status = || self.ask(async |client| client.status().await);
        while !status().is_ok_and(|status| condition(&status)) {
            ensure!(start.elapsed() < PATIENCE, "the worker has stalled or failed: {:?}", status());
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Until every record is in the store, and the worker knows that this is durable.
    pub fn wait_until_filled(&self) -> Result<()> {
        self.wait_for(|status| self.is_filled(status))
    }

    pub fn is_filled(&self, status: &Status) -> bool {
        status.dead_letters.total() == self.rig.data.records as u64 && status.buffered_records == 0
    }

    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process.0), Signal::TERM)?;
        ensure!(self.process.0.wait()?.success(), "the worker failed");
        Ok(())
    }
}

/// One of this program's hidden subcommands of `store`.
pub fn own_command(name: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["store", name]);
    Ok(command)
}

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

#[derive(Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub cpu: Duration,
}

impl Cost {
    pub fn of(process: u32, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let cpu = process::cpu_time(process)?;
        Ok(Self { seconds: seconds(work)?, cpu: process::cpu_time(process)? - cpu })
    }
}
