//! Workers with the scripted handler, on a thread of the test or as a process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use pawl::config::Sources;
use pawl::{Config, Handle, Status};
use rustix::process::Signal;
use tokio::runtime::Runtime;

use crate::journal::Journal;
use crate::script::Scripted;
use crate::{Ending, Event, Host, Run, Scenario, Switch, host, wait_for};

const THREADS: usize = 2;
const STATUS_INTERVAL: Duration = Duration::from_millis(40);
const EVICTED: &str = "the group has dropped this worker";

/// A worker that is about to start. See [`Scenario::worker`].
#[derive(Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) name: String,
    pub(crate) settings: BTreeMap<String, String>,
}

impl Launch<'_> {
    /// Sets a key as in a file, such as `commit.every` or `kafka.session.timeout.ms`. An empty value unsets it.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// The settings, for a worker with a handler of the test's own.
    pub fn config(&self) -> Config {
        Sources::default().with_variables(self.variables()).config().unwrap()
    }

    /// Starts it in this process.
    pub fn start(self) -> Worker {
        self.start_with(pawl::Worker::new)
    }

    /// Starts it in this process, as `build` makes it from the settings and the scripted handler.
    pub fn start_with(self, build: impl FnOnce(Config, Box<dyn pawl::Handler>) -> pawl::Worker) -> Worker {
        self.launch(|place| {
            let worker = build(self.config(), Box::new(place.handler()));
            let (log, place) = (place.file("log"), place.clone());
            Host::thread(worker, THREADS, &log, move |handle, runtime| {
                publish_status(&place, handle, runtime)
            })
        })
    }

    /// Starts it as a process, which ends with this one.
    pub fn spawn(self) -> Worker {
        self.spawn_with(Command::new)
    }

    /// Starts it as a process, under a command that is given the program's path and ends by executing it.
    pub fn spawn_with(self, command: impl FnOnce(PathBuf) -> Command) -> Worker {
        // Cargo tells a test where it is. The package's other binaries lie beside it.
        let program = std::env::var_os("CARGO_BIN_EXE_pawl-test-worker").map_or_else(
            || std::env::current_exe().unwrap().with_file_name("pawl-test-worker"),
            PathBuf::from,
        );
        self.launch(|place| {
            let mut command = command(program);
            command.arg(&place.home).arg(place.run.to_string()).envs(self.variables());
            Host::process(&mut command, &place.file("log"))
        })
    }

    fn launch(&self, begin: impl FnOnce(&Place) -> Host) -> Worker {
        let mut workers = self.scenario.workers.lock();
        let place = Place { home: self.scenario.home(&self.name), run: workers.len() };
        fs::create_dir_all(&place.home).unwrap();
        let host = begin(&place);
        let inner =
            Inner { place, host, config: self.config(), ending: None.into(), disturbed: false.into() };
        workers.push(Worker(Arc::new(inner)));
        workers[workers.len() - 1].clone()
    }

    fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let name = |key: &str| match key.strip_prefix("kafka.") {
            Some(property) => format!("PAWL_KAFKA__{}", property.replace('.', "_")),
            None => format!("PAWL_{}", key.replace('.', "__")),
        };
        let set = self.settings.iter().filter(|(_, value)| !value.is_empty());
        set.map(move |(key, value)| (name(key).to_uppercase(), value.clone()))
    }
}

/// One run of a worker. The scenario stops it at its end, if the test has not.
#[derive(Clone, Debug)]
pub struct Worker(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    place: Place,
    host: Host,
    config: Config,
    /// Set once the test has accounted for its end.
    ending: Mutex<Option<Ending>>,
    disturbed: AtomicBool,
}

impl Deref for Worker {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.0.host
    }
}

impl Worker {
    /// Its index in [`History::runs`](crate::History::runs).
    pub fn run(&self) -> usize {
        self.0.place.run
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Waits until its status meets a condition. A sample from before this call may be out of date, so it counts
    /// only if the worker has ended.
    pub fn wait_until(&self, what: &str, condition: impl Fn(&Status) -> bool) -> Status {
        let began = SystemTime::now();
        wait_for(what, || {
            let has_ended = self.exit_code().is_some();
            let sample = self.sample().filter(|(asked_at, _)| has_ended || *asked_at >= began);
            let status = sample.map(|(_, status)| status).filter(&condition);
            assert!(status.is_some() || !has_ended, "waited for {what}, but:\n{}", self.log());
            status
        })
    }

    /// Waits for a status that shows all that has happened so far.
    pub fn fresh_status(&self) -> Status {
        self.wait_until("a status", |_| true)
    }

    /// Waits until it works on exactly this many partitions.
    pub fn wait_to_own(&self, partitions: usize) -> Status {
        self.wait_until(&format!("run {} to own {partitions} partitions", self.run()), |status| {
            status.partitions.len() == partitions
                && status.partitions.iter().all(|it| it.state == pawl::status::PartitionState::Active)
        })
    }

    /// Its latest sampled status, once it has started.
    pub fn status(&self) -> Option<Status> {
        self.sample().map(|(_, status)| status)
    }

    fn sample(&self) -> Option<(SystemTime, Status)> {
        serde_json::from_slice(&fs::read(self.0.place.file("status")).ok()?).ok()
    }

    /// Sets a switch for the workers of this name alone.
    pub fn switch(&self, switch: Switch, on: bool) {
        switch.set(&self.0.place.home, on);
    }

    /// Asks it to stop, without waiting for that.
    pub fn begin_stop(&self) {
        // Before that, a process may not listen for signals yet.
        wait_for("a worker to start", || {
            (self.exit_code().is_some() || !self.is_process() || self.status().is_some()).then_some(())
        });
        self.0.host.begin_stop();
    }

    /// Stops it and waits. Unless it ends with success, that breaks [`Live`](crate::Promise::Live).
    pub fn stop(&self) {
        if self.exit_code().is_none() && !self.status().is_some_and(|status| status.stopping) {
            self.begin_stop();
        }
        self.wait_to_stop();
    }

    /// Waits for the end of a stop that has begun.
    pub fn wait_to_stop(&self) {
        let code = self.wait();
        self.account(if code == 0 { Ending::Stopped } else { self.unexpected(code) });
    }

    /// Ends a process with SIGKILL.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        let code = self.wait();
        self.account(if code == -Signal::KILL.as_raw() { Ending::Crashed } else { self.unexpected(code) });
    }

