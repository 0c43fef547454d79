use std::panic;
use std::sync::Arc;

use super::with_state;
use crate::model::Signal;
use crate::{Failure, Handler, Record};

/// Makes a handler of a function that blocks or keeps a core busy. It runs on tokio's blocking threads.
///
/// ```
/// # fn render(_: &[u8]) {}
/// let handler = pawl::handler::blocking(|record| {
///     for page in record.value().unwrap_or_default().chunks(4096) {
///         if record.is_cancelled() {
///             return Err("cancelled".into());
///         }
///         render(page);
///     }
///     Ok(())
/// });
/// ```
///
/// A thread cannot be stopped from outside. After a time-out or a revocation the call keeps its lane and its slot
/// until the function has returned, so calls of one key still never overlap. Long work should check
/// [`Record::is_cancelled`]: one that outlives its time-out by a grace period fails the worker.
///
/// For work that is bound by the CPU, set `concurrency` near the number of cores.
pub fn blocking(handle: impl Fn(&Record) -> Result<(), Failure> + Send + Sync + 'static) -> impl Handler {
    with_state(Arc::new(handle), |handle, record| {
        run_blocking(record.signal.clone(), move || handle(&record))
    })
}

/// Runs `work` on another thread. The call that `signal` belongs to does not end before that does.
pub(crate) async fn run_blocking(
    signal: Option<Arc<Signal>>,
    work: impl FnOnce() -> Result<(), Failure> + Send + 'static,
) -> Result<(), Failure> {
    let (hold, span) = (signal.as_ref().map(Signal::hold), tracing::Span::current());
    let thread = tokio::task::spawn_blocking(move || {
        let _hold = hold;
        if signal.is_some_and(|signal| signal.is_raised()) {
            return Err("the call was cancelled before it got a thread".into());
        }
        span.in_scope(work)
    });
    match thread.await {
        Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
        result => result?,
    }
}
