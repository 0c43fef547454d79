//! Small tools for the worker's threads and tasks.

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

use crate::{Error, ErrorKind};

/// Wakes the driver. That is cheap while it is awake, and is not lost if it is about to sleep.
#[derive(Clone, Debug, Default)]
pub(crate) struct DriverWaker(Arc<OnceLock<Thread>>);

impl DriverWaker {
    pub(crate) fn wake(&self) {
        if let Some(thread) = self.0.get() {
            thread.unpark();
        }
    }

    /// Makes the waker wake the calling thread from `thread::park`.
    pub(crate) fn register(&self) {
        self.0.get_or_init(thread::current);
    }
}

/// The thread logs where its parent does, even if that is not the global subscriber.
pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let parent = tracing::dispatcher::get_default(|logs| {
        (!logs.is::<tracing::subscriber::NoSubscriber>()).then(|| logs.clone())
    });
    let spawned = thread::Builder::new().name(name.into()).spawn(move || {
        let _logs = parent.as_ref().map(tracing::dispatcher::set_default);
        work();
    });
    spawned
        .map(drop)
        .map_err(|error| Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}")))
}

/// Runs blocking work on a thread of its own. Unlike tokio's blocking pool, that never holds up the end of
/// the runtime, and so never holds up a stop.
pub(crate) async fn blocking<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    spawn_thread(name, move || drop(sender.send(work())))?;
    receiver
        .await
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "one of the worker's threads panicked")))
}
