//! Runs a worker for a test, on a thread or as a process, with a log of its own.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use pawl::{Error, ErrorKind, Handle};
use pawl_waiting::wait_for;
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;
use tracing_subscriber::EnvFilter;

/// One run of a worker. Dropping it kills a process, and asks a thread to stop.
#[derive(Debug)]
pub struct Host {
    log: PathBuf,
    body: Mutex<Body>,
}

#[derive(Debug)]
enum Body {
    Thread(Handle, JoinHandle<u8>),
    Process(Child),
    /// It keeps no handle, which would keep the descriptors of its runtime open.
    Ended(i32),
}

impl Host {
    /// Runs a worker on a runtime of so many threads, and `beside` on one more, which the handler cannot block.
    pub fn thread(
        worker: pawl::Worker,
        threads: usize,
        log: &Path,
        beside: impl FnOnce(&Handle, &Runtime) + Send + 'static,
    ) -> Self {
        let (file, handle) = (new_log(log), worker.handle());
        let thread = thread::spawn(move || {
            let handle = worker.handle();
            run(worker.run_until(std::future::pending()), threads, file, |runtime| beside(&handle, runtime))
        });
        Self { log: log.into(), body: Mutex::new(Body::Thread(handle, thread)) }
    }

    /// Starts a process. Its standard input stays open for as long as the test lives.
    pub fn process(command: &mut Command, log: &Path) -> Self {
        let child = command.stdin(Stdio::piped()).stderr(new_log(log)).spawn().unwrap();
        Self { log: log.into(), body: Mutex::new(Body::Process(child)) }
    }

    /// What it has logged. If it has failed, the last line starts with `Error: `.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Waits until it logs this text.
    #[track_caller]
    pub fn wait_to_log(&self, text: &str) {
        wait_for(&format!("{text:?} in {}", self.log.display()), || self.log().contains(text).then_some(()));
    }

    /// The handle of a worker that runs on a thread.
    pub fn handle(&self) -> Handle {
        let Body::Thread(handle, _) = &*self.body.lock() else { panic!("it has no handle") };
        handle.clone()
    }

    /// The id of a process that runs.
    pub fn pid(&self) -> Pid {
        let Body::Process(child) = &*self.body.lock() else { panic!("only a process that runs has an id") };
        Pid::from_child(child)
    }

    /// Sends a signal to a process, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        match &*self.body.lock() {
            Body::Thread(..) => panic!("only a process takes signals"),
            Body::Process(child) => kill_process(Pid::from_child(child), signal).unwrap(),
            Body::Ended(_) => {}
        }
    }

    /// Whether it runs as a process.
    pub(crate) fn is_process(&self) -> bool {
        matches!(*self.body.lock(), Body::Process(_))
    }

    /// Asks it to stop, by its handle or by SIGTERM, without waiting.
    pub fn begin_stop(&self) {
        if let Body::Thread(handle, _) = &*self.body.lock() {
            return handle.stop();
        }
        self.signal(Signal::TERM);
    }

    /// Stops it, which must end with success. Returns its log.
    #[track_caller]
    pub fn stop(self) -> String {
        self.begin_stop();
        assert_eq!(self.wait(), 0, "{}", self.log());
        self.log()
    }

    /// Waits for its [exit code](Self::exit_code).
    #[track_caller]
    pub fn wait(&self) -> i32 {
        wait_for(&format!("the end of the worker of {}", self.log.display()), || self.exit_code())
    }

    /// Once it has ended: 0, 1 or 2 as for `pawl`, or the negated number of the signal that killed it.
    pub fn exit_code(&self) -> Option<i32> {
        let body = &mut *self.body.lock();
        let code = match body {
            Body::Thread(_, thread) if !thread.is_finished() => return None,
            Body::Thread(..) => match std::mem::replace(body, Body::Ended(PANICKED)) {
                Body::Thread(_, thread) => thread.join().map_or(PANICKED, i32::from),
                _ => unreachable!("it was just a thread"),
            },
            Body::Process(child) => {
                let status = child.try_wait().unwrap()?;
                status.code().or(status.signal().map(|signal| -signal))?
            }
            Body::Ended(code) => *code,
        };
        *body = Body::Ended(code);
        Some(code)
    }

    /// Ends it with no check of how.
    pub(crate) fn abandon(&self) {
        match &mut *self.body.lock() {
            Body::Thread(handle, _) => handle.stop(),
            Body::Process(child) => drop((child.kill(), child.wait())),
            Body::Ended(_) => {}
        }
    }
}

/// The exit code of a Rust program that has panicked.
const PANICKED: i32 = 101;

impl Drop for Host {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Runs a worker to its end on a runtime of its own, and returns its exit code.
pub(crate) fn run(
    worker: impl Future<Output = Result<(), Error>>,
    threads: usize,
    log: File,
    beside: impl FnOnce(&Runtime) + Send,
) -> u8 {
    let log = Arc::new(log);
    // With only one subscriber alive, tracing switches a line off for good if a thread without one reaches it first.
    static SECOND: OnceLock<Dispatch> = OnceLock::new();
    SECOND.get_or_init(|| Dispatch::new(NoSubscriber::new()));
    let logs = logs_to(log.clone());
    let _logs = tracing::dispatcher::set_default(&logs);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .on_thread_start(move || std::mem::forget(tracing::dispatcher::set_default(&logs)))
        .build()
        .unwrap();
    let result = thread::scope(|scope| {
        scope.spawn(|| beside(&runtime));
        runtime.block_on(worker)
    });
    runtime.shutdown_background();
    let Err(error) = result else { return 0 };
    writeln!(&*log, "Error: {error}").unwrap();
    if error.kind() == ErrorKind::Config { 2 } else { 1 }
}

pub(crate) fn logs_to(file: Arc<File>) -> Dispatch {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,pawl=debug".into());
    Dispatch::new(
        tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(file).finish(),
    )
}

/// It is opened for appending, since a process may open it a second time.
fn new_log(path: &Path) -> File {
    fs::write(path, "").unwrap();
    File::options().append(true).open(path).unwrap()
}
