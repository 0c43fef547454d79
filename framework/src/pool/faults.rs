//! A failed call, on its way to the user's hook.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use super::slot::Slot;
use crate::handler::{Cause, FailedCall};
use crate::model::{Failed, Next};
use crate::{Failure, Record};

pub(crate) type FailureHook = Box<dyn Fn(&FailedCall<'_>) + Send + Sync>;

pub(super) struct Fault {
    failure: Failure,
    cause: Cause,
    summary: Failed,
}

impl Fault {
    pub(super) fn returned(failure: Failure, summary: Failed) -> Box<Self> {
        let cause = if matches!(summary.next, Next::Defer(_)) { Cause::Deferred } else { Cause::Returned };
        Box::new(Self { failure, cause, summary })
    }

    /// This runs the user's code, which makes the error's text.
    pub(super) fn of(failure: Failure) -> Box<Self> {
        let summary = failure.summarize();
        Self::returned(failure, summary)
    }

    pub(super) fn timed_out(timeout: Duration) -> Box<Self> {
        let failure = Failure::retry(format!("the call timed out after {timeout:?}"));
        let summary = Failed { next: Next::TimedOut, ..failure.summarize() };
        Box::new(Self { failure, cause: Cause::TimedOut, summary })
    }

    pub(super) fn panicked(panic: &(dyn Any + Send)) -> Box<Self> {
        let text = panic
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        let failure = Failure::retry(format!("the handler panicked: {}", text.unwrap_or("no message")));
        Box::new(Self { summary: failure.summarize(), failure, cause: Cause::Panicked })
    }
}

impl Slot {
    /// Tells the hook, and returns what the session needs to know.
    pub(super) fn settle(&self, Fault { failure, cause, summary }: Fault, records: &[&Record]) -> Failed {
        // Dropping the failure runs the user's code too, so that happens in here.
        let tell = AssertUnwindSafe(move || {
            if let Some(hook) = &self.shared.on_failure {
                hook(&FailedCall { records, failure: &failure, cause });
            }
            drop(failure);
        });
        if self.link.watch.while_blocking(|| panic::catch_unwind(tell)).is_err() {
            tracing::error!(record = %records[0].id(), "the hook for failures panicked");
        }
        summary
    }
}
