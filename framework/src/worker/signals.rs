//! What [`Worker::run`](crate::Worker::run) does about the process.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::{self, Signals};

use super::Handle;
use crate::runtime::spawn_thread;
use crate::{Error, ErrorKind};

/// How long `main` gets to report a stuck worker in its own way.
const EXIT_DELAY: Duration = Duration::from_secs(1);

/// Stops the worker on the first signal, and the process on the second, until the result is dropped.
///
/// It has a thread of its own, since handlers may block every thread of the runtime.
pub(super) fn watch(handle: Handle) -> Result<impl Sized, Error> {
    let cannot_listen =
        |error| Error::new(ErrorKind::Internal, format!("cannot listen for signals: {error}"));
    keep_default_action().map_err(cannot_listen)?;
    let signals = Signals::new([SIGTERM, SIGINT]).map_err(cannot_listen)?;
    let listener = Listener::new(signals.handle());
    spawn_thread("pawl-signals", move || obey(signals, &handle))?;
    Ok(listener)
}

/// signal-hook never removes a signal's handler, so after the last run has returned, the signal would do nothing.
/// While this is set, the signal ends the process, as it did before the first run.
static NO_RUN_LISTENS: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));

fn keep_default_action() -> io::Result<()> {
    static IS_REGISTERED: Mutex<bool> = Mutex::new(false);
    let mut is_registered = IS_REGISTERED.lock();
    for signal in [SIGTERM, SIGINT] {
        if !*is_registered && !is_taken(signal) {
            register_conditional_default(signal, NO_RUN_LISTENS.clone())?;
        }
    }
    *is_registered = true;
    Ok(())
}

/// Whether the program itself catches or ignores the signal. Only Linux tells.
fn is_taken(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let masks =
        status.lines().filter_map(|line| line.strip_prefix("SigCgt:").or(line.strip_prefix("SigIgn:")));
    let mut masks = masks.filter_map(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    masks.any(|mask| mask & (1 << (signal - 1)) != 0)
}

static LISTENERS: Mutex<usize> = Mutex::new(0);

/// Counts one run as listening for signals, until it is dropped. That also ends the run's `obey`.
struct Listener(iterator::Handle);

impl Listener {
    fn new(signals: iterator::Handle) -> Self {
        let mut listeners = LISTENERS.lock();
        *listeners += 1;
        NO_RUN_LISTENS.store(false, Ordering::SeqCst);
        Self(signals)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        *listeners -= 1;
        NO_RUN_LISTENS.store(*listeners == 0, Ordering::SeqCst);
        self.0.close();
    }
}

fn obey(mut signals: Signals, handle: &Handle) {
    let mut signals = signals.forever();
    if signals.next().is_some() {
        tracing::info!("stopping; a second signal exits at once");
        handle.stop();
    }
    if signals.next().is_some() {
        tracing::warn!("exiting at once; what was not committed will repeat");
        std::process::exit(1);
    }
}

/// Runs on the driver's thread, since every thread of the runtime may be blocked.
pub(super) fn exit_if_stuck(error: &Error) {
    if error.kind() == ErrorKind::Stuck {
        let error = error.clone();
        let exit = move || {
            std::thread::sleep(EXIT_DELAY);
            eprintln!("Error: {error}");
            std::process::exit(1);
        };
        spawn_thread("pawl-exit", exit).unwrap_or_else(|_| std::process::exit(1));
    }
}