    /// Waits for it to fail, as the scenario means it to. Returns its [exit code](Host::exit_code) and last line.
    pub fn wait_to_fail(&self) -> (i32, String) {
        let code = self.wait();
        assert_ne!(code, 0, "the worker did not fail:\n{}", self.log());
        self.account(Ending::Crashed);
        (code, self.last_line())
    }

    /// Stops a process with SIGSTOP, which [disturbs](Self::disturb) it.
    pub fn freeze(&self) {
        self.disturb();
        self.signal(Signal::STOP);
    }

    /// Ends a [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Tells the checkers that the scenario costs this run its membership or a last commit.
    pub fn disturb(&self) {
        self.0.disturbed.store(true, Ordering::Relaxed);
    }

    /// Whether it has ended, and the test has not seen to that.
    pub(crate) fn has_dropped_out(&self) -> bool {
        self.exit_code().is_some_and(|code| code != 0) && self.0.ending.lock().is_none()
    }

    pub(crate) fn summary(&self) -> Run {
        let config = self.config();
        Run {
            concurrency: config.concurrency,
            ordering: config.ordering,
            max_buffered_bytes: config.max_buffered_bytes as usize,
            has_tenants: config.tenants.from.is_some(),
            disturbed: self.0.disturbed.load(Ordering::Relaxed),
            evicted: self.log().contains(EVICTED),
            ending: self.0.ending.lock().clone().expect("the worker has ended"),
        }
    }

    fn account(&self, ending: Ending) {
        self.0.ending.lock().get_or_insert(ending);
    }

    fn unexpected(&self, code: i32) -> Ending {
        Ending::Unexpected(format!("exit code {code}, {}", self.last_line()))
    }

    fn last_line(&self) -> String {
        self.log().lines().last().unwrap_or_default().to_owned()
    }
}

/// Where a run keeps its files: in its name's directory, within the scenario's.
#[derive(Clone, Debug)]
struct Place {
    home: PathBuf,
    run: usize,
}

impl Place {
    fn scenario(&self) -> &Path {
        self.home.parent().unwrap()
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.scenario().join(format!("run-{}.{extension}", self.run))
    }

    fn handler(&self) -> Scripted {
        let directories = [self.scenario().into(), self.home.clone()];
        Scripted { run: self.run, journal: Journal::open(self.scenario()), directories }
    }
}

/// The whole of `pawl-test-worker HOME RUN`, which takes its settings from the environment.
pub fn worker_main() -> ExitCode {
    let [_, home, run] = &std::env::args().collect::<Vec<_>>()[..] else { panic!("expected HOME and RUN") };
    let place = Place { home: home.into(), run: run.parse().unwrap() };
    thread::spawn(|| {
        // The test holds the other end for as long as it lives.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    pawl::telemetry::init_metrics().unwrap();
    let worker = pawl::Worker::new(Config::from_env().unwrap(), place.handler());
    let log = File::options().append(true).open(place.file("log")).unwrap();
    tracing::dispatcher::set_global_default(host::logs_to(log.try_clone().unwrap().into())).unwrap();
    let handle = worker.handle();
    host::run(worker.run(), THREADS, log, |runtime| publish_status(&place, &handle, runtime)).into()
}

fn publish_status(place: &Place, handle: &Handle, runtime: &Runtime) {
    let (journal, mut peak) = (Journal::open(place.scenario()), 0);
    loop {
        let asked_at = SystemTime::now();
        let Ok(status) = runtime.block_on(handle.status()) else { return };
        if status.buffered_bytes > peak {
            peak = status.buffered_bytes;
            journal.append(Event::Buffered { run: place.run, bytes: peak });
        }
        // A test that has failed takes the directory away.
        let _ = fs::write(place.file("new"), serde_json::to_vec(&(asked_at, status)).unwrap())
            .and_then(|()| fs::rename(place.file("new"), place.file("status")));
        thread::sleep(STATUS_INTERVAL);
    }
}
