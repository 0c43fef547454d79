use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use jiff::Timestamp;

use super::faults::Faults;
use super::{PATIENCE, Sandbox, must, wait};
use crate::ops::{Client, DeadLetter, EntryState, Filter, Query, Replay};
use crate::status::{DeadLetterCounts, PartitionState, PartitionStatus, Unfinished};
use crate::{Config, Error, Handle, Status, Worker};

/// A replay that is due within this time is waited for.
const SOON: Duration = Duration::from_secs(5);

type Build = Box<dyn Fn(Config) -> Worker + Send + Sync>;

/// A worker that runs in a [`Sandbox`]. Dropping it stops it in the background.
#[must_use = "the worker stops when this is dropped"]
pub struct TestWorker {
    sandbox: Sandbox,
    build: Build,
    faults: Arc<Faults>,
    run: Run,
}

/// One life of the worker, from a start to a stop.
struct Run {
    handle: Handle,
    result: Shared<BoxFuture<'static, Result<(), Error>>>,
}

impl TestWorker {
    /// Waits until every record sent so far has succeeded or is parked, all of that is committed, and no replay is
    /// due within five seconds.
    ///
    /// # Panics
    ///
    /// If the worker fails, or has not settled after 30 seconds. The message names the records that are stuck,
    /// with their last errors.
    pub async fn settle(&self) {
        self.settle_within(PATIENCE).await;
    }

    /// As [`settle`](Self::settle), with another deadline.
    pub async fn settle_within(&self, patience: Duration) {
        wait(patience, "the worker to settle", async || {
            let progress = self.sandbox.progress();
            let status = self.status().await;
            let replays = match status.dead_letters {
                DeadLetterCounts { deferred: deferred @ 1.., .. } => {
                    Err(format!("{deferred} records are still deferred"))
                }
                DeadLetterCounts { waiting: 1.., .. } => self.check_replays().await,
                _ => Ok(()),
            };
            self.sandbox.check_ends(&progress).map_err(|lag| lag + &hindrances(&status)).and(replays)
        })
        .await;
    }

    /// Everything in the dead-letter store, by topic, partition and offset.
    pub async fn dead_letters(&self) -> Vec<DeadLetter> {
        let (client, mut query, mut letters) = (self.ops(), Query::new(Filter::all()), Vec::new());
        loop {
            let page = self.answer("list the dead letters", client.export(&mut query).await).await;
            letters.extend(page.items);
            if page.next.is_none() {
                letters.sort_by(|a, b| a.entry.id.cmp(&b.entry.id));
                return letters;
            }
        }
    }

    /// Replays every dead letter now, as an operator would after a fix, and settles.
    pub async fn replay_dead_letters(&self) {
        let (client, mut replay) = (self.ops(), Replay::new(Filter::all()));
        while self.answer("replay", client.replay(&mut replay).await).await.next.is_some() {}
        self.settle().await;
    }

    /// Settles, delivers every record a second time, and settles again. An idempotent handler changes nothing.
    ///
    /// As after a real crash, a record that is still parked is not called again.
    pub async fn redeliver_all(&mut self) {
        self.settle().await;
        self.run.stop().await;
        self.sandbox.rewind().await;
        self.start_again().await;
        self.settle().await;
    }

    /// Makes the next `calls` calls fail without reaching the handler, as if its database were down.
    pub fn fail_next(&self, calls: usize) {
        self.faults.before.store(calls, SeqCst);
    }

    /// Makes the next `calls` successful calls fail once the handler has done its work, as if the answer were lost.
    pub fn lose_next(&self, calls: usize) {
        self.faults.after.store(calls, SeqCst);
    }

    /// Stops the worker cleanly, and starts a new one on the same store.
    pub async fn restart(&mut self) {
        self.run.stop().await;
        self.start_again().await;
    }

    /// Drains, commits and leaves the group. It panics if the worker has failed.
    pub async fn stop(self) {
        self.run.stop().await;
    }

    /// What the worker is doing now.
    pub async fn status(&self) -> Status {
        self.answer("get the status", self.run.handle.status().await).await
    }

    /// Steers the worker, until its next restart.
    pub fn handle(&self) -> Handle {
        self.run.handle.clone()
    }

    /// Does all that an operator can, until the next restart.
    pub fn ops(&self) -> Client {
        Client::new(self.handle())
    }

    pub(super) async fn start(sandbox: Sandbox, build: Build) -> Self {
        let faults = Arc::default();
        let worker = Self { run: Run::start(&sandbox, &build, &faults), sandbox, build, faults };
        worker.await_partitions().await;
        worker
    }

    async fn start_again(&mut self) {
        self.run = Run::start(&self.sandbox, &self.build, &self.faults);
        self.await_partitions().await;
    }

    async fn await_partitions(&self) {
        wait(PATIENCE, "the worker to start", async || {
            let Status { counts, partitions, .. } = self.status().await;
            let restoring = partitions.iter().any(|partition| partition.state == PartitionState::Restoring);
            if counts.rebalances == 0 || restoring { Err("it has no partitions yet".into()) } else { Ok(()) }
        })
        .await;
    }

    async fn check_replays(&self) -> Result<(), String> {
        let filter = Filter { state: Some(EntryState::Waiting), ..Filter::default() };
        let (client, mut query, soon) = (self.ops(), Query::new(filter), Timestamp::now() + SOON);
        loop {
            let page = self.answer("list the dead letters", client.list(&mut query).await).await;
            if let Some(due) =
                page.items.iter().find(|it| it.running || it.due_at.is_some_and(|at| at < soon))
            {
                return Err(format!("{} is still being replayed, after: {}", due.id, due.error));
            } else if page.next.is_none() {
                return Ok(());
            }
        }
    }

    /// If the worker has ended, its own error says more than that of the request.
    async fn answer<T>(&self, doing: &str, answer: Result<T, Error>) -> T {
        if answer.is_err() {
            self.run.stop().await;
        }
        must(doing, answer)
    }
}

impl fmt::Debug for TestWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestWorker").field("sandbox", &self.sandbox).finish_non_exhaustive()
    }
}

impl Run {
    fn start(sandbox: &Sandbox, build: &Build, faults: &Arc<Faults>) -> Self {
        let mut worker = build(sandbox.config());
        worker.handler = faults.clone().wrap(worker.handler);
        let (handle, sandbox) = (worker.handle(), sandbox.clone());
        let task = tokio::spawn(async move {
            // The broker and the store must outlast the worker's stop.
            let _sandbox = sandbox;
            worker.run_until(std::future::pending()).await
        });
        Self { handle, result: task.map(|result| must("run the worker", result)).boxed().shared() }
    }

    async fn stop(&self) {
        self.handle.stop();
        if let Err(error) = self.result.clone().await {
            panic!("the worker failed: {error}");
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.handle.stop();
    }
}

/// Why the commit may be behind.
fn hindrances(status: &Status) -> String {
    let flags = [
        (status.paused, "the worker is paused"),
        (status.outage, "the circuit breaker is open"),
        (status.store_full, "the dead-letter store is full"),
        (status.commits_failing, "commits are failing"),
    ];
    let mut text: String = flags.iter().filter(|(on, _)| *on).flat_map(|(_, text)| ["\n  ", text]).collect();
    for PartitionStatus { topic, partition, oldest, .. } in &status.partitions {
        let Some(Unfinished { offset, age, attempts, error, .. }) = oldest else { continue };
        let _ = write!(text, "\n  {topic}:{partition}:{offset} has been unfinished for {age:.1?}");
        if let Some(error) = error {
            let _ = write!(text, "; {attempts} of its calls failed, the last with: {error}");
        }
    }
    text
}
