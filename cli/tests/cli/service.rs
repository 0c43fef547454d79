//! A user's service, in this process, for the operator's commands to act on.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pawl::config::ConfigBuilder;
use pawl::{Config, Failure, Handle, Handler, Record, Status, Worker};
use pawl_tests::{Host, wait_for};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::{Kafka, Outcome, command, words};

pub const TOKEN: &str = "open-sesame";

/// A worker's settings, its store and its handler's memory, which outlast its runs.
pub struct Service {
    pub config: Config,
    pub till: Arc<Till>,
    host: Option<Host>,
    /// For the test's own calls to the worker.
    runtime: Runtime,
    directory: TempDir,
}

/// Does what each value's first word says: `bad` fails for good with the value as its error, `flaky` fails for
/// now, `hang` waits, `block` blocks its thread and `stall` the worker's loop, each until it is mended.
/// Anything else succeeds.
#[derive(Default)]
pub struct Till {
    pub mended: AtomicBool,
    /// Keeps every replay waiting.
    pub slow_replays: AtomicBool,
    started: Mutex<Vec<Record>>,
    succeeded: Mutex<Vec<Record>>,
}

struct Teller(Arc<Till>);

#[pawl::async_trait]
impl Handler for Teller {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        let (till, value) = (&self.0, text(record));
        let is = |word| value.starts_with(word) && !till.mended.load(Ordering::SeqCst);
        till.started.lock().unwrap().push(record.clone());
        while is("hang") || record.is_replay() && till.slow_replays.load(Ordering::SeqCst) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        till.block_while(record, "block");
        if is("bad") {
            return Err(Failure::permanent(value));
        } else if is("flaky") {
            return Err(Failure::retry(value));
        }
        till.succeeded.lock().unwrap().push(record.clone());
        Ok(())
    }
}

impl Till {
    pub fn mend(&self) {
        self.mended.store(true, Ordering::SeqCst);
    }

    pub fn started(&self) -> Vec<Record> {
        self.started.lock().unwrap().clone()
    }

    /// The values that have succeeded, in order.
    pub fn succeeded(&self) -> Vec<String> {
        self.succeeded.lock().unwrap().iter().map(text).collect()
    }

    fn block_while(&self, record: &Record, word: &str) {
        while text(record).starts_with(word) && !self.mended.load(Ordering::SeqCst) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Service {
    pub fn new(kafka: &Kafka, settings: impl FnOnce(ConfigBuilder) -> ConfigBuilder) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = Config::builder()
            .brokers(kafka.broker.bootstrap())
            .group("billing")
            .topics(["orders"])
            .commit_interval(Duration::from_millis(20))
            .drain_timeout(Duration::from_millis(100))
            .kafka("heartbeat.interval.ms", "100")
            .dead_letters_path(directory.path().join("store"))
            .http_listen((Ipv4Addr::LOCALHOST, 0).into())
            .http_token(TOKEN);
        std::fs::write(directory.path().join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self {
            config: settings(config).build().unwrap(),
            till: Arc::default(),
            host: None,
            runtime,
            directory,
        }
    }

    /// Returns once the worker has joined its group.
    pub fn start(kafka: &Kafka, settings: impl FnOnce(ConfigBuilder) -> ConfigBuilder) -> Self {
        let mut service = Self::new(kafka, settings);
        service.launch();
        service.wait_until("the worker to join", |status| status.counts.rebalances > 0);
        service
    }

    pub fn launch(&mut self) {
        let till = self.till.clone();
        let worker = Worker::new(self.config.clone(), Teller(self.till.clone())).lane_key(move |record| {
            till.block_while(record, "stall");
            record.key().map(<[u8]>::to_vec)
        });
        // With one thread, a call that blocks it blocks the whole runtime.
        self.host = Some(Host::thread(worker, 1, &self.path("worker.log"), |_, _| {}));
    }

    pub fn stop(&mut self) {
        self.host.take().unwrap().stop();
    }

    pub fn handle(&self) -> Handle {
        self.host.as_ref().unwrap().handle()
    }

    pub fn url(&self) -> String {
        format!("http://{}", wait_for("the listener", || self.handle().http_address()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn status(&self) -> Status {
        self.runtime.block_on(self.handle().status()).unwrap()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Status) -> bool) {
        wait_for(what, || holds(&self.status()).then_some(()));
    }

    #[track_caller]
    pub fn wait_for_entries(&self, count: u64) {
        self.wait_until(&format!("{count} dead letters"), |status| status.dead_letters.total() == count);
    }

    /// The binary, with `--store` added to the words of `line`.
    pub fn command(&self, line: &str) -> std::process::Command {
        let mut command = command(&words(line));
        command.arg("--store").arg(&self.config.dead_letters.path);
        command
    }

    pub fn pawl(&self, line: &str) -> Outcome {
        self.pipe("", line)
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line), input.as_ref())
    }

    /// The id of the one dead letter at an offset.
    pub fn id(&self, offset: i64) -> String {
        let entries = self.pawl("dlq list --json").json();
        entries.iter().find(|entry| entry["offset"] == offset).unwrap()["id"].as_str().unwrap().into()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.till.mend();
        if let Some(host) = self.host.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("{}", host.log());
        }
    }
}

pub fn strict(config: ConfigBuilder) -> ConfigBuilder {
    config.ordering(pawl::config::Ordering::StrictKey).single_worker(true)
}

/// Produces each line, `key=value`, as a record.
pub fn produce(kafka: &Kafka, lines: impl AsRef<[u8]>) {
    kafka.pipe(lines, "produce orders --key-separator =").ok();
}

/// One field of each object.
pub fn column(objects: &[Value], field: &str) -> Value {
    objects.iter().map(|object| object[field].clone()).collect()
}

fn text(record: &Record) -> String {
    String::from_utf8_lossy(record.value().unwrap_or(b"(tombstone)")).into()
}
