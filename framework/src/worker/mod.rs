//! The worker: what a service builds and runs.

mod bounds;
mod group_start;
mod notifier;
mod opening;
mod publisher;
mod signals;
mod startup;
#[cfg(feature = "any-webhook")]
mod webhook;

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;

use self::bounds::Bounds;
use self::notifier::Callback;
use crate::driver::{Hook, Hooks, Mailbox, Message};
use crate::engine::Sorters;
use crate::handler::FailedCall;
use crate::pool::{Batching, FailureHook, Work};
use crate::{BatchHandler, Config, Error, Exhausted, Handle, Handler, Record, TopicPartition};

/// Runs a [`Handler`] over the records of some topics, as one member of a consumer group.
///
/// ```no_run
/// # struct Billing;
/// # #[pawl::async_trait]
/// # impl pawl::Handler for Billing {
/// #     async fn handle(&self, _: &pawl::Record) -> Result<(), pawl::Failure> { Ok(()) }
/// # }
/// #[tokio::main]
/// async fn main() -> Result<(), pawl::Error> {
///     let config = pawl::Config::load("worker.toml")?;
///     pawl::Worker::new(config, Billing).run().await
/// }
/// ```
///
/// One worker keeps a whole process busy. To do more at once, raise `concurrency`; to use more machines, run
/// more processes.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    config: Config,
    pub(crate) handler: Work,
    hooks: Hooks,
    sorters: Sorters,
    on_exhausted: Option<Callback>,
    on_failure: Option<FailureHook>,
    bounds: Option<Bounds>,
    handle: Handle,
    messages: Receiver<Message>,
}

impl Worker {
    /// Prepares a worker. Nothing is opened or checked until it runs.
    pub fn new(config: Config, handler: impl Handler) -> Self {
        Self::with_work(config, Work::Records(Arc::new(handler)))
    }

    /// Prepares a worker that calls its handler with up to `size` records at a time (1 to 100,000).
    ///
    /// A batch starts once it is full, or when its first record has waited for `linger` (at most an hour). Retries
    /// do not linger. `concurrency` and `handler_timeout` apply to batches, and `rate_limit` to records. A batch is
    /// also bounded by `max_buffered_bytes`. With tenants, a batch has the records of one.
    pub fn batched(config: Config, handler: impl BatchHandler, size: usize, linger: Duration) -> Self {
        Self::with_work(config, Work::Batches(Batching { handler: Arc::new(handler), size, linger }))
    }

    fn with_work(config: Config, handler: Work) -> Self {
        let (mailbox, messages) = Mailbox::new();
        let handle = Handle::new(mailbox);
        Self {
            config,
            handler,
            hooks: Hooks::default(),
            sorters: Sorters::default(),
            on_exhausted: None,
            on_failure: None,
            bounds: None,
            handle,
            messages,
        }
    }

    /// Orders records by a key of your own, instead of Kafka's, under `key` and `strict-key` ordering.
    ///
    /// A lane never spans partitions, and a record for which `key` gives `None` has none. The function runs
    /// on the worker's one polling thread, so it must be quick, and it must give the same key for the same
    /// record in every run. If it panics, the record's own key is used.
    pub fn lane_key<K: AsRef<[u8]>>(mut self, key: impl Fn(&Record) -> Option<K> + Send + 'static) -> Self {
        self.sorters.lane = Some(Box::new(move |record, hash| key(record).map(|key| hash(key.as_ref()))));
        self
    }

    /// Names each record's tenant, in place of [`tenants.from`](crate::config::Tenants::from).
    ///
    /// Records for which `tenant` gives `None`, or panics, share one tenant. The function runs on the worker's one polling
    /// thread, so it must be quick.
    pub fn tenant<T: AsRef<[u8]>>(mut self, tenant: impl Fn(&Record) -> Option<T> + Send + 'static) -> Self {
        self.sorters.tenant = Some(Box::new(move |record, look_up| {
            if let Some(name) = tenant(record) {
                look_up(name.as_ref());
            }
        }));
        self
    }

