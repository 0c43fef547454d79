//! Apache Kafka on loopback, run by `scripts/kafka`. Needs Java; see `scripts/install-test-tools`.
//!
//! Every call blocks until its work is done, and panics if it cannot be done.

mod security;
mod wire;

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock};

pub use security::{Listener, Operation, PASSWORD, Resource, USER, unsecured_token};
pub use wire::{Connection, text};

use crate::Proxy;

/// The path of `scripts/kafka`.
pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/kafka");

/// A running cluster, whose nodes are numbered from 1. It creates no topic by itself.
///
/// It ends, and its files are removed, when it is dropped or when this process ends in any way.
#[derive(Debug)]
pub struct Cluster {
    /// Each listener's addresses, in the order of the nodes.
    addresses: HashMap<String, Vec<String>>,
    sandbox: Sandbox,
}

impl Cluster {
    /// One node for the whole process, started on first use. Use topic and group names of your own on it,
    /// and do not stop its node.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::one_node);
        &SHARED
    }

    /// Starts one node.
    pub fn one_node() -> Self {
        Self::start(&[])
    }

    /// Starts three nodes that keep three copies of each partition and go on without any one node.
    pub fn three_nodes() -> Self {
        Self::start(&["--nodes=3"])
    }

    /// Starts three nodes, and a proxy for each. A client that bootstraps from the proxies uses only them, and one
    /// that starts from [`bootstrap`](Self::bootstrap) never does.
    pub fn three_nodes_with_proxies() -> (Self, Vec<Arc<Proxy>>) {
        let listeners = [(); 3].map(|()| Proxy::reserve());
        let advertised = listeners.each_ref().map(|listener| listener.local_addr().unwrap().to_string());
        let cluster = Self::start(&["--nodes=3", &format!("--proxies={}", advertised.join(","))]);
        let upstreams = cluster.addresses["PROXIED"].iter().map(|address| address.parse().unwrap());
        let proxies = listeners
            .into_iter()
            .zip(upstreams)
            .map(|(listener, node)| Arc::new(Proxy::serve(listener, node)));
        let proxies = proxies.collect();
        (cluster, proxies)
    }

    /// Starts one node with every [`Listener`]. Their users may do only what they are [granted](Self::grant).
    pub fn secure() -> Self {
        Self::start(&["--secure"])
    }

    /// Starts a cluster with any options of `scripts/kafka start`, such as `--full-jit` or `--set=KEY=VALUE`.
    pub fn start(options: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        sandbox.run("start", options);
        let json = fs::read(sandbox.directory.join("cluster.json")).expect("the script writes cluster.json");
        Self { addresses: serde_json::from_slice(&json).expect("cluster.json holds lists of text"), sandbox }
    }

    /// The plaintext addresses of all nodes, joined by commas. Their user may do anything.
    pub fn bootstrap(&self) -> String {
        self.nodes().join(",")
    }

    /// The plaintext address of each node, from node 1 on.
    pub fn nodes(&self) -> &[String] {
        &self.addresses["PLAINTEXT"]
    }

    /// Where the cluster keeps its files, such as `node-1/kafka.log`.
    pub fn directory(&self) -> &Path {
        &self.sandbox.directory
    }

    /// Ends a node with SIGKILL.
    pub fn kill_node(&self, id: i32) {
        self.sandbox.run("kill-node", &[&id.to_string()]);
    }

    /// Shuts a node down cleanly, after it has handed its partitions over.
    pub fn stop_node(&self, id: i32) {
        self.sandbox.run("stop-node", &[&id.to_string()]);
    }

    /// Starts a stopped node with its data and addresses. Of three nodes, another must be running.
    pub fn start_node(&self, id: i32) {
        self.sandbox.run("start-node", &[&id.to_string()]);
    }
}

/// Runs a command to its end and returns its standard output. Panics with all its output if it fails.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot run {command:?}: {error}; scripts/install-test-tools installs what the tests need")
    });
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed with {}:\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// A directory and a process group that do not outlive this process.
///
/// The group's leader waits for the end of a pipe that only we hold, so even our SIGKILL sets it off.
#[derive(Debug)]
struct Sandbox {
    directory: PathBuf,
    leader: Child,
}

impl Sandbox {
    fn new() -> Self {
        let directory = tempfile::TempDir::with_prefix("pawl-kafka-").expect("a temporary directory").keep();
        // The last step catches a node that was still being launched.
        let clean_up = r#"read -r _; "$1" stop "$2"; rm -rf "$2"; kill -s KILL 0"#;
        let leader = Command::new("sh")
            .args(["-c", clean_up, "sh", SCRIPT])
            .arg(&directory)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh runs");
        Self { directory, leader }
    }

    fn run(&self, command: &str, arguments: &[&str]) {
        let group = self.leader.id().cast_signed();
        output_of(
            Command::new(SCRIPT).arg(command).arg(&self.directory).args(arguments).process_group(group),
        );
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.leader.wait();
    }
}
