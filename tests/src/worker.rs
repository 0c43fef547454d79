//! Workers with the scripted handler, on a thread of the test or as a process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use pawl::config::Sources;
use pawl::{Config, Error, ErrorKind, Handle, Status};
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;
use tracing_subscriber::EnvFilter;

use crate::journal::Journal;
use crate::script::Scripted;
use crate::{Ending, Event, Run, Scenario, Switch, wait_for};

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
        self.launch(|place, log| {
            let worker = build(self.config(), Box::new(place.handler()));
            let (handle, place) = (worker.handle(), place.clone());
            let run = move || host(&place, log, worker.handle(), worker.run_until(std::future::pending()));
            Body::Thread(Some((handle, thread::spawn(run))))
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
        self.launch(|place, log| {
            let mut command = command(program);
            command.arg(&place.home).arg(place.run.to_string()).envs(self.variables());
            Body::Process(command.stdin(Stdio::piped()).stderr(log).spawn().unwrap())
        })
    }

    fn launch(&self, begin: impl FnOnce(&Place, File) -> Body) -> Worker {
        let mut workers = self.scenario.workers.lock();
        let place = Place { home: self.scenario.home(&self.name), run: workers.len() };
        fs::create_dir_all(&place.home).unwrap();
        let body = begin(&place, File::options().create(true).append(true).open(place.file("log")).unwrap());
        let life = Life { body, code: None, ending: None };
        let inner = Inner { place, config: self.config(), life: Mutex::new(life), disturbed: false.into() };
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
    config: Config,
    life: Mutex<Life>,
    disturbed: AtomicBool,
}

#[derive(Debug)]
struct Life {
    body: Body,
    code: Option<i32>,
    /// Set once the test has accounted for its end.
    ending: Option<Ending>,
}

#[derive(Debug)]
enum Body {
    /// Emptied at its end, since a handle keeps the descriptors of its runtime open.
    Thread(Option<(Handle, JoinHandle<u8>)>),
    Process(Child),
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

    /// Waits until its status, which is sampled, meets a condition.
    pub fn wait_until(&self, what: &str, condition: impl Fn(&Status) -> bool) -> Status {
        wait_for(what, || {
            let status = self.status().filter(&condition);
            assert!(
                status.is_some() || self.exit_code().is_none(),
                "waited for {what}, but:\n{}",
                self.log()
            );
            status
        })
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
        serde_json::from_slice(&fs::read(self.0.place.file("status")).ok()?).ok()
    }

    /// What it has logged. If it has failed, the last line starts with `Error: `.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.0.place.file("log")).unwrap()).into_owned()
    }

    /// Waits until it logs this text.
    pub fn wait_to_log(&self, text: &str) {
        wait_for(&format!("run {} to log {text:?}", self.run()), || self.log().contains(text).then_some(()));
    }

    /// Sets a switch for the workers of this name alone.
    pub fn switch(&self, switch: Switch, on: bool) {
        switch.set(&self.0.place.home, on);
    }

    /// The handle of a worker that runs in this process.
    pub fn handle(&self) -> Handle {
        let Body::Thread(Some((handle, _))) = &self.0.life.lock().body else { panic!("it has no handle") };
        handle.clone()
    }

    /// The id of a worker that is a process.
    pub fn pid(&self) -> Pid {
        let Body::Process(child) = &self.0.life.lock().body else { panic!("only a process has an id") };
        Pid::from_child(child)
    }

    /// Sends a signal to a process, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        if self.exit_code().is_none() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    /// Asks it to stop, by its handle or by SIGTERM, without waiting.
    pub fn begin_stop(&self) {
        if let Body::Thread(running) = &self.0.life.lock().body {
            return running.iter().for_each(|(handle, _)| handle.stop());
        }
        // Before that, the process may not listen for signals yet.
        wait_for("a worker to start", || {
            (self.status().is_some() || self.exit_code().is_some()).then_some(())
        });
        self.signal(Signal::TERM);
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

    /// Waits for it to fail, as the scenario means it to. Returns its [exit code](Self::exit_code) and last line.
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

    /// Once it has ended: 0, 1 or 2 as for `pawl`, or the negated number of the signal that killed it.
    pub fn exit_code(&self) -> Option<i32> {
        use std::os::unix::process::ExitStatusExt;

        let Life { body, code, .. } = &mut *self.0.life.lock();
        *code = code.or_else(|| match body {
            Body::Thread(running) => {
                let (_, thread) = running.take_if(|(_, thread)| thread.is_finished())?;
                Some(thread.join().unwrap().into())
            }
            Body::Process(child) => {
                let status = child.try_wait().unwrap()?;
                status.code().or(status.signal().map(|signal| -signal))
            }
        });
        *code
    }

    /// Whether it has ended, and the test has not seen to that.
    pub(crate) fn has_dropped_out(&self) -> bool {
        self.exit_code().is_some_and(|code| code != 0) && self.0.life.lock().ending.is_none()
    }

    pub(crate) fn summary(&self) -> Run {
        let config = self.config();
        Run {
            concurrency: config.concurrency,
            ordering: config.ordering,
            max_buffered_bytes: config.max_buffered_bytes as usize,
            disturbed: self.0.disturbed.load(Ordering::Relaxed),
            evicted: self.log().contains(EVICTED),
            ending: self.0.life.lock().ending.clone().expect("the worker has ended"),
        }
    }

    /// For a test that has failed.
    pub(crate) fn abandon(&self) {
        match &mut self.0.life.lock().body {
            Body::Thread(running) => running.iter().for_each(|(handle, _)| handle.stop()),
            Body::Process(child) => drop((child.kill(), child.wait())),
        }
    }

    fn wait(&self) -> i32 {
        wait_for(&format!("run {} to end", self.run()), || self.exit_code())
    }

    fn account(&self, ending: Ending) {
        self.0.life.lock().ending.get_or_insert(ending);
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
    tracing::dispatcher::set_global_default(logs_to(log.try_clone().unwrap().into())).unwrap();
    host(&place, log, worker.handle(), worker.run()).into()
}

/// Runs a worker on a runtime and with a log of its own. Returns its exit code.
fn host(place: &Place, log: File, handle: Handle, run: impl Future<Output = Result<(), Error>>) -> u8 {
    let log = Arc::new(log);
    // With only one subscriber alive, tracing switches a line off for good if a thread without one reaches it first.
    static SECOND: OnceLock<Dispatch> = OnceLock::new();
    SECOND.get_or_init(|| Dispatch::new(NoSubscriber::new()));
    let logs = logs_to(log.clone());
    let _logs = tracing::dispatcher::set_default(&logs);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .on_thread_start(move || std::mem::forget(tracing::dispatcher::set_default(&logs)))
        .build()
        .unwrap();
    let result = thread::scope(|scope| {
        // On a thread of its own, since the handler may block those of the runtime.
        scope.spawn(|| publish_status(place, &handle, &runtime));
        runtime.block_on(run)
    });
    runtime.shutdown_background();
    let Err(error) = result else { return 0 };
    writeln!(&*log, "Error: {error}").unwrap();
    if error.kind() == ErrorKind::Config { 2 } else { 1 }
}

fn logs_to(file: Arc<File>) -> Dispatch {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,pawl=debug".into());
    Dispatch::new(
        tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(file).finish(),
    )
}

fn publish_status(place: &Place, handle: &Handle, runtime: &Runtime) {
    let (journal, mut peak) = (Journal::open(place.scenario()), 0);
    while let Ok(status) = runtime.block_on(handle.status()) {
        if status.buffered_bytes > peak {
            peak = status.buffered_bytes;
            journal.append(Event::Buffered { run: place.run, bytes: peak });
        }
        // A test that has failed takes the directory away.
        let _ = fs::write(place.file("new"), serde_json::to_vec(&status).unwrap())
            .and_then(|()| fs::rename(place.file("new"), place.file("status")));
        thread::sleep(STATUS_INTERVAL);
    }
}