    /// Calls `hook` for every call that fails, times out or panics, and for the first record of each lane that is named
    /// with [`Batch::fail`](crate::Batch::fail). A call that a stop or a rebalance cuts short has not failed.
    ///
    /// The hook only watches. It runs in the call's slot before the record is retried or parked, so it must be quick.
    /// A panic in it is logged.
    ///
    /// ```
    /// # fn example(worker: pawl::Worker) -> pawl::Worker {
    /// worker.on_failure(|call| eprintln!("{}: {:?}: {}", call.records[0].id(), call.cause, call.failure))
    /// # }
    /// ```
    pub fn on_failure(mut self, hook: impl Fn(&FailedCall<'_>) + Send + Sync + 'static) -> Self {
        self.on_failure = Some(Box::new(hook));
        self
    }

    /// Calls `callback` for each record that only an operator can move now, one at a time.
    ///
    /// A call that a crash or a stop cuts short is made again at the next start. One that panics, or takes
    /// longer than `handler_timeout`, is logged and not repeated.
    pub fn on_exhausted<F>(mut self, callback: impl Fn(Exhausted) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.on_exhausted = Some(Arc::new(move |exhausted| callback(exhausted).boxed()));
        self
    }

    /// Calls `hook` with newly assigned partitions, before any of their records is read.
    ///
    /// The rebalance waits for it, for up to `handler_timeout`. If it panics, the worker fails.
    pub fn on_assigned<F>(mut self, hook: impl Fn(Vec<TopicPartition>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.hooks.assigned = Some(boxed(hook));
        self
    }

    /// Calls `hook` with partitions that the worker has given up or lost, after their drain and their last
    /// commit. So it is a place to drop caches, and too late to flush work.
    ///
    /// A rebalance waits for it, for up to `handler_timeout`, and a stop for up to half a second. If it panics,
    /// the worker fails.
    pub fn on_revoked<F>(mut self, hook: impl Fn(Vec<TopicPartition>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.hooks.revoked = Some(boxed(hook));
        self
    }

    /// Makes the run end by itself, once the group has finished all that its topics had when it started: for a cron job.
    ///
    /// Later records are left for the next run, and so are replays that are not due yet. A parked record counts as
    /// finished, and a deferred one does not. Through an outage the run goes on waiting.
    pub fn until_caught_up(self) -> Self {
        Self { bounds: Some(Bounds::CaughtUp), ..self }
    }

    /// Makes the run handle the records of a range of time again, and then end. The live group notices nothing.
    ///
    /// In each partition that is from the first record at or after `from`, up to the first at or after `until`. The run has a
    /// group and a local store of its own, whose names are those in the settings with `.range-FROM-UNTIL` added. It does without
    /// `dead_letters.topic`, `publish_removes` and `http.listen`, and is for one process.
    ///
    /// A run that is cut short goes on when it is started with the same times. One that gets through deletes its group, and
    /// its store unless that has dead letters. Until those are gone, the same range is refused.
    pub fn between(self, from: SystemTime, until: SystemTime) -> Self {
        Self { bounds: Some(Bounds::Between(from, until)), ..self }
    }

    /// A way to stop, steer and watch the worker once it runs.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until SIGTERM, Ctrl-C or [`Handle::stop`], and then drains, commits and leaves the group.
    ///
    /// This is for a process that is the worker and little else. It ends the process at once on a second
    /// signal. It also does so a second after an error of the kind [`Stuck`](crate::ErrorKind::Stuck),
    /// since the blocked thread would keep `main` from returning.
    ///
    /// Once it has returned, either signal ends the process again. A program that handles them itself should call
    /// [`run_until`](Self::run_until).
    ///
    /// # Errors
    ///
    /// If the worker cannot start, or cannot keep its promises any longer. Nothing is lost either way.
    pub async fn run(self) -> Result<(), Error> {
        let _signals = signals::watch(self.handle())?;
        startup::run(self, std::future::pending(), signals::exit_if_stuck).await
    }

    /// Runs until `shutdown` resolves or [`Handle::stop`] is called, and then drains, commits and leaves the
    /// group. It leaves signals and the process alone.
    ///
    /// Dropping the future also stops the worker, but in the background, where the end of the process may cut
    /// the stop short.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        startup::run(self, shutdown, |_| {}).await
    }
}

fn boxed<F>(hook: impl Fn(Vec<TopicPartition>) -> F + Send + Sync + 'static) -> Hook
where
    F: Future<Output = ()> + Send + 'static,
{
    Arc::new(move |partitions| hook(partitions).boxed())
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("config", &self.config).finish_non_exhaustive()
    }
}
