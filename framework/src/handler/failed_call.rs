use crate::{Failure, Record};

/// What [`Worker::on_failure`](crate::Worker::on_failure) is told.
#[derive(Debug)]
#[non_exhaustive]
pub struct FailedCall<'a> {
    /// The record, or all those of a batch that failed as a whole. It is never empty.
    pub records: &'a [&'a Record],
    /// What the handler returned. For a time-out or a panic, it is one that Pawl made.
    pub failure: &'a Failure,
    /// How the call ended.
    pub cause: Cause,
}

/// How a [`FailedCall`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The handler returned a failure, or named the record with [`Batch::fail`](crate::Batch::fail).
    Returned,
    /// The same, with [`Failure::defer`], which is no error.
    Deferred,
    /// It exceeded `handler_timeout`.
    TimedOut,
    /// The handler panicked.
    Panicked,
}
